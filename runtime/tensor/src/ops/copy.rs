//! Copies: to another layout, type or device, and into an existing tensor. None saves anything for
//! backward.

use oomph_kernels::{DType, Layout, Scalar, View};

use super::checks::{check_fits_into, check_writable};
use super::launch::apart_from;
use super::operand::{Operand, Value};
use super::shapes::layout_like;
use crate::device::Device;
use crate::dispatch::{Call, Effect, Op, dispatch};
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

/// Copies its input into new memory on the same device.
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
        call.copy(source, &out);
        out
    }

    fn backward(&self, grad: &Tensor, _: &Backward<'_>) -> Grads {
        // Autograd converts every gradient to its input's type.
        vec![Some(grad.clone())]
    }
}

/// Overwrites its first input.
enum Assign {
    /// With the second input.
    Tensor,
    Number(Scalar),
}

impl Op for Assign {
    fn name(&self) -> &'static str {
        match self {
            Self::Tensor => "copy_",
            Self::Number(_) => "fill_",
        }
    }

    fn effect(&self) -> Effect {
        Effect::InPlace
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let target = call.input(0);
        match *self {
            Self::Tensor => {
                let source = call.input(1);
                check_fits_into(self.name(), source.shape(), target);
                call.copy(&apart_from(target, source), target);
            }
            Self::Number(value) => {
                check_writable(self.name(), target);
                call.fill(target, value);
            }
        }
        target.clone()
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let of_old_values = back.grad_of(0, || grad.zeros_like());
        let of_source = back.grad_of(1, || grad.clone());
        vec![of_old_values, of_source]
    }
}

/// Copies its input to another device.
struct Transfer {
    from: Device,
    to: Device,
}

impl Transfer {
    /// Moves the bytes of `values` into `out`: directly where the back end can, and else through
    /// the host.
    fn move_bytes(&self, values: &View<'_>, out: &Tensor) {
        let backend = self.to.backend();
        let outcome = backend.copy_directly(values, &out.buffer()).unwrap_or_else(|| {
            let bytes = self.from.unwrap(self.name(), values.read());
            backend.write(&out.buffer(), &bytes)
        });
        self.to.unwrap(self.name(), outcome);
    }
}

impl Op for Transfer {
    fn name(&self) -> &'static str {
        "to"
    }

    fn is_repeatable(&self) -> bool {
        false
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let source = call.input(0);
        let layout = layout_like(source.shape(), &[source]);

        // As in PyTorch, gaps are closed on the source's device.
        let dense = if source.layout().steps_like(&layout) {
            source.clone()
        } else {
            source.copy_as(self.name(), Some(layout.clone()), source.dtype())
        };
        let in_memory_order = dense.elements_as(dense.layout().permuted(&layout.memory_order()));

        let out = call.empty_on(&self.to, layout, source.dtype());
        if !self.to.is_simulated() {
            self.move_bytes(&in_memory_order, &out);
        }
        out
    }

    fn backward(&self, grad: &Tensor, _: &Backward<'_>) -> Grads {
        vec![Some(grad.to(&self.from))]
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
            Value::Tensor(source) => dispatch(Assign::Tensor, &[self, &source.to(self.device())]),
        }
    }

    /// Sets every element to `value`.
    #[track_caller]
    pub fn fill_(&self, value: impl Into<Scalar>) -> Self {
        dispatch(Assign::Number(value.into()), &[self])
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

    /// A copy that is booked to the operation `name`.
    /// Without a layout, it keeps the order in memory.
    #[track_caller]
    pub(crate) fn copy_as(&self, name: &'static str, layout: Option<Layout>, dtype: DType) -> Self {
        dispatch(Duplicate { name, layout, dtype }, &[self])
    }
}
