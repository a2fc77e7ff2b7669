//! Explains a notebook's failure, with as much as was recorded of it.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use oomph_diagnosis::{
    Evidence, Explanation, Failure, Language, MemoryKind, OutOfMemory, Rendered, Report, Request,
    Variables, Verdict, Why, diagnose,
};
use oomph_memory::{Action, Moment, Origin, Site};
use oomph_pytorch::{failures_in, input, printable, recorded_runs};
use serde::Deserialize;

use super::present::{Card, Present};
use super::with_traps;
use crate::record::real_snapshot;

/// A failure whose evidence was set aside when its cell ended.
#[derive(Deserialize)]
pub(super) struct NotedFailure {
    folder: PathBuf,
    /// Whether the probe saw a request fail. It has not if it started later.
    was_recorded: bool,
    /// How many blocks that cell has made on each card.
    blocks_of_cell: Vec<usize>,
    /// `None` if the user's code caught the error.
    traceback: Option<String>,
    /// The user's innermost line in that traceback.
    line: Option<Line>,
}

#[derive(Deserialize)]
struct Line {
    path: String,
    line: u32,
    code: String,
}

/// What is known of a failure.
pub(super) enum Explained {
    /// PyTorch's allocator has refused a request on a card.
    Refusal(Box<OutOfMemory>),
    /// There is only a message, as for the host's memory or a library's own.
    Message(Box<Explanation>),
}

impl Explained {
    /// What is shown under the error.
    pub fn in_short(&self, present: &Present) -> Rendered {
        match self {
            Self::Refusal(failure) => failure.render(),
            Self::Message(explanation) => with_traps(&**explanation, present),
        }
    }
}

/// The answer of `%why`.
pub(super) fn why(failure: Option<&NotedFailure>, present: &Present) -> Result<Rendered> {
    let explained = failure.map(|failure| failure.explain(present)).transpose()?.flatten();
    let failure = match explained {
        Some(Explained::Refusal(failure)) => Some(*failure),
        Some(message @ Explained::Message(_)) => return Ok(message.in_short(present)),
        None => None,
    };
    Ok(Why::new(failure).in_language(Language::Python).render())
}

impl NotedFailure {
    /// `None` if it was not about memory after all.
    pub fn explain(&self, present: &Present) -> Result<Option<Explained>> {
        let messages = self.traceback.as_deref().map(failures_in).unwrap_or_default();
        let explanation = Explanation::new(&messages).filter(Explanation::is_failure);
        let is_on_host =
            explanation.as_ref().is_some_and(|known| known.main.memory == MemoryKind::Host);
        if !is_on_host && let Some(failure) = self.refusal(&messages, present)? {
            return Ok(Some(Explained::Refusal(Box::new(failure))));
        }
        Ok(explanation.map(|explanation| Explained::Message(Box::new(explanation))))
    }

    fn refusal(&self, messages: &[Evidence], present: &Present) -> Result<Option<OutOfMemory>> {
        let message = messages.iter().rfind(|message| message.source.gpu.is_some());
        let then = Present::read(&self.folder, 0)?;
        let card = match message.and_then(|message| message.source.gpu) {
            Some(gpu) => then.on(gpu),
            None => then.cards().min_by_key(Card::allocations_since_failure),
        };
        let Some(card) = card else { return Ok(None) };

        let mut recorded = card.run.at_failure.clone().filter(|_| self.was_recorded);
        if let Some(whole) = recorded.as_mut().filter(|whole| !shows_growth(whole))
            && let Some(of_cell) = self.within_cell(card.run.device)?.filter(shows_growth)
        {
            *whole = Evidence { variables: whole.variables.take(), ..of_cell };
        }
        let evidence = recorded.or_else(|| self.after_the_fact(message?, card));
        let holdings = present.on(card.run.device).map(|now| now.holdings()).unwrap_or_default();
        Ok(evidence.and_then(|mut evidence| {
            if let Some(variables) = &mut evidence.variables {
                variables.holdings = std::mem::take(&mut variables.holdings).of_a_notebook();
            }
            OutOfMemory::in_notebook(&evidence, &holdings)
        }))
    }

    /// The failure as if the trace had started with its cell. A notebook has many loops, and the
    /// longest of them, which the whole trace shows, need not be the one that failed.
    fn within_cell(&self, device: u64) -> Result<Option<Evidence>> {
        let Some(path) = real_snapshot(&self.folder)? else { return Ok(None) };
        let mut snapshot = input::snapshot(&path)?;
        snapshot.devices.retain(|recording| recording.device == device);
        let blocks = self.blocks_of_cell.get(device as usize).copied().unwrap_or(0);
        for recording in &mut snapshot.devices {
            let trace = &mut recording.trace;
            let made = (0..trace.len()).filter(|&index| trace[index].action == Action::Alloc);
            let Some(last_before_cell) = made.rev().nth(blocks) else { return Ok(None) };
            trace.drain(..=last_before_cell);
        }
        Ok(recorded_runs(&snapshot, None).pop().and_then(|run| run.at_failure))
    }

    /// The message has the figures, and the traceback has kept most of what was alive.
    fn after_the_fact(&self, message: &Evidence, card: Card<'_>) -> Option<Evidence> {
        let failure = message.failure.clone()?;
        let mut origin = Origin::default();
        origin.site = self.line.as_ref().map(Line::to_site);
        let request =
            Request { bytes: failure.figures.tried?, origin: Arc::new(origin), stream: 0 };
        let history = &card.run.history;
        let alive = history.lifetimes.iter().filter(|lifetime| lifetime.freed_at.is_none());
        Some(Evidence {
            failure: Some(Failure { request: Some(request), ..failure }),
            moment: Some(Moment { time: history.now, alive: alive.cloned().collect() }),
            history: Some(history.clone()),
            variables: Some(Variables { holdings: card.holdings(), time: u64::MAX }),
            ..Evidence::new(message.source)
        })
    }
}

fn shows_growth(evidence: &Evidence) -> bool {
    diagnose(evidence).verdicts.is_some_and(|verdicts| verdicts.main == Verdict::Growth)
}

impl Line {
    fn to_site(&self) -> Site {
        Site::Frame {
            path: printable(self.path.as_bytes()).into(),
            line: self.line,
            function: "".into(),
            code: Some(printable(self.code.as_bytes()).into()),
        }
    }
}
