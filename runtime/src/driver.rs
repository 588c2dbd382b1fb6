//! Starting the driver, and what it says of its GPUs before any context exists.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUdevice, CUresult};
use serde::{Deserialize, Serialize};

use crate::error::describe;
use crate::{Attribute, Error, Result};

/// What a process must have in its environment before it starts the driver, if ranks may share a
/// GPU. With the default of 8 hardware queues, a kernel can sit behind the one that waits for it.
pub const WORKER_ENVIRONMENT: [(&str, &str); 1] = [("CUDA_DEVICE_MAX_CONNECTIONS", "32")];

/// One GPU, as CUDA describes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GpuInfo {
    /// CUDA's number for it, which `CUDA_VISIBLE_DEVICES` changes and NVML does not share.
    pub ordinal: usize,
    /// The product name.
    pub name: String,
    /// As nvidia-smi prints it, from `GPU-`.
    pub uuid: String,
    /// The PCI address, as `domain:bus:device.function`.
    pub pci: String,
    /// Major and minor version.
    pub compute_capability: (u32, u32),
    /// Streaming multiprocessors.
    pub sms: u32,
    /// Device memory.
    pub memory_bytes: usize,
    /// The L2 cache.
    pub l2_bytes: usize,
    /// The highest SM clock.
    pub sm_clock_mhz: u32,
    /// The highest memory clock.
    pub memory_clock_mhz: u32,
    /// The width of its memory bus.
    pub memory_bus_bits: u32,
    /// Whether it shares the CPU's memory, as a Jetson does.
    pub integrated: bool,
}

impl GpuInfo {
    /// The most that its memory can read and write, together, at two transfers a clock.
    pub fn memory_gb_per_s(&self) -> f64 {
        2.0 * f64::from(self.memory_clock_mhz) * f64::from(self.memory_bus_bits) / 8e3
    }
}

/// Starts the driver and lists its GPUs, of which there is at least one.
pub fn gpus() -> Result<Vec<GpuInfo>> {
    (0..count()?).map(|ordinal| describe_gpu(ordinal, device(ordinal)?)).collect()
}

/// The newest CUDA version that the driver supports, as major and minor.
pub fn driver_version() -> Result<(u32, u32)> {
    // SAFETY: loading the driver runs only its own initialisers; it then writes one integer.
    unsafe {
        if !sys::is_culib_present() {
            return Err(Error::NoDriver);
        }
        let mut version = 0;
        match sys::cuDriverGetVersion(&mut version) {
            CUresult::CUDA_SUCCESS => Ok((version as u32 / 1000, version as u32 % 1000 / 10)),
            status => Err(diagnose(status)),
        }
    }
}

/// Starts the driver, which costs nothing once it has worked.
pub(crate) fn start() -> Result<()> {
    static STARTED: OnceLock<()> = OnceLock::new();
    if STARTED.get().is_none() {
        count()?;
        _ = STARTED.set(());
    }
    Ok(())
}

fn count() -> Result<usize> {
    // An older driver lacks symbols that we call, and cudarc panics on a missing one.
    if let (major @ ..12, minor) = driver_version()? {
        let cause = format!("it supports only CUDA {major}.{minor}");
        return Err(Error::BrokenDriver { cause, fix: "install driver 525 or newer" });
    }
    let mut count = 0;
    // SAFETY: the library is present, and writes one integer.
    unsafe {
        match sys::cuInit(0) {
            CUresult::CUDA_SUCCESS => cu!(cuDeviceGetCount(&mut count))?,
            status => return Err(diagnose(status)),
        }
    }
    if count == 0 { Err(Error::NoGpu) } else { Ok(count as usize) }
}

/// Explains why the driver would not start.
fn diagnose(status: CUresult) -> Error {
    let fix = match status {
        CUresult::CUDA_ERROR_STUB_LIBRARY => return Error::StubDriver,
        CUresult::CUDA_ERROR_NO_DEVICE => return Error::NoGpu,
        CUresult::CUDA_ERROR_SYSTEM_NOT_READY => {
            "the NVSwitch fabric is not ready, so start nvidia-fabricmanager"
        }
        CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH => {
            "libcuda and the kernel module differ in version, so reboot or reinstall the driver"
        }
        CUresult::CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE => {
            "this GPU cannot use the cuda-compat libraries, so take them off the library path"
        }
        _ => "see what nvidia-smi and dmesg report",
    };
    Error::BrokenDriver { cause: describe(status), fix }
}

pub(crate) fn device(ordinal: usize) -> Result<CUdevice> {
    let count = count()?;
    if ordinal >= count {
        return Err(Error::NoSuchGpu { ordinal, count });
    }
    let mut device = 0;
    // SAFETY: writes one handle.
    unsafe { cu!(cuDeviceGet(&mut device, ordinal as i32))? };
    Ok(device)
}

pub(crate) fn attribute(device: CUdevice, attribute: Attribute) -> Result<u32> {
    let mut value = 0;
    // SAFETY: writes one integer.
    unsafe { cu!(cuDeviceGetAttribute(&mut value, attribute, device))? };
    Ok(value as u32)
}

pub(crate) fn describe_gpu(ordinal: usize, device: CUdevice) -> Result<GpuInfo> {
    use Attribute::*;
    let (mut name, mut pci) = ([0 as c_char; 256], [0 as c_char; 32]);
    let (mut uuid, mut memory_bytes) = (sys::CUuuid { bytes: [0; 16] }, 0);
    // SAFETY: each call fills the buffer that it is given; the last byte of both strings stays 0.
    let [name, pci] = unsafe {
        cu!(cuDeviceGetName(name.as_mut_ptr(), name.len() as i32 - 1, device))?;
        cu!(cuDeviceGetPCIBusId(pci.as_mut_ptr(), pci.len() as i32 - 1, device))?;
        cu!(cuDeviceGetUuid_v2(&mut uuid, device))?;
        cu!(cuDeviceTotalMem_v2(&mut memory_bytes, device))?;
        [name.as_ptr(), pci.as_ptr()].map(|text| CStr::from_ptr(text).to_string_lossy().into())
    };
    let hex = format!("{:032x}", u128::from_be_bytes(bytemuck::cast(uuid.bytes)));
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| &hex[digits]);
    let get = |which| attribute(device, which);
    Ok(GpuInfo {
        ordinal,
        name,
        uuid: format!("GPU-{}", groups.join("-")),
        pci,
        compute_capability: (
            get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ),
        sms: get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        memory_bytes,
        l2_bytes: get(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize,
        sm_clock_mhz: get(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)? / 1000,
        memory_clock_mhz: get(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)? / 1000,
        memory_bus_bits: get(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?,
        integrated: get(CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
    })
}
