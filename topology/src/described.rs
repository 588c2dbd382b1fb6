//! A data sheet that the user writes, for a GPU that the table lacks.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use crate::{Error, GpuModel, PcieMode, Result};

/// The fields of a description, by example.
pub const FIELDS: &str = "like=h100, name=Z9, pcie=5x16, nvlinks=18x25, module=yes, \
                          peer-access=no, memory-gbs=3350, memory-gb=80 or sm=90";

/// Models live as long as the program, so each description is made only once.
static KNOWN: Mutex<BTreeMap<&str, &GpuModel>> = Mutex::new(BTreeMap::new());

/// The model that a text such as `name=Z9,pcie=5x16` describes. That text is its key.
pub fn model(text: &str) -> Result<&'static GpuModel> {
    let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(model) = known().get(text) {
        return Ok(model);
    }
    let fields = text.split(',').map(|field| {
        let (name, value) = field.split_once('=').ok_or_else(|| wrong(field))?;
        Ok((name.trim(), value.trim()))
    });
    let mut fields: BTreeMap<_, _> = fields.collect::<Result<_>>()?;
    let mut model = match fields.remove("like") {
        Some(key) => GpuModel::named(key)?.clone(),
        None if fields.contains_key("pcie") => GpuModel::UNKNOWN,
        None => return Err(Error::Invalid("a GPU's description needs pcie= or like=".into())),
    };
    let name = fields.remove("name").unwrap_or("described GPU");
    for (name, value) in fields {
        set(&mut model, name, value).ok_or_else(|| wrong(&format!("{name}={value}")))?;
    }
    if model.module && model.nvlinks == 0 {
        return Err(Error::Invalid("a module needs nvlinks=, such as nvlinks=18x25".into()));
    }
    (model.key, model.name) = (String::from(text).leak(), String::from(name).leak());
    let model = &*Box::leak(Box::new(model));
    known().insert(model.key, model);
    Ok(model)
}

fn wrong(field: &str) -> Error {
    Error::Invalid(format!("{field:?} is no field of a GPU, such as {FIELDS}"))
}

fn set(model: &mut GpuModel, name: &str, value: &str) -> Option<()> {
    let positive = |text: &str| text.parse().ok().filter(|rate| (1e-3..1e6).contains(rate));
    let yes = || match value {
        "yes" | "on" => Some(true),
        "no" | "off" => Some(false),
        _ => None,
    };
    match (name, value.split_once('x')) {
        ("pcie", Some((generation, width))) => {
            let mode = PcieMode::checked(generation.parse().ok(), width.parse().ok());
            model.pcie = mode.gbps().map(|_| mode)?;
        }
        ("nvlinks", Some((count, gbps))) => {
            (model.nvlinks, model.nvlink_gbps) =
                (count.parse::<u8>().ok()?.into(), positive(gbps)?);
        }
        ("module", _) => model.module = yes()?,
        ("peer-access", _) => model.pcie_peer_access = yes()?,
        ("memory-gbs", _) => model.memory_gbps = positive(value)?,
        ("memory-gb", _) => model.memory_gb = value.parse().ok()?,
        ("sm", _) => {
            model.compute_capability = value.parse().ok().map(|sm: u32| (sm / 10, sm % 10))?
        }
        _ => return None,
    }
    Some(())
}
