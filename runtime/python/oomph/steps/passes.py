"""What is noted about one pass through a loop. The record has these fields under these names."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

from oomph.clock import Level
from oomph.host import HostMemory
from oomph.sites import Site


class Over(str, Enum):
    """What a loop goes over, which is also what ends each of its steps."""

    BATCHES = "batches"
    # Steps of an optimizer, or backward passes where there is none, that no data loader feeds.
    UPDATES = "updates"
    # Calls of a model that no data loader feeds, with no backward pass between them.
    CALLS = "calls"
    TOKENS = "tokens"
    # The passes of a training loop.
    EPOCHS = "epochs"


@dataclass
class Reading:
    """The memory after a step."""

    cards: list[Level]
    host_before: HostMemory
    host_after: HostMemory
    # The number of the walk that was made now, if one was.
    walk: int | None = None


@dataclass
class Pass:
    """One pass through a loop."""

    # The passes of one loop share this number.
    loop: int
    over: Over
    site: Site | None
    before: list[Level]
    # The host's memory when the current step began.
    host: HostMemory
    # Only one pass of each loop is looked at closely. The later ones show what it left behind.
    is_close_look: bool
    backward_passes_before: int = 0
    # How many items a whole pass has, and how many the steps so far have taken.
    length: int | None = None
    taken: int = 0
    # How often the whole program can start the loop, where its code tells.
    most_passes: int | None = None
    # Whether going on with this pass, or with further ones, would lead to an evaluation.
    leads_to_evaluation: bool = False
    epochs_lead_to_evaluation: bool = False
    steps: int = 0
    # There is one for each step. In a real run, there is one for each `stride` steps.
    readings: list[Reading] = field(default_factory=list)
    stride: int = 1
    # For a look that starts in the middle of a loop, the steps that this has had in all passes.
    steps_before: int = 0
    trains: bool = False
    updates: int = 0
    was_cut: bool = False
    is_complete: bool = False
    # A model that is called in a loop and then differentiated once is one step, not many.
    is_part_of_a_step: bool = False

    @property
    def cost(self) -> int:
        """The blocks that the steps have made, which is what a simulation takes its time for."""
        if not self.readings:
            return 0
        after = sum(card.time for card in self.readings[-1].cards)
        return after - sum(card.time for card in self.before)

    @property
    def items_left(self) -> int | None:
        """How many items the rest of the pass would take, where that is known."""
        if self.length is None or self.taken > self.length:
            return None
        return self.length - self.taken

    def has_risen_since(self, step: int) -> bool:
        """Whether the cards hold more tensors' bytes now than after an earlier step."""
        earlier = sum(card.requested for card in self.readings[step - 1].cards)
        return sum(card.requested for card in self.readings[-1].cards) > earlier
