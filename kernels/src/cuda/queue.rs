//! The right to queue work on a card, and the arguments that several kernels make of views.

use super::arguments::{self, Address, Bundles, Elements, FaultAddress, Loops};
use super::blas::Blas;
use super::bundles::Start;
use super::families::Family;
use super::gpu::Gpu;
use super::modules::Grid;
use crate::buffer::{Transfer, View};
use crate::dtype::{DType, Scalar};
use crate::error::BackendError;
use crate::kernel::Operand;
use crate::layout::Layout;
use crate::walk::Walk;

/// Whether work could be queued. Its own failures surface at a later wait.
pub(super) type Queued = Result<(), BackendError>;

/// The sole right to queue work on a card, for the launches of one [`crate::kernel::Kernel`].
pub(super) struct Queue<'a> {
    pub(super) gpu: &'a Gpu,
    pub(super) blas: &'a mut Blas,
    /// The back end that all buffers have to belong to.
    pub(super) owner: &'a dyn Transfer,
    pub(super) fault: FaultAddress,
    /// What a fault names the kernel by.
    pub(super) tag: u32,
}

impl Queue<'_> {
    /// Launches the kernel of a family that suits elements of `dtype`.
    pub(super) fn launch<A>(
        &self,
        family: Family<A>,
        dtype: DType,
        grid: Grid,
        arguments: &A,
    ) -> Queued {
        let Gpu { modules, context, .. } = self.gpu;
        // SAFETY: every address in the arguments comes from the scratch space or from a view, which
        // was checked against its buffer and against this device.
        // Kernels check the indices they read.
        unsafe { modules.launch(context, family, dtype.compute_type(), grid, arguments) }
    }

    pub(super) fn address(&self, view: &View<'_>) -> Address {
        view.address_on(self.owner)
    }

    pub(super) fn elements(&self, view: &View<'_>) -> Elements {
        Elements::new(self.address(view), view.dtype)
    }

    pub(super) fn start(&self, view: &View<'_>) -> Start {
        Some((self.address(view), view.dtype))
    }

    /// The starts of the operands that are views, and last that of the result.
    pub(super) fn starts<const N: usize>(
        &self,
        operands: &[Operand<'_>],
        out: Option<&View<'_>>,
    ) -> [Start; N] {
        std::array::from_fn(|position| match operands.get(position) {
            Some(Operand::View(view)) => self.start(view),
            _ if position == N - 1 => out.and_then(|out| self.start(out)),
            _ => None,
        })
    }

    /// The bundles of an element-wise kernel, in the order in which the result lies in memory.
    pub(super) fn bundles<const N: usize>(
        &self,
        operands: &[Operand<'_>],
        out: &View<'_>,
        compute: DType,
    ) -> Bundles<N> {
        let loops = Walk::following(&out.layout, Operand::layouts(operands, Some(out))).into();
        Bundles::new(&loops, &Loops::default(), self.starts(operands, Some(out)), compute)
    }

    /// The operands of an element-wise kernel. Those that are missing are the number 0.
    pub(super) fn operands<const N: usize>(
        &self,
        operands: &[Operand<'_>],
    ) -> [arguments::Operand; N] {
        let blank = arguments::Operand::default();
        std::array::from_fn(|position| match operands.get(position) {
            Some(Operand::Scalar(value)) => number(*value),
            Some(Operand::View(view)) => {
                arguments::Operand { elements: self.elements(view), ..blank }
            }
            None => blank,
        })
    }
}

pub(super) fn number(value: impl Into<Scalar>) -> arguments::Operand {
    let value = value.into();
    arguments::Operand {
        elements: Elements::default(),
        real: value.to_f64(),
        whole: value.to_i64(),
    }
}

/// Loops over one layout, in row-major order.
pub(super) fn loops_over(layout: &Layout) -> Loops<1> {
    Walk::new(&layout.shape, [Some(layout)]).into()
}
