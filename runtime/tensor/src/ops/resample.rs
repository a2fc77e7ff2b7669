//! Images at another size: interpolation and adaptive pooling.

use oomph_kernels::{Kernel, Resampling, Sampling};

use super::reduce::KEEP_DIMS;
use super::window::{HEIGHT, ImageShape, Size2, Spatial, WIDTH, as_images};
use crate::dispatch::{Call, Op, Precision, dispatch};
use crate::error::fail;
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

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

impl From<Interpolation> for Sampling {
    fn from(mode: Interpolation) -> Self {
        match mode {
            Interpolation::Nearest => Self::Nearest,
            Interpolation::Bilinear => Self::Linear,
            Interpolation::BilinearAlignCorners => Self::LinearFromCorners,
        }
    }
}

/// Makes each new pixel a weighted sum of old ones.
/// That is linear, so its gradient is its transpose.
#[derive(Clone, Copy)]
struct Resample {
    name: &'static str,
    sampling: Sampling,
    original_size: [usize; 2],
    new_size: [usize; 2],
    /// Whether it goes from the new size back to the original one, as a gradient does.
    is_transposed: bool,
}

impl Resample {
    /// How many original pixels lie between two new ones, along one axis.
    fn scale(&self, axis: usize) -> f64 {
        let original = self.original_size[axis];
        let new = self.new_size[axis];
        match self.sampling {
            Sampling::LinearFromCorners if new == 1 => 0.0,
            // The outermost pixels coincide, so what counts is the gaps between pixels.
            Sampling::LinearFromCorners => (original as f64 - 1.0) / (new as f64 - 1.0),
            _ => original as f64 / new as f64,
        }
    }
}

impl Op for Resample {
    fn name(&self) -> &'static str {
        self.name
    }

    /// PyTorch's autocast interpolates in `f32`, and leaves pooling alone.
    fn precision(&self) -> Precision {
        if self.sampling == Sampling::Area { Precision::Any } else { Precision::Single }
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let input = call.input(0);
        let size = if self.is_transposed { self.original_size } else { self.new_size };
        let shape = ImageShape { size, ..ImageShape::of(input) };
        let out = call.empty(&shape.dims(), call.float_type([0]));

        let original = if self.is_transposed { &out } else { input };
        let resized = if self.is_transposed { input } else { &out };
        call.launch(Kernel::Resample(Resampling {
            sampling: self.sampling,
            scale: [self.scale(HEIGHT), self.scale(WIDTH)],
            transposed: self.is_transposed,
            original: original.elements(),
            resized: resized.elements(),
        }));

        // PyTorch's adaptive pooling keeps its input, though the gradient needs only its shape.
        if self.sampling == Sampling::Area {
            call.save(0);
        }
        out
    }

    fn backward(&self, grad: &Tensor, _: &Backward<'_>) -> Grads {
        let transpose =
            Self { name: "resample_backward", is_transposed: !self.is_transposed, ..*self };
        vec![Some(dispatch(transpose, &[grad]))]
    }
}

impl Tensor {
    /// Resizes `[batch, channels, height, width]`. Saves nothing.
    #[track_caller]
    pub fn interpolate(&self, size: impl Into<Size2>, mode: Interpolation) -> Self {
        let Size2(size) = size.into();
        self.resample("interpolate", mode.into(), |_| size)
    }

    /// [`Tensor::interpolate`] to a multiple of its height and width.
    #[track_caller]
    pub fn upsample(&self, factor: usize, mode: Interpolation) -> Self {
        let enlarge = |size: [usize; 2]| size.map(|length| length.saturating_mul(factor));
        self.resample("upsample", mode.into(), enlarge)
    }

    /// The means of a grid of this size. Saves the input, except for a grid of 1 by 1.
    #[track_caller]
    pub fn adaptive_avg_pool2d(&self, size: impl Into<Size2>) -> Self {
        let name = "adaptive_avg_pool2d";
        let Size2(size) = size.into();
        if size == [1, 1] {
            // PyTorch too takes a plain mean here, which saves nothing.
            let mean_of_pixels = |images: &Self| images.mean_dim([2, 3], KEEP_DIMS);
            return as_images(name, self, Spatial::TwoD, mean_of_pixels);
        }
        self.resample(name, Sampling::Area, |_| size)
    }

    /// The images at the size that `resize` gives for their own.
    #[track_caller]
    fn resample(
        &self,
        name: &'static str,
        sampling: Sampling,
        resize: impl FnOnce([usize; 2]) -> [usize; 2],
    ) -> Self {
        as_images(name, self, Spatial::TwoD, |images| {
            let original_size = ImageShape::of(images).size;
            let new_size = resize(original_size);
            if original_size.contains(&0) || new_size.contains(&0) {
                fail!(InvalidShape, name, "cannot resize {original_size:?} to {new_size:?}");
            }
            let op = Resample { name, sampling, original_size, new_size, is_transposed: false };
            dispatch(op, &[images])
        })
    }
}
