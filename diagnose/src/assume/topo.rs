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
        let read = |text: &str| Ok(Some(gpulab_topology::read(text, self.gpu)?));
        file_or_preset(path, self.gpu, read, Some)
            .with_context(|| format!("cannot use --topo {}", path.display()))
    }
}

/// What `read` makes of the text of a file, or else `preset` of the preset of that name. `-` is
/// standard input.
pub(crate) fn file_or_preset<T>(
    path: &Path,
    model: Option<&'static GpuModel>,
    read: impl FnOnce(&str) -> Result<T>,
    preset: impl FnOnce(Topology) -> T,
) -> Result<T> {
    let path = if path == "-" { Path::new("/dev/stdin") } else { path };
    if path.exists() && !path.is_dir() {
        return read(&gpulab_topology::text_of(path)?);
    }
    match gpulab_topology::preset(&path.to_string_lossy(), model) {
        Err(error @ Error::NoSuchPreset) => bail!("there is no such file, and {error}"),
        found => Ok(preset(found?)),
    }
}
