//! The arguments of the kernels, in structs that Rust and CUDA share.
//!
//! `generated.rs` writes each struct's fields out for CUDA, where a `.cu` file takes them with
//! `FIELDS_OF(Name)`. So a field's type has to have the same name in both languages, and has to be
//! made of 8-byte words, which neither language pads.

use std::marker::PhantomData;

use crate::coded::Coded;
use crate::dtype::DType;
use crate::kernel::function::{MAP_OPERANDS, MAP_TENSORS};
use crate::kernel::normalization::{NORM_OPERANDS, NORM_TENSORS};
use crate::kernel::update::UPDATE_TENSORS;
use crate::kernel::{
    Activation, AttentionPass, Distribution, Formula, Function, Loss, Reduction, Sampling,
    UpdateRule,
};
use crate::layout::MAX_RANK;
use crate::walk::Walk;

/// The threads of a block.
pub(super) const THREADS: u64 = 256;
/// A thread loads this many elements before it uses any, which keeps the memory bus busy.
pub(super) const ITEMS: u64 = 4;
/// The size of a wide load or store, whose address has to be a multiple of it.
pub(super) const WIDE_BYTES: u64 = 16;
/// A whole bundle takes so much in the type that is computed in. In half precision, that of `f32`
/// is then stored in one wide access.
pub(super) const BUNDLE_BYTES: u64 = 2 * WIDE_BYTES;
/// The threads that the hardware runs in step.
const WARP: u64 = 32;

/// The widths of heads that attention has tiles for.
pub(super) const NARROW_HEAD: u64 = 64;
pub(super) const WIDE_HEAD: u64 = 128;
/// The queries or keys that a block of those tiles owns.
pub(super) const OWN_ROWS: u64 = 128;
/// The unit in which the tensor cores' rows are copied and loaded.
pub(super) const CHUNK_BYTES: u64 = 16;
/// The size of a query's summary, which `attend.cuh` defines, and the lanes that compute one.
pub(super) const SUMMARY_BYTES: u64 = 8;
pub(super) const SUMMARY_LANES: u64 = 8;

/// An address on the card, or 0 for something absent. In CUDA it is a `void*`.
pub(super) type Address = u64;
/// The [`Address`] of some `i64`s.
pub(super) type IndexAddress = u64;
/// The [`Address`] of a [`Fault`].
pub(super) type FaultAddress = u64;
/// 1 or 0.
pub(super) type Flag = u64;

/// The variant of an enum, without its fields.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(super) struct Code<E>(u64, PhantomData<E>);

impl<E: Coded> From<E> for Code<E> {
    fn from(value: E) -> Self {
        Self(value.code(), PhantomData)
    }
}

impl<E> Default for Code<E> {
    fn default() -> Self {
        Self(0, PhantomData)
    }
}

/// A shared struct, as it is written below.
pub(super) struct SharedStruct {
    pub(super) name: &'static str,
    pub(super) fields: &'static [Field],
}

pub(super) struct Field {
    pub(super) name: &'static str,
    pub(super) rust_type: &'static str,
}

/// Declares structs with C's layout, and lists them in `SHARED_STRUCTS`.
macro_rules! shared_structs {
    ($(
        $(#[$attribute:meta])*
        struct $name:ident $(<const $length:ident: usize>)? {
            $($(#[$field_attribute:meta])* $field:ident: $type:ty,)*
        }
    )*) => {
        $(
            $(#[$attribute])*
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub(super) struct $name $(<const $length: usize>)? {
                $($(#[$field_attribute])* pub(super) $field: $type,)*
            }
        )*

        pub(super) const SHARED_STRUCTS: &[SharedStruct] = &[$(SharedStruct {
            name: stringify!($name),
            fields: &[$(Field { name: stringify!($field), rust_type: stringify!($type) }),*],
        }),*];
    };
}

shared_structs! {
    /// A tensor's first element and its type.
    #[derive(Default)]
    struct Elements {
        data: Address,
        dtype: Code<DType>,
    }

    /// Nested loops over `N` tensors of one shape, innermost first. Neighbouring threads take
    /// neighbouring turns of the innermost loop, which coalesces their accesses.
    struct Loops<const N: usize> {
        /// The number of elements.
        count: u64,
        rank: u64,
        sizes: [u64; MAX_RANK],
        strides: [[u64; N]; MAX_RANK],
    }

    /// Loops whose innermost is cut into bundles, as `bundles.rs` explains. A line is one pass
    /// of that loop.
    struct Bundles<const N: usize> {
        /// The number of bundles in all lines.
        count: u64,
        lines: Loops<N>,
        per_line: u64,
        /// A line starts with so many long bundles, and its others are short.
        long_per_line: u64,
        long_items: u64,
        short_items: u64,
        bundle_strides: [u64; N],
        item_strides: [u64; N],
        /// Whether a tensor's long bundles are moved by wide accesses.
        wide: [Flag; N],
    }

    /// How a block shares out rows: a team of threads works on each.
    #[derive(Default)]
    struct Teams {
        /// The threads of a team, a power of two.
        width: u64,
        /// Whether a team's threads are neighbours, which suits rows that are contiguous.
        adjacent: Flag,
    }

    /// A tensor, or else one number in both of its forms.
    #[derive(Default)]
    struct Operand {
        elements: Elements,
        real: f64,
        whole: i64,
    }

    /// A tensor of the shape `[n, c, h, w]`.
    #[derive(Default)]
    struct Images {
        elements: Elements,
        sizes: [u64; 4],
        strides: [u64; 4],
    }

    #[derive(Default)]
    struct MapArguments {
        function: Code<Function>,
        activation: Code<Activation>,
        loss: Code<Loss>,
        /// The fields of the activation or of the loss, in their order.
        parameters: [f64; 2],
        /// The factor of the functions that have one.
        factor: f64,
        operands: [Operand; MAP_OPERANDS],
        out: Elements,
        bundles: Bundles<MAP_TENSORS>,
    }

    #[derive(Default)]
    struct NormalizeArguments {
        formula: Code<Formula>,
        divisor: u64,
        operands: [Operand; NORM_OPERANDS],
        /// For a sum this is contiguous, as `[rows, parts]`.
        out: Elements,
        teams: Teams,
        rows: Loops<NORM_TENSORS>,
        /// An element-wise step has all of its elements here.
        within_row: Bundles<NORM_TENSORS>,
    }

    #[derive(Default)]
    struct ReduceArguments {
        reduction: Code<Reduction>,
        /// What a sum is divided by.
        divisor: u64,
        input: Elements,
        /// In a second launch, the indices that the first one found.
        input_indices: IndexAddress,
        /// Contiguous, as `[rows, parts]`.
        out: Elements,
        /// Laid out like `out`.
        indices: IndexAddress,
        teams: Teams,
        /// Over the input, and the indices within a row.
        rows: Loops<2>,
        within_row: Bundles<2>,
    }

    /// The arrays are for the scores or their gradient, the earlier result, and what is written.
    struct SoftmaxArguments {
        is_log: Flag,
        tensors: [Elements; 3],
        teams: Teams,
        rows: Loops<3>,
        within_row: Bundles<3>,
    }

    /// The arrays and the loops are for the input and the result.
    struct RunningSumArguments {
        reversed: Flag,
        input: Elements,
        out: Elements,
        /// The elements of a row.
        length: u64,
        /// The strides within a row.
        steps: [u64; 2],
        teams: Teams,
        rows: Loops<2>,
    }

    #[derive(Default)]
    struct SortArguments {
        descending: Flag,
        input: Elements,
        indices: IndexAddress,
        /// The elements in a row of the input, and in one of the indices.
        length: u64,
        count: u64,
        /// The strides within a row of the input and of the indices.
        steps: [u64; 2],
        rows: Loops<2>,
        /// The pairs of a row in a step of the sort, a power of two.
        pairs: u64,
        /// A step compares the two halves of groups, each half of so many elements.
        half: u64,
        /// Whether it takes the second half from its end.
        mirrored: Flag,
    }

    /// The first index that was out of range. The host looks when it next waits, so a bad label is
    /// an ordinary error, where an assertion would end the context.
    struct Fault {
        /// 0 while there is no fault, and then 1 more than the tag of the launch.
        tag: u64,
        index: i64,
        size: u64,
    }

    /// The dimension that is indexed, and where to report an index outside it.
    struct Bounds {
        size: u64,
        stride: u64,
        tag: u64,
        fault: FaultAddress,
    }

    struct IndexArguments {
        table: Elements,
        index: IndexAddress,
        /// Whether a negative index counts from the end.
        from_end: Flag,
        values: Elements,
        bounds: Bounds,
        /// Over the table without its indexed dimension, the indices and the values.
        loops: Loops<3>,
    }

    struct LossArguments {
        /// The log-probabilities, or their gradient, which starts as zeros.
        scores: Elements,
        labels: IndexAddress,
        /// The loss, or its gradient.
        loss: Elements,
        /// The number of rows that count.
        counted: Elements,
        ignored: i64,
        classes: Bounds,
        /// Over the scores and the labels.
        rows: Loops<2>,
    }

    struct PoolArguments {
        size: [u64; 2],
        stride: [u64; 2],
        padding: [u64; 2],
        dilation: [u64; 2],
        input: Images,
        out: Images,
        /// Laid out like `out`.
        indices: IndexAddress,
    }

    struct ResampleArguments {
        sampling: Code<Sampling>,
        transposed: Flag,
        scale: [f64; 2],
        input: Images,
        out: Images,
    }

    struct AttendArguments {
        pass: Code<AttentionPass>,
        causal: Flag,
        scale: f64,
        kept_share: f64,
        state: u64,
        /// How many heads of queries share one of keys and values.
        group_size: u64,
        query: Images,
        key: Images,
        value: Images,
        bias: Images,
        log_sums: Images,
        result: Images,
        grad: Images,
        /// The tensor whose rows are summed.
        summed: Images,
        out: Images,
        /// A team for each column. `gridDim.y` covers the columns that one block cannot.
        teams: Teams,
    }

    /// A tensor of attention, with a row for each query or for each key.
    struct HeadRows {
        images: Images,
        /// Whether each row consists of whole chunks, at addresses that are multiples of their size.
        in_chunks: Flag,
    }

    /// One side is the queries with the result's gradient, and the other the keys with the values.
    /// The own side is the one that has the rows of `out`.
    struct TiledArguments {
        pass: Code<AttentionPass>,
        causal: Flag,
        scale: f64,
        has_dropout: Flag,
        /// Dropout keeps a weight whose random bits are below this, and multiplies it by the factor.
        kept_below: u64,
        kept_factor: f64,
        state: u64,
        /// How far apart the draws of neighbouring rows are, on the own side and on the other.
        draw_steps: [u64; 2],
        /// How many heads of queries share one of keys and values.
        group_size: u64,
        own: [HeadRows; 2],
        other: [HeadRows; 2],
        /// Own rows by other rows.
        bias: Images,
        log_sums: Images,
        out: HeadRows,
        /// The first head of this launch, counted through all samples.
        first_head: u64,
        /// For a gradient, those of the queries of this launch's heads.
        summaries: Address,
        summaries_per_head: u64,
    }

    struct SummaryArguments {
        /// Otherwise the means are zeros.
        has_means: Flag,
        log_sums: Images,
        result: Images,
        grad: Images,
        /// Counted through all samples.
        first_head: u64,
        /// The summaries of a head, with their padding, and of all heads.
        per_head: u64,
        count: u64,
        out: Address,
    }

    /// A move through a tensor and through an image, as in `unfold.rs`.
    struct Step {
        place: u64,
        y: u64,
        x: u64,
    }

    /// Some rows or some columns, each of which stands for an index into three dimensions.
    struct Stretch {
        first: u64,
        count: u64,
        sizes: [u64; 3],
        steps: [Step; 3],
    }

    struct TileArguments {
        tensor: Elements,
        origin: Step,
        /// The height and the width.
        image: [u64; 2],
        group_stride: u64,
        /// Contiguous, as `[group, slow, fast]`. The group is `blockIdx.y`.
        tile: Elements,
        slow: Stretch,
        fast: Stretch,
        /// Whether unpacking adds to the tensor.
        adds: Flag,
    }

    struct RandomArguments {
        distribution: Code<Distribution>,
        /// The fields of the distribution, in their order.
        parameters: [Operand; 2],
        state: u64,
        /// How many binary digits a uniform number gets.
        digits: u64,
        out: Elements,
        loops: Loops<1>,
    }

    struct ArangeArguments {
        start: Operand,
        step: Operand,
        out: Elements,
        loops: Loops<1>,
    }

    #[derive(Default)]
    struct UpdateArguments {
        rule: Code<UpdateRule>,
        step_size: f64,
        weight_decay: f64,
        shrink: f64,
        /// Adam's betas, or the shares of the old squares and of the new one.
        betas: [f64; 2],
        eps: f64,
        correction: f64,
        momentum: f64,
        nesterov: Flag,
        /// What the bytes of each tensor of state stand for, if it is coded.
        levels: [Elements; 2],
        scales: [Elements; 2],
        tensors: [Elements; UPDATE_TENSORS],
        bundles: Bundles<UPDATE_TENSORS>,
    }
}

impl Elements {
    pub(super) fn new(data: Address, dtype: DType) -> Self {
        Self { data, dtype: dtype.into() }
    }
}

/// Which elements lie next to each other in memory.
#[derive(Clone, Copy)]
pub(super) enum Neighbours {
    WithinRow,
    AcrossRows,
}

impl Teams {
    /// Teams for `rows` rows of `length` elements.
    pub(super) fn new(rows: u64, length: u64, neighbours: Neighbours) -> Self {
        let widest = match neighbours {
            Neighbours::WithinRow => THREADS,
            // Each thread of a warp should take another row, so that their accesses coalesce.
            Neighbours::AcrossRows => THREADS / rows.min(WARP).next_power_of_two(),
        };
        Self {
            width: (length / ITEMS).min(widest).next_power_of_two(),
            adjacent: matches!(neighbours, Neighbours::WithinRow).into(),
        }
    }

    /// Teams for rows of so many bundles. A short row still gets up to a warp, whose members
    /// coalesce their accesses and need no barrier.
    pub(super) fn for_bundles(rows: u64, bundles: u64, neighbours: Neighbours) -> Self {
        let teams = Self::new(rows, bundles, neighbours);
        let least = match neighbours {
            Neighbours::WithinRow => bundles.min(WARP).next_power_of_two(),
            Neighbours::AcrossRows => 1,
        };
        Self { width: teams.width.max(least), ..teams }
    }

    /// The blocks that have a team for each row.
    pub(super) fn blocks(&self, rows: u64) -> u64 {
        rows.div_ceil(THREADS / self.width)
    }
}

impl<const N: usize> Default for Loops<N> {
    fn default() -> Self {
        Self { count: 0, rank: 0, sizes: [0; MAX_RANK], strides: [[0; N]; MAX_RANK] }
    }
}

impl<const N: usize> From<Walk<N>> for Loops<N> {
    fn from(walk: Walk<N>) -> Self {
        let mut loops =
            Self { count: walk.len() as u64, rank: walk.loops.len() as u64, ..Self::default() };
        for (dim, level) in walk.loops.iter().rev().enumerate() {
            loops.sizes[dim] = level.length as u64;
            loops.strides[dim] = level.strides.map(|stride| stride as u64);
        }
        loops
    }
}

impl Fault {
    /// The bytes of a fault that has not happened.
    pub(super) const NONE: [u8; size_of::<Self>()] = [0; _];

    pub(super) fn from_bytes(bytes: [u8; size_of::<Self>()]) -> Self {
        // SAFETY: the fields are integers, for which any bits are valid.
        unsafe { std::mem::transmute(bytes) }
    }
}
