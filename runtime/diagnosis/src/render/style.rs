//! Colours, fills and pens. Each can be seen on a white page and on a black one.

/// A colour as CSS writes it.
pub(crate) type Colour = &'static str;

pub(crate) const BLUE: Colour = "#3b8fd9";
pub(crate) const ORANGE: Colour = "#e08214";
pub(crate) const GREEN: Colour = "#2ca25f";
pub(crate) const PINK: Colour = "#c2569e";
pub(crate) const VIOLET: Colour = "#8c7ae6";
pub(crate) const OLIVE: Colour = "#a08c3c";
pub(crate) const BROWN: Colour = "#b5653d";
pub(crate) const TEAL: Colour = "#1fa3a8";
pub(crate) const RED: Colour = "#e5484d";
pub(crate) const GREY: Colour = "#808080";
/// The colour of the page's text.
pub(crate) const INK: Colour = "currentColor";

/// The colours of successive series. Red is left out, because it marks limits and failures.
pub(crate) const PALETTE: [Colour; 6] = [BLUE, ORANGE, GREEN, PINK, VIOLET, OLIVE];

/// How a rectangle is painted.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Fill {
    pub colour: Colour,
    /// From 0 for invisible to 1 for solid.
    pub opacity: f64,
}

impl Fill {
    /// Just enough to set an empty area off from the page.
    pub(crate) const FAINT: Self = Self { colour: INK, opacity: 0.15 };

    pub(crate) const fn solid(colour: Colour) -> Self {
        Self { colour, opacity: 1.0 }
    }

    /// The fill as one colour, in a form that Jupyter keeps in a notebook that it does not trust.
    pub(super) fn to_css(self) -> String {
        let colour = if self.colour == INK { GREY } else { self.colour };
        let part = |start: usize| u8::from_str_radix(&colour[start..start + 2], 16).unwrap_or(0);
        format!("rgba({},{},{},{})", part(1), part(3), part(5), self.opacity)
    }
}

/// How a line is drawn.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Pen {
    /// For a series of values.
    Solid { colour: Colour, width: f64 },
    /// Red dashes, for a level that should not be crossed.
    Limit,
    /// Faint, for the lines of a scale.
    Grid,
    /// Dotted, for the lines that cut a plot into periods.
    Divider,
}

impl Pen {
    /// The pen as attributes of an SVG element.
    pub(super) fn attributes(self) -> String {
        match self {
            Self::Solid { colour, width } => format!(r#"stroke="{colour}" stroke-width="{width}""#),
            Self::Limit => format!(r#"stroke="{RED}" stroke-dasharray="5 4""#),
            Self::Grid => format!(r#"stroke="{INK}" opacity="0.15""#),
            Self::Divider => format!(r#"stroke="{INK}" opacity="0.4" stroke-dasharray="1 3""#),
        }
    }
}
