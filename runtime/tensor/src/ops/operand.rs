//! The arguments of element-wise operations: tensors or plain numbers.

use oomph_kernels::Scalar;

use crate::tensor::Tensor;

/// A tensor or a number, as the other side of an element-wise operation.
#[derive(Debug, Clone)]
pub struct Operand(pub(super) Value);

/// The inside of an [`Operand`], which users cannot match on.
#[derive(Debug, Clone)]
pub(super) enum Value {
    Tensor(Tensor),
    Scalar(Scalar),
}

impl From<Tensor> for Operand {
    fn from(tensor: Tensor) -> Self {
        Self(Value::Tensor(tensor))
    }
}

impl From<&Tensor> for Operand {
    fn from(tensor: &Tensor) -> Self {
        tensor.clone().into()
    }
}

impl From<&&Tensor> for Operand {
    fn from(tensor: &&Tensor) -> Self {
        (*tensor).into()
    }
}

impl<T: Into<Scalar>> From<T> for Operand {
    fn from(value: T) -> Self {
        Self(Value::Scalar(value.into()))
    }
}
