//! Tables, as aligned text and as HTML.

use crate::render::bars::plain_bar;
use crate::render::html::escape;
use crate::render::text::{shortened, widest};

/// The space in front of each column of a text table.
const GAP: &str = "  ";
/// A last column with this title only reminds the reader of a line, so it may be shortened.
const CODE_TITLE: &str = "code";
/// Code is shortened so that rows stay within this many characters, and do not wrap.
const MAX_ROW_CHARS: usize = 108;
/// Less code than this would remind nobody of anything.
const LEAST_CODE_CHARS: usize = 16;
/// The length of a bar for a share of 1.
const FULL_BAR_CHARS: f64 = 16.0;
const FULL_BAR_PIXELS: f64 = 120.0;

/// Rows of text under a header, with an optional bar after each.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Table {
    columns: Vec<Column>,
    rows: Vec<Row>,
}

#[derive(Debug, Clone, PartialEq)]
struct Column {
    title: String,
    alignment: Alignment,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Alignment {
    Left,
    Right,
}

#[derive(Debug, Clone, PartialEq)]
struct Row {
    /// A row may have fewer cells than the table has columns.
    cells: Vec<String>,
    /// The share that the row's bar shows.
    bar: Option<f64>,
}

impl Table {
    /// A table with these column titles. A title that starts with `>` aligns its column right.
    pub fn new(titles: &[&str]) -> Self {
        let column = |title: &&str| Column {
            title: title.trim_start_matches('>').to_owned(),
            alignment: if title.starts_with('>') { Alignment::Right } else { Alignment::Left },
        };
        Self { columns: titles.iter().map(column).collect(), rows: Vec::new() }
    }

    /// Adds a row.
    pub fn row(&mut self, cells: impl Into<Vec<String>>) {
        self.rows.push(Row { cells: cells.into(), bar: None });
    }

    /// Adds a row with a bar that shows a share from 0 to 1.
    pub fn row_with_bar(&mut self, cells: impl Into<Vec<String>>, share: f64) {
        self.rows.push(Row { cells: cells.into(), bar: Some(share.clamp(0.0, 1.0)) });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn header(&self) -> Row {
        Row { cells: self.columns.iter().map(|column| column.title.clone()).collect(), bar: None }
    }

    pub(super) fn to_text(&self) -> String {
        let mut rows = vec![self.header()];
        rows.extend_from_slice(&self.rows);
        let width_of = |column: usize| {
            widest(rows.iter().filter_map(|row| row.cells.get(column)).map(String::as_str))
        };
        let widths: Vec<usize> = (0..self.columns.len()).map(width_of).collect();

        if self.columns.last().is_some_and(|column| column.title == CODE_TITLE) {
            shorten_last_column(&mut rows, &widths);
        }
        let lines: Vec<String> = rows.iter().map(|row| self.row_as_text(row, &widths)).collect();
        lines.join("\n")
    }

    fn row_as_text(&self, row: &Row, widths: &[usize]) -> String {
        let mut line = String::new();
        for ((cell, column), &width) in row.cells.iter().zip(&self.columns).zip(widths) {
            line += &match column.alignment {
                Alignment::Left => format!("{GAP}{cell:<width$}"),
                Alignment::Right => format!("{GAP}{cell:>width$}"),
            };
        }
        if let Some(share) = row.bar {
            line += GAP;
            line += &plain_bar('█', (share * FULL_BAR_CHARS).round() as usize);
        }
        line.trim_end().to_owned()
    }

    pub(super) fn to_html(&self) -> String {
        let header = self.row_as_html(&self.header(), "th");
        let rows: String = self.rows.iter().map(|row| self.row_as_html(row, "td")).collect();
        // Without the `div`, Jupyter would centre a table,
        // away from the sentence that it belongs to.
        format!(r#"<div style="width:fit-content"><table>{header}{rows}</table></div>"#)
    }

    /// `tag` is the element of each cell.
    fn row_as_html(&self, row: &Row, tag: &str) -> String {
        let mut cells = String::new();
        for (cell, column) in row.cells.iter().zip(&self.columns) {
            let side = match column.alignment {
                Alignment::Left => "left",
                Alignment::Right => "right",
            };
            cells += &format!(r#"<{tag} style="text-align:{side}">{}</{tag}>"#, escape(cell));
        }
        if let Some(share) = row.bar {
            let width = (share * FULL_BAR_PIXELS).round();
            cells += &format!(
                r#"<td style="text-align:left"><div style="width:{width}px;height:0.8em;background:#4c8fd6"></div></td>"#
            );
        }
        format!("<tr>{cells}</tr>")
    }
}

/// Cuts the cells of the last column to the room that the other columns leave.
fn shorten_last_column(rows: &mut [Row], widths: &[usize]) {
    let last = widths.len() - 1;
    let other_columns: usize = widths[..last].iter().map(|width| GAP.len() + width).sum();
    // The last column has its own gap, and may end in an ellipsis.
    let taken = other_columns + GAP.len() + 1;
    let room = MAX_ROW_CHARS.saturating_sub(taken).max(LEAST_CODE_CHARS);
    for cell in rows.iter_mut().filter_map(|row| row.cells.get_mut(last)) {
        *cell = shortened(cell, room);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_tables_align_figures_right() {
        let mut table = Table::new(&["name", ">size"]);
        table.row_with_bar(["a".to_owned(), "1".to_owned()], 0.1);
        table.row(["longer".to_owned(), "12345".to_owned()]);
        assert_eq!(table.to_text(), "  name     size\n  a           1  ██\n  longer  12345");
    }

    #[test]
    fn code_gives_way_where_a_row_would_wrap() {
        let mut table = Table::new(&["name", "code"]);
        table.row(["n".repeat(60), "c".repeat(60)]);
        let text = table.to_text();
        assert!(text.ends_with("c…"), "{text}");
        assert_eq!(widest(text.lines()), MAX_ROW_CHARS);
    }
}
