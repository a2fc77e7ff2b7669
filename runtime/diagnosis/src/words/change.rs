//! Gains and losses of memory, as figures and as a table.

use oomph_memory::units::{format_size, grouped};

use crate::analysis::change::LineChange;
use crate::render::document::Table;
use crate::words::lines::{MAX_ROWS, place, reminder};

fn sign(change: i64) -> &'static str {
    match change {
        ..0 => "-",
        0 => "",
        1.. => "+",
    }
}

/// A change in bytes, such as `+4.00 MiB`.
pub(crate) fn signed_size(change: i64) -> String {
    format!("{}{}", sign(change), format_size(change.unsigned_abs()))
}

fn signed_count(change: i64) -> String {
    format!("{}{}", sign(change), grouped(change.unsigned_abs()))
}

/// The largest changes, and one row for the rest. `amount` is the title of the column of bytes.
pub(crate) fn table(amount: &str, lines: &[LineChange]) -> Table {
    let mut table =
        Table::new(&[&format!(">{amount}"), ">tensors", "operation", "made at", "code"]);
    let (shown, rest) = lines.split_at(lines.len().min(MAX_ROWS));
    for line in shown {
        table.row([
            signed_size(line.bytes),
            signed_count(line.blocks),
            line.operation.to_owned(),
            place(line.site.as_ref()),
            reminder(line.site.as_ref()),
        ]);
    }
    if !rest.is_empty() {
        let bytes = rest.iter().map(|line| line.bytes).sum();
        let blocks = rest.iter().map(|line| line.blocks).sum();
        table.row([signed_size(bytes), signed_count(blocks), "all others".into()]);
    }
    table
}
