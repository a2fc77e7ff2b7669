//! Cuts loops into bundles, which are the few elements of the innermost loop that one thread takes.
//!
//! A bundle's items are neighbours where wide accesses can move them. Otherwise they lie far apart,
//! so that neighbouring threads take neighbouring elements and their narrow accesses coalesce.

use std::array::from_fn;

use super::arguments::{Address, BUNDLE_BYTES, Bundles, Loops, WIDE_BYTES};
use crate::dtype::{ComputeType, DType};

/// The first element of a tensor that a kernel loads or stores, and its type.
pub(super) type Start = Option<(Address, DType)>;

impl<const N: usize> Bundles<N> {
    /// Bundles for a kernel that computes in `compute`, and runs `loops` once for each of `rows`.
    ///
    /// Which elements share a bundle decides the order of a sum. So it depends on shapes and
    /// strides alone, and never on an address.
    pub(super) fn new(
        loops: &Loops<N>,
        rows: &Loops<N>,
        starts: [Start; N],
        compute: DType,
    ) -> Self {
        let is_f32 = compute.compute_type() == ComputeType::F32;
        let most_items =
            BUNDLE_BYTES / if is_f32 { size_of::<f32>() } else { size_of::<f64>() } as u64;

        // The tensors that wide accesses could serve, with their starts.
        let candidates: [Start; N] = from_fn(|tensor| {
            let is_run = is_f32 && loops.strides[0][tensor] == 1 && loops.sizes[0] >= most_items;
            starts[tensor].filter(|(_, dtype)| is_run && dtype.compute_type() == ComputeType::F32)
        });
        let keeps_alignment = |tensor: usize| {
            let Some((_, dtype)) = candidates[tensor] else { return true };
            let mut outer_strides = loops.strides[1..].iter().chain(&rows.strides);
            outer_strides
                .all(|strides| (strides[tensor] * dtype.size() as u64).is_multiple_of(WIDE_BYTES))
        };
        if candidates.iter().all(Option::is_none) || !(0..N).all(keeps_alignment) {
            return Self::interleaved(loops, most_items);
        }

        let is_aligned = |start: Start| start.is_some_and(|(at, _)| at.is_multiple_of(WIDE_BYTES));
        Self {
            wide: candidates.map(|start| is_aligned(start).into()),
            ..Self::adjacent(loops, most_items)
        }
    }

    /// Bundles of neighbours. The last of a line has what is left over.
    pub(super) fn adjacent(loops: &Loops<N>, items: u64) -> Self {
        let length = loops.sizes[0];
        Self {
            long_per_line: length / items,
            long_items: items,
            short_items: length % items,
            bundle_strides: loops.strides[0].map(|stride| stride * items),
            item_strides: loops.strides[0],
            ..Self::in_lines(loops, length.div_ceil(items))
        }
    }

    /// Bundles that are dealt their items in turn. The last ones of a line may get one fewer.
    fn interleaved(loops: &Loops<N>, most_items: u64) -> Self {
        let length = loops.sizes[0];
        let per_line = length.div_ceil(most_items);
        let short_items = length.saturating_sub(1) / per_line.max(1);
        Self {
            long_per_line: length - short_items * per_line,
            long_items: short_items + 1,
            short_items,
            bundle_strides: loops.strides[0],
            item_strides: loops.strides[0].map(|stride| stride * per_line),
            ..Self::in_lines(loops, per_line)
        }
    }

    /// So many bundles, as yet without items, for each pass of the innermost loop.
    fn in_lines(loops: &Loops<N>, per_line: u64) -> Self {
        let outer = 1..loops.rank as usize;
        let mut lines = Loops {
            count: loops.sizes[outer.clone()].iter().product(),
            rank: outer.len() as u64,
            ..Loops::default()
        };
        lines.sizes[..outer.len()].copy_from_slice(&loops.sizes[outer.clone()]);
        lines.strides[..outer.len()].copy_from_slice(&loops.strides[outer]);
        Self { count: lines.count * per_line, per_line, lines, ..Self::default() }
    }
}

impl<const N: usize> Default for Bundles<N> {
    fn default() -> Self {
        Self {
            count: 0,
            lines: Loops::default(),
            per_line: 0,
            long_per_line: 0,
            long_items: 0,
            short_items: 0,
            bundle_strides: [0; N],
            item_strides: [0; N],
            wide: [0; N],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::Layout;
    use crate::walk::Walk;

    /// Bundles over the first `length` elements of three rows of `pitch`.
    fn cut(length: usize, pitch: usize, address: Address, dtype: DType) -> Bundles<1> {
        let layout = Layout::contiguous(&[3, pitch]).narrowed(1, 0, length);
        let loops = Walk::new(&layout.shape, [Some(&layout)]).into();
        Bundles::new(&loops, &Loops::default(), [Some((address, dtype))], dtype)
    }

    #[test]
    fn bundles_hold_each_element_of_a_line_once() {
        for length in 2..70 {
            for (pitch, dtype) in [(80, DType::F32), (81, DType::BF16), (80, DType::F64)] {
                let bundles = cut(length, pitch, 0, dtype);
                let mut places = Vec::new();
                for turn in 0..bundles.per_line {
                    let is_long = turn < bundles.long_per_line;
                    let items = if is_long { bundles.long_items } else { bundles.short_items };
                    assert!((1..=8).contains(&items));
                    let first = turn * bundles.bundle_strides[0];
                    places.extend((0..items).map(|item| first + item * bundles.item_strides[0]));
                }
                places.sort();
                assert_eq!(places, Vec::from_iter(0..length as u64));
                assert_eq!(bundles.count, 3 * bundles.per_line);
            }
        }
    }

    #[test]
    fn accesses_are_wide_wherever_every_line_is_aligned() {
        for dtype in [DType::F32, DType::F16, DType::BF16] {
            assert_eq!(cut(21, 21, 512, dtype).wide, [1], "contiguous lines are one");
            assert_eq!(cut(21, 24, 512, dtype).wide, [1]);
            assert_eq!(cut(21, 23, 512, dtype).wide, [0]);

            let shifted = cut(21, 24, 516, dtype);
            assert_eq!(shifted.wide, [0]);
            assert_eq!(shifted.item_strides, [1], "an address changes the order of no sum");
        }
        assert_eq!(cut(21, 28, 512, DType::F32).wide, [1]);
        assert_eq!(cut(21, 28, 512, DType::F16).wide, [0]);
        assert_eq!(cut(32, 32, 512, DType::F64).wide, [0]);
    }
}
