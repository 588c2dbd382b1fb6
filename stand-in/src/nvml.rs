//! NVML. A device's handle is its number plus one.

use std::ffi::c_char;
use std::sync::atomic::{AtomicU32, Ordering};

use nvml_wrapper_sys::bindings::field_id::*;
use nvml_wrapper_sys::bindings::{
    self as sys, nvmlFieldValue_t, nvmlGpuFabricInfo_t, nvmlPciInfo_t,
    nvmlReturn_enum_NVML_ERROR_DRIVER_NOT_LOADED as NOT_LOADED,
    nvmlReturn_enum_NVML_ERROR_INVALID_ARGUMENT as INVALID_ARGUMENT,
    nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED as NOT_SUPPORTED,
};

use crate::machine::{FarEnd, MACHINE};
use crate::{Fault, Machine, Wiring, cuda, write_text};

#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Device(usize);

impl Device {
    fn gpu(self) -> usize {
        self.0 - 1
    }

    /// Where a link leads if it is active, or an error if there is no such link.
    fn link(self, link: u32) -> Result<Option<FarEnd>, u32> {
        match MACHINE.model().nvlinks {
            0 => Err(NOT_SUPPORTED),
            links if link >= links => Err(INVALID_ARGUMENT),
            _ => Ok(MACHINE.far_end(self.gpu(), link)),
        }
    }

    fn field(self, id: u32, link: u32) -> Result<u32, u32> {
        let geforce = matches!(MACHINE.wiring, Wiring::NoPeerAccess | Wiring::Pascal);
        match id {
            NVML_FI_DEV_PCIE_REPLAY_COUNTER => Ok(self.counter(id)),
            NVML_FI_DEV_ECC_SBE_VOL_TOTAL
            | NVML_FI_DEV_ECC_DBE_VOL_TOTAL
            | NVML_FI_DEV_REMAPPED_COR..=NVML_FI_DEV_REMAPPED_FAILURE
                if !geforce =>
            {
                Ok(self.counter(id))
            }
            // Before Hopper, a link's state comes only from a call of its own.
            _ if MACHINE.model().compute_capability < (9, 0) => Err(NOT_SUPPORTED),
            NVML_FI_DEV_NVLINK_GET_STATE => Ok(self.link(link)?.is_some().into()),
            NVML_FI_DEV_NVLINK_GET_SPEED => self.link(link)?.map(|_| 26_562).ok_or(NOT_SUPPORTED),
            NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY..=NVML_FI_DEV_NVLINK_ERROR_DL_CRC => {
                self.link(link).map(|_| if link == 0 { self.counter(id) } else { 0 })
            }
            _ => Err(NOT_SUPPORTED),
        }
    }

    fn counter(self, id: u32) -> u32 {
        static READINGS: AtomicU32 = AtomicU32::new(0);
        let errors = MACHINE.faults.iter().find_map(|fault| match *fault {
            Fault::Errors { gpu, field, count, step } if (gpu, field) == (self.gpu(), id) => {
                Some(count + step * READINGS.fetch_add(1, Ordering::Relaxed))
            }
            _ => None,
        });
        errors.unwrap_or(0)
    }
}

/// The GPU that is listened to, until its event has been taken.
pub struct EventSet(Option<Device>);

fn set<T>(place: &mut T, value: T) -> Result<(), u32> {
    *place = value;
    Ok(())
}

/// # Safety
/// The buffer is `length` bytes long.
unsafe fn text(text: &str, buffer: *mut c_char, length: u32) -> Result<(), u32> {
    // SAFETY: as the caller promises.
    unsafe { write_text(text, buffer, length as usize) };
    Ok(())
}

fn locate(info: &mut nvmlPciInfo_t, bus: u32) -> Result<(), u32> {
    (info.domain, info.bus, info.device) = (0, bus, 0);
    // SAFETY: the field is 32 bytes long.
    unsafe { text(&format!("00000000:{bus:02X}:00.0"), info.busId.as_mut_ptr(), 32) }
}

exports! {
    u32 = 0;

    fn nvmlInit_v2() {
        let absent = MACHINE.wiring == Wiring::Jetson || MACHINE.has(Fault::Init(34));
        if absent { Err(NOT_LOADED) } else { Ok(()) }
    }

    fn nvmlShutdown() {
        Ok(())
    }

    fn nvmlSystemGetDriverVersion(buffer: *mut c_char, length: u32) {
        // SAFETY: the caller gives its buffer's length.
        unsafe { text("575.00.00", buffer, length) }
    }

    fn nvmlDeviceGetCount_v2(count: &mut u32) {
        set(count, if MACHINE.has(Fault::Init(100)) { 0 } else { MACHINE.gpus as u32 })
    }

    fn nvmlDeviceGetHandleByIndex_v2(index: u32, device: &mut Device) {
        let index = index as usize;
        if index < MACHINE.gpus { set(device, Device(index + 1)) } else { Err(INVALID_ARGUMENT) }
    }

    fn nvmlDeviceGetName(_device: Device, buffer: *mut c_char, length: u32) {
        // SAFETY: the caller gives its buffer's length.
        unsafe { text(MACHINE.model().name, buffer, length) }
    }

    fn nvmlDeviceGetUUID(device: Device, buffer: *mut c_char, length: u32) {
        // SAFETY: the caller gives its buffer's length.
        unsafe { text(&Machine::uuid(device.gpu()), buffer, length) }
    }

    fn nvmlDeviceGetPciInfo_v3(device: Device, info: &mut nvmlPciInfo_t) {
        locate(info, Machine::bus(device.gpu()))
    }

    fn nvmlDeviceGetCudaComputeCapability(_device: Device, major: &mut i32, minor: &mut i32) {
        (*major, *minor) = MACHINE.model().compute_capability;
        Ok(())
    }

    fn nvmlDeviceGetCurrPcieLinkGeneration(device: Device, generation: &mut u32) {
        set(generation, if cuda::is_busy(device.gpu()) { MACHINE.pcie(device.gpu()).0 } else { 1 })
    }

    fn nvmlDeviceGetCurrPcieLinkWidth(device: Device, width: &mut u32) {
        set(width, MACHINE.pcie(device.gpu()).1)
    }

    fn nvmlDeviceGetMaxPcieLinkGeneration(_device: Device, generation: &mut u32) {
        set(generation, MACHINE.model().pcie_generation)
    }

    fn nvmlDeviceGetGpuMaxPcieLinkGeneration(_device: Device, generation: &mut u32) {
        set(generation, MACHINE.model().pcie_generation)
    }

    fn nvmlDeviceGetMaxPcieLinkWidth(_device: Device, width: &mut u32) {
        set(width, 16)
    }

    fn nvmlDeviceGetNvLinkState(device: Device, link: u32, active: &mut u32) {
        set(active, device.link(link)?.is_some().into())
    }

    fn nvmlDeviceGetNvLinkRemotePciInfo_v2(device: Device, link: u32, info: &mut nvmlPciInfo_t) {
        match device.link(link)?.ok_or(NOT_SUPPORTED)? {
            FarEnd::Switch => locate(info, 0xc0 + link % 4),
            FarEnd::Gpu(peer) => locate(info, Machine::bus(peer)),
        }
    }

    fn nvmlDeviceGetNvLinkRemoteDeviceType(device: Device, link: u32, kind: &mut u32) {
        set(kind, match device.link(link)?.ok_or(NOT_SUPPORTED)? {
            FarEnd::Switch => sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_SWITCH,
            FarEnd::Gpu(_) => sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_GPU,
        })
    }

    fn nvmlDeviceGetFieldValues(device: Device, count: i32, fields: *mut nvmlFieldValue_t) {
        // SAFETY: the caller gives that many.
        for field in unsafe { std::slice::from_raw_parts_mut(fields, count as usize) } {
            let answer = device.field(field.fieldId, field.scopeId);
            field.valueType = sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT;
            field.value.uiVal = answer.unwrap_or(0);
            field.nvmlReturn = answer.err().unwrap_or(0);
        }
        Ok(())
    }

    // Each two GPUs share a PCIe switch, and each four a socket.
    fn nvmlDeviceGetTopologyCommonAncestor(a: Device, b: Device, level: &mut u32) {
        set(level, match a.gpu() ^ b.gpu() {
            0 => return Err(INVALID_ARGUMENT),
            1 => sys::nvmlGpuLevel_enum_NVML_TOPOLOGY_SINGLE,
            2 | 3 => sys::nvmlGpuLevel_enum_NVML_TOPOLOGY_NODE,
            _ => sys::nvmlGpuLevel_enum_NVML_TOPOLOGY_SYSTEM,
        })
    }

    fn nvmlDeviceGetP2PStatus(from: Device, to: Device, what: u32, status: &mut u32) {
        let works = match what {
            _ if from == to => return Err(INVALID_ARGUMENT),
            sys::nvmlGpuP2PCapsIndex_enum_NVML_P2P_CAPS_INDEX_NVLINK
            | sys::nvmlGpuP2PCapsIndex_enum_NVML_P2P_CAPS_INDEX_ATOMICS => {
                MACHINE.nvlinks(from.gpu(), to.gpu()) > 0
            }
            _ => MACHINE.can_access(from.gpu(), to.gpu()),
        };
        let refusal = sys::nvmlGpuP2PStatus_enum_NVML_P2P_STATUS_NOT_SUPPORTED;
        set(status, if works { 0 } else { refusal })
    }

    fn nvmlDeviceGetMigMode(device: Device, current: &mut u32, pending: &mut u32) {
        *pending = MACHINE.has(Fault::Mig { gpu: device.gpu() }).into();
        set(current, *pending)
    }

    fn nvmlDeviceGetGpuFabricInfo(_device: Device, info: &mut nvmlGpuFabricInfo_t) {
        info.status = 0;
        set(&mut info.state, match MACHINE.wiring {
            _ if MACHINE.has(Fault::FabricNotReady) => sys::NVML_GPU_FABRIC_STATE_IN_PROGRESS,
            Wiring::NvSwitch => sys::NVML_GPU_FABRIC_STATE_COMPLETED,
            _ => sys::NVML_GPU_FABRIC_STATE_NOT_SUPPORTED,
        } as u8)
    }

    fn nvmlDeviceGetVirtualizationMode(_device: Device, passed_through: &mut u32) {
        set(passed_through, (MACHINE.wiring == Wiring::HiddenNvLinks).into())
    }

    fn nvmlDeviceGetCurrentClocksThrottleReasons(device: Device, bits: &mut u64) {
        let reasons = MACHINE.faults.iter().find_map(|fault| match *fault {
            Fault::Throttled { gpu, reasons } if gpu == device.gpu() => Some(reasons),
            _ => None,
        });
        set(bits, reasons.unwrap_or(0))
    }

    fn nvmlEventSetCreate(events: &mut *mut EventSet) {
        set(events, Box::into_raw(Box::new(EventSet(None))))
    }

    fn nvmlDeviceRegisterEvents(device: Device, _kinds: u64, events: &mut EventSet) {
        set(&mut events.0, Some(device))
    }

    fn nvmlEventSetWait_v2(events: &mut EventSet, event: &mut sys::nvmlEventData_t, _ms: u32) {
        let device = events.0.take();
        let xid = MACHINE.faults.iter().find_map(|fault| match *fault {
            Fault::Xid { gpu, xid } if device == Some(Device(gpu + 1)) => Some(xid),
            _ => None,
        });
        event.eventType = sys::nvmlEventTypeXidCriticalError.into();
        set(&mut event.eventData, xid.ok_or(sys::nvmlReturn_enum_NVML_ERROR_TIMEOUT)?)
    }

    fn nvmlEventSetFree(events: *mut EventSet) {
        // SAFETY: it came from `nvmlEventSetCreate`, and is freed once.
        drop(unsafe { Box::from_raw(events) });
        Ok(())
    }

    fn nvmlDeviceGetClockInfo(_device: Device, _clock: u32, megahertz: &mut u32) {
        set(megahertz, 2000)
    }

    fn nvmlDeviceGetPowerUsage(_device: Device, milliwatts: &mut u32) {
        set(milliwatts, 100_000)
    }

    fn nvmlDeviceGetEnforcedPowerLimit(_device: Device, milliwatts: &mut u32) {
        set(milliwatts, 300_000)
    }

    fn nvmlDeviceGetTemperature(_device: Device, _sensor: u32, celsius: &mut u32) {
        set(celsius, 40)
    }
}
