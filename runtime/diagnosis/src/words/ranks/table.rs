//! The ranks in a table. Those with the same figures share a row.

use std::cmp::Reverse;

use oomph_memory::Role;
use oomph_memory::units::format_size;

use crate::analysis::ranks::Rank;
use crate::analysis::ranks::rank::Outcome;
use crate::analysis::verdict::Verdict;
use crate::render::document::{Document, Table};
use crate::words::ranks::numbers::listed;

const MOST_ROWS: usize = 10;
/// The roles that have a column, with titles that keep the table narrow.
const ROLES: [(Role, &str); 6] = [
    (Role::Parameter, ">parameters"),
    (Role::Gradient, ">gradients"),
    (Role::OptimizerState, ">optimizer"),
    (Role::Activation, ">activations"),
    (Role::GradientBucket, ">DDP buckets"),
    (Role::GatheredParameter, ">gathered"),
];

/// The ranks that have the same cells.
struct Row<'a> {
    ranks: Vec<u64>,
    first: &'a Rank,
    cells: Vec<String>,
}

/// Adds the table. If there are too many rows, those in trouble and the fullest stay.
pub(super) fn add_ranks(document: Document, ranks: &[Rank]) -> Document {
    let mut columns: Vec<(&str, Vec<u64>)> = vec![
        (">peak allocated", ranks.iter().map(|rank| rank.peak_allocated).collect()),
        (">reserved", ranks.iter().map(|rank| rank.peak_reserved).collect()),
        (">peak RAM", ranks.iter().map(|rank| rank.peak_host.unwrap_or(0)).collect()),
    ];
    for (role, title) in ROLES {
        columns.push((title, ranks.iter().map(|rank| rank.bytes_of(role)).collect()));
    }
    columns.retain(|(_, sizes)| sizes.iter().any(|&size| size > 0));

    let mut rows: Vec<Row<'_>> = Vec::new();
    for (position, rank) in ranks.iter().enumerate() {
        let sizes = columns.iter().map(|(_, sizes)| format_size(sizes[position]));
        let cells: Vec<String> = std::iter::once(state(rank).to_owned()).chain(sizes).collect();
        match rows.iter_mut().find(|row| row.cells == cells) {
            Some(row) => row.ranks.push(rank.rank),
            None => rows.push(Row { ranks: vec![rank.rank], first: rank, cells }),
        }
    }
    rows.sort_by_key(|row| {
        (row.first.outcome, Reverse((row.first.leaking, row.first.work.demand)))
    });
    let hidden = rows.split_off(rows.len().min(MOST_ROWS));
    rows.sort_by_key(|row| row.first.rank);

    let titles = columns.iter().map(|(title, _)| *title);
    let mut table = Table::new(&["rank", "result"].into_iter().chain(titles).collect::<Vec<_>>());
    for row in rows {
        table.row([vec![listed(&row.ranks)], row.cells].concat());
    }
    match hidden.iter().map(|row| row.ranks.len()).sum::<usize>() {
        0 => document.table(table),
        more => document.table(table).paragraph(format!("`--json` has the other {more} too.")),
    }
}

fn state(rank: &Rank) -> &'static str {
    match rank.outcome {
        Outcome::OutOfMemory if rank.verdict == Some(Verdict::HostMemory) => "out of RAM",
        Outcome::OutOfMemory => "out of memory",
        _ if rank.leaking => "leaks",
        Outcome::Failed => "error",
        _ if rank.fits == Some(false) => "does not fit",
        Outcome::Ended => "was ended",
        Outcome::Unfinished => "no end",
        Outcome::Ran => "fits",
    }
}
