//! Who keeps a Python program's memory, and the line that stops it.

use oomph_memory::Site;
use oomph_memory::units::{counted, format_size, grouped};

use crate::analysis::growth::Growth;
use crate::analysis::leak::LeakCause;
use crate::analysis::leak_kind::LeakKind;
use crate::analysis::program::fix::{self, Keep};
use crate::analysis::program::outlook::Rise;
use crate::analysis::program::{LoopOver, ProgramEvidence, Repair, Store, WorkerCopies};
use crate::render::document::Document;
use crate::words::holder::Holder;
use crate::words::lines::place;

/// Parts of the paths of holders that no statement of the user's fills, each with what to do.
const SPECIAL_HOLDERS: [(&str, &str); 3] = [
    (
        "<uncollected",
        "That is a cycle of references, which only Python's collector frees. Break the cycle, or call `gc.collect()` after each step.",
    ),
    (
        "Trainer.evaluation_loop()",
        "`Trainer` gathers all logits on the card for `compute_metrics`. Reduce them with `preprocess_logits_for_metrics`, or set `eval_accumulation_steps` to move them to the host.",
    ),
    (
        "traceback",
        "An exception keeps the variables of every function that it went through. Keep `str(error)` instead.",
    ),
];

const AGAINST_COPYING: &str = "Python writes to each object that it reads, to count its references, so a forked worker ends up with its own copy. Keep the elements in one NumPy array or tensor instead, such as `np.array(paths)`.";

/// Something that leaks.
#[derive(Debug, Clone, serde::Serialize)]
pub(super) struct ProgramCause {
    #[serde(flatten)]
    cause: LeakCause,
    /// The statement as it should be, where oomph can write it.
    fix: Option<String>,
    /// If it leaks in a loader's workers, how many of those there are.
    #[serde(skip_serializing_if = "Option::is_none")]
    workers: Option<u64>,
    /// What those have copied, if that is all that they do.
    #[serde(skip)]
    copies: Option<WorkerCopies>,
    /// The statement as it is, if the fix takes its place.
    #[serde(skip)]
    replaced: Option<String>,
    #[serde(skip)]
    keep: Option<Keep>,
    #[serde(skip)]
    over: LoopOver,
    #[serde(skip)]
    trains: bool,
}

/// What a step of a loop is called.
pub(super) fn step_noun(over: LoopOver) -> &'static str {
    match over {
        LoopOver::Batches | LoopOver::Updates | LoopOver::Calls => "step",
        LoopOver::Tokens => "token",
        LoopOver::Epochs => "epoch",
    }
}

/// Such as "a step" or "an epoch".
pub(super) fn one_step(over: LoopOver) -> String {
    let article = if over == LoopOver::Epochs { "an" } else { "a" };
    format!("{article} {}", step_noun(over))
}

impl ProgramCause {
    pub fn all_of(rise: &Rise, evidence: &ProgramEvidence) -> Vec<Self> {
        let explain = |cause: &LeakCause| Self {
            workers: rise.workers,
            ..Self::new(cause.clone(), rise.over, rise.trains, evidence)
        };
        let mut all: Vec<Self> = rise.causes.iter().map(explain).collect();
        // The parts of one such holder have one remedy.
        all.dedup_by(|later, first| {
            first.advice_for_holder().is_some()
                && later.advice_for_holder() == first.advice_for_holder()
        });
        all
    }

    /// The containers that loaders' workers copy from the main process.
    pub fn all_of_copying(evidence: &ProgramEvidence) -> Vec<Self> {
        let explain = |copies: &WorkerCopies| {
            let plain = Self::new(copies.cause()?, LoopOver::Batches, true, evidence);
            Some(Self { workers: Some(copies.workers), copies: Some(copies.clone()), ..plain })
        };
        evidence.real.iter().flat_map(|real| &real.copies).filter_map(explain).collect()
    }

    pub fn is_copying(&self) -> bool {
        self.copies.is_some()
    }

    pub fn is_on_host(&self) -> bool {
        self.cause.bytes_per_step == 0
    }

    /// Whether this is the main cause of a rise.
    pub fn is_of(&self, rise: &Rise) -> bool {
        rise.causes.first().is_some_and(|main| main.holder == self.cause.holder)
    }

    pub fn repair(&self) -> Repair {
        Repair {
            holder: self.cause.holder.clone(),
            site: self.cause.kept_at.clone(),
            statement: self.fix.clone(),
            replaces: self.replaced.clone(),
        }
    }

    /// The cause of growth that filled the card in a loop that no leak check has seen.
    pub fn at_failure(
        holders: &[Holder],
        growth: Option<&Growth>,
        evidence: &ProgramEvidence,
    ) -> Option<Self> {
        let growth = growth?;
        let holder = holders.iter().find(|holder| !holder.is_needed)?;
        let part = holder.parts.first()?;
        let cause = LeakCause::of_pile(part, holder.site.clone(), growth);
        Some(Self::new(cause, LoopOver::Calls, true, evidence))
    }

    fn new(mut cause: LeakCause, over: LoopOver, trains: bool, evidence: &ProgramEvidence) -> Self {
        let store = fix::store_of(&cause, &evidence.stores);
        cause.kept_at = store.map(|store| store.site.clone());
        if evidence.real.is_some() {
            // Nothing records where the host's tensors are made.
            cause.site = cause.site.or_else(|| cause.kept_at.clone());
        }
        let keep = Keep::against(&cause, store, &evidence.upkeep);
        let fix = keep.zip(store).and_then(|(keep, store)| rewritten(&cause, store, keep));
        let is_replaced = fix.is_some() && !matches!(keep, Some(Keep::State { .. }));
        let tensor = store.and_then(|store| store.tensor.as_ref()).filter(|_| is_replaced);
        let replaced = tensor.map(|at| format!("{}{}{}", at.before, at.value, at.after));
        Self { cause, fix, replaced, workers: None, copies: None, keep, over, trains }
    }

    pub fn facts(&self) -> &LeakCause {
        &self.cause
    }

    /// The advice for a holder that is Python's own or a library's.
    fn advice_for_holder(&self) -> Option<&'static str> {
        if self.is_copying() {
            return Some(AGAINST_COPYING);
        }
        let holder = self.cause.holder.as_deref()?;
        let known = SPECIAL_HOLDERS.iter().find(|(sign, _)| holder.contains(sign));
        known.map(|&(_, advice)| advice)
    }

    fn line(&self) -> Option<&Site> {
        self.cause.kept_at.as_ref().or(self.cause.site.as_ref())
    }

    /// Such as "`losses` keeps each step's graph, 16.80 MiB a step (train.py:41)."
    pub fn sentence(&self) -> String {
        let cause = &self.cause;
        if let Some(copies) = &self.copies {
            return format!(
                "The loader's workers copy `{}` as they read its {} Python objects. That came to {} in each of {}.",
                copies.holder,
                grouped(copies.elements),
                format_size(copies.bytes()),
                counted(copies.workers, "worker")
            );
        }
        let step = step_noun(self.over);
        let holder = match &cause.holder {
            Some(holder) => format!("`{holder}`"),
            None if cause.kind == LeakKind::HostHeap => "The process".into(),
            None => "Something that no variable reaches".into(),
        };
        let largest = cause.largest.as_deref().unwrap_or("tensors");
        let what = match (cause.kind, self.keep) {
            (LeakKind::Graph, Some(Keep::State { .. })) => {
                format!("carries the graph of each {step} into the next")
            }
            (LeakKind::Graph, _) => format!("keeps each {step}'s graph"),
            (LeakKind::View, _) => format!("keeps small views that each pin a whole {largest}"),
            (LeakKind::HostHeap, _) => "keeps more and more objects".into(),
            _ if cause.largest.is_none() => format!("keeps tensors of each {step}"),
            _ => format!("keeps tensors of each {step}, such as {largest}"),
        };
        let amount = match cause.bytes_per_step {
            0 => format!("{} of host memory", format_size(cause.host_bytes_per_step)),
            bytes => format_size(bytes),
        };
        let line = self.line().map(|site| format!(" ({})", place(Some(site)))).unwrap_or_default();
        let in_workers = if self.workers.is_some() { " in the loader's workers" } else { "" };
        format!("{holder} {what}{in_workers}, {amount} {}{line}.", one_step(self.over))
    }

    /// Adds what to do, with the statement as it should be where that is known.
    pub fn add_fix(&self, document: Document) -> Document {
        if let Some(advice) = self.advice_for_holder() {
            return document.paragraph(advice);
        }
        let mut document = match (&self.fix, self.keep) {
            (Some(code), Some(keep)) => {
                document.paragraph(format!("{}:", advice(keep))).verbatim(format!("    {code}"))
            }
            (_, Some(keep)) => {
                document.paragraph(format!("{}, with `{}`.", advice(keep), method(keep)))
            }
            (_, None) => document.paragraph(self.advice_without_code()),
        };
        if self.cause.kind == LeakKind::Graph && !self.trains {
            document = document.paragraph(
                "No backward pass follows in that loop, so run it under `with torch.no_grad():`.",
            );
        }
        if self.cause.is_retained {
            document = document
                .paragraph("Then `retain_graph=True` can go from the last `backward()` of a step.");
        }
        document
    }

    fn advice_without_code(&self) -> &'static str {
        match self.cause.kind {
            LeakKind::Unreachable => {
                "Look for a cache in a library or in an extension that is written in C++."
            }
            LeakKind::HostHeap if self.cause.holder.is_none() => {
                "No variable shows it, so look for a cache in a library or an extension."
            }
            LeakKind::HostHeap => {
                "Keep less of each step. A data set should keep paths, and open each file in `__getitem__`."
            }
            _ => "Keep fewer of them, or write them to a file.",
        }
    }
}

fn advice(keep: Keep) -> &'static str {
    match keep {
        Keep::Number => "Keep the number instead",
        Keep::Values => "Keep only the values",
        Keep::ValuesOnHost => "Keep only the values, on the host",
        Keep::State { .. } => "Cut the graph at the start of each step",
        Keep::OnHost => "Reduce each to the numbers that you need, or move it to the host",
        Keep::Copy => "Keep a copy of the view",
    }
}

fn method(keep: Keep) -> &'static str {
    match keep {
        Keep::Number => ".item()",
        Keep::ValuesOnHost => ".detach().cpu()",
        Keep::Values | Keep::State { .. } => ".detach()",
        Keep::OnHost => ".cpu()",
        Keep::Copy => ".clone()",
    }
}

/// The statement that keeps only this of its tensor.
fn rewritten(cause: &LeakCause, store: &Store, keep: Keep) -> Option<String> {
    let target = &store.target;
    match keep {
        Keep::State { is_tuple: true } => {
            Some(format!("{target} = tuple(part.detach() for part in {target})"))
        }
        Keep::State { is_tuple: false } => Some(format!("{target} = {target}.detach()")),
        _ => {
            let tensor = fix::stored_tensor(cause, store)?;
            if keep == Keep::Number && tensor.is_passed_in {
                return Some(format!("{}float({}){}", tensor.before, tensor.value, tensor.after));
            }
            let value = if tensor.needs_parentheses {
                format!("({})", tensor.value)
            } else {
                tensor.value.clone()
            };
            let is_moved = keep == Keep::ValuesOnHost && value.contains(".cpu()");
            let call = if is_moved { ".detach()" } else { method(keep) };
            Some(format!("{}{value}{call}{}", tensor.before, tensor.after))
        }
    }
}
