//! Changing the size of images.

use crate::View;

/// Each pixel of `resized` is a weighted sum of pixels of `original`. Both are `[n, c, h, w]`.
pub struct Resampling<'a> {
    /// Which pixels count, and how much.
    pub sampling: Sampling,
    /// The pixels of `original` for each of `resized`, down and across.
    pub scale: [f64; 2],
    /// Whether this is the gradient, which writes `original` from `resized`.
    pub transposed: bool,
    /// The images, or their gradient.
    pub original: View<'a>,
    /// The images at the new size, or their gradient.
    pub resized: View<'a>,
}

/// How a [`Resampling`] weighs pixels.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sampling {
    /// The one at the scaled position, rounded down.
    Nearest,
    /// The two around the scaled centre.
    Linear,
    /// The same, where the centres of the outermost pixels coincide.
    LinearFromCorners,
    /// All that it overlaps, equally.
    Area,
}
