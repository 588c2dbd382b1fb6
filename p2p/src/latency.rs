//! Latency: of a load through a link, and of a flag's round trip across it.

use std::time::Duration;

use gpulab_runtime::{Shape, Stream, Timing};

use crate::buffer::Buffer;
use crate::{Depth, Engine, Fault, Flow, Node, Place, Result};

/// The chain is nvbandwidth's: 2 MiB, in which each link points one cache line ahead.
const CHAIN_BYTES: u64 = 2 << 20;
const LINE: u64 = 128;
/// How long one end of a rally waits for the other.
const RALLY_TIMEOUT: Duration = Duration::from_secs(2);

impl Node {
    /// The time of one load by the issuer of `flow` from its source. Each sample is another SM's,
    /// since some sit nearer to the link than others.
    pub(crate) fn chase(&self, flow: Flow, depth: Depth) -> Result<Timing> {
        self.connect(&[flow], Engine::Kernel)?;
        let (issuer, owner) = (&self.ranks[flow.issuer], &self.ranks[flow.from.rank]);
        let (kernel, sms) = (&issuer.kernels()?.chase, issuer.gpu.info().sms);
        let mut chain = self.buffer(flow.from, CHAIN_BYTES as usize)?;
        chain.write(owner, |index| (8 * index + LINE) % CHAIN_BYTES)?;
        let (runs, hops) =
            if depth == Depth::Full { (sms, 1_000_000 / u64::from(sms)) } else { (9, 2000) };
        let mut samples = Vec::new();
        for run in 0..runs {
            let arguments = [chain.address, CHAIN_BYTES - 8, hops, u64::from(run * sms / runs)];
            // SAFETY: the chain is within reach and outlives the kernel, even one that is stuck.
            unsafe { issuer.ask(kernel, Shape::line(sms, 1), &arguments)? };
            let [end, nanoseconds] = match issuer.answer(Stream::TIMEOUT) {
                Ok(report) => report,
                Err(error) => return Err(error).inspect_err(|_| std::mem::forget(chain)),
            };
            if end != hops * LINE % CHAIN_BYTES {
                let what = format!("a chain of loads by GPU {} went astray", issuer.affinity.gpu);
                return Err(Fault::Wrong(what).into());
            }
            samples.push(nanoseconds as f64 / 1e3 / hops as f64);
        }
        self.recycle([chain]);
        Ok(Timing::of(samples).expect("every GPU has an SM"))
    }

    /// The time for a flag to go from `rank` to `peer` and for an answer to come back. Each end
    /// writes remotely and polls its own memory, as the collectives do.
    pub(crate) fn round_trip(&self, rank: usize, peer: usize, depth: Depth) -> Result<Timing> {
        self.connect(&[Flow::push(rank, peer), Flow::push(peer, rank)], Engine::Kernel)?;
        let rounds = if depth == Depth::Full { 20_000 } else { 2000 };
        let samples = (0..3).map(|_| self.rally(rank, peer, Place::device(rank), rounds));
        Ok(Timing::of(samples.collect::<Result<_>>()?).expect("there are samples"))
    }

    /// Plays `rounds`, with `peer`'s answers going to `answers`. Gives microseconds a round.
    pub(crate) fn rally(
        &self,
        rank: usize,
        peer: usize,
        answers: Place,
        rounds: u64,
    ) -> Result<f64> {
        let (server, receiver) = (&self.ranks[rank], &self.ranks[peer]);
        let kernels = [&server.kernels()?.rally, &receiver.kernels()?.rally];
        let boxes = [self.mailbox(answers)?, self.mailbox(Place::device(peer))?];
        let (back, forth) = (boxes[0].address, boxes[1].address);
        let (timeout, one) = (RALLY_TIMEOUT.as_nanos() as u64, Shape::line(1, 1));
        // SAFETY: both boxes are within reach and outlive the kernels, even ones that are stuck.
        unsafe {
            receiver.ask(kernels[1], one, &[forth, back, rounds, 0, timeout])?;
            server.ask(kernels[0], one, &[back, forth, rounds, 1, timeout])?;
        }
        let answer = |end: &crate::rank::Rank| end.answer(2 * RALLY_TIMEOUT);
        let ([done, nanoseconds], _) = match answer(server).and_then(|a| Ok((a, answer(receiver)?)))
        {
            Ok(reports) => reports,
            Err(error) => return Err(error).inspect_err(|_| std::mem::forget(boxes)),
        };
        self.recycle(boxes);
        if done != rounds {
            let (from, to) = (server.affinity.gpu, receiver.affinity.gpu);
            let what = format!("GPU {from} had no answer from GPU {to} to flag {}", done + 1);
            return Err(Fault::Timeout(format!("{what} within {RALLY_TIMEOUT:?}")).into());
        }
        Ok(nanoseconds as f64 / 1e3 / (rounds - 1) as f64)
    }

    fn mailbox(&self, place: Place) -> Result<Buffer> {
        let mut mailbox = self.buffer(place, 16)?;
        mailbox.write(&self.ranks[place.rank], |_| 0)?;
        Ok(mailbox)
    }
}
