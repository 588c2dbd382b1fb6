//! What the cost model says that a step's collectives take.

use std::collections::HashMap;

use gpulab_collectives::Collective;
use gpulab_collectives::model::{Cluster, Cost, Setup};
use gpulab_diagnose::assume::reference_network;
use gpulab_schedule::model::by_name;
use gpulab_train::Exchange;
use itertools::Itertools;

use super::Job;
use crate::placement::Placement;

/// The costs of one job's collectives, each worked out when it is first met.
pub struct Prices<'a> {
    job: &'a Job,
    cluster: Option<Cluster>,
    known: HashMap<Collective, Option<Cost>>,
}

impl<'a> Prices<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self { job, cluster: cluster(&job.placement), known: HashMap::new() }
    }

    /// In microseconds. There is none for CPU threads, or for what the model does not know.
    pub fn of(&mut self, exchange: &Exchange) -> Option<f64> {
        let (collective, cluster) = (exchange.collective, self.cluster.as_ref());
        let name = self.job.variant_for(collective).to_string();
        let price = || by_name::price(cluster?, &name, collective, 0).ok();
        let cost = self.known.entry(collective).or_insert_with(price).as_ref()?;
        Some(cost.at(exchange.bytes() as u64).time_us)
    }

    /// Where the collectives' times have come from.
    pub fn basis(&self) -> &'static str {
        let modelled = self.cluster.is_some() && self.known.values().all(Option::is_some);
        if modelled { "topology" } else { "rehearsal" }
    }
}

fn cluster(placement: &Placement) -> Option<Cluster> {
    let (node, nodes) = (placement.topology.as_ref()?, placement.nodes());
    // The model deals a node's ranks round its GPUs in turn, from the first.
    let places = placement.gpus.iter().filter_map(|gpu| node.find(&gpu.uuid, &gpu.pci));
    let assumed = (0..node.gpus.len()).cycle().take(placement.ranks.div_ceil(nodes));
    if places.counts() != assumed.counts() {
        return None;
    }
    let mut setup = Setup::of(node);
    (setup.ranks, setup.nodes, setup.transport) = (placement.ranks, nodes, placement.transport);
    setup.network = Some(reference_network(node));
    Cluster::new(node, &setup).ok()
}
