//! Views, copies, and cutting and joining.

use oomph::Tensor;

use crate::call::Call;
use crate::operations::table::{Row, one, several};

/// The order in memory that an operation is asked to give its result.
#[derive(Clone, Copy)]
enum MemoryFormat {
    Contiguous,
    ChannelsLast,
    /// The order of the input.
    Preserve,
}

impl MemoryFormat {
    /// The format that a call names, if it names one.
    fn of(call: &Call<'_>) -> Option<Self> {
        const CONTIGUOUS_CODE: isize = 1;
        const PRESERVE_CODE: isize = 4;
        match *call.ints("memory_format").first()? {
            CONTIGUOUS_CODE => Some(Self::Contiguous),
            PRESERVE_CODE => Some(Self::Preserve),
            _ => Some(Self::ChannelsLast),
        }
    }
}

pub const TABLE: &[Row] = &[
    // A `view` can need a copy here, because attention's result lies otherwise on CUDA than on the
    // device that exported. The model's own `reshape` or `contiguous` would have made that copy.
    one(
        "view.default _unsafe_view reshape view_as reshape_as flatten unflatten squeeze unsqueeze",
        |call| call.input().reshape(call.result_shape()),
    ),
    one("expand expand_as broadcast_to", |call| call.input().expand(call.result_shape())),
    several("broadcast_tensors", |call| {
        call.all_tensors().iter().map(|tensor| tensor.expand(call.result_shape())).collect()
    }),
    several("meshgrid", meshgrid),
    one("permute", |call| call.input().permute(call.ints("dims"))),
    one("transpose swapdims", |call| {
        call.input().transpose(call.int("dim0", 0), call.int("dim1", 0))
    }),
    one("swapaxes", |call| call.input().transpose(call.int("axis0", 0), call.int("axis1", 0))),
    one("mT", |call| call.input().transpose(-2, -1)),
    one("t numpy_T", reverse_dims),
    one("movedim.int moveaxis.int", move_dim),
    one("select", |call| call.input().select(call.int("dim", 0), call.int("index", 0))),
    one("slice", |call| slice(call, call.input())),
    one("narrow.default", narrow),
    one("alias lift_fresh", |call| call.input().clone()),
    one("detach detach_", |call| call.input().detach()),
    // Copies.
    one("clone lift_fresh_copy", clone),
    one("contiguous", contiguous),
    one("to _to_copy", convert),
    one("type_as", |call| call.input().to_dtype(call.tensor("other").dtype())),
    // Cutting and joining.
    several("split split_with_sizes unsafe_split chunk unsafe_chunk tensor_split", split),
    several("unbind", unbind),
    one("cat concat concatenate", cat),
    one("stack", |call| Tensor::stack(&call.all_tensors(), call.int("dim", 0))),
    one("repeat", |call| call.input().repeat(call.counts("repeats"))),
    one("repeat_interleave.self_int", repeat_interleave),
    one("flip roll", |call| call.memory_only().run(&[call.input()])),
];

/// The argument `name` as a dimension of the first argument, counted from the start.
fn axis(call: &Call<'_>, name: &str) -> usize {
    let dim = call.int(name, 0);
    let rank = call.input().dim() as isize;
    let is_valid = (-rank..rank).contains(&dim);
    call.required(name, is_valid.then(|| dim.rem_euclid(rank) as usize))
}

fn meshgrid(call: &Call<'_>) -> Vec<Tensor> {
    let shape = call.result_shape();
    let swaps_first_two = call.text("indexing") == Some("xy");
    let mut grids = Vec::new();
    for (index, coordinates) in call.all_tensors().into_iter().enumerate() {
        let own_dim = if swaps_first_two && index < 2 { 1 - index } else { index };
        let along_own_dim: Vec<isize> =
            (0..shape.len()).map(|dim| if dim == own_dim { -1 } else { 1 }).collect();
        grids.push(coordinates.reshape(along_own_dim).expand(&shape));
    }
    grids
}

fn reverse_dims(call: &Call<'_>) -> Tensor {
    let order: Vec<isize> = (0..call.input().dim() as isize).rev().collect();
    call.input().permute(order)
}

fn move_dim(call: &Call<'_>) -> Tensor {
    let mut order: Vec<isize> = (0..call.input().dim() as isize).collect();
    let moved = order.remove(axis(call, "source"));
    order.insert(axis(call, "destination"), moved);
    call.input().permute(order)
}

/// The slice of `whole` that the call's arguments describe.
pub fn slice(call: &Call<'_>, whole: &Tensor) -> Tensor {
    let range = call.int("start", 0)..call.int("end", isize::MAX);
    whole.slice(call.int("dim", 0), range, call.count("step", 1))
}

fn narrow(call: &Call<'_>) -> Tensor {
    let input = call.input();
    let dim = call.int("dim", 0);
    let start = match call.int("start", 0) {
        from_end @ ..0 => input.size(dim).wrapping_add_signed(from_end),
        from_start => from_start as usize,
    };
    input.narrow(dim, start, call.count("length", 0))
}

fn clone(call: &Call<'_>) -> Tensor {
    copy_in_format(call, call.input(), MemoryFormat::of(call).unwrap_or(MemoryFormat::Preserve))
}

fn contiguous(call: &Call<'_>) -> Tensor {
    let format = MemoryFormat::of(call).unwrap_or(MemoryFormat::Contiguous);
    in_format(call, call.input().clone(), format)
}

/// Changes the type or the format. Everything is on the one card, so the device never changes.
fn convert(call: &Call<'_>) -> Tensor {
    let converted = match call.optional_tensor("other") {
        Some(other) => call.input().to_dtype(other.dtype()),
        None => call.converted_input(),
    };
    let format = MemoryFormat::of(call).unwrap_or(MemoryFormat::Preserve);
    if call.flag("copy") && converted.shares_storage(call.input()) {
        return copy_in_format(call, &converted, format);
    }
    in_format(call, converted, format)
}

/// The tensor itself if it has this format already, and otherwise a copy.
fn in_format(call: &Call<'_>, tensor: Tensor, format: MemoryFormat) -> Tensor {
    let is_in_format = match format {
        MemoryFormat::Preserve => true,
        MemoryFormat::Contiguous => tensor.is_contiguous(),
        MemoryFormat::ChannelsLast => {
            // The batch, then the positions, then the channels.
            let mut order = vec![0];
            order.extend(2..tensor.dim() as isize);
            order.push(1);
            tensor.permute(order).is_contiguous()
        }
    };
    if is_in_format { tensor } else { copy_in_format(call, &tensor, format) }
}

fn copy_in_format(call: &Call<'_>, tensor: &Tensor, format: MemoryFormat) -> Tensor {
    match format {
        MemoryFormat::Preserve => tensor.copy(),
        MemoryFormat::Contiguous if !tensor.is_contiguous() => tensor.contiguous(),
        MemoryFormat::Contiguous | MemoryFormat::ChannelsLast => call.arranged(tensor.copy()),
    }
}

/// Every way of splitting is told by the sizes that the archive records for the parts.
fn split(call: &Call<'_>) -> Vec<Tensor> {
    let dim = axis(call, "dim");
    let mut sizes = Vec::new();
    for &slot in call.step.results.iter().flatten() {
        let recorded = call.program.tensors[slot].sizes.get(dim);
        sizes.push(call.required("sizes", recorded.and_then(|size| size.size(call.bindings).ok())));
    }
    call.input().split_with_sizes(sizes, dim as isize)
}

fn unbind(call: &Call<'_>) -> Vec<Tensor> {
    let dim = call.int("dim", 0);
    if call.input().size(dim) != call.step.results.len() {
        call.refuse(format!("it was exported for {} entries", call.step.results.len()));
    }
    call.input().unbind(dim)
}

/// PyTorch skips a part of the shape `[0]`, with which caches of keys and values start.
fn cat(call: &Call<'_>) -> Tensor {
    let mut parts = call.all_tensors();
    parts.retain(|part| part.shape() != [0]);
    if parts.is_empty() {
        return call.memory_only().run(&[]);
    }
    call.arranged(Tensor::cat(&parts, call.int("dim", 0)))
}

/// Without a dimension, it repeats the elements of the flattened input.
fn repeat_interleave(call: &Call<'_>) -> Tensor {
    let input = if call.has("dim") { call.input().clone() } else { call.input().flatten(0) };
    input.repeat_interleave(call.count("repeats", 1), call.int("dim", 0))
}
