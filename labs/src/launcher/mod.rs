//! This process's place in a job that a launcher has started, with one process for each GPU.
//!
//! Every process of a job runs the whole command, and starts the same workers in the same order.
//! Each set of workers meets afresh at one address: through NCCL, or on one host without it.

mod address;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub use self::address::{ADDRESS_VARIABLE, Address};

/// The flags that stand in for a launcher, or correct one.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "launcher")]
#[command(
    next_help_heading = "With one process for each GPU (mpirun, srun and torchrun need none)"
)]
pub struct Args {
    /// This process's rank
    #[arg(long, value_name = "N", requires = "world_size")]
    rank: Option<usize>,
    /// How many processes there are; 1 ignores any launcher
    #[arg(long, value_name = "N")]
    world_size: Option<usize>,
    /// This process's number on its node, which picks its GPU [default: its rank]
    #[arg(long, value_name = "N", requires = "rank")]
    local_rank: Option<usize>,
    /// Where rank 0 listens [default: NCCL_COMM_ID, or the launcher's first host]
    #[arg(long, value_name = "HOST[:PORT]")]
    address: Option<String>,
    /// What tells this job from others, for a launcher that does not [default: the launcher's]
    #[arg(long, value_name = "TEXT")]
    job_id: Option<String>,
    /// Seconds to wait for all processes to arrive
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=100))]
    join_timeout: u64,
}

/// One process of a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// What started it.
    pub launcher: String,
    pub rank: usize,
    pub size: usize,
    /// Its number among the processes of its node.
    pub local_rank: usize,
    /// Rank 0's host, if the launcher tells.
    host: Option<String>,
    /// What its usual port follows from.
    key: String,
    /// What all of its processes have, and those of another job do not. It may be empty.
    pub id: String,
}

/// The variables by which a launcher describes a job.
struct Family {
    name: &'static str,
    /// The rank, the size and the local rank, all of which must be set.
    place: [&'static str; 3],
    local_size: &'static str,
    /// A host, or a list of them, of which rank 0's is the first.
    hosts: &'static str,
    key: &'static [&'static str],
    /// What else names the job.
    id: &'static [&'static str],
}

/// Innermost first, since launchers nest. Slurm's are those of a step: a batch script has a rank
/// and a task count too, but no other process.
const FAMILIES: [Family; 4] = [
    Family {
        name: "torchrun",
        place: ["RANK", "WORLD_SIZE", "LOCAL_RANK"],
        local_size: "LOCAL_WORLD_SIZE",
        hosts: "MASTER_ADDR",
        key: &["MASTER_PORT"],
        id: &["TORCHELASTIC_RUN_ID"],
    },
    Family {
        name: "Open MPI",
        place: ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"],
        local_size: "OMPI_COMM_WORLD_LOCAL_SIZE",
        hosts: "MASTER_ADDR",
        key: &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"],
        id: &[],
    },
    Family {
        name: "PMI",
        place: ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"],
        local_size: "MPI_LOCALNRANKS",
        hosts: "MASTER_ADDR",
        key: &[],
        id: &["PMI_JOBID"],
    },
    Family {
        name: "Slurm",
        place: ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"],
        // A plain number only where the step has one node.
        local_size: "SLURM_STEP_TASKS_PER_NODE",
        hosts: "SLURM_STEP_NODELIST",
        key: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
        id: &[],
    },
];

/// An environment variable, unless it is empty.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Launch {
    /// The job that the environment describes, if there is one. One process is no job: it takes
    /// all the GPUs that it sees, as it would with no launcher.
    pub fn detect() -> Result<Option<Self>> {
        Self::from_variables(&variable)
    }

    fn from_variables(get: &dyn Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let complete = |family: &&Family| family.place.iter().all(|name| get(name).is_some());
        let Some(family) = FAMILIES.iter().find(complete) else { return Ok(None) };
        let number = |name: &str| {
            let text = get(name).unwrap_or_default();
            text.trim()
                .parse::<usize>()
                .with_context(|| format!("{name} is `{text}`, not a number"))
        };
        let [rank, size, local_rank] = family.place.map(number);
        let (rank, size, local_rank) = (rank?, size?, local_rank?);
        let [rank_name, size_name, _] = family.place;
        ensure!(rank < size, "{rank_name} is {rank}, which is not below {size_name}, {size}");

        let hosts = get(family.hosts);
        let one_host = number(family.local_size).is_ok_and(|local| local == size)
            || family.name == "Slurm"
                && hosts.as_ref().is_some_and(|list| !list.contains([',', '[']));
        let host = if one_host {
            Some(address::LOOPBACK.into())
        } else {
            hosts.as_deref().map(address::first_host)
        };
        let key = family.key.iter().filter_map(|name| get(name)).collect();
        Ok((size > 1).then(|| Self {
            launcher: family.name.into(),
            rank,
            size,
            local_rank,
            host,
            key,
            id: family.key.iter().chain(family.id).filter_map(|name| get(name)).join("."),
        }))
    }
}

impl Args {
    /// The job that the flags describe, or else the one that was `detected`.
    pub fn launch(&self, detected: Option<Launch>) -> Result<Option<Launch>> {
        let Some(size) = self.world_size else { return Ok(detected) };
        let rank = self.rank.or((size == 1).then_some(0)).context("--world-size needs --rank")?;
        ensure!(rank < size, "--rank is {rank}, which is not below --world-size, {size}");
        Ok((size > 1).then(|| Launch {
            launcher: "flags".into(),
            rank,
            size,
            local_rank: self.local_rank.unwrap_or(rank),
            host: Some(address::LOOPBACK.into()),
            key: String::new(),
            id: String::new(),
        }))
    }

    /// The job under the id that was given, where its processes meet, and how long they wait there.
    pub fn meeting_place(&self, launch: &Launch) -> Result<(Launch, Address, Duration)> {
        let given = self.address.clone().or_else(|| variable(ADDRESS_VARIABLE));
        let launch = match &self.job_id {
            Some(id) => Launch { key: id.clone(), id: id.clone(), ..launch.clone() },
            None => launch.clone(),
        };
        let address = Address::of(&launch, given.as_deref())?;
        Ok((launch, address, Duration::from_secs(self.join_timeout)))
    }
}
