"""Single operations, each in a model that makes what it keeps and what backward needs count."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from export_models import Case, floats
from torch import Tensor, nn


class Thrice(nn.Module):
    """Three uses keep three times as much, so that keeping shows beside the temporaries."""

    def __init__(self, operation: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.operation = operation
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, x: Tensor) -> Tensor:
        return sum((self.operation(x + self.gain) * self.gain).sum() for _ in range(3))


def order(x: Tensor) -> Tensor:
    return torch.arange(x.size(-1), device=x.device)


def assigned(x: Tensor) -> Tensor:
    out = x.new_zeros(x.shape)
    out[:, :4] = x[:, 4:]
    out[..., order(x)[:8]] = x[..., :8]
    return out


def biased_attention(x: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(x, x, x, x[:1])


def masked_attention(x: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(x, x, x, x[:, :1] > 0, 0.1)


def autocast_product(x: Tensor) -> Tensor:
    with torch.autocast("cuda", enabled=False):
        return x @ x


# Each expression takes f32 [batch, 8, 32, 32].
EXPRESSIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "adaptive_avg_pool1d": lambda x: F.adaptive_avg_pool1d(x.flatten(2), 300),
    "adaptive_avg_pool3d": lambda x: F.adaptive_avg_pool3d(x[:, None], (4, 20, 20)),
    "adaptive_max_pool2d": lambda x: F.adaptive_max_pool2d(x, 20),
    "add_alpha": lambda x: torch.add(x, x.exp(), alpha=2),
    "addcmul": lambda x: torch.addcmul(x, x.exp(), x),
    "amax": lambda x: x.amax(1),
    "antialias": lambda x: F.interpolate(x, (20, 20), mode="bilinear", antialias=True),
    "assigned": assigned,
    "autocast_off": autocast_product,
    "avg_pool2d_ceil": lambda x: F.avg_pool2d(x, 3, 2, ceil_mode=True),
    "avg_pool3d": lambda x: F.avg_pool3d(x[:, None], 2, 1),
    "baddbmm": lambda x: torch.baddbmm(x[:, 0], x[:, 1], x[:, 2]),
    "bce": lambda x: F.binary_cross_entropy_with_logits(x, x.detach(), reduction="none"),
    "bce_weighted": lambda x: F.binary_cross_entropy_with_logits(
        x, x.detach(), pos_weight=x.detach()[0]
    ),
    "biased_attention": biased_attention,
    "bicubic": lambda x: F.interpolate(x, (40, 40), mode="bicubic"),
    "channel_shuffle": lambda x: F.channel_shuffle(x, 2),
    "clamp": lambda x: x.clamp(min=0) + x.clamp(-1, 1),
    "conv1d": lambda x: F.conv1d(x.flatten(2), x[0, :, :8, :3].contiguous(), padding=1),
    "conv_same": lambda x: F.conv2d(x, x[:, :, :2, :3].contiguous(), padding="same"),
    "conv_transpose3d": lambda x: F.conv_transpose3d(x[:, None], x[0, :1, None, None, :2, :2]),
    "cross_entropy_each": lambda x: F.cross_entropy(x, x.argmax(1), reduction="none"),
    "cross_entropy_smooth": lambda x: F.cross_entropy(x, x.argmax(1), label_smoothing=0.1),
    "cumsum": lambda x: x.cumsum(1),
    "dropout2d": lambda x: F.dropout2d(x),
    "einsum": lambda x: torch.einsum("bhqd,bhkd->bhqk", x, x.exp()),
    "einsum_diagonal": lambda x: torch.einsum("bhii,bhij->bhj", x, x.exp()),
    "einsum_permuted": lambda x: torch.einsum("bhqd,bgqd->bqhg", x, x.exp()),
    "flip": lambda x: x.flip(1, 2),
    "floor": lambda x: x.floor(),
    "gather": lambda x: x.gather(3, order(x).expand_as(x)),
    "glu": lambda x: F.glu(x, 1),
    "grid_sample": lambda x: F.grid_sample(x, x[:, :2].movedim(1, 3), align_corners=False),
    "huber_loss": lambda x: F.huber_loss(x, x.detach() * 2),
    "index": lambda x: x[:, :, order(x), order(x)],
    "index_copy": lambda x: x.index_copy(3, order(x)[:8], x[..., 8:16].exp()),
    "index_copy_": lambda x: x.clone().index_copy_(3, order(x)[:8], x[..., 8:16].exp()),
    "index_select": lambda x: x.index_select(3, order(x)),
    "l1_loss": lambda x: F.l1_loss(x, x.detach() * 2),
    "logsumexp": lambda x: x.logsumexp(1),
    "masked_attention": masked_attention,
    "max_dim": lambda x: x.max(1).values,
    "max_pool1d": lambda x: F.max_pool1d(x.flatten(2), 2),
    "meshgrid": lambda x: x * torch.meshgrid(order(x), order(x), indexing="xy")[0],
    "mish": F.mish,
    "mse_loss": lambda x: F.mse_loss(x, x.detach() * 2, reduction="none"),
    "nearest": lambda x: F.interpolate(x, scale_factor=2),
    "nll_loss": lambda x: F.nll_loss(x, x.argmax(1)),
    "normalize": lambda x: F.normalize(x, dim=-1),
    "outer": lambda x: torch.outer(x[0, 0].flatten(), x[0, 0, 0]),
    "pad_circular": lambda x: F.pad(x, (1, 2, 3, 0), mode="circular"),
    "pad_constant": lambda x: F.pad(x, (1, -2, 3, 0)),
    "pad_reflect": lambda x: F.pad(x, (1, -2, 3, 0), mode="reflect"),
    "pad_replicate": lambda x: F.pad(x, (1, 2, 3, 0), mode="replicate"),
    "pixel_shuffle": lambda x: F.pixel_shuffle(x, 2),
    "prelu": lambda x: F.prelu(x, x[0, :, 0, 0]),
    "repeat_interleave": lambda x: x.repeat_interleave(2, 1),
    "roll": lambda x: x.roll((1, 1), (2, 3)),
    "rsub": lambda x: 1 - x,
    "scatter": lambda x: x.scatter(3, order(x).expand_as(x), x),
    "scatter_add": lambda x: x.scatter_add(3, order(x).expand_as(x), x),
    "selu": F.selu,
    "slice_scatter": lambda x: x.slice_scatter(x[:, 4:], 1, 0, 4),
    "sort": lambda x: x.sort().values,
    "stack": lambda x: torch.stack(x.unbind(1), -1),
    "topk": lambda x: x.topk(16).values,
    "trilinear": lambda x: F.interpolate(x[:, None], scale_factor=2, mode="trilinear"),
    "unfold": lambda x: F.unfold(x, 3),
    "var": lambda x: x.var(1) + x.std(1, unbiased=False),
    "weight_norm": lambda x: torch._weight_norm(x, x[:, :1, :1, :1].contiguous()),
    "where": lambda x: torch.where((x > 0) & ~(x > 1), x, 0.0),
}

# The counter of meta tensors makes some of these gradients take another path, so they really run.
OPERATIONS = {
    name: Case(partial(Thrice, expression), floats(8, 32, 32), dynamic=False, device="cpu")
    for name, expression in EXPRESSIONS.items()
}
