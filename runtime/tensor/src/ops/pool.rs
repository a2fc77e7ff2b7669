//! Maximum and average pooling over one or two dimensions.

use oomph_kernels::{DType, Dims, Kernel, Window};
use smallvec::smallvec;

use super::window::{Size2, as_images, one_row, slide, window_setters};
use crate::Tensor;
use crate::autograd::{Backward, Grads};
use crate::dispatch::{Call, Op, dispatch};
use crate::error::fail;

/// A pooling window: a bare size such as `2`, or `PoolOptions::new(3).stride(2).padding(1)`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PoolOptions {
    window: Window,
    ceil_mode: bool,
}

impl PoolOptions {
    /// Windows of this size, side by side.
    pub fn new(size: impl Into<Size2>) -> Self {
        let size = size.into().0;
        Self {
            window: Window { size, stride: size, padding: [0; 2], dilation: [1; 2] },
            ceil_mode: false,
        }
    }

    window_setters!();

    /// Lets a maximum's last window hang over the edge.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }
}

impl<T: Into<Size2>> From<T> for PoolOptions {
    fn from(size: T) -> Self {
        Self::new(size)
    }
}

#[derive(Clone, Copy)]
struct Pool {
    name: &'static str,
    options: PoolOptions,
    is_max: bool,
}

impl Op for Pool {
    fn name(&self) -> &'static str {
        self.name
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let (input, PoolOptions { window, ceil_mode }) = (call.input(0), self.options);
        let mut covered = Dims::from(input.shape());
        for axis in (0..2).filter(|_| ceil_mode) {
            covered[2 + axis] =
                covered[2 + axis].saturating_add(window.stride[axis].saturating_sub(1));
        }
        let mut shape = slide(self.name, &window, &covered, covered[1]);
        for axis in (0..2).filter(|_| ceil_mode) {
            // No window starts past the image.
            let starts =
                (input.shape()[2 + axis] + window.padding[axis]).div_ceil(window.stride[axis]);
            shape[2 + axis] = shape[2 + axis].min(starts);
        }
        if (0..2).any(|axis| window.padding[axis] > window.size[axis] / 2) {
            fail!(InvalidInput, self.name, "cannot pad by more than half of its window");
        }
        if !self.is_max && (window.dilation != [1; 2] || ceil_mode) {
            fail!(InvalidInput, self.name, "takes no dilation and no `ceil_mode`");
        }
        let out = call.empty(&shape, call.float_type([0]));
        call.save(0);
        if self.is_max {
            let indices = call.empty(&shape, DType::I64);
            call.launch(Kernel::MaxPool {
                window,
                input: input.elements(),
                out: out.elements(),
                indices: indices.elements(),
            });
            call.save_extra(indices);
        } else {
            call.launch(Kernel::AvgPool { window, input: input.elements(), out: out.elements() });
        }
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let mut inputs = vec![back.input(0), grad.clone()];
        inputs.extend(self.is_max.then(|| back.extra(0)));
        smallvec![Some(dispatch(PoolGrad(*self), &inputs.iter().collect::<Vec<_>>()))]
    }
}

/// The gradient of a pooling, from its input, its result's gradient and a maximum's indices.
struct PoolGrad(Pool);

impl Op for PoolGrad {
    fn name(&self) -> &'static str {
        "pool_backward"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let (shape, grad) = (call.input(0).shape(), call.input(1));
        let out = call.empty(shape, grad.dtype());
        let Some(indices) = call.inputs().get(2) else {
            call.launch(Kernel::AvgPoolGrad {
                window: self.0.options.window,
                grad: grad.elements(),
                out: out.elements(),
            });
            return out;
        };
        call.fill(&out, 0.into());
        let flat = [&out, indices, grad].map(|images| images.flatten(2));
        let [table, index, values] = flat.each_ref().map(Tensor::elements);
        call.launch(Kernel::ScatterAdd { dim: 2, table, index, values });
        call.save(2);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let pooled = || match self.0.is_max {
            true => grad.flatten(2).gather(2, &back.input(2).flatten(2)).view(back.shape(1)),
            false => dispatch(self.0, &[grad]),
        };
        smallvec![back.grad_of(0, || grad.zeros_like()), back.grad_of(1, pooled)]
    }
}

impl Tensor {
    /// The maximum of each window. Saves the input, and an `i64` index for each result.
    #[track_caller]
    pub fn max_pool2d(&self, window: impl Into<PoolOptions>) -> Self {
        self.pool(2, Pool { name: "max_pool2d", options: window.into(), is_max: true })
    }

    /// Like [`Tensor::max_pool2d`], over the last dimension.
    #[track_caller]
    pub fn max_pool1d(&self, window: impl Into<PoolOptions>) -> Self {
        self.pool(1, Pool { name: "max_pool1d", options: window.into(), is_max: true })
    }

    /// The mean of each window, in which padding counts as zeros. Saves the input.
    #[track_caller]
    pub fn avg_pool2d(&self, window: impl Into<PoolOptions>) -> Self {
        self.pool(2, Pool { name: "avg_pool2d", options: window.into(), is_max: false })
    }

    /// Like [`Tensor::avg_pool2d`], over the last dimension.
    #[track_caller]
    pub fn avg_pool1d(&self, window: impl Into<PoolOptions>) -> Self {
        self.pool(1, Pool { name: "avg_pool1d", options: window.into(), is_max: false })
    }

    #[track_caller]
    fn pool(&self, dims: usize, mut pool: Pool) -> Self {
        if dims == 1 {
            pool.options.window = one_row(pool.options.window);
        }
        as_images(pool.name, self, dims, |images| dispatch(pool, &[images]))
    }
}
