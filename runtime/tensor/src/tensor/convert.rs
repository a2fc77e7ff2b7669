//! Values going between tensors and the host.

use half::{bf16, f16};
use ndarray::{ArrayBase, ArrayD, Data, Dimension};
use oomph_kernels::{DType, Layout, Scalar};

use super::{Tensor, check_shape};
use crate::context;
use crate::device::Device;
use crate::dispatch::{Call, Op, dispatch};
use crate::error::fail;
use crate::interceptor::{self, Event};

/// A Rust type that tensors can hold: `f32`, `f64`, `f16`, `bf16`, `i64`, `u8` or `bool`.
pub trait Element: Copy + sealed::Bytes {
    /// The tensor's type.
    const DTYPE: DType;
}

mod sealed {
    pub trait Bytes {
        fn append_to(self, bytes: &mut Vec<u8>);
        fn from_bytes(bytes: &[u8]) -> Self;
        fn from_scalar(value: super::Scalar) -> Self;
    }
}

macro_rules! numeric_elements {
    ($($type:ty: $dtype:ident, $from_scalar:expr;)*) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Bytes for $type {
            fn append_to(self, bytes: &mut Vec<u8>) {
                bytes.extend(self.to_ne_bytes());
            }

            fn from_bytes(bytes: &[u8]) -> Self {
                Self::from_ne_bytes(bytes.try_into().expect("the bytes of one element"))
            }

            fn from_scalar(value: Scalar) -> Self {
                $from_scalar(value)
            }
        }
    )*};
}

numeric_elements! {
    u8: U8, |value: Scalar| value.to_i64() as u8;
    i64: I64, Scalar::to_i64;
    f16: F16, |value: Scalar| f16::from_f64(value.to_f64());
    bf16: BF16, |value: Scalar| bf16::from_f64(value.to_f64());
    f32: F32, |value: Scalar| value.to_f64() as f32;
    f64: F64, Scalar::to_f64;
}

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl sealed::Bytes for bool {
    fn append_to(self, bytes: &mut Vec<u8>) {
        bytes.push(self.into());
    }

    fn from_bytes(bytes: &[u8]) -> Self {
        bytes[0] != 0
    }

    fn from_scalar(value: Scalar) -> Self {
        value.to_f64() != 0.0
    }
}

fn decode(dtype: DType, bytes: &[u8]) -> Scalar {
    use sealed::Bytes;
    match dtype {
        DType::Bool => bool::from_bytes(bytes).into(),
        DType::U8 => u8::from_bytes(bytes).into(),
        DType::I64 => i64::from_bytes(bytes).into(),
        DType::F16 => f16::from_bytes(bytes).into(),
        DType::BF16 => bf16::from_bytes(bytes).into(),
        DType::F32 => f32::from_bytes(bytes).into(),
        DType::F64 => f64::from_bytes(bytes).into(),
        _ => unreachable!("{dtype} has no decoder"),
    }
}

/// A tensor of values from the host.
struct Upload {
    name: &'static str,
    layout: Layout,
    dtype: DType,
    bytes: Vec<u8>,
}

impl Op for Upload {
    fn name(&self) -> &'static str {
        self.name
    }

    /// Keeping the bytes for later would only move the memory to the host.
    fn is_repeatable(&self) -> bool {
        false
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let out = call.empty_as(self.layout.clone(), self.dtype);
        let device = out.device();
        device.unwrap(self.name, device.backend().write(&out.buffer(), &self.bytes));
        out
    }
}

impl Tensor {
    /// A tensor of these values. A simulated device has no use for them, so they are not even made.
    #[track_caller]
    pub(crate) fn upload<T: Element>(
        name: &'static str,
        values: impl Iterator<Item = T>,
        shape: &[usize],
    ) -> Self {
        let mut bytes = Vec::new();
        if !Device::current().is_simulated() {
            let size =
                shape.iter().fold(T::DTYPE.size(), |size, &length| size.saturating_mul(length));
            if bytes.try_reserve_exact(size).is_err() {
                fail!(OutOfMemory, name, "found no room on the host for {} {shape:?}", T::DTYPE);
            }
            for value in values {
                value.append_to(&mut bytes);
            }
        }
        Self::from_bytes(name, bytes, shape, T::DTYPE)
    }

    #[track_caller]
    pub(crate) fn from_bytes(
        name: &'static str,
        bytes: Vec<u8>,
        shape: &[usize],
        dtype: DType,
    ) -> Self {
        dispatch(Upload { name, layout: Layout::contiguous(shape), dtype, bytes }, &[])
    }

    /// A tensor of these values, in row-major order. Rust takes `1.0` as `f64`; write `1f32`.
    #[track_caller]
    pub fn from_vec<T: Element>(values: Vec<T>, shape: impl AsRef<[usize]>) -> Self {
        let shape = shape.as_ref();
        let count = values.len();
        context::note_caller();
        check_shape("from_vec", shape, T::DTYPE);
        if shape.iter().product::<usize>() != count {
            fail!(InvalidShape, "from_vec", "cannot fill {shape:?} with {count} values");
        }
        Self::upload("from_vec", values.into_iter(), shape)
    }

    /// A tensor of one dimension.
    #[track_caller]
    pub fn from_slice<T: Element>(values: &[T]) -> Self {
        Self::upload("from_slice", values.iter().copied(), &[values.len()])
    }

    /// A copy of an array.
    #[track_caller]
    pub fn from_ndarray<T: Element, S: Data<Elem = T>, D: Dimension>(
        array: &ArrayBase<S, D>,
    ) -> Self {
        Self::upload("from_ndarray", array.iter().copied(), array.shape())
    }

    /// Its values in row-major order, converted to `T`.
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Vec<T> {
        interceptor::notify(Event::ReadingValues);
        let bytes = self.device().unwrap("to_vec", self.elements().read());
        let elements = bytes.chunks(self.dtype().size());
        if self.dtype() == T::DTYPE {
            return elements.map(T::from_bytes).collect();
        }
        elements.map(|bytes| T::from_scalar(decode(self.dtype(), bytes))).collect()
    }

    /// Its values as an array, converted to `T`.
    #[track_caller]
    pub fn to_ndarray<T: Element>(&self) -> ArrayD<T> {
        ArrayD::from_shape_vec(self.shape(), self.to_vec()).expect("the shape is the tensor's own")
    }

    /// Its only value. On a simulated device that is NaN, with one notice.
    #[track_caller]
    pub fn item(&self) -> f64 {
        if self.numel() != 1 {
            fail!(
                InvalidShape,
                "item",
                "needs one element, and {:?} has {}",
                self.shape(),
                self.numel()
            );
        }
        interceptor::notify(Event::ReadingValues);
        if self.device().is_simulated() {
            self.device().notice_no_values();
            context::note_caller();
            // A real card would need the values now, and so may have to compute them again.
            self.buffer();
            let interceptors = interceptor::in_force();
            let given = interceptors.iter().find_map(|interceptor| interceptor.simulated_value());
            return given.unwrap_or(f64::NAN);
        }
        let bytes = self.device().unwrap("item", self.elements().read());
        decode(self.dtype(), &bytes).to_f64()
    }

    /// The value at one place in its storage.
    pub(super) fn value_at(&self, offset: usize) -> Scalar {
        let bytes = self.elements_as(Layout { offset, ..Layout::default() }).read();
        decode(self.dtype(), &self.device().unwrap("print", bytes))
    }
}

impl<T: Element, S: Data<Elem = T>, D: Dimension> From<ArrayBase<S, D>> for Tensor {
    #[track_caller]
    fn from(array: ArrayBase<S, D>) -> Self {
        Self::from_ndarray(&array)
    }
}
