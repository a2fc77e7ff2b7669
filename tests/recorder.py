"""Writes snapshots in PyTorch's layout, with the stacks that its real ones have."""

import pickle
from pathlib import Path
from typing import Any

MIB = 1 << 20
TORCH = "/venv/lib/python3.12/site-packages/torch/"

Frame = tuple[str, int, str]

MALLOC: Frame = ("CUDACachingAllocator.cpp", 0, "c10::cuda::DeviceCachingAllocator::malloc(int)")
CALL: Frame = (TORCH + "nn/modules/module.py", 1786, "_call_impl")
LINEAR: Frame = (TORCH + "nn/modules/linear.py", 134, "forward")
TO: Frame = (TORCH + "nn/modules/module.py", 930, "_apply")
BACKWARD: Frame = (TORCH + "autograd/__init__.py", 347, "backward")
ENGINE: Frame = ("??", 0, "torch::autograd::Engine::evaluate_function(std::shared_ptr<Task>&)")
ADAM: Frame = (TORCH + "optim/adam.py", 247, "step")


def user(line: int, function: str = "<module>", file: str = "/home/me/train.py") -> Frame:
    return (file, line, function)


class Recorder:
    """One device, on which each block has a segment of its own."""

    def __init__(self, native: bool = True) -> None:
        self.native = native
        self.trace: list[dict[str, Any]] = []
        self.live: dict[int, dict[str, Any]] = {}
        self.top = 0x7F0000000000

    def frames(self, stack: tuple[Frame, ...]) -> list[dict[str, Any]]:
        kept = [frame for frame in (MALLOC, *stack) if self.native or frame[1]]
        return [{"filename": file, "line": line, "name": name} for file, line, name in kept]

    def note(self, *actions: str, **facts: Any) -> None:
        self.trace += [{"action": action, "stream": 0, **facts} for action in actions]

    def alloc(self, mib: int, *stack: Frame) -> int:
        """The stack comes innermost first."""
        size, frames = mib * MIB, self.frames(stack)
        self.top -= size
        self.note("segment_alloc", "alloc", addr=self.top, size=size, frames=frames)
        block = {"size": size, "requested_size": size, "state": "active_allocated"}
        self.live[self.top] = block | {"address": self.top, "frames": frames}
        return self.top

    def free(self, *addresses: int) -> None:
        for address in addresses:
            size = self.live.pop(address)["size"]
            self.note("free_requested", "free_completed", "segment_free", addr=address, size=size)

    def fail(self, mib: int, free_mib: int, *stack: Frame) -> None:
        self.note("oom", size=mib * MIB, device_free=free_mib * MIB, frames=self.frames(stack))

    def snapshot(self) -> dict[str, Any]:
        segments = [
            {"device": 0, "address": at, "total_size": block["size"], "blocks": [block]}
            | {"segment_type": "large", "stream": 0}
            for at, block in self.live.items()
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
        if step == 0:
            run.alloc(200, ADAM, user(9))
        run.free(run.alloc(100, ADAM, user(9)), gradient)
        while len(kept) > keeps:
            run.free(kept.pop(0))
    return run
