//! `+`, `-`, `*` and `/`. An operand given by value is freed as soon as the result exists.

use std::ops;

use oomph_kernels::Function;

use super::operand::Operand;
use super::pointwise::{apply, apply_in_place};
use crate::tensor::Tensor;

/// Implements one operator for one pair of types, with the generics in the brackets. The operator's
/// trait has the name of its [`Function`].
macro_rules! implement {
    ($operator:ident::$method:ident, [$($generics:tt)*] $left:ty, $right:ty) => {
        impl<$($generics)*> ops::$operator<$right> for $left {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: $right) -> Tensor {
                apply(stringify!($method), Function::$operator, &[self.into(), other.into()])
            }
        }
    };
}

/// Implements an operator between tensors and numbers in either order, and its assigning form.
macro_rules! operator {
    ($operator:ident::$method:ident, $assign:ident::$assign_method:ident) => {
        implement!($operator::$method, [T: Into<Operand>] Tensor, T);
        implement!($operator::$method, [T: Into<Operand>] &Tensor, T);
        implement!($operator::$method, [] f64, Tensor);
        implement!($operator::$method, [] f64, &Tensor);
        implement!($operator::$method, [] i64, Tensor);
        implement!($operator::$method, [] i64, &Tensor);

        /// In place, as in PyTorch.
        impl<T: Into<Operand>> ops::$assign<T> for Tensor {
            #[track_caller]
            fn $assign_method(&mut self, other: T) {
                let name = concat!(stringify!($method), "_");
                apply_in_place(name, Function::$operator, &[self.clone().into(), other.into()]);
            }
        }
    };
}

operator!(Add::add, AddAssign::add_assign);
operator!(Sub::sub, SubAssign::sub_assign);
operator!(Mul::mul, MulAssign::mul_assign);
operator!(Div::div, DivAssign::div_assign);

impl ops::Neg for Tensor {
    type Output = Tensor;

    #[track_caller]
    fn neg(self) -> Tensor {
        Tensor::neg(&self)
    }
}

impl ops::Neg for &Tensor {
    type Output = Tensor;

    #[track_caller]
    fn neg(self) -> Tensor {
        Tensor::neg(self)
    }
}
