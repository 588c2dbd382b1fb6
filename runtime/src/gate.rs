//! Holding streams until all their work is queued, so that it starts together and runs unbroken.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use gpulab_kernels::gate;

use crate::{Error, Gpu, Kernel, Module, PinnedMemory, Result, Shape, Stream};

const OPENED: usize = 0;
const EXPIRED: usize = 1;

/// A gate for streams on any of a set of GPUs. It can be held and opened again and again.
#[derive(Debug)]
pub struct Gate {
    words: PinnedMemory,
    kernels: Vec<(usize, Kernel)>,
}

impl Gate {
    /// How long a stream waits for a gate that nobody opens.
    const TIMEOUT: Duration = Duration::from_secs(10);

    /// Makes a gate for streams on `gpus`.
    pub fn new(gpus: &[Gpu]) -> Result<Self> {
        let load = |gpu: &Gpu| Ok((gpu.ordinal(), Module::load(gpu, gate::PTX)?.kernel("gate")?));
        let words = PinnedMemory::new(gpus.first().ok_or(Error::NoGpu)?, 16)?;
        Ok(Self { words, kernels: gpus.iter().map(load).collect::<Result<_>>()? })
    }

    /// Holds whatever is queued on `stream` from now on, until the next [`Gate::open`].
    ///
    /// # Panics
    /// If the stream's GPU is not one of this gate's.
    pub fn hold(&self, stream: &Stream) -> Result<()> {
        let on_gpu = self.kernels.iter().find(|(ordinal, _)| *ordinal == stream.gpu().ordinal());
        let (_, kernel) = on_gpu.expect("the gate was made for this GPU");
        let turn = self.words.words()[OPENED].load(SeqCst) + 1;
        let [opened, expired] = [OPENED, EXPIRED].map(|i| self.words.address() + 8 * i as u64);
        let timeout = Self::TIMEOUT.as_nanos() as u64;
        // SAFETY: both words are mapped, and their release waits for the kernel.
        unsafe { stream.launch(kernel, Shape::line(1, 1), &[&opened, &turn, &expired, &timeout]) }
    }

    /// Releases every stream held so far. Fails if one gave up waiting, which spoils its timing.
    pub fn open(&self) -> Result<()> {
        let words = self.words.words();
        words[OPENED].fetch_add(1, SeqCst);
        if words[EXPIRED].swap(0, Relaxed) == 0 { Ok(()) } else { Err(Error::GateExpired) }
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        // On an error path streams may still be held, and freeing the words would wait for them.
        self.words.words()[OPENED].store(u64::MAX, SeqCst);
    }
}
