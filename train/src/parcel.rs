//! Gradients on their way to the other ranks.

use std::ops::Range;

use gpulab_collectives::{Collective, DataType};
use gpulab_kernels::train::{Array, Narrow, Widen};

use crate::layout::Layout;
use crate::program::{Exchange, Program};

/// Gradients that travel together, perhaps as `bfloat16`.
#[derive(Clone, Copy)]
pub(crate) struct Parcel {
    floats: Array,
    narrow: Option<Array>,
}

impl Parcel {
    /// A part of the array that this layout sends.
    pub fn new(layout: &Layout, of: Array, part: Range<usize>) -> Self {
        let narrows = !layout.wire.is_empty();
        let narrow = narrows.then(|| layout.wire.part(part.start / 2..part.end / 2));
        Self { floats: of.part(part), narrow }
    }

    /// Sums it over the ranks, and gives the stage that does so.
    pub fn send(self, program: &mut Program, collective: Collective, name: &str) -> usize {
        let (array, data_type) = match self.narrow {
            Some(narrow) => {
                program.begin(format!("narrow {name}"), None);
                program.push(Narrow { wide: self.floats, narrow });
                (narrow, DataType::Bfloat16)
            }
            None => (self.floats, DataType::Float),
        };
        program.exchange(name, Exchange { collective, data_type, array })
    }

    /// Gives a part of it as floats, once it has arrived.
    pub fn unpack(self, program: &mut Program, part: Range<usize>) -> Array {
        let wide = self.floats.part(part.clone());
        if let Some(narrow) = self.narrow {
            program.push(Widen(Narrow { wide, narrow: narrow.part(part.start / 2..part.end / 2) }));
        }
        wide
    }
}
