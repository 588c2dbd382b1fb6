//! What the driver and sysfs tell any user about a GPU. What they do not tell is "unknown".

use std::fs;
use std::path::Path;

use anyhow::Result;
use gpulab_results::units::size;
use gpulab_results::{Key, Row, Source};
use gpulab_runtime::Attribute::*;
use gpulab_runtime::Gpu;
use gpulab_topology::{PciAddress, system_path};

use super::LAB;
use super::pci::Header;

const UNKNOWN: &str = "unknown";

pub fn describe(gpu: &Gpu) -> Result<Row> {
    let info = gpu.info();
    let ((major, minor), cuda) = (info.compute_capability, gpulab_runtime::driver_version()?);
    let (memory, l2) = (info.memory_bytes >> 20, size(info.l2_bytes as u64));
    let migrates = gpu.attribute(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)? != 0;
    let sees_pageable = gpu.attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)? != 0;
    let yes = |truth| if truth { "yes" } else { "no" };
    let row = Row::new(LAB, "device", format!("GPU{}", info.ordinal), Source::Gpu)
        .with(Key::Name, &*info.name)
        .with(Key::Processors, format!("{} SMs, compute capability {major}.{minor}", info.sms))
        .with(Key::Memory, format!("{memory} MiB, with {l2} of L2 cache"))
        .with(Key::CopyEngines, gpu.attribute(CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT)?.to_string())
        .with(Key::MigratesOnDemand, yes(migrates))
        .with(Key::ReachesPageableMemory, yes(sees_pageable))
        .with(Key::Cuda, format!("{}.{}", cuda.0, cuda.1));
    match info.pci.parse() {
        Ok(address) if !info.integrated => Ok(on_the_bus(row, address)),
        _ => Ok(row.with(Key::PciAddress, "none: it is part of the processor")),
    }
}

fn on_the_bus(row: Row, address: PciAddress) -> Row {
    let folder = system_path(&format!("/sys/bus/pci/devices/{address}"));
    let read = |file: &str| Some(fs::read_to_string(folder.join(file)).ok()?.trim().to_string());
    let driver = link_name(&folder.join("driver"))
        .map(|name| format!("{name} {}", read("driver/module/version").unwrap_or_default()));
    let iommu = match (link_name(&folder.join("iommu_group")), read("iommu_group/type")) {
        (Some(group), kind) => format!("group {group}, {}", iommu_mode(kind.as_deref())),
        (None, _) if folder.exists() => "no group: it is off, or a hypervisor hides it".into(),
        (None, _) => UNKNOWN.into(),
    };
    let vectors = fs::read_dir(folder.join("msi_irqs")).ok().map(|irqs| irqs.count().to_string());
    let row = row
        .with(Key::Driver, driver.as_deref().map_or(UNKNOWN, str::trim))
        .with(Key::PciAddress, address.to_string())
        .with(
            Key::NumaNode,
            read("numa_node").filter(|node| node != "-1").unwrap_or(UNKNOWN.into()),
        )
        .with(Key::Iommu, iommu)
        .with(Key::InterruptVectors, vectors.unwrap_or(UNKNOWN.into()));
    let Some(header) = fs::read(folder.join("config")).ok().and_then(|bytes| Header::new(&bytes))
    else {
        return row.with(Key::PciHeader, UNKNOWN);
    };
    let row = row.with(Key::PciHeader, header.identity()).with(Key::PciCommand, header.command());
    let bars = header.bars(&read("resource").unwrap_or_default());
    let keys = [Key::Bar0, Key::Bar1, Key::Bar2, Key::Bar3, Key::Bar4, Key::Bar5];
    bars.into_iter().fold(row, |row, (index, bar)| row.with(keys[index], bar))
}

fn link_name(link: &Path) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_string_lossy().into())
}

fn iommu_mode(kind: Option<&str>) -> &str {
    match kind {
        Some("identity") => "passing addresses through",
        Some("DMA" | "DMA-FQ") => "translating every address",
        Some(other) => other,
        None => "in an unknown mode",
    }
}
