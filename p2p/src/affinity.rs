//! Where a rank runs, and how its host memory gets onto the right NUMA node.
//!
//! Linux takes memory from the node of the CPU that asks, so we allocate from a confined thread.

use serde::{Deserialize, Serialize};

/// Where a rank runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Affinity {
    /// CUDA's number for its GPU.
    pub gpu: usize,
    /// The CPUs of that GPU's NUMA node, as a list such as `0-23,48-71`.
    pub cpus: Option<String>,
}

impl Affinity {
    /// Whether this process is known to be barred from the GPU's own NUMA node.
    pub fn is_remote(&self) -> bool {
        self.cpus.is_some() && self.near_and_far().0.is_empty()
    }

    /// The CPUs that this process may use, on the GPU's NUMA node and elsewhere.
    pub(crate) fn near_and_far(&self) -> (Vec<usize>, Vec<usize>) {
        let Some(list) = &self.cpus else { return Default::default() };
        // SAFETY: the set is plain data, and holds every index asked of it.
        unsafe {
            let mut allowed: libc::cpu_set_t = std::mem::zeroed();
            libc::sched_getaffinity(0, size_of_val(&allowed), &mut allowed);
            let cpus = (0..libc::CPU_SETSIZE as usize).filter(|&i| libc::CPU_ISSET(i, &allowed));
            cpus.partition(|&cpu| is_listed(list, cpu))
        }
    }
}

fn is_listed(list: &str, cpu: usize) -> bool {
    list.trim().split(',').any(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse().is_ok_and(|first| cpu >= first) && last.parse().is_ok_and(|last| cpu <= last)
    })
}

/// Runs `work` on a thread confined to `cpus`. With none, it runs anywhere.
pub(crate) fn on_cpus<T: Send>(cpus: &[usize], work: impl FnOnce() -> T + Send) -> T {
    let confined = || {
        // SAFETY: the set is plain data, and the indices came from one. An empty set is refused.
        unsafe {
            let mut set: libc::cpu_set_t = std::mem::zeroed();
            cpus.iter().for_each(|&cpu| libc::CPU_SET(cpu, &mut set));
            libc::sched_setaffinity(0, size_of_val(&set), &set);
        }
        work()
    };
    let outcome = std::thread::scope(|scope| scope.spawn(confined).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn affinity(cpus: &str) -> Affinity {
        Affinity { gpu: 0, cpus: Some(cpus.into()) }
    }

    #[test]
    fn reads_lists_of_cpus() {
        let listed: Vec<_> = (0..12).filter(|&cpu| is_listed("0-2,5,8-9\n", cpu)).collect();
        assert_eq!(listed, [0, 1, 2, 5, 8, 9]);
    }

    #[test]
    fn confines_a_thread_to_the_near_cpus() {
        let (allowed, _) = affinity("0-1023").near_and_far();
        let seen = on_cpus(&allowed[..1], || affinity("0-1023").near_and_far().0);
        assert_eq!(seen, allowed[..1]);
        assert!(affinity("5000").is_remote() && !affinity("0-1023").is_remote());
    }
}
