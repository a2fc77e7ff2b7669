//! What convolutions, pooling and resampling share: sizes, windows and the shape of images.
//!
//! The kernels know only images of `[batch, channels, height, width]`. An operation over one
//! dimension runs on images that are one row high.

use oomph_kernels::{Dims, Window};
use smallvec::smallvec;

use crate::context;
use crate::error::fail;
use crate::tensor::Tensor;

/// The place of the height in a pair of sizes, such as a window's stride.
pub(super) const HEIGHT: usize = 0;
/// The place of the width in such a pair.
pub(super) const WIDTH: usize = 1;

/// A height and a width: `[3, 5]`, or `3` for both. One dimension takes the width.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size2(pub(crate) [usize; 2]);

impl From<usize> for Size2 {
    fn from(both: usize) -> Self {
        Self([both; 2])
    }
}

impl From<[usize; 2]> for Size2 {
    fn from(sizes: [usize; 2]) -> Self {
        Self(sizes)
    }
}

impl From<(usize, usize)> for Size2 {
    fn from(sizes: (usize, usize)) -> Self {
        Self(sizes.into())
    }
}

/// The dimensions that a window slides over.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Spatial {
    /// A length, as in `conv1d`.
    OneD,
    /// A height and a width, as in `conv2d`.
    TwoD,
}

impl Spatial {
    /// The number of dimensions of a batch or of a weight: these, and two before them.
    pub(super) fn rank(self) -> usize {
        match self {
            Self::OneD => 3,
            Self::TwoD => 4,
        }
    }

    /// Those of a height and a width that the user sees.
    pub(crate) fn sizes(self, pair: &[usize; 2]) -> &[usize] {
        match self {
            Self::OneD => &pair[WIDTH..],
            Self::TwoD => pair,
        }
    }

    /// The window that the kernels get.
    /// Over one dimension, it ignores every setting for the height.
    pub(super) fn window(self, mut window: Window) -> Window {
        if self == Self::OneD {
            window.size[HEIGHT] = 1;
            window.stride[HEIGHT] = 1;
            window.padding[HEIGHT] = 0;
            window.dilation[HEIGHT] = 1;
        }
        window
    }
}

/// The shape of a batch of images.
#[derive(Clone, Copy)]
pub(super) struct ImageShape {
    pub(super) batch: usize,
    pub(super) channels: usize,
    /// The height and the width.
    pub(super) size: [usize; 2],
}

impl ImageShape {
    /// The shape of a tensor that [`as_images`] gave.
    pub(super) fn of(images: &Tensor) -> Self {
        let &[batch, channels, height, width] = images.shape() else {
            unreachable!("images have four dimensions")
        };
        Self { batch, channels, size: [height, width] }
    }

    pub(super) fn dims(self) -> Dims {
        smallvec![self.batch, self.channels, self.size[HEIGHT], self.size[WIDTH]]
    }
}

/// The setters of a type that has a field `window`.
macro_rules! window_setters {
    () => {
        /// Sets the distance between windows.
        pub fn stride(mut self, stride: impl Into<Size2>) -> Self {
            self.window.stride = stride.into().0;
            self
        }

        /// Sets what is added on each side.
        pub fn padding(mut self, padding: impl Into<Size2>) -> Self {
            self.window.padding = padding.into().0;
            self
        }

        /// Sets the distance between a window's taps.
        pub fn dilation(mut self, dilation: impl Into<Size2>) -> Self {
            self.window.dilation = dilation.into().0;
            self
        }
    };
}
pub(super) use window_setters;

pub(super) fn check_window(operation: &str, window: &Window) {
    if window.size.contains(&0) || window.stride.contains(&0) || window.dilation.contains(&0) {
        fail!(InvalidInput, operation, "needs a size, a stride and a dilation of at least 1");
    }
}

/// How many windows fit down and across an image of this size. Fails if none does.
pub(super) fn count_windows(
    operation: &str,
    spatial: Spatial,
    window: &Window,
    size: [usize; 2],
) -> [usize; 2] {
    check_window(operation, window);
    let down = window.count(HEIGHT, size[HEIGHT]);
    let across = window.count(WIDTH, size[WIDTH]);
    match down.zip(across) {
        Some((down, across)) => [down, across],
        None => fail!(
            InvalidShape,
            operation,
            "cannot fit a window of {:?} into {:?} with a padding of {:?}",
            spatial.sizes(&window.size),
            spatial.sizes(&size),
            spatial.sizes(&window.padding)
        ),
    }
}

/// Runs `body` on the input as `[batch, channels, height, width]`. A missing batch or height is
/// added with size 1, and taken off the result again.
#[track_caller]
pub(super) fn as_images(
    operation: &str,
    input: &Tensor,
    spatial: Spatial,
    body: impl FnOnce(&Tensor) -> Tensor,
) -> Tensor {
    const BATCH_DIM: isize = 0;
    const HEIGHT_DIM: isize = 2;

    context::note_caller();
    let lacks_batch = input.dim() == spatial.rank() - 1;
    let lacks_height = spatial == Spatial::OneD;
    if input.dim() != spatial.rank() && !lacks_batch {
        let sizes = if lacks_height { "length" } else { "height, width" };
        fail!(
            InvalidShape,
            operation,
            "needs an input of [batch, channels, {sizes}], not {:?}",
            input.shape()
        );
    }

    let mut images = input.clone();
    if lacks_batch {
        images = images.unsqueeze(BATCH_DIM);
    }
    if lacks_height {
        images = images.unsqueeze(HEIGHT_DIM);
    }

    let mut out = body(&images);
    if lacks_height {
        out = out.squeeze(HEIGHT_DIM);
    }
    if lacks_batch {
        out = out.squeeze(BATCH_DIM);
    }
    out
}
