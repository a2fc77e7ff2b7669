//! The back end that computes on the host.
//!
//! Products, convolutions and attention share the tiled product in `product`. The other kernels
//! convert runs of elements to the type that they compute in,
//! and leave the vectors to the compiler.

mod attention;
mod convert;
mod curves;
mod elements;
mod host;
mod images;
mod index;
mod map;
mod normalization;
mod number;
mod pool;
mod product;
mod random;
mod reduce;
mod resampling;
mod running_sum;
mod scratch;
mod simd;
mod softmax;
mod sort;
mod sums;
mod threads;
mod update;
mod vector;

use std::sync::{Mutex, PoisonError};

use oomph_memory::{Capped, SegmentSource};

pub use elements::{INTERRUPTED, MUST_FINISH};
pub(crate) use host::kib_field;
pub(crate) use threads::helper_clocks;

use crate::backend::Backend;
use crate::buffer::{Buffer, Transfer};
use crate::dtype::{ComputeType, DType};
use crate::error::BackendError;
use crate::kernel::Kernel;
use crate::kernel::indexing::Indexing;
use crate::unfold::{Product, WriteMode};
use elements::Access;
use host::HostMemory;

#[derive(Default)]
pub(crate) struct Cpu {
    /// Held for every access, since views of one buffer can be used from several threads.
    busy: Mutex<()>,
}

impl Cpu {
    fn access(&self) -> Access<'_> {
        Access::new(self, self.busy.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Backend for Cpu {
    fn segments(&self) -> Box<dyn SegmentSource + Send> {
        // The system would grant more, and then kill the process.
        let capacity = host::available();
        let context_bytes = 0;
        Box::new(Capped::new(Box::new(HostMemory { capacity }), capacity, context_bytes))
    }

    fn launch(&self, kernel: &Kernel<'_>, _: u32) -> Result<(), BackendError> {
        let access = self.access();
        run(&access, kernel)?;
        if access.has_stopped() { Err(BackendError::Interrupted) } else { Ok(()) }
    }
}

impl Transfer for Cpu {
    fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<(), BackendError> {
        self.access().write(buffer, bytes);
        Ok(())
    }

    fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<(), BackendError> {
        self.access().read(buffer, start, bytes);
        Ok(())
    }
}

/// Calls a function that is generic over the type in which `dtype` is computed.
macro_rules! as_number {
    ($dtype:expr, $($function:ident)::+($($argument:expr),*)) => {
        match $dtype.compute_type() {
            ComputeType::F32 => $($function)::+::<f32>($($argument),*),
            ComputeType::F64 => $($function)::+::<f64>($($argument),*),
            ComputeType::I64 => $($function)::+::<i64>($($argument),*),
        }
    };
}

/// Like `as_number`, for a kernel that the runtime gives only floating-point types.
macro_rules! as_real {
    ($dtype:expr, $($function:ident)::+($($argument:expr),*)) => {
        match $dtype {
            DType::F64 => $($function)::+::<f64>($($argument),*),
            _ => $($function)::+::<f32>($($argument),*),
        }
    };
}

fn run(access: &Access<'_>, kernel: &Kernel<'_>) -> Result<(), BackendError> {
    match kernel {
        Kernel::Map { function, operands, compute, out } => {
            as_number!(compute, map::map(access, *function, operands, out));
        }
        Kernel::Reduce { reduction, input, out, indices } => {
            let indices = indices.as_ref();
            as_number!(input.dtype, reduce::reduce(access, *reduction, input, out, indices));
        }
        Kernel::Matmul { left, right, out, accumulate, .. } => {
            product::matmul(access, Product { left, right, out }, WriteMode::add_if(*accumulate));
        }
        Kernel::Convolve(convolution) => product::convolve(access, convolution),
        Kernel::MaxPool { window, input, out, indices } => {
            as_real!(input.dtype, pool::max_pool(access, window, input, out, indices));
        }
        Kernel::AvgPool { window, input, out } => pool::avg_pool(access, window, input, out),
        Kernel::AvgPoolGrad { window, grad, out } => pool::avg_pool_grad(access, window, grad, out),
        Kernel::Resample(resampling) => resampling::resample(access, resampling),
        Kernel::Normalize(step) => as_real!(step.compute, normalization::normalize(access, step)),
        Kernel::Attend(attention) => {
            as_real!(attention.query.dtype, attention::attend(access, attention));
        }
        Kernel::Gather { dim, table, index, from_end, out } => {
            let indexing = Indexing { dim: *dim, table, index, from_end: *from_end, values: out };
            as_number!(out.dtype, index::gather(access, &indexing))?;
        }
        Kernel::ScatterAdd { dim, table, index, from_end, values } => {
            let indexing = Indexing { dim: *dim, table, index, from_end: *from_end, values };
            as_real!(table.dtype, index::scatter_add(access, &indexing))?;
        }
        Kernel::Scatter { dim, table, index, values } => {
            let indexing = Indexing { dim: *dim, table, index, from_end: false, values };
            as_number!(table.dtype, index::scatter(access, &indexing))?;
        }
        Kernel::Sort { descending, input, indices } => {
            as_number!(input.dtype, sort::sort(access, *descending, input, indices));
        }
        Kernel::RunningSum { reversed, input, out } => {
            let widest = out.dtype.widest_of_its_kind();
            as_number!(widest, running_sum::running_sum(access, *reversed, input, out));
        }
        Kernel::Softmax { log, input, out } => {
            as_real!(out.dtype, softmax::softmax(access, *log, input, out));
        }
        Kernel::SoftmaxGrad { log, grad, result, out } => {
            as_real!(out.dtype, softmax::softmax_grad(access, *log, grad, result, out));
        }
        Kernel::NllLoss { log_probs, labels, ignore, out, count } => {
            index::nll_loss(access, log_probs, labels, *ignore, out, count)?;
        }
        Kernel::NllLossGrad { grad, labels, ignore, count, out } => {
            index::nll_loss_grad(access, grad, labels, *ignore, count, out)?;
        }
        Kernel::Random { distribution, state, out } => {
            random::random(access, *distribution, *state, out);
        }
        Kernel::Arange { start, step, out } => random::arange(access, *start, *step, out),
        Kernel::Update(update) => {
            as_number!(update.parameter.dtype, update::update(access, update))
        }
    }
    Ok(())
}
