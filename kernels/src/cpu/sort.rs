//! Sorting rows, or finding their first elements. A heap in the result needs no scratch space.

use std::cell::Cell;
use std::marker::PhantomData;

use super::elements::{Access, Elements};
use super::number::Number;
use super::reduce::beats;
use super::threads;
use crate::buffer::View;
use crate::kernel::Reduction;

pub(super) fn sort<T: Number>(
    access: &Access<'_>,
    descending: bool,
    input: &View<'_>,
    indices: &View<'_>,
) {
    let last = input.layout.rank() - 1;
    let length = input.layout.shape[last];
    let count = indices.layout.shape[last];

    threads::share_ranges(indices.layout.numel() / count.max(1), length, &|rows| {
        let Elements::I64(cells) = access.elements(indices) else {
            unreachable!("indices are i64")
        };
        for number in rows {
            let row = Row::<T> {
                elements: access.elements(input),
                start: input.layout.offset_of(number * length),
                step: input.layout.strides[last],
                length,
                descending,
                compared_as: PhantomData,
            };
            let cells = &cells[indices.layout.offset_of(number * count)..];
            row.write_first(access, Heap { cells, step: indices.layout.strides[last], count });
        }
    });
}

/// One row of the indices.
#[derive(Clone, Copy)]
struct Heap<'a> {
    cells: &'a [Cell<i64>],
    step: usize,
    count: usize,
}

impl Heap<'_> {
    fn at(&self, node: usize) -> &Cell<i64> {
        &self.cells[node * self.step]
    }
}

struct Row<'a, T> {
    elements: Elements<'a>,
    start: usize,
    step: usize,
    length: usize,
    descending: bool,
    compared_as: PhantomData<T>,
}

impl<T: Number> Row<'_, T> {
    /// Whether the element at position `a` comes before that at `b`.
    fn precedes(&self, a: i64, b: i64) -> bool {
        let value = |at: i64| self.elements.get::<T>(self.start + at as usize * self.step);
        let of_a = value(a);
        let of_b = value(b);
        if beats(Reduction::Max, of_a, of_b) {
            self.descending
        } else if beats(Reduction::Max, of_b, of_a) {
            !self.descending
        } else {
            a < b
        }
    }

    /// Fills `heap` with the positions of the first elements, in order. Until they are all found,
    /// its root is the one that comes last.
    fn write_first(&self, access: &Access<'_>, heap: Heap<'_>) {
        let goes_on = |_: &usize| access.goes_on();
        for node in (0..heap.count).rev().take_while(goes_on) {
            self.sink(heap, node, node as i64);
        }
        for position in (heap.count..self.length).take_while(goes_on) {
            if self.precedes(position as i64, heap.at(0).get()) {
                self.sink(heap, 0, position as i64);
            }
        }
        for end in (1..heap.count).rev().take_while(goes_on) {
            let displaced = heap.at(end).replace(heap.at(0).get());
            self.sink(Heap { count: end, ..heap }, 0, displaced);
        }
    }

    /// Puts `position` into the heap at `node`, or as far below as it belongs.
    fn sink(&self, heap: Heap<'_>, mut node: usize, position: i64) {
        loop {
            let mut child = 2 * node + 1;
            if child + 1 < heap.count
                && self.precedes(heap.at(child).get(), heap.at(child + 1).get())
            {
                child += 1;
            }
            if child >= heap.count || self.precedes(heap.at(child).get(), position) {
                return heap.at(node).set(position);
            }
            heap.at(node).set(heap.at(child).get());
            node = child;
        }
    }
}
