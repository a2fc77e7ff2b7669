//! Images at another size: interpolation and adaptive pooling.

use oomph_kernels::{Kernel, Resampling, Sampling};
use smallvec::smallvec;

use super::window::{Size2, as_images};
use crate::Tensor;
use crate::autograd::{Backward, Grads};
use crate::dispatch::Precision;
use crate::dispatch::{Call, Op, dispatch};
use crate::error::fail;

/// How new pixels come from old ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// The nearest one above and to the left.
    Nearest,
    /// A blend of the four around it.
    Bilinear,
    /// The same with PyTorch's `align_corners=True`.
    BilinearAlignCorners,
}

/// Being linear, it has its transpose as its gradient.
#[derive(Clone, Copy)]
struct Resample {
    name: &'static str,
    sampling: Sampling,
    original: [usize; 2],
    resized: [usize; 2],
    transposed: bool,
}

impl Op for Resample {
    fn name(&self) -> &'static str {
        self.name
    }

    fn precision(&self) -> Precision {
        if self.sampling == Sampling::Area { Precision::Any } else { Precision::Single }
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let Self { sampling, transposed, .. } = *self;
        let (input, size) = (call.input(0), if transposed { self.original } else { self.resized });
        let out = call.empty(&[&input.shape()[..2], &size].concat(), call.float_type([0]));
        let scale = [0, 1].map(|axis| {
            match (sampling, self.original[axis] as f64, self.resized[axis] as f64) {
                (Sampling::LinearFromCorners, _, 1.0) => 0.0,
                (Sampling::LinearFromCorners, original, resized) => {
                    (original - 1.0) / (resized - 1.0)
                }
                (_, original, resized) => original / resized,
            }
        });
        let [original, resized] =
            if transposed { [&out, input] } else { [input, &out] }.map(Tensor::elements);
        call.launch(Kernel::Resample(Resampling {
            sampling,
            scale,
            transposed,
            original,
            resized,
        }));
        if sampling == Sampling::Area {
            call.save(0);
        }
        out
    }

    fn backward(&self, grad: &Tensor, _: &Backward<'_>) -> Grads {
        smallvec![Some(dispatch(
            Self { name: "resample_backward", transposed: !self.transposed, ..*self },
            &[grad]
        ))]
    }
}

impl Tensor {
    /// Resizes `[batch, channels, height, width]`. Saves nothing.
    #[track_caller]
    pub fn interpolate(&self, size: impl Into<Size2>, mode: Interpolation) -> Self {
        self.resample("interpolate", mode.into(), |_| size.into().0)
    }

    /// [`Tensor::interpolate`] to a multiple of its height and width.
    #[track_caller]
    pub fn upsample(&self, factor: usize, mode: Interpolation) -> Self {
        self.resample("upsample", mode.into(), |size| {
            size.map(|length| length.saturating_mul(factor))
        })
    }

    /// The means of a grid of this size. Saves the input, except for a grid of 1 by 1.
    #[track_caller]
    pub fn adaptive_avg_pool2d(&self, size: impl Into<Size2>) -> Self {
        match size.into().0 {
            [1, 1] => {
                as_images("adaptive_avg_pool2d", self, 2, |images| images.mean_dim([2, 3], true))
            }
            size => self.resample("adaptive_avg_pool2d", Sampling::Area, |_| size),
        }
    }

    #[track_caller]
    fn resample(
        &self,
        name: &'static str,
        sampling: Sampling,
        size: impl FnOnce([usize; 2]) -> [usize; 2],
    ) -> Self {
        as_images(name, self, 2, |images| {
            let original = [images.shape()[2], images.shape()[3]];
            let resized = size(original);
            if original.contains(&0) || resized.contains(&0) {
                fail!(InvalidShape, name, "cannot resize {original:?} to {resized:?}");
            }
            dispatch(Resample { name, sampling, original, resized, transposed: false }, &[images])
        })
    }
}

impl From<Interpolation> for Sampling {
    fn from(mode: Interpolation) -> Self {
        match mode {
            Interpolation::Nearest => Self::Nearest,
            Interpolation::Bilinear => Self::Linear,
            Interpolation::BilinearAlignCorners => Self::LinearFromCorners,
        }
    }
}
