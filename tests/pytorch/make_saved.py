"""Prints which tensors PyTorch saves for the backward pass of single operations.

    python tests/pytorch/make_saved.py > runtime/tensor/tests/runtime/pytorch/saved.txt

It needs torch, but no GPU. `saved.rs` has the twin of each case.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
import torch.nn.functional as F
from counting import kernels_as_on_cuda
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence

HEADER = """\
# What PyTorch {version} saves for backward, as make_saved.py found on the CPU with CUDA's dropout
# and attention. The columns are: the case, the bytes of saved tensors that are new, whether the
# result is saved, and each argument with its shape, then ! if it needs no gradient and + if it is
# saved."""


@dataclass(frozen=True)
class Argument:
    name: str
    shape: tuple[int, ...]
    needs_gradient: bool = True
    dtype: torch.dtype = torch.float32

    def make(self) -> Tensor:
        leaf = torch.ones(self.shape, dtype=self.dtype, requires_grad=self.needs_gradient)
        # An operation cannot change a leaf in place.
        return leaf.clone()

    def describe(self, *, is_saved: bool) -> str:
        shape = "x".join(map(str, self.shape))
        return f"{self.name}={shape}{'' if self.needs_gradient else '!'}{'+' if is_saved else ''}"


def constant(argument: Argument) -> Argument:
    return replace(argument, needs_gradient=False)


def indices(name: str, *shape: int) -> Argument:
    return Argument(name, shape, needs_gradient=False, dtype=torch.int64)


IMAGES = Argument("x", (2, 8, 16, 16))
OTHER = replace(IMAGES, name="other")
ROWS = Argument("x", (6, 8))
FILTERS = Argument("weight", (4, 8, 3, 3))
MATRIX = Argument("weight", (4, 8))
BIAS = Argument("bias", (4,))
AFFINE = [Argument("weight", (8,)), Argument("bias", (8,))]
RUNNING = [constant(Argument("running_mean", (8,))), constant(Argument("running_var", (8,)))]
HEADS = [Argument(name, (2, 4, 32, 8)) for name in "qkv"]
GRU_PARAMETERS = [
    Argument("weight_ih", (12, 8)),
    Argument("weight_hh", (12, 4)),
    Argument("bias_ih", (12,)),
    Argument("bias_hh", (12,)),
]
MULTIHEAD = [
    Argument("x", (3, 32, 16)),
    Argument("in_proj_weight", (48, 16)),
    Argument("out_proj_weight", (16, 16)),
]


def multihead(x: Tensor, in_proj: Tensor, out_proj: Tensor, *, need_weights: bool) -> Tensor:
    layer = torch.nn.MultiheadAttention(16, 2, bias=False, batch_first=True)
    weights = {"in_proj_weight": in_proj, "out_proj.weight": out_proj}
    return torch.func.functional_call(layer, weights, (x, x, x), {"need_weights": need_weights})[0]


CASES: dict[str, tuple[list[Argument], Callable[..., Tensor]]] = {
    "conv2d": ([IMAGES, FILTERS, BIAS], lambda x, w, b: F.conv2d(x, w, b, padding=1)),
    "conv2d_frozen_weight": ([IMAGES, constant(FILTERS), constant(BIAS)], F.conv2d),
    "linear": ([ROWS, MATRIX, BIAS], F.linear),
    "linear_frozen_weight": ([ROWS, constant(MATRIX), constant(BIAS)], F.linear),
    "linear_constant_input": ([constant(ROWS), MATRIX, BIAS], F.linear),
    "matmul": ([IMAGES, OTHER], torch.matmul),
    "matmul_permuted": (
        [IMAGES, Argument("other", (2, 16, 16, 4))],
        lambda x, other: x.transpose(1, 2) @ other,
    ),
    "relu": ([IMAGES], F.relu),
    "relu_": ([IMAGES], F.relu_),
    "relu6_": ([IMAGES], lambda x: F.relu6(x, inplace=True)),
    "leaky_relu": ([IMAGES], lambda x: F.leaky_relu(x, 0.2)),
    "leaky_relu_": ([IMAGES], lambda x: F.leaky_relu_(x, 0.2)),
    "gelu": ([IMAGES], F.gelu),
    "silu": ([IMAGES], F.silu),
    "sigmoid": ([IMAGES], torch.sigmoid),
    "tanh": ([IMAGES], torch.tanh),
    "abs": ([IMAGES], torch.abs),
    "exp": ([IMAGES], torch.exp),
    "log": ([IMAGES], torch.log),
    "sqrt": ([IMAGES], torch.sqrt),
    "pow": ([IMAGES], lambda x: x**2),
    "batch_norm": (
        [IMAGES, *AFFINE, *RUNNING],
        lambda x, w, b, mean, variance: F.batch_norm(x, mean, variance, w, b, training=True),
    ),
    "instance_norm": ([IMAGES], F.instance_norm),
    "instance_norm_affine": (
        [IMAGES, *AFFINE],
        lambda x, w, b: F.instance_norm(x, weight=w, bias=b),
    ),
    "layer_norm": ([Argument("x", (2, 6, 8)), *AFFINE], lambda x, w, b: F.layer_norm(x, [8], w, b)),
    "max_pool1d": ([Argument("x", (2, 8, 16))], lambda x: F.max_pool1d(x, 16)),
    "max_pool2d": ([IMAGES], lambda x: F.max_pool2d(x, 2)),
    "avg_pool2d": ([IMAGES], lambda x: F.avg_pool2d(x, 2)),
    "global_avg_pool": ([IMAGES], lambda x: F.adaptive_avg_pool2d(x, 1)),
    "adaptive_avg_pool2d": ([IMAGES], lambda x: F.adaptive_avg_pool2d(x, 7)),
    "upsample_nearest": ([IMAGES], lambda x: F.interpolate(x, scale_factor=2)),
    "upsample_bilinear": ([IMAGES], lambda x: F.interpolate(x, scale_factor=2, mode="bilinear")),
    "dropout": ([IMAGES], lambda x: F.dropout(x, 0.2)),
    "embedding": ([indices("ids", 2, 6), Argument("weight", (10, 8))], F.embedding),
    "index": ([ROWS, indices("ids", 3)], lambda x, ids: x[ids]),
    "softmax": ([IMAGES], lambda x: x.softmax(-1)),
    "log_softmax": ([IMAGES], lambda x: x.log_softmax(-1)),
    "cross_entropy": ([ROWS, indices("labels", 6)], F.cross_entropy),
    "bce_with_logits": ([IMAGES, constant(OTHER)], F.binary_cross_entropy_with_logits),
    "mse_loss": ([IMAGES, constant(OTHER)], F.mse_loss),
    "sdpa": (HEADS, lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True)),
    "masked_fill": ([IMAGES, constant(OTHER)], lambda x, other: x.masked_fill(other > 0, 0)),
    "add": ([IMAGES, OTHER], torch.add),
    "sub": ([IMAGES, OTHER], torch.sub),
    "mul": ([IMAGES, OTHER], torch.mul),
    "mul_by_constant": ([IMAGES, constant(OTHER)], torch.mul),
    "mul_by_scalar": ([IMAGES], lambda x: x * 0.5),
    "div": ([IMAGES, OTHER], torch.div),
    "div_by_scalar": ([IMAGES], lambda x: x / 2.0),
    "cat": ([IMAGES, OTHER], lambda x, other: torch.cat([x, other], 1)),
    "sum": ([IMAGES], torch.sum),
    "mean": ([IMAGES], torch.mean),
    "max_dim": ([IMAGES], lambda x: x.max(1).values),
    "sort": ([IMAGES], lambda x: x.sort(1).values),
    "topk": ([IMAGES], lambda x: x.topk(3).values),
    "cumsum": ([IMAGES], lambda x: x.cumsum(1)),
    "einsum": ([IMAGES, OTHER], lambda x, other: torch.einsum("bhqd,bhkd->bhqk", x, other)),
    "einsum_permuted": (
        [IMAGES, OTHER],
        lambda x, other: torch.einsum("bhqd,bgqd->bqhg", x, other),
    ),
    "repeat_interleave": ([IMAGES], lambda x: x.repeat_interleave(2, 1)),
    "repeat_by_counts": ([ROWS, indices("ids", 6)], lambda x, ids: x.repeat_interleave(ids, 0)),
    "masked_select": ([IMAGES, constant(OTHER)], lambda x, other: x.masked_select(other >= 0)),
    "index_by_mask": ([IMAGES, constant(OTHER)], lambda x, other: x[other >= 0]),
    "index_copy_": (
        [ROWS, indices("ids", 1), Argument("source", (1, 8))],
        lambda x, ids, source: x.index_copy_(0, ids, source),
    ),
    "pad_reflect": ([IMAGES], lambda x: F.pad(x, (1, 2, 3, 0), "reflect")),
    "pad_replicate": ([IMAGES], lambda x: F.pad(x, (1, 2, 3, 0), "replicate")),
    "pad_circular": ([IMAGES], lambda x: F.pad(x, (1, 2, 3, 0), "circular")),
    "avg_pool2d_ceil": ([IMAGES], lambda x: F.avg_pool2d(x, 3, ceil_mode=True)),
    "conv3d": (
        [Argument("x", (2, 8, 4, 5, 6)), Argument("weight", (4, 8, 3, 3, 3)), BIAS],
        F.conv3d,
    ),
    "pack_padded": ([IMAGES], lambda x: pack_padded_sequence(x, [3, 8], True, False).data),
    "gru_cell": ([ROWS, Argument("hidden", (6, 4)), *GRU_PARAMETERS], torch.gru_cell),
    "multihead": (MULTIHEAD, partial(multihead, need_weights=True)),
    "multihead_fused": (MULTIHEAD, partial(multihead, need_weights=False)),
}


def storage_of(tensor: Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())


def is_random_state(tensor: Tensor) -> bool:
    """Attention saves a seed and an offset, which CUDA keeps on the host."""
    return bool(tensor.dim() == 0 and not tensor.is_floating_point())


def row(arguments: list[Argument], operation: Callable[..., Tensor]) -> str:
    saved: dict[int, Tensor] = {}

    def note(tensor: Tensor) -> Tensor:
        if not is_random_state(tensor):
            saved[storage_of(tensor)] = tensor
        return tensor

    tensors = [argument.make() for argument in arguments]
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        result = operation(*tensors)

    # An operation in place returns its argument, which then counts as the result.
    saves_result = saved.pop(storage_of(result), None) is not None
    described = []
    for argument, tensor in zip(arguments, tensors, strict=True):
        is_saved = saved.pop(storage_of(tensor), None) is not None
        described.append(argument.describe(is_saved=is_saved))
    new_bytes = sum(tensor.untyped_storage().nbytes() for tensor in saved.values())
    return " ".join([str(new_bytes), str(saves_result).lower(), *described])


def main() -> None:
    print(HEADER.format(version=torch.__version__))
    with kernels_as_on_cuda():
        for name, (arguments, operation) in CASES.items():
            print(name, row(arguments, operation))


if __name__ == "__main__":
    main()
