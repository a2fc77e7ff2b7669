"""Writes snapshots in PyTorch's layout, with the stacks that its real ones have."""

import pickle
from pathlib import Path
from typing import Any

MIB = 1 << 20
TORCH = "/venv/lib/python3.12/site-packages/torch/"

Frame = tuple[str, int, str]
"""A file, a line and a function. A frame of C++ has the line 0."""

MALLOC: Frame = ("CUDACachingAllocator.cpp", 0, "c10::cuda::DeviceCachingAllocator::malloc(int)")
CALL: Frame = (TORCH + "nn/modules/module.py", 1786, "_call_impl")
LINEAR: Frame = (TORCH + "nn/modules/linear.py", 134, "forward")
TO: Frame = (TORCH + "nn/modules/module.py", 930, "_apply")
BACKWARD: Frame = (TORCH + "autograd/__init__.py", 347, "backward")
ENGINE: Frame = ("??", 0, "torch::autograd::Engine::evaluate_function(std::shared_ptr<Task>&)")
ADAM: Frame = (TORCH + "optim/adam.py", 247, "step")


def user(line: int, function: str = "<module>", file: str = "/home/me/train.py") -> Frame:
    """A frame of the user's own code."""
    return (file, line, function)


class Recorder:
    """One device, on which each block has a segment of its own.

    With `native`, stacks have the frames of C++ too. A stack is given innermost first.
    """

    def __init__(self, native: bool = True) -> None:
        self.native = native
        self.trace: list[dict[str, Any]] = []
        self.live: dict[int, dict[str, Any]] = {}
        self.lowest_address = 0x7F0000000000

    def frames(self, stack: tuple[Frame, ...]) -> list[dict[str, Any]]:
        return [
            {"filename": file, "line": line, "name": name}
            for file, line, name in (MALLOC, *stack)
            if self.native or line > 0
        ]

    def note(self, *actions: str, **facts: Any) -> None:
        """Adds an entry with these facts to the trace for each action."""
        self.trace += [{"action": action, "stream": 0, **facts} for action in actions]

    def alloc(self, mib: int, *stack: Frame) -> int:
        """Allocates a block, and returns its address."""
        size = mib * MIB
        frames = self.frames(stack)
        self.lowest_address -= size
        address = self.lowest_address
        self.note("segment_alloc", "alloc", addr=address, size=size, frames=frames)
        self.live[address] = {
            "size": size,
            "requested_size": size,
            "state": "active_allocated",
            "address": address,
            "frames": frames,
        }
        return address

    def free(self, *addresses: int) -> None:
        for address in addresses:
            size = self.live.pop(address)["size"]
            self.note("free_requested", "free_completed", "segment_free", addr=address, size=size)

    def fail(self, mib: int, free_mib: int, *stack: Frame) -> None:
        """Records a request that was refused."""
        self.note("oom", size=mib * MIB, device_free=free_mib * MIB, frames=self.frames(stack))

    def snapshot(self) -> dict[str, Any]:
        segments = [
            {
                "device": 0,
                "address": address,
                "total_size": block["size"],
                "blocks": [block],
                "segment_type": "large",
                "stream": 0,
            }
            for address, block in self.live.items()
        ]
        return {"segments": segments, "device_traces": [self.trace]}

    def save(self, path: Path) -> Path:
        path.write_bytes(pickle.dumps(self.snapshot()))
        return path


def training(steps: int, keeps: int = 0, native: bool = True) -> Recorder:
    """A loop that holds on to the outputs of its last `keeps` steps."""
    run = Recorder(native)
    run.alloc(100, TO, user(3))
    kept: list[int] = []
    for step in range(steps):
        hidden = run.alloc(400, LINEAR, CALL, user(21, "forward", "model.py"), CALL, user(7))
        kept.append(run.alloc(20, LINEAR, CALL, user(22, "forward", "model.py"), CALL, user(7)))

        seed = run.alloc(12, BACKWARD, user(8))
        gradient = run.alloc(100, ENGINE)
        run.free(hidden, seed)

        # Adam makes its state in the first step, and a temporary in every step.
        if step == 0:
            run.alloc(200, ADAM, user(9))
        temporary = run.alloc(100, ADAM, user(9))
        run.free(temporary, gradient)

        while len(kept) > keeps:
            run.free(kept.pop(0))
    return run
