"""What is noted of a card while the program runs. It is plain data, and keeps no tensor alive."""

from __future__ import annotations

import collections
import enum
from typing import Any, NamedTuple

from oomph.activity import Phase

# More entries than this would reach back beyond PyTorch's own record.
MAX_ENTRIES = 1 << 19
# A program that catches its failures can have any number. Reports are about the last one.
MAX_FAILURES = 1 << 10

Shape = tuple[int, ...]


class Role(str, enum.Enum):
    """What a block is used for."""

    PARAMETER = "parameter"
    GRADIENT = "gradient"
    OPTIMIZER_STATE = "optimizer_state"
    ACTIVATION = "activation"
    GRADIENT_BUCKET = "gradient_bucket"
    GATHERED_PARAMETER = "gathered_parameter"
    WORKSPACE = "workspace"
    OTHER = "other"


class Form(NamedTuple):
    """A tensor's shape and type."""

    shape: Shape
    dtype: str
    bytes: int


class Tensor(NamedTuple):
    """A tensor, as the address of its block and its form."""

    address: int
    form: Form


class Frame(NamedTuple):
    """A line of a stack."""

    filename: str
    line: int
    name: str


class Context(NamedTuple):
    """What the program was running."""

    phase: Phase
    module: str | None
    # The role of the blocks that are made then, unless they show another later.
    role: Role
    # During backward, the stack of its call, which autograd's own threads lack.
    caller: tuple[Frame, ...] = ()
    # Whether a module was running under `no_grad`.
    no_grad: bool = False


class Broadcast(NamedTuple):
    """A result that is larger than each of its operands."""

    shape: Shape
    operands: tuple[Shape, ...]


class Kernel(NamedTuple):
    """A kernel has run."""

    time: int
    context: Context
    # PyTorch's own name for it, and the one that reports show.
    name: str
    operation: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    broadcast: Broadcast | None
    # The number of the autograd node that it made or, during backward, ran for.
    node: int | None


class Boundary(NamedTuple):
    """A model, a backward pass or a step starts or ends. `context` held until then."""

    time: int
    context: Context


class Roles(NamedTuple):
    """These tensors were seen to have a role."""

    time: int
    role: Role
    tensors: tuple[Tensor, ...]


class Interruption(NamedTuple):
    """The program does not go on as it meant to, so what is alive may have been needed."""

    time: int


class Failure(NamedTuple):
    """A request has failed."""

    context: Context
    operation: str
    # The tensors that it may have been for.
    candidates: tuple[Form, ...] = ()
    broadcast: Broadcast | None = None


class Journal:
    """The latest entries of one card, in the order of its clock."""

    def __init__(self) -> None:
        self.entries: collections.deque[Kernel | Boundary | Roles | Interruption]
        self.entries = collections.deque(maxlen=MAX_ENTRIES)
        # In the order in which they were made. Reading the clock for each would take too long.
        self.empties: collections.deque[Tensor] = collections.deque(maxlen=MAX_ENTRIES)
        self.failures: dict[int, Failure] = {}

    def note_failure(self, time: int, failure: Failure) -> None:
        """Notes a failure, in the place of any other at that time."""
        self.failures[time] = failure
        if len(self.failures) > MAX_FAILURES:
            del self.failures[next(iter(self.failures))]

    def amend_failure(self, time: int, candidates: tuple[Form, ...], **facts: Any) -> None:
        """Adds what an outer call knows of a failure, if one happened at this time."""
        if time in self.failures:
            known = self.failures[time]
            self.failures[time] = known._replace(candidates=known.candidates + candidates, **facts)
