//! Sliding windows, and the convolutions that are made of them.

use crate::buffer::View;

/// A window that slides over an image. Each pair is for the height and then the width.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Window {
    /// The number of taps, which are the elements that the window reads.
    pub size: [usize; 2],
    /// The distance between windows.
    pub stride: [usize; 2],
    /// What is added on each side.
    pub padding: [usize; 2],
    /// The distance between taps.
    pub dilation: [usize; 2],
}

impl Window {
    /// How many windows fit along an axis of `length`, or `None` if not even one does.
    pub fn count(&self, axis: usize, length: usize) -> Option<usize> {
        let reach = self.dilation[axis].checked_mul(self.size[axis].checked_sub(1)?)?;
        let padded = self.padding[axis].checked_mul(2)?.checked_add(length)?;
        let last_start = padded.checked_sub(reach)?.checked_sub(1)?;
        Some(last_start.checked_div(self.stride[axis])? + 1)
    }
}

/// The three tensors of a convolution, of which a pass writes one from the other two.
pub struct Convolution<'a> {
    /// Which one is written.
    pub pass: ConvolutionPass,
    /// Whether to add to that tensor rather than replace it.
    pub accumulate: bool,
    /// How the filters slide.
    pub window: Window,
    /// Into how many independent groups the channels fall.
    pub groups: usize,
    /// `[n, channels, h, w]`, or its gradient.
    pub input: View<'a>,
    /// `[filters, channels / groups, kh, kw]`, or its gradient.
    pub weight: View<'a>,
    /// `[n, filters, oh, ow]`, or its gradient.
    pub output: View<'a>,
}

/// Which tensor of a [`Convolution`] is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ConvolutionPass {
    /// The output.
    Forward,
    /// The input's gradient, which has to start as zeros.
    InputGrad,
    /// The weight's gradient.
    WeightGrad,
}
