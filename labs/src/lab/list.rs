//! `gpulab list`: every lab, with the question that it answers.

use anyhow::Result;
use gpulab_results::table;
use itertools::Itertools;

use crate::session::Session;

pub fn run(cli: &clap::Command, session: &mut Session) -> Result<()> {
    let labs =
        cli.get_subcommands().filter(|lab| !["list", "completions"].contains(&lab.get_name()));
    let rows = labs.sorted_by_key(|lab| lab.get_display_order()).map(|lab| {
        vec![lab.get_name().into(), lab.get_about().map(ToString::to_string).unwrap_or_default()]
    });
    session.say(table::render(["lab", "question"], rows, 2));
    session.say("\n`gpulab LAB --help` has the options. `gpulab` alone gives the tour.");
    Ok(())
}
