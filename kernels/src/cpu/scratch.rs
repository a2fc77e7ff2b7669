//! The space in which a thread computes one tile of a product, and the sizes that shape it.
//!
//! A block of the right factor is copied into *panels*, which stay in the second-level cache.
//! *Strips* of the left factor pass over it, and a *block* of six rows meets up to four panels in
//! registers.

use std::cell::RefCell;

use super::number::Number;
use super::simd::LANES;

/// The rows whose sums are in registers at once.
pub(super) const BLOCK_ROWS: usize = 6;
/// The rows of the left factor that are copied at once.
pub(super) const STRIP_ROWS: usize = 8 * BLOCK_ROWS;
/// How much of the inner dimension is summed at a time.
pub(super) const DEPTH: usize = 256;
/// The chunks from one panel to the next. The odd one keeps panels out of each other's cache sets.
pub(super) const PANEL_PITCH: usize = DEPTH + 1;
/// The most rows of a tile. With [`TILE_COLUMNS`], it keeps the space under 1 MiB in `f32`.
pub(super) const TILE_ROWS: usize = 11 * STRIP_ROWS;
/// The most columns of a tile.
pub(super) const TILE_COLUMNS: usize = 256;

/// The entries of one vector, aligned to a cache line.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct Chunk<T>(pub(super) [T; LANES]);

impl<T> Chunk<T> {
    pub(super) fn flatten(chunks: &[Self]) -> &[T] {
        const { assert!(size_of::<Self>() == LANES * size_of::<T>()) };
        // SAFETY: a chunk is its entries and nothing more, as the assertion shows.
        unsafe { std::slice::from_raw_parts(chunks.as_ptr().cast(), chunks.len() * LANES) }
    }
}

/// All the scratch space that a thread needs for products in one type.
pub(super) struct Scratch<T> {
    pub(super) strip: Vec<Chunk<T>>,
    pub(super) panels: Vec<Chunk<T>>,
    pub(super) sums: Vec<Chunk<T>>,
}

impl<T: Number> Scratch<T> {
    fn new() -> Self {
        let chunks = |entries: usize| vec![Chunk([T::ZERO; LANES]); entries / LANES];
        Self {
            strip: chunks(STRIP_ROWS * (DEPTH + 1)),
            panels: chunks(PANEL_PITCH * TILE_COLUMNS),
            sums: chunks(TILE_ROWS * TILE_COLUMNS),
        }
    }
}

thread_local! {
    pub(super) static SINGLE: RefCell<Scratch<f32>> = RefCell::new(Scratch::new());
    pub(super) static DOUBLE: RefCell<Scratch<f64>> = RefCell::new(Scratch::new());
}

/// Makes this thread's space for single precision, which nearly every program needs.
pub(super) fn prepare_thread() {
    SINGLE.with(|_| ());
}
