//! Views, copies, and cutting and joining.

use oomph::Tensor;

use super::Operation::{One, Several};
use super::{Call, Table};

const CONTIGUOUS_FORMAT: isize = 1;
const PRESERVE_FORMAT: isize = 4;

pub const TABLE: Table = &[
    // A `view` can need a copy here, because attention's result lies otherwise on CUDA than on the
    // device that exported. The model's own `reshape` or `contiguous` would have made that copy.
    (
        "view.default _unsafe_view reshape view_as reshape_as flatten unflatten squeeze unsqueeze",
        One(|c| c.x().reshape(c.shape())),
    ),
    ("expand expand_as broadcast_to", One(|c| c.x().expand(c.shape()))),
    ("broadcast_tensors", Several(|c| c.all().iter().map(|it| it.expand(c.shape())).collect())),
    ("meshgrid", Several(meshgrid)),
    ("permute", One(|c| c.x().permute(c.ints("dims")))),
    ("transpose swapdims", One(|c| c.x().transpose(c.int("dim0", 0), c.int("dim1", 0)))),
    ("swapaxes", One(|c| c.x().transpose(c.int("axis0", 0), c.int("axis1", 0)))),
    ("mT", One(|c| c.x().transpose(-2, -1))),
    ("t numpy_T", One(|c| c.x().permute(Vec::from_iter((0..c.x().dim() as isize).rev())))),
    ("movedim.int moveaxis.int", One(move_dim)),
    ("select", One(|c| c.x().select(c.int("dim", 0), c.int("index", 0)))),
    ("slice", One(|c| slice(c, c.x()))),
    ("narrow.default", One(narrow)),
    ("alias lift_fresh", One(|c| c.x().clone())),
    ("detach detach_", One(|c| c.x().detach())),
    ("clone lift_fresh_copy", One(|c| copy(c, c.x(), PRESERVE_FORMAT))),
    ("contiguous", One(|c| in_format(c, c.x().clone(), CONTIGUOUS_FORMAT))),
    ("to _to_copy", One(convert)),
    ("type_as", One(|c| c.x().to_dtype(c.tensor("other").dtype()))),
    ("split split_with_sizes unsafe_split chunk unsafe_chunk tensor_split", Several(split)),
    ("unbind", Several(unbind)),
    ("cat concat concatenate", One(cat)),
    ("stack", One(|c| Tensor::stack(&c.all(), c.int("dim", 0)))),
    ("repeat", One(|c| c.x().repeat(c.counts("repeats")))),
    ("repeat_interleave.self_int", One(repeat_interleave)),
    ("flip roll", One(|c| c.memory_only().run(&[c.x()]))),
];

/// A dimension of the first argument, counted from the start.
pub fn axis(call: &Call<'_>, name: &str) -> usize {
    let (dim, rank) = (call.int(name, 0), call.x().dim() as isize);
    call.required(name, (-rank..rank).contains(&dim).then(|| dim.rem_euclid(rank) as usize))
}

fn meshgrid(call: &Call<'_>) -> Vec<Tensor> {
    let (shape, is_swapped) = (call.shape(), call.text("indexing") == Some("xy"));
    let spread = |(at, line): (usize, &Tensor)| {
        let own = if is_swapped && at < 2 { 1 - at } else { at };
        let sizes = (0..shape.len()).map(|dim| if dim == own { -1 } else { 1 });
        line.reshape(Vec::from_iter(sizes)).expand(&shape)
    };
    call.all().into_iter().enumerate().map(spread).collect()
}

fn move_dim(call: &Call<'_>) -> Tensor {
    let mut order = Vec::from_iter(0..call.x().dim() as isize);
    let moved = order.remove(axis(call, "source"));
    order.insert(axis(call, "destination"), moved);
    call.x().permute(order)
}

pub fn slice(call: &Call<'_>, x: &Tensor) -> Tensor {
    let range = call.int("start", 0)..call.int("end", isize::MAX);
    x.slice(call.int("dim", 0), range, call.count("step", 1))
}

fn narrow(call: &Call<'_>) -> Tensor {
    let (x, dim, start) = (call.x(), call.int("dim", 0), call.int("start", 0));
    let from = if start < 0 { x.size(dim).wrapping_add_signed(start) } else { start as usize };
    x.narrow(dim, from, call.count("length", 0))
}

fn copy(call: &Call<'_>, x: &Tensor, default_format: isize) -> Tensor {
    match call.int("memory_format", default_format) {
        PRESERVE_FORMAT => x.copy(),
        CONTIGUOUS_FORMAT if !x.is_contiguous() => x.contiguous(),
        _ => call.arranged(x.copy()),
    }
}

fn in_format(call: &Call<'_>, x: Tensor, default_format: isize) -> Tensor {
    let channels_last = || Vec::from_iter([0].into_iter().chain(2..x.dim() as isize).chain([1]));
    let is_in_format = match call.int("memory_format", default_format) {
        PRESERVE_FORMAT => true,
        CONTIGUOUS_FORMAT => x.is_contiguous(),
        _ => x.permute(channels_last()).is_contiguous(),
    };
    if is_in_format { x } else { copy(call, &x, default_format) }
}

/// Everything is on the one card, so a change of device is none.
fn convert(call: &Call<'_>) -> Tensor {
    let dtype = call.optional("other").map(Tensor::dtype);
    let x = dtype.map_or_else(|| call.converted(), |dtype| call.x().to_dtype(dtype));
    if call.flag("copy") && x.shares_storage(call.x()) {
        return copy(call, &x, PRESERVE_FORMAT);
    }
    in_format(call, x, PRESERVE_FORMAT)
}

fn split(call: &Call<'_>) -> Vec<Tensor> {
    let dim = axis(call, "dim");
    let size = |&slot: &usize| call.program.tensors[slot].sizes.get(dim)?.size(call.bindings).ok();
    let sizes: Option<Vec<_>> = call.step.results.iter().flatten().map(size).collect();
    call.x().split_with_sizes(call.required("sizes", sizes), dim as isize)
}

fn unbind(call: &Call<'_>) -> Vec<Tensor> {
    let dim = call.int("dim", 0);
    if call.x().size(dim) != call.step.results.len() {
        call.refuse(format!("it was exported for {} entries", call.step.results.len()));
    }
    call.x().unbind(dim)
}

/// PyTorch skips a part of the shape `[0]`, with which caches of keys and values start.
fn cat(call: &Call<'_>) -> Tensor {
    let parts = Vec::from_iter(call.all().into_iter().filter(|part| part.shape() != [0]));
    if parts.is_empty() {
        return call.memory_only().run(&[]);
    }
    call.arranged(Tensor::cat(&parts, call.int("dim", 0)))
}

fn repeat_interleave(call: &Call<'_>) -> Tensor {
    let after = if call.has("dim") { axis(call, "dim") + 1 } else { call.x().dim() };
    let mut shape = call.x().shape().to_vec();
    shape.insert(after, call.count("repeats", 1));
    call.x().unsqueeze(after as isize).expand(shape).contiguous().reshape(call.shape())
}
