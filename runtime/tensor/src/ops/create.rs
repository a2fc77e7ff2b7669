//! New tensors, which are made on the current device.

use oomph_kernels::{DType, Distribution, Kernel, Layout, Scalar};

use super::pointwise::{check_target, layout_like};
use crate::autograd::{Backward, Grads};
use crate::dispatch::{Call, Effect, Op, dispatch};
use crate::error::fail;
use crate::{Device, Tensor, random};

#[derive(Clone, Copy)]
enum Contents {
    Arbitrary,
    Constant(Scalar),
    Random(Distribution),
    Arange(Scalar, Scalar),
}

impl Contents {
    fn write(self, name: &str, call: &Call<'_>, out: &Tensor) {
        match self {
            Self::Arbitrary => {}
            Self::Constant(value) => call.fill(out, value),
            Self::Arange(start, step) => {
                call.launch(Kernel::Arange { start, step, out: out.elements() })
            }
            Self::Random(distribution) => {
                let is_real =
                    matches!(distribution, Distribution::Uniform(..) | Distribution::Normal(..));
                if is_real && !out.dtype().is_floating_point() {
                    fail!(InvalidDType, name, "needs floating-point values, not {}", out.dtype());
                }
                let state = random::draw(out.numel());
                call.launch(Kernel::Random { distribution, state, out: out.elements() });
            }
        }
    }
}

struct Create {
    name: &'static str,
    /// `None` is the current device.
    device: Option<Device>,
    layout: Layout,
    dtype: DType,
    contents: Contents,
}

impl Op for Create {
    fn name(&self) -> &'static str {
        self.name
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let out = call.empty_as(self.layout.clone(), self.dtype);
        self.contents.write(self.name, call, &out);
        out
    }
}

impl Create {
    #[track_caller]
    fn run(mut self) -> Tensor {
        crate::context::note_caller();
        self.device.take().unwrap_or_else(Device::current).scope(|| dispatch(self, &[]))
    }
}

#[track_caller]
fn create(name: &'static str, shape: &[usize], dtype: DType, contents: Contents) -> Tensor {
    Create { name, device: None, layout: Layout::contiguous(shape), dtype, contents }.run()
}

/// Fills a tensor with random numbers.
struct Redraw(&'static str, Distribution);

impl Op for Redraw {
    fn name(&self) -> &'static str {
        self.0
    }

    fn effect(&self) -> Effect {
        Effect::InPlace
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        check_target(self.0, call.input(0), &[]);
        Contents::Random(self.1).write(self.0, call, call.input(0));
        call.input(0).clone()
    }

    fn backward(&self, grad: &Tensor, _: &Backward<'_>) -> Grads {
        smallvec::smallvec![Some(grad.zeros_like())]
    }
}

const STANDARD_NORMAL: Contents = Contents::Random(Distribution::Normal(0.0, 1.0));

impl Tensor {
    /// Zeros of `f32`.
    #[track_caller]
    pub fn zeros(shape: impl AsRef<[usize]>) -> Self {
        create("zeros", shape.as_ref(), DType::F32, Contents::Constant(0.into()))
    }

    /// Ones of `f32`.
    #[track_caller]
    pub fn ones(shape: impl AsRef<[usize]>) -> Self {
        create("ones", shape.as_ref(), DType::F32, Contents::Constant(1.into()))
    }

    /// One value throughout: of `f32` for a float, `i64` for an integer, or `bool`.
    #[track_caller]
    pub fn full(shape: impl AsRef<[usize]>, value: impl Into<Scalar>) -> Self {
        let value = value.into();
        create("full", shape.as_ref(), value.dtype(), Contents::Constant(value))
    }

    /// Zeros of any type, with no `f32` tensor on the way.
    #[track_caller]
    pub fn zeros_of(shape: impl AsRef<[usize]>, dtype: DType) -> Self {
        create("zeros", shape.as_ref(), dtype, Contents::Constant(0.into()))
    }

    /// Random `f32` values from 0 up to, but without, 1.
    #[track_caller]
    pub fn rand(shape: impl AsRef<[usize]>) -> Self {
        create(
            "rand",
            shape.as_ref(),
            DType::F32,
            Contents::Random(Distribution::Uniform(0.0, 1.0)),
        )
    }

    /// Random `f32` values from the standard normal distribution.
    #[track_caller]
    pub fn randn(shape: impl AsRef<[usize]>) -> Self {
        create("randn", shape.as_ref(), DType::F32, STANDARD_NORMAL)
    }

    /// Random `i64` values from `low` up to, but without, `high`.
    #[track_caller]
    pub fn randint(low: i64, high: i64, shape: impl AsRef<[usize]>) -> Self {
        if low >= high {
            fail!(InvalidInput, "randint", "needs `low` below `high`, not {low} and {high}");
        }
        create(
            "randint",
            shape.as_ref(),
            DType::I64,
            Contents::Random(Distribution::Integer(low, high)),
        )
    }

    /// The numbers from `start` up to, but without, `end`, 1 apart. Integers give `i64`.
    #[track_caller]
    pub fn arange<T: Into<Scalar>>(start: T, end: T) -> Self {
        let (start, end) = (start.into(), end.into());
        let count = match (start, end) {
            (Scalar::Int(start), Scalar::Int(end)) => {
                (end >= start).then(|| end.abs_diff(start) as usize)
            }
            _ => Some(end.to_f64() - start.to_f64())
                .filter(|span| *span >= 0.0)
                .map(|span| span.ceil() as usize),
        };
        let Some(count) = count else {
            fail!(
                InvalidInput,
                "arange",
                "cannot count up from {} to {}",
                start.to_f64(),
                end.to_f64()
            )
        };
        create(
            "arange",
            &[count],
            start.dtype().promote(DType::I64),
            Contents::Arange(start, 1.into()),
        )
    }

    /// The identity matrix of `f32`.
    #[track_caller]
    pub fn eye(size: usize) -> Self {
        let matrix = Self::zeros([size, size]);
        matrix.view([size * size]).slice(0, .., size + 1).fill_(1);
        matrix
    }

    /// Zeros of its shape and type, on its device.
    #[track_caller]
    pub fn zeros_like(&self) -> Self {
        self.like("zeros_like", Contents::Constant(0.into()))
    }

    /// Ones of its shape and type, on its device.
    #[track_caller]
    pub fn ones_like(&self) -> Self {
        self.like("ones_like", Contents::Constant(1.into()))
    }

    /// Standard normal values of its shape and type, on its device.
    #[track_caller]
    pub fn randn_like(&self) -> Self {
        self.like("randn_like", STANDARD_NORMAL)
    }

    /// Fills it with random values from `low` up to, but without, `high`.
    #[track_caller]
    pub fn uniform_(&self, low: f64, high: f64) -> Self {
        dispatch(Redraw("uniform_", Distribution::Uniform(low, high)), &[self])
    }

    /// Fills it with values from a normal distribution.
    #[track_caller]
    pub fn normal_(&self, mean: f64, std: f64) -> Self {
        dispatch(Redraw("normal_", Distribution::Normal(mean, std)), &[self])
    }

    #[track_caller]
    fn like(&self, name: &'static str, contents: Contents) -> Self {
        let (device, layout) = (Some(self.device().clone()), layout_like(self.shape(), &[self]));
        Create { name, device, layout, dtype: self.dtype(), contents }.run()
    }

    /// As much memory as it has, booked to an operation and not written.
    pub(crate) fn reserve_like(&self, name: &'static str) -> Self {
        self.like(name, Contents::Arbitrary)
    }

    /// The numbers from 0 up to, but without, `count`, on its device.
    pub(crate) fn positions(&self, count: usize) -> Self {
        self.device().scope(|| Self::arange(0, count))
    }

    /// Zeros of its type, on its device.
    pub(crate) fn new_zeros_as(&self, layout: Layout) -> Self {
        let (device, contents) = (Some(self.device().clone()), Contents::Constant(0.into()));
        Create { name: "zeros", device, layout, dtype: self.dtype(), contents }.run()
    }

    /// A layer's new weights.
    #[track_caller]
    pub(crate) fn parameter(
        layer: &'static str,
        shape: &[usize],
        distribution: Distribution,
    ) -> Self {
        create(layer, shape, DType::F32, Contents::Random(distribution)).requires_grad_(true)
    }
}
