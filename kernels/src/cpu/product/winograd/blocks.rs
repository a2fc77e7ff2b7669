//! How images are cut into blocks of squares, and where a block's pixels and taps lie.

use std::array::from_fn;
use std::ops::Range;

use super::transforms::{OUT_SIDE, SIDE, Square, TAPS};
use crate::buffer::View;
use crate::cpu::elements::Access;
use crate::cpu::product::grid::{Grid, Lanes};
use crate::cpu::product::plan::Cut;
use crate::cpu::scratch::BLOCK_ROWS;
use crate::unfold::{Axis, Dim, Matrix};

/// The most squares of a block. It has room for two images of 14 × 14, which many networks have.
pub(super) const BLOCK_SQUARES: usize = 17 * BLOCK_ROWS;
/// The most pixels or taps that are staged at once. A block of one column of squares has 824.
pub(super) const STAGED: usize = 832;
/// The chunk after those stands for every pixel outside the image.
pub(super) const OUTSIDE: usize = STAGED;
/// A block has at least so many rows of squares, since neighbouring rows share input pixels.
const LEAST_ROWS: usize = 3;

/// A cut of the squares of a batch of images.
pub(super) struct Blocks {
    samples: Cut,
    down: Cut,
    across: Cut,
}

/// Some squares of some samples.
pub(super) struct Block {
    samples: Range<usize>,
    /// Down and across.
    squares: [Range<usize>; 2],
}

impl Blocks {
    pub(super) fn of(out: &View<'_>) -> Self {
        let shape = &out.layout.shape;
        let across = Cut::new(0..shape[3].div_ceil(OUT_SIDE), BLOCK_SQUARES / LEAST_ROWS, 1);
        let down = Cut::new(0..shape[2].div_ceil(OUT_SIDE), BLOCK_SQUARES / across.part_size(), 1);
        let sides = [down.part_size(), across.part_size()];
        let squares: usize = sides.iter().product();
        let pixels: usize = sides.iter().map(|side| (side - 1) * OUT_SIDE + SIDE).product();
        let samples = Cut::new(0..shape[0], (BLOCK_SQUARES / squares).min(STAGED / pixels), 1);
        Self { samples, down, across }
    }

    pub(super) fn count(&self) -> usize {
        self.samples.count() * self.down.count() * self.across.count()
    }

    pub(super) fn block(&self, number: usize) -> Block {
        let line = number / self.across.count();
        Block {
            samples: self.samples.part(line / self.down.count()),
            squares: [
                self.down.part(line % self.down.count()),
                self.across.part(number % self.across.count()),
            ],
        }
    }
}

/// Squares of side `N` in one tensor, for each of a group's channels.
pub(super) struct Patch<'a, const N: usize> {
    /// A row for each channel, and a column for each entry that is staged.
    pub(super) grid: Grid<'a, f32>,
    pub(super) lanes: Vec<Lanes>,
    pub(super) squares: Vec<Square<N>>,
}

/// One group's share of the tensors of a convolution.
#[derive(Clone, Copy)]
pub(super) struct Group<'a> {
    pub(super) access: &'a Access<'a>,
    pub(super) number: usize,
    pub(super) count: usize,
}

impl<'a> Group<'a> {
    /// The pixels under a block's squares, which start `padding` before the image.
    pub(super) fn pixels<const N: usize>(
        self,
        images: &'a View<'a>,
        block: &Block,
        padding: [usize; 2],
    ) -> Patch<'a, N> {
        let shape = &images.layout.shape;
        let strides = &images.layout.strides;
        let [rows, columns] = from_fn(|axis| {
            let squares = &block.squares[axis];
            let end = (squares.end - 1) * OUT_SIDE + N - padding[axis];
            (squares.start * OUT_SIDE).saturating_sub(padding[axis])..end.min(shape[2 + axis])
        });
        // How far each pixel of a square is from the first staged one, along one axis.
        let offsets = |axis: usize, pixels: &Range<usize>, pitch: usize| -> Vec<[usize; N]> {
            let offset = |square: usize, at: usize| {
                let pixel = (square * OUT_SIDE + at).wrapping_sub(padding[axis]);
                if pixels.contains(&pixel) { (pixel - pixels.start) * pitch } else { OUTSIDE }
            };
            block.squares[axis].clone().map(|square| from_fn(|at| offset(square, at))).collect()
        };
        let down = offsets(0, &rows, columns.len());
        let across = offsets(1, &columns, 1);

        let mut squares = Vec::with_capacity(BLOCK_SQUARES);
        for sample in 0..block.samples.len() {
            let first = sample * rows.len() * columns.len();
            for ys in &down {
                for xs in &across {
                    squares.push(from_fn(|y| {
                        from_fn(|x| (first + ys[y] + xs[x]).min(OUTSIDE) as u16)
                    }));
                }
            }
        }

        let spans = [(&block.samples, strides[0]), (&rows, strides[2]), (&columns, strides[3])];
        let entries = Axis { dims: spans.map(|(span, stride)| Dim::plain(span.len(), stride)) };
        let first = spans.iter().map(|(span, stride)| span.start * stride).sum();
        let channels = shape[1] / self.count;
        let matrix = Matrix::plain(
            images,
            channels * strides[1],
            Axis::plain(channels, strides[1]),
            entries,
        );
        self.patch(&matrix.moved(first), squares)
    }

    /// The taps of some channels, with a row for each filter. If `backwards`, they are those of the
    /// convolution that gives the input's gradient: filters and channels swap, and each square turns
    /// by half.
    pub(super) fn taps(
        self,
        weight: &'a View<'a>,
        channels: &Range<usize>,
        backwards: bool,
    ) -> Patch<'a, TAPS> {
        let shape = &weight.layout.shape;
        let strides = &weight.layout.strides;
        let filters = shape[0] / self.count;
        let (rows, stride) = match backwards {
            false => (Axis::plain(filters, strides[0]), strides[1]),
            true => (Axis::plain(shape[1], strides[1]), strides[0]),
        };
        let dims = [
            Dim::plain(channels.len(), stride),
            Dim::plain(TAPS, strides[2]),
            Dim::plain(TAPS, strides[3]),
        ];
        let matrix = Matrix::plain(weight, filters * strides[0], rows, Axis { dims });

        let turned = |tap: usize| if backwards { TAPS - 1 - tap } else { tap };
        let square = |channel| {
            from_fn(|y| from_fn(|x| ((channel * TAPS + turned(y)) * TAPS + turned(x)) as u16))
        };
        self.patch(
            &matrix.moved(channels.start * stride),
            (0..channels.len()).map(square).collect(),
        )
    }

    fn patch<const N: usize>(self, matrix: &Matrix<'a>, squares: Vec<Square<N>>) -> Patch<'a, N> {
        let lanes = Lanes::along(&matrix.columns, 0..matrix.columns.len());
        Patch { grid: Grid::of(self.access, matrix, self.number), lanes, squares }
    }
}
