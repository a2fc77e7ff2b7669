//! Matrix products.
//!
//! The one operation multiplies two matrices, or two batches of them. The methods bring every other
//! shape into one of those forms as PyTorch's do, with the same views and copies. They cast for
//! autocast before they make any view, so that autocast knows a weight and casts it only once.

use oomph_kernels::{Kernel, Layout, View};

use super::shapes::broadcast;
use crate::context;
use crate::dispatch::{Call, Op, Precision, dispatch};
use crate::error::fail;
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

const LEFT: usize = 0;
const RIGHT: usize = 1;
const BIAS: usize = 2;

/// What a product is booked as.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Linear,
    LinearBackward,
    Matmul,
    MatmulBackward,
}

impl Purpose {
    fn name(self) -> &'static str {
        match self {
            Self::Linear => "linear",
            Self::LinearBackward => "linear_backward",
            Self::Matmul => "matmul",
            Self::MatmulBackward => "matmul_backward",
        }
    }

    fn of_gradient(self) -> Self {
        if self == Self::Linear { Self::LinearBackward } else { Self::MatmulBackward }
    }
}

/// How a factor lies in memory.
#[derive(Clone, Copy)]
enum Order {
    /// A transposed matrix, such as the weight in `linear`.
    ColumnMajor,
    Other,
}

impl Order {
    fn of(factor: &Tensor) -> Self {
        match *factor.shape() {
            [rows, _] if factor.stride() == [1, rows] => Self::ColumnMajor,
            _ => Self::Other,
        }
    }
}

/// `left × right + bias`, where the bias is optional.
struct Product {
    purpose: Purpose,
    left_order: Order,
    right_order: Order,
}

#[track_caller]
fn product(purpose: Purpose, left: &Tensor, right: &Tensor, bias: Option<&Tensor>) -> Tensor {
    let op = Product { purpose, left_order: Order::of(left), right_order: Order::of(right) };
    match bias {
        Some(bias) => dispatch(op, &[left, right, bias]),
        None => dispatch(op, &[left, right]),
    }
}

impl Product {
    /// `left × right`, as the gradient of a factor that lies in memory in `order`. The gradient
    /// lies the same way, so that a weight can take it without a copy.
    fn gradient(&self, left: &Tensor, right: &Tensor, order: Order) -> Tensor {
        let purpose = self.purpose.of_gradient();
        match order {
            Order::ColumnMajor => {
                transposed(&product(purpose, &transposed(right), &transposed(left), None))
            }
            Order::Other => product(purpose, left, right, None),
        }
    }

    /// The factor, or a copy where BLAS cannot take it. PyTorch copies in the same cases.
    fn for_blas(&self, factor: &Tensor) -> Tensor {
        let layout = factor.layout();
        let rows = layout.rank() - 2;
        let columns = layout.rank() - 1;
        if has_dense_lines(layout, rows, columns) || has_dense_lines(layout, columns, rows) {
            factor.clone()
        } else {
            factor.contiguous_for(self.name())
        }
    }
}

/// Whether each line along the dimension `inner` has no gaps, and the lines do not overlap as they
/// follow each other along `outer`.
fn has_dense_lines(layout: &Layout, outer: usize, inner: usize) -> bool {
    let line_length = layout.shape[inner];
    let has_no_gaps = line_length <= 1 || layout.strides[inner] == 1;
    let lines_are_apart = layout.shape[outer] <= 1 || layout.strides[outer] >= line_length;
    has_no_gaps && lines_are_apart
}

fn transposed(matrices: &Tensor) -> Tensor {
    matrices.transpose(-1, -2)
}

/// The elements of one matrix or of several, as the batch that the kernel takes.
fn as_batch(matrices: &Tensor) -> View<'_> {
    if matrices.dim() == 2 {
        matrices.elements_as(matrices.layout().unsqueezed(0))
    } else {
        matrices.elements()
    }
}

impl Op for Product {
    fn name(&self) -> &'static str {
        self.purpose.name()
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let dtype = call.float_type(0..call.inputs().len());
        let left = call.input(LEFT);
        let right = call.input(RIGHT);
        let bias = call.inputs().get(BIAS);

        // PyTorch allocates in this order: the result, any copies, and cuBLAS's workspace.
        let last = left.dim() - 1;
        let out = call.empty(&[&left.shape()[..last], &right.shape()[last..]].concat(), dtype);
        let left = self.for_blas(left);
        let right = self.for_blas(right);
        let workspace = out.device().workspace(self.name());

        if let Some(bias) = bias {
            call.copy(bias, &out);
        }
        call.launch(Kernel::Matmul {
            left: as_batch(&left),
            right: as_batch(&right),
            out: as_batch(&out),
            accumulate: bias.is_some(),
            workspace,
        });

        // Each factor's gradient reads only the other factor. So a frozen layer keeps no input.
        if call.needs(LEFT) {
            call.save(RIGHT);
        }
        if call.needs(RIGHT) {
            call.save(LEFT);
        }
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let of_left = back.grad_of(LEFT, || {
            self.gradient(grad, &transposed(&back.input(RIGHT)), self.left_order)
        });
        let of_right = back.grad_of(RIGHT, || {
            self.gradient(&transposed(&back.input(LEFT)), grad, self.right_order)
        });
        // Autograd sums this one over the rows, down to the bias's shape.
        let of_bias = back.grad_of(BIAS, || grad.clone());
        vec![of_left, of_right, of_bias]
    }
}

/// The product of a tensor with one matrix,
/// for which all but the tensor's last dimension are folded into rows.
#[track_caller]
fn folded_product(
    purpose: Purpose,
    input: &Tensor,
    matrix: &Tensor,
    bias: Option<&Tensor>,
) -> Tensor {
    if input.dim() == 2 {
        return product(purpose, input, matrix, bias);
    }
    let (&columns, leading) = input.shape().split_last().expect("the shapes were checked");
    let rows = input.reshape_for(purpose.name(), &[leading.iter().product(), columns]);
    let folded = product(purpose, &rows, matrix, bias);
    let out = folded.view([leading, &matrix.shape()[1..]].concat());

    // Only this case is a view in PyTorch, which matters to a later change in place.
    if bias.is_some() && input.is_contiguous() { out } else { out.without_base() }
}

/// The product of two batches of matrices, whose leading dimensions broadcast.
#[track_caller]
fn batched_product(left: &Tensor, right: &Tensor) -> Tensor {
    let (left_batch, left_matrix) = left.shape().split_at(left.dim() - 2);
    let (right_batch, right_matrix) = right.shape().split_at(right.dim() - 2);
    let Some(batch) = broadcast(&[left_batch, right_batch]) else {
        fail!(
            InvalidShape,
            "matmul",
            "cannot multiply {:?} by {:?}: their batch sizes do not broadcast",
            left.shape(),
            right.shape()
        )
    };

    // Merging the batch into one dimension copies a factor that is repeated over only a part of it.
    let as_one_batch = |factor: &Tensor, matrix: &[usize]| {
        let expanded = factor.expand([&batch, matrix].concat());
        expanded.reshape_for("matmul", &[batch.iter().product(), matrix[0], matrix[1]])
    };
    let left = as_one_batch(left, left_matrix);
    let right = as_one_batch(right, right_matrix);

    let shape = [&batch[..], &[left_matrix[0], right_matrix[1]]].concat();
    product(Purpose::Matmul, &left, &right, None).view(shape).without_base()
}

/// Fails unless the columns of `left` are as many as the rows of `right`.
#[track_caller]
fn check_inner_sizes(left: &[usize], right: &[usize]) {
    // A vector on the right counts as one column.
    let rows = right.get(right.len().saturating_sub(2));
    let Some((columns, rows)) = left.last().zip(rows) else {
        fail!(
            InvalidShape,
            "matmul",
            "cannot multiply {left:?} by {right:?}: both need a dimension"
        )
    };
    if columns != rows {
        fail!(
            InvalidShape,
            "matmul",
            "cannot multiply {left:?} by {right:?}: the inner sizes {columns} and {rows} differ"
        );
    }
}

impl Tensor {
    /// The matrix product, with PyTorch's rules for vectors and batches. Saves each factor for the
    /// gradient of the other.
    #[track_caller]
    pub fn matmul(&self, other: &Self) -> Self {
        context::note_caller();
        check_inner_sizes(self.shape(), other.shape());

        let left = self.cast_for(Precision::Half);
        let right = other.cast_for(Precision::Half);
        if right.dim() == 1 {
            left.matmul(&right.unsqueeze(1)).squeeze(-1)
        } else if left.dim() == 1 {
            left.unsqueeze(0).matmul(&right).squeeze(-2)
        } else if right.dim() == 2 {
            folded_product(Purpose::Matmul, &left, &right, None)
        } else {
            batched_product(&left, &right)
        }
    }

    /// `self × weightᵀ + bias`, for a weight of `[out, in]`. Saves what [`Tensor::matmul`] saves.
    #[track_caller]
    pub fn linear(&self, weight: &Self, bias: Option<&Self>) -> Self {
        context::note_caller();
        let &[outputs, inputs] = weight.shape() else {
            fail!(InvalidShape, "linear", "needs a weight of [out, in], not {:?}", weight.shape())
        };
        if self.shape().last() != Some(&inputs) {
            fail!(
                InvalidShape,
                "linear",
                "with a weight of {:?} needs an input whose last size is {inputs}, not {:?}",
                weight.shape(),
                self.shape()
            );
        }
        if let Some(bias) = bias
            && bias.shape() != [outputs]
        {
            fail!(InvalidShape, "linear", "needs a bias of [{outputs}], not {:?}", bias.shape());
        }

        let input = self.cast_for(Precision::Half);
        let matrix = weight.cast_for(Precision::Half).t();
        let bias = bias.map(|bias| bias.cast_for(Precision::Half));
        folded_product(Purpose::Linear, &input, &matrix, bias.as_ref())
    }
}
