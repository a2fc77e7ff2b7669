//! The arguments of element-wise kernels.

use crate::buffer::View;
use crate::dtype::Scalar;
use crate::layout::Layout;

/// An argument of an element-wise kernel.
#[derive(Clone)]
pub enum Operand<'a> {
    /// A value for each element.
    View(View<'a>),
    /// One value for all.
    Scalar(Scalar),
}

impl Operand<'_> {
    /// The layouts for a walk: one for each operand that is a view, and last that of the result.
    pub(crate) fn layouts<'a, const N: usize>(
        operands: &'a [Operand<'_>],
        out: Option<&'a View<'_>>,
    ) -> [Option<&'a Layout>; N] {
        let mut layouts = [None; N];
        layouts[N - 1] = out.map(|out| &out.layout);
        for (layout, operand) in layouts.iter_mut().zip(operands) {
            if let Operand::View(view) = operand {
                *layout = Some(&view.layout);
            }
        }
        layouts
    }
}
