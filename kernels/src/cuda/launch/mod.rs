//! From a [`Kernel`] to launches of the `.cu` files.

mod attention;
mod convolution;
mod fill;
mod images;
mod index;
mod map;
mod order;
mod product;
mod rows;
mod update;

use super::families::{GATHER, SCATTER, SCATTER_ADD};
use super::queue::{Queue, Queued};
use crate::kernel::Kernel;
use crate::kernel::indexing::Indexing;
use crate::unfold::{Product, WriteMode};
use index::LossTensors;

pub(super) fn run(queue: &mut Queue<'_>, kernel: &Kernel<'_>) -> Queued {
    match kernel {
        Kernel::Map { function, operands, compute, out } => {
            map::map(queue, *function, operands, *compute, out)
        }
        Kernel::Reduce { reduction, input, out, indices } => {
            rows::reduce(queue, *reduction, input, out.layout.rank(), out, indices.as_ref())
        }
        Kernel::Matmul { left, right, out, accumulate, workspace } => {
            let mode = WriteMode::add_if(*accumulate);
            product::matmul(queue, Product { left, right, out }, mode, *workspace)
        }
        Kernel::Convolve(pass) => convolution::convolve(queue, pass),
        Kernel::MaxPool { window, input, out, indices } => {
            images::max_pool(queue, window, input, out, indices)
        }
        Kernel::AvgPool { window, input, out } => images::avg_pool(queue, window, input, out),
        Kernel::AvgPoolGrad { window, grad, out } => {
            images::avg_pool_grad(queue, window, grad, out)
        }
        Kernel::Resample(resampling) => images::resample(queue, resampling),
        Kernel::Normalize(step) => rows::normalize(queue, step),
        Kernel::Attend(attention) => attention::attend(queue, attention),
        Kernel::Gather { dim, table, index, from_end, out } => {
            let indexing = Indexing { dim: *dim, table, index, from_end: *from_end, values: out };
            index::follow(queue, GATHER, out.dtype, &indexing)
        }
        Kernel::ScatterAdd { dim, table, index, from_end, values } => {
            let indexing = Indexing { dim: *dim, table, index, from_end: *from_end, values };
            index::follow(queue, SCATTER_ADD, table.dtype, &indexing)
        }
        Kernel::Scatter { dim, table, index, values } => {
            let indexing = Indexing { dim: *dim, table, index, from_end: false, values };
            index::follow(queue, SCATTER, table.dtype, &indexing)
        }
        Kernel::Sort { descending, input, indices } => {
            order::sort(queue, *descending, input, indices)
        }
        Kernel::RunningSum { reversed, input, out } => {
            order::running_sum(queue, *reversed, input, out)
        }
        Kernel::Softmax { log, input, out } => rows::softmax(queue, *log, input, out),
        Kernel::SoftmaxGrad { log, grad, result, out } => {
            rows::softmax_grad(queue, *log, grad, result, out)
        }
        Kernel::NllLoss { log_probs, labels, ignore, out, count } => {
            let tensors = LossTensors { scores: log_probs, labels, loss: out, count };
            index::nll_loss(queue, &tensors, *ignore)
        }
        Kernel::NllLossGrad { grad, labels, ignore, count, out } => {
            let tensors = LossTensors { scores: out, labels, loss: grad, count };
            index::nll_loss_grad(queue, &tensors, *ignore)
        }
        Kernel::Random { distribution, state, out } => {
            fill::random(queue, *distribution, *state, out)
        }
        Kernel::Arange { start, step, out } => fill::arange(queue, *start, *step, out),
        Kernel::Update(update) => update::update(queue, update),
    }
}
