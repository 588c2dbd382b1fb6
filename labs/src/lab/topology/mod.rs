//! `gpulab topology`: how the node is wired.

mod routes;
mod tree;

use anyhow::Result;
use gpulab_diagnose::assume::TopoArgs;
use gpulab_diagnose::doctor::warnings;
use gpulab_results::{Finding, Severity, table, view};
use gpulab_topology::{Origin, PRESETS, Topology};
use serde_json::json;

use crate::node;
use crate::session::Session;

#[derive(Debug, clap::Args)]
#[command(after_help = help())]
pub struct Args {
    #[command(flatten)]
    machine: TopoArgs,
}

fn help() -> String {
    let presets = PRESETS.iter().map(|preset| vec![preset.name.into(), preset.about.into()]);
    format!(
        "{}\n\nExamples:\n  gpulab topology\n  gpulab topology --topo dgx1-v100\n  \
         nvidia-smi topo -m | gpulab topology --topo - --gpu h100",
        table::render(["preset", "machine"], presets, 2)
    )
}

pub fn run(args: &Args, session: &mut Session) -> Result<()> {
    let (topology, cuda) = node::load_or_survey(&args.machine, session)?;
    if topology.gpus.is_empty() {
        return cuda;
    }
    session.say(format_args!("{} {}", view::heading(&topology), view::CEILINGS));
    session.say(view::gpus(&topology));
    if topology.origin == Origin::NvlinkStatus {
        show_nvlinks(session, &topology);
        session.say("\nThis listing does not say where links lead; `nvidia-smi topo -m` does.");
    } else {
        session.say(format_args!("\nMatrix\n{}", view::matrix(&topology)));
        show_nvlinks(session, &topology);
        session.say(format_args!("\n{}", tree::draw(&topology)));
        show_routes(session, &topology)?;
    }
    warnings(&topology).for_each(|finding| session.find(finding));
    if let Err(error) = &cuda {
        let message = format!("CUDA could not be asked, so this is NVML's view alone: {error}");
        session.find(Finding::new(Severity::Warning, "cuda-unavailable", message));
    }
    cuda
}

fn show_routes(session: &mut Session, topology: &Topology) -> Result<()> {
    if topology.gpus.len() > 1 {
        let bisection = topology.bisection();
        session.say(format_args!("\n{}", routes::describe(topology)));
        session.say(routes::bisection(topology, bisection.as_ref()));
        session.document.topology["bisection"] = json!(bisection);
        session.document.topology["routes"] = serde_json::to_value(routes::listed(topology))?;
    }
    if topology.gpus.iter().any(|gpu| gpu.name == gpulab_topology::Gpu::UNNAMED) {
        session.say("\nThe file does not name its GPUs. Give --gpu MODEL for their links' rates.");
    }
    Ok(())
}

/// Prints each GPU's NVLinks, if any has some.
fn show_nvlinks(session: &mut Session, topology: &Topology) {
    if let Some(table) = view::nvlinks(topology) {
        session.say(format_args!("\nNVLinks\n{table}"));
        if topology.virtual_machine
            && topology.gpus.iter().flat_map(|gpu| &gpu.nvlink).all(|it| it.count() == 0)
        {
            session.say("  A virtual machine can hide working links, which then look down.");
        }
    }
}

/// The GPUs and their links, in short.
pub fn tour(session: &mut Session) -> Result<()> {
    if let Err(why) = session.probe()? {
        session.find(Finding::new(Severity::Info, "no-gpu", format!("no GPU is measured: {why}")));
        return Ok(());
    }
    let topology = node::live(session)?;
    session.say(format_args!("{} {}", view::heading(&topology), view::CEILINGS));
    session.say(view::gpus(&topology));
    if topology.gpus.len() > 1 {
        session.say(format_args!("\n{}", view::matrix(&topology)));
        session.say(routes::bisection(&topology, topology.bisection().as_ref()));
    }
    Ok(())
}
