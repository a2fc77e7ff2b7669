//! One size against another, in words.

use oomph_memory::units::format_size;

/// How a size has changed, such as `2.00 MiB less` or `the same`.
pub(crate) fn more_or_less([before, after]: [u64; 2]) -> String {
    if before == after {
        return "the same".into();
    }
    let direction = if after > before { "more" } else { "less" };
    format!("{} {direction}", format_size(after.abs_diff(before)))
}

/// A size, and how it differs from an earlier one if there is one: `3.00 GiB, or 1.50 GiB less`.
pub(crate) fn compared(bytes: u64, before: Option<u64>) -> String {
    let size = format_size(bytes);
    match before {
        None => size,
        Some(before) if before == bytes => format!("{size}, as before"),
        Some(before) => format!("{size}, or {}", more_or_less([before, bytes])),
    }
}
