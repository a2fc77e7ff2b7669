"""Small cases of every operation. `operations.rs` in the runtime's tests has their twins."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence, pad_packed_sequence


def ids(values: list[Any]) -> Tensor:
    return torch.tensor(values)


def hardsigmoid(x: Tensor) -> Tensor:
    """PyTorch's gradient has its 1/6 in single precision, so f64 takes the definition."""
    return F.relu6(x + 3) / 6 if x.dtype == torch.float64 else F.hardsigmoid(x)


def attend(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    """On a GPU, the kernel that PyTorch takes for f32."""
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION if query.is_cuda else SDPBackend.MATH):
        return F.scaled_dot_product_attention(query, key, value, **options)


def attend_written_out(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float | None = None,
    is_causal: bool = False,
    attn_mask: Tensor | None = None,
) -> Tensor:
    scores = query @ key.mT * (scale or query.size(-1) ** -0.5)
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None:
        scores = scores.where(attn_mask, -torch.inf)
    return scores.softmax(-1) @ value


def product_of(parts: Sequence[Tensor], first: int, second: int) -> Tensor:
    return parts[first] * parts[second]


def change_through_view(x: Tensor, column: Tensor) -> Tensor:
    whole = x.clone()
    whole[:, 1].mul_(column).tanh_()
    return whole * whole


def every_other(*shape: int) -> Tensor:
    return (torch.arange(torch.Size(shape).numel()) % 2 == 0).view(shape)


def repacked(x: Tensor) -> Tensor:
    packed = pack_padded_sequence(x, [2, 4, 1], batch_first=True, enforce_sorted=False)
    padded, _lengths = pad_packed_sequence(packed)
    return torch.cat([packed.data.flatten(), padded.flatten()]).tanh()


# The shapes of each case's inputs, and what it computes from them.
CASES: dict[str, tuple[list[tuple[int, ...]], Callable[..., Tensor]]] = {
    "neg": ([(3, 5)], lambda x: x.neg()),
    "abs": ([(3, 5)], lambda x: x.abs()),
    "sign": ([(3, 5)], lambda x: x.sign()),
    "exp": ([(3, 5)], lambda x: x.exp()),
    "tanh": ([(3, 5)], lambda x: x.tanh()),
    "sigmoid": ([(3, 5)], lambda x: x.sigmoid()),
    "relu": ([(3, 5)], lambda x: x.relu()),
    "sin": ([(3, 5)], lambda x: x.sin()),
    "cos": ([(3, 5)], lambda x: x.cos()),
    "erf": ([(3, 5)], lambda x: x.erf()),
    "floor": ([(3, 5)], lambda x: x.floor()),
    "round": ([(3, 5)], lambda x: x.round()),
    "square": ([(3, 5)], lambda x: x.square()),
    "log": ([(3, 5)], lambda x: (x * x + 0.5).log()),
    "sqrt": ([(3, 5)], lambda x: (x * x + 0.5).sqrt()),
    "rsqrt": ([(3, 5)], lambda x: (x * x + 0.5).rsqrt()),
    "reciprocal": ([(3, 5)], lambda x: (x * x + 0.5).reciprocal()),
    "log1p": ([(3, 5)], lambda x: (x * x + 0.5).log1p()),
    "exp_": ([(3, 5)], lambda x: x.clone().exp_()),
    "tanh_": ([(3, 5)], lambda x: x.clone().tanh_()),
    "sigmoid_": ([(3, 5)], lambda x: x.clone().sigmoid_()),
    "relu_": ([(3, 5)], lambda x: x.clone().relu_()),
    "abs_": ([(3, 5)], lambda x: x.clone().abs_()),
    "sin_": ([(3, 5)], lambda x: x.clone().sin_()),
    "gelu": ([(3, 5)], lambda x: F.gelu(x * 3)),
    "silu": ([(3, 5)], lambda x: F.silu(x * 3)),
    "softplus": ([(3, 5)], lambda x: F.softplus(x * 3)),
    "relu6": ([(3, 5)], lambda x: F.relu6(x * 3)),
    "hardsigmoid": ([(3, 5)], lambda x: hardsigmoid(x * 3)),
    "hardswish": ([(3, 5)], lambda x: F.hardswish(x * 3)),
    "gelu_tanh": ([(3, 5)], lambda x: F.gelu(x * 3, approximate="tanh")),
    "elu": ([(3, 5)], lambda x: F.elu(x, 0.7)),
    "leaky_relu": ([(3, 5)], lambda x: F.leaky_relu(x, 0.2)),
    "leaky_relu_": ([(3, 5)], lambda x: F.leaky_relu_(x.clone(), 0.2)),
    "silu_": ([(3, 5)], lambda x: F.silu(x.clone(), inplace=True)),
    "hardtanh": ([(3, 5)], lambda x: F.hardtanh(x, -0.5, 0.75)),
    "clamp": ([(3, 5)], lambda x: x.clamp(-0.5, 0.75)),
    "clamp_one_side": ([(3, 5)], lambda x: x.clamp_min(0) - x.clamp_max(0.5)),
    "pow_scalar": ([(3, 5)], lambda x: x.pow(3)),
    "add": ([(2, 3, 4), (3, 1)], lambda x, y: x + y),
    "sub": ([(2, 3, 4), (3, 1)], lambda x, y: x - y),
    "mul": ([(2, 3, 4), (3, 1)], lambda x, y: x * y),
    "div": ([(2, 3, 4), (3, 1)], lambda x, y: x / (y * y + 1)),
    "pow": ([(2, 3, 4), (3, 1)], lambda x, y: (x * x + 0.5).pow(y)),
    "maximum": ([(3, 5), (3, 5)], lambda x, y: x.maximum(y) + x.maximum(x)),
    "minimum": ([(2, 3, 4), (3, 1)], lambda x, y: x.minimum(y)),
    "in_place": ([(2, 3, 4), (3, 1)], lambda x, y: x.clone().mul_(y).add_(y).sub_(1).div_(3)),
    "addcmul_": ([(2, 3, 4), (3, 1)], lambda x, y: x.clone().addcmul_(x, y, value=0.3)),
    "addcdiv_": ([(2, 3, 4), (3, 1)], lambda x, y: x.clone().addcdiv_(x, y * y + 1, value=2)),
    "lerp_": ([(3, 5), (3, 5)], lambda x, y: x.clone().lerp_(y, 0.25)),
    "comparisons": (
        [(3, 5), (3, 5)],
        lambda x, y: torch.stack([x > y, x >= 0, x < y, x <= x, x == y, x != y]),
    ),
    "logic": (
        [(3, 5), (3, 5)],
        lambda x, y: torch.stack([(x > 0) & (y > 0), (x > 0) | (y > 0), ~(x > 0)]),
    ),
    "finite": (
        [(3, 5)],
        lambda x: torch.stack([x.log().isnan(), (x.relu() / 0).isfinite(), x.isfinite()]),
    ),
    "any_all": (
        [(3, 5)],
        lambda x: torch.stack([(x > 0).any(), (x > 0).all(), (x > 9).any(), x.all()]),
    ),
    "where_": ([(2, 3, 4), (3, 1)], lambda x, y: torch.where(x > y, x, y)),
    "masked_fill": ([(3, 5)], lambda x: x.masked_fill(x[0] > 0, 2)),
    "masked_fill_": ([(3, 5)], lambda x: x.clone().masked_fill_(x > 0, 2)),
    "triangles": ([(2, 3, 4)], lambda x: x.tril(-1) + 2 * x.triu(1)),
    "sum": ([(2, 3, 4)], lambda x: x.sum()),
    "mean": ([(2, 3, 4)], lambda x: x.mean()),
    "max": ([(2, 3, 4)], lambda x: x.max()),
    "min": ([(2, 3, 4)], lambda x: x.min()),
    "var": ([(2, 3, 4)], lambda x: x.var()),
    "std": ([(2, 3, 4)], lambda x: x.std()),
    "norm": ([(2, 3, 4)], lambda x: x.norm()),
    "sum_dim": ([(2, 3, 4)], lambda x: x.sum((0, 2), keepdim=True)),
    "mean_dim": ([(2, 3, 4)], lambda x: x.mean(1)),
    "max_dim": ([(2, 3, 4)], lambda x: x.max(1).values),
    "min_dim": ([(2, 3, 4)], lambda x: x.min(-1, keepdim=True).values),
    "arg_extremes": ([(2, 3, 4)], lambda x: x.argmax(1) * 10 + x.argmin(1)),
    "var_dim": ([(2, 3, 4)], lambda x: x.var((0, 2), correction=0)),
    "std_dim": ([(2, 3, 4)], lambda x: x.std(1, keepdim=True)),
    "norm_dim": ([(2, 3, 4)], lambda x: x.norm(dim=1)),
    "softmax": ([(2, 3, 4)], lambda x: x.softmax(1)),
    "log_softmax": ([(2, 3, 4)], lambda x: x.log_softmax(-1)),
    "views": (
        [(2, 3, 4)],
        lambda x: x.permute(2, 0, 1).reshape(4, -1).t().unsqueeze(0).expand(2, -1, -1).tanh(),
    ),
    "slices": ([(3, 8)], lambda x: x[1:, -7:-1:2].tanh() * x[0, :3]),
    "unflatten": ([(2, 6)], lambda x: x.unflatten(1, (2, -1)).transpose(1, 2).flatten(1)),
    "cat": ([(2, 3), (2, 1)], lambda x, y: torch.cat([x, y, x], -1).tanh()),
    "stack": ([(3, 5), (3, 5)], lambda x, y: torch.stack([x, y], 1).tanh()),
    "split": ([(2, 7)], lambda x: product_of(x.split(3, 1), 0, 2)),
    "chunk": ([(5, 2)], lambda x: torch.cat(x.chunk(2)[::-1]).tanh()),
    "unbind": ([(3, 5)], lambda x: product_of(x.unbind(1), 0, 1)),
    "pad": ([(2, 3, 4)], lambda x: F.pad(x, (1, 2, 0, 1), value=0.5).tanh()),
    "repeat": ([(2, 3)], lambda x: x.repeat(2, 1, 3).tanh()),
    "flip": ([(3, 5)], lambda x: x.flip(1).tanh()),
    "eye": ([(3, 3)], lambda x: x * torch.eye(3, device=x.device)),
    "embedding": ([(4, 3)], lambda x: F.embedding(ids([[0, 3], [3, 1]]), x, padding_idx=1).tanh()),
    "index": ([(4, 3)], lambda x: x[ids([[0, 3], [3, 1]])].tanh()),
    "index_select": ([(3, 5)], lambda x: x.index_select(1, ids([2, 2, 0])).tanh()),
    "gather": ([(3, 5)], lambda x: x.gather(1, ids([[1, 1], [4, 0]])).tanh()),
    "scatter_add": (
        [(3, 5), (2, 2)],
        lambda x, y: x.scatter_add(1, ids([[1, 1], [4, 0]]), y).tanh(),
    ),
    "index_add": ([(3, 5), (2, 5)], lambda x, y: x.index_add(0, ids([2, 2]), y).tanh()),
    "matmul": ([(3, 4), (4, 2)], lambda x, y: x @ y),
    "matmul_vector": ([(3, 4), (4,)], lambda x, y: x @ y),
    "matmul_batched": ([(2, 1, 3, 4), (3, 4, 2)], lambda x, y: x @ y),
    "matmul_folded": ([(2, 3, 4), (4, 2)], lambda x, y: x @ y),
    "linear": ([(2, 3, 4), (5, 4), (5,)], lambda x, y, z: F.linear(x, y, z)),
    "conv1d": ([(2, 2, 7), (3, 2, 3), (3,)], lambda x, y, z: F.conv1d(x, y, z, 2, 1)),
    "conv2d": ([(2, 4, 5, 6), (3, 4, 2, 3), (3,)], lambda x, y, z: F.conv2d(x, y, z, padding=1)),
    "conv2d_general": (
        [(2, 4, 5, 6), (6, 2, 3, 2)],
        lambda x, y: F.conv2d(x, y, None, (2, 1), (1, 2), (1, 2), 2),
    ),
    "conv_transpose1d": (
        [(2, 2, 4), (2, 3, 3), (3,)],
        lambda x, y, z: F.conv_transpose1d(x, y, z, 2, 1, 1),
    ),
    "conv_transpose2d": (
        [(2, 4, 3, 2), (4, 1, 3, 2), (2,)],
        lambda x, y, z: F.conv_transpose2d(x, y, z, (2, 1), (1, 0), 1, 2, (1, 2)),
    ),
    "max_pool2d": ([(2, 2, 5, 6)], lambda x: F.max_pool2d(x, 3, 2, 1).tanh()),
    "max_pool2d_ceil": (
        [(2, 2, 5, 6)],
        lambda x: F.max_pool2d(x, (2, 3), 2, (1, 0), ceil_mode=True),
    ),
    "avg_pool2d": ([(2, 2, 5, 6)], lambda x: F.avg_pool2d(x, 3, 2, 1).tanh()),
    "pool1d": ([(2, 2, 7)], lambda x: F.max_pool1d(x, 3) * F.avg_pool1d(x, 3)),
    "adaptive_avg_pool2d": ([(2, 2, 5, 6)], lambda x: F.adaptive_avg_pool2d(x, (3, 7))),
    "global_avg_pool": ([(2, 2, 5, 6)], lambda x: F.adaptive_avg_pool2d(x, 1)),
    "upsample": ([(2, 2, 2, 3)], lambda x: F.interpolate(x, scale_factor=2)),
    "nearest": ([(2, 2, 5, 6)], lambda x: F.interpolate(x, (7, 4))),
    "bilinear": ([(2, 2, 5, 6)], lambda x: F.interpolate(x, (8, 4), mode="bilinear")),
    "bilinear_corners": (
        [(2, 2, 5, 6)],
        lambda x: F.interpolate(x, (1, 9), mode="bilinear", align_corners=True),
    ),
    "batch_norm": (
        [(2, 4, 3, 2), (4,), (4,)],
        lambda x, y, z: F.batch_norm(x, None, None, y, z, True),
    ),
    "batch_norm_eval": (
        [(2, 4, 3, 2), (4,), (4,)],
        lambda x, y, z: F.batch_norm(x, z.detach(), y.detach().abs() + 1, y, z),
    ),
    "instance_norm": (
        [(2, 4, 3, 2), (4,), (4,)],
        lambda x, y, z: F.instance_norm(x, weight=y, bias=z),
    ),
    "instance_norm_plain": ([(2, 2, 3, 4)], lambda x: F.instance_norm(x.transpose(2, 3))),
    "group_norm": ([(2, 4, 3, 2), (4,), (4,)], lambda x, y, z: F.group_norm(x, 2, y, z)),
    "layer_norm": ([(2, 3, 4), (3, 4), (3, 4)], lambda x, y, z: F.layer_norm(x, (3, 4), y, z)),
    "rms_norm": ([(2, 3, 4), (4,)], lambda x, y: F.rms_norm(x, (4,), y, 1e-6)),
    "attention": (
        [(2, 2, 3, 8), (2, 2, 5, 8), (2, 2, 5, 8)],
        lambda x, y, z: attend(x, y, z, scale=0.3),
    ),
    "attention_causal": (
        [(2, 2, 3, 8), (2, 2, 5, 8), (2, 2, 5, 8)],
        lambda x, y, z: attend(x, y, z, is_causal=True),
    ),
    "attention_masked": (
        [(2, 2, 3, 8), (2, 2, 5, 8), (2, 2, 5, 8)],
        lambda x, y, z: attend(x, y, z, attn_mask=ids([[1, 0, 1, 1, 0]]) > 0),
    ),
    "attention_written_out": (
        [(2, 2, 3, 8), (2, 2, 5, 8), (2, 2, 5, 8)],
        lambda x, y, z: attend_written_out(x, y, z, scale=0.3),
    ),
    "attention_causal_written_out": (
        [(2, 2, 3, 8), (2, 2, 5, 8), (2, 2, 5, 8)],
        lambda x, y, z: attend_written_out(x, y, z, is_causal=True),
    ),
    "attention_masked_written_out": (
        [(2, 2, 3, 8), (2, 2, 5, 8), (2, 2, 5, 8)],
        lambda x, y, z: attend_written_out(x, y, z, attn_mask=ids([[1, 0, 1, 1, 0]]) > 0),
    ),
    "attention_biased": (
        [(2, 2, 3, 8), (2, 2, 5, 8), (2, 2, 5, 8), (3, 5)],
        lambda x, y, z, w: attend(x, y, z, attn_mask=w.detach()),
    ),
    "cross_entropy": ([(3, 5)], lambda x: F.cross_entropy(x, ids([2, -100, 0]))),
    "nll_loss": ([(3, 5)], lambda x: F.nll_loss(x, ids([2, -100, 0]))),
    "cross_entropy_pixels": (
        [(2, 3, 2)],
        lambda x: F.cross_entropy(x, ids([[0, 2], [1, 1]]), ignore_index=2),
    ),
    "cross_entropy_options": (
        [(3, 5), (5,)],
        lambda x, y: F.cross_entropy(x, ids([2, -100, 0]), y.detach().abs(), label_smoothing=0.1),
    ),
    "cross_entropy_unreduced": (
        [(3, 5)],
        lambda x: F.cross_entropy(x, ids([2, -100, 0]), reduction="none"),
    ),
    "mse_loss": ([(3, 5), (3, 5)], lambda x, y: F.mse_loss(x, y)),
    "mse_loss_sum": ([(3, 5), (3, 5)], lambda x, y: F.mse_loss(x, y, reduction="sum")),
    "l1_loss": ([(3, 5), (3, 5)], lambda x, y: F.l1_loss(x, y)),
    "smooth_l1_loss": ([(3, 5), (3, 5)], lambda x, y: F.smooth_l1_loss(x, y, beta=0.8)),
    "bce": ([(3, 5), (3, 5)], lambda x, y: F.binary_cross_entropy(x.sigmoid(), y.sigmoid())),
    "bce_with_logits": ([(3, 5), (3, 5)], lambda x, y: F.binary_cross_entropy_with_logits(x, y)),
    "bce_with_logits_unreduced": (
        [(3, 5), (3, 5)],
        lambda x, y: F.binary_cross_entropy_with_logits(x, y, reduction="none"),
    ),
    "elu_": ([(3, 5)], lambda x: F.elu_(x.clone(), 0.7)),
    "change_through_view": ([(3, 5), (3,)], change_through_view),
    "layer_norm_transposed": ([(2, 4, 3), (4,)], lambda x, y: F.layer_norm(x.mT, (4,), y).mT),
    "cross_entropy_soft": (
        [(3, 5), (3, 5)],
        lambda x, y: F.cross_entropy(x, y.softmax(1), label_smoothing=0.1),
    ),
    "sort": ([(3, 7, 2)], lambda x: x.sort(1).values.tanh()),
    "sort_ties": ([(3, 9)], lambda x: x.round().sort(dim=1, descending=True, stable=True).indices),
    "topk": ([(3, 11)], lambda x: x.topk(3).values.tanh()),
    "topk_smallest": ([(6, 3)], lambda x: x.topk(2, 0, largest=False).indices),
    "cumsum": ([(2, 9, 3)], lambda x: x.cumsum(1).tanh()),
    "cumsum_mask": ([(3, 5)], lambda x: (x > 0).cumsum(-1)),
    "einsum": ([(2, 3, 4), (2, 5, 4)], lambda x, y: torch.einsum("bqd,bkd->bqk", x, y)),
    "einsum_implicit": ([(2, 1, 3, 4), (3, 4, 2)], lambda x, y: torch.einsum("...kj, ...ja", x, y)),
    "einsum_three": (
        [(2, 3), (4, 3, 5), (2, 5, 2)],
        lambda x, y, z: torch.einsum("bn,anm,bmc->ab", x, y, z),
    ),
    "einsum_diagonal": (
        [(3, 2, 3, 3)],
        lambda x: torch.einsum("ijii->ji", x).tanh() * torch.einsum("ii", x[0, 0]),
    ),
    "repeat_interleave": ([(2, 3, 2)], lambda x: x.repeat_interleave(3, 1).tanh()),
    "repeat_interleave_counts": ([(2, 3)], lambda x: x.repeat_interleave(ids([2, 0, 3]), 1).tanh()),
    "masked_select": ([(2, 3, 5)], lambda x: x.mT.masked_select(every_other(5, 1)).tanh()),
    "index_mask": ([(3, 3, 2)], lambda x: x[every_other(3, 3)].tanh()),
    "index_negative": ([(4, 3)], lambda x: x[ids([-1, 3, -4, 1])].tanh()),
    "index_copy_": (
        [(2, 5, 3), (2, 2, 3)],
        lambda x, y: x.clone().index_copy_(1, ids([4, 1]), y).tanh(),
    ),
    "pad_reflect": ([(2, 2, 3, 4)], lambda x: F.pad(x, (3, 1, 2, 2), "reflect").tanh()),
    "pad_replicate": (
        [(1, 2, 2, 3, 2)],
        lambda x: F.pad(x, (3, 1, 0, 2, 1, 1), "replicate").tanh(),
    ),
    "pad_circular": ([(2, 2, 3, 4)], lambda x: F.pad(x, (4, 1, 1, 2), "circular").tanh()),
    "avg_pool2d_ceil": (
        [(2, 2, 6, 8)],
        lambda x: F.avg_pool2d(x, 3, 2, (1, 0), ceil_mode=True).tanh(),
    ),
    "conv3d": (
        [(1, 2, 4, 3, 4), (3, 2, 3, 2, 3), (3,)],
        lambda x, y, z: F.conv3d(x, y, z, padding=1),
    ),
    "conv3d_general": (
        [(3, 4, 5, 3, 4), (2, 2, 2, 3, 2)],
        lambda x, y: F.conv3d(x, y, None, (2, 1, 2), (2, 1, 0), (3, 1, 2), 2),
    ),
    "conv_transpose3d": (
        [(2, 3, 2, 2), (2, 2, 3, 2, 2), (2,)],
        lambda x, y, z: F.conv_transpose3d(x, y, z, 2, (1, 0, 0), (1, 0, 1)),
    ),
    "repacked": ([(3, 5, 2)], repacked),
    "pack_sequence": (
        [(2, 3), (4, 3)],
        lambda x, y: pack_sequence([x, y], enforce_sorted=False).data.tanh(),
    ),
}
