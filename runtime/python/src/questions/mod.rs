//! Answers a Python process that asks about itself, as IPython's magics and `assert_no_leak` do.
//!
//! `oomph/questions` writes a probe's folder and asks. `present` reads the process as it is now,
//! `failure` explains an error, and `leaks` judges a leak check. The reports are those of cells.

mod failure;
mod leaks;
mod present;
mod stats;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use oomph_diagnosis::{
    CacheRelease, DeviceKind, Document, Language, MemorySummary, Rendered, Report, SinceMark,
    Timeline,
};
use oomph_memory::HostMemory;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::failure::NotedFailure;
use self::leaks::{Check, Progress};
use self::present::{Card, Present};

/// The layout of a request. `oomph/questions/program.py` has the same number.
const VERSION: u64 = 1;
const NO_CARD: &str = "No GPU is in use, and only a GPU has PyTorch's cache and its history. \
    `%who_holds`, `%memory_summary` and `%%leak_check` answer about the host.";

/// A question, with the evidence of the moment at which it was asked.
#[derive(Deserialize)]
struct Request {
    question: Question,
    /// The probe's folder.
    folder: PathBuf,
    now: Instant,
    /// `torch.cuda.memory_stats()` of each card.
    stats: Vec<BTreeMap<String, i64>>,
    current_device: u64,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Question {
    /// A cell has ended with an error that may be about memory.
    Error {
        failure: NotedFailure,
    },
    Why {
        failure: Option<NotedFailure>,
    },
    Who {
        names: Vec<String>,
    },
    MemorySummary {
        full: bool,
    },
    /// Each card has just got so many bytes back.
    EmptyCache {
        released: Vec<u64>,
    },
    Timeline {
        mark: Option<Instant>,
    },
    SinceMark {
        mark: Instant,
    },
    LeakCheck(Check),
}

/// The cards' clocks and the host's memory at one moment.
#[derive(Deserialize)]
struct Instant {
    clocks: Vec<u64>,
    heap: Option<u64>,
    resident: u64,
}

impl Instant {
    fn host(&self) -> HostMemory {
        let mut memory = HostMemory::default();
        memory.heap_bytes = self.heap;
        memory.resident_bytes = Some(self.resident);
        memory
    }

    /// The time of an earlier moment in a card's history, which ends at this one.
    fn time_at(&self, earlier: &Self, card: Card<'_>) -> u64 {
        let clock = |at: &Self| at.clocks.get(card.run.device as usize).copied().unwrap_or(0);
        card.time_before(clock(self).saturating_sub(clock(earlier)))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Reply {
    Answer(Rendered),
    /// The leak check needs more steps.
    GoOn(Progress),
    /// The error is not about memory.
    Nothing {},
}

/// A report that is put together from others, or that has no data of its own.
#[derive(Serialize)]
struct Composed {
    #[serde(skip)]
    document: Document,
    #[serde(flatten)]
    facts: Value,
}

impl Report for Composed {
    fn document(&self) -> Document {
        self.document.clone()
    }
}

/// A report, and then what the notebook keeps by itself.
fn with_traps(report: &impl Report, present: &Present) -> Rendered {
    let document = report.document().followed_by(present.who().kept_by_the_notebook());
    Composed { document, facts: json!(report) }.render()
}

/// The reply to a request. Both are JSON.
pub fn answer(request: &str) -> Result<String> {
    let request: Value = serde_json::from_str(request).context("the question is not JSON")?;
    ensure!(
        request["version"] == VERSION,
        "the Python package `oomph` is of another version than the program, which is {}",
        env!("CARGO_PKG_VERSION")
    );
    let request = Request::deserialize(request).context("cannot read the question")?;
    let present = Present::read(&request.folder, request.current_device)?;
    Ok(serde_json::to_string(&reply(&request, &present)?)?)
}

fn reply(request: &Request, present: &Present) -> Result<Reply> {
    let card = present.card();
    let state = card.map(|card| card.state(request.stats.get(card.run.device as usize)));
    let host = request.now.host();
    let rendered = match (&request.question, card.zip(state)) {
        (Question::LeakCheck(check), _) => return check.judge(present),
        (Question::Error { failure }, _) => match failure.explain(present)? {
            Some(explained) => explained.in_short(present),
            None => return Ok(Reply::Nothing {}),
        },
        (Question::Why { failure }, _) => failure::why(failure.as_ref(), present)?,
        (Question::Who { names }, _) if names.is_empty() => present.who().render(),
        (Question::Who { names }, _) => present.who().only(names).render(),
        (Question::MemorySummary { full }, Some((_, state))) => {
            let summary = MemorySummary::new(&state, DeviceKind::PlainGpu, host);
            with_traps(&if *full { summary.full() } else { summary }, present)
        }
        (Question::MemorySummary { .. }, None) => {
            let mut facts = json!(host);
            facts["device"] = Value::Null;
            let document = MemorySummary::of_the_host_alone(&host);
            with_traps(&Composed { document, facts }, present)
        }
        (Question::EmptyCache { released }, Some((card, state))) => {
            let bytes = released.get(card.run.device as usize).copied().unwrap_or(0);
            with_traps(&CacheRelease::new(bytes, &state), present)
        }
        (Question::Timeline { mark }, Some((card, _))) => {
            let since = mark.as_ref().map(|mark| request.now.time_at(mark, card));
            let timeline = Timeline::new(&card.run.history, since.unwrap_or(card.run.start));
            timeline.in_language(Language::Python).render()
        }
        (Question::SinceMark { mark }, Some((card, state))) => {
            SinceMark::new(request.now.time_at(mark, card), &state, [mark.host(), host]).render()
        }
        (
            Question::EmptyCache { .. } | Question::Timeline { .. } | Question::SinceMark { .. },
            None,
        ) => Composed { document: Document::new(NO_CARD), facts: json!({"device": null}) }.render(),
    };
    Ok(Reply::Answer(rendered))
}
