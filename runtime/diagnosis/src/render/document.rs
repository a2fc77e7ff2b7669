//! The one place where reports become text and HTML.

use std::fmt::Write;

use crate::render::svg::Svg;
use crate::render::text::shortened;

const TEXT_WIDTH: usize = 100;
const TABLE_WIDTH: usize = 108;
const LEAST_CODE_WIDTH: usize = 16;
const BAR_CELLS: f64 = 16.0;
const PAGE_STYLE: &str = ":root{color-scheme:light dark}body{font:15px/1.5 sans-serif;max-width:64em;margin:2em auto;padding:0 1em}\
h1{font-size:1.3em}table{border-collapse:collapse;margin:.5em 0 1em;font-size:13px}th,td{padding:.2em .6em}\
tr{border-bottom:1px solid #8884}";

/// Paragraphs and tables. In paragraphs, text between backticks is code; all else is plain text.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Document {
    parts: Vec<Part>,
}

#[derive(Debug, Clone, PartialEq)]
enum Part {
    Conclusion(String),
    Paragraph(String),
    Verbatim(String),
    Table(Table),
    Tables([Table; 2]),
    /// A drawing, and what a terminal shows for it.
    Picture(Svg, String),
}

/// Rows of text under a header, with an optional bar after each.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Table {
    /// Each column's title, and whether it holds figures, which align right.
    columns: Vec<(String, bool)>,
    rows: Vec<(Vec<String>, Option<f64>)>,
}

impl Table {
    /// A table with these column titles. A title that starts with `>` aligns its column right.
    pub fn new(titles: &[&str]) -> Self {
        let column =
            |title: &&str| (title.trim_start_matches('>').to_owned(), title.starts_with('>'));
        Self { columns: titles.iter().map(column).collect(), rows: Vec::new() }
    }

    /// Adds a row.
    pub fn row(&mut self, cells: impl Into<Vec<String>>) {
        self.rows.push((cells.into(), None));
    }

    /// Adds a row with a bar that shows a share from 0 to 1.
    pub fn row_with_bar(&mut self, cells: impl Into<Vec<String>>, share: f64) {
        self.rows.push((cells.into(), Some(share.clamp(0.0, 1.0))));
    }

    fn header(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.0.clone()).collect()
    }

    fn to_text(&self) -> String {
        let header = (self.header(), None);
        let rows = || std::iter::once(&header).chain(&self.rows);
        let width = |column: usize| {
            rows().filter_map(|row| row.0.get(column)).map(|cell| cell.chars().count()).max()
        };
        let widths: Vec<usize> =
            (0..self.columns.len()).map(|column| width(column).unwrap_or(0)).collect();
        // A line of code is only a reminder, and gives way where rows would wrap.
        let has_code = self.columns.last().is_some_and(|column| column.0 == "code");
        let taken: usize = widths.iter().rev().skip(1).map(|width| width + 2).sum();
        let code_width = TABLE_WIDTH.saturating_sub(taken + 3).max(LEAST_CODE_WIDTH);
        let lines = rows().map(|(cells, share)| {
            let mut cells = cells.clone();
            if let Some(code) = cells.get_mut(widths.len() - 1).filter(|_| has_code) {
                *code = shortened(code, code_width);
            }
            let mut line = String::new();
            for ((cell, &width), column) in cells.iter().zip(&widths).zip(&self.columns) {
                _ = if column.1 {
                    write!(line, "  {cell:>width$}")
                } else {
                    write!(line, "  {cell:<width$}")
                };
            }
            line += "  ";
            line += &"█".repeat((share.unwrap_or(0.0) * BAR_CELLS).round() as usize);
            line.trim_end().to_owned()
        });
        lines.collect::<Vec<_>>().join("\n")
    }

    fn to_html(&self) -> String {
        // Jupyter would centre a table, away from the sentence that it belongs to.
        let mut html = String::from(r#"<div style="width:fit-content"><table>"#);
        let header = (self.header(), None);
        for (index, (cells, share)) in std::iter::once(&header).chain(&self.rows).enumerate() {
            let tag = if index == 0 { "th" } else { "td" };
            html += "<tr>";
            for (cell, column) in cells.iter().zip(&self.columns) {
                let align = if column.1 { "right" } else { "left" };
                _ = write!(html, r#"<{tag} style="text-align:{align}">{}</{tag}>"#, escape(cell));
            }
            if let Some(share) = share {
                let width = (share * 120.0).round();
                _ = write!(
                    html,
                    r#"<td style="text-align:left"><div style="width:{width}px;height:0.8em;background:#4c8fd6"></div></td>"#
                );
            }
            html += "</tr>";
        }
        html + "</table></div>"
    }
}

impl Document {
    /// A document that opens with its conclusion.
    pub fn new(conclusion: impl Into<String>) -> Self {
        Self { parts: vec![Part::Conclusion(conclusion.into())] }
    }

    /// Adds a paragraph.
    pub fn paragraph(mut self, text: impl Into<String>) -> Self {
        self.parts.push(Part::Paragraph(text.into()));
        self
    }

    /// Adds text whose lines and spaces matter.
    pub fn verbatim(mut self, text: impl Into<String>) -> Self {
        self.parts.push(Part::Verbatim(text.into()));
        self
    }

    /// Adds a table, unless it has no rows.
    pub fn table(mut self, table: Table) -> Self {
        if !table.rows.is_empty() {
            self.parts.push(Part::Table(table));
        }
        self
    }

    /// Adds two small tables, which share their lines where there is room.
    pub(crate) fn side_by_side(mut self, left: Table, right: Table) -> Self {
        if left.rows.is_empty() || right.rows.is_empty() {
            return self.table(left).table(right);
        }
        self.parts.push(Part::Tables([left, right]));
        self
    }

    pub(crate) fn picture(mut self, svg: Svg, text: String) -> Self {
        self.parts.push(Part::Picture(svg, text));
        self
    }

    /// Adds all of another document.
    pub fn followed_by(mut self, other: Self) -> Self {
        self.parts.extend(other.parts);
        self
    }

    /// The document for a terminal.
    pub fn to_text(&self) -> String {
        let parts = self.parts.iter().map(|part| match part {
            Part::Conclusion(text) | Part::Paragraph(text) => wrap(text),
            Part::Verbatim(text) | Part::Picture(_, text) => text.clone(),
            Part::Table(table) => table.to_text(),
            Part::Tables([left, right]) => beside(&left.to_text(), &right.to_text()),
        });
        parts.collect::<Vec<_>>().join("\n\n")
    }

    /// The document for a notebook. It takes its colours from the page, so it suits any theme.
    pub fn to_html(&self) -> String {
        let parts = self.parts.iter().map(|part| match part {
            Part::Conclusion(text) => format!("<p><strong>{}</strong></p>", prose(text)),
            Part::Paragraph(text) => format!("<p>{}</p>", prose(text)),
            Part::Verbatim(text) => format!(r#"<pre style="margin-bottom:1em">{}</pre>"#, escape(text)),
            Part::Table(table) => table.to_html(),
            Part::Tables([left, right]) => format!(
                r#"<div style="display:flex;flex-wrap:wrap;gap:0 3em;align-items:start">{}{}</div>"#,
                left.to_html(),
                right.to_html()
            ),
            Part::Picture(svg, text) => svg.to_html(text),
        });
        // The two classes keep MathJax away from dollar signs in users' code.
        format!(r#"<div class="tex2jax_ignore mathjax_ignore">{}</div>"#, parts.collect::<String>())
    }

    /// The document as a page that runs no script and fetches nothing.
    pub fn to_page(&self, title: &str) -> String {
        let (title, body) = (escape(title), self.to_html());
        format!(
            r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title><style>{PAGE_STYLE}</style></head>
<body><h1>{title}</h1>{body}</body></html>
"#
        )
    }
}

fn beside(left: &str, right: &str) -> String {
    let width = left.lines().map(|line| line.chars().count()).max().unwrap_or(0);
    let rows = left.lines().count().max(right.lines().count());
    let row = |at: usize| {
        let [left, right] = [left, right].map(|text| text.lines().nth(at).unwrap_or_default());
        format!("{left:width$}  {right}").trim_end().to_owned()
    };
    Vec::from_iter((0..rows).map(row)).join("\n")
}

/// Breaks lines between sentences only, so that a figure stays in one piece with its meaning.
fn wrap(text: &str) -> String {
    let mut lines = vec![String::new()];
    for sentence in text.split_inclusive(". ") {
        match lines.last_mut() {
            Some(line) if line.is_empty() || line.len() + sentence.len() <= TEXT_WIDTH => {
                *line += sentence
            }
            _ => lines.push(sentence.to_owned()),
        }
    }
    lines.iter().map(|line| line.trim_end()).collect::<Vec<_>>().join("\n")
}

fn prose(text: &str) -> String {
    let pieces = text.split('`').enumerate().map(|(index, piece)| match index % 2 {
        0 => escape(piece),
        _ => format!("<code>{}</code>", escape(piece)),
    });
    pieces.collect()
}

pub(crate) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_stays_text_in_html() {
        let hostile = "<script>&\"";
        let mut table = Table::new(&[hostile]);
        table.row([hostile.to_owned()]);
        let html = Document::new(hostile)
            .paragraph(format!("`{hostile}`"))
            .verbatim(hostile)
            .table(table)
            .to_html();
        assert!(!html.contains("<script>"));
        assert_eq!(html.matches("&lt;script&gt;&amp;&quot;").count(), 5);
    }

    #[test]
    fn text_tables_align_figures_right() {
        let mut table = Table::new(&["name", ">size"]);
        table.row_with_bar(["a".to_owned(), "1".to_owned()], 0.1);
        table.row(["longer".to_owned(), "12345".to_owned()]);
        assert_eq!(table.to_text(), "  name     size\n  a           1  ██\n  longer  12345");
    }
}
