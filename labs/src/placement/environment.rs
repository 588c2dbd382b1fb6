//! What a worker needs in its environment to run on these ranks.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

use super::nccl::{self, Library};
use super::{Baseline, Placement};
use crate::exit::Exit;
use crate::launcher::ADDRESS_VARIABLE;
use crate::library::Links;
use crate::placement::Rendezvous;
use crate::session::Session;
use crate::worker::Work;

/// Variables and libraries for a worker. It must outlive that worker.
#[derive(Debug, Default)]
pub struct Environment {
    variables: Vec<(String, OsString)>,
    links: Option<Links>,
}

impl Environment {
    /// For a job that has no NCCL.
    pub fn of_job(rendezvous: &Rendezvous) -> Self {
        Self {
            variables: vec![(ADDRESS_VARIABLE.into(), rendezvous.address.to_string().into())],
            links: None,
        }
    }

    /// NCCL with these settings, and the way to the other processes if there are any.
    pub fn with_nccl(
        library: &Library,
        settings: impl IntoIterator<Item = (&'static str, impl Into<OsString>)>,
        rendezvous: Option<&Rendezvous>,
    ) -> Result<Self> {
        let address = rendezvous
            .map(|rendezvous| (ADDRESS_VARIABLE.into(), rendezvous.address.to_string().into()));
        let settings = settings.into_iter().map(|(name, value)| (name.into(), value.into()));
        Self { variables: settings.chain(address).collect(), links: None }
            .link("nccl", &library.path)
    }

    /// Makes the file at `path` the worker's `libNAME.so`.
    pub fn link(self, name: &str, path: &Path) -> Result<Self> {
        let links = self.links.map_or_else(|| Links::new(&[]), Ok)?.and(name, path)?;
        Ok(Self { links: Some(links), ..self })
    }

    pub fn variables(&self) -> Vec<(String, OsString)> {
        self.variables.iter().cloned().chain(self.links.as_ref().map(Links::variable)).collect()
    }
}

impl Placement {
    /// The environment for a worker that runs `baseline`, or else our own algorithms.
    pub fn environment(
        &self,
        session: &mut Session,
        baseline: Option<Baseline>,
    ) -> Result<Environment> {
        // Processes that have NCCL meet through it, whatever they go on to run.
        let meets =
            self.rendezvous().filter(|rendezvous| rendezvous.has_nccl).map(|_| Baseline::Nccl);
        let Some(baseline) = baseline.or(meets) else {
            return Ok(self.rendezvous().map(Environment::of_job).unwrap_or_default());
        };
        let library = nccl::for_race(session, self)?.map_err(|why| Exit::Hardware.because(why))?;
        if let Some(why) = library.refusal(baseline, self) {
            return Err(Exit::Hardware.because(format!("{baseline} cannot run: {why}")));
        }
        let settings = nccl::settings(baseline, self).into_iter().next().unwrap_or_default();
        Environment::with_nccl(&library, settings, self.rendezvous())
    }

    /// Runs `job` in that environment, as [`Session::work`] does.
    pub fn work<T: DeserializeOwned>(
        &self,
        session: &mut Session,
        baseline: Option<Baseline>,
        job: &impl Work,
        on_reply: impl FnMut(T),
    ) -> Result<()> {
        let environment = self.environment(session, baseline)?;
        let outcome = session.work(job, &environment.variables(), on_reply);
        match self.rendezvous() {
            Some(rendezvous) => outcome.with_context(|| format!("rank {}", rendezvous.launch.rank)),
            None => outcome,
        }
    }

    pub fn rendezvous(&self) -> Option<&Rendezvous> {
        self.world.as_ref().map(|world| &world.rendezvous)
    }
}
