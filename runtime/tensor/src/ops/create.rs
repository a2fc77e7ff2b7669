//! New tensors. They are made on the current device, or on that of the tensor that they resemble.

use oomph_kernels::{DType, Distribution, Kernel, Layout, Scalar};

use super::checks::check_writable;
use super::shapes::layout_like;
use crate::device::Device;
use crate::dispatch::{Call, Effect, Op, dispatch};
use crate::error::fail;
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;
use crate::{context, random};

/// What a new tensor is filled with.
#[derive(Clone, Copy)]
enum Contents {
    /// Whatever its memory held before.
    Arbitrary,
    Constant(Scalar),
    Random(Distribution),
    /// This number, and then each 1 more than the last.
    CountingFrom(Scalar),
}

const ZEROS: Contents = Contents::Constant(Scalar::Int(0));
const ONES: Contents = Contents::Constant(Scalar::Int(1));
const STANDARD_NORMAL: Contents = Contents::Random(Distribution::Normal(0.0, 1.0));

/// Makes a tensor from no input.
struct Create {
    name: &'static str,
    layout: Layout,
    dtype: DType,
    contents: Contents,
}

impl Create {
    #[track_caller]
    fn run_on(self, device: &Device) -> Tensor {
        context::note_caller();
        // An operation without inputs runs on the current device.
        device.scope(|| dispatch(self, &[]))
    }
}

impl Op for Create {
    fn name(&self) -> &'static str {
        self.name
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let out = call.empty_as(self.layout.clone(), self.dtype);
        match self.contents {
            Contents::Arbitrary => {}
            Contents::Constant(value) => call.fill(&out, value),
            Contents::Random(distribution) => draw(self.name, call, distribution, &out),
            Contents::CountingFrom(start) => {
                call.launch(Kernel::Arange { start, step: 1.into(), out: out.elements() });
            }
        }
        out
    }
}

/// A contiguous tensor on the current device.
#[track_caller]
fn create(name: &'static str, shape: &[usize], dtype: DType, contents: Contents) -> Tensor {
    // Opening the default device can fail, and that error too has to name the user's line.
    context::note_caller();
    Create { name, layout: Layout::contiguous(shape), dtype, contents }.run_on(&Device::current())
}

/// Overwrites its input with random numbers.
struct Redraw {
    name: &'static str,
    distribution: Distribution,
}

impl Op for Redraw {
    fn name(&self) -> &'static str {
        self.name
    }

    fn effect(&self) -> Effect {
        Effect::InPlace
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let target = call.input(0);
        check_writable(self.name, target);
        draw(self.name, call, self.distribution, target);
        target.clone()
    }

    fn backward(&self, grad: &Tensor, _: &Backward<'_>) -> Grads {
        vec![Some(grad.zeros_like())]
    }
}

/// Fills `out` with the next random numbers.
pub(super) fn draw(operation: &str, call: &Call<'_>, distribution: Distribution, out: &Tensor) {
    let has_fractions =
        matches!(distribution, Distribution::Uniform(..) | Distribution::Normal(..));
    if has_fractions && !out.dtype().is_floating_point() {
        fail!(InvalidDType, operation, "needs floating-point values, not {}", out.dtype());
    }
    let state = random::draw(out.numel());
    call.launch(Kernel::Random { distribution, state, out: out.elements() });
}

/// How many steps of 1 start before `end`, or `None` if `end` comes before `start`.
fn steps_between(start: Scalar, end: Scalar) -> Option<usize> {
    // Large integers would lose digits as floats.
    if let (Scalar::Int(start), Scalar::Int(end)) = (start, end) {
        return if end >= start { Some(end.abs_diff(start) as usize) } else { None };
    }
    let span = end.to_f64() - start.to_f64();
    if span >= 0.0 { Some(span.ceil() as usize) } else { None }
}

impl Tensor {
    /// Zeros of `f32`.
    #[track_caller]
    pub fn zeros(shape: impl AsRef<[usize]>) -> Self {
        create("zeros", shape.as_ref(), DType::F32, ZEROS)
    }

    /// Ones of `f32`.
    #[track_caller]
    pub fn ones(shape: impl AsRef<[usize]>) -> Self {
        create("ones", shape.as_ref(), DType::F32, ONES)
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
        create("zeros", shape.as_ref(), dtype, ZEROS)
    }

    /// Random `f32` values from 0 up to, but without, 1.
    #[track_caller]
    pub fn rand(shape: impl AsRef<[usize]>) -> Self {
        let contents = Contents::Random(Distribution::Uniform(0.0, 1.0));
        create("rand", shape.as_ref(), DType::F32, contents)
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
        let contents = Contents::Random(Distribution::Integer(low, high));
        create("randint", shape.as_ref(), DType::I64, contents)
    }

    /// The numbers from `start` up to, but without, `end`, 1 apart. Integers give `i64`.
    #[track_caller]
    pub fn arange<T: Into<Scalar>>(start: T, end: T) -> Self {
        let start = start.into();
        let end = end.into();
        let Some(count) = steps_between(start, end) else {
            fail!(
                InvalidInput,
                "arange",
                "cannot count up from {} to {}",
                start.to_f64(),
                end.to_f64()
            )
        };
        let dtype = start.dtype().promote(DType::I64);
        create("arange", &[count], dtype, Contents::CountingFrom(start))
    }

    /// The identity matrix of `f32`.
    #[track_caller]
    pub fn eye(size: usize) -> Self {
        let matrix = Self::zeros([size, size]);
        let diagonal = matrix.view([size * size]).slice(0, .., size + 1);
        diagonal.fill_(1);
        matrix
    }

    /// Zeros of its shape and type, on its device.
    #[track_caller]
    pub fn zeros_like(&self) -> Self {
        self.create_like("zeros_like", ZEROS)
    }

    /// Ones of its shape and type, on its device.
    #[track_caller]
    pub fn ones_like(&self) -> Self {
        self.create_like("ones_like", ONES)
    }

    /// Standard normal values of its shape and type, on its device.
    #[track_caller]
    pub fn randn_like(&self) -> Self {
        self.create_like("randn_like", STANDARD_NORMAL)
    }

    /// Fills it with random values from `low` up to, but without, `high`.
    #[track_caller]
    pub fn uniform_(&self, low: f64, high: f64) -> Self {
        let distribution = Distribution::Uniform(low, high);
        dispatch(Redraw { name: "uniform_", distribution }, &[self])
    }

    /// Fills it with values from a normal distribution.
    #[track_caller]
    pub fn normal_(&self, mean: f64, std: f64) -> Self {
        let distribution = Distribution::Normal(mean, std);
        dispatch(Redraw { name: "normal_", distribution }, &[self])
    }

    /// A tensor with this one's shape, type, device and order in memory.
    #[track_caller]
    fn create_like(&self, name: &'static str, contents: Contents) -> Self {
        let layout = layout_like(self.shape(), &[self]);
        Create { name, layout, dtype: self.dtype(), contents }.run_on(self.device())
    }

    /// As much memory as this tensor has, booked to the operation `name` and never written. It
    /// stands for a temporary that PyTorch makes and our kernel does not need.
    pub(crate) fn reserve_like(&self, name: &'static str) -> Self {
        self.create_like(name, Contents::Arbitrary)
    }

    /// The numbers from 0 up to, but without, `count`, on this tensor's device.
    pub(crate) fn positions(&self, count: usize) -> Self {
        self.device().scope(|| Self::arange(0, count))
    }

    /// Zeros with this layout, of this tensor's type and on its device.
    pub(crate) fn new_zeros_as(&self, layout: Layout) -> Self {
        Create { name: "zeros", layout, dtype: self.dtype(), contents: ZEROS }.run_on(self.device())
    }

    /// A new parameter of `f32` with random values, booked to the constructor `layer`.
    #[track_caller]
    pub(crate) fn parameter(
        layer: &'static str,
        shape: &[usize],
        distribution: Distribution,
    ) -> Self {
        create(layer, shape, DType::F32, Contents::Random(distribution)).requires_grad_(true)
    }
}
