//! The trait that every answer implements.

use crate::render::document::Document;

/// A report in all three forms.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Rendered {
    /// For a terminal.
    pub text: String,
    /// For a notebook.
    pub html: String,
    /// One JSON object on one line.
    pub json: String,
}

/// An answer that leads with its conclusion.
pub trait Report: serde::Serialize {
    /// The report as prose and tables.
    fn document(&self) -> Document;

    /// The report as text, HTML and JSON.
    fn render(&self) -> Rendered {
        let document = self.document();
        let json = serde_json::to_string(self).expect("a report is plain data with string keys");
        Rendered { text: document.to_text(), html: document.to_html(), json }
    }
}
