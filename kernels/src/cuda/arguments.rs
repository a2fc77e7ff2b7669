//! The arguments of the kernels. Each struct is the twin of one in a `.cu` file, which explains it.

use crate::walk::Walk;
use crate::{DType, MAX_RANK};

pub(super) const THREADS: u64 = 256;
pub(super) const ITEMS: u64 = 4;

/// The argument of a family of kernels.
pub(super) trait Arguments {
    /// The file that defines the kernels, without `.cu`.
    const FILE: &str;
}

macro_rules! twins {
    ($($name:ident $(in $file:literal)? { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy, Default)]
            pub(super) struct $name {
                $(pub(super) $field: $type),*
            }

            $(impl Arguments for $name {
                const FILE: &str = $file;
            })?
        )*
    };
}

twins! {
    Elements { data: u64, dtype: u64 }
    Teams { width: u64, adjacent: u64 }
    Operand { elements: Elements, real: f64, whole: i64 }
    MapArguments in "map" {
        function: u64, kind: u64, parameters: [f64; 2], operands: [Operand; 3], out: Elements, loops: Loops<4>,
    }
    NormalizeArguments in "normalize" {
        formula: u64, divisor: u64, operands: [Operand; 7], out: Elements, teams: Teams, rows: Loops<8>,
        within_row: Loops<8>,
    }
    ReduceArguments in "reduce" {
        reduction: u64, divisor: u64, input: Elements, input_indices: u64, out: Elements, indices: u64,
        teams: Teams, rows: Loops<1>, within_row: Loops<1>,
    }
    SoftmaxArguments in "softmax" {
        is_log: u64, tensors: [Elements; 3], length: u64, steps: [u64; 3], teams: Teams, rows: Loops<3>,
    }
    Bounds { size: u64, stride: u64, tag: u64, fault: u64 }
    IndexArguments in "index" { table: Elements, index: u64, values: Elements, bounds: Bounds, loops: Loops<3> }
    LossArguments in "index" {
        scores: Elements, labels: u64, loss: Elements, counted: Elements, ignored: i64, classes: Bounds,
        rows: Loops<2>,
    }
    Images { elements: Elements, sizes: [u64; 4], strides: [u64; 4] }
    PoolArguments in "pool" {
        size: [u64; 2], stride: [u64; 2], padding: [u64; 2], dilation: [u64; 2], input: Images, out: Images,
        indices: u64,
    }
    ResampleArguments in "resample" { sampling: u64, transposed: u64, scale: [f64; 2], input: Images, out: Images }
    AttendArguments in "attend" {
        pass: u64, causal: u64, scale: f64, kept_share: f64, state: u64, query: Images, key: Images,
        value: Images, bias: Images, log_sums: Images, result: Images, grad: Images, summed: Images,
        out: Images, teams: Teams,
    }
    Stretch { first: u64, count: u64, sizes: [u64; 3], steps: [[u64; 3]; 3] }
    TileArguments in "tile" {
        tensor: Elements, origin: [u64; 3], image: [u64; 2], group_stride: u64, tile: Elements,
        slow: Stretch, fast: Stretch, adds: u64,
    }
    FillArguments in "fill" {
        contents: u64, real: [f64; 2], whole: [i64; 2], state: u64, digits: u64, out: Elements,
        loops: Loops<1>,
    }
    UpdateArguments in "update" {
        rule: u64, step_size: f64, weight_decay: f64, shrink: f64, betas: [f64; 2], eps: f64,
        correction: f64, momentum: f64, tensors: [Elements; 4], loops: Loops<4>,
    }
}

impl Elements {
    pub(super) fn new(data: u64, dtype: DType) -> Self {
        Self { data, dtype: dtype as u64 }
    }
}

impl Teams {
    /// Teams for rows of this length. `adjacent` says that a row's elements are neighbours.
    pub(super) fn new(rows: u64, length: u64, adjacent: bool) -> Self {
        // Otherwise neighbouring rows are, and a warp's 32 threads should each take one of them.
        let widest = if adjacent { THREADS } else { THREADS / rows.min(32).next_power_of_two() };
        Self { width: (length / ITEMS).min(widest).next_power_of_two(), adjacent: adjacent.into() }
    }

    pub(super) fn blocks(&self, rows: u64) -> u64 {
        rows.div_ceil(THREADS / self.width)
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Loops<const N: usize> {
    pub(super) count: u64,
    rank: u64,
    sizes: [u64; MAX_RANK],
    pub(super) strides: [[u64; N]; MAX_RANK],
}

impl<const N: usize> Default for Loops<N> {
    fn default() -> Self {
        Self { count: 0, rank: 0, sizes: [0; MAX_RANK], strides: [[0; N]; MAX_RANK] }
    }
}

impl<const N: usize> From<Walk<N>> for Loops<N> {
    fn from(walk: Walk<N>) -> Self {
        let mut loops = Self { count: 1, rank: walk.loops.len() as u64, ..Self::default() };
        for (dim, &(size, strides)) in walk.loops.iter().rev().enumerate() {
            (loops.sizes[dim], loops.strides[dim]) =
                (size as u64, strides.map(|stride| stride as u64));
            loops.count *= size as u64;
        }
        loops
    }
}

impl<const N: usize> Loops<N> {
    /// The blocks that it takes where each thread has [`ITEMS`] elements.
    pub(super) fn blocks(&self) -> u64 {
        self.count.div_ceil(THREADS * ITEMS)
    }
}
