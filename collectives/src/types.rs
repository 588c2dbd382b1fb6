//! Element types and operators, named as in nccl-tests.

use gpulab_kernels::collective::reduce::{self, Element, Reduction};
use serde::{Deserialize, Serialize};

/// The type of a buffer's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[derive(strum::Display, strum::EnumString, strum::VariantArray, strum::VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
#[expect(missing_docs, reason = "they are nccl-tests' names")]
pub enum DataType {
    Int8,
    Uint8,
    Int32,
    Uint32,
    Int64,
    Uint64,
    Half,
    Float,
    Double,
    Bfloat16,
    F8e4m3,
    F8e5m2,
}

impl DataType {
    /// The size of one element.
    pub fn bytes(self) -> usize {
        self.element().bytes() as usize
    }

    pub(crate) fn element(self) -> Element {
        match self {
            Self::Int8 => Element::I8,
            Self::Uint8 => Element::U8,
            Self::Int32 => Element::I32,
            Self::Uint32 => Element::U32,
            Self::Int64 => Element::I64,
            Self::Uint64 => Element::U64,
            Self::Half => Element::F16,
            Self::Float => Element::F32,
            Self::Double => Element::F64,
            Self::Bfloat16 => Element::Bf16,
            Self::F8e4m3 => Element::F8E4M3,
            Self::F8e5m2 => Element::F8E5M2,
        }
    }

    #[doc(hidden)]
    pub fn reduction(self, operator: Operator, ranks: usize) -> Reduction {
        Reduction::new(self.element(), operator.on_device(), ranks as u16)
    }
}

/// How a reduction combines elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[derive(strum::Display, strum::EnumString, strum::VariantArray, strum::VariantNames)]
#[derive(strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Operator {
    /// The sum. Integers wrap.
    Sum,
    /// The product. Integers wrap.
    Prod,
    /// The largest, passing over NaNs.
    Max,
    /// The smallest, passing over NaNs.
    Min,
    /// The mean. Floats are scaled before they are added, so that no sum overflows. Integers are
    /// divided at the end, and round towards zero.
    Avg,
}

impl Operator {
    pub(crate) fn on_device(self) -> reduce::Operator {
        match self {
            Self::Sum => reduce::Operator::Sum,
            Self::Prod => reduce::Operator::Prod,
            Self::Max => reduce::Operator::Max,
            Self::Min => reduce::Operator::Min,
            Self::Avg => reduce::Operator::Avg,
        }
    }
}

/// A copy is the same for every type, so all share one set of kernels.
pub(crate) fn copying() -> Reduction {
    DataType::Float.reduction(Operator::Sum, 1)
}
