//! The algorithms that were asked for, each with its cost or the reason that it has none.

use anyhow::{Result, bail, ensure};
use gpulab_collectives::algorithms::Algorithm;
use gpulab_collectives::model::{Cluster, MAX_SCHEDULE_RANKS, Nccl};
use gpulab_schedule::model::by_name::{Priced, Prices, suited};
use itertools::Itertools;

use super::Request;

pub struct Entrant {
    pub name: String,
    pub cost: Priced,
}

/// With no names given: each of ours that has a form for the collective, and NCCL.
pub fn enter(cluster: &Cluster, request: &Request, textbook: bool) -> Result<Vec<Entrant>> {
    let mut names = request.algorithms.clone();
    if names.is_empty() {
        let ours = suited(request.collective).filter(|_| request.schedule.is_none());
        // With one level it is two-shot again, or a ring.
        let layered = (2..cluster.ranks()).contains(&cluster.nodes());
        let ours = ours.filter(|&algorithm| layered || algorithm != Algorithm::Hierarchical);
        names.extend(ours.map(|algorithm| algorithm.to_string()));
        names.extend((!textbook).then(|| Nccl::Default.to_string()));
    }
    ensure!(
        cluster.ranks() <= MAX_SCHEDULE_RANKS || names.iter().all(|n| n.parse::<Nccl>().is_ok()),
        "the model prices schedules for at most {MAX_SCHEDULE_RANKS} ranks; try --algo nccl"
    );
    let mut prices = Prices::new(cluster, request.collective, request.root);
    let entrant = |name: String| Entrant { cost: prices.of(&name), name };
    let mut entrants = names.into_iter().unique().map(entrant).collect_vec();
    if let Some(schedule) = &request.schedule {
        let taken = entrants.iter().any(|entrant| entrant.name == schedule.name);
        let name = if taken { format!("{} (file)", schedule.name) } else { schedule.name.clone() };
        entrants.insert(0, Entrant { name, cost: Ok(cluster.price(schedule)?) });
    }
    if entrants.iter().all(|entrant| entrant.cost.is_err()) {
        let reasons = entrants.iter().filter_map(|e| Some((&e.name, e.cost.as_ref().err()?)));
        bail!("{}", reasons.map(|(name, why)| format!("{name}: {why}")).join("; "));
    }
    Ok(entrants)
}
