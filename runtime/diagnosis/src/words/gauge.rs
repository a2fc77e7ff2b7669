//! How full a device is, on one line that is drawn again while a cell runs.

use oomph_memory::units::format_size;
use oomph_memory::{DriverMemory, MemoryStats};

use crate::render::bars::inline_bar;
use crate::render::html::escape;
use crate::render::style::{BLUE, Colour};

const TEXT_COLUMNS: usize = 16;
const HTML_WIDTH: f64 = 240.0;
/// Translucent blue and grey, which suit a light page and a dark one.
const CACHED_COLOUR: Colour = "#3b8fd966";
const FREE_COLOUR: Colour = "#80808033";

/// Shares of the room that the allocator has, from 0 to 1.
#[derive(Clone, Copy)]
struct Shares {
    allocated: f64,
    /// Allocated and cached together.
    reserved: f64,
}

/// One reading of how full a device is.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Gauge {
    /// For a terminal.
    pub text: String,
    /// For a notebook.
    pub html: String,
}

impl Gauge {
    /// Draws the figures of the device of this name.
    pub fn new(device: &str, stats: &MemoryStats, driver: DriverMemory) -> Self {
        let allocated = stats.allocated_bytes.all;
        let reserved = stats.reserved_bytes.all.current;
        let room = driver.room(reserved);
        let share_of = |bytes: u64| bytes as f64 / room.max(1) as f64;
        let shares =
            Shares { allocated: share_of(allocated.current), reserved: share_of(reserved) };

        let caption = format!(
            "{} of {}, peak {}, on {device}",
            format_size(allocated.current),
            format_size(room),
            format_size(allocated.peak)
        );
        let text = format!("{} {caption}", text_bar(shares));
        let html =
            format!(r#"<div class="oomph-gauge">{} {}</div>"#, html_bar(shares), escape(&caption));
        Self { text, html }
    }
}

/// Each column shows the memory at its middle.
fn text_bar(shares: Shares) -> String {
    let letter = |column: usize| {
        let middle = (column as f64 + 0.5) / TEXT_COLUMNS as f64;
        if middle < shares.allocated {
            '█'
        } else if middle < shares.reserved {
            '░'
        } else {
            '·'
        }
    };
    (0..TEXT_COLUMNS).map(letter).collect()
}

fn html_bar(shares: Shares) -> String {
    let allocated = inline_bar(BLUE, shares.allocated * HTML_WIDTH);
    let cached = inline_bar(CACHED_COLOUR, (shares.reserved - shares.allocated) * HTML_WIDTH);
    let free = inline_bar(FREE_COLOUR, (1.0 - shares.reserved) * HTML_WIDTH);
    format!("{allocated}{cached}{free}")
}
