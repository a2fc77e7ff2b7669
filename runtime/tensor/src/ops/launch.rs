//! Element-wise steps within an operation's forward. They write into memory that the operation
//! already has, and do not pass the dispatcher.

use oomph_kernels::{self as kernels, DType, Function, Kernel, Scalar, View};
use smallvec::SmallVec;

use super::operand::{Operand, Value};
use crate::dispatch::Call;
use crate::tensor::Tensor;

/// No element-wise [`Function`] takes more.
pub(super) const MAX_OPERANDS: usize = 3;

impl Call<'_> {
    /// Computes `function` in the type `compute`, into `out`. The operands have to broadcast to it.
    pub(super) fn map(
        &self,
        function: Function,
        operands: &[Operand],
        compute: DType,
        out: &Tensor,
    ) {
        let operands: SmallVec<[_; MAX_OPERANDS]> =
            operands.iter().map(|operand| operand.for_kernel(out.shape())).collect();
        self.launch(Kernel::Map { function, operands: &operands, compute, out: out.elements() });
    }

    /// Copies `source` into `out`, to whose shape it has to broadcast.
    pub(super) fn copy(&self, source: &Tensor, out: &Tensor) {
        let values = source.broadcast_elements(out.shape());
        self.launch(Kernel::Map {
            function: Function::Copy,
            operands: &[kernels::Operand::View(values)],
            compute: source.dtype(),
            out: out.elements(),
        });
    }

    /// Sets every element of `out` to `value`.
    pub(super) fn fill(&self, out: &Tensor, value: Scalar) {
        // The widest type of its kind carries the value to any tensor without rounding it twice.
        let compute = if matches!(value, Scalar::Float(_)) { DType::F64 } else { DType::I64 };
        self.map(Function::Copy, &[value.into()], compute, out);
    }
}

/// The source, or a copy of it if writing `target` could change its elements before they are read.
pub(super) fn apart_from(target: &Tensor, source: &Tensor) -> Tensor {
    let written = target.layout();
    let read = source.layout();
    let overlaps =
        written.offset < read.offset + read.span() && read.offset < written.offset + written.span();

    // With equal layouts, each element is read just before it is itself written.
    if source.shares_storage(target) && overlaps && written != read {
        source.copy()
    } else {
        source.clone()
    }
}

impl Operand {
    /// The operand as a kernel reads it, for a result of this shape.
    fn for_kernel(&self, shape: &[usize]) -> kernels::Operand<'_> {
        match &self.0 {
            Value::Tensor(tensor) => kernels::Operand::View(tensor.broadcast_elements(shape)),
            Value::Scalar(value) => kernels::Operand::Scalar(*value),
        }
    }
}

impl Tensor {
    /// The tensor's elements, repeated to a shape that they are known to broadcast to.
    pub(super) fn broadcast_elements(&self, shape: &[usize]) -> View<'_> {
        self.elements_as(self.layout().broadcast_to(shape).expect("the shapes were checked"))
    }
}
