//! What a rank asks for in one call.

use gpulab_kernels::collective::reduce::Scalar;

use crate::error::require;
use crate::plan::Request;
use crate::{Collective, DataType, Operator, Result, Spec};

/// One collective call. All ranks make the same, but for their scalars.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Call {
    /// What to compute.
    pub collective: Collective,
    /// On what.
    pub data_type: DataType,
    /// Elements in each part of a buffer, as NCCL counts them.
    pub count: usize,
    /// By what, if it reduces.
    pub operator: Operator,
    /// Around whom, if it has a root.
    pub root: usize,
    /// What this rank's input is multiplied by before it is summed.
    pub scalar: Option<Scalar>,
}

impl Call {
    /// A call with the sum as its operator, and root 0.
    pub fn new(collective: Collective, data_type: DataType, count: usize) -> Self {
        Self { collective, data_type, count, operator: Operator::Sum, root: 0, scalar: None }
    }

    /// The operator, for a collective that reduces.
    pub fn operator(self, operator: Operator) -> Self {
        Self { operator, scalar: None, ..self }
    }

    /// Sums the inputs, each multiplied by its own rank's `scalar`: NCCL's PreMulSum.
    pub fn premultiplied(self, scalar: Scalar) -> Self {
        Self { operator: Operator::Sum, scalar: Some(scalar), ..self }
    }

    /// The root, for a collective that has one.
    pub fn root(self, root: usize) -> Self {
        Self { root: if self.collective.has_root() { root } else { 0 }, ..self }
    }

    /// The bytes in a rank's input, and in its output, among `ranks` ranks.
    pub fn bytes(&self, ranks: usize) -> [usize; 2] {
        let parts = [self.collective.input_parts(ranks), self.collective.output_parts(ranks)];
        parts.map(|parts| self.count.saturating_mul(self.data_type.bytes() * parts))
    }

    pub(super) fn spec(&self) -> Spec {
        Spec::new(self.collective, self.data_type).operator(self.operator).root(self.root)
    }

    pub(super) fn request(&self) -> Request<'static> {
        Request { scalar: self.scalar, ..Request::of(&self.spec(), self.count) }
    }

    /// Checks it, with the buffers of `rank`. Gives those that the rank has a use for, and whether
    /// they make a call in place.
    pub(super) fn check(
        &self,
        [rank, ranks]: [usize; 2],
        given: [u64; 2],
    ) -> Result<([u64; 2], bool)> {
        let (Self { collective, root, .. }, bytes) = (*self, self.bytes(ranks).map(|it| it as u64));
        require!(root < ranks, "there is no rank {root} to be the root among {ranks} ranks");
        require!(bytes.iter().all(|&it| it < MOST_BYTES), "a buffer can have up to 1 TiB");
        let used = collective.uses(root, rank).map(|uses| uses && self.count > 0);
        for (i, name) in ["input", "output"].into_iter().enumerate() {
            require!(!used[i] || given[i] != 0, "the {name} of {collective} is null");
        }
        let [input, output] = [0, 1].map(|i| if used[i] { given[i] } else { 0 });
        if used != [true; 2]
            || input.saturating_add(bytes[0]) <= output
            || output.saturating_add(bytes[1]) <= input
        {
            return Ok(([input, output], false));
        }
        // The others send all of a stretch before they receive any of it, so they may be in place too.
        let (read, written) = collective.in_place_parts(rank).unwrap_or_default();
        let [read, written] =
            [read, written].map(|part| (part * self.count * self.data_type.bytes()) as u64);
        require!(
            input + written == output + read,
            "the input and the output of {collective} overlap, but not as a call in place has them"
        );
        Ok(([input, output], true))
    }
}

/// The kernels' tables hold lengths of 40 bits.
pub(super) const MOST_BYTES: u64 = 1 << 40;
