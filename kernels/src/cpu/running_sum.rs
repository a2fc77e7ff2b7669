//! Running sums, one row at a time.

use super::elements::{Access, RUN};
use super::number::Number;
use super::threads;
use crate::buffer::View;
use crate::walk::pieces;

pub(super) fn running_sum<T: Number>(
    access: &Access<'_>,
    reversed: bool,
    input: &View<'_>,
    out: &View<'_>,
) {
    let last = input.layout.rank() - 1;
    let length = input.layout.shape[last];
    let input_step = input.layout.strides[last];
    let out_step = out.layout.strides[last];

    threads::share_ranges(input.layout.numel() / length.max(1), length, &|rows| {
        let mut run = [T::ZERO; RUN];
        for row in rows.take_while(|_| access.goes_on()) {
            let mut sum = T::ZERO;
            for piece in pieces(length, RUN) {
                let first = row * length + if reversed { length - piece.end } else { piece.start };
                let run = &mut run[..piece.len()];
                access.elements(input).load(input.layout.offset_of(first), input_step, run);
                for turn in 0..run.len() {
                    let at = if reversed { run.len() - 1 - turn } else { turn };
                    sum = sum.add(run[at]);
                    run[at] = sum;
                }
                access.elements(out).store(out.layout.offset_of(first), out_step, run);
            }
        }
    });
}
