//! The back end that computes on the host.

mod attention;
mod curves;
mod elements;
mod host;
mod index;
mod map;
mod normalization;
mod number;
mod pool;
mod product;
mod random;
mod reduce;
mod resampling;
mod simd;
mod softmax;
mod sums;
mod threads;
mod update;
mod vector;

use std::sync::Mutex;

use oomph_memory::{Capped, SegmentSource};

use crate::{Backend, BackendError, Buffer, DType, Kernel};
use elements::Access;
pub(crate) use host::field;
pub(crate) use threads::helper_clocks;

/// Elements are converted and computed in runs of this many, which stay in the first-level cache.
const RUN: usize = 512;

#[derive(Default)]
pub(crate) struct Cpu {
    /// Held for every access, since views of one buffer can be used from several threads.
    busy: Mutex<()>,
}

/// Calls a function that is generic over the number type in which `dtype` is computed.
macro_rules! computed_as {
    ($dtype:expr, $($function:ident)::+($($argument:expr),*)) => {
        match $dtype {
            DType::F64 => $($function)::+::<f64>($($argument),*),
            DType::F32 | DType::F16 | DType::BF16 => $($function)::+::<f32>($($argument),*),
            DType::Bool | DType::U8 | DType::I64 => $($function)::+::<i64>($($argument),*),
        }
    };
}

impl Backend for Cpu {
    fn segments(&self) -> Box<dyn SegmentSource + Send> {
        // The system would grant more, and then kill the process.
        let available = host::available();
        Box::new(Capped::new(Box::new(host::HostMemory { capacity: available }), available, 0))
    }

    fn launch(&self, kernel: &Kernel<'_>, _: u32) -> Result<(), BackendError> {
        let access = &Access::new(self);
        match kernel {
            Kernel::Map { function, operands, compute, out } => {
                computed_as!(compute, map::map(access, *function, operands, out));
            }
            Kernel::Reduce { reduction, input, out, indices } => {
                computed_as!(
                    input.dtype,
                    reduce::reduce(access, *reduction, input, out, indices.as_ref())
                );
            }
            Kernel::Matmul { left, right, out, accumulate, .. } => {
                product::matmul(access, left, right, out, *accumulate);
            }
            Kernel::Convolve(convolution) => product::convolve(access, convolution),
            Kernel::MaxPool { window, input, out, indices } => {
                computed_as!(input.dtype, pool::max_pool(access, window, input, out, indices));
            }
            Kernel::AvgPool { window, input, out } => pool::avg_pool(access, window, input, out),
            Kernel::AvgPoolGrad { window, grad, out } => {
                pool::avg_pool_grad(access, window, grad, out);
            }
            Kernel::Resample(resampling) => resampling::resample(access, resampling),
            Kernel::Normalize(step) => {
                computed_as!(step.compute, normalization::normalize(access, step))
            }
            Kernel::Attend(attention) => attention::attend(access, attention),
            Kernel::Gather { dim, table, index, out } => {
                computed_as!(out.dtype, index::gather(access, *dim, table, index, out))?;
            }
            Kernel::ScatterAdd { dim, table, index, values } => {
                computed_as!(table.dtype, index::scatter_add(access, *dim, table, index, values))?;
            }
            Kernel::Softmax { log, input, out } => {
                computed_as!(out.dtype, softmax::softmax(access, *log, input, out))
            }
            Kernel::SoftmaxGrad { log, grad, result, out } => {
                computed_as!(out.dtype, softmax::softmax_grad(access, *log, grad, result, out));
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
            Kernel::Update(update) => {
                computed_as!(update.parameter.dtype, update::update(access, update))
            }
            Kernel::Arange { start, step, out } => random::arange(access, *start, *step, out),
        }
        if access.has_stopped() { Err(BackendError::Interrupted) } else { Ok(()) }
    }

    fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<(), BackendError> {
        Access::new(self).write(buffer, bytes);
        Ok(())
    }

    fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<(), BackendError> {
        Access::new(self).read(buffer, start, bytes);
        Ok(())
    }
}
