//! What the program asked for, and who served it.
//!
//! Each process keeps a file in the folder that `GPULAB_PROFILE` names. It is a row of records,
//! each a count of calls and then, in JSON, what they were. The counts are mapped, so a call costs
//! no system call, and nothing is lost when a process is killed.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{LazyLock, Mutex};

use gpulab_collectives::{Choice, DataType};
use memmap2::{MmapMut, MmapOptions};
use serde::Serialize;
use serde_json::json;

use crate::{lock, settings};

const RECORD_BYTES: usize = 512;
const RECORDS_IN_A_MAP: usize = 128;
/// Past this many kinds of call, sizes are rounded up to powers of two.
const EXACT_KINDS: usize = 4096;

/// One kind of call by one rank.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub struct Kind {
    /// A collective, `send` or `recv`.
    pub case: &'static str,
    #[serde(rename = "type")]
    pub data_type: DataType,
    pub op: Option<&'static str>,
    /// The size of the larger buffer.
    pub bytes: usize,
    pub rank: usize,
    pub ranks: usize,
    #[serde(skip)]
    pub gpu: usize,
    #[serde(skip)]
    pub by: By,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum By {
    Collective(Choice),
    SendRecv,
    /// The real NCCL, and why.
    Nccl(&'static str),
}

struct Profile {
    file: File,
    maps: Vec<MmapMut>,
    records: HashMap<Kind, usize>,
    /// Each rank's last kind and its record. Calls repeat, and a comparison is quicker than a hash.
    recent: [Option<(Kind, usize)>; 16],
}

static PROFILE: LazyLock<Option<Mutex<Profile>>> = LazyLock::new(|| {
    let folder = std::env::var_os("GPULAB_PROFILE")?;
    let (file, _) =
        tempfile::Builder::new().suffix(".calls").tempfile_in(folder).ok()?.keep().ok()?;
    Some(Profile { file, maps: Vec::new(), records: HashMap::new(), recent: [None; _] }.into())
});

pub fn is_on() -> bool {
    PROFILE.is_some()
}

/// Counts one call. A profile that cannot be written is no reason to stop the program.
pub fn count(kind: Kind) {
    _ = PROFILE.as_ref().map(|profile| lock(profile).count(kind));
}

impl Profile {
    fn record(&mut self, mut kind: Kind) -> io::Result<usize> {
        if self.records.len() >= EXACT_KINDS && !self.records.contains_key(&kind) {
            kind.bytes = kind.bytes.next_power_of_two();
        }
        self.records.get(&kind).copied().map_or_else(|| self.add(kind), Ok)
    }

    fn count(&mut self, kind: Kind) -> io::Result<()> {
        let place = kind.rank % self.recent.len();
        let record = match self.recent[place] {
            Some((last, record)) if last == kind => record,
            _ => self.record(kind)?,
        };
        self.recent[place] = Some((kind, record));
        let start = record % RECORDS_IN_A_MAP * RECORD_BYTES;
        if let Some(calls) = self.maps[record / RECORDS_IN_A_MAP][start..].first_chunk_mut() {
            *calls = (u64::from_le_bytes(*calls) + 1).to_le_bytes();
        }
        Ok(())
    }

    fn add(&mut self, kind: Kind) -> io::Result<usize> {
        let record = self.records.len();
        let mut words = json!(kind);
        words["gpu"] = json!(
            gpulab_runtime::gpus().ok().and_then(|all| Some(all.get(kind.gpu)?.uuid.clone()))
        );
        let cut = |text: &str| text[..text.floor_char_boundary(32)].to_owned();
        match kind.by {
            By::Collective(Choice { algorithm, method, .. }) => {
                let schedule = || settings::get().ok().map(|it| cut(it.schedule_name()));
                words["algorithm"] = json!(algorithm.map(|it| it.to_string()).or_else(schedule));
                words["method"] = json!(method);
            }
            By::SendRecv => words["algorithm"] = json!("p2p"),
            By::Nccl(why) => words["reason"] = json!(why),
        }
        let mut bytes = [&[0; size_of::<u64>()], words.to_string().as_bytes()].concat();
        bytes.resize(RECORD_BYTES, b' ');
        // A write fails on a full disk, where a store to the map would be a signal.
        let offset = (record * RECORD_BYTES) as u64;
        self.file.write_all_at(&bytes, offset)?;
        if record == self.maps.len() * RECORDS_IN_A_MAP {
            let mut options = MmapOptions::new();
            options.offset(offset).len(RECORDS_IN_A_MAP * RECORD_BYTES);
            // SAFETY: the file is this process's own, and only written records are touched.
            self.maps.push(unsafe { options.map_mut(&self.file) }?);
        }
        self.records.insert(kind, record);
        Ok(record)
    }
}
