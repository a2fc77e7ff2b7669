//! Places in a drawing, in pixels from its top left corner.

#[derive(Debug, Clone, Copy)]
pub(crate) struct Point {
    pub x: f64,
    pub y: f64,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Rect {
    pub left: f64,
    pub top: f64,
    pub width: f64,
    pub height: f64,
}

impl Point {
    /// The point that lies `x` further right and `y` further down.
    pub(crate) fn offset(self, x: f64, y: f64) -> Self {
        Self { x: self.x + x, y: self.y + y }
    }
}

impl Rect {
    pub(crate) const fn right(self) -> f64 {
        self.left + self.width
    }

    pub(crate) const fn bottom(self) -> f64 {
        self.top + self.height
    }
}
