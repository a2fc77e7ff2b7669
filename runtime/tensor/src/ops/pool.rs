//! Maximum and average pooling over one or two dimensions.

use oomph_kernels::{DType, Kernel, Window};

use super::window::{
    HEIGHT, ImageShape, Size2, Spatial, WIDTH, as_images, count_windows, window_setters,
};
use crate::dispatch::{Call, Op, dispatch};
use crate::error::fail;
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

/// A pooling window: a bare size such as `2`, or `PoolOptions::new(3).stride(2).padding(1)`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PoolOptions {
    window: Window,
    ceil_mode: bool,
}

impl PoolOptions {
    /// Windows of this size, side by side.
    pub fn new(size: impl Into<Size2>) -> Self {
        let Size2(size) = size.into();
        let window = Window { size, stride: size, padding: [0; 2], dilation: [1; 2] };
        Self { window, ceil_mode: false }
    }

    window_setters!();

    /// Lets the last window hang over the edge. A mean does not count what lies past the padding.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }
}

impl<T: Into<Size2>> From<T> for PoolOptions {
    fn from(size: T) -> Self {
        Self::new(size)
    }
}

/// What is taken from each window.
#[derive(Clone, Copy, PartialEq)]
enum Pooling {
    Max,
    Average,
}

#[derive(Clone, Copy)]
struct Pool {
    pooling: Pooling,
    spatial: Spatial,
    window: Window,
    ceil_mode: bool,
}

#[track_caller]
fn pool(input: &Tensor, pooling: Pooling, spatial: Spatial, options: PoolOptions) -> Tensor {
    let window = spatial.window(options.window);
    let op = Pool { pooling, spatial, window, ceil_mode: options.ceil_mode };
    as_images(op.name(), input, spatial, |images| dispatch(op, &[images]))
}

impl Pool {
    /// The height and width of the result for images of this size.
    fn result_size(&self, size: [usize; 2]) -> [usize; 2] {
        let window = &self.window;
        if !self.ceil_mode {
            return count_windows(self.name(), self.spatial, window, size);
        }

        // Rounding the count up is rounding down over an image that is nearly a stride larger.
        let mut extended = size;
        for axis in [HEIGHT, WIDTH] {
            extended[axis] = size[axis].saturating_add(window.stride[axis].saturating_sub(1));
        }
        let mut counts = count_windows(self.name(), self.spatial, window, extended);

        // A window may end past the image, but none starts there.
        for axis in [HEIGHT, WIDTH] {
            let starts = (size[axis] + window.padding[axis]).div_ceil(window.stride[axis]);
            counts[axis] = counts[axis].min(starts);
        }
        counts
    }

    fn check_options(&self) {
        let window = &self.window;
        for axis in [HEIGHT, WIDTH] {
            if window.padding[axis] > window.size[axis] / 2 {
                fail!(InvalidInput, self.name(), "cannot pad by more than half of its window");
            }
        }
        if self.pooling == Pooling::Average && window.dilation != [1; 2] {
            fail!(InvalidInput, self.name(), "takes no dilation");
        }
    }
}

impl Op for Pool {
    fn name(&self) -> &'static str {
        match (self.pooling, self.spatial) {
            (Pooling::Max, Spatial::OneD) => "max_pool1d",
            (Pooling::Max, Spatial::TwoD) => "max_pool2d",
            (Pooling::Average, Spatial::OneD) => "avg_pool1d",
            (Pooling::Average, Spatial::TwoD) => "avg_pool2d",
        }
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let input = call.input(0);
        let images = ImageShape::of(input);
        let shape = ImageShape { size: self.result_size(images.size), ..images }.dims();
        self.check_options();

        let out = call.empty(&shape, call.float_type([0]));
        // PyTorch keeps the input, though the gradient needs only its shape.
        call.save(0);
        match self.pooling {
            Pooling::Max => {
                let indices = call.empty(&shape, DType::I64);
                call.launch(Kernel::MaxPool {
                    window: self.window,
                    input: input.elements(),
                    out: out.elements(),
                    indices: indices.elements(),
                });
                call.save_extra(indices);
            }
            Pooling::Average => call.launch(Kernel::AvgPool {
                window: self.window,
                input: input.elements(),
                out: out.elements(),
            }),
        }
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let mut inputs = vec![back.input(0), grad.clone()];
        if self.pooling == Pooling::Max {
            inputs.push(back.extra(0));
        }
        let inputs: Vec<&Tensor> = inputs.iter().collect();
        vec![Some(dispatch(PoolGrad { pool: *self }, &inputs))]
    }
}

/// The gradient of a pooling's input.
struct PoolGrad {
    pool: Pool,
}

impl PoolGrad {
    /// The pooling's input, of which only the shape is read.
    const IMAGES: usize = 0;
    /// The gradient of the pooling's result.
    const GRAD: usize = 1;
    /// For a maximum, where it was found in its image, counted row by row.
    const INDICES: usize = 2;

    /// The dimension along which an image's pixels lie, once its rows are put end to end.
    const PIXEL_DIM: isize = 2;
}

impl Op for PoolGrad {
    fn name(&self) -> &'static str {
        "pool_backward"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let grad = call.input(Self::GRAD);
        let out = call.empty(call.input(Self::IMAGES).shape(), grad.dtype());
        match self.pool.pooling {
            Pooling::Max => {
                call.fill(&out, 0.into());
                let pixels = out.flatten(Self::PIXEL_DIM);
                let indices = call.input(Self::INDICES).flatten(Self::PIXEL_DIM);
                let values = grad.flatten(Self::PIXEL_DIM);
                call.launch(Kernel::ScatterAdd {
                    dim: Self::PIXEL_DIM as usize,
                    table: pixels.elements(),
                    index: indices.elements(),
                    from_end: false,
                    values: values.elements(),
                });
                call.save(Self::INDICES);
            }
            Pooling::Average => call.launch(Kernel::AvgPoolGrad {
                window: self.pool.window,
                grad: grad.elements(),
                out: out.elements(),
            }),
        }
        out
    }

    /// With its indices fixed a pooling is linear, so the gradient of its gradient pools again.
    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let dim = Self::PIXEL_DIM;
        let pool_again = || match self.pool.pooling {
            Pooling::Max => grad
                .flatten(dim)
                .gather(dim, &back.input(Self::INDICES).flatten(dim))
                .view(back.shape(Self::GRAD)),
            Pooling::Average => dispatch(self.pool, &[grad]),
        };
        vec![back.grad_of(Self::IMAGES, || grad.zeros_like()), back.grad_of(Self::GRAD, pool_again)]
    }
}

impl Tensor {
    /// The maximum of each window. Saves the input, and an `i64` index for each result.
    #[track_caller]
    pub fn max_pool2d(&self, window: impl Into<PoolOptions>) -> Self {
        pool(self, Pooling::Max, Spatial::TwoD, window.into())
    }

    /// Like [`Tensor::max_pool2d`], over the last dimension.
    #[track_caller]
    pub fn max_pool1d(&self, window: impl Into<PoolOptions>) -> Self {
        pool(self, Pooling::Max, Spatial::OneD, window.into())
    }

    /// The mean of each window, in which padding counts as zeros. Saves the input.
    #[track_caller]
    pub fn avg_pool2d(&self, window: impl Into<PoolOptions>) -> Self {
        pool(self, Pooling::Average, Spatial::TwoD, window.into())
    }

    /// Like [`Tensor::avg_pool2d`], over the last dimension.
    #[track_caller]
    pub fn avg_pool1d(&self, window: impl Into<PoolOptions>) -> Self {
        pool(self, Pooling::Average, Spatial::OneD, window.into())
    }
}
