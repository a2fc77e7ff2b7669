//! From a [`Kernel`] to launches of the `.cu` files.

use super::Cuda;
use super::arguments::{
    Arguments, Bounds, Elements, FillArguments, IndexArguments, Loops, LossArguments, THREADS,
    UpdateArguments,
};
use super::blas::Blas;
use crate::walk::Walk;
use crate::{
    BackendError, DType, Distribution, Function, Kernel, Operand, Scalar, Update, UpdateRule, View,
};

pub(super) type Queued = Result<(), BackendError>;

/// The name of the kernel that computes in the type that suits `dtype`.
macro_rules! for_dtype {
    ($family:literal, $dtype:expr) => {
        match $dtype {
            DType::F64 => concat!($family, "_f64"),
            DType::F32 | DType::F16 | DType::BF16 => concat!($family, "_f32"),
            DType::Bool | DType::U8 | DType::I64 => concat!($family, "_i64"),
        }
    };
}
pub(super) use for_dtype;

/// The sole right to queue work on a card.
pub(super) struct Queue<'a> {
    pub(super) cuda: &'a Cuda,
    pub(super) blas: &'a mut Blas,
    pub(super) tag: u32,
}

impl Queue<'_> {
    pub(super) fn run(&mut self, kernel: &Kernel<'_>) -> Queued {
        match kernel {
            Kernel::Map { function, operands, compute, out } => {
                self.map(*function, operands, *compute, out)
            }
            Kernel::Reduce { reduction, input, out, indices } => {
                self.reduce(*reduction, input, out.layout.rank(), out, indices.as_ref())
            }
            Kernel::Matmul { left, right, out, accumulate, workspace } => {
                self.matmul([left, right, out], *accumulate, *workspace)
            }
            Kernel::Convolve(convolution) => self.convolve(convolution),
            Kernel::MaxPool { window, input, out, indices } => {
                self.pool(window, input, out, Some(indices))
            }
            Kernel::AvgPool { window, input, out } => self.pool(window, input, out, None),
            Kernel::AvgPoolGrad { window, grad, out } => {
                self.slide(for_dtype!("avg_pool_grad", out.dtype), window, grad, out, None)
            }
            Kernel::Resample(resampling) => self.resample(resampling),
            Kernel::Normalize(step) => self.normalize(step),
            Kernel::Attend(attention) => self.attend(attention),
            Kernel::Gather { dim, table, index, out } => {
                self.follow(for_dtype!("gather", out.dtype), *dim, [table, index, out])
            }
            Kernel::ScatterAdd { dim, table, index, values } => {
                self.follow(for_dtype!("scatter_add", table.dtype), *dim, [table, index, values])
            }
            Kernel::Softmax { log, input, out } => {
                self.softmax(for_dtype!("softmax", out.dtype), *log, [input, input, out])
            }
            Kernel::SoftmaxGrad { log, grad, result, out } => {
                self.softmax(for_dtype!("softmax_grad", out.dtype), *log, [grad, result, out])
            }
            Kernel::NllLoss { log_probs, labels, ignore, out, count } => self.launch(
                "nll_loss",
                [1, 1],
                &self.loss([log_probs, labels, out, count], *ignore),
            ),
            Kernel::NllLossGrad { grad, labels, ignore, count, out } => {
                self.zero(out)?;
                let arguments = self.loss([out, labels, grad, count], *ignore);
                self.launch(
                    "nll_loss_grad",
                    [arguments.rows.count.div_ceil(THREADS), 1],
                    &arguments,
                )
            }
            Kernel::Random { distribution, state, out } => {
                let (contents, parameters) = match *distribution {
                    Distribution::Uniform(low, high) => (0, [low.into(), high.into()]),
                    Distribution::Normal(mean, deviation) => (1, [mean.into(), deviation.into()]),
                    Distribution::Bernoulli(chance) => (2, [chance.into(); 2]),
                    Distribution::Integer(low, high) => (3, [low.into(), high.into()]),
                };
                self.fill(contents, parameters, *state, out)
            }
            Kernel::Arange { start, step, out } => self.fill(
                if out.dtype.is_floating_point() { 4 } else { 5 },
                [*start, *step],
                0,
                out,
            ),
            Kernel::Update(update) => self.update(update),
        }
    }

    pub(super) fn launch(
        &self,
        name: &'static str,
        grid: [u64; 2],
        arguments: &impl Arguments,
    ) -> Queued {
        let gpu = self.cuda.gpu;
        // SAFETY: every address in the arguments comes from the scratch space or from a view, which
        // was checked against its buffer and against this device. Kernels check the indices they read.
        unsafe { gpu.modules.launch(&gpu.context, name, grid, arguments) }
    }

    pub(super) fn elements(&self, view: &View<'_>) -> Elements {
        Elements::new(self.cuda.address(view), view.dtype)
    }

    pub(super) fn zero(&self, out: &View<'_>) -> Queued {
        self.map(Function::Copy, &[Operand::Scalar(0.into())], DType::F32, out)
    }

    fn bounds(&self, table: &View<'_>, dim: usize) -> Bounds {
        let (size, stride) = (table.layout.shape[dim] as u64, table.layout.strides[dim] as u64);
        Bounds { size, stride, tag: self.tag.into(), fault: self.cuda.fault }
    }

    fn follow(
        &self,
        name: &'static str,
        dim: usize,
        [table, index, values]: [&View<'_>; 3],
    ) -> Queued {
        let mut rows = table.layout.clone();
        rows.strides[dim] = 0;
        let arguments = IndexArguments {
            table: self.elements(table),
            index: self.cuda.address(index),
            values: self.elements(values),
            bounds: self.bounds(table, dim),
            loops: Walk::following(
                &values.layout,
                [&rows, &index.layout, &values.layout].map(Some),
            )
            .into(),
        };
        self.launch(name, [arguments.loops.blocks(), 1], &arguments)
    }

    fn loss(&self, [scores, labels, loss, counted]: [&View<'_>; 4], ignored: i64) -> LossArguments {
        LossArguments {
            scores: self.elements(scores),
            labels: self.cuda.address(labels),
            loss: self.elements(loss),
            counted: self.elements(counted),
            ignored,
            classes: self.bounds(scores, labels.layout.rank()),
            rows: Walk::new(&labels.layout.shape, [&scores.layout, &labels.layout].map(Some))
                .into(),
        }
    }

    /// `contents` is the position in `Contents` of `fill.cu`.
    fn fill(&self, contents: u64, parameters: [Scalar; 2], state: u64, out: &View<'_>) -> Queued {
        let loops: Loops<1> = Walk::new(&out.layout.shape, [Some(&out.layout)]).into();
        let (real, whole) = (parameters.map(Scalar::to_f64), parameters.map(Scalar::to_i64));
        let arguments = FillArguments {
            contents,
            real,
            whole,
            state,
            digits: out.dtype.digits().into(),
            out: self.elements(out),
            loops,
        };
        self.launch("fill", [loops.count.div_ceil(THREADS), 1], &arguments)
    }

    fn update(&self, update: &Update<'_>) -> Queued {
        let Update { rule, step_size, weight_decay, shrink, parameter, .. } = update;
        let blank = UpdateArguments::default();
        let rule = match *rule {
            UpdateRule::Descent => blank,
            UpdateRule::Momentum { momentum, nesterov } => {
                UpdateArguments { rule: 1 + u64::from(nesterov), momentum, ..blank }
            }
            UpdateRule::Adam { betas, eps, correction } => {
                UpdateArguments { rule: 3, betas, eps, correction, ..blank }
            }
            UpdateRule::RootOfSquares { shares, eps, momentum } => {
                UpdateArguments { rule: 4, betas: shares, eps, momentum, ..blank }
            }
        };
        let views = update.views();
        let arguments = UpdateArguments {
            step_size: *step_size,
            weight_decay: *weight_decay,
            shrink: *shrink,
            tensors: views.map(|view| view.map(|view| self.elements(view)).unwrap_or_default()),
            loops: Walk::following(
                &parameter.layout,
                views.map(|view| view.map(|view| &view.layout)),
            )
            .into(),
            ..rule
        };
        self.launch(
            for_dtype!("update", parameter.dtype),
            [arguments.loops.blocks(), 1],
            &arguments,
        )
    }
}
