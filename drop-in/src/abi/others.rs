//! What only the real NCCL can do, such as its interface for users' own kernels.
//!
//! These must be exported all the same: a program that lacks one does not start, and one that
//! found it in the real NCCL would give that a handle of ours.

use std::ffi::c_int;

use crate::real::real;
use crate::served::{self, Handle};
use crate::status::{Failure, INVALID_USAGE, require};

/// Exports functions whose arguments are all words. The one in brackets is a handle.
macro_rules! only_forwarded {
    ($($name:ident($($before:ident)* [$handle:ident] $($after:ident)*);)*) => {
        exports! {$(
            fn $name($($before: usize,)* $handle: Handle, $($after: usize,)*) |forward| {
                let why = "gpulab serves this communicator, and lacks the call; use --algo nccl";
                if served::is_ours($handle) { Err(Failure::new(INVALID_USAGE, why)) } else { forward() }
            }
        )*}
    };
}

only_forwarded! {
    ncclDevCommCreate([comm] requirements device_comm);
    ncclDevCommDestroy([comm] device_comm);
    ncclCommRevoke([comm] flags);
    ncclCommGetUniqueId([comm] id);
    ncclCommGrow([comm] ranks id rank child config);
    ncclCommSuspend([comm] flags);
    ncclCommResume([comm]);
    ncclCommMemStats([comm] which value);
    ncclWinGetUserPtr([comm] window address);
    ncclGetLsaDevicePointer([window] offset rank address);
    ncclGetLsaMultimemDevicePointer([window] offset address);
    ncclGetPeerDevicePointer([window] offset peer address);
    ncclPutSignal(from count kind peer window offset signal context flags [comm] stream);
    ncclSignal(peer signal context flags [comm] stream);
    ncclWaitSignal(count signals [comm] stream);
    ncclAllReduceConfig(from to count kind op [comm] stream config);
    ncclReduceScatterConfig(from to count kind op [comm] stream config);
    ncclReduceConfig(from to count kind op root [comm] stream config);
    ncclAllGatherConfig(from to count kind [comm] stream config);
    ncclAlltoAllConfig(from to count kind [comm] stream config);
    ncclBroadcastConfig(from to count kind root [comm] stream config);
    ncclGatherConfig(from to count kind root [comm] stream config);
    ncclScatterConfig(from to count kind root [comm] stream config);
}

/// The start of `ncclCommProperties_t`. The rest says what users' kernels can have, which is none.
#[repr(C)]
struct Properties {
    bytes: usize,
    magic_and_version: [u32; 2],
    rank: c_int,
    ranks: c_int,
    cuda_device: c_int,
    nvml_device: c_int,
}

exports! {
    fn ncclCommQueryProperties(comm: Handle, properties: *mut Properties) |forward| {
        let Some(served) = served::get(comm)? else { return forward() };
        let known = size_of::<Properties>();
        require!(
            properties.as_ref().is_some_and(|it| (known..4096).contains(&it.bytes)),
            "the properties were not set with NCCL_COMM_PROPERTIES_INITIALIZER"
        );
        properties.add(1).cast::<u8>().write_bytes(0, (*properties).bytes - known);
        let [rank, ranks, cuda_device] = [served.rank, served.ranks, served.gpu].map(|n| n as c_int);
        *properties = Properties { rank, ranks, cuda_device, nvml_device: -1, ..*properties };
        Ok(())
    }
}

/// `ncclTeam_t`.
#[derive(Default)]
#[repr(C)]
struct Team {
    ranks: c_int,
    rank: c_int,
    stride: c_int,
}

/// Exports the functions that give a team. Ours is on one node, so it is all ranks or only one.
macro_rules! teams {
    ($($name:ident = |$rank:pat_param, $ranks:ident| $team:expr;)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(non_snake_case, reason = "NCCL's own")]
        unsafe extern "C" fn $name(comm: Handle) -> Team {
            let team = served::get(comm).and_then(|served| match served {
                Some(served) => {
                    let [$rank, $ranks] = [served.rank, served.ranks].map(|n| n as c_int);
                    Ok($team)
                }
                // SAFETY: the handle is the real NCCL's.
                None => unsafe { real!($name(comm => Handle) -> Team) },
            });
            team.unwrap_or_default()
        }
    )*};
}

teams! {
    ncclTeamWorld = |rank, ranks| Team { ranks, rank, stride: 1 };
    ncclTeamLsa = |rank, ranks| Team { ranks, rank, stride: 1 };
    ncclTeamRail = |_, ranks| Team { ranks: 1, rank: 0, stride: ranks };
}
