//! Paragraphs, tables and plots as text and as HTML. Nothing here knows about memory.

pub(crate) mod document;
pub(crate) mod svg;
pub(crate) mod text;
