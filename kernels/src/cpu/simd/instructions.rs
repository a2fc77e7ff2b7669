//! What a product needs of a set of vector instructions.

use std::cell::Cell;

/// The numbers in a vector.
pub(in crate::cpu) const LANES: usize = 16;

/// One bit for each lane, the first in the lowest.
pub(in crate::cpu) type Mask = u16;

/// A set of instructions. A value of the type proves that the processor has them.
pub(in crate::cpu) trait Simd: Copy {
    type Real: Copy;
    type Vector: Copy;
    /// How many vectors of a row a product sums at once. Six rows of them have to fit the
    /// registers, with room to spare. This is 1 or 4.
    const SPAN: usize;

    /// Runs `work` as compiled for these instructions. Only what is inlined into it gains.
    fn enter<R>(self, work: impl FnOnce() -> R) -> R;

    fn vector(self, values: [Self::Real; LANES]) -> Self::Vector;

    fn values(self, vector: Self::Vector) -> [Self::Real; LANES];

    /// A vector with the value in every lane.
    fn splat(self, value: Self::Real) -> Self::Vector;

    fn add(self, left: Self::Vector, right: Self::Vector) -> Self::Vector;

    /// `left * right + sum`.
    fn mul_add(self, left: Self::Vector, right: Self::Vector, sum: Self::Vector) -> Self::Vector;

    /// The lanes in which `values + shift`, wrapping, is less than `limit`.
    fn below(self, values: &[u32; LANES], shift: u32, limit: u32) -> Mask;

    /// Lanes outside the mask are zero, and their cells are not touched.
    fn load(self, cells: &[Cell<Self::Real>; LANES], mask: Mask) -> Self::Vector;

    /// Cells outside the mask are not touched.
    fn store(self, cells: &[Cell<Self::Real>; LANES], mask: Mask, vector: Self::Vector);

    /// `into`, with each lane of the mask replaced by the lane of `from` that `sources` names.
    fn pick(
        self,
        into: Self::Vector,
        mask: Mask,
        from: Self::Vector,
        sources: &[u32; LANES],
    ) -> Self::Vector;

    /// The lanes of both vectors in turns, which fill two vectors.
    fn interleave(self, first: Self::Vector, second: Self::Vector) -> [Self::Vector; 2];

    /// Swaps the rows and columns of a square. Written as one binary number, an entry's row and
    /// column rotate by one digit in each round.
    #[inline(always)]
    fn transpose(self, rows: &mut [Self::Vector; LANES]) {
        for _ in 0..LANES.ilog2() {
            let before = *rows;
            for at in 0..LANES / 2 {
                [rows[2 * at], rows[2 * at + 1]] =
                    self.interleave(before[at], before[at + LANES / 2]);
            }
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
