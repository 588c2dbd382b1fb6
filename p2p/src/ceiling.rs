//! The most that a cell could give, from the links that its data crosses.

use std::collections::HashMap;

use gpulab_runtime::GpuInfo;
use gpulab_topology::{Route, Topology};

use crate::{Case, Cell, Engine, Flow, Memory, Method, Role};

/// The ceiling of `cell` in GB/s, if it is a rate and its links are known. `gpus` has each
/// rank's GPU.
pub fn ceiling(case: &Case, cell: Cell, gpus: &[GpuInfo], topology: &Topology) -> Option<f64> {
    let Method::Copy(engine, flows) = case.method else { return None };
    let flows: Vec<_> = flows(cell).into_iter().filter(|f| f.role == Role::Counted).collect();
    let gpu = &gpus[cell.rank];
    let within = |flow: &Flow| {
        let ends = [flow.from, flow.to].map(|end| (end.memory, gpus[end.rank].ordinal));
        ends == [(Memory::Device, gpu.ordinal); 2]
    };
    if flows.iter().all(within) {
        // Each byte is read and then written. An integrated GPU misreports its memory clock.
        return (!gpu.integrated).then(|| gpu.memory_gb_per_s() / 2.0);
    }

    // The flows move equal amounts, so the link that has least for each of its users decides.
    let mut users = HashMap::new();
    for flow in &flows {
        for link in route(flow, gpus, topology, engine)?.links {
            users.entry((link.from, link.to, link.kind)).or_insert((link.gbps, 0.0)).1 += 1.0;
        }
    }
    let shares = users.into_values().filter_map(|(rate, users)| Some(rate? / users));
    shares.reduce(f64::min).map(|share| share * flows.len() as f64)
}

fn route(flow: &Flow, gpus: &[GpuInfo], topology: &Topology, engine: Engine) -> Option<Route> {
    let find = |rank: usize| topology.find(&gpus[rank].uuid, &gpus[rank].pci);
    let (from, to) = (find(flow.from.rank)?, find(flow.to.rank)?);
    match (flow.from.memory, flow.to.memory) {
        (Memory::Device, Memory::Device) if engine == Engine::Staged => {
            Some(topology.staged_route(from, to))
        }
        (Memory::Device, Memory::Device) => {
            topology.ceiling(from, to).map(|_| topology.route(from, to))
        }
        (Memory::Device, _) => Some(topology.host_route(from)),
        _ => Some(topology.host_route(to).reversed()),
    }
}
