//! Saying whether the figures are normal.

use gpulab_p2p::{Figure, Lab};
use gpulab_results::{Finding, Severity, Source, units};
use gpulab_topology::Path;
use itertools::Itertools;

use super::bench::{Bench, Point};

/// Cases in which one copy engine has its link to itself.
const PLAIN: [&str; 4] = [
    "host_to_device_memcpy_ce",
    "device_to_host_memcpy_ce",
    "device_to_device_memcpy_read_ce",
    "device_to_device_memcpy_write_ce",
];
/// Below this size, a copy's fixed cost hides the link.
const LEAST_BYTES: u64 = 16 << 20;
/// Packet headers leave a healthy link 65% to 95% of its ceiling.
const NORMAL_SHARE: f64 = 0.6;
/// The share of its ceiling that is asked of a pair through a CPU, however slow the like pairs are.
const LEAST_THROUGH_CPU: f64 = 0.25;

impl Bench {
    /// Judges the plain copies by the one that is furthest below what it should reach.
    pub(super) fn verdict(&self, points: &[Point]) -> Option<Finding> {
        let telling = |figure: &&Figure| !figure.staged && figure.bytes >= Some(LEAST_BYTES);
        let plain = points.iter().filter(|point| PLAIN.contains(&point.case.name.as_str()));
        let rates = plain.filter_map(|point| {
            Some((point, point.reading.as_ref().ok().filter(telling)?.value, self.cpu_path(point)))
        });
        let rates = rates.collect_vec();
        let shares = rates.iter().filter_map(|&(point, rate, path)| {
            // A CPU passes on less than its links carry, so only the pairs like it are a measure.
            let like = rates.iter().filter(|it| it.2 == path && it.0.case.name == point.case.name);
            let like = like.map(|it| it.1).sorted_by(f64::total_cmp).collect_vec();
            let goal = match path {
                Some(_) => like[like.len() / 2].max(LEAST_THROUGH_CPU * point.ceiling?),
                None => point.ceiling?,
            };
            Some((point, rate / goal, goal, path))
        });
        let (worst, share, goal, path) = shares.min_by(|a, b| a.1.total_cmp(&b.1))?;
        let (from, to) = self.ends(worst);
        let evidence = format!(
            "the weakest plain copy, {from} to {to}, gets {:.0}% of {} GB/s{}",
            100.0 * share,
            units::figure(goal),
            path.map(|path| format!(" for a pair through the CPU ({path})")).unwrap_or_default()
        );
        let link = if worst.case.lab() == Lab::Dma { "host" } else { "peer" };
        let (severity, code, conclusion) = match share {
            NORMAL_SHARE.. => (Severity::Info, "normal", ", which is normal"),
            _ => (Severity::Warning, "low", "; see `gpulab doctor`"),
        };
        let finding = Finding::new(severity, &format!("{link}-rate-{code}"), evidence + conclusion);
        (self.source() == Source::Gpu).then_some(finding)
    }

    /// The path between a cell's two GPUs, if it leads through a CPU.
    fn cpu_path(&self, point: &Point) -> Option<Path> {
        let flow = point.case.flows(point.cell)[0];
        let [from, to] = [flow.from.rank, flow.to.rank]
            .map(|rank| self.topology.find(&self.gpus[rank].uuid, &self.gpus[rank].pci));
        let path = *self.topology.paths.get(from?)?.get(to?)?;
        (point.case.lab() == Lab::P2p && path.crosses_cpu()).then_some(path)
    }

    /// Warns of each GPU whose own NUMA node this process may not use.
    pub(super) fn numa_warnings(&self) -> impl Iterator<Item = Finding> {
        self.affinities.iter().filter(|affinity| affinity.is_remote()).map(|affinity| {
            let message = format!(
                "this process may not use the CPUs beside GPU{}, so its host memory is on another \
                 NUMA node; widen the CPU affinity",
                affinity.gpu
            );
            Finding::new(Severity::Warning, "numa-remote", message)
        })
    }
}
