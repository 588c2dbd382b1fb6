//! The node that a lab is about: the one that `--topo` names, or this one. That is probed in a
//! worker, since a sick driver can hang whoever asks it.

use anyhow::{Result, bail};
use gpulab_diagnose::assume::TopoArgs;
use gpulab_runtime::{GpuInfo, can_access_peer, has_peer_atomics};
use gpulab_topology::{CudaGpu, Origin, Topology};
use serde::{Deserialize, Serialize};

use crate::exit::Exit;
use crate::session::Session;
use crate::worker;

#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    /// CUDA's GPUs. There are none if it does not work, and NVML is asked all the same.
    cuda: Vec<GpuInfo>,
}

/// Makes `topology` the one in the results.
pub fn record(session: &mut Session, topology: &Topology) -> Result<()> {
    session.document.topology = serde_json::to_value(topology)?;
    Ok(())
}

/// The machine that `--topo` names, if it is given. It is recorded in the results.
pub fn load(args: &TopoArgs, session: &mut Session) -> Result<Option<Topology>> {
    args.load()?.map(|topology| record(session, &topology).map(|()| topology)).transpose()
}

/// The machine that `--topo` names or else, as [`survey`] gives it, this one with its GPUs.
pub fn load_or_survey(args: &TopoArgs, session: &mut Session) -> Result<(Topology, Result<()>)> {
    if let Some(topology) = load(args, session)? {
        return Ok((topology, Ok(())));
    }
    if args.gpu.is_some() {
        bail!("--gpu says what the GPUs of another machine are, so it needs --topo");
    }
    let (topology, cuda) = survey(session)?;
    if topology.gpus.is_empty()
        && let Ok(Err(why)) = session.probe()
    {
        let message = format!("{why}. Without a GPU, try --topo hgx-h100, or --topo FILE");
        return Err(Exit::Hardware.because(message));
    }
    Ok((topology, cuda))
}

/// This machine, probed once and recorded in the results. It is empty where there is no GPU.
pub fn live(session: &mut Session) -> Result<Topology> {
    match session.probe()? {
        Ok(cuda) => with_cuda(session, cuda.gpus),
        Err(_) => Ok(Topology::default()),
    }
}

/// Whatever can be seen of this machine, and what stands in CUDA's way if anything does.
pub fn survey(session: &mut Session) -> Result<(Topology, Result<()>)> {
    match session.require_gpus() {
        Ok(cuda) => Ok((with_cuda(session, cuda.gpus)?, Ok(()))),
        Err(error) if Exit::of(&error) == Exit::Interrupted => Err(error),
        Err(error) => Ok((with_cuda(session, Vec::new())?, Err(error))),
    }
}

fn with_cuda(session: &mut Session, cuda: Vec<GpuInfo>) -> Result<Topology> {
    if let Ok(earlier @ Topology { origin: Origin::Probe, .. }) =
        Topology::deserialize(&session.document.topology)
        && earlier.gpus.iter().any(|gpu| cuda.iter().any(|it| gpu.uuid.as_ref() == Some(&it.uuid)))
    {
        return Ok(earlier);
    }
    let topology: Topology = session.ask(&Job { cuda }, &[])?;
    if let Some(version) = &topology.driver {
        session.document.machine.telemetry.set_driver(version);
    }
    record(session, &topology)?;
    Ok(topology)
}

impl crate::worker::Work for Job {
    fn work(self) -> Result<()> {
        let Job { cuda } = self;
        worker::progress("reading the topology");
        let describe = |gpu: &GpuInfo| {
            let row = |ask: fn(usize, usize) -> gpulab_runtime::Result<bool>| {
                let answer = |to| if to == gpu.ordinal { None } else { ask(gpu.ordinal, to).ok() };
                (0..cuda.len()).map(answer).collect()
            };
            CudaGpu {
                name: gpu.name.clone(),
                uuid: gpu.uuid.clone(),
                pci: gpu.pci.clone(),
                compute_capability: gpu.compute_capability,
                integrated: gpu.integrated,
                peer_access: row(can_access_peer),
                peer_atomics: row(has_peer_atomics),
            }
        };
        worker::reply(&gpulab_topology::probe(&cuda.iter().map(describe).collect::<Vec<_>>()));
        Ok(())
    }
}
