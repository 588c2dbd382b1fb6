//! The options that name a machine other than this one.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use gpulab_topology::{Error, GpuModel, Topology};

/// `--topo` and `--gpu`, for any command to flatten into its own options.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct TopoArgs {
    /// Another machine: a preset, `nvidia-smi topo -m` or `nvlink -s` text, NCCL's XML, or our JSON
    #[arg(long, value_name = "FILE|PRESET")]
    pub topo: Option<PathBuf>,
    /// What its GPUs are, if the file does not say: v100, a100, h100, gh200, b200, rtx4090, ...
    #[arg(long, value_name = "MODEL", value_parser = GpuModel::named)]
    pub gpu: Option<&'static GpuModel>,
}

impl TopoArgs {
    /// The machine that `--topo` names, if it is given.
    pub fn load(&self) -> Result<Option<Topology>> {
        let Some(path) = &self.topo else { return Ok(None) };
        let topology =
            self.open(path).with_context(|| format!("cannot use --topo {}", path.display()))?;
        Ok(Some(topology))
    }

    fn open(&self, path: &Path) -> Result<Topology> {
        let path = if path == "-" { Path::new("/dev/stdin") } else { path };
        if path.exists() && !path.is_dir() {
            return Ok(gpulab_topology::read_file(path, self.gpu)?);
        }
        match gpulab_topology::preset(&path.to_string_lossy(), self.gpu) {
            Err(error @ Error::NoSuchPreset) => bail!("there is no such file, and {error}"),
            preset => Ok(preset?),
        }
    }
}
