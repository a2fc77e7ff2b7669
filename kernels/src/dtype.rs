//! The types of elements, and single numbers.

use std::fmt;

use crate::coded::coded_enum;

coded_enum! {
    /// The type of a tensor's elements.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum DType {
        /// `true` or `false`, in one byte.
        Bool,
        /// An unsigned byte.
        U8,
        /// A signed 64-bit integer, the type of indices and labels.
        I64,
        /// IEEE half precision.
        F16,
        /// Half precision with the range of `f32`.
        BF16,
        /// Single precision, the default.
        F32,
        /// Double precision.
        F64,
    }
}

impl DType {
    /// The bytes of one element.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 => 1,
            Self::F16 | Self::BF16 => 2,
            Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    /// The name of the Rust type.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::U8 => "u8",
            Self::I64 => "i64",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
        }
    }

    /// Whether this is one of the floating-point types, which alone can have gradients.
    pub fn is_floating_point(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// The binary digits that a uniform random number gets.
    /// More could round up to the excluded bound.
    pub(crate) fn digits(self) -> u32 {
        match self {
            Self::BF16 => half::bf16::MANTISSA_DIGITS,
            Self::F16 => half::f16::MANTISSA_DIGITS,
            Self::F64 => f64::MANTISSA_DIGITS,
            _ => f32::MANTISSA_DIGITS,
        }
    }

    /// The type in which kernels compute with such elements.
    pub(crate) fn compute_type(self) -> ComputeType {
        match self {
            Self::F64 => ComputeType::F64,
            Self::F32 | Self::F16 | Self::BF16 => ComputeType::F32,
            Self::Bool | Self::U8 | Self::I64 => ComputeType::I64,
        }
    }

    /// `F64` for a floating-point type, and else `I64`.
    pub(crate) fn widest_of_its_kind(self) -> Self {
        if self.is_floating_point() { Self::F64 } else { Self::I64 }
    }

    /// The type that holds both, as `torch.promote_types` gives it.
    pub fn promote(self, other: Self) -> Self {
        match (self, other) {
            (Self::F16, Self::BF16) | (Self::BF16, Self::F16) => Self::F32,
            // The variants are declared from the narrowest to the widest.
            _ if self as u8 >= other as u8 => self,
            _ => other,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The types that kernels compute in. Elements of other types are converted as they are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum ComputeType {
    F32,
    F64,
    I64,
}

/// A number that is no tensor. Integers stay exact.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scalar {
    /// A truth value.
    Bool(bool),
    /// A whole number.
    Int(i64),
    /// Any other number.
    Float(f64),
}

impl Scalar {
    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Float(value) => value,
            _ => self.to_i64() as f64,
        }
    }

    /// The number without its fraction.
    pub fn to_i64(self) -> i64 {
        match self {
            Self::Bool(value) => value.into(),
            Self::Int(value) => value,
            Self::Float(value) => value as i64,
        }
    }

    /// The type that PyTorch gives a tensor made from this number.
    pub fn dtype(self) -> DType {
        match self {
            Self::Bool(_) => DType::Bool,
            Self::Int(_) => DType::I64,
            Self::Float(_) => DType::F32,
        }
    }
}

macro_rules! scalar_from {
    ($($variant:ident: $($source:ty),*;)*) => {$($(
        impl From<$source> for Scalar {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*)*};
}

scalar_from! {
    Bool: bool;
    Int: u8, i32, u32, i64;
    Float: half::f16, half::bf16, f32, f64;
}

impl From<usize> for Scalar {
    fn from(value: usize) -> Self {
        i64::try_from(value).map_or(Self::Float(value as f64), Self::Int)
    }
}
