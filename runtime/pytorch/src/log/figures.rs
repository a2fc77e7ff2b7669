//! Reads each figure of one message by the words beside it, whatever their order.

use oomph_diagnosis::{Failure, Figures, Framework, Sign};
use regex::Regex;

use crate::log::patterns::{
    ALLOCATED, ALLOWED, CACHED, CAPACITY, FRAMEWORKS, FREE, GPU, OTHER_ALLOCATIONS, PROCESS,
    REQUESTED, RESERVED, SHAPE,
};

/// Larger sizes are cut to this, so that sums of them cannot overflow.
const LARGEST_SIZE: u64 = 1 << 60;
/// The first letters of the units, each 1,024 times the one before.
const UNIT_LETTERS: &str = "bkmgtpe";
/// A comma before at most so many digits is a decimal comma, and no separator of thousands.
const DECIMALS: usize = 2;

/// What a squeezed message says about its request.
pub(super) fn failure_of(message: &str) -> Failure {
    let size = |pattern: &Regex| sizes(pattern, message).next();
    let capacity = size(&CAPACITY);
    let allocated = size(&ALLOCATED);
    // Each version of PyTorch prints one of these two.
    let cached = size(&CACHED);
    let reserved = size(&RESERVED);
    let mut figures = Figures {
        tried: size(&REQUESTED).or_else(|| bytes_of_shape(message)),
        capacity,
        free: size(&FREE),
        allocated,
        reserved: reserved.or_else(|| Some(allocated? + cached?)),
        cached: cached.or_else(|| Some(reserved?.saturating_sub(allocated?))),
        allowed: size(&ALLOWED).filter(|&bytes| fits_card(bytes, capacity)),
        other_processes: None,
        are_rounded: true,
    };
    figures.other_processes =
        held_by_other_processes(message, &figures).or(size(&OTHER_ALLOCATIONS));
    let sign = message.contains("morethan1eb").then_some(Sign::Exabyte);
    Failure { figures, sign, request: None }
}

/// The library that wrote a squeezed message, where its wording tells.
pub(super) fn framework_of(message: &str) -> Option<Framework> {
    let known = FRAMEWORKS.into_iter().find(|(words, _)| message.contains(words));
    match known {
        Some((_, framework)) => Some(framework),
        None => message.contains("foranarraywith").then_some(Framework::Numpy),
    }
}

/// The index of the GPU that a squeezed message names.
pub(super) fn gpu_of(message: &str) -> Option<u64> {
    GPU.captures(message)?[1].parse().ok()
}

/// Where there is no limit or no figure, PyTorch prints the largest number that it has.
fn fits_card(bytes: u64, capacity: Option<u64>) -> bool {
    capacity.is_none_or(|capacity| bytes <= capacity)
}

/// The sum over the processes that the message lists, less its own.
fn held_by_other_processes(message: &str, figures: &Figures) -> Option<u64> {
    let listed = sizes(&PROCESS, message).filter(|&bytes| fits_card(bytes, figures.capacity));
    let processes: Vec<u64> = listed.collect();
    if processes.is_empty() {
        return None;
    }
    let all = processes.iter().fold(0u64, |sum, &bytes| sum.saturating_add(bytes));
    if message.contains("thisprocess") {
        return Some(all);
    }
    // In a container, the message knows its own process only by a foreign number. That process is
    // the smallest which is large enough.
    let own = processes.into_iter().filter(|&bytes| Some(bytes) >= figures.reserved).min();
    Some(all - own.unwrap_or(0))
}

/// Each size that a pattern finds. Units are binary, even `GB`.
fn sizes<'a>(pattern: &'a Regex, text: &'a str) -> impl Iterator<Item = u64> + 'a {
    pattern.captures_iter(text).filter_map(|found| {
        let mut groups = found.iter().skip(1).flatten().map(|group| group.as_str());
        let number = groups.next()?;
        let unit = groups.next()?;
        let has_decimal_comma =
            number.rsplit_once(',').is_some_and(|(_, digits)| digits.len() <= DECIMALS);
        let number: f64 =
            number.replace(',', if has_decimal_comma { "." } else { "" }).parse().ok()?;
        let power = UNIT_LETTERS.find(&unit[..1])? as i32;
        Some(((number * 1024f64.powi(power)) as u64).min(LARGEST_SIZE))
    })
}

/// The bytes of a tensor that TensorFlow gives by its shape.
fn bytes_of_shape(message: &str) -> Option<u64> {
    let (_, [shape, element]) = SHAPE.captures(message)?.extract();
    let mut bytes: u64 = match element {
        "double" | "int64" => 8,
        "float" | "int32" => 4,
        "half" | "bfloat16" => 2,
        _ => 1,
    };
    for size in shape.split(',') {
        bytes = bytes.checked_mul(size.parse().ok()?)?;
    }
    Some(bytes.min(LARGEST_SIZE))
}
