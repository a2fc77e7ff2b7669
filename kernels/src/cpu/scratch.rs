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
/// The most rows of a tile. With [`TILE_COLUMNS`], it keeps a tile under 1 MiB in `f32`.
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

impl Chunk<f32> {
    pub(super) fn flatten_mut(chunks: &mut [Self]) -> &mut [f32] {
        let length = Self::flatten(chunks).len();
        // SAFETY: as in `flatten`.
        unsafe { std::slice::from_raw_parts_mut(chunks.as_mut_ptr().cast(), length) }
    }
}

/// The chunks of a tile's strip, of its panels and of its sums.
pub(super) const TILE_PARTS: [usize; 3] = [
    STRIP_ROWS * (DEPTH + 1) / LANES,
    PANEL_PITCH * TILE_COLUMNS / LANES,
    TILE_ROWS * TILE_COLUMNS / LANES,
];

/// The chunks that a thread has in `f32`, which are 1.125 MiB. Winograd's form needs the most.
pub(super) const SINGLE_CHUNKS: usize = 18 << 10;

/// All the scratch space that a thread needs for products in one type.
pub(super) struct Scratch<T>(Vec<Chunk<T>>);

impl<T: Number> Scratch<T> {
    fn new(chunks: usize) -> Self {
        Self(vec![Chunk([T::ZERO; LANES]); chunks])
    }

    /// Parts of so many chunks each, which hold whatever was left in them.
    pub(super) fn parts<const N: usize>(&mut self, sizes: [usize; N]) -> [&mut [Chunk<T>]; N] {
        let mut rest = &mut self.0[..];
        sizes.map(|size| rest.split_off_mut(..size).expect("the parts fit the scratch space"))
    }
}

thread_local! {
    pub(super) static SINGLE: RefCell<Scratch<f32>> = RefCell::new(Scratch::new(SINGLE_CHUNKS));
    pub(super) static DOUBLE: RefCell<Scratch<f64>> =
        RefCell::new(Scratch::new(TILE_PARTS.iter().sum()));
}

/// Makes this thread's space for single precision, which nearly every program needs.
pub(super) fn prepare_thread() {
    SINGLE.with(|_| ());
}
