//! Memory of every kind behind one type, which can be filled with a pattern and checked.

use gpulab_kernels::transfer::{UNIT, pattern};
use gpulab_runtime::{Attribute, DeviceMemory, ManagedMemory, PinnedMemory, Stream};

use crate::affinity::on_cpus;
use crate::error::skip;
use crate::rank::Rank;
use crate::{Memory, Place, Result};

#[derive(Debug)]
pub(crate) struct Buffer {
    pub place: Place,
    pub address: u64,
    /// How much of it is in use.
    pub bytes: usize,
    storage: Storage,
}

#[derive(Debug)]
enum Storage {
    Device(DeviceMemory),
    Pinned(PinnedMemory),
    Pageable(Vec<u64>),
    Managed(ManagedMemory),
}

impl Buffer {
    /// The same with `bytes` in use, if it is pinned and has that many.
    pub fn reused(self, bytes: usize) -> Option<Self> {
        let fits = matches!(&self.storage, Storage::Pinned(memory) if memory.bytes() >= bytes);
        fits.then_some(Self { bytes, ..self })
    }

    pub fn new(owner: &Rank, place: Place, bytes: usize) -> Result<Self> {
        let (gpu, (near, far)) = (&owner.gpu, &owner.affinity.near_and_far());
        let mut storage = match place.memory {
            Memory::Device => Storage::Device(DeviceMemory::new(gpu, bytes)?),
            Memory::Pinned => Storage::Pinned(on_cpus(near, || PinnedMemory::new(gpu, bytes))?),
            Memory::RemotePinned if far.is_empty() => {
                return skip("no NUMA node is known to be remote from this GPU");
            }
            Memory::RemotePinned => {
                Storage::Pinned(on_cpus(far, || PinnedMemory::new(gpu, bytes))?)
            }
            Memory::WriteCombined => {
                Storage::Pinned(on_cpus(near, || PinnedMemory::write_combined(gpu, bytes))?)
            }
            // Unlike zeros, ones have to be written, which is what places the pages.
            Memory::Pageable => Storage::Pageable(on_cpus(near, || vec![1; bytes / 8])),
            Memory::Managed => {
                if gpu.attribute(Attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)? == 0 {
                    return skip("this GPU does not migrate managed memory on demand");
                }
                Storage::Managed(ManagedMemory::new(gpu, bytes)?)
            }
        };
        let address = match &mut storage {
            Storage::Device(memory) => memory.address(),
            Storage::Pinned(memory) => memory.address(),
            Storage::Pageable(words) => words.as_mut_ptr() as u64,
            Storage::Managed(memory) => memory.address(),
        };
        Ok(Self { place, address, bytes, storage })
    }

    /// Whether the CPU has to fill and check it. A kernel is quicker, but cannot reach pageable
    /// memory and would pull managed memory over.
    fn is_for_cpu(&self, owner: &Rank) -> bool {
        matches!(self.place.memory, Memory::Pageable | Memory::Managed) || owner.kernels().is_err()
    }

    /// Writes the pattern `seed`, or queues that on its owner's stream.
    pub fn fill(&mut self, owner: &Rank, seed: u64) -> Result<()> {
        if self.is_for_cpu(owner) {
            return self.write(owner, |index| pattern::word(seed, index));
        }
        let (kernel, bytes) = (&owner.kernels()?.fill_pattern, self.bytes as u64);
        // SAFETY: the range is this buffer, whose release waits for queued work.
        unsafe { owner.stream.launch(kernel, owner.shape(), &[&self.address, &bytes, &seed])? };
        Ok(())
    }

    /// Has the CPU set each word from its index.
    pub fn write(&mut self, owner: &Rank, word: impl Fn(u64) -> u64) -> Result<()> {
        let count = self.bytes / 8;
        match self.contents() {
            Ok(words) => words.iter_mut().zip(0..).for_each(|(to, index)| *to = word(index)),
            Err(device) => {
                owner.stream.upload(device, &(0..count as u64).map(word).collect::<Vec<_>>())?;
            }
        }
        Ok(())
    }

    /// Compares every byte with the pattern `seed`, and gives an offset at which they differ.
    pub fn difference(&mut self, owner: &Rank, seed: u64) -> Result<Option<u64>> {
        if !self.is_for_cpu(owner) {
            let arguments = [self.address, self.bytes as u64, seed];
            // SAFETY: the range is this buffer, whose release waits for queued work.
            unsafe { owner.ask(&owner.kernels()?.check_pattern, owner.shape(), &arguments)? };
            return Ok(owner.answer(Stream::TIMEOUT)?[0].checked_sub(UNIT));
        }
        let search = |words: &[u64]| {
            let wrong = words.iter().zip(0..).find(|&(&is, at)| is != pattern::word(seed, at));
            wrong.map(|(_, index)| index * 8)
        };
        let mut copy =
            vec![0; if self.place.memory == Memory::Device { self.bytes / 8 } else { 0 }];
        match self.contents() {
            Ok(words) => Ok(search(words)),
            Err(device) => Ok(owner.stream.download(device, &mut copy).map(|()| search(&copy))?),
        }
    }

    /// The words in use, or the device memory that keeps them from the CPU.
    pub fn contents(&mut self) -> Result<&mut [u64], &DeviceMemory> {
        let bytes = match &mut self.storage {
            Storage::Device(memory) => return Err(memory),
            Storage::Pinned(memory) => memory.as_mut_slice(),
            Storage::Pageable(words) => bytemuck::cast_slice_mut(words),
            Storage::Managed(memory) => memory.as_mut_slice(),
        };
        Ok(bytemuck::cast_slice_mut(&mut bytes[..self.bytes]))
    }
}
