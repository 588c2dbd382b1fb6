//! `gpulab explain`: shows what [`gpulab_diagnose::explain`] finds.

use anyhow::Result;
pub use gpulab_diagnose::explain::Args;

use crate::session::Session;

pub fn run(args: &Args, session: &mut Session) -> Result<()> {
    session.diagnose("reading the logs", |diagnosis| gpulab_diagnose::explain::run(args, diagnosis))
}
