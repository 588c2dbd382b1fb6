//! One of our own result files, as evidence for the model.

use std::path::Path;

use anyhow::{Context, Result};
use gpulab_results::{Row, Stored};
use gpulab_topology::Topology;
use serde_json::Value;

#[derive(Debug)]
pub struct Measured {
    pub machine: Value,
    pub topology: Topology,
    pub results: Vec<Row>,
}

impl Measured {
    pub fn open(path: &Path) -> Result<Self> {
        let Stored { name, machine, topology, results, .. } = Stored::read(path)?;
        let topology: Option<Topology> = serde_json::from_value(topology)
            .with_context(|| format!("cannot read the topology in {name}"))?;
        Ok(Self { machine, topology: topology.unwrap_or_default(), results })
    }
}
