//! What runs one rank's programs: two streams of a GPU, or two CPU threads.

mod backlog;
mod gpu;
mod host;

use gpulab_collectives::{Rank, Result};

use crate::program::{Exchange, Program};
use crate::{Precision, Settings};

/// Queues a collective on a rank's own stream.
pub(crate) type Call<'a> = &'a dyn Fn(&mut Rank, &Exchange) -> Result<()>;

/// Each method returns once its work is done. Times are in microseconds.
pub(crate) trait Engine: Send {
    /// Runs the two lanes side by side. Gives when each stage began and ended.
    fn run(&mut self, rank: &mut Rank, call: Call, program: &Program) -> Result<Vec<[f64; 2]>>;

    /// Runs the stages one after another, `turns` times over, with as little between them as can
    /// be. Gives how long that took, for each of `samples` goes.
    fn repeat(
        &mut self,
        rank: &mut Rank,
        call: Call,
        program: &Program,
        turns: usize,
        samples: usize,
    ) -> Result<Vec<f64>>;

    /// What multiplies its matrices.
    fn multiplier(&self) -> &'static str;
}

/// The engine for wherever `rank` runs. No collective may be under way.
pub(crate) fn start(rank: &Rank, settings: &Settings) -> Result<Box<dyn Engine>> {
    let precision = settings.precision;
    let engine: Box<dyn Engine> = match rank.queue() {
        Some(queue) => Box::new(gpu::Gpu::new(queue.gpu(), settings)?),
        None => Box::new(host::Host),
    };
    crate::require!(
        precision == Precision::Float || engine.multiplier() == gpu::CUBLAS,
        "{precision} needs a GPU and cuBLAS"
    );
    Ok(engine)
}

/// Waits until every rank is here, with nothing queued.
pub(crate) fn barrier(rank: &mut Rank) -> Result<()> {
    rank.share::<u8>(&[]).map(drop)
}
