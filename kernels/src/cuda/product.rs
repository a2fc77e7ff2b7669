//! Matrix products, and convolutions as products of tiles that fit into the scratch space.

use std::ops::Range;

use super::arguments::{Elements, ITEMS, Stretch, THREADS, TileArguments};
use super::blas::Batch;
use super::launch::{Queue, Queued, for_dtype};
use crate::unfold::{Axis, Matrix, Step, pieces};
use crate::{Buffer, Convolution, DType, View};

/// The groups of one launch are its grid's second dimension, which has this limit.
const MAX_GROUPS: usize = 65_535;

/// Some groups, rows and columns of a matrix, in the scratch space.
struct Tile<'a> {
    matrix: &'a Matrix<'a>,
    ranges: [&'a Range<usize>; 3],
    address: u64,
    dtype: DType,
}

impl Tile<'_> {
    /// A tile runs along whichever axis is closer together in the tensor, so that accesses to both
    /// coalesce. cuBLAS takes either order.
    fn is_row_major(&self) -> bool {
        self.matrix.columns.innermost_stride() <= self.matrix.rows.innermost_stride()
    }

    fn batch(&self) -> Batch {
        let [groups, rows, columns] = self.ranges.map(Range::len);
        let (down, across) = if self.is_row_major() { (columns, 1) } else { (1, rows) };
        Batch {
            address: self.address,
            dtype: self.dtype,
            axes: [(groups, rows * columns), (rows, down), (columns, across)],
        }
    }
}

fn words(step: Step) -> [u64; 3] {
    [step.place, step.y, step.x].map(|part| part as u64)
}

fn stretch(axis: &Axis, range: &Range<usize>) -> Stretch {
    let (sizes, steps) = (axis.dims.map(|dim| dim.0 as u64), axis.dims.map(|dim| words(dim.1)));
    Stretch { first: range.start as u64, count: range.len() as u64, sizes, steps }
}

/// The largest tiles of `[groups, m, k, n]` whose three matrices have at most `room` elements each.
fn tile_sizes(mut sizes: [usize; 4], room: usize) -> [usize; 4] {
    sizes[0] = sizes[0].min(MAX_GROUPS);
    while let Some(too_large) = [[0, 1, 2], [0, 2, 3], [0, 1, 3]].into_iter().find(|dims| {
        dims.iter().fold(1usize, |count, &dim| count.saturating_mul(sizes[dim])) > room
    }) {
        let longest = too_large.into_iter().max_by_key(|&dim| sizes[dim]).expect("there are three");
        // Powers of two keep a tile's rows aligned for tensor cores.
        sizes[longest] = sizes[longest].next_power_of_two() / 2;
    }
    sizes
}

impl Queue<'_> {
    pub(super) fn matmul(
        &mut self,
        views: [&View<'_>; 3],
        accumulate: bool,
        workspace: Option<&Buffer>,
    ) -> Queued {
        if views.iter().any(|view| view.layout.numel() == 0) {
            return if accumulate { Ok(()) } else { self.zero(views[2]) };
        }
        let batches = views.map(|view| {
            let axes =
                std::array::from_fn(|dim| (view.layout.shape[dim], view.layout.strides[dim]));
            Batch { address: self.cuda.address(view), dtype: view.dtype, axes }
        });
        // cuBLAS may fail with less than 16 KiB.
        let workspace = workspace.filter(|buffer| buffer.bytes() >= 16 << 10);
        let workspace = workspace.map(|buffer| (buffer.address_on(self.cuda), buffer.bytes()));
        self.multiply(batches, accumulate, workspace, views[2].buffer)
    }

    fn multiply(
        &mut self,
        batches: [Batch; 3],
        accumulate: bool,
        workspace: Option<(u64, usize)>,
        out: &Buffer,
    ) -> Queued {
        let gpu = self.cuda.gpu;
        // cuBLAS hides an earlier fatal error behind its own. It also loads its kernels at their
        // first use, for which the cache may have left no room.
        let make_room = || {
            gpu.context.synchronize()?;
            out.memory().empty_cache();
            gpu.context.enter()
        };
        gpu.context.enter()?;
        let workspace = workspace.unwrap_or(gpu.scratch.workspace());
        // SAFETY: the context is current, and the memory is that of checked views or scratch.
        unsafe { self.blas.multiply(batches, accumulate, workspace, make_room) }
    }

    pub(super) fn convolve(&mut self, convolution: &Convolution<'_>) -> Queued {
        let ([left, right, out], adds) = convolution.as_product();
        let sizes = [convolution.groups, out.rows.len(), left.columns.len(), out.columns.len()];
        if sizes.contains(&0) {
            return self.zero(out.view);
        }
        // A product in half precision is summed in f32, also from one tile to the next.
        let (dtype, sums, scratch) =
            (out.view.dtype, out.view.dtype.promote(DType::F32), self.cuda.gpu.scratch);
        let tile = tile_sizes(sizes, scratch.part_bytes() as usize / sums.size());
        let [groups, rows, inner, columns] =
            [0, 1, 2, 3].map(|dim| Vec::from_iter(pieces(sizes[dim], tile[dim])));
        for (groups, rows) in
            groups.iter().flat_map(|groups| rows.iter().map(move |rows| (groups, rows)))
        {
            for (position, columns) in columns.iter().enumerate() {
                let c = Tile {
                    matrix: &out,
                    ranges: [groups, rows, columns],
                    address: scratch.part(2),
                    dtype: sums,
                };
                for part in &inner {
                    let a = Tile {
                        matrix: &left,
                        ranges: [groups, rows, part],
                        address: scratch.part(0),
                        dtype,
                    };
                    let b = Tile {
                        matrix: &right,
                        ranges: [groups, part, columns],
                        address: scratch.part(1),
                        dtype,
                    };
                    if position == 0 || inner.len() > 1 {
                        self.move_tile(for_dtype!("pack", dtype), &a, false)?;
                    }
                    self.move_tile(for_dtype!("pack", dtype), &b, false)?;
                    self.multiply(
                        [&a, &b, &c].map(Tile::batch),
                        part.start > 0,
                        None,
                        out.view.buffer,
                    )?;
                }
                self.move_tile(for_dtype!("unpack", dtype), &c, adds)?;
            }
        }
        Ok(())
    }

    fn move_tile(&self, name: &'static str, tile: &Tile<'_>, adds: bool) -> Queued {
        let (matrix, [groups, rows, columns]) = (tile.matrix, tile.ranges);
        let (rows, columns) = (stretch(&matrix.rows, rows), stretch(&matrix.columns, columns));
        let (slow, fast) = if tile.is_row_major() { (rows, columns) } else { (columns, rows) };
        let arguments = TileArguments {
            tensor: self.elements(matrix.view),
            origin: words(matrix.origin_of(groups.start)),
            image: matrix.image.map(|size| size as u64),
            group_stride: matrix.group_stride as u64,
            tile: Elements::new(tile.address, tile.dtype),
            slow,
            fast,
            adds: adds.into(),
        };
        self.launch(
            name,
            [(slow.count.div_ceil(ITEMS) * fast.count).div_ceil(THREADS), groups.len() as u64],
            &arguments,
        )
    }
}
