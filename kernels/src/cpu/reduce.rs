//! Sums, means and extremes.

use super::elements::{Access, Elements, RUN};
use super::number::Number;
use super::sums::{self, Terms};
use super::threads;
use crate::buffer::View;
use crate::kernel::Reduction;
use crate::walk::Walk;

pub(super) fn reduce<T: Number>(
    access: &Access<'_>,
    reduction: Reduction,
    input: &View<'_>,
    out: &View<'_>,
    indices: Option<&View<'_>>,
) {
    let layout = &input.layout;
    let kept_dims = out.layout.rank();
    let rows = Rows {
        access,
        input,
        starts: Walk::ordered(&layout.shape, [Some(layout)], 0..kept_dims),
        within_row: Walk::ordered(&layout.shape, [Some(layout)], kept_dims..layout.rank()),
    };
    match reduction {
        Reduction::Sum => rows.write_sums::<T>(1, out),
        Reduction::Mean => rows.write_sums::<T>(rows.within_row.len(), out),
        Reduction::Max | Reduction::Min => rows.write_extremes::<T>(reduction, out, indices),
    }
}

/// Whether `value` replaces the extreme found so far. A NaN always does, once.
pub(super) fn beats<T: Number>(reduction: Reduction, value: T, best: T) -> bool {
    let is_further = if reduction == Reduction::Max { value > best } else { value < best };
    is_further | (value.is_nan() & !best.is_nan())
}

/// An input as rows, each of which is combined into one result.
struct Rows<'a> {
    access: &'a Access<'a>,
    input: &'a View<'a>,
    starts: Walk<1>,
    within_row: Walk<1>,
}

/// The first extreme of a row.
struct Extreme<T> {
    value: T,
    index: i64,
}

impl<T: Number> Terms<T, 1> for Elements<'_> {
    fn read(&mut self, &[place]: &[usize; 1], &[step]: &[usize; 1], terms: &mut [T]) {
        self.load(place, step, terms);
    }
}

impl Rows<'_> {
    fn write_sums<T: Number>(&self, divisor: usize, out: &View<'_>) {
        let access = self.access;
        let divisor = divisor as i64;
        let terms = || access.elements(self.input);
        sums::each_sum::<T, 1, _>(access, &self.starts, &self.within_row, terms, |row, sum| {
            access.elements(out).set(out.layout.offset_of(row), sum.div(Number::from_i64(divisor)));
        });
    }

    fn write_extremes<T: Number>(
        &self,
        reduction: Reduction,
        out: &View<'_>,
        indices: Option<&View<'_>>,
    ) {
        let access = self.access;
        threads::share_ranges(self.starts.len(), self.within_row.len(), &|rows| {
            let source = access.elements(self.input);
            let mut within_row = self.within_row.clone();
            let mut run = [T::ZERO; RUN];
            let mut row = rows.start;
            self.starts.runs_in(rows, 1, |start, _| {
                if !access.goes_on() {
                    return;
                }
                within_row.offsets = start;
                let extreme = find_extreme(reduction, source, &within_row, &mut run);
                access.elements(out).set(out.layout.offset_of(row), extreme.value);
                if let Some(indices) = indices {
                    access.elements(indices).set(indices.layout.offset_of(row), extreme.index);
                }
                row += 1;
            });
        });
    }
}

/// `run` is scratch space.
fn find_extreme<T: Number>(
    reduction: Reduction,
    source: Elements<'_>,
    row: &Walk<1>,
    run: &mut [T; RUN],
) -> Extreme<T> {
    let [step] = row.steps();
    let mut extreme = Extreme { value: T::ZERO, index: 0 };
    let mut index = 0;
    row.runs(RUN, |[place], length| {
        source.load(place, step, &mut run[..length]);
        for &value in &run[..length] {
            if index == 0 || beats(reduction, value, extreme.value) {
                extreme = Extreme { value, index };
            }
            index += 1;
        }
    });
    extreme
}
