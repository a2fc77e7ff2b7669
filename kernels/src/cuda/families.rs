//! The table of CUDA kernels.
//!
//! A family is a function template in a `.cu` file, which takes one struct. `generated.rs` makes a
//! kernel of it for each type that it computes in, such as `map_f32`.

use std::marker::PhantomData;

use super::arguments::{
    ArangeArguments, AttendArguments, IndexArguments, LossArguments, MapArguments,
    NormalizeArguments, PoolArguments, RandomArguments, ReduceArguments, ResampleArguments,
    RunningSumArguments, SoftmaxArguments, SortArguments, TileArguments, UpdateArguments,
};
use super::arguments::{SummaryArguments, TiledArguments};
use crate::dtype::ComputeType;

/// Names a family whose kernels take an `A`.
#[derive(Clone, Copy)]
pub(super) struct Family<A> {
    function: &'static str,
    arguments: PhantomData<A>,
}

impl<A> Family<A> {
    /// The family's kernel that computes in this type.
    pub(super) fn computing_in(self, compute: ComputeType) -> KernelId {
        KernelId { function: self.function, compute }
    }
}

/// One kernel of a family.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct KernelId {
    pub(super) function: &'static str,
    pub(super) compute: ComputeType,
}

impl KernelId {
    /// The name of the type that the kernel computes in, which `common.cuh` spells as Rust does.
    pub(super) fn type_name(self) -> &'static str {
        match self.compute {
            ComputeType::F32 => "f32",
            ComputeType::F64 => "f64",
            ComputeType::I64 => "i64",
        }
    }

    /// The kernel's name in the compiled module.
    pub(super) fn symbol(self) -> String {
        format!("{}_{}", self.function, self.type_name())
    }
}

/// A `.cu` file, which compiles to one module.
pub(super) struct File {
    /// The name without `.cu`.
    pub(super) stem: &'static str,
    pub(super) text: &'static str,
    pub(super) kernels: &'static [Declaration],
}

/// What it takes to declare a kernel in CUDA.
pub(super) struct Declaration {
    pub(super) id: KernelId,
    pub(super) argument_type: &'static str,
    pub(super) argument_bytes: usize,
}

/// Declares a constant for each family, and lists the files with their kernels in `FILES`.
macro_rules! families {
    ($($stem:literal {
        $($constant:ident = $function:ident($arguments:ident) in $($compute:ident)|+;)*
    })*) => {
        $($(
            pub(super) const $constant: Family<$arguments> =
                Family { function: stringify!($function), arguments: PhantomData };
        )*)*

        pub(super) const FILES: &[File] = &[$(File {
            stem: $stem,
            text: include_str!(concat!("kernels/", $stem, ".cu")),
            kernels: &[$($(Declaration {
                id: KernelId { function: stringify!($function), compute: ComputeType::$compute },
                argument_type: stringify!($arguments),
                argument_bytes: size_of::<$arguments>(),
            },)+)*],
        }),*];
    };
}

families! {
    "attend" {
        ATTEND_LOG_SUMS = attend_log_sums(AttendArguments) in F32 | F64;
        ATTEND = attend(AttendArguments) in F32 | F64;
        SUMMARIZE_QUERIES = summarize_queries(SummaryArguments) in F32;
    }
    "attend_bf16" {
        NARROW_BF16_RESULT = narrow_bf16_result(TiledArguments) in F32;
        WIDE_BF16_RESULT = wide_bf16_result(TiledArguments) in F32;
        NARROW_BF16_GRAD = narrow_bf16_grad(TiledArguments) in F32;
        WIDE_BF16_GRAD = wide_bf16_grad(TiledArguments) in F32;
    }
    "attend_f16" {
        NARROW_F16_RESULT = narrow_f16_result(TiledArguments) in F32;
        WIDE_F16_RESULT = wide_f16_result(TiledArguments) in F32;
        NARROW_F16_GRAD = narrow_f16_grad(TiledArguments) in F32;
        WIDE_F16_GRAD = wide_f16_grad(TiledArguments) in F32;
    }
    "attend_f32" {
        NARROW_F32_RESULT = narrow_f32_result(TiledArguments) in F32;
        WIDE_F32_RESULT = wide_f32_result(TiledArguments) in F32;
        NARROW_F32_GRAD = narrow_f32_grad(TiledArguments) in F32;
        WIDE_F32_GRAD = wide_f32_grad(TiledArguments) in F32;
    }
    "fill" {
        RANDOM = draw(RandomArguments) in F64;
        ARANGE = arange(ArangeArguments) in F64 | I64;
    }
    "index" {
        GATHER = gather(IndexArguments) in F32 | F64 | I64;
        SCATTER_ADD = scatter_add(IndexArguments) in F32 | F64;
        SCATTER = scatter(IndexArguments) in F32 | F64 | I64;
        NLL_LOSS = nll_loss(LossArguments) in F64;
        NLL_LOSS_GRAD = nll_loss_grad(LossArguments) in F64;
    }
    "map" {
        MAP = map(MapArguments) in F32 | F64 | I64;
        MAP_CURVE = map_curve(MapArguments) in F32 | F64;
    }
    "normalize" {
        NORMALIZE = normalize(NormalizeArguments) in F32 | F64;
        NORMALIZE_SUM = normalize_sum(NormalizeArguments) in F32 | F64;
    }
    "order" {
        RUNNING_SUM = running_sum(RunningSumArguments) in F64 | I64;
        SORT_CHOOSE = sort_choose(SortArguments) in F32 | F64 | I64;
        SORT_STEP = sort_step(SortArguments) in F32 | F64 | I64;
    }
    "pool" {
        MAX_POOL = max_pool(PoolArguments) in F32 | F64;
        AVG_POOL = avg_pool(PoolArguments) in F32 | F64;
        AVG_POOL_GRAD = avg_pool_grad(PoolArguments) in F32 | F64;
    }
    "reduce" {
        REDUCE = reduce(ReduceArguments) in F32 | F64 | I64;
    }
    "resample" {
        RESAMPLE = resample(ResampleArguments) in F64;
    }
    "softmax" {
        SOFTMAX = softmax(SoftmaxArguments) in F32 | F64;
        SOFTMAX_GRAD = softmax_grad(SoftmaxArguments) in F32 | F64;
    }
    "tile" {
        PACK = pack(TileArguments) in F32 | F64;
        UNPACK = unpack(TileArguments) in F32 | F64;
    }
    "update" {
        UPDATE = update(UpdateArguments) in F32 | F64;
        UPDATE_CODED = update_coded(UpdateArguments) in F32 | F64;
    }
}
