//! The simplest loop that visits several layouts of one shape together.

use std::ops::Range;

use smallvec::SmallVec;

use crate::Layout;

/// Nested loops over `N` layouts, with neighbouring dimensions merged wherever all allow it.
#[derive(Clone)]
pub(crate) struct Walk<const N: usize> {
    /// Each loop's length and strides, outermost first. There is at least one.
    pub(crate) loops: SmallVec<[(usize, [usize; N]); 4]>,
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
        let mut loops = SmallVec::<[(usize, [usize; N]); 4]>::new();
        for dim in order.into_iter().filter(|&dim| shape[dim] != 1) {
            let strides = layouts.map(|layout| layout.map_or(0, |layout| layout.strides[dim]));
            match loops.last_mut() {
                Some(outer) if outer.1 == strides.map(|stride| stride * shape[dim]) => {
                    *outer = (outer.0 * shape[dim], strides);
                }
                _ => loops.push((shape[dim], strides)),
            }
        }
        if loops.is_empty() {
            loops.push((1, [0; N]));
        }
        Self { loops, offsets: layouts.map(|layout| layout.map_or(0, |layout| layout.offset)) }
    }

    /// The strides within a run.
    pub(crate) fn steps(&self) -> [usize; N] {
        self.loops[self.loops.len() - 1].1
    }

    /// The number of elements.
    pub(crate) fn len(&self) -> usize {
        self.loops.iter().map(|each| each.0).product()
    }

    /// Calls `visit` with the places and the length of each run of at most `limit` elements.
    pub(crate) fn runs(&self, limit: usize, visit: impl FnMut([usize; N], usize)) {
        self.runs_in(0..self.len(), limit, visit);
    }

    /// The same for some of the elements.
    pub(crate) fn runs_in(
        &self,
        elements: Range<usize>,
        limit: usize,
        mut visit: impl FnMut([usize; N], usize),
    ) {
        let (&(length, steps), outer) = self.loops.split_last().expect("there is a loop");
        if elements.is_empty() {
            return;
        }
        let (mut line, mut start, mut left) =
            (elements.start / length, elements.start % length, elements.len());
        let (mut places, mut index) = (self.offsets, SmallVec::<[usize; 4]>::new());
        for &(size, strides) in outer.iter().rev() {
            index.push(line % size);
            places = std::array::from_fn(|k| places[k] + line % size * strides[k]);
            line /= size;
        }
        while left > 0 {
            let count = limit.min(length - start).min(left);
            visit(std::array::from_fn(|k| places[k] + start * steps[k]), count);
            (start, left) = (start + count, left - count);
            if start == length {
                start = 0;
                for (at, &(size, strides)) in index.iter_mut().zip(outer.iter().rev()) {
                    if *at + 1 < size {
                        (*at, places) = (*at + 1, std::array::from_fn(|k| places[k] + strides[k]));
                        break;
                    }
                    (*at, places) =
                        (0, std::array::from_fn(|k| places[k] - (size - 1) * strides[k]));
                }
            }
        }
    }
}
