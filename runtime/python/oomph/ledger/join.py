"""Lays a card's journal beside PyTorch's trace, and so learns what each block is."""

from __future__ import annotations

import bisect
import collections
import math
from collections.abc import Iterable

from oomph.activity import Phase
from oomph.ledger import operations
from oomph.ledger.journal import (
    Boundary,
    Broadcast,
    Context,
    Form,
    Interruption,
    Journal,
    Kernel,
    Role,
    Roles,
    Tensor,
)
from oomph.ledger.stacks import Stack

# The allocator rounds requests up to a multiple of this.
BLOCK_GRAIN = 512
UNKNOWN = Context(Phase.FORWARD, None, Role.OTHER)


class Block:
    """A block, and all that has been learnt of it. Times are those of the card's clock."""

    __slots__ = (
        "address",
        "awaited_backward",
        "broadcast",
        "context",
        "form",
        "freed_at",
        "is_unfilled",
        "last_use",
        "operation",
        "role",
        "saved_by",
        "size",
        "stack",
        "time",
    )

    def __init__(self, time: int, address: int, size: int, stack: Stack) -> None:
        self.time = time
        self.address = address
        self.size = size
        self.stack = stack
        self.context = UNKNOWN
        self.operation = "empty"
        self.form: Form | None = None
        self.broadcast: Broadcast | None = None
        # The role that its owner has shown.
        self.role: Role | None = None
        # Whether it was made without values, and no kernel has been seen to fill it.
        self.is_unfilled = True
        self.freed_at: int | None = None
        self.last_use: int | None = None
        # The last node that saved it, unless backward has used it since.
        self.saved_by: int | None = None
        self.awaited_backward = False

    def final_role(self) -> Role:
        """What the block is used for."""
        purpose = self.stack.purpose
        # While weights are gathered, their module shows them as its parameters.
        if purpose is not None and self.role in (None, Role.PARAMETER):
            return purpose.role
        if self.role is not None:
            return self.role
        return Role.PARAMETER if self.stack.moves_weights else self.context.role

    def final_operation(self) -> str:
        """What made the block. That a layer fills its new weights with noise says nothing."""
        if self.stack.purpose is not None:
            return self.stack.purpose.operation
        is_new = self.is_unfilled or self.operation in operations.FILLED_BY.values()
        return "nn.Parameter" if is_new and self.role is Role.PARAMETER else self.operation

    def take_form(self, candidates: Iterable[Form]) -> None:
        """Takes the first form that has the block's size. A failed request's is rounded."""
        for form in candidates:
            if self.size in (form.bytes, form.bytes + -form.bytes % BLOCK_GRAIN):
                self.form = form
                return

    def take_broadcast(self, broadcast: Broadcast | None) -> None:
        """Takes its kernel's broadcast, if it has the shape which that made."""
        if broadcast is not None and self.form is not None and broadcast.shape == self.form.shape:
            self.broadcast = broadcast


def describe(
    blocks: list[Block], older: list[Block], journal: Journal, failures: list[int]
) -> None:
    """Fills in the trace's blocks, which are in order, and the living ones from before it.

    `failures` has the times at which requests failed.
    """
    _describe_empties(blocks, list(journal.empties))
    joiner = _Joiner(blocks, older, journal)
    interruptions = list(failures)
    start = blocks[0].time if blocks else 0
    for entry in list(journal.entries):
        if entry.time < start:
            continue
        if isinstance(entry, Kernel):
            joiner.kernel_ran(entry)
        elif isinstance(entry, Boundary):
            joiner.advance(entry.time, entry.context)
        elif isinstance(entry, Roles):
            joiner.roles_seen(entry)
        elif isinstance(entry, Interruption):
            interruptions.append(entry.time)
    joiner.settle_uses(interruptions)


def _describe_empties(blocks: list[Block], empties: list[Tensor]) -> None:
    """The blocks that `empty` made at an address are its tensors there, counted from the end."""
    forms_at = collections.defaultdict(list)
    for tensor in empties:
        forms_at[tensor.address].append(tensor.form)
    for block in reversed(blocks):
        if block.stack.is_in_empty and forms_at[block.address]:
            block.take_form([forms_at[block.address].pop()])


class _Joiner:
    """Plays the journal, and keeps up with the trace."""

    def __init__(self, blocks: list[Block], older: list[Block], journal: Journal) -> None:
        self._blocks = blocks
        self._failures = journal.failures
        self._sees_empties = bool(journal.empties)
        self._reached = 0
        # The latest block at each address. A tensor there can be in no other.
        self._at = {block.address: block for block in older}
        self._nodes_run: set[int | None] = set()
        self._last_backward = -1

    def advance(self, time: int, context: Context) -> list[Block]:
        """The blocks that were made since the last entry, which get this one's context."""
        first = self._reached
        while self._reached < len(self._blocks) and self._blocks[self._reached].time < time:
            block = self._blocks[self._reached]
            block.context = context
            self._at[block.address] = block
            self._reached += 1
        return self._blocks[first : self._reached]

    def kernel_ran(self, kernel: Kernel) -> None:
        made = self.advance(kernel.time, kernel.context)
        is_backward = kernel.context.phase is Phase.BACKWARD
        if is_backward:
            self._nodes_run.add(kernel.node)
            self._last_backward = kernel.time

        own = [block for block in made if block.stack.is_in_kernel]
        for block in own:
            block.operation = kernel.operation
            block.is_unfilled = False
        for tensor in kernel.outputs + kernel.inputs:
            if tensor.address in self._at:
                self._touch(self._at[tensor.address], tensor, kernel)
        for block in own:
            self._settle_own(block, kernel)

        if kernel.node is not None and not is_backward:
            for tensor in operations.saved_by(kernel):
                if tensor.address in self._at:
                    self._at[tensor.address].saved_by = kernel.node

    def roles_seen(self, roles: Roles) -> None:
        for tensor in roles.tensors:
            block = self._at.get(tensor.address)
            if block is not None:
                block.role = roles.role
                if block.form is None:
                    block.take_form([tensor.form])

    def settle_uses(self, interruptions: list[int]) -> None:
        """Keeps a block's last use only where nothing can have wanted the block after that."""
        # An empty block that no kernel has filled is the work of code that we cannot see, such as
        # compiled code or an extension. That may have read anything.
        unseen_work = [block.time for block in self._blocks if block.is_unfilled]
        doubts = sorted(interruptions + unseen_work)
        for block in self._blocks:
            if block.last_use is None:
                continue
            next_doubt = bisect.bisect_left(doubts, block.last_use)
            is_alive = block.freed_at is None
            kept_until = math.inf if block.freed_at is None else block.freed_at
            if next_doubt < len(doubts) and doubts[next_doubt] <= kept_until:
                block.last_use = None
            elif block.saved_by is not None and block.saved_by not in self._nodes_run:
                # The run may have ended between the backward passes of two models.
                block.awaited_backward = not is_alive or self._last_backward <= block.time

    def _touch(self, block: Block, tensor: Tensor, kernel: Kernel) -> None:
        if block.form is None:
            block.take_form([tensor.form])
        if block.is_unfilled and block.last_use is None and operations.writes_to(kernel, tensor):
            block.is_unfilled = False
            is_gradient = kernel.context.role is Role.GRADIENT
            block.operation = kernel.operation if is_gradient else operations.maker_of_empty(kernel)
            if block.context.role is Role.OTHER and block.context.phase is kernel.context.phase:
                block.context = block.context._replace(role=kernel.context.role)
        if block.role is Role.WORKSPACE:
            block.role = None
        if kernel.context.phase is Phase.BACKWARD:
            block.saved_by = None
        block.last_use = kernel.time

    def _settle_own(self, block: Block, kernel: Kernel) -> None:
        """Describes a block that a kernel made, be it a result or not."""
        if block.last_use is None and self._is_workspace(block, kernel):
            block.role = Role.WORKSPACE
            block.form = Form((block.size,), "u8", block.size)
        if block.form is None:
            # A temporary is mostly a copy of an input or of a result. A kernel that failed has
            # returned nothing, but may have made its results already.
            failure = self._failures.get(kernel.time)
            forms = [tensor.form for tensor in kernel.outputs + kernel.inputs]
            block.take_form([*failure.candidates, *forms] if failure else forms)
        block.take_broadcast(kernel.broadcast)

    def _is_workspace(self, block: Block, kernel: Kernel) -> bool:
        """Whether a block that a kernel made, and that is none of its tensors, is cuBLAS's."""
        # Without outputs it may be a result that is not known: a sparse one, or a failed kernel's.
        if block.stack.is_in_empty or not kernel.outputs:
            return False
        if block.freed_at is None or block.freed_at > kernel.time:
            return True
        # Where empty tensors are not seen, a product's copy of an operand would look the same.
        return self._sees_empties and kernel.name in operations.USE_CUBLAS
