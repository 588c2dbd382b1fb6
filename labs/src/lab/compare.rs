//! `gpulab compare`: shows what [`gpulab_diagnose::compare`] finds.

use anyhow::Result;
pub use gpulab_diagnose::compare::Args;

use crate::session::Session;

pub fn run(args: &Args, session: &mut Session) -> Result<()> {
    session.diagnose("reading the runs", |diagnosis| gpulab_diagnose::compare::run(args, diagnosis))
}
