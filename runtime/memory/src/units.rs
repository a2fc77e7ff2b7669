//! Sizes in bytes: reading them and printing them as PyTorch does.

use crate::invalid::InvalidInput;

/// 1,024 bytes.
pub const KIB: u64 = 1 << 10;
/// 1,024 KiB.
pub const MIB: u64 = 1 << 20;
/// 1,024 MiB.
pub const GIB: u64 = 1 << 30;
const TIB: u64 = 1 << 40;

/// Sizes are accepted below this, which is far above any device and keeps sums from overflowing.
const SIZE_LIMIT: u64 = 1024 * TIB;

/// Prints a size as PyTorch's errors do, where exactly 1 GiB is `1024.00 MiB`.
pub fn format_size(bytes: u64) -> String {
    for (unit, name) in [(GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")] {
        if bytes > unit {
            return format!("{:.2} {name}", bytes as f64 / unit as f64);
        }
    }
    format!("{bytes} bytes")
}

/// Reads a size such as `2GiB`, `1.5 GB` or `4096`.
/// Units are binary, even `GB`, as on a card's box.
pub fn parse_size(text: &str) -> Result<u64, InvalidInput> {
    let invalid = || {
        InvalidInput::new(format!(
            "`{text}` is not a size. Write one such as `512MiB` or `24GiB`, below 1024 TiB."
        ))
    };
    let lower = text.trim().to_ascii_lowercase();
    let number = lower.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let unit = match &lower[number.len()..] {
        "" | "b" | "bytes" => 1,
        "k" | "kb" | "kib" => KIB,
        "m" | "mb" | "mib" => MIB,
        "g" | "gb" | "gib" => GIB,
        "t" | "tb" | "tib" => TIB,
        _ => return Err(invalid()),
    };
    let bytes = number.trim().parse::<f64>().map_err(|_| invalid())? * unit as f64;
    if (0.0..SIZE_LIMIT as f64).contains(&bytes) { Ok(bytes as u64) } else { Err(invalid()) }
}

/// Prints a count with thousands separators and its noun, such as `1,024 blocks`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// Prints a number with thousands separators.
pub fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_print_as_in_pytorch() {
        assert_eq!(format_size(1024), "1024 bytes");
        assert_eq!(format_size(1536), "1.50 KiB");
        assert_eq!(format_size(GIB), "1024.00 MiB");
        assert_eq!(format_size(GIB + 1), "1.00 GiB");
        assert_eq!(counted(22_066, "block"), "22,066 blocks");
    }

    #[test]
    fn sizes_parse_or_are_refused() {
        assert_eq!(parse_size("1.5 GB"), Ok(3 * GIB / 2));
        assert_eq!(parse_size("4096"), Ok(4096));
        for bad in ["", "GiB", "-1GiB", "nan", "1e30", "3 apples"] {
            assert!(parse_size(bad).is_err(), "{bad}");
        }
    }
}
