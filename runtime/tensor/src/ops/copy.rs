//! Copies: to another layout, type or device, and into an existing tensor.

use oomph_kernels::{self as kernels, DType, Function, Kernel, Layout, Scalar, View};
use smallvec::smallvec;

use super::pointwise::{Operand, Value, apart_from, check_target, layout_like};
use crate::autograd::{Backward, Grads};
use crate::dispatch::{Call, Effect, Op, dispatch};
use crate::{Device, Tensor};

impl Call<'_> {
    /// Copies `source`, broadcast to `shape`, into `out`.
    pub(super) fn copy(&self, source: &Tensor, shape: &[usize], out: View<'_>) {
        let operands = &[kernels::Operand::View(source.broadcast_elements(shape))];
        self.launch(Kernel::Map {
            function: Function::Copy,
            operands,
            compute: source.dtype(),
            out,
        });
    }

    pub(super) fn fill(&self, out: &Tensor, value: Scalar) {
        let compute = if matches!(value, Scalar::Float(_)) { DType::F64 } else { DType::I64 };
        self.map(Function::Copy, &[value.into()], compute, out);
    }
}

struct Duplicate {
    name: &'static str,
    /// `None` keeps the input's order in memory.
    layout: Option<Layout>,
    dtype: DType,
}

impl Op for Duplicate {
    fn name(&self) -> &'static str {
        self.name
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let source = call.input(0);
        let layout = self.layout.clone().unwrap_or_else(|| layout_like(source.shape(), &[source]));
        let out = call.empty_as(layout, self.dtype);
        call.copy(source, source.shape(), out.elements());
        out
    }

    fn backward(&self, grad: &Tensor, _: &Backward<'_>) -> Grads {
        smallvec![Some(grad.clone())]
    }
}

/// Writes the second input, or else `value`, into the first.
struct Assign {
    name: &'static str,
    value: Option<Scalar>,
}

impl Op for Assign {
    fn name(&self) -> &'static str {
        self.name
    }

    fn effect(&self) -> Effect {
        Effect::InPlace
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let target = call.input(0);
        check_target(self.name, target, call.inputs().get(1).map_or(&[], |source| source.shape()));
        match self.value {
            Some(value) => call.fill(target, value),
            None => {
                call.copy(&apart_from(target, call.input(1)), target.shape(), target.elements())
            }
        }
        target.clone()
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        smallvec![back.grad_of(0, || grad.zeros_like()), back.grad_of(1, || grad.clone())]
    }
}

struct Transfer {
    from: Device,
    to: Device,
}

impl Op for Transfer {
    fn name(&self) -> &'static str {
        "to"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let source = call.input(0);
        let layout = layout_like(source.shape(), &[source]);
        // As in PyTorch, gaps are closed on the source's device.
        let dense = match source.layout().steps_like(&layout) {
            true => source.clone(),
            false => source.copy_as("to", Some(layout.clone()), source.dtype()),
        };
        let values = dense.elements_as(dense.layout().permuted(&layout.memory_order()));
        let (out, backend) = (call.empty_on(&self.to, layout, source.dtype()), self.to.backend());
        let through_host = || backend.write(out.buffer(), &self.from.unwrap("to", values.read()));
        if !self.to.is_simulated() {
            self.to.unwrap(
                "to",
                backend.copy_directly(&values, out.buffer()).unwrap_or_else(through_host),
            );
        }
        out
    }

    fn backward(&self, grad: &Tensor, _: &Backward<'_>) -> Grads {
        smallvec![Some(grad.to(&self.from))]
    }
}

impl Tensor {
    /// The same values in new memory: PyTorch's `clone()`.
    #[track_caller]
    pub fn copy(&self) -> Self {
        self.copy_as("copy", None, self.dtype())
    }

    /// Itself if it is contiguous, and else a copy that is.
    #[track_caller]
    pub fn contiguous(&self) -> Self {
        self.contiguous_for("contiguous")
    }

    /// Itself if it has this type, and else a converted copy.
    #[track_caller]
    pub fn to_dtype(&self, dtype: DType) -> Self {
        if self.dtype() == dtype { self.clone() } else { self.copy_as("to_dtype", None, dtype) }
    }

    /// As `f32`.
    #[track_caller]
    pub fn float(&self) -> Self {
        self.to_dtype(DType::F32)
    }

    /// As `f64`.
    #[track_caller]
    pub fn double(&self) -> Self {
        self.to_dtype(DType::F64)
    }

    /// As `f16`.
    #[track_caller]
    pub fn half(&self) -> Self {
        self.to_dtype(DType::F16)
    }

    /// As `bf16`.
    #[track_caller]
    pub fn bfloat16(&self) -> Self {
        self.to_dtype(DType::BF16)
    }

    /// As `i64`.
    #[track_caller]
    pub fn long(&self) -> Self {
        self.to_dtype(DType::I64)
    }

    /// Itself if it is on this device, and else a copy there. A simulated tensor has no values to
    /// give to a real device.
    #[track_caller]
    pub fn to(&self, device: &Device) -> Self {
        if self.device() == device {
            return self.clone();
        }
        dispatch(Transfer { from: self.device().clone(), to: device.clone() }, &[self])
    }

    /// Itself on [its device's host](Device::host).
    #[track_caller]
    pub fn cpu(&self) -> Self {
        self.to(&self.device().host())
    }

    /// Overwrites it with a tensor, which is broadcast and converted, or with a number.
    #[track_caller]
    pub fn copy_(&self, source: impl Into<Operand>) -> Self {
        match source.into().0 {
            Value::Scalar(value) => self.fill_(value),
            Value::Tensor(source) => {
                dispatch(Assign { name: "copy_", value: None }, &[self, &source.to(self.device())])
            }
        }
    }

    /// Sets every element to `value`.
    #[track_caller]
    pub fn fill_(&self, value: impl Into<Scalar>) -> Self {
        dispatch(Assign { name: "fill_", value: Some(value.into()) }, &[self])
    }

    /// Sets every element to zero.
    #[track_caller]
    pub fn zero_(&self) -> Self {
        self.fill_(0)
    }

    /// Like [`Tensor::contiguous`], with any copy booked to another operation.
    #[track_caller]
    pub(crate) fn contiguous_for(&self, name: &'static str) -> Self {
        if self.is_contiguous() {
            return self.clone();
        }
        self.copy_as(name, Some(Layout::contiguous(self.shape())), self.dtype())
    }

    #[track_caller]
    pub(crate) fn copy_as(&self, name: &'static str, layout: Option<Layout>, dtype: DType) -> Self {
        dispatch(Duplicate { name, layout, dtype }, &[self])
    }
}
