//! The one place where reports become text and HTML.

mod table;

pub use table::Table;

use crate::render::svg::Svg;
use crate::render::{html, text};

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
    SideBySide { left: Table, right: Table },
    Picture { svg: Svg, text: String },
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
        if !table.is_empty() {
            self.parts.push(Part::Table(table));
        }
        self
    }

    /// Adds two small tables, which stand next to each other where there is room.
    pub(crate) fn side_by_side(mut self, left: Table, right: Table) -> Self {
        if left.is_empty() || right.is_empty() {
            return self.table(left).table(right);
        }
        self.parts.push(Part::SideBySide { left, right });
        self
    }

    /// Adds a drawing, for which a terminal shows `text`.
    pub(crate) fn picture(mut self, svg: Svg, text: String) -> Self {
        self.parts.push(Part::Picture { svg, text });
        self
    }

    /// Adds all of another document.
    pub fn followed_by(mut self, other: Self) -> Self {
        self.parts.extend(other.parts);
        self
    }

    /// The document for a terminal.
    pub fn to_text(&self) -> String {
        let parts: Vec<String> = self.parts.iter().map(Part::to_text).collect();
        parts.join("\n\n")
    }

    /// The document for a notebook. It takes its colours from the page, so it suits any theme.
    pub fn to_html(&self) -> String {
        let parts: String = self.parts.iter().map(Part::to_html).collect();
        // The two classes keep MathJax away from dollar signs in users' code.
        format!(r#"<div class="tex2jax_ignore mathjax_ignore">{parts}</div>"#)
    }

    /// The document as a page that runs no script and fetches nothing.
    pub fn to_page(&self, title: &str) -> String {
        html::page(title, &self.to_html())
    }
}

impl Part {
    fn to_text(&self) -> String {
        match self {
            Self::Conclusion(paragraph) | Self::Paragraph(paragraph) => text::wrapped(paragraph),
            Self::Verbatim(text) | Self::Picture { text, .. } => text.clone(),
            Self::Table(table) => table.to_text(),
            Self::SideBySide { left, right } => {
                text::side_by_side(&left.to_text(), &right.to_text())
            }
        }
    }

    fn to_html(&self) -> String {
        match self {
            Self::Conclusion(text) => format!("<p><strong>{}</strong></p>", html::prose(text)),
            Self::Paragraph(text) => format!("<p>{}</p>", html::prose(text)),
            Self::Verbatim(text) => {
                format!(r#"<pre style="margin-bottom:1em">{}</pre>"#, html::escape(text))
            }
            Self::Table(table) => table.to_html(),
            Self::SideBySide { left, right } => format!(
                r#"<div style="display:flex;flex-wrap:wrap;gap:0 3em;align-items:start">{}{}</div>"#,
                left.to_html(),
                right.to_html()
            ),
            Self::Picture { svg, text } => svg.to_html(text),
        }
    }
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
}
