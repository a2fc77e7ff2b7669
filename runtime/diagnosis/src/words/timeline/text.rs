//! A timeline for a terminal: a grid of letters, each of which stands for a role.

use oomph_memory::units::format_size;

use crate::analysis::timeline::{Timeline, TimelinePoint, fullest};
use crate::render::legend::Key;
use crate::words::roles::{CACHED_LETTER, keys_with_cache, letter_of};
use crate::words::timeline::axes::{highest_bytes, position_of, time_title};

const COLUMNS: usize = 72;
const ROWS: u64 = 10;
const ROWS_PER_LABEL: u64 = 5;
/// The columns for the sizes in front of the grid.
const LABEL_COLUMNS: usize = 12;
const STEP_SIGN: char = '┴';
const FAILURE_SIGN: char = 'X';

pub(super) fn to_text(timeline: &Timeline) -> String {
    let mut lines = grid(timeline);
    lines.push(format!("{:>LABEL_COLUMNS$} └{}", 0, time_axis(timeline)));
    lines.push(format!("{:LABEL_COLUMNS$}  {}", "", time_title(timeline)));
    lines.push(format!("  {}", legend(timeline)));
    lines.join("\n")
}

/// The rows of the grid from the top down, each with the scale in front of it.
fn grid(timeline: &Timeline) -> Vec<String> {
    let highest = highest_bytes(timeline);
    let half_row_bytes = highest / (2 * ROWS);
    let columns: Vec<&TimelinePoint> =
        (0..COLUMNS).map(|column| point_in_column(&timeline.points, column)).collect();

    let mut lines = Vec::new();
    for row in (1..=ROWS).rev() {
        let middle_of_row = half_row_bytes * (2 * row - 1);
        let letters: String = columns.iter().map(|point| letter_at(point, middle_of_row)).collect();
        let label = if row.is_multiple_of(ROWS_PER_LABEL) {
            format_size(highest / ROWS * row)
        } else {
            String::new()
        };
        lines.push(format!("{label:>LABEL_COLUMNS$} │{}", letters.trim_end()));
    }
    lines
}

/// The fullest of the points that fall into a column. With few points, each fills several columns.
fn point_in_column(points: &[TimelinePoint], column: usize) -> &TimelinePoint {
    let first = column * points.len() / COLUMNS;
    let end = (column + 1) * points.len() / COLUMNS;
    fullest(&points[first..end.max(first + 1)])
}

/// The letter for the memory at a height, where the roles are stacked with the cache on top.
fn letter_at(point: &TimelinePoint, height_in_bytes: u64) -> char {
    let role = point.roles.keys().find(|&&role| point.bytes_up_to(role) > height_in_bytes);
    match role {
        Some(&role) => letter_of(role),
        None if point.reserved > height_in_bytes => CACHED_LETTER,
        None => ' ',
    }
}

fn time_axis(timeline: &Timeline) -> String {
    let column_of = |time: u64| (position_of(timeline, time) * COLUMNS as f64) as usize;
    let mut axis = ['─'; COLUMNS];
    for &time in &timeline.steps {
        axis[column_of(time)] = STEP_SIGN;
    }
    for &(time, _) in &timeline.failures {
        axis[column_of(time)] = FAILURE_SIGN;
    }
    axis.into_iter().collect()
}

fn legend(timeline: &Timeline) -> String {
    let mut entries: Vec<String> =
        keys_with_cache(timeline.roles()).iter().map(Key::to_text).collect();
    if !timeline.steps.is_empty() {
        entries.push(format!("{STEP_SIGN} step"));
    }
    if !timeline.failures.is_empty() {
        entries.push(format!("{FAILURE_SIGN} out of memory"));
    }
    entries.join("  ")
}
