//! What a product needs of a set of vector instructions.

use std::array::from_fn;
use std::cell::Cell;

use super::half_bits;
use crate::cpu::number::Number;

/// The numbers in a vector.
pub(in crate::cpu) const LANES: usize = 16;

/// One bit for each lane, the first in the lowest.
pub(in crate::cpu) type Mask = u16;

/// A set of instructions. A value of the type proves that the processor has them.
///
/// The provided methods work on arrays, and leave the vectors to the compiler.
pub(in crate::cpu) trait Simd: Copy {
    type Real: Number;
    type Vector: Copy;
    /// How many rows a product sums at once. This divides six.
    const ROWS: usize;
    /// How many vectors of a row a product sums at once. [`Self::ROWS`] rows of them have to fit
    /// the registers, with room to spare. This is 1 or 4.
    const SPAN: usize;

    /// Runs `work` as compiled for these instructions. Only what is inlined into it gains.
    fn enter<R>(self, work: impl FnOnce() -> R) -> R;

    fn vector(self, values: [Self::Real; LANES]) -> Self::Vector;

    fn values(self, vector: Self::Vector) -> [Self::Real; LANES];

    /// A vector with the value in every lane.
    fn splat(self, value: Self::Real) -> Self::Vector;

    fn add(self, left: Self::Vector, right: Self::Vector) -> Self::Vector;

    fn sub(self, left: Self::Vector, right: Self::Vector) -> Self::Vector;

    fn mul(self, left: Self::Vector, right: Self::Vector) -> Self::Vector;

    /// `left * right + sum`.
    fn mul_add(self, left: Self::Vector, right: Self::Vector, sum: Self::Vector) -> Self::Vector;

    /// The lanes in which `values + shift`, wrapping, is less than `limit`.
    #[inline(always)]
    fn below(self, values: &[u32; LANES], shift: u32, limit: u32) -> Mask {
        let is_below = |value: &u32| Mask::from(value.wrapping_add(shift) < limit);
        values.iter().rfold(0, |mask, value| mask << 1 | is_below(value))
    }

    /// The vector with zeros outside the mask.
    #[inline(always)]
    fn keep(self, mask: Mask, vector: Self::Vector) -> Self::Vector {
        let values = self.values(vector);
        self.vector(from_fn(|at| if mask >> at & 1 == 1 { values[at] } else { Number::ZERO }))
    }

    /// Lanes outside the mask are zero, and their cells are not touched.
    #[inline(always)]
    fn load(self, cells: &[Cell<Self::Real>; LANES], mask: Mask) -> Self::Vector {
        self.vector(match mask {
            Mask::MAX => from_fn(|at| cells[at].get()),
            _ => from_fn(|at| if mask >> at & 1 == 1 { cells[at].get() } else { Number::ZERO }),
        })
    }

    /// Cells outside the mask are not touched.
    #[inline(always)]
    fn store(self, cells: &[Cell<Self::Real>; LANES], mask: Mask, vector: Self::Vector) {
        let values = self.values(vector);
        match mask {
            Mask::MAX => cells.iter().zip(values).for_each(|(cell, value)| cell.set(value)),
            _ => lanes_in(mask).for_each(|at| cells[at].set(values[at])),
        }
    }

    /// The numbers that have these bits as `f16`.
    #[inline(always)]
    fn widen_f16(self, bits: [u16; LANES]) -> Self::Vector {
        self.vector(from_fn(|at| Number::from_f32(half_bits::widen_f16(bits[at]))))
    }

    /// The numbers that have these bits as `bf16`.
    #[inline(always)]
    fn widen_bf16(self, bits: [u16; LANES]) -> Self::Vector {
        self.vector(from_fn(|at| Number::from_f32(half_bits::widen_bf16(bits[at]))))
    }

    /// The bits of the nearest `f16`, and of the even one in a tie.
    #[inline(always)]
    fn narrow_f16(self, vector: Self::Vector) -> [u16; LANES] {
        let values = self.values(vector);
        from_fn(|at| half_bits::narrow_f16(values[at].to_f32()))
    }

    /// The bits of the nearest `bf16`, and of the even one in a tie.
    #[inline(always)]
    fn narrow_bf16(self, vector: Self::Vector) -> [u16; LANES] {
        let values = self.values(vector);
        from_fn(|at| half_bits::narrow_bf16(values[at].to_f32()))
    }

    /// `into`, with each lane of the mask replaced by the lane of `from` that `sources` names.
    #[inline(always)]
    fn pick(
        self,
        into: Self::Vector,
        mask: Mask,
        from: Self::Vector,
        sources: &[u32; LANES],
    ) -> Self::Vector {
        let mut into = self.values(into);
        let from = self.values(from);
        lanes_in(mask).for_each(|at| into[at] = from[sources[at] as usize % LANES]);
        self.vector(into)
    }

    /// Swaps the rows and columns of a square.
    #[inline(always)]
    fn transpose(self, rows: &mut [Self::Vector; LANES]) {
        let mut columns = [[Self::Real::ZERO; LANES]; LANES];
        for (at, &row) in rows.iter().enumerate() {
            for (column, value) in columns.iter_mut().zip(self.values(row)) {
                column[at] = value;
            }
        }
        for (row, column) in rows.iter_mut().zip(columns) {
            *row = self.vector(column);
        }
    }
}

/// The numbers of the lanes in a mask.
#[inline(always)]
pub(in crate::cpu) fn lanes_in(mask: Mask) -> impl Iterator<Item = usize> {
    let without_lowest = |mask: &Mask| Some(mask & mask.wrapping_sub(1));
    std::iter::successors(Some(mask), without_lowest)
        .take_while(|&mask| mask != 0)
        .map(|mask| mask.trailing_zeros() as usize % LANES)
}
