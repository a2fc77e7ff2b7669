"""Prints what PyTorch keeps on a GPU for each small case, in f32 and under both kinds of autocast.

Usage: python tests/pytorch/measure_cuda.py > runtime/tensor/tests/runtime/pytorch/kept_on_cuda.txt
"""

from collections.abc import Callable

import torch
from operations import CASES
from torch import Tensor

# The type of the inputs, and that of autocast.
MODES = [
    (torch.float32, None),
    (torch.float32, torch.float16),
    (torch.float16, torch.float16),
    (torch.bfloat16, torch.bfloat16),
]
NAMES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


def requested() -> int:
    return int(torch.cuda.memory_stats()["requested_bytes.all.current"])


def kept(
    shapes: list[tuple[int, ...]],
    function: Callable[..., Tensor],
    dtype: torch.dtype,
    autocast: torch.dtype | None,
) -> str:
    """The result's type, and the bytes that it and its graph keep once the inputs are dropped."""
    leaves = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    before = requested()
    try:
        with torch.autocast("cuda", autocast, enabled=autocast is not None):
            result = function(*(leaf.clone() for leaf in leaves))
    except RuntimeError:
        return "-"
    return f"{NAMES[result.dtype]}:{requested() - before}" if result.requires_grad else "-"


def main() -> None:
    torch.set_default_device("cuda")
    card = torch.cuda.get_device_name()
    print(f"# Measured by measure_cuda.py: PyTorch {torch.__version__}, {card}.")
    print("# A result's type and the bytes that it keeps alive, or - where there is no graph, for:")
    print("# f32 inputs; f32 inputs under f16 autocast; f16 under f16; bf16 under bf16.")
    for name, (shapes, function) in CASES.items():
        # The first round allocates the libraries' workspaces.
        for _ in range(2):
            figures = [kept(shapes, function, dtype, autocast) for dtype, autocast in MODES]
        print(name, *figures)


if __name__ == "__main__":
    main()
