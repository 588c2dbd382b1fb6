//! One rank of an NCCL communicator, and the calls that it can queue.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use cudarc::nccl::sys::{self, ncclDataType_t, ncclRedOp_t, ncclResult_t};
use gpulab_kernels::collective::reduce::{Element, Operator};

use super::{Id, Memory, check, require};
use crate::error::on_drop;
use crate::{Error, Gpu, Result, Stream};

/// One of NCCL's collectives, with the arguments that only some of them take.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "they are NCCL's own names")]
pub enum Collective {
    AllReduce(Operator),
    ReduceScatter(Operator),
    AllGather,
    Broadcast { root: usize },
    Reduce { root: usize, operator: Operator },
    AllToAll,
    Gather { root: usize },
    Scatter { root: usize },
    SendRecv { to: usize, from: usize },
}

/// One end of a message between two ranks.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    /// The rank at the other end.
    pub peer: usize,
    /// Where it is read or written.
    pub address: u64,
    /// Its length in elements, which both ends must agree on.
    pub count: usize,
}

/// One rank of a communicator.
///
/// It is never destroyed: that blocks until every rank joins in and every captured graph is gone,
/// which no error path can promise. The end of the process releases it.
#[derive(Debug)]
pub struct Communicator {
    gpu: Gpu,
    handle: sys::ncclComm_t,
    aborted: Arc<AtomicBool>,
    rank: usize,
    ranks: usize,
}

// SAFETY: any thread may use a communicator, one at a time, which `&mut self` ensures.
unsafe impl Send for Communicator {}

/// Stops a [`Communicator`].
#[derive(Debug)]
pub struct Aborter {
    gpu: Gpu,
    handle: usize,
    aborted: Arc<AtomicBool>,
}

impl Aborter {
    /// Makes its kernels and any blocked call give up, and refuses all later calls. NCCL's clean-up
    /// may wait for peers that are gone, so it is left to a thread that nobody waits for.
    pub fn abort(&self) {
        if !self.aborted.swap(true, SeqCst) {
            let (gpu, handle) = (self.gpu.clone(), self.handle);
            // SAFETY: no call begins after this, and NCCL ends one that is under way.
            let abort = move || unsafe { nccl!(ncclCommAbort(handle as sys::ncclComm_t)) };
            std::thread::spawn(move || on_drop(gpu.bind().and_then(|()| abort())));
        }
    }
}

impl Communicator {
    /// Joins as `rank`. Every rank must call this at once, each on a thread of its own.
    pub fn join(gpu: &Gpu, id: Id, rank: usize, ranks: usize) -> Result<Self> {
        // NCCL takes whichever GPU the thread has current.
        gpu.bind()?;
        let (mut handle, mut device) = (ptr::null_mut(), 0);
        // SAFETY: each call writes one value.
        unsafe {
            nccl!(ncclCommInitRank(&mut handle, ranks as i32, id.0, rank as i32))?;
            nccl!(ncclCommCuDevice(handle, &mut device))?;
        }
        if device as usize != gpu.ordinal() {
            let cause = format!("rank {rank} landed on GPU {device}, not {}", gpu.ordinal());
            return Err(Error::Nccl { call: "ncclCommInitRank", cause });
        }
        Ok(Self { gpu: gpu.clone(), handle, aborted: Arc::default(), rank, ranks })
    }

    /// A communicator of the `ranks` ranks that give the same `colour`, in which this one is
    /// `rank`. Every rank must call this at once.
    pub fn split(&mut self, colour: usize, rank: usize, ranks: usize) -> Result<Self> {
        self.bind()?;
        let (mut handle, config) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: writes one handle. With no configuration it takes its parent's.
        unsafe {
            nccl!(ncclCommSplit(self.handle, colour as i32, rank as i32, &mut handle, config))?
        };
        Ok(Self { gpu: self.gpu.clone(), handle, aborted: Arc::default(), rank, ranks })
    }

    /// Fails if queued work has, as when the network has lost a peer.
    pub fn health(&mut self) -> Result<()> {
        self.bind()?;
        let mut status = ncclResult_t::ncclSuccess;
        // SAFETY: writes one status.
        unsafe { nccl!(ncclCommGetAsyncError(self.handle, &mut status))? };
        check("a call by NCCL", status)
    }

    /// What lets another thread stop it, even in a call that is blocked.
    pub fn aborter(&self) -> Aborter {
        Aborter {
            gpu: self.gpu.clone(),
            handle: self.handle as usize,
            aborted: self.aborted.clone(),
        }
    }

    fn bind(&self) -> Result<()> {
        if self.aborted.load(SeqCst) {
            let cause = "its communicator was stopped by an earlier failure".into();
            return Err(Error::Nccl { call: "a call by NCCL", cause });
        }
        self.gpu.bind()
    }

    /// Lets NCCL use `memory` without staging it. Gives whether it will, since it may decline.
    pub fn register(&mut self, memory: &Memory) -> Result<bool> {
        self.bind()?;
        let (at, mut handle) = (memory.address as *mut c_void, ptr::null_mut());
        // SAFETY: the range is one allocation, which NCCL touches only when a call names it.
        unsafe { nccl!(ncclCommRegister(self.handle, at, memory.bytes, &mut handle))? };
        Ok(!handle.is_null())
    }

    /// Makes `memory` this rank's part of a symmetric window. Every rank must call this at once.
    /// Gives whether there is a window: where NCCL cannot make one, it succeeds with none.
    pub fn register_window(&mut self, memory: &Memory) -> Result<bool> {
        const SYMMETRIC: i32 = 1;
        self.bind()?;
        let (at, mut window) = (memory.address as *mut c_void, ptr::null_mut());
        // SAFETY: as for `register`.
        unsafe {
            nccl!(ncclCommWindowRegister(self.handle, at, memory.bytes, &mut window, SYMMETRIC))?
        };
        Ok(!window.is_null())
    }

    /// Queues a collective on `count` elements for each part of the buffers.
    ///
    /// # Safety
    /// Both buffers have the collective's shape, and stay valid until it has finished.
    pub unsafe fn enqueue(
        &mut self,
        stream: &Stream,
        collective: Collective,
        [input, output]: [u64; 2],
        count: usize,
        element: Element,
    ) -> Result<()> {
        use Collective::*;
        self.bind()?;
        let (comm, queue, kind) = (self.handle, stream.handle.cast(), data_type(element));
        let (from, to) = (input as *const c_void, output as *mut c_void);
        let (rank, ranks) = (self.rank, self.ranks);
        let everyone_if = |yes: bool| (0..ranks).filter(|_| yes).map(|r| (r, r)).collect();
        // SAFETY: the caller vouches for the buffers.
        unsafe {
            // Sends and receives, each as a peer and a part. They serve every version of NCCL,
            // and are what its own all-to-all, gather and scatter come to.
            let mut exchange = |sends: Vec<(usize, usize)>, receives: Vec<(usize, usize)>| {
                let message = |buffer: u64| {
                    move |(peer, part): (usize, usize)| {
                        let address = buffer + (part * count) as u64 * element.bytes();
                        Message { peer, address, count }
                    }
                };
                let sends = sends.into_iter().map(message(input));
                self.exchange(stream, sends, receives.into_iter().map(message(output)), element)
            };
            match collective {
                AllReduce(op) => {
                    nccl!(ncclAllReduce(from, to, count, kind, operator(op), comm, queue))
                }
                ReduceScatter(op) => {
                    nccl!(ncclReduceScatter(from, to, count, kind, operator(op), comm, queue))
                }
                AllGather => nccl!(ncclAllGather(from, to, count, kind, comm, queue)),
                Broadcast { root } => {
                    nccl!(ncclBroadcast(from, to, count, kind, root as i32, comm, queue))
                }
                Reduce { root, operator: op } => {
                    nccl!(ncclReduce(from, to, count, kind, operator(op), root as i32, comm, queue))
                }
                AllToAll if require("ncclAlltoAll").is_ok() => {
                    nccl!(ncclAlltoAll(from, to, count, kind, comm, queue))
                }
                AllToAll => exchange(everyone_if(true), everyone_if(true)),
                Gather { root } => exchange(vec![(root, 0)], everyone_if(rank == root)),
                Scatter { root } => exchange(everyone_if(rank == root), vec![(root, 0)]),
                SendRecv { to, from } => exchange(vec![(to, 0)], vec![(from, 0)]),
            }
        }
    }

    /// Queues sends and receives as one group, so that none waits behind another. Those between
    /// two ranks are matched in order.
    ///
    /// # Safety
    /// Every message's range stays valid, and is otherwise untouched, until all have finished.
    pub unsafe fn exchange(
        &mut self,
        stream: &Stream,
        sends: impl IntoIterator<Item = Message>,
        receives: impl IntoIterator<Item = Message>,
        element: Element,
    ) -> Result<()> {
        self.bind()?;
        let (comm, queue, kind) = (self.handle, stream.handle.cast(), data_type(element));
        // SAFETY: the caller vouches for the ranges.
        unsafe {
            let send = |Message { peer, address, count }| {
                nccl!(ncclSend(address as *const c_void, count, kind, peer as i32, comm, queue))
            };
            let receive = |Message { peer, address, count }| {
                nccl!(ncclRecv(address as *mut c_void, count, kind, peer as i32, comm, queue))
            };
            nccl!(ncclGroupStart())?;
            let sent = sends.into_iter().try_for_each(send);
            let queued = sent.and_then(|()| receives.into_iter().try_for_each(receive));
            queued.and(nccl!(ncclGroupEnd()))
        }
    }
}

fn data_type(element: Element) -> ncclDataType_t {
    match element {
        Element::I8 => ncclDataType_t::ncclInt8,
        Element::U8 => ncclDataType_t::ncclUint8,
        Element::I32 => ncclDataType_t::ncclInt32,
        Element::U32 => ncclDataType_t::ncclUint32,
        Element::I64 => ncclDataType_t::ncclInt64,
        Element::U64 => ncclDataType_t::ncclUint64,
        Element::F16 => ncclDataType_t::ncclFloat16,
        Element::Bf16 => ncclDataType_t::ncclBfloat16,
        Element::F32 => ncclDataType_t::ncclFloat32,
        Element::F64 => ncclDataType_t::ncclFloat64,
        Element::F8E4M3 => ncclDataType_t::ncclFloat8e4m3,
        Element::F8E5M2 => ncclDataType_t::ncclFloat8e5m2,
    }
}

fn operator(operator: Operator) -> ncclRedOp_t {
    match operator {
        Operator::Sum => ncclRedOp_t::ncclSum,
        Operator::Prod => ncclRedOp_t::ncclProd,
        Operator::Min => ncclRedOp_t::ncclMin,
        Operator::Max => ncclRedOp_t::ncclMax,
        Operator::Avg => ncclRedOp_t::ncclAvg,
    }
}
