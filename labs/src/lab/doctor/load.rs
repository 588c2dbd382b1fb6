//! Watching the GPUs while they copy, since an idle link and idle clocks say nothing.

use std::time::Duration;

use anyhow::Result;
use gpulab_diagnose::doctor::check::{Check, Symptom, each_gpu};
use gpulab_results::Severity::{Info, Problem, Warning};
use gpulab_runtime::Gpu;
use gpulab_topology::{Monitor, Reading, Throttle, Topology};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::session::Session;
use crate::worker;

const LOOKS: usize = 3;
const BETWEEN_LOOKS: Duration = Duration::from_millis(30);

/// Replies with the topology, its links now read under load, and with NVML's readings.
#[derive(Debug, Serialize, Deserialize)]
pub struct Job(Box<Topology>);

impl crate::worker::Work for Job {
    fn work(self) -> Result<()> {
        let Job(mut topology) = self;
        worker::progress("reading the links under load");
        let visible =
            topology.gpus.iter().enumerate().filter_map(|(index, gpu)| Some((index, gpu.ordinal?)));
        let (indices, ordinals): (Vec<_>, Vec<_>) = visible.unzip();
        let gpus: Vec<Gpu> = ordinals.into_iter().map(Gpu::open).try_collect()?;
        let monitor = Monitor::open();
        let readings = gpulab_p2p::under_load(&gpus, || {
            for _ in 0..LOOKS {
                indices.iter().for_each(|&gpu| topology.read_loaded_links(gpu, monitor.as_ref()));
                std::thread::sleep(BETWEEN_LOOKS);
            }
            monitor.as_ref().map(Monitor::read).unwrap_or_default()
        })?;
        worker::reply(&(topology, readings));
        Ok(())
    }
}

/// Fills in the links' modes under load, and judges the clocks.
pub fn observe(session: &mut Session, topology: &mut Topology) -> Result<Check> {
    const NAME: &str = "throttling";
    let job = Job(Box::new(topology.clone()));
    let readings: Vec<Reading>;
    (*topology, readings) = session.ask(&job, &[])?;
    if readings.is_empty() {
        return Ok(Check::skipped(NAME, "it takes NVML"));
    }
    let findings = each_gpu(topology, |gpu| {
        let is_this = |reading: &&Reading| Some(&reading.uuid) == topology.gpus[gpu].uuid.as_ref();
        let reading = readings.iter().find(is_this);
        reading.into_iter().flat_map(|it| it.throttle.iter().map(|&why| throttled(it, why)))
    });
    Ok(Check::made(NAME, findings))
}

fn throttled(reading: &Reading, why: Throttle) -> Symptom {
    let (severity, cause, fix) = match why {
        Throttle::Thermal => (Problem, "heat", "Check the fans, the airflow and the heat sink"),
        Throttle::HardwareSlowdown => {
            (Problem, "a hardware slowdown", "Check the power cables, the supply and the cooling")
        }
        Throttle::PowerCap => {
            (Warning, "the power limit", "See `nvidia-smi -q -d POWER`, and what else is running")
        }
        _ => (Info, "a clock setting", "`nvidia-smi -rgc` and `-rac` lift it"),
    };
    let figures = [
        (reading.sm_clock_mhz, "MHz"),
        (reading.temperature_c, "°C"),
        (reading.power_w, "W drawn"),
        (reading.power_limit_w, "W allowed"),
    ];
    let figures =
        figures.iter().filter_map(|(value, unit)| Some(format!("{} {unit}", (*value)?))).join(", ");
    Symptom::new(
        severity,
        "throttled",
        format!("the clocks are held down by {cause} ({figures})"),
        fix,
    )
}
