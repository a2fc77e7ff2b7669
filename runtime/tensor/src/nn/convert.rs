//! Giving a module another device or type.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;

use oomph_kernels::DType;

use super::Forward;
use super::module::{Module, convert};
use crate::device::Device;
use crate::error::fail;

/// PyTorch's `model.to` and its kin. Deriving [`Module`] gives them. A module that is written by
/// hand gets them from `impl nn::Convert for Net {}`.
///
/// They are no part of [`Module`], because a pointer to a tensor is a module too, and its `half()`
/// has to stay the tensor's.
pub trait Convert: Module {
    /// Moves its tensors and their gradients to a device, in place and one at a time. Tied weights
    /// stay tied, and an optimizer that was made earlier goes on working.
    ///
    /// After a failure, some tensors have moved. Another call moves the rest, or moves them back.
    #[track_caller]
    fn to(&self, device: &Device) {
        convert(self, &|tensor, _| tensor.convert_in_place(device, tensor.dtype()));
    }

    /// Like [`Convert::to`], to the host of each tensor's device.
    #[track_caller]
    fn cpu(&self) {
        convert(self, &|tensor, _| {
            tensor.convert_in_place(&tensor.device().host(), tensor.dtype())
        });
    }

    /// Like [`Convert::to`], to a floating-point type. Tensors of integers keep their type.
    #[track_caller]
    fn to_dtype(&self, dtype: DType) {
        if !dtype.is_floating_point() {
            fail!(
                InvalidDType,
                "to_dtype",
                "needs a floating-point type for a module, not {dtype}"
            );
        }
        convert(self, &|tensor, keeps_dtype| {
            if tensor.dtype().is_floating_point() && !keeps_dtype {
                tensor.convert_in_place(tensor.device(), dtype);
            }
        });
    }

    /// Converts it to `f16`, in place.
    #[track_caller]
    fn half(&self) {
        self.to_dtype(DType::F16);
    }

    /// Converts it to `bf16`, in place.
    #[track_caller]
    fn bfloat16(&self) {
        self.to_dtype(DType::BF16);
    }

    /// Converts it to `f32`, in place.
    #[track_caller]
    fn float(&self) {
        self.to_dtype(DType::F32);
    }

    /// Converts it to `f64`, in place.
    #[track_caller]
    fn double(&self) {
        self.to_dtype(DType::F64);
    }
}

impl Convert for dyn Module + '_ {}
impl Convert for dyn Module + Send + Sync + '_ {}
impl<Input: ?Sized, Output> Convert for dyn Forward<Input, Output> + '_ {}
impl<Input: ?Sized, Output> Convert for dyn Forward<Input, Output> + Send + Sync + '_ {}
impl Convert for super::Sequential {}

impl<M: Module> Convert for [M] {}
impl<M: Module> Convert for Option<M> {}
impl<K: Display, M: Module> Convert for BTreeMap<K, M> {}
impl<K: Display, M: Module, S> Convert for HashMap<K, M, S> {}
