//! Finds the failures in a pasted log or traceback.
//!
//! `pasted` undoes what happened to the text on its way here, this module cuts it into messages,
//! and `figures` reads each.

mod figures;
mod pasted;
mod patterns;

use oomph_diagnosis::{Evidence, Failure, Framework, Language, MemoryKind, Sign, Source};

use crate::log::pasted::{by_writer, squeezed};
use crate::log::patterns::{
    BARE, FRAMEWORKS, HEADING, KILLED, KILLED_LINE, REQUESTED, SHARED_MEMORY, WORKER_DIED,
};

/// No message is longer, without its spaces.
const MESSAGE_CHARS: usize = 900;
/// A heading and its request are at most this far apart.
const HEADING_CHARS: usize = 160;
/// A log can repeat its error without end.
const MOST_MESSAGES: usize = 256;

/// The evidence of each distinct failure in pasted text.
pub fn failures_in(text: &str) -> Vec<Evidence> {
    let texts = by_writer(text);
    let squeezed_texts: Vec<String> = texts.iter().map(|text| squeezed(text)).collect();

    let mut found: Vec<Evidence> = Vec::new();
    for message in
        squeezed_texts.iter().flat_map(|text| cut_into_messages(text)).take(MOST_MESSAGES)
    {
        let failure = figures::failure_of(message);
        let says_something = failure.figures.tried.is_some() || failure.sign.is_some();
        let evidence =
            evidence_of(failure, figures::framework_of(message), figures::gpu_of(message));
        let is_repeat = found
            .iter()
            .any(|known| known.source == evidence.source && known.failure == evidence.failure);
        if says_something && !is_repeat {
            found.push(evidence);
        }
    }
    // A message with figures explains any that has none.
    if found.is_empty() {
        found.extend(failure_without_figures(&texts, &squeezed_texts));
    }
    found
}

fn evidence_of(failure: Failure, framework: Option<Framework>, gpu: Option<u64>) -> Evidence {
    let is_on_host = matches!(framework, Some(Framework::PytorchCpu | Framework::Numpy))
        || matches!(failure.sign, Some(Sign::Killed | Sign::WorkerDied | Sign::SharedMemory));
    let memory = if is_on_host { MemoryKind::Host } else { MemoryKind::Gpu };
    let source = Source { language: Language::Python, framework, memory, gpu };
    Evidence { failure: Some(failure), ..Evidence::new(source) }
}

/// Cuts text where a message starts: at a heading, or at a request that has none.
fn cut_into_messages(text: &str) -> Vec<&str> {
    let headings = HEADING.find_iter(text).take(MOST_MESSAGES);
    let mut starts: Vec<usize> = headings.map(|heading| heading.start()).collect();
    let mut previous_request = None;
    for request in REQUESTED.find_iter(text).take(MOST_MESSAGES).map(|request| request.start()) {
        let nearest_start = starts.iter().copied().filter(|&start| start < request).max();
        let has_heading = nearest_start.is_some_and(|start| {
            request - start <= HEADING_CHARS && Some(start) > previous_request
        });
        if !has_heading {
            starts.push(request);
        }
        previous_request = Some(request);
    }
    starts.sort_unstable();
    let ends = starts.iter().skip(1).copied().chain([text.len()]);
    starts
        .iter()
        .zip(ends)
        .map(|(&start, end)| &text[start..end.min(start + MESSAGE_CHARS)])
        .collect()
}

/// A failure of which the text shows only a sign, such as `Killed`, or a bare "out of memory".
fn failure_without_figures(texts: &[String], squeezed_texts: &[String]) -> Option<Evidence> {
    let has = |pattern: &regex::Regex| squeezed_texts.iter().any(|text| pattern.is_match(text));
    let sign = if has(&SHARED_MEMORY) {
        Some(Sign::SharedMemory)
    } else if has(&WORKER_DIED) {
        Some(Sign::WorkerDied)
    } else if has(&KILLED) || texts.iter().any(|text| KILLED_LINE.is_match(text)) {
        Some(Sign::Killed)
    } else if has(&BARE) {
        None
    } else {
        return None;
    };
    let mut known = FRAMEWORKS.into_iter();
    let framework = known.find(|(words, _)| squeezed_texts.iter().any(|text| text.contains(words)));
    let framework = framework.map(|(_, framework)| framework);
    // A launcher kills the other ranks once one has run out of its GPU.
    let sign = sign.filter(|_| framework.is_none());
    Some(evidence_of(Failure { sign, ..Failure::default() }, framework, None))
}
