//! Each remedy in the reader's language, and what would be no help.

use oomph_memory::Role;

use crate::analysis::evidence::Language;
use crate::analysis::remedy::{Measure, Remedy};
use crate::render::document::{Document, Table};

/// How to record a snapshot in PyTorch.
pub(crate) const RECORD_A_SNAPSHOT: &str = r#"    torch.cuda.memory._record_memory_history(max_entries=100_000)
    try:
        main()  # your program
    finally:
        torch.cuda.memory._dump_snapshot("snapshot.pickle")"#;

/// `:advise` is never offered bare, since it needs a job.
pub(crate) const ADVISE_ON_A_JOB: &str = "With a `fn job(n: usize)` that makes its own model and runs the step, `:advise job(32)` measures what each remedy saves.";

/// The commands to which reports point, as their reader types them.
pub(crate) struct Commands {
    pub who: &'static str,
    pub why: &'static str,
}

/// The commands of a Rust cell, or the magics of IPython.
pub(crate) fn commands(language: Language) -> Commands {
    match language {
        Language::Rust => Commands { who: ":who", why: ":why" },
        Language::Python => Commands { who: "%who_holds", why: "%why" },
    }
}

/// What to do, in a sentence or two.
pub(crate) fn advice(remedy: Remedy, language: Language) -> &'static str {
    match language {
        Language::Rust => in_rust(remedy).unwrap_or_else(|| in_python(remedy)),
        Language::Python => in_python(remedy),
    }
}

/// The wording for cells, where it is not that for PyTorch. A cell can measure, so its advice is
/// often the command that does.
fn in_rust(remedy: Remedy) -> Option<&'static str> {
    let advice = match remedy {
        Remedy::CheckShapes => {
            "If it is meant, work in chunks. With a `fn job(n: usize)` that makes its own model and runs the step, `:fit job` finds the largest `n` that runs."
        }
        Remedy::RaiseMemoryFraction => {
            "`:allocator per_process_memory_fraction:1.0` lifts the limit."
        }
        Remedy::ExpandableSegments => {
            "`:allocator expandable_segments:True` lets segments grow and shrink by pages. Set it before the tensors are made."
        }
        Remedy::EndOtherProcesses => {
            "`nvidia-smi` or `top` lists the processes. End one, or choose another device."
        }
        Remedy::FindWhatKeepsTensors | Remedy::IfLoopIsOverBatches => {
            "`:leak_check { one step }` says what keeps it, and how."
        }
        Remedy::ShrinkTheStep => {
            "With a `fn job(n: usize)` that makes its own model and runs the step, `:advise job(32)` measures each remedy, and `:fit job` finds the largest `n`."
        }
        Remedy::FuseOptimizer => {
            "An optimizer with `.fused(true)` needs none. In one of your own, update in place."
        }
        Remedy::NoGrad => "Run that code under `no_grad(|| …)`.",
        Remedy::DropPreviousValue => "Drop it first, or declare it inside the loop.",
        Remedy::ReplacePartByPart => {
            "Replace it layer by layer: take it as `&mut`, and assign each new part over the old one."
        }
        Remedy::FillOneTensor => {
            "Make the whole tensor first and `copy_` each part into a `narrow` of it, or move the parts away with `.cpu()` and join them there."
        }
        Remedy::AssignStepwise => "Assign one operation at a time: `x = f(&x);`.",
        Remedy::ReuseVariable => "Write `let mut x` once, and then `x = f(&x);`.",
        Remedy::DropAfterUse => "Bind it to a variable, and `drop` that once you are done.",
        _ => return None,
    };
    Some(advice)
}

fn in_python(remedy: Remedy) -> &'static str {
    match remedy {
        Remedy::CheckShapes => {
            "Print the shapes at the failing line. Look for a broadcast such as [n, 1] with [n], or for one huge sample."
        }
        Remedy::WorkInChunks => {
            "If the size is meant, work in chunks. For attention, use scaled_dot_product_attention."
        }
        Remedy::RaiseMemoryFraction => {
            "Raise or remove set_per_process_memory_fraction, which may also be in PYTORCH_CUDA_ALLOC_CONF."
        }
        Remedy::ExpandableSegments => {
            "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True before Python starts."
        }
        Remedy::KeepShapesSteady => {
            "Keep shapes the same from step to step, or run the largest batch first."
        }
        Remedy::TuneAllocator => {
            "The cache: `oomph replay SNAPSHOT --search` measures what allocator settings would save."
        }
        Remedy::ShareGraphPool => {
            "Capture fewer graphs, share one pool among them, or delete those that you are done with."
        }
        Remedy::UseOneStream => {
            "Allocate large tensors on one stream, since each stream has a cache of its own."
        }
        Remedy::EndOtherProcesses => {
            "Run nvidia-smi, and end what you do not need, such as old notebook kernels."
        }
        Remedy::ChooseAnotherCard => "Choose another card with CUDA_VISIBLE_DEVICES.",
        Remedy::RestrainOtherFrameworks => {
            "If this process also uses TensorFlow or JAX, keep it from taking the card at its start."
        }
        Remedy::FindWhatKeepsTensors => {
            "Find what keeps these tensors, such as a list or a running sum. Keep loss.item() or x.detach().cpu()."
        }
        Remedy::CutGraphsBetweenSteps => {
            "Evaluate under torch.no_grad(), and detach a state that is carried from step to step."
        }
        Remedy::IfLoopIsOverBatches => {
            "If the loop is over batches, run it under torch.no_grad(), and keep x.item() or x.cpu()."
        }
        Remedy::IfLoopIsOverLayers => {
            "If it is over layers, these are activations: use a smaller batch, or torch.utils.checkpoint."
        }
        Remedy::IfLoopIsOverTokens => {
            "If it is over tokens, this is their cache: generate fewer at once. If it builds a model, all is well."
        }
        Remedy::IfEarlierStepsRan => {
            "If earlier steps ran, something is kept: store .item() or .cpu() of a result, and use torch.no_grad() where you need no gradient."
        }
        Remedy::IfFirstStepsFail => {
            "If the first steps fail, use a smaller batch, a smaller input, or half precision."
        }
        Remedy::ShrinkTheStep => {
            "If this is training, mixed precision and checkpointing shrink the activations, and foreach=False an optimizer's step."
        }
        Remedy::Shrink(Role::Activation) => {
            "Activations: a smaller batch, torch.utils.checkpoint or torch.autocast. To evaluate, torch.no_grad()."
        }
        Remedy::Shrink(Role::Gradient) => {
            "Backward: a smaller batch if its tensors follow the batch, or freeze layers if they are the weights'."
        }
        Remedy::Shrink(Role::OptimizerState) => {
            "Optimizer state: an optimizer with less of it, such as SGD or an 8-bit Adam, or freeze layers."
        }
        Remedy::Shrink(Role::Parameter) => {
            "Parameters: bfloat16 or quantized weights, and no second copy of the model."
        }
        Remedy::Shrink(_) => {
            "Other tensors: del each one after its last use, or work on it in chunks."
        }
        Remedy::ShrinkInference => {
            "For one pass through the model: a smaller batch, shorter inputs, or half precision."
        }
        Remedy::IfInferenceIsOverBatches => {
            "If the loop is over batches, keep x.item() or x.cpu()."
        }
        Remedy::DoLessAtOnce => "Use a smaller batch, a smaller input, or a smaller model.",
        Remedy::FindWrongSize => {
            "Print the shapes of the inputs at the failure. Look for a size that is negative, or that nothing has set."
        }
        Remedy::FreeTheCard => "End other processes that use this GPU.",
        Remedy::GetMoreRam => {
            "Raise the memory limit of the job or the container, or use a machine with more RAM."
        }
        Remedy::FromTable(sentence) => sentence,
        Remedy::LoadSamplesLazily => {
            "Keep paths in the data set, and open each file in __getitem__."
        }
        Remedy::ShareListsWithWorkers => {
            "Keep large lists in a NumPy array, since each worker ends up with a copy of a Python list."
        }
        Remedy::FewerWorkersOrMoreRam => {
            "Lower num_workers, or raise the memory limit of the job or the container."
        }
        Remedy::MatchShapes => {
            "If that is a slip, give both the same shape with `squeeze` or `view`. If not, work in chunks."
        }
        Remedy::CapSampleSize => "Look for an outlier in the data, and cap the size of a sample.",
        Remedy::FuseOptimizer => {
            "The optimizer's temporaries: fused=True for Adam, AdamW and SGD, or foreach=False for any optimizer."
        }
        Remedy::ChunkLoss => {
            "Compute the last layer and the loss for a chunk of rows at a time, each in a `checkpoint`."
        }
        Remedy::BackwardEachTerm => {
            "Call backward on each term of the loss as soon as it exists, or put each pass into a `checkpoint`. One that needs no gradient belongs under `no_grad`."
        }
        Remedy::NoGrad => "Run that code under `with torch.no_grad():`.",
        Remedy::FreeGradients => "Call `zero_grad()` right after `step()`.",
        Remedy::DropPreviousValue => "`del` it before the new one is made.",
        Remedy::ReplacePartByPart => {
            "Replace it layer by layer, as in `cache[i] = new`, so that each old part is freed at once."
        }
        Remedy::FillOneTensor => {
            "Make the whole tensor first and assign each part to a slice of it, or move the parts away with .cpu() and join them there."
        }
        Remedy::AssignStepwise | Remedy::ReuseVariable => {
            "Assign one operation at a time: `x = f(x)`."
        }
        Remedy::DropAfterUse => "`del` it once you are done.",
    }
}

/// What is in vain against every cause, unless a remedy says otherwise.
const EMPTYING_THE_CACHE: (&str, &[Measure]) =
    ("`torch.cuda.empty_cache()`, which frees no live tensor.", &[Measure::EmptyCache]);

/// What PyTorch users often try where this remedy is the one that helps: the words, and each
/// measure that they name.
fn in_vain(remedy: Remedy) -> (&'static str, &'static [Measure]) {
    use Measure::{AllocatorSettings, AnotherCard, EmptyCache, EndingProcesses, SmallerBatch};
    match remedy {
        Remedy::LoadSamplesLazily => ("a larger GPU.", &[AnotherCard]),
        Remedy::CheckShapes => (
            "`torch.cuda.empty_cache()`, or any allocator setting.",
            &[EmptyCache, AllocatorSettings],
        ),
        Remedy::RaiseMemoryFraction => (
            "`torch.cuda.empty_cache()`, or ending other processes.",
            &[EmptyCache, EndingProcesses],
        ),
        Remedy::ExpandableSegments => (
            "`torch.cuda.empty_cache()` at the failure. PyTorch has tried that, and live tensors pin these pieces.",
            &[EmptyCache],
        ),
        Remedy::ShareGraphPool | Remedy::UseOneStream => {
            ("`torch.cuda.empty_cache()`, which PyTorch has tried.", &[EmptyCache])
        }
        Remedy::EndOtherProcesses => (
            "`torch.cuda.empty_cache()` in this process, or any allocator setting.",
            &[EmptyCache, AllocatorSettings],
        ),
        Remedy::FindWhatKeepsTensors => (
            "a smaller batch or a larger card, which only put the failure off, or `torch.cuda.empty_cache()`.",
            &[SmallerBatch, AnotherCard, EmptyCache],
        ),
        _ => EMPTYING_THE_CACHE,
    }
}

/// What is no help beside these remedies. It never names a measure that one of them involves.
fn no_help(remedies: &[Remedy]) -> Option<&'static str> {
    let is_advised = |&measure: &Measure| remedies.iter().any(|remedy| remedy.involves(measure));
    let mut candidates = [in_vain(*remedies.first()?), EMPTYING_THE_CACHE].into_iter();
    candidates.find(|(_, measures)| !measures.iter().any(is_advised)).map(|(words, _)| words)
}

/// The table of what helps.
pub(crate) fn table(remedies: &[Remedy], language: Language) -> Table {
    let mut table = Table::new(&["What helps"]);
    for &remedy in remedies {
        table.row([advice(remedy, language).to_owned()]);
    }
    table
}

/// Adds the table of what helps, and a sentence on what does not. That is about `torch.cuda`.
pub(crate) fn add_remedies(
    document: Document,
    remedies: &[Remedy],
    language: Language,
) -> Document {
    let document = document.table(table(remedies, language));
    match no_help(remedies) {
        Some(words) => document.paragraph(format!("No help: {words}")),
        None => document,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::verdict::Verdict;

    #[test]
    fn code_that_records_no_graph_is_told_nothing_about_graphs() {
        let by_verdict = [Verdict::Growth, Verdict::LiveTensors].map(Remedy::for_verdict).concat();
        let by_history = [
            Remedy::IfLoopIsOverBatches,
            Remedy::IfLoopIsOverLayers,
            Remedy::Shrink(Role::Activation),
        ];
        for remedy in by_verdict.into_iter().chain(by_history).filter_map(Remedy::without_graph) {
            let words = advice(remedy, Language::Python);
            assert!(!words.contains("no_grad") && !words.contains("checkpoint"), "{words}");
        }
    }

    #[test]
    fn a_measure_that_a_further_remedy_takes_is_not_called_no_help() {
        let alone = no_help(&[Remedy::EndOtherProcesses]).unwrap();
        let with_cache = no_help(&[Remedy::EndOtherProcesses, Remedy::ExpandableSegments]).unwrap();
        assert!(alone.contains("allocator setting") && !with_cache.contains("allocator setting"));
    }
}
