//! The few general computations from which all operations are built.

mod attention;
mod function;
mod normalization;
mod resampling;
mod update;
mod window;

use crate::{Buffer, DType, Layout, Scalar, View};
pub use attention::{Attention, AttentionPass};
pub use function::{Activation, Function, Loss};
pub use normalization::{Formula, Normalization};
pub use resampling::{Resampling, Sampling};
pub use update::{Update, UpdateRule};
pub use window::{Convolution, ConvolutionPass, Window};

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
    /// The mean of each window of `[n, c, h, w]`, in which padding counts as zeros.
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
        /// What is added.
        values: View<'a>,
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
    /// About how much arithmetic it does: the multiplications of a product, and else the elements
    /// that it goes through.
    pub fn work(&self) -> f64 {
        let count = |view: &View<'_>| view.layout.numel() as f64;
        let from_end = |view: &View<'_>, back: usize| {
            view.layout.shape.iter().rev().nth(back).map_or(1.0, |&size| size as f64)
        };
        match self {
            Self::Matmul { left, out, .. } => count(out) * from_end(left, 0),
            Self::Convolve(Convolution { weight, output, .. }) => {
                count(output) * count(weight) / from_end(weight, weight.layout.rank() - 1).max(1.0)
            }
            Self::Attend(Attention { query, key, .. }) => count(query) * from_end(key, 1),
            Self::Normalize(Normalization { shape, .. }) => shape.iter().product::<usize>() as f64,
            Self::Map { out: view, .. }
            | Self::Reduce { input: view, .. }
            | Self::MaxPool { input: view, .. }
            | Self::AvgPool { input: view, .. }
            | Self::AvgPoolGrad { out: view, .. }
            | Self::Resample(Resampling { resized: view, .. })
            | Self::Gather { out: view, .. }
            | Self::ScatterAdd { values: view, .. }
            | Self::Softmax { out: view, .. }
            | Self::SoftmaxGrad { out: view, .. }
            | Self::NllLoss { labels: view, .. }
            | Self::NllLossGrad { out: view, .. }
            | Self::Random { out: view, .. }
            | Self::Arange { out: view, .. }
            | Self::Update(Update { parameter: view, .. }) => count(view),
        }
    }

    /// Whether it can meet an index that is out of range.
    pub fn follows_indices(&self) -> bool {
        use Kernel::*;
        matches!(self, Gather { .. } | ScatterAdd { .. } | NllLoss { .. } | NllLossGrad { .. })
    }
}

/// An argument of [`Kernel::Map`].
#[derive(Clone)]
pub enum Operand<'a> {
    /// A value for each element.
    View(View<'a>),
    /// One value for all.
    Scalar(Scalar),
}

impl Operand<'_> {
    /// The layouts of those that are views, and as the last that of the result.
    pub(crate) fn layouts<'a, const N: usize>(
        operands: &'a [Operand<'_>],
        out: Option<&'a View<'_>>,
    ) -> [Option<&'a Layout>; N] {
        std::array::from_fn(|position| match operands.get(position) {
            Some(Operand::View(view)) => Some(&view.layout),
            _ => out.filter(|_| position == N - 1).map(|out| &out.layout),
        })
    }
}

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

/// What [`Kernel::Random`] draws.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Distribution {
    /// Evenly from the first bound up to, but without, the second.
    Uniform(f64, f64),
    /// From a normal distribution with this mean and standard deviation.
    Normal(f64, f64),
    /// 1 with this probability, and else 0.
    Bernoulli(f64),
    /// Whole numbers from the first bound up to, but without, the second.
    Integer(i64, i64),
}

impl Distribution {
    /// One output of SplitMix64, whose outputs can be computed in any order.
    pub fn bits(state: u64, position: u64) -> u64 {
        let mut bits = Self::advance(state, position + 1);
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ (bits >> 31)
    }

    /// The generator's state after `count` elements were drawn.
    pub fn advance(state: u64, count: u64) -> u64 {
        state.wrapping_add(count.wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }
}
