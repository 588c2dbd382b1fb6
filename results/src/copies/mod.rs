//! The copies that `dma` and `p2p` measure, which their rows name.

mod cases;
mod flow;

pub use cases::{Case, Cell, Lab, Method, Scope, Sweep};
pub use flow::{Engine, Flow, Memory, Place, Role};
