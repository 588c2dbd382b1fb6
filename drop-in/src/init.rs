//! Unique ids, and who serves a new communicator.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use gpulab_collectives::{Comm, Error, UniqueId};
use gpulab_runtime::{Gpu, Guest};

use crate::real::{self, real};
use crate::roll_call::RollCall;
use crate::served::{self, Handle};
use crate::status::{
    Failure, IN_PROGRESS, REMOTE_ERROR, Result, SUCCESS, SYSTEM_ERROR, Status, require,
};
use crate::{lock, settings};

/// The most ranks that our kernels join.
pub const MOST_RANKS: usize = 16;
/// How long ranks wait for each other before they suspect that some are on another node.
const ROLL_CALL: Duration = Duration::from_secs(2);
/// How long the real NCCL may take to start, where it does not block.
const STARTING: Duration = Duration::from_secs(3600);

pub const SEVERAL_NODES: &str = "its ranks are on several nodes";
pub const TOO_MANY: &str = "it has over 16 ranks";
pub const NO_PEER_ACCESS: &str = "its GPUs lack peer access";
const FOREIGN_ID: &str = "its id was made by NCCL";

/// Why each of the real NCCL's communicators is that.
static REASONS: Mutex<BTreeMap<Handle, &str>> = Mutex::new(BTreeMap::new());

/// `ncclUniqueId`. The real NCCL's fills only the start, which leaves the end for ours.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Id {
    real: [u8; 88],
    mark: [u8; 8],
    own: [u8; 16],
    /// What `own` is on the node that made it.
    on_its_node: [u8; 16],
}

/// A copy of an `ncclConfig_t`, which grows from release to release.
#[derive(Clone, Default)]
pub struct Config(Option<Vec<u64>>);

/// One rank's wish to join.
pub struct Join {
    /// Several are a way to spread the real NCCL's start over its ranks.
    pub ids: Vec<Id>,
    pub rank: usize,
    pub ranks: usize,
    pub gpu: usize,
    pub config: Config,
}

impl Id {
    const MARK: [u8; 8] = *b"gpulab\0\x01";
    const NONE: Self = Self { real: [0; 88], mark: [0; 8], own: [0; 16], on_its_node: [0; 16] };

    /// A fresh one. It holds one of the real NCCL's, if there is any, since only the ranks that
    /// come will tell whether that is needed.
    pub fn new() -> Result<Self> {
        let mut id = Self::NONE;
        // SAFETY: writes one id.
        let made = unsafe { real!(ncclGetUniqueId(&mut id => *mut Id)) };
        match settings::get()?.forwards_all() {
            Some(why) => real::require(why).and(made).map(|()| id),
            None if made.is_err() => Ok(Self::NONE.marked()),
            None if (id.mark, id.own, id.on_its_node) == Default::default() => Ok(id.marked()),
            None => Ok(id),
        }
    }

    fn marked(self) -> Self {
        let own = UniqueId::random();
        Self { mark: Self::MARK, own: own.0, on_its_node: own.on_this_node().0, ..self }
    }

    /// As the real NCCL made it.
    fn unmarked(self) -> Self {
        if self.mark == Self::MARK { Self { real: self.real, ..Self::NONE } } else { self }
    }
}

impl Config {
    /// # Safety
    /// `config` is null, or points to a configuration.
    pub unsafe fn copy(config: *const u64) -> Result<Self> {
        const MAGIC: u32 = 0xcafe_beef;
        // SAFETY: it starts with its size and a magic number, and is that long.
        unsafe {
            let Some(&bytes) = config.as_ref() else { return Ok(Self(None)) };
            require!(
                config.add(1).cast::<u32>().read() == MAGIC && (16..4096).contains(&bytes),
                "the configuration was not set with NCCL_CONFIG_INITIALIZER"
            );
            Ok(Self(Some(std::slice::from_raw_parts(config, bytes as usize / 8).to_vec())))
        }
    }

    pub fn max_ctas(&self) -> Option<u32> {
        // The upper half of the fourth word. It is negative if it is not set.
        u32::try_from((self.0.as_ref()?.get(3)? >> 32) as i32).ok().filter(|&it| it > 0)
    }
}

/// Why `handle`, one of the real NCCL's, is not ours.
pub fn reason(handle: Handle) -> &'static str {
    lock(&REASONS).get(&handle).copied().unwrap_or("it was split from one of NCCL's")
}

/// Notes why a new communicator is the real NCCL's.
pub fn forwarded(handle: Handle, why: &'static str) -> Handle {
    lock(&REASONS).insert(handle, why);
    handle
}

impl Join {
    /// Waits for the other ranks, and gives the new communicator's handle.
    pub fn run(&self) -> Result<Handle> {
        let (id, place) = (self.ids[0], [self.rank, self.ranks]);
        if id.mark != Id::MARK {
            return self.forward(settings::get()?.forwards_all().unwrap_or(FOREIGN_ID));
        }
        let own = UniqueId(id.own);
        let elsewhere = own.on_this_node().0 != id.on_its_node;
        if self.ranks > MOST_RANKS || elsewhere && id.real == Id::NONE.real {
            return self.forward(if elsewhere || spans_nodes(self.ranks) {
                SEVERAL_NODES
            } else {
                TOO_MANY
            });
        }
        let failed = |why| Failure::new(SYSTEM_ERROR, format!("the ranks cannot meet: {why}"));
        let (mut roll_call, mut theirs) = (None, None);
        if id.real != Id::NONE.real {
            let roll_call = roll_call.insert(RollCall::answer(own, place).map_err(failed)?);
            let wait =
                if elsewhere || spans_nodes(self.ranks) { Duration::ZERO } else { ROLL_CALL };
            if !roll_call.decide(wait).map_err(failed)? {
                let joined = self.forward(SEVERAL_NODES);
                if !roll_call.is_complete() {
                    return joined;
                }
                theirs = Some(joined);
            }
        } else if spans_nodes(self.ranks) {
            return self.forward(SEVERAL_NODES);
        }
        match Comm::new(settings::get()?.config(own, place, self.gpu, self.config.max_ctas())) {
            Err(Error::Unsuited(why)) => {
                real::require(&why)?;
                let handle = theirs.unwrap_or_else(|| self.forward(NO_PEER_ACCESS))?;
                Ok(forwarded(handle, NO_PEER_ACCESS))
            }
            comm => {
                if let Some(Ok(unused)) = theirs {
                    // SAFETY: nothing else has the handle, and all ranks do this now.
                    _ = unsafe { real!(ncclCommDestroy(unused => Handle)) };
                }
                served::add(comm?, self.gpu)
            }
        }
    }

    /// Joins the real NCCL, for this reason.
    fn forward(&self, why: &'static str) -> Result<Handle> {
        real::require(why)?;
        let mut ids: Vec<Id> = self.ids.iter().map(|id| id.unmarked()).collect();
        require!(ids[0].real != Id::NONE.real, "{why}, but its id was made without the real NCCL");
        // NCCL takes the thread's GPU, and this may be a thread of ours.
        let (_guest, gpu) = (Guest::enter()?, Gpu::open(self.gpu)?);
        gpu.bind()?;
        // The context stays, as it would once the CUDA runtime had used it.
        std::mem::forget(gpu);
        let (mut handle, [rank, ranks]) = (0, [self.rank, self.ranks].map(|n| n as c_int));
        let (out, mut config) = (&raw mut handle, self.config.0.clone());
        let config = config.as_mut().map_or(std::ptr::null_mut(), Vec::as_mut_ptr);
        // SAFETY: these are the functions' types, and each writes one handle.
        let started = unsafe {
            match (&mut ids[..], config.is_null()) {
                (&mut [id], true) => {
                    real!(ncclCommInitRank(out => *mut Handle, ranks => c_int, id => Id, rank => c_int))
                }
                (&mut [id], false) => real!(ncclCommInitRankConfig(
                    out => *mut Handle, ranks => c_int, id => Id, rank => c_int, config => *mut u64
                )),
                (ids, _) => real!(ncclCommInitRankScalable(
                    out => *mut Handle, ranks => c_int, rank => c_int, ids.len() as c_int => c_int,
                    ids.as_mut_ptr() => *mut Id, config => *mut u64
                )),
            }
        };
        let (mut status, start) =
            (started.map_or_else(|it| it.status, |()| SUCCESS), Instant::now());
        while status == IN_PROGRESS {
            if start.elapsed() > STARTING {
                return Err(Failure::new(
                    REMOTE_ERROR,
                    format!("not all ranks came within {STARTING:?}"),
                ));
            }
            std::thread::sleep(Duration::from_millis(1));
            // SAFETY: writes one status.
            unsafe { real!(ncclCommGetAsyncError(*out => Handle, &mut status => *mut Status)) }?;
        }
        if status == SUCCESS {
            Ok(forwarded(handle, why))
        } else {
            Err(Failure { status, why: None })
        }
    }
}

/// Whether a launcher says that its job has too few processes here for `ranks` ranks, and enough
/// elsewhere. It only saves the wait, or turns a wait in vain into an error.
fn spans_nodes(ranks: usize) -> bool {
    let number = |name| std::env::var(name).ok()?.parse::<usize>().ok();
    let sizes = [
        ["LOCAL_WORLD_SIZE", "WORLD_SIZE"],
        ["OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"],
        ["MPI_LOCALNRANKS", "PMI_SIZE"],
    ];
    let sizes = sizes.into_iter().find_map(|[local, all]| number(local).zip(number(all)));
    sizes.is_some_and(|(local, all)| local < all && ranks == all)
}
