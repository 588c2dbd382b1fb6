//! Reading the GPUs' counters of errors, before the load and after it.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use gpulab_diagnose::doctor::check::Check;
use gpulab_diagnose::doctor::health::judge;
use gpulab_results::Finding;
use gpulab_results::Severity::Problem;
use gpulab_topology::{Health, Monitor, Topology};

/// How long NVML may take over one reading.
const TIMEOUT: Duration = Duration::from_secs(20);

/// Reads NVML on a thread of its own. Xid events reach only a process that listens throughout, which
/// no worker does, and a sick driver can hang whoever asks it.
pub struct Watcher {
    ask: Sender<()>,
    answers: Receiver<Vec<Health>>,
    before: Option<Vec<Health>>,
}

impl Watcher {
    /// Takes the first reading.
    pub fn start() -> Self {
        let ((ask, asked), (answer, answers)) = (channel(), channel());
        std::thread::spawn(move || {
            let Some(monitor) = Monitor::open() else { return };
            let watch = monitor.watch();
            _ = answer.send(watch.read());
            let last = asked.recv().map(|()| watch.read());
            // NVML is shut down first, so that the program does not end in the middle of that.
            drop(watch);
            drop(monitor);
            _ = last.map(|last| answer.send(last));
        });
        Self { before: answers.recv_timeout(TIMEOUT).ok(), ask, answers }
    }

    /// Takes the second, and judges the two.
    pub fn finish(self, topology: &Topology) -> Vec<Check> {
        const NAME: &str = "error counters";
        let Some(before) = self.before else { return vec![Check::skipped(NAME, "it takes NVML")] };
        _ = self.ask.send(());
        match self.answers.recv_timeout(TIMEOUT) {
            Ok(after) => judge(topology, &before, &after),
            Err(_) => {
                let message = "NVML answered before the load, but not after it. Look in dmesg.";
                vec![Check::made(NAME, [Finding::new(Problem, "nvml-hangs", message)])]
            }
        }
    }
}
