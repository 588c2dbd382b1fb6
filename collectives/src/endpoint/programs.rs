//! The executor's programs, in a rank's own memory. They are many and small, so they share pages.

use std::sync::Arc;

use super::Endpoint;
use crate::device::Memory;
use crate::{Result, lock};

const PAGE_BYTES: usize = 256 << 10;

/// The page that is being filled, and the addresses left in it.
#[derive(Default)]
pub(super) struct Arena(Option<(Arc<Memory>, std::ops::Range<u64>)>);

#[derive(Debug)]
pub(crate) struct Program {
    pub address: u64,
    pub bytes: u32,
    _page: Arc<Memory>,
}

impl Endpoint {
    /// Queues the upload of a program, which is whole packs, on this rank's own stream.
    pub fn upload(&self, program: &[u8]) -> Result<Program> {
        let (mut arena, bytes) = (lock(&self.arena), program.len() as u64);
        let (page, free) = match arena.0.take() {
            Some((page, free)) if free.start + bytes <= free.end => (page, free),
            _ => {
                let size = program.len().max(PAGE_BYTES);
                let page = Arc::new(self.device.alloc(size)?);
                let start = page.address();
                (page, start..start + size as u64)
            }
        };
        arena.0 = Some((page.clone(), free.start + bytes..free.end));
        // SAFETY: the page has room, and a copy from pageable memory has read it on return.
        unsafe { self.device.copy(free.start, program.as_ptr() as u64, program.len())? };
        Ok(Program { address: free.start, bytes: bytes as u32, _page: page })
    }
}
