//! Which remedies can be applied to a Python program, and what stands in the way of the others.

use oomph_memory::Card;

use super::change::{
    AllocatorOption, Change, CheckpointPlan, HalfPrecision, OptimizerKind, ProgramChange,
};
use super::survey::{Library, Survey};
use crate::analysis::program::Repair;

/// With more than this share of its arithmetic in 16 bits, a program has its mixed precision.
const MOSTLY_HALF: f64 = 0.5;
/// Part of the path of the holder in which transformers gathers an evaluation's logits.
const GATHERED_LOGITS: &str = "Trainer.evaluation_loop()";

/// A remedy for a program.
#[derive(Debug, Clone)]
pub struct Candidate {
    /// What it would do.
    pub change: Change,
    /// Why it cannot be applied.
    pub obstacle: Option<Obstacle>,
}

/// What keeps a remedy from being applied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    /// The program has it.
    AlreadyUsed,
    /// It runs no backward pass.
    NoTraining,
    /// No optimizer of it has such a form.
    OtherOptimizer,
    /// The environment lacks bitsandbytes.
    NoBitsandbytes,
    /// The statement to change is a library's, or has a form that oomph cannot rewrite.
    NoLine,
    /// Its model has no repeated blocks.
    NoBlocks,
    /// transformers makes no checkpoints in evaluation mode.
    EvaluationMode,
    /// Backward goes through every graph that it records.
    NoIdleGraph,
    /// Nothing shows where its batch size is set.
    NoBatch,
    /// Its batch is 1.
    SmallestBatch,
    /// It leaks under the remedy too.
    StillLeaks,
}

impl Survey {
    /// Each remedy but a smaller batch. `repairs` are those of the program's leaks.
    pub fn candidates(&self, card: &Card, repairs: &[Repair]) -> Vec<Candidate> {
        let half = if card.has_bf16() { HalfPrecision::BF16 } else { HalfPrecision::F16 };
        let plan = CheckpointPlan::Modules { sets: Vec::new(), every: 1 };
        let mut all = vec![
            (Change::NoGrad { lines: Vec::new(), are_shared: false }, self.against_no_grad()),
            (Change::LeanOptimizer(OptimizerKind::Custom), self.against_fusing()),
            (Change::Allocator(AllocatorOption::ExpandableSegments), None),
            (Change::Checkpoints(plan), self.against_checkpoints()),
            (Change::Autocast { half, is_training: self.trains() }, self.against_autocast(half)),
            (Change::OfProgram(ProgramChange::EightBitOptimizer), self.against_eight_bits()),
        ];
        if !repairs.is_empty() {
            let mut writable = repairs.to_vec();
            writable.retain(|repair| repair.statement.is_some() || self.gathers_logits(repair));
            let obstacle = writable.is_empty().then_some(Obstacle::NoLine);
            all.insert(0, (Change::OfProgram(ProgramChange::Release(writable)), obstacle));
        }
        all.into_iter().map(|(change, obstacle)| Candidate { change, obstacle }).collect()
    }

    /// A batch of at most `limit`, with as many accumulated as make up for it, if that can be done.
    pub fn smaller_batch(&self, limit: usize) -> Candidate {
        let from = self.batch_size().unwrap_or(0);
        let obstacle = match from {
            0 => Some(Obstacle::NoBatch),
            1 => Some(Obstacle::SmallestBatch),
            _ => None,
        };
        let limit = limit.max(1);
        if obstacle.is_some() || !self.can_accumulate() {
            return Candidate { change: Change::SmallerArgument { from, to: limit }, obstacle };
        }
        // Equal parts keep each update as it was, which is worth up to twice as many of them.
        let fewest = from.div_ceil(limit);
        let batches =
            (fewest..=2 * fewest).find(|&parts| from.is_multiple_of(parts)).unwrap_or(fewest);
        let has_statistics = self.model.as_ref().is_some_and(|model| model.has_batch_statistics);
        let accumulation = ProgramChange::Accumulation {
            from,
            to: from.div_ceil(batches),
            batches,
            keeps_results: from.is_multiple_of(batches) && !has_statistics,
        };
        Candidate { change: Change::OfProgram(accumulation), obstacle }
    }

    pub(crate) fn gathers_logits(&self, repair: &Repair) -> bool {
        let is_trainers = repair.holder.as_ref().is_some_and(|path| path.contains(GATHERED_LOGITS));
        is_trainers && self.trainer_of(Library::Transformers).is_some()
    }

    fn can_accumulate(&self) -> bool {
        let shows_loss = matches!(&self.backward_passes[..], [Some(only)] if only.loss.is_some());
        let has_own_lines = shows_loss && self.accumulation.is_some();
        self.varies_training() && (self.owner_of_loop().is_some() || has_own_lines)
    }

    fn against_no_grad(&self) -> Option<Obstacle> {
        self.idle_calls.is_empty().then_some(Obstacle::NoIdleGraph)
    }

    fn against_fusing(&self) -> Option<Obstacle> {
        if self.optimizers.is_empty() {
            Some(if self.trains() { Obstacle::OtherOptimizer } else { Obstacle::NoTraining })
        } else if self.optimizers.iter().any(|optimizer| optimizer.can_be_leaner()) {
            None
        } else if self.optimizers.iter().any(|optimizer| optimizer.is_pytorchs) {
            Some(Obstacle::AlreadyUsed)
        } else {
            Some(Obstacle::OtherOptimizer)
        }
    }

    fn against_eight_bits(&self) -> Option<Obstacle> {
        let mut adams = self.optimizers.iter().filter(|each| each.has_eight_bit_twin()).peekable();
        if !self.trains() {
            Some(Obstacle::NoTraining)
        } else if self.optimizers.iter().any(|each| each.made.module.starts_with("bitsandbytes")) {
            Some(Obstacle::AlreadyUsed)
        } else if adams.peek().is_none() {
            Some(Obstacle::OtherOptimizer)
        } else if !adams.any(|adam| adam.made.call.is_some() || self.chooser_of(adam).is_some()) {
            Some(Obstacle::NoLine)
        } else {
            (!self.has_bitsandbytes).then_some(Obstacle::NoBitsandbytes)
        }
    }

    fn against_checkpoints(&self) -> Option<Obstacle> {
        let Some(model) = &self.model else {
            return Some(if self.trains() { Obstacle::NoBlocks } else { Obstacle::NoTraining });
        };
        if !self.trains() {
            Some(Obstacle::NoTraining)
        } else if self.work.is_recomputed {
            Some(Obstacle::AlreadyUsed)
        } else if model.own_switch.is_some() && self.trainer_of(Library::Transformers).is_some() {
            None
        } else if model.own_switch.is_some() && !model.is_in_training_mode {
            Some(Obstacle::EvaluationMode)
        } else if model.own_switch.is_none() && model.blocks.is_empty() {
            Some(Obstacle::NoBlocks)
        } else {
            model.handle.is_none().then_some(Obstacle::NoLine)
        }
    }

    fn against_autocast(&self, half: HalfPrecision) -> Option<Obstacle> {
        if self.work.in_half_precision > MOSTLY_HALF * self.work.operations {
            return Some(Obstacle::AlreadyUsed);
        }
        let has_lines = if self.trainer.is_some() {
            true
        } else if self.trains() {
            let shows_forward = self.backward_passes.iter().all(Option::is_some);
            shows_forward && (half == HalfPrecision::BF16 || self.can_scale())
        } else {
            !self.calls.is_empty()
        };
        (!has_lines).then_some(Obstacle::NoLine)
    }

    /// Whether one `GradScaler` can be written into each backward pass and each update.
    fn can_scale(&self) -> bool {
        let losses = self.backward_passes.iter().map(|backward| {
            let loss = backward.as_ref()?.loss.as_ref()?;
            loss.is_receiver.then_some(&loss.expression.path)
        });
        let updates = self.updates.iter().map(|update| Some(&update.as_ref()?.statement.path));
        let files: Option<Vec<&String>> = losses.chain(updates).collect();
        // Only an optimizer's step takes the scale out of the gradients again.
        !self.updates.is_empty()
            && files.is_some_and(|files| files.iter().all(|&path| path == files[0]))
    }
}
