//! A card at a failure as a bar, and under it the request at the same scale.

use oomph_memory::units::format_size;

use crate::analysis::evidence::Figures;
use crate::render::document::Document;
use crate::render::svg::{COLOURS, INK, RED, Svg};

const TEXT_WIDTH: f64 = 72.0;
const BAR_WIDTH: f64 = 756.0;
const PICTURE_HEIGHT: f64 = 66.0;
/// The legend's entries stand this far apart.
const LEGEND_PITCH: f64 = 150.0;
/// The third entry, which names what is outside, is the longest and needs this much more.
const LONG_ENTRY: usize = 2;
const LONG_ENTRY_EXTRA: f64 = 30.0;
/// Even a tiny request stays visible.
const LEAST_REQUEST_WIDTH: f64 = 2.0;

/// One stretch of the picture.
struct Stretch {
    name: &'static str,
    bytes: u64,
    letter: char,
    colour: &'static str,
    opacity: f64,
}

impl Stretch {
    fn label(&self) -> String {
        format!("{} {}", self.name, format_size(self.bytes))
    }
}

/// Adds the picture, if there are enough figures for it.
pub(crate) fn add_card_picture(document: Document, figures: &Figures) -> Document {
    let (Some(parts), Some(tried)) = (parts_of_card(figures), figures.tried) else {
        return document;
    };
    let request =
        Stretch { name: "request", bytes: tried, letter: '▓', colour: RED, opacity: 1.0 };
    let card_bytes: u64 = parts.iter().map(|part| part.bytes).sum();
    let scale = card_bytes.max(tried).max(1) as f64;
    document.picture(as_svg(&parts, &request, scale), as_text(&parts, &request, scale))
}

fn parts_of_card(figures: &Figures) -> Option<Vec<Stretch>> {
    let [blue, orange, ..] = COLOURS;
    let mut parts = vec![
        Stretch {
            name: "tensors",
            bytes: figures.allocated?,
            letter: '█',
            colour: blue,
            opacity: 1.0,
        },
        Stretch {
            name: "cached",
            bytes: figures.cached.unwrap_or(0),
            letter: '░',
            colour: blue,
            opacity: 0.4,
        },
    ];
    // A snapshot does not show what is outside.
    figures.capacity.or(figures.obtainable())?;
    if let Some(bytes @ 1..) = figures.outside() {
        let name = if figures.free.is_some() { "outside PyTorch" } else { "the rest" };
        parts.push(Stretch { name, bytes, letter: '#', colour: orange, opacity: 1.0 });
    }
    parts.push(Stretch {
        name: "free",
        bytes: figures.free.unwrap_or(0),
        letter: '·',
        colour: INK,
        opacity: 0.15,
    });
    Some(parts)
}

/// `scale` is the number of bytes that the full width stands for.
fn as_svg(parts: &[Stretch], request: &Stretch, scale: f64) -> Svg {
    let width_of = |stretch: &Stretch| stretch.bytes as f64 / scale * BAR_WIDTH;
    let mut svg = Svg::new(PICTURE_HEIGHT);
    let mut left = 0.0;
    for part in parts {
        let place = [left, 2.0, width_of(part), 24.0];
        svg.rectangle(part.colour, part.opacity, place);
        svg.tooltip(place, &part.label());
        left += width_of(part);
    }
    let request_width = width_of(request).max(LEAST_REQUEST_WIDTH);
    svg.rectangle(request.colour, request.opacity, [0.0, 30.0, request_width, 10.0]);

    for (position, stretch) in parts.iter().chain([request]).enumerate() {
        let extra = if position > LONG_ENTRY { LONG_ENTRY_EXTRA } else { 0.0 };
        let left = LEGEND_PITCH * position as f64 + extra;
        svg.rectangle(stretch.colour, stretch.opacity, [left, 50.0, 12.0, 12.0]);
        svg.text(left + 16.0, 60.0, "start", &stretch.label());
    }
    svg
}

fn as_text(parts: &[Stretch], request: &Stretch, scale: f64) -> String {
    let letters_for = |bytes: u64| (bytes as f64 / scale * TEXT_WIDTH).round() as usize;
    let mut card = String::new();
    let mut bytes_so_far = 0;
    for part in parts {
        let start = letters_for(bytes_so_far);
        bytes_so_far += part.bytes;
        card.extend(std::iter::repeat_n(part.letter, letters_for(bytes_so_far) - start));
    }
    let request_bar = request.letter.to_string().repeat(letters_for(request.bytes).max(1));
    let legend: Vec<String> = parts
        .iter()
        .chain([request])
        .map(|stretch| format!("{} {}", stretch.letter, stretch.label()))
        .collect();
    format!("  card     {card}\n  request  {request_bar}\n  {}", legend.join("   "))
}
