//! One picture's way through the GPU: a stream, and the memory on both sides of the link.

use std::ops::Range;

use anyhow::Result;
use gpulab_kernels::ladder::shape::THREADS;
use gpulab_runtime::{Event, PinnedMemory, Stream};
use image::RgbImage;

use crate::lab::kernel::harness::{Bench, Buffer, Launch, Slice, line};

/// Both memories hold the picture, three bytes to a pixel, and then its three stages.
pub struct Lane {
    stream: Stream,
    /// Hands the picture over between this stream and the one that uploads it.
    baton: Event,
    host: PinnedMemory,
    device: Buffer,
    width: u32,
    height: u32,
    /// The room for one stage: its pixels, rounded up so that the next starts aligned.
    plane: usize,
}

impl Lane {
    /// A lane with `picture` in its pinned memory.
    pub fn holding(bench: &Bench, picture: &RgbImage) -> Result<Self> {
        let (width, height) = picture.dimensions();
        let plane = (width as usize * height as usize).next_multiple_of(256);
        let device = bench.allocate::<u8>(6 * plane)?;
        let mut host = PinnedMemory::new(&bench.gpu, 6 * plane)?;
        host.as_mut_slice()[..picture.len()].copy_from_slice(picture);
        let (stream, baton) = (Stream::new(&bench.gpu)?, Event::new(&bench.gpu)?);
        Ok(Self { stream, baton, host, device, width, height, plane })
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Queues the picture's upload on `uploader`, between this lane's earlier and later work.
    pub fn upload(&self, uploader: &Stream) -> Result<()> {
        self.stream.record(&self.baton)?;
        uploader.wait_for(&self.baton)?;
        // SAFETY: both ranges are this lane's, and their release waits for the copy.
        unsafe { uploader.copy(self.device.slice.address, self.host.address(), 3 * self.plane)? };
        uploader.record(&self.baton)?;
        Ok(self.stream.wait_for(&self.baton)?)
    }

    /// Queues the three kernels.
    pub fn compute(&self, bench: &Bench) -> Result<()> {
        let (width, height, device) = (self.width, self.height, self.device.slice.address);
        let (pixels, shape) = (u64::from(width * height), line(width * height, THREADS));
        let rgb = Slice { address: device, len: 3 * pixels };
        let stage = |i| Slice { address: device + self.offset(i), len: pixels };
        let [grey, blur, edges] = [0, 1, 2].map(stage);
        let launches = [
            Launch::new("grey", shape, &[&rgb, &grey]),
            Launch::new("blur", shape, &[&grey, &blur, &width, &height]),
            Launch::new("sobel", shape, &[&blur, &edges, &width, &height]),
        ];
        // SAFETY: each takes two of this lane's pictures, and their size.
        launches.iter().try_for_each(|launch| unsafe { bench.launch_on(&self.stream, launch) })
    }

    /// Queues the download of the stages `wanted`.
    pub fn download(&self, wanted: Range<usize>) -> Result<()> {
        assert!(wanted.end <= 3, "there are three stages");
        let (first, bytes) = (self.offset(wanted.start), wanted.len() * self.plane);
        let (to, from) = (self.host.address() + first, self.device.slice.address + first);
        // SAFETY: both ranges are this lane's, and `finish` waits before it lends the host's.
        Ok(unsafe { self.stream.copy(to, from, bytes) }?)
    }

    fn offset(&self, stage: usize) -> u64 {
        ((3 + stage) * self.plane) as u64
    }

    /// Waits for the stream, and gives the pixels of the three stages.
    pub fn finish(&mut self) -> Result<[&[u8]; 3]> {
        self.stream.synchronize(Stream::TIMEOUT)?;
        let (plane, pixels) = (self.plane, (self.width * self.height) as usize);
        let host = &*self.host.as_mut_slice();
        Ok([3, 4, 5].map(|i| &host[i * plane..][..pixels]))
    }
}
