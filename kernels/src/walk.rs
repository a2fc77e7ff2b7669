//! The simplest nest of loops that visits several layouts of one shape together.
//!
//! A *place* is an element's position in its buffer. A *run* is a stretch of the innermost loop.

use std::array::from_fn;
use std::ops::Range;

use smallvec::SmallVec;

use crate::layout::{Dims, Layout};

/// One loop of a [`Walk`].
#[derive(Clone, Copy)]
pub(crate) struct Loop<const N: usize> {
    pub(crate) length: usize,
    /// How far one turn moves in each layout.
    pub(crate) strides: [usize; N],
}

/// Nested loops over `N` layouts, with neighbouring dimensions merged wherever all allow it.
#[derive(Clone)]
pub(crate) struct Walk<const N: usize> {
    /// Outermost first. There is at least one.
    pub(crate) loops: SmallVec<[Loop<N>; 4]>,
    /// The place of the first element in each layout.
    pub(crate) offsets: [usize; N],
}

impl<const N: usize> Walk<N> {
    /// Visits the elements in row-major order. An absent layout stays at place 0.
    pub(crate) fn new(shape: &[usize], layouts: [Option<&Layout>; N]) -> Self {
        Self::ordered(shape, layouts, 0..shape.len())
    }

    /// Visits the elements in the order in which `lead` has them in memory.
    pub(crate) fn following(lead: &Layout, layouts: [Option<&Layout>; N]) -> Self {
        Self::ordered(&lead.shape, layouts, lead.memory_order())
    }

    /// Visits only the dimensions in `order`, outermost first.
    pub(crate) fn ordered(
        shape: &[usize],
        layouts: [Option<&Layout>; N],
        order: impl IntoIterator<Item = usize>,
    ) -> Self {
        let mut loops = SmallVec::<[Loop<N>; 4]>::new();
        for dim in order {
            let length = shape[dim];
            if length == 1 {
                continue;
            }
            let strides = layouts.map(|layout| layout.map_or(0, |layout| layout.strides[dim]));
            match loops.last_mut() {
                // The outer loop goes on exactly where this one ends, so the two are one.
                Some(outer) if outer.strides == strides.map(|stride| stride * length) => {
                    *outer = Loop { length: outer.length * length, strides };
                }
                _ => loops.push(Loop { length, strides }),
            }
        }
        if loops.is_empty() {
            loops.push(Loop { length: 1, strides: [0; N] });
        }

        let offsets = layouts.map(|layout| layout.map_or(0, |layout| layout.offset));
        Self { loops, offsets }
    }

    pub(crate) fn innermost(&self) -> &Loop<N> {
        &self.loops[self.loops.len() - 1]
    }

    /// The strides within a run.
    pub(crate) fn steps(&self) -> [usize; N] {
        self.innermost().strides
    }

    /// The number of elements.
    pub(crate) fn len(&self) -> usize {
        self.loops.iter().map(|level| level.length).product()
    }

    /// Calls `visit` with the first places and the length of each run of at most `limit` elements.
    pub(crate) fn runs(&self, limit: usize, visit: impl FnMut([usize; N], usize)) {
        self.runs_in(0..self.len(), limit, visit);
    }

    /// Like [`Self::runs`], for some of the elements.
    pub(crate) fn runs_in(
        &self,
        elements: Range<usize>,
        limit: usize,
        mut visit: impl FnMut([usize; N], usize),
    ) {
        if elements.is_empty() {
            return;
        }
        let Loop { length, strides: steps } = *self.innermost();
        let mut line = Line::at(self, elements.start / length);
        let mut start = elements.start % length;
        let mut remaining = elements.len();

        while remaining > 0 {
            let count = limit.min(length - start).min(remaining);
            visit(from_fn(|k| line.places[k] + start * steps[k]), count);
            start += count;
            remaining -= count;
            if start == length {
                start = 0;
                line.advance();
            }
        }
    }
}

/// One whole pass of a walk's innermost loop.
struct Line<'a, const N: usize> {
    outer_loops: &'a [Loop<N>],
    /// The turn of each outer loop, innermost first.
    turns: Dims,
    /// Where the line starts in each layout.
    places: [usize; N],
}

impl<'a, const N: usize> Line<'a, N> {
    #[inline]
    fn at(walk: &'a Walk<N>, mut number: usize) -> Self {
        let outer_loops = &walk.loops[..walk.loops.len() - 1];
        let mut turns = Dims::new();
        let mut places = walk.offsets;
        for &Loop { length, strides } in outer_loops.iter().rev() {
            let turn = number % length;
            turns.push(turn);
            places = from_fn(|k| places[k] + turn * strides[k]);
            number /= length;
        }
        Self { outer_loops, turns, places }
    }

    /// Moves to the next line, as an odometer does.
    #[inline(always)]
    fn advance(&mut self) {
        for (turn, level) in self.turns.iter_mut().zip(self.outer_loops.iter().rev()) {
            if *turn + 1 < level.length {
                *turn += 1;
                self.places = from_fn(|k| self.places[k] + level.strides[k]);
                return;
            }
            *turn = 0;
            self.places = from_fn(|k| self.places[k] - (level.length - 1) * level.strides[k]);
        }
    }
}

/// Cuts `0..length` into ranges of at most `size`.
pub(crate) fn pieces(length: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..length).step_by(size).map(move |start| start..length.min(start + size))
}
