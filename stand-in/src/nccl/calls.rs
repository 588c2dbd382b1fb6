//! Collectives, sends and receives, each run on its stream's thread.

use std::cell::RefCell;
use std::ops::Range;

use cudarc::nccl::sys::ncclResult_t::{self, *};
use cudarc::nccl::sys::{ncclDataType_t as Type, ncclRedOp_t as Operator};

use super::arithmetic::{reduce, width};
use super::{Communicator, Status, broken, from_cuda, is_set, refuse};
use crate::Fault;
use crate::cuda::stream::Stream;
use crate::machine::MACHINE;

/// The made-up time of any call.
const CALL_US: f64 = 20.0;
/// The lanes of a communicator's messages. Collectives have lane 0.
const READY: u64 = 1;
const DATA: u64 = 2;

/// A send or a receive.
#[derive(Clone, Copy)]
struct Message {
    communicator: &'static Communicator,
    stream: &'static Stream,
    sends: bool,
    peer: usize,
    address: u64,
    bytes: usize,
}

thread_local! {
    /// The messages of this thread's open group.
    static GROUP: RefCell<Option<Vec<Message>>> = const { RefCell::new(None) };
}

/// A call's range, which was checked when it was queued. Freeing it waits for the stream.
fn contents<'a>(address: u64, bytes: usize) -> &'a mut [u8] {
    if bytes == 0 {
        return &mut [];
    }
    // SAFETY: as said.
    unsafe { std::slice::from_raw_parts_mut(address as _, bytes) }
}

fn queue(
    communicator: &Communicator,
    stream: &Stream,
    work: impl Fn() -> Option<()> + Send + Sync + 'static,
) -> Status {
    let slow = MACHINE.has(Fault::SlowGpu { gpu: communicator.gpu });
    from_cuda(stream.submit(move |now| {
        work();
        now + if slow { 3.0 * CALL_US } else { CALL_US }
    }))
}

/// Whether `NCCL_ALGO` leaves a way to run a call.
fn has_algorithm(kind: &str, data_type: Type, operator: Option<Operator>) -> bool {
    let switches_can = match (operator, data_type) {
        (None, _) => kind == "AllGather",
        (_, Type::ncclInt8 | Type::ncclUint8) => false,
        (Some(by), Type::ncclFloat32 | Type::ncclFloat64) => by == Operator::ncclSum,
        (Some(by), _) => ![Operator::ncclProd, Operator::ncclAvg].contains(&by),
    };
    let off = is_set("NCCL_NVLS_ENABLE", "0") || is_set("NCCL_PROTO", "LL");
    match std::env::var("NCCL_ALGO").as_deref() {
        Ok("Tree") => kind == "AllReduce",
        Ok("NVLS") => switches_can && kind != "Reduce" && !off,
        _ => true,
    }
}

/// One rank's part in a collective, with lengths in elements.
struct Call {
    /// What all ranks must agree on, besides the type.
    name: String,
    input: (u64, usize),
    output: (u64, usize),
    /// The ranks, and the stretch of their inputs, that make up its output.
    sources: (Range<usize>, Range<usize>),
    /// How those combine. Without one they are laid end to end.
    operator: Option<Operator>,
}

impl Call {
    fn queue(
        self,
        data_type: Type,
        communicator: &'static Communicator,
        stream: &Stream,
    ) -> Status {
        let Self {
            name,
            input: (input, read),
            output: (output, written),
            sources: (ranks, stretch),
            operator,
        } = self;
        let (width, kind) = (width(data_type), name.split(' ').next().unwrap_or_default());
        communicator.enter()?;
        communicator.holds(input, read * width).and(communicator.holds(output, written * width))?;
        if !has_algorithm(kind, data_type, operator) {
            let cause = format!("No algorithm/protocol available for function {kind}");
            return refuse(ncclInvalidUsage, cause);
        }
        if MACHINE.has(Fault::NcclFails { gpu: communicator.gpu }) {
            return refuse(ncclSystemError, "no space left in /dev/shm");
        }
        if MACHINE.faults.iter().any(|fault| matches!(fault, Fault::NcclFails { .. })) {
            communicator.receive(communicator.rank, u64::MAX).ok_or(ncclInternalError)?;
        }
        communicator.connect(kind.into())?;
        let name = format!("{name} {operator:?} {data_type:?}");
        queue(communicator, stream, move || {
            if let Some(other) =
                communicator.share(name.as_bytes())?.iter().find(|it| *it != name.as_bytes())
            {
                return broken(format!("{name} met {}", String::from_utf8_lossy(other))).ok();
            }
            let inputs = communicator.share(contents(input, read * width))?;
            let operands = inputs[ranks.clone()]
                .iter()
                .map(|it| &it[stretch.start * width..stretch.end * width]);
            let operands = Vec::from_iter(operands);
            let result =
                operator.map_or_else(|| operands.concat(), |by| reduce(data_type, by, &operands));
            contents(output, written * width).copy_from_slice(&result[..written * width]);
            Some(())
        })
    }
}

impl Message {
    fn post(self) -> Status {
        self.communicator.enter()?;
        self.communicator.holds(self.address, self.bytes)?;
        if self.peer >= self.communicator.members.len() {
            return broken(format!("there is no rank {} to exchange with", self.peer));
        }
        self.communicator.connect(format!("{} {}", self.sends, self.peer))?;
        let grouped = GROUP.with_borrow_mut(|group| group.as_mut().map(|group| group.push(self)));
        grouped.map_or_else(|| exchange(vec![self]), Ok)
    }
}

fn exchange(messages: Vec<Message>) -> Status {
    let Some(&Message { communicator, stream, .. }) = messages.first() else { return Ok(()) };
    while MACHINE.has(Fault::NcclStalls { gpu: communicator.gpu }) {
        std::thread::park();
    }
    let (sends, receives): (Vec<Message>, Vec<_>) = messages.into_iter().partition(|it| it.sends);
    let ends = |messages: Vec<Message>| {
        Vec::from_iter(messages.iter().map(|it| (it.peer, it.address, it.bytes)))
    };
    let (sends, receives) = (ends(sends), ends(receives));
    // Nothing orders the messages of a group, so none may write what another touches. NCCL skips
    // one that a rank sends to itself in place.
    for (index, receive @ &(peer, address, bytes)) in receives.iter().enumerate() {
        let skipped = |send: &&_| peer == communicator.rank && *send == receive;
        let mut others = receives[..index].iter().chain(sends.iter().filter(|it| !skipped(it)));
        if others
            .any(|&(_, at, length)| at < address + bytes as u64 && address < at + length as u64)
        {
            return broken("a receive overlaps another message of its group");
        }
    }
    queue(communicator, stream, move || {
        for &(peer, _, bytes) in &receives {
            communicator.send(peer, READY, &bytes.to_le_bytes());
        }
        for &(peer, address, bytes) in &sends {
            if communicator.receive(peer, READY)? != bytes.to_le_bytes() {
                return broken(format!("rank {peer} awaited a message of another size")).ok();
            }
            communicator.send(peer, DATA, contents(address, bytes));
        }
        for &(peer, address, bytes) in &receives {
            contents(address, bytes).copy_from_slice(&communicator.receive(peer, DATA)?);
        }
        Some(())
    })
}

type Comm = &'static Communicator;

exports! {
    ncclResult_t = ncclSuccess;

    fn ncclAllReduce(from: u64, to: u64, count: usize, kind: Type, by: Operator, comm: Comm, stream: &Stream) {
        let (name, sources) = (format!("AllReduce {count}"), (0..comm.members.len(), 0..count));
        Call { name, input: (from, count), output: (to, count), sources, operator: Some(by) }
            .queue(kind, comm, stream)
    }

    fn ncclReduceScatter(from: u64, to: u64, count: usize, kind: Type, by: Operator, comm: Comm, stream: &Stream) {
        let (name, ranks, start) = (format!("ReduceScatter {count}"), comm.members.len(), comm.rank * count);
        let (input, sources) = ((from, ranks * count), (0..ranks, start..start + count));
        Call { name, input, output: (to, count), sources, operator: Some(by) }.queue(kind, comm, stream)
    }

    fn ncclAllGather(from: u64, to: u64, count: usize, kind: Type, comm: Comm, stream: &Stream) {
        let (name, ranks) = (format!("AllGather {count}"), comm.members.len());
        let (output, sources) = ((to, ranks * count), (0..ranks, 0..count));
        Call { name, input: (from, count), output, sources, operator: None }.queue(kind, comm, stream)
    }

    fn ncclBroadcast(from: u64, to: u64, count: usize, kind: Type, root: i32, comm: Comm, stream: &Stream) {
        let (name, root) = (format!("Broadcast {count} from {root}"), root as usize);
        let (input, sources) = ((from, if comm.rank == root { count } else { 0 }), (root..root + 1, 0..count));
        Call { name, input, output: (to, count), sources, operator: None }.queue(kind, comm, stream)
    }

    fn ncclReduce(from: u64, to: u64, count: usize, kind: Type, by: Operator, root: i32, comm: Comm, stream: &Stream) {
        let (name, sources) = (format!("Reduce {count} to {root}"), (0..comm.members.len(), 0..count));
        let output = (to, if comm.rank == root as usize { count } else { 0 });
        Call { name, input: (from, count), output, sources, operator: Some(by) }.queue(kind, comm, stream)
    }

    fn ncclSend(address: u64, count: usize, kind: Type, peer: i32, communicator: Comm, stream: &'static Stream) {
        let (peer, bytes) = (peer as usize, count * width(kind));
        Message { communicator, stream, sends: true, peer, address, bytes }.post()
    }

    fn ncclRecv(address: u64, count: usize, kind: Type, peer: i32, communicator: Comm, stream: &'static Stream) {
        let (peer, bytes) = (peer as usize, count * width(kind));
        Message { communicator, stream, sends: false, peer, address, bytes }.post()
    }

    fn ncclGroupStart() {
        GROUP.replace(Some(Vec::new())).map_or(Ok(()), |_| broken("a group was left open"))
    }

    fn ncclGroupEnd() {
        GROUP.take().map_or_else(|| broken("a group was ended but not started"), exchange)
    }
}
