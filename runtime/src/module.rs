//! Loading PTX, and the kernels in it.

use std::ffi::{CStr, CString, c_void};
use std::sync::Arc;

use cudarc::driver::sys::{self, CUfunction_attribute, CUjit_option, CUresult};
use gpulab_kernels::Ptx;

use crate::error::describe;
use crate::{Error, Gpu, Result, driver_version};

/// Code loaded on one GPU.
#[derive(Clone, Debug)]
pub struct Module(Arc<Loaded>);

#[derive(Debug)]
struct Loaded {
    gpu: Gpu,
    handle: sys::CUmodule,
}

// SAFETY: driver handles may be used from any thread that has their context bound.
unsafe impl Send for Loaded {}
// SAFETY: as above.
unsafe impl Sync for Loaded {}

impl Module {
    /// Compiles and loads one of our PTX modules. The driver caches the machine code on disk.
    pub fn load(gpu: &Gpu, ptx: Ptx) -> Result<Self> {
        let (major, minor) = gpu.info().compute_capability;
        let has = major * 10 + minor;
        // A target such as sm_90a uses instructions that later generations dropped.
        let only = |target| ptx.text.contains(&format!(".target sm_{target}a"));
        match ptx.target() {
            Some(target) if target > has || (target < has && only(target)) => {
                Err(Error::GpuTooOld {
                    module: ptx.name,
                    gpu: gpu.ordinal(),
                    needs: format!("{}.{}", target / 10, target % 10),
                    has: format!("{major}.{minor}"),
                })
            }
            // SAFETY: PTX is text, which the driver checks.
            _ => unsafe { Self::load_image(gpu, ptx.name, ptx.text.as_bytes()) },
        }
    }

    /// Loads PTX or a cubin. `name` is for messages.
    ///
    /// # Safety
    /// A cubin is whole: the driver is told no length, and trusts the offsets in its headers.
    pub unsafe fn load_image(gpu: &Gpu, name: &str, image: &[u8]) -> Result<Self> {
        use CUjit_option::{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
        gpu.bind()?;
        let image = [image, &[0]].concat();
        let mut log = vec![0u8; 8192];
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
        let mut handle = std::ptr::null_mut();
        // SAFETY: the image ends in a zero, and the log is as long as the option says.
        let status = unsafe {
            let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
            sys::cuModuleLoadDataEx(&mut handle, image.as_ptr().cast(), 2, options, values)
        };
        if status != CUresult::CUDA_SUCCESS {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into();
            return Err(Error::Compile { module: name.into(), cause: describe(status), log });
        }
        Ok(Self(Arc::new(Loaded { gpu: gpu.clone(), handle })))
    }

    /// Fetches a kernel, which also loads it. A load can wait for running kernels, so fetch all
    /// that a run needs before any of them spins.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        self.0.gpu.bind()?;
        let name = CString::new(name).unwrap_or_default();
        let mut handle = std::ptr::null_mut();
        // SAFETY: writes one handle, which lives as long as the module.
        unsafe { cu!(cuModuleGetFunction(&mut handle, self.0.handle, name.as_ptr()))? };
        Ok(Kernel { module: self.clone(), handle, starts_early: false })
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: every `Kernel` holds its module, so none is left.
        self.gpu.release(|| unsafe { cu!(cuModuleUnload(self.handle)) });
    }
}

/// A kernel, loaded on one GPU.
#[derive(Clone, Debug)]
pub struct Kernel {
    module: Module,
    pub(crate) handle: sys::CUfunction,
    pub(crate) starts_early: bool,
}

// SAFETY: driver handles may be used from any thread that has their context bound.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}

impl Kernel {
    /// Lets its launches start before the one ahead in the stream has quite finished, which CUDA
    /// calls programmatic dependent launch. A driver before CUDA 12.3 cannot put that in a graph,
    /// so there nothing changes.
    ///
    /// # Safety
    /// Every thread runs `griddepcontrol.wait` before it touches global memory.
    pub unsafe fn starting_early(self) -> Result<Self> {
        Ok(Self { starts_early: driver_version()? >= (12, 3), ..self })
    }

    /// How many blocks of this shape one SM holds at once.
    pub fn blocks_per_sm(&self, shape: Shape) -> Result<u32> {
        self.module.0.gpu.bind()?;
        let (threads, shared) = (shape.threads.iter().product::<u32>(), shape.shared_bytes);
        let mut blocks = 0;
        // SAFETY: writes one integer.
        unsafe {
            cu!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                self.handle,
                threads as i32,
                shared as usize,
            ))?;
        }
        Ok(blocks as u32)
    }

    /// Registers that each thread uses.
    pub fn registers(&self) -> Result<u32> {
        self.attribute(CUfunction_attribute::CU_FUNC_ATTRIBUTE_NUM_REGS)
    }

    /// Shared memory that it declares for each block, in bytes.
    pub fn static_shared_bytes(&self) -> Result<u32> {
        self.attribute(CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)
    }

    /// Allows launches with `bytes` of dynamic shared memory. Up to 48 KiB need no permission.
    pub fn allow_shared(&self, bytes: u32) -> Result<()> {
        self.module.0.gpu.bind()?;
        let which = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the handle is alive.
        unsafe { cu!(cuFuncSetAttribute(self.handle, which, bytes as i32)) }
    }

    /// The size of each parameter, in bytes. `None` before CUDA 12.4, whose drivers cannot tell.
    pub fn parameter_sizes(&self) -> Result<Option<Vec<usize>>> {
        if driver_version()? < (12, 4) {
            return Ok(None);
        }
        self.module.0.gpu.bind()?;
        let sizes = (0..).map_while(|index| {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: writes two integers, or refuses an index past the last parameter.
            unsafe { cu!(cuFuncGetParamInfo(self.handle, index, &mut offset, &mut size)) }.ok()?;
            Some(size)
        });
        Ok(Some(sizes.collect()))
    }

    fn attribute(&self, which: CUfunction_attribute) -> Result<u32> {
        self.module.0.gpu.bind()?;
        let mut value = 0;
        // SAFETY: writes one integer.
        unsafe { cu!(cuFuncGetAttribute(&mut value, which, self.handle))? };
        Ok(value as u32)
    }
}

/// The geometry of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Blocks in the grid, along x, y and z.
    pub blocks: [u32; 3],
    /// Threads in a block, along x, y and z.
    pub threads: [u32; 3],
    /// Dynamic shared memory for each block.
    pub shared_bytes: u32,
}

impl Shape {
    /// A one-dimensional launch.
    pub fn line(blocks: u32, threads: u32) -> Self {
        Self { blocks: [blocks, 1, 1], threads: [threads, 1, 1], shared_bytes: 0 }
    }
}

/// A value that a kernel takes by copy.
pub trait Argument {}

impl<T: Copy> Argument for T {}
