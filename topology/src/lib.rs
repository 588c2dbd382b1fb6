//! A GPU node as a graph: live probe, imports, presets, routes and ceilings.
//!
//! A [`Topology`] holds what is known of a node, and `None` for what is not. Its PCIe side is a
//! forest of [`Hub`]s, one tree to a NUMA node, with GPUs and NICs as leaves. Its NVLink side is
//! each GPU's [`NvLinks`]. A [`Route`] is a list of directed [`Link`]s through either.
//!
//! Every rate is one way, in GB/s of 10^9 bytes, before packet overhead.
//!
//! ```
//! let node = gpulab_topology::preset("dgx1-v100", None)?;
//! assert_eq!(node.paths[0][3].to_string(), "NV2");
//! assert_eq!(node.route(0, 3).ceiling(), Some(50.0));
//! # Ok::<(), gpulab_topology::Error>(())
//! ```

mod bisection;
mod data_sheets;
mod described;
mod error;
mod graph;
mod import;
mod infer;
mod messages;
mod model;
mod nvlink;
mod nvlink_paths;
pub mod paste;
mod path;
mod pcie;
mod presets;
mod probe;
mod route;

pub use bisection::Bisection;
pub use data_sheets::{GPU_MODELS, GpuModel};
pub use error::{Error, Result};
pub use graph::{Cpu, Fabric, Gpu, Hub, HubKind, Nic, Origin, Topology};
pub use import::{Host, read, read_file, read_hosts, text_of};
pub use nvlink::{Bundle, FarEnd, NvLinkPath, NvLinks};
pub use path::Path;
pub use pcie::{PciAddress, Pcie, PcieMode};
pub use presets::{PRESETS, Preset, preset, typical};
pub use probe::{Counter, CudaGpu, Health, Monitor, Reading, Throttle, Watch, probe, system_path};
pub use route::{Link, LinkKind, Node, Route};

/// The most GPUs that a topology may have.
const MAX_GPUS: usize = 1024;
