//! What convolutions, pooling and resampling share: sizes, windows and the shape of images.

use oomph_kernels::{Dims, Window};
use smallvec::smallvec;

use crate::Tensor;
use crate::error::fail;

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

/// The setters of a type that has a `window`.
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

/// The same window over an image that is one row high.
pub(super) fn one_row(mut window: Window) -> Window {
    (window.size[0], window.stride[0], window.padding[0], window.dilation[0]) = (1, 1, 0, 1);
    window
}

pub(super) fn check_window(operation: &str, window: &Window) {
    if [window.size, window.stride, window.dilation].as_flattened().contains(&0) {
        fail!(InvalidInput, operation, "needs a size, a stride and a dilation of at least 1");
    }
}

/// The shape of the result of sliding a window over `[n, c, h, w]`.
pub(super) fn slide(operation: &str, window: &Window, input: &[usize], channels: usize) -> Dims {
    check_window(operation, window);
    let [Some(height), Some(width)] = [0, 1].map(|axis| window.count(axis, input[2 + axis])) else {
        let shown = usize::from(operation.ends_with("1d"));
        let [size, padding] = [&window.size, &window.padding].map(|pair| &pair[shown..]);
        fail!(
            InvalidShape,
            operation,
            "cannot fit a window of {size:?} into {:?} with a padding of {padding:?}",
            &input[2 + shown..]
        )
    };
    smallvec![input[0], channels, height, width]
}

/// Gives `[n, c, h, w]` to `body`, adding a batch and a height where they are missing.
#[track_caller]
pub(super) fn as_images(
    operation: &str,
    input: &Tensor,
    dims: usize,
    body: impl FnOnce(&Tensor) -> Tensor,
) -> Tensor {
    crate::context::note_caller();
    if ![dims + 1, dims + 2].contains(&input.dim()) {
        let wanted = if dims == 1 { "length" } else { "height, width" };
        fail!(
            InvalidShape,
            operation,
            "needs an input of [batch, channels, {wanted}], not {:?}",
            input.shape()
        );
    }
    let added = [(input.dim() == dims + 1).then_some(0), (dims == 1).then_some(2)];
    let images = added.iter().flatten().fold(input.clone(), |images, &dim| images.unsqueeze(dim));
    added.iter().flatten().rev().fold(body(&images), |out, &dim| out.squeeze(dim))
}
