//! The few general computations from which all operations are built.

pub(crate) mod attention;
pub(crate) mod distribution;
pub(crate) mod function;
pub(crate) mod indexing;
pub(crate) mod normalization;
pub(crate) mod operand;
pub(crate) mod resampling;
pub(crate) mod update;
pub(crate) mod window;

pub use attention::{Attention, AttentionPass};
pub use distribution::Distribution;
pub use function::{Activation, Function, GELU_CUBIC, GELU_SCALE, Loss};
pub use normalization::{Formula, Normalization};
pub use operand::Operand;
pub use resampling::{Resampling, Sampling};
pub use update::{Coding, STATE_BLOCK, STATE_LEVELS, Update, UpdateRule};
pub use window::{Convolution, ConvolutionPass, Window};

use crate::buffer::{Buffer, View};
use crate::coded::coded_enum;
use crate::dtype::{DType, Scalar};

/// One computation. The runtime has checked shapes and types, and has allocated every result.
pub enum Kernel<'a> {
    /// Computes each element of `out` from the operands' elements at the same index.
    Map {
        /// What to compute.
        function: Function,
        /// Up to three operands, broadcast to the shape of `out`, which may be one of them.
        operands: &'a [Operand<'a>],
        /// The type to compute in. Half precision computes in `f32`, and integers in `i64`.
        compute: DType,
        /// The result.
        out: View<'a>,
    },
    /// Combines the last dimensions of `input`, those that `out` lacks.
    Reduce {
        /// How to combine.
        reduction: Reduction,
        /// The values.
        input: View<'a>,
        /// The result.
        out: View<'a>,
        /// Where the first extreme of each result was found, for a maximum or a minimum.
        indices: Option<View<'a>>,
    },
    /// A batch of matrix products. Each matrix is in row-major or column-major order.
    Matmul {
        /// `[batch, m, k]`.
        left: View<'a>,
        /// `[batch, k, n]`.
        right: View<'a>,
        /// `[batch, m, n]`, contiguous.
        out: View<'a>,
        /// Whether to add to `out` rather than replace it.
        accumulate: bool,
        /// Scratch space for cuBLAS.
        workspace: Option<&'a Buffer>,
    },
    /// One pass of a convolution.
    Convolve(Convolution<'a>),
    /// The largest value of each window of `[n, c, h, w]`.
    MaxPool {
        /// The windows.
        window: Window,
        /// The values.
        input: View<'a>,
        /// The result.
        out: View<'a>,
        /// Where each was found, as `y * w + x`.
        indices: View<'a>,
    },
    /// The mean of each window of `[n, c, h, w]`, in which padding counts as zeros. What hangs
    /// over the padding does not count.
    AvgPool {
        /// The windows, without dilation.
        window: Window,
        /// The values.
        input: View<'a>,
        /// The result.
        out: View<'a>,
    },
    /// The gradient of [`Kernel::AvgPool`].
    AvgPoolGrad {
        /// The windows, without dilation.
        window: Window,
        /// The gradient of the means.
        grad: View<'a>,
        /// The gradient of the values.
        out: View<'a>,
    },
    /// Images at another size, or the gradient of that.
    Resample(Resampling<'a>),
    /// One step of a normalisation or of its gradient.
    Normalize(Normalization<'a>),
    /// One pass of attention, which never writes out its scores.
    Attend(Attention<'a>),
    /// `out[.., j, ..] = table[.., index[.., j, ..], ..]`.
    Gather {
        /// The dimension that is indexed.
        dim: usize,
        /// Has the shape of `out`, other than in `dim`.
        table: View<'a>,
        /// Has the shape of `out`.
        index: View<'a>,
        /// Whether a negative index counts from the end. Otherwise it is out of range.
        from_end: bool,
        /// The result.
        out: View<'a>,
    },
    /// `table[.., index[.., j, ..], ..] += values[.., j, ..]`, for floating-point values.
    ScatterAdd {
        /// The dimension that is indexed.
        dim: usize,
        /// Has the shape of `values`, other than in `dim`.
        table: View<'a>,
        /// Has the shape of `values`.
        index: View<'a>,
        /// Whether a negative index counts from the end. Otherwise it is out of range.
        from_end: bool,
        /// What is added.
        values: View<'a>,
    },
    /// `table[.., index[.., j, ..], ..] = values[.., j, ..]`. Of equal indices, any may win.
    Scatter {
        /// The dimension that is indexed.
        dim: usize,
        /// Has the shape of `values`, other than in `dim`.
        table: View<'a>,
        /// Has the shape of `values`.
        index: View<'a>,
        /// What is written.
        values: View<'a>,
    },
    /// The positions of the first elements of each row, if the last dimension were sorted. A NaN is
    /// the largest, and equal elements keep their order.
    Sort {
        /// Whether the largest come first.
        descending: bool,
        /// The values.
        input: View<'a>,
        /// Its rows are at most as long as those of `input`.
        indices: View<'a>,
    },
    /// Running sums over the last dimension, which are kept in `f64` or `i64`.
    RunningSum {
        /// Whether they run from the last element to the first.
        reversed: bool,
        /// The values.
        input: View<'a>,
        /// The result.
        out: View<'a>,
    },
    /// Softmax over the last dimension.
    Softmax {
        /// Whether the result is the logarithm.
        log: bool,
        /// The scores.
        input: View<'a>,
        /// The result.
        out: View<'a>,
    },
    /// The gradient of [`Kernel::Softmax`].
    SoftmaxGrad {
        /// Whether the result was the logarithm.
        log: bool,
        /// The gradient of the result.
        grad: View<'a>,
        /// The result.
        result: View<'a>,
        /// The gradient of the scores.
        out: View<'a>,
    },
    /// The mean of `-log_probs[row, labels[row]]` over the rows that are not ignored.
    NllLoss {
        /// `[..rows, classes]`.
        log_probs: View<'a>,
        /// `[..rows]`.
        labels: View<'a>,
        /// The label of rows that do not count.
        ignore: i64,
        /// The loss.
        out: View<'a>,
        /// The number of rows that counted, as `f32` or `f64`.
        count: View<'a>,
    },
    /// The gradient of [`Kernel::NllLoss`].
    NllLossGrad {
        /// The gradient of the loss.
        grad: View<'a>,
        /// `[..rows]`.
        labels: View<'a>,
        /// The label of rows that do not count.
        ignore: i64,
        /// The number of rows that counted.
        count: View<'a>,
        /// `[..rows, classes]`.
        out: View<'a>,
    },
    /// Fills `out` from a counter-based generator, so that every back end draws the same numbers.
    Random {
        /// What to draw.
        distribution: Distribution,
        /// The generator's state. Element `i`, in row-major order, is SplitMix64's output `i`.
        state: u64,
        /// The result.
        out: View<'a>,
    },
    /// `out[i] = start + i * step`.
    Arange {
        /// The first value.
        start: Scalar,
        /// The difference between neighbours.
        step: Scalar,
        /// One dimension.
        out: View<'a>,
    },
    /// An optimizer's whole step for one parameter.
    Update(Update<'a>),
}

impl Kernel<'_> {
    /// About how much arithmetic the kernel does: the multiplications of a product, and else the
    /// elements that it goes through.
    pub fn work(&self) -> f64 {
        let count = |view: &View<'_>| view.layout.numel() as f64;
        let size_from_end = |view: &View<'_>, back: usize| {
            view.layout.shape.iter().rev().nth(back).map_or(1.0, |&size| size as f64)
        };
        match self {
            Self::Matmul { left, out, .. } => count(out) * size_from_end(left, 0),
            Self::Convolve(Convolution { weight, output, .. }) => {
                let filters = weight.layout.shape[0].max(1) as f64;
                count(output) * count(weight) / filters
            }
            Self::Attend(Attention { query, key, .. }) => count(query) * size_from_end(key, 1),
            Self::Normalize(Normalization { shape, .. }) => shape.iter().product::<usize>() as f64,
            Self::Map { out: view, .. }
            | Self::Reduce { input: view, .. }
            | Self::MaxPool { input: view, .. }
            | Self::AvgPool { input: view, .. }
            | Self::AvgPoolGrad { out: view, .. }
            | Self::Resample(Resampling { resized: view, .. })
            | Self::Gather { out: view, .. }
            | Self::ScatterAdd { values: view, .. }
            | Self::Scatter { values: view, .. }
            | Self::Sort { input: view, .. }
            | Self::RunningSum { out: view, .. }
            | Self::Softmax { out: view, .. }
            | Self::SoftmaxGrad { out: view, .. }
            | Self::NllLoss { labels: view, .. }
            | Self::NllLossGrad { out: view, .. }
            | Self::Random { out: view, .. }
            | Self::Arange { out: view, .. }
            | Self::Update(Update { parameter: view, .. }) => count(view),
        }
    }

    /// Whether the kernel can meet an index that is out of range.
    pub fn follows_indices(&self) -> bool {
        use Kernel::*;
        matches!(
            self,
            Gather { .. }
                | ScatterAdd { .. }
                | Scatter { .. }
                | NllLoss { .. }
                | NllLossGrad { .. }
        )
    }
}

coded_enum! {
    /// A way to combine many numbers into one. A NaN wins a maximum and a minimum.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub enum Reduction {
        /// Their sum.
        Sum,
        /// Their mean.
        Mean,
        /// The largest.
        Max,
        /// The smallest.
        Min,
    }
}
