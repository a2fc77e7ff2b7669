//! What `oomph fit` needs to run another framework's graph as a job. It is no public surface.

use std::ops::RangeInclusive;
use std::sync::Arc;

use oomph_diagnosis::{Advice, Trial};
pub use oomph_diagnosis::{
    AllocatorOption, Change, HalfPrecision, Language, ModelChange, ModelTask, OptimizerKind,
    Section,
};
use oomph_kernels::DType;
use oomph_memory::{Ledger, Role, Site};

use super::advise::{advise_in, best_checkpoints};
use super::job::{Job, Setup};
pub use super::remedies::model_changes;
use super::search::Search;
use crate::context;
use crate::device::Device;
use crate::error::{Error, ErrorKind};
use crate::nn::{self, ModuleKind};
pub use crate::ops::MemoryOnlyOp;
use crate::tensor::Tensor;

/// A job whose argument is a size, such as its batch.
pub struct ImportedJob<'a> {
    /// Runs it on the current device.
    pub code: &'a dyn Fn(usize),
    /// The changes that every run has.
    pub standing: &'a [Change],
}

impl ImportedJob<'_> {
    fn job(&self) -> Job<'_> {
        Job::new(self.code).always_under(self.standing)
    }

    /// One run on the current card, or if that fails on one with no limit.
    pub fn measure(&self, size: usize) -> Result<Trial, Error> {
        Ok(self.job().measure(Setup::new(size))?.trial)
    }

    /// The largest of the `allowed` sizes that fits, or 0. It agrees with the run of `size`.
    pub fn largest(&self, size: usize, allowed: RangeInclusive<usize>) -> Result<usize, Error> {
        let job = self.job().taking(allowed);
        let known = job.run(Setup::new(size))?;
        Ok(Search::new(&job).agreeing_with(&known)?.max())
    }

    /// The `chosen` remedies, or else those of [`crate::advise`], in PyTorch's terms. A fixed size
    /// has no `allowed` others.
    pub fn remedies(
        &self,
        size: usize,
        allowed: Option<RangeInclusive<usize>>,
        chosen: Option<&[Change]>,
    ) -> Result<Advice, Error> {
        let job = self.job().taking(allowed.unwrap_or(size..=size));
        advise_in(Language::Python, job, size, chosen)
    }

    /// The checkpoints that advice would place.
    pub fn best_checkpoints(&self, size: usize) -> Result<Change, Error> {
        best_checkpoints(Language::Python, self.job(), size)
    }
}

/// The current device's history, in the format of PyTorch's snapshots.
pub fn snapshot() -> Vec<u8> {
    let device = Device::current();
    let (recording, _) = device.memory().inspect(Ledger::recording);
    recording.to_pickle(&device.allocator())
}

/// Ends a job that cannot go on with its argument.
pub fn refuse(problem: String) -> ! {
    Error::new(ErrorKind::InvalidInput, problem).raise()
}

/// Books what `body` allocates to a line of the imported program, or to none.
pub fn at_line<T>(site: Option<Site>, body: impl FnOnce() -> T) -> T {
    let _fixed = context::set(|context| &mut context.is_site_fixed, true);
    let _site = context::set(|context| &mut context.site, site);
    body()
}

/// Runs `body` as a call of the module at `path`, which a remedy may checkpoint.
pub fn in_module<T>(path: &Arc<str>, is_sequential: bool, body: impl FnOnce() -> T) -> T {
    let kind = if is_sequential { ModuleKind::Sequential } else { ModuleKind::Custom };
    nn::call_module(path.clone(), kind, body)
}

/// A parameter, buffer or constant of the module at `path`.
pub fn weight(path: &Arc<str>, shape: &[usize], dtype: DType) -> Tensor {
    let _module = context::set(|context| &mut context.module, Some(path.clone()));
    let weight = MemoryOnlyOp::new("weight", shape, dtype).run(&[]);
    weight.set_role(Role::Parameter);
    weight
}

/// Whether results can have other types than the program recorded.
pub fn is_autocast_on() -> bool {
    context::is_mixed_precision()
}

/// `a + alpha * b`, with no temporary.
pub fn add_scaled(a: &Tensor, b: &Tensor, alpha: f64) -> Tensor {
    a.add_scaled(b, alpha)
}
