//! Matrix products, and convolutions as products of tiles that fit into the scratch space.

use std::ops::Range;

use super::map::zero;
use crate::buffer::{Buffer, View};
use crate::cuda::arguments::{self, Address, Elements, ITEMS, Stretch, TileArguments};
use crate::cuda::blas::{Batch, Extent, Workspace};
use crate::cuda::families::{Family, PACK, UNPACK};
use crate::cuda::modules::Grid;
use crate::cuda::queue::{Queue, Queued};
use crate::cuda::switches::{Factors, Switches};
use crate::dtype::DType;
use crate::kernel::Convolution;
use crate::unfold::{Axis, Matrix, Product, Step, WriteMode};
use crate::walk::pieces;

/// The groups of one launch are its grid's second dimension, which has this limit.
const MAX_GROUPS: usize = u16::MAX as usize;
/// cuBLAS may fail with a smaller workspace.
const LEAST_WORKSPACE_BYTES: usize = 16 << 10;

pub(super) fn matmul(
    queue: &mut Queue<'_>,
    views: Product<&View<'_>>,
    mode: WriteMode,
    workspace: Option<&Buffer>,
) -> Queued {
    if [views.left, views.right, views.out].iter().any(|view| view.layout.numel() == 0) {
        return match mode {
            WriteMode::Add => Ok(()),
            WriteMode::Replace => zero(queue, views.out),
        };
    }

    let batches = views.map(|view| {
        let extent =
            |dim| Extent { size: view.layout.shape[dim], stride: view.layout.strides[dim] };
        Batch {
            address: queue.address(view),
            dtype: view.dtype,
            matrices: extent(0),
            rows: extent(1),
            columns: extent(2),
        }
    });
    let workspace = match workspace {
        Some(buffer) if buffer.bytes() >= LEAST_WORKSPACE_BYTES => {
            Workspace { address: buffer.address_on(queue.owner), bytes: buffer.bytes() }
        }
        _ => queue.gpu.scratch.workspace(),
    };
    let factors = Switches::current().matmul_factors(queue.gpu.info.architecture);
    multiply(queue, batches, mode, factors, workspace, &views.out.buffer)
}

/// Calls cuBLAS. If that fails, it empties the cache that `out` comes from, and tries again.
fn multiply(
    queue: &mut Queue<'_>,
    batches: Product<Batch>,
    mode: WriteMode,
    factors: Factors,
    workspace: Workspace,
    out: &Buffer,
) -> Queued {
    let gpu = queue.gpu;
    let make_room = || gpu.make_room(out);
    gpu.context.enter()?;
    // SAFETY: the context is current, and the memory is that of checked views or scratch.
    unsafe { queue.blas.multiply(batches, mode, factors, workspace, make_room) }
}

pub(super) fn convolve_in_tiles(
    queue: &mut Queue<'_>,
    convolution: &Convolution<'_>,
    factors: Factors,
) -> Queued {
    let Product { left, right, out } = convolution.as_product();
    let whole = Sizes {
        groups: convolution.groups,
        rows: out.rows.len(),
        inner: left.columns.len(),
        columns: out.columns.len(),
    };
    if [whole.groups, whole.rows, whole.inner, whole.columns].contains(&0) {
        return if convolution.accumulate { Ok(()) } else { zero(queue, out.view) };
    }

    // A product in half precision is summed in f32, also from one tile to the next.
    let dtype = out.view.dtype;
    let sum_dtype = dtype.promote(DType::F32);
    let scratch = queue.gpu.scratch;
    let [left_part, right_part, out_part] = scratch.parts();
    let left = Staging { matrix: left, address: left_part, dtype };
    let right = Staging { matrix: right, address: right_part, dtype };
    let out = Staging { matrix: out, address: out_part, dtype: sum_dtype };
    let tile = whole.largest_tile(scratch.part_bytes() as usize / sum_dtype.size());
    let has_one_inner_piece = tile.inner == whole.inner;

    for groups in pieces(whole.groups, tile.groups) {
        for rows in pieces(whole.rows, tile.rows) {
            for columns in pieces(whole.columns, tile.columns) {
                let out_tile = out.tile(&groups, &rows, &columns);
                for inner in pieces(whole.inner, tile.inner) {
                    let left_tile = left.tile(&groups, &rows, &inner);
                    let right_tile = right.tile(&groups, &inner, &columns);
                    let left_is_still_packed = has_one_inner_piece && columns.start > 0;
                    if !left_is_still_packed {
                        left_tile.transfer(queue, PACK, WriteMode::Replace)?;
                    }
                    right_tile.transfer(queue, PACK, WriteMode::Replace)?;

                    let tiles = Product { left: &left_tile, right: &right_tile, out: &out_tile };
                    let mode = WriteMode::add_if(inner.start > 0);
                    let buffer = &out.matrix.view.buffer;
                    let batches = tiles.map(Tile::batch);
                    multiply(queue, batches, mode, factors, scratch.workspace(), buffer)?;
                }
                out_tile.transfer(queue, UNPACK, convolution.write_mode())?;
            }
        }
    }
    Ok(())
}

/// The sizes of a batch of products, each of `[rows, inner] × [inner, columns]`.
#[derive(Clone, Copy)]
struct Sizes {
    groups: usize,
    rows: usize,
    inner: usize,
    columns: usize,
}

impl Sizes {
    /// The largest part whose three matrices have at most `room` elements each.
    fn largest_tile(mut self, room: usize) -> Self {
        self.groups = self.groups.min(MAX_GROUPS);
        let Self { groups, rows, inner, columns } = &mut self;
        shrink_to_fit([groups, rows, inner], room);
        shrink_to_fit([groups, inner, columns], room);
        shrink_to_fit([groups, rows, columns], room);
        self
    }
}

/// Halves the longest side of a batch of matrices until it has at most `room` elements.
fn shrink_to_fit(mut sides: [&mut usize; 3], room: usize) {
    while sides.iter().fold(1usize, |count, side| count.saturating_mul(**side)) > room {
        let longest = sides.iter_mut().max_by_key(|side| ***side).expect("there are three");
        // Powers of two keep a tile's rows aligned for tensor cores.
        **longest = longest.next_power_of_two() / 2;
    }
}

/// A matrix, and the part of the scratch space that its tiles pass through.
struct Staging<'a> {
    matrix: Matrix<'a>,
    address: Address,
    /// The type of a tile's elements.
    dtype: DType,
}

impl Staging<'_> {
    fn tile(&self, groups: &Range<usize>, rows: &Range<usize>, columns: &Range<usize>) -> Tile<'_> {
        Tile { staging: self, groups: groups.clone(), rows: rows.clone(), columns: columns.clone() }
    }
}

/// Some groups, rows and columns of a matrix, in the scratch space.
struct Tile<'a> {
    staging: &'a Staging<'a>,
    groups: Range<usize>,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl Tile<'_> {
    /// A tile runs along whichever axis is closer together in the tensor, so that accesses to both
    /// coalesce. cuBLAS takes either order.
    fn is_row_major(&self) -> bool {
        let matrix = &self.staging.matrix;
        matrix.columns.innermost_stride() <= matrix.rows.innermost_stride()
    }

    fn batch(&self) -> Batch {
        let rows = self.rows.len();
        let columns = self.columns.len();
        let is_row_major = self.is_row_major();
        Batch {
            address: self.staging.address,
            dtype: self.staging.dtype,
            matrices: Extent { size: self.groups.len(), stride: rows * columns },
            rows: Extent { size: rows, stride: if is_row_major { columns } else { 1 } },
            columns: Extent { size: columns, stride: if is_row_major { 1 } else { rows } },
        }
    }

    /// Packs the tile from its tensor, or unpacks it into its tensor.
    fn transfer(
        &self,
        queue: &Queue<'_>,
        family: Family<TileArguments>,
        mode: WriteMode,
    ) -> Queued {
        let matrix = &self.staging.matrix;
        let mut slow = stretch(&matrix.rows, &self.rows);
        let mut fast = stretch(&matrix.columns, &self.columns);
        if !self.is_row_major() {
            std::mem::swap(&mut slow, &mut fast);
        }
        let arguments = TileArguments {
            tensor: queue.elements(matrix.view),
            origin: step(matrix.origin_of(self.groups.start)),
            image: matrix.image.map(|size| size as u64),
            group_stride: matrix.group_stride as u64,
            tile: Elements::new(self.staging.address, self.staging.dtype),
            slow,
            fast,
            adds: (mode == WriteMode::Add).into(),
        };

        let threads = slow.count.div_ceil(ITEMS) * fast.count;
        let grid = Grid { y: self.groups.len() as u64, ..Grid::thread_for_each(threads) };
        queue.launch(family, self.staging.dtype, grid, &arguments)
    }
}

fn step(step: Step) -> arguments::Step {
    arguments::Step { place: step.place as u64, y: step.y as u64, x: step.x as u64 }
}

fn stretch(axis: &Axis, entries: &Range<usize>) -> Stretch {
    Stretch {
        first: entries.start as u64,
        count: entries.len() as u64,
        sizes: axis.dims.map(|dim| dim.size as u64),
        steps: axis.dims.map(|dim| step(dim.step)),
    }
}
