//! The GPUs under test, with all that a measurement needs from them loaded in advance.

use std::cell::RefCell;

use gpulab_runtime::{Gate, Gpu};

use crate::buffer::Buffer;
use crate::error::skip;
use crate::rank::Rank;
use crate::{Affinity, Engine, Flow, Memory, Place, Result};

/// A set of ranks, ready to be measured. Several may share a GPU.
#[derive(Debug)]
pub struct Node {
    pub(crate) ranks: Vec<Rank>,
    /// Absent if a GPU is too old for its kernel.
    pub(crate) gate: Option<Gate>,
    /// Pinned buffers between uses, since pinning takes longer than a measurement.
    pub(crate) spare: RefCell<Vec<Buffer>>,
}

impl Node {
    /// Opens the GPUs of `affinities`.
    pub fn open(affinities: &[Affinity]) -> Result<Self> {
        let ranks = affinities.iter().map(Rank::open).collect::<Result<Vec<_>>>()?;
        let gpus: Vec<Gpu> = ranks.iter().map(|rank| rank.gpu.clone()).collect();
        let gated = ranks.iter().all(|rank| rank.kernels().is_ok());
        let gate = gated.then(|| Gate::new(&gpus)).transpose()?;
        Ok(Self { ranks, gate, spare: RefCell::default() })
    }

    /// Opens or closes the peer paths of `flows`, as `engine` needs. True if all go directly.
    pub(crate) fn connect(&self, flows: &[Flow], engine: Engine) -> Result<bool> {
        let mut direct = true;
        for (issuer, peer) in flows.iter().filter_map(|flow| Some((flow.issuer, flow.peer()?))) {
            let [issuer, peer] = [issuer, peer].map(|rank| &self.ranks[rank].gpu);
            if engine == Engine::Staged {
                if issuer.ordinal() == peer.ordinal() {
                    return skip("copies between ranks that share a GPU are never staged");
                }
                issuer.disable_access(peer)?;
                peer.disable_access(issuer)?;
                direct = false;
                continue;
            }
            // The driver may run a copy from either end, so it gets both directions if it can.
            peer.enable_access(issuer)?;
            direct &= issuer.enable_access(peer)?;
            if engine.is_kernel() && !direct {
                return skip("a kernel needs peer access, which this pair lacks");
            }
        }
        Ok(direct)
    }

    /// A buffer at `place`: a spare one if one is large enough, or else a new one.
    pub(crate) fn buffer(&self, place: Place, bytes: usize) -> Result<Buffer> {
        let mut spare = self.spare.borrow_mut();
        if let Some(index) = spare.iter().position(|buffer| buffer.place == place) {
            let buffer = spare.swap_remove(index);
            if let Some(buffer) = buffer.reused(bytes) {
                return Ok(buffer);
            }
        }
        Buffer::new(&self.ranks[place.rank], place, bytes)
    }

    /// Keeps those of `buffers` that are slow to make and often needed.
    pub(crate) fn recycle(&self, buffers: impl IntoIterator<Item = Buffer>) {
        let pinned = buffers.into_iter().filter(|buffer| buffer.place.memory == Memory::Pinned);
        self.spare.borrow_mut().extend(pinned);
    }
}
