//! How full a device is, on one line that is drawn again while a cell runs.

use oomph_memory::units::format_size;
use oomph_memory::{DriverMemory, MemoryStats};

use crate::render::document::escape;
use crate::render::svg::COLOURS;

const TEXT_CELLS: usize = 16;
const HTML_WIDTH: f64 = 240.0;

/// The gauge as text and as HTML.
pub fn gauge(device: &str, stats: &MemoryStats, driver: DriverMemory) -> (String, String) {
    let (allocated, reserved) = (stats.allocated_bytes.all, stats.reserved_bytes.all.current);
    let room = driver.room(reserved);
    let [used, cached] =
        [allocated.current, reserved].map(|bytes| bytes as f64 / room.max(1) as f64);
    let [now, room, peak] = [allocated.current, room, allocated.peak].map(format_size);
    let words = format!("{now} of {room}, peak {peak}, on {device}");
    let cell = |at: usize| match (at as f64 + 0.5) / TEXT_CELLS as f64 {
        share if share < used => '█',
        share if share < cached => '░',
        _ => '·',
    };
    let bar = |share: f64, colour: &str| {
        let width = (share * HTML_WIDTH).round();
        format!(
            r#"<span style="display:inline-block;height:0.8em;width:{width}px;background:{colour}"></span>"#
        )
    };
    let bars =
        [bar(used, COLOURS[0]), bar(cached - used, "#3b8fd966"), bar(1.0 - cached, "#80808033")];
    let text = format!("{} {words}", String::from_iter((0..TEXT_CELLS).map(cell)));
    (text, format!(r#"<div class="oomph-gauge">{} {}</div>"#, bars.concat(), escape(&words)))
}
