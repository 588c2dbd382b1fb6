//! What NVLink joins to what.

use itertools::Itertools;
use petgraph::unionfind::UnionFind;

use crate::{FarEnd, NvLinkPath, Topology};

impl Topology {
    /// How NVLink joins two different GPUs.
    pub fn nvlink(&self, a: usize, b: usize) -> NvLinkPath {
        let count = |gpu: usize, wanted: &dyn Fn(FarEnd) -> bool| {
            self.gpus[gpu].nvlink.as_ref().map(|links| links.count_to(wanted))
        };
        let both = |wanted: &dyn Fn(FarEnd) -> bool| count(a, wanted).min(count(b, wanted));
        let direct = count(a, &|end| end == FarEnd::Gpu(b));
        let could_be =
            |gpu| count(gpu, &|end| end == FarEnd::Unknown || end.is_switch()) != Some(0);
        // Two fabrics, or two partitions of one, look alike from their GPUs' ports.
        let apart = self.paths.get(a).is_some_and(|row| !matches!(row[b], crate::Path::NvLink(_)));
        match (direct, both(&FarEnd::is_switch)) {
            (Some(links @ 1..), _) => NvLinkPath::Direct(links),
            (_, Some(1..)) if apart => NvLinkPath::Absent,
            (_, Some(links @ 1..)) => NvLinkPath::Switched(links),
            _ if could_be(a) && could_be(b) => NvLinkPath::Unknown,
            _ => NvLinkPath::Absent,
        }
    }

    /// Whether NVLink leads from each GPU to every other, if need be by way of more GPUs.
    pub fn nvlink_joins_all(&self) -> bool {
        let mut groups = UnionFind::new(self.gpus.len());
        let pairs = (0..self.gpus.len()).tuple_combinations();
        let joins = pairs.filter(|&(a, b)| self.nvlink(a, b).links() > 0 && groups.union(a, b));
        joins.count() + 1 == self.gpus.len()
    }

    /// Whether every GPU is on NVSwitches that can multicast and reduce: Hopper's, or later ones.
    pub fn multicast(&self) -> bool {
        self.gpus.len() > 1
            && self.gpus.iter().all(|gpu| gpu.compute_capability >= Some((9, 0)))
            && (1..self.gpus.len())
                .all(|gpu| matches!(self.nvlink(0, gpu), NvLinkPath::Switched(_)))
    }
}
