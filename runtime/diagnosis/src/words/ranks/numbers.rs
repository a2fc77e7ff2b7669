//! Sets of ranks in words.

/// A list names so many stretches of ranks.
const MOST_STRETCHES: usize = 8;

/// Such as `0, 2-5, 9`. The numbers are in order.
pub(super) fn listed(numbers: &[u64]) -> String {
    let stretches: Vec<&[u64]> = numbers.chunk_by(|left, right| left + 1 == *right).collect();
    let (named, rest) = stretches.split_at(stretches.len().min(MOST_STRETCHES));
    let in_words = |stretch: &&[u64]| match stretch {
        [first, .., last] => format!("{first}-{last}"),
        _ => stretch[0].to_string(),
    };
    let list = named.iter().map(in_words).collect::<Vec<_>>().join(", ");
    match rest.concat().len() {
        0 => list,
        more => format!("{list} and {more} more"),
    }
}

/// Such as `rank 3` or `ranks 1-7`.
pub(super) fn named(numbers: &[u64]) -> String {
    format!("{} {}", by_number(numbers, "rank", "ranks"), listed(numbers))
}

/// The same, to start a sentence, with its verb.
pub(super) fn subject(numbers: &[u64], singular: &str, plural: &str) -> String {
    let noun = by_number(numbers, "Rank", "Ranks");
    format!("{noun} {} {}", listed(numbers), by_number(numbers, singular, plural))
}

fn by_number<'a>(numbers: &[u64], singular: &'a str, plural: &'a str) -> &'a str {
    if numbers.len() == 1 { singular } else { plural }
}
