//! Paragraphs, tables and plots as text and as HTML. Nothing here knows about memory.
//!
//! A `document` holds paragraphs, tables and pictures. A picture has two forms: an `svg`, which
//! `plot` and `legend` help to draw, and lines of characters, for which there are `bars`.

pub(crate) mod axis;
pub(crate) mod bars;
pub(crate) mod curves;
pub(crate) mod document;
pub(crate) mod geometry;
pub(crate) mod html;
pub(crate) mod legend;
pub(crate) mod plot;
pub(crate) mod style;
pub(crate) mod svg;
pub(crate) mod text;
