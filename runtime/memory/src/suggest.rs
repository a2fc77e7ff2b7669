//! "Did you mean" for mistyped names.

/// A candidate must score above this, on a scale where 1 is the same text and 0 shares nothing.
const LEAST_SCORE: f64 = 0.45;
/// A candidate that contains the typed text gains this, so that `3090` finds `rtx3090`.
const BONUS_FOR_CONTAINING: f64 = 0.5;
/// Shorter text is part of too many names to mean one of them.
const SHORTEST_PART: usize = 3;

/// The candidate that `typed` most likely means, if any is close.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let mut best = None;
    let mut best_score = LEAST_SCORE;
    for candidate in candidates {
        let mut score = strsim::normalized_damerau_levenshtein(typed, candidate);
        if typed.len() >= SHORTEST_PART && candidate.contains(typed) {
            score += BONUS_FOR_CONTAINING;
        }
        if score > best_score {
            best = Some(candidate);
            best_score = score;
        }
    }
    best
}

/// The question to append to an error's first sentence. It is empty if no candidate is close.
pub(crate) fn did_you_mean<'a>(
    typed: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> String {
    nearest(typed, candidates).map(|name| format!(" Did you mean `{name}`?")).unwrap_or_default()
}
