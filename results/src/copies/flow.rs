//! The words in which cases are written: who moves data, from where to where, and with what.

/// What moves the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Engine {
    /// The GPU's DMA hardware.
    CopyEngine,
    /// The same with peer access off, so that the driver relays through host memory.
    #[strum(serialize = "copy-engine")]
    Staged,
    /// Loads and stores on the SMs.
    Kernel,
    /// The same, after asking the driver to migrate the source.
    #[strum(serialize = "kernel")]
    Prefetched,
}

impl Engine {
    pub fn is_kernel(self) -> bool {
        matches!(self, Self::Kernel | Self::Prefetched)
    }
}

/// A kind of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Memory {
    /// On the GPU.
    Device,
    /// Page-locked host memory, on the GPU's own NUMA node.
    Pinned,
    /// The same on another NUMA node.
    RemotePinned,
    /// Page-locked, and outside the CPU's caches.
    WriteCombined,
    /// What `malloc` gives. The driver relays it through a pinned buffer of its own.
    Pageable,
    /// Migrated by the driver, page by page.
    Managed,
}

/// One rank's memory of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The rank that allocates it.
    pub rank: usize,
    /// Its kind.
    pub memory: Memory,
}

impl Place {
    pub fn device(rank: usize) -> Self {
        Self { rank, memory: Memory::Device }
    }
}

/// What a flow contributes to a figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Its bytes make up the figure.
    Counted,
    /// It moves as much in the other direction, and gets a figure of its own.
    Opposing,
    /// It only competes, and runs twice as long so that it never leaves the others alone.
    Background,
}

/// A stream of copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    /// The rank whose GPU does the work.
    pub issuer: usize,
    /// The source.
    pub from: Place,
    /// The destination.
    pub to: Place,
    /// Its part in the figure.
    pub role: Role,
}

impl Flow {
    fn new(issuer: usize, from: Place, to: Place) -> Self {
        Self { issuer, from, to, role: Role::Counted }
    }

    pub fn upload(rank: usize, memory: Memory) -> Self {
        Self::new(rank, Place { rank, memory }, Place::device(rank))
    }

    pub fn download(rank: usize, memory: Memory) -> Self {
        Self::new(rank, Place::device(rank), Place { rank, memory })
    }

    /// `rank` writes to `peer`.
    pub fn push(rank: usize, peer: usize) -> Self {
        Self::new(rank, Place::device(rank), Place::device(peer))
    }

    /// `rank` reads from `peer`.
    pub fn pull(rank: usize, peer: usize) -> Self {
        Self::new(rank, Place::device(peer), Place::device(rank))
    }

    pub fn playing(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// The same issuer, moving data the other way.
    pub fn reversed(self) -> Self {
        Self { from: self.to, to: self.from, ..self }
    }

    /// The other rank whose memory it touches, if any.
    pub fn peer(&self) -> Option<usize> {
        [self.from.rank, self.to.rank].into_iter().find(|&rank| rank != self.issuer)
    }

    /// The kind of host memory that it touches, if any.
    pub fn host_memory(&self) -> Option<Memory> {
        [self.from.memory, self.to.memory].into_iter().find(|&memory| memory != Memory::Device)
    }
}
