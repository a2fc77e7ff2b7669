//! Segments as bars, one under the other, in which each live block shows its role.

use std::cmp::Reverse;

use oomph_memory::units::format_size;
use oomph_memory::{Role, Segment};

use crate::render::bars::TextScale;
use crate::render::geometry::{Point, Rect};
use crate::render::legend::Key;
use crate::render::style::Fill;
use crate::render::svg::{Anchor, BASELINE_DROP, LABEL_GAP, Svg};
use crate::words::roles::{CACHED_LETTER, colour_of, keys_with_cache, letter_of};
use crate::words::segments::piece::pieces;

/// The bar of the largest segment, in the first row.
const FIRST_BAR: Rect = Rect { left: 86.0, top: 2.0, width: 660.0, height: 14.0 };
const ROW_HEIGHT: f64 = 18.0;
/// Beside a large segment, a small one would otherwise have no room for its blocks.
const LEAST_BAR_WIDTH: f64 = 40.0;
/// Blocks are drawn together until they are this wide.
const JOINED_WIDTH: f64 = 3.0;
/// The gap that sets a piece off from the next one.
const PIECE_GAP: f64 = 0.7;
/// Even a tiny block stays visible, since it can pin a whole segment.
const LEAST_PIECE_WIDTH: f64 = 2.0;

/// The room under the bars, and how far down in it the legend starts.
const LEGEND_HEIGHT: f64 = 28.0;
const LEGEND_DROP: f64 = 10.0;
/// A legend's entry takes this much for its swatch and gaps, and about this much for each letter.
const KEY_WIDTH: f64 = 28.0;
const LETTER_WIDTH: f64 = 6.4;

/// The columns of the longest bar and of the shortest in a terminal.
const MAX_TEXT_COLUMNS: u64 = 64;
const LEAST_TEXT_COLUMNS: u64 = 4;
/// The columns for the size in front of each bar.
const SIZE_COLUMNS: usize = 13;
/// Every segment is a multiple of this size. Counting in it keeps a product from overflowing.
const SIZE_UNIT: u64 = 512;

pub(super) fn to_svg(segments: &[Segment]) -> Svg {
    let bars_height = ROW_HEIGHT * segments.len() as f64;
    let mut svg = Svg::new(bars_height + LEGEND_HEIGHT);

    let largest_bytes = largest_size(segments) as f64;
    for (row, segment) in segments.iter().enumerate() {
        let top = FIRST_BAR.top + ROW_HEIGHT * row as f64;
        let width = (FIRST_BAR.width * segment.size as f64 / largest_bytes).max(LEAST_BAR_WIDTH);
        draw_bar(&mut svg, segment, Rect { top, width, ..FIRST_BAR });
    }

    let mut corner = Point { x: FIRST_BAR.left, y: bars_height + LEGEND_DROP };
    for key in keys(segments) {
        key.draw(&mut svg, corner);
        corner.x += KEY_WIDTH + LETTER_WIDTH * key.label.len() as f64;
    }
    svg
}

fn draw_bar(svg: &mut Svg, segment: &Segment, bar: Rect) {
    let label_end =
        Point { x: bar.left - LABEL_GAP, y: bar.top + bar.height / 2.0 + BASELINE_DROP };
    svg.label(label_end, Anchor::End, &format_size(segment.size));
    svg.rectangle(Fill::FAINT, bar);

    let pixels_per_byte = bar.width / segment.size as f64;
    let mut pieces = pieces(segment, (JOINED_WIDTH / pixels_per_byte) as u64);
    // The narrowest come last, so that nothing covers them.
    pieces.sort_by_key(|piece| Reverse(piece.bytes));
    for piece in pieces {
        let area = Rect {
            left: bar.left + piece.offset as f64 * pixels_per_byte,
            width: (piece.bytes as f64 * pixels_per_byte - PIECE_GAP).max(LEAST_PIECE_WIDTH),
            ..bar
        };
        if let Some(block) = piece.largest_live_block() {
            svg.rectangle(Fill::solid(colour_of(block.origin.role)), area);
        }
        svg.tooltip(area, &piece.tooltip());
    }
}

pub(super) fn to_text(segments: &[Segment]) -> String {
    let largest_units = (largest_size(segments) / SIZE_UNIT).max(1);
    let mut rows = Vec::new();
    for segment in segments {
        let columns = MAX_TEXT_COLUMNS * (segment.size / SIZE_UNIT) / largest_units;
        let bar = text_bar(segment, columns.max(LEAST_TEXT_COLUMNS) as usize);
        rows.push(format!("{:>SIZE_COLUMNS$}  {bar}", format_size(segment.size)));
    }

    let legend: Vec<String> = keys(segments).iter().map(Key::to_text).collect();
    rows.push(format!("{:SIZE_COLUMNS$}  {}", "", legend.join("  ")));
    rows.join("\n")
}

fn text_bar(segment: &Segment, columns: usize) -> String {
    let scale = TextScale { full_amount: segment.size, columns };
    let mut letters = vec![CACHED_LETTER; columns];
    for block in segment.occupied() {
        let offset = block.address - segment.address;
        // Each block gets at least one column.
        let first = scale.column_of(offset).min(columns - 1);
        let end = scale.column_of(offset + block.size).clamp(first + 1, columns);
        letters[first..end].fill(letter_of(block.origin.role));
    }
    letters.into_iter().collect()
}

fn largest_size(segments: &[Segment]) -> u64 {
    segments.iter().map(|segment| segment.size).max().unwrap_or(0)
}

/// The legend, which has only the roles that occur.
fn keys(segments: &[Segment]) -> Vec<Key> {
    let occurs = |role: &Role| {
        segments.iter().flat_map(Segment::occupied).any(|block| block.origin.role == *role)
    };
    keys_with_cache(Role::ALL.iter().copied().filter(occurs).collect())
}
