//! Saying where the ranks are, to people and in rows.

use gpulab_collectives::Transport;
use gpulab_results::{Key, Row, Source, table};
use itertools::Itertools;

use super::Placement;

impl Placement {
    /// Adds to a row what it takes to tell where it was measured.
    pub fn label(&self, row: Row) -> Row {
        let mut row = Row { ranks: Some(self.ranks), ..row };
        if !self.gpus.is_empty() {
            row = row.with(Key::Transport, self.transport_used());
        }
        if self.world.is_some() {
            row = row.with(Key::Processes, self.ranks).with(Key::Nodes, self.nodes());
        }
        if self.is_time_sliced() { row.with(Key::CorrectnessOnly, true) } else { row }
    }

    fn transport_used(&self) -> &'static str {
        let access = self.peer_access();
        match self.islands() {
            1 if self.transport == Transport::Host => "host",
            1 if self.world.is_some() || !access.contains(&false) => "peer",
            1 if access.contains(&true) => "peer+host",
            1 => "host",
            islands if islands == self.ranks => "nccl",
            _ => "peer+nccl",
        }
    }

    /// Whether each ordered pair of the GPUs has peer access, where that is known.
    fn peer_access(&self) -> Vec<bool> {
        let Some(topology) = &self.topology else { return Vec::new() };
        let places = self.gpus.iter().filter_map(|gpu| topology.find(&gpu.uuid, &gpu.pci));
        let pairs = places.unique().permutations(2);
        pairs.filter_map(|pair| topology.peer_access(pair[0], pair[1])).collect()
    }

    /// What the figures are, and are not.
    pub fn describe(&self) -> String {
        let staged = self.transport == Transport::Auto && self.peer_access().contains(&false);
        let note = "\nWhat passes between GPUs without peer access goes through host memory.";
        let text = match &self.world {
            Some(world) => self.job(&world.rendezvous.launch.launcher),
            None => self.of_process() + if staged { note } else { "" },
        };
        text.lines().map(|line| table::paragraph(line, "")).join("\n")
    }

    fn gpu_names(&self) -> String {
        let gpus = self.gpus.iter().unique_by(|gpu| &gpu.uuid).counts_by(|gpu| &gpu.name);
        gpus.iter().sorted().map(|(name, count)| format!("{count} x {name}")).join(", ")
    }

    fn job(&self, launcher: &str) -> String {
        let (Self { ranks, blocks, .. }, gpus, source) = (self, self.gpu_names(), self.source());
        let nodes =
            if self.nodes() == 1 { "1 node".into() } else { format!("{} nodes", self.nodes()) };
        let joined = match self.islands() {
            1 => "Our kernels reach other processes' buffers through CUDA IPC.",
            islands if islands == *ranks => "Our schedules run over NCCL's send and receive.",
            _ => {
                "`hierarchical` has our kernels within a node and NCCL across. Other schedules run over \
                 NCCL's send and receive."
            }
        };
        let note =
            "\nProcesses that share a GPU take turns on it, so this run is for correctness only.";
        format!(
            "{ranks} processes ({launcher}) on {nodes} (source: {source}): {gpus}, {blocks} blocks \
             each.\n{joined}{}",
            if self.is_time_sliced() { note } else { "" }
        )
    }

    fn of_process(&self) -> String {
        let Self { ranks, blocks, .. } = self;
        let gpus = self.gpu_names();
        let through_host =
            if self.transport == Transport::Host { ", through host memory" } else { "" };
        match (self.source(), &self.fallback) {
            (Source::Host, None) => format!("{ranks} ranks on CPU threads (source: host)."),
            (Source::Host, Some(why)) => {
                format!("{ranks} ranks on CPU threads (source: host), because\n{why}.")
            }
            (Source::Gpu, _) => format!(
                "{ranks} ranks on {gpus}{through_host}, {blocks} blocks each (source: gpu)."
            ),
            _ => {
                let measures = if through_host.is_empty() {
                    "kernels and memory, not links"
                } else {
                    "one PCIe link, shared by all"
                };
                format!(
                    "{ranks} ranks x {blocks} blocks sharing {gpus}{through_host} \
                     (source: shared-gpu).\nThis measures {measures}."
                )
            }
        }
    }
}
