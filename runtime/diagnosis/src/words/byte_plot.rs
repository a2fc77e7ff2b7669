//! A plot whose vertical axis counts bytes.

use oomph_memory::units::{KIB, format_size};

use crate::render::geometry::Rect;
use crate::render::plot::{Plot, Scale};
use crate::render::svg::Svg;

/// Starts a plot in an area of `svg`, with a scale that reaches at least to `highest_bytes`.
pub(crate) fn byte_plot(svg: Svg, area: Rect, highest_bytes: u64) -> Plot {
    Plot::new(svg, area, Scale { highest: highest_bytes, label: round_size })
}

/// A size as an axis shows it, such as `1 GiB`.
fn round_size(bytes: u64) -> String {
    // PyTorch's wording, which the reports follow, says 1024 MiB for 1 GiB. One more byte tips it.
    let tipped = if bytes >= KIB { bytes.saturating_add(1) } else { bytes };
    format_size(tipped).replace(".00", "")
}
