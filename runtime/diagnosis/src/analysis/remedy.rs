//! What helps, as values. `words` writes each in the reader's language.

use std::cmp::Reverse;

use oomph_memory::{Mark, Role};

use crate::analysis::breakdown::Breakdown;
use crate::analysis::cache_at_failure::{CacheAtFailure, CacheOwner};
use crate::analysis::evidence::{Evidence, MemoryKind, Sign};
use crate::analysis::finding::{Finding, FindingKind};
use crate::analysis::growth::Steps;
use crate::analysis::verdict::Verdict;

/// A part below this share of what is alive is not worth shrinking.
const WORTH_SHRINKING: f64 = 1.0 / 6.0;

/// Something that the user can do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Remedy {
    /// Look for a slip in the shapes of one oversized tensor.
    CheckShapes,
    /// Compute an oversized tensor piece by piece.
    WorkInChunks,
    /// Raise `per_process_memory_fraction`.
    RaiseMemoryFraction,
    /// Switch the allocator to expandable segments.
    ExpandableSegments,
    /// Keep shapes the same from step to step.
    KeepShapesSteady,
    /// Measure other settings of the allocator.
    TuneAllocator,
    /// Let CUDA graphs share their memory.
    ShareGraphPool,
    /// Allocate large tensors on one stream.
    UseOneStream,
    /// End the other processes on the card.
    EndOtherProcesses,
    /// Move to another card.
    ChooseAnotherCard,
    /// Keep another framework in the same process from taking the card.
    RestrainOtherFrameworks,
    /// Find what keeps each step's tensors, and keep numbers instead.
    FindWhatKeepsTensors,
    /// Stop graphs from outliving their step.
    CutGraphsBetweenSteps,
    /// For growth in a loop that may be over batches.
    IfLoopIsOverBatches,
    /// For growth in a loop that may be over layers.
    IfLoopIsOverLayers,
    /// For growth in a loop that may be over tokens.
    IfLoopIsOverTokens,
    /// For a full card with no history: something may be kept from earlier steps.
    IfEarlierStepsRan,
    /// For a full card with no history: the batch may be too large.
    IfFirstStepsFail,
    /// Use autocast, checkpoints or a fused optimizer.
    ShrinkTheStep,
    /// Need less for the tensors of one role.
    Shrink(Role),
    /// Give a container more shared memory.
    EnlargeSharedMemory,
    /// Let the data loader fetch less ahead.
    PrefetchLess,
    /// Open each sample only when it is needed.
    LoadSamplesLazily,
    /// Keep large lists in arrays, which workers share.
    ShareListsWithWorkers,
    /// Use fewer workers, or get more RAM.
    FewerWorkersOrMoreRam,
    /// Give two operands the same shape.
    MatchShapes,
    /// Cap the size of a sample.
    CapSampleSize,
    /// Use an optimizer that needs no temporaries.
    FuseOptimizer,
    /// Compute the loss for a few rows at a time.
    ChunkLoss,
    /// Run backward on each term of the loss as soon as it exists.
    BackwardEachTerm,
    /// Record no graph.
    NoGrad,
    /// Free the gradients right after the step.
    FreeGradients,
    /// Drop a variable's old value before its new one is made.
    DropPreviousValue,
    /// Break a chain of calls into assignments.
    AssignStepwise,
    /// Assign to one variable instead of shadowing it.
    ReuseVariable,
    /// Drop a value after its last use.
    DropAfterUse,
}

impl Remedy {
    /// What saves the memory of a finding.
    pub(crate) fn for_finding(kind: FindingKind) -> Self {
        match kind {
            FindingKind::Broadcast => Self::MatchShapes,
            FindingKind::LargerStep => Self::CapSampleSize,
            FindingKind::OptimizerTemporaries => Self::FuseOptimizer,
            FindingKind::Logits => Self::ChunkLoss,
            FindingKind::SeveralPasses => Self::BackwardEachTerm,
            FindingKind::UnusedGraph => Self::NoGrad,
            FindingKind::PreviousValue => Self::DropPreviousValue,
            FindingKind::OldGradients => Self::FreeGradients,
            FindingKind::Chain => Self::AssignStepwise,
            FindingKind::Shadowed => Self::ReuseVariable,
            FindingKind::Unused => Self::DropAfterUse,
        }
    }

    /// What helps against a verdict, where nothing more is known.
    fn for_verdict(verdict: Verdict) -> &'static [Self] {
        match verdict {
            Verdict::RequestExceedsCard => &[Self::CheckShapes, Self::WorkInChunks],
            Verdict::Limit => &[Self::RaiseMemoryFraction],
            Verdict::Growth => &[Self::FindWhatKeepsTensors, Self::CutGraphsBetweenSteps],
            Verdict::Fragmentation => &[Self::ExpandableSegments, Self::KeepShapesSteady],
            Verdict::OtherProcesses => {
                &[Self::EndOtherProcesses, Self::ChooseAnotherCard, Self::RestrainOtherFrameworks]
            }
            Verdict::LiveTensors => {
                &[Self::IfEarlierStepsRan, Self::IfFirstStepsFail, Self::ShrinkTheStep]
            }
            Verdict::HostMemory => {
                &[Self::LoadSamplesLazily, Self::ShareListsWithWorkers, Self::FewerWorkersOrMoreRam]
            }
            Verdict::NotEnoughInformation => &[],
        }
    }
}

/// The conclusions from which the remedies follow.
pub(crate) struct Situation<'a> {
    pub evidence: &'a Evidence,
    /// The main cause, if a request failed.
    pub verdict: Option<Verdict>,
    pub alive: Option<&'a Breakdown>,
    pub steps: Option<&'a Steps>,
    pub findings: &'a [Finding],
    pub cache: Option<&'a CacheAtFailure>,
}

impl Situation<'_> {
    /// What helps, the likeliest first. The more is known, the more specific that is.
    pub(crate) fn remedies(&self) -> Vec<Remedy> {
        let failure = self.evidence.failure.as_ref();
        if failure.and_then(|failure| failure.sign) == Some(Sign::SharedMemory) {
            return vec![Remedy::EnlargeSharedMemory, Remedy::PrefetchLess];
        }
        let specific = match self.verdict {
            Some(Verdict::Growth) => self.against_growth(),
            None | Some(Verdict::LiveTensors) if self.has_serious_growth() => self.against_growth(),
            None | Some(Verdict::LiveTensors) => self.for_largest_parts(),
            Some(Verdict::Fragmentation) => self.for_cache_owner(),
            Some(Verdict::NotEnoughInformation)
                if self.evidence.source.memory == MemoryKind::Host =>
            {
                Remedy::for_verdict(Verdict::HostMemory).into()
            }
            Some(_) => Vec::new(),
        };
        match self.verdict {
            Some(verdict) if specific.is_empty() => Remedy::for_verdict(verdict).into(),
            _ => specific,
        }
    }

    fn has_serious_growth(&self) -> bool {
        let growth = self.steps.and_then(|steps| steps.growth.as_ref());
        growth.zip(self.alive).is_some_and(|(growth, alive)| growth.is_serious(alive.total_bytes()))
    }

    fn against_growth(&self) -> Vec<Remedy> {
        // A rhythm does not show what the loop goes over.
        if self.steps.is_some_and(|steps| steps.of_loop.is_rhythm()) {
            vec![
                Remedy::IfLoopIsOverBatches,
                Remedy::IfLoopIsOverLayers,
                Remedy::IfLoopIsOverTokens,
            ]
        } else {
            Remedy::for_verdict(Verdict::Growth).into()
        }
    }

    fn for_cache_owner(&self) -> Vec<Remedy> {
        match self.cache.and_then(CacheAtFailure::main_owner) {
            Some((CacheOwner::Graphs, _)) => vec![Remedy::ShareGraphPool],
            Some((CacheOwner::OtherStreams, _)) => vec![Remedy::UseOneStream],
            None => Vec::new(),
        }
    }

    /// What would shrink the largest parts of what was alive, the largest first.
    fn for_largest_parts(&self) -> Vec<Remedy> {
        let Some(alive) = self.alive else { return Vec::new() };
        let roles = [Role::Activation, Role::Gradient, Role::OptimizerState, Role::Parameter];
        let mut parts: Vec<(Remedy, u64)> =
            roles.map(|role| (Remedy::Shrink(role), alive.bytes_of(role))).into();

        let temporaries = self.optimizer_temporaries();
        parts.push((Remedy::FuseOptimizer, temporaries));
        // Nobody can drop tensors of which not even the line is known.
        let other = alive.bytes_of(Role::Other);
        if alive.bytes_without_line() <= other / 2 {
            parts.push((Remedy::Shrink(Role::Other), other.saturating_sub(temporaries)));
        }
        parts.push((Remedy::TuneAllocator, self.reserved_beyond(alive.total_bytes())));

        let least_bytes = (WORTH_SHRINKING * alive.total_bytes() as f64).max(1.0);
        parts.retain(|&(_, bytes)| bytes as f64 >= least_bytes);
        parts.sort_by_key(|&(_, bytes)| Reverse(bytes));
        parts.into_iter().map(|(remedy, _)| remedy).collect()
    }

    fn optimizer_temporaries(&self) -> u64 {
        let mut findings = self.findings.iter();
        let found = findings.find(|finding| finding.kind() == FindingKind::OptimizerTemporaries);
        found.map_or(0, |finding| finding.bytes)
    }

    /// How much more than its tensors a run reserved. After a failure that says nothing, because
    /// the allocator has then emptied its cache.
    fn reserved_beyond(&self, allocated: u64) -> u64 {
        let Some(history) = &self.evidence.history else { return 0 };
        if history.marks.iter().any(|timed| matches!(timed.mark, Mark::Failure(_))) {
            return 0;
        }
        let most_reserved = history.lifetimes.iter().map(|lifetime| lifetime.reserved).max();
        most_reserved.unwrap_or(0).max(history.reserved).saturating_sub(allocated)
    }
}
