//! Changing the size of images.

use crate::buffer::View;
use crate::coded::coded_enum;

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

impl<'a> Resampling<'a> {
    /// The tensor that is read.
    pub(crate) fn input(&self) -> &View<'a> {
        if self.transposed { &self.resized } else { &self.original }
    }

    /// The tensor that is written.
    pub(crate) fn out(&self) -> &View<'a> {
        if self.transposed { &self.original } else { &self.resized }
    }
}

coded_enum! {
    /// How a [`Resampling`] weighs pixels.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub enum Sampling {
        /// The pixel at the scaled position, rounded down.
        Nearest,
        /// The two pixels around the scaled centre.
        Linear,
        /// Like `Linear`, where the centres of the outermost pixels coincide.
        LinearFromCorners,
        /// All pixels that the resized one overlaps, equally.
        Area,
    }
}
