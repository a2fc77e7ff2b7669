//! The three types in which the host computes, and conversions from and to stored types.

use half::{bf16, f16};

use super::vector;
use crate::dtype::Scalar;

/// A type to compute in. Integer arithmetic wraps, as it does in PyTorch.
pub(super) trait Number: Copy + Default + PartialOrd {
    /// What long sums are kept in. Double precision spares them a tree of partial sums.
    type Sum: Number;
    const ZERO: Self;
    const ONE: Self;

    fn from_f32(value: f32) -> Self;
    fn from_f64(value: f64) -> Self;
    fn from_i64(value: i64) -> Self;
    fn to_f32(self) -> f32;
    fn to_f64(self) -> f64;
    fn to_i64(self) -> i64;
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div(self, other: Self) -> Self;
    fn pow(self, exponent: Self) -> Self;
    fn neg(self) -> Self;
    fn abs(self) -> Self;
    /// Applies whichever form of a real function suits the type.
    fn real(self, single: impl Fn(f32) -> f32, double: impl Fn(f64) -> f64) -> Self;

    fn widen(self) -> Self::Sum;

    /// The same values, if this type is `f32`.
    fn as_singles(_: &[Self]) -> Option<&[f32]> {
        None
    }

    /// The same values, if this type is `f32`.
    fn as_singles_mut(_: &mut [Self]) -> Option<&mut [f32]> {
        None
    }

    fn minus_infinity() -> Self {
        Self::from_f64(f64::NEG_INFINITY)
    }

    fn from_scalar(value: Scalar) -> Self {
        match value {
            Scalar::Float(value) => Self::from_f64(value),
            _ => Self::from_i64(value.to_i64()),
        }
    }

    fn from_bool(value: bool) -> Self {
        if value { Self::ONE } else { Self::ZERO }
    }

    #[inline(always)]
    fn exp(self) -> Self {
        self.real(vector::exp, f64::exp)
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        self.real(f32::sqrt, f64::sqrt)
    }

    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

/// The conversions from and to some types, as `as` does them.
macro_rules! casts {
    ($($from:ident $to:ident $other:ty),*) => {$(
        fn $from(value: $other) -> Self {
            value as Self
        }

        fn $to(self) -> $other {
            self as $other
        }
    )*};
}

/// Methods of two numbers, each from a function.
macro_rules! binary {
    ($($name:ident: $function:expr),*) => {$(
        fn $name(self, other: Self) -> Self {
            $function(self, other)
        }
    )*};
}

/// Implements [`Number`]. What looks like a closure picks the type's form of a real function.
macro_rules! float {
    ($type:ty, |$single:pat_param, $double:pat_param| $chosen:ident $(, $own:item)*) => {
        impl Number for $type {
            type Sum = f64;
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;

            casts!(from_f32 to_f32 f32, from_f64 to_f64 f64, from_i64 to_i64 i64);
            binary!(add: |a, b| a + b, sub: |a, b| a - b, mul: |a, b| a * b, div: |a, b| a / b);
            binary!(pow: Self::powf);

            fn widen(self) -> f64 {
                self.into()
            }

            fn neg(self) -> Self {
                -self
            }

            fn abs(self) -> Self {
                self.abs()
            }

            #[inline(always)]
            fn real(self, $single: impl Fn(f32) -> f32, $double: impl Fn(f64) -> f64) -> Self {
                $chosen(self)
            }

            $($own)*
        }
    };
}

float!(
    f32,
    |single, _| single,
    fn as_singles(values: &[f32]) -> Option<&[f32]> {
        Some(values)
    },
    fn as_singles_mut(values: &mut [f32]) -> Option<&mut [f32]> {
        Some(values)
    }
);
float!(f64, |_, double| double);

impl Number for i64 {
    type Sum = Self;
    const ZERO: Self = 0;
    const ONE: Self = 1;

    casts!(from_f32 to_f32 f32, from_f64 to_f64 f64, from_i64 to_i64 i64);
    binary!(add: Self::wrapping_add, sub: Self::wrapping_sub, mul: Self::wrapping_mul);

    fn div(self, other: Self) -> Self {
        self.checked_div(other).unwrap_or(0)
    }

    fn pow(self, exponent: Self) -> Self {
        self.wrapping_pow(exponent.clamp(0, u32::MAX.into()) as u32)
    }

    fn widen(self) -> Self {
        self
    }

    fn neg(self) -> Self {
        self.wrapping_neg()
    }

    fn abs(self) -> Self {
        self.wrapping_abs()
    }

    fn real(self, _: impl Fn(f32) -> f32, double: impl Fn(f64) -> f64) -> Self {
        double(self as f64) as Self
    }
}

/// An element as it lies in memory. Every bit pattern is a valid one.
pub(super) trait Stored: Copy {
    fn load<T: Number>(self) -> T;
    fn store<T: Number>(value: T) -> Self;
}

/// A `bool` that may hold any byte, as fresh memory does.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Truth(u8);

/// Implements [`Stored`] from a type's way to load and its way to store.
macro_rules! stored {
    ($($type:ty: |$element:ident| $load:expr, |$value:ident| $store:expr;)*) => {$(
        impl Stored for $type {
            fn load<T: Number>(self) -> T {
                let $element = self;
                $load
            }

            fn store<T: Number>($value: T) -> Self {
                $store
            }
        }
    )*};
}

stored! {
    Truth: |element| T::from_bool(element.0 != 0), |value| Truth(u8::from(value != T::ZERO));
    u8: |element| T::from_i64(element.into()), |value| value.to_i64() as u8;
    i64: |element| T::from_i64(element), |value| value.to_i64();
    f16: |element| T::from_f32(element.to_f32()), |value| f16::from_f32(value.to_f32());
    bf16: |element| T::from_f32(element.to_f32()), |value| bf16::from_f32(value.to_f32());
    f32: |element| T::from_f32(element), |value| value.to_f32();
    f64: |element| T::from_f64(element), |value| value.to_f64();
}
