"""Writes PyTorch's snapshot, with our facts under the keys `oomph`, which its viewer ignores."""

from __future__ import annotations

import collections
import functools
import gc
import pickle
from typing import Any, NamedTuple

import torch

from oomph import clock
from oomph.activity import Phase
from oomph.ledger import join, operations, recorder
from oomph.ledger.join import Block
from oomph.ledger.journal import Broadcast, Form, Journal, Role
from oomph.ledger.stacks import Record, Stack, Stacks

# The version of what is added under the keys `oomph`.
VERSION = 1
# Newer versions of PyTorch put these into every event, mostly empty. They would double the file.
NOT_KEPT = ("compile_context", "user_metadata", "pool_id")


class Facts(NamedTuple):
    """What the innermost frame of a block's stack says."""

    form: Form | None
    role: Role
    operation: str
    phase: Phase
    module: str | None
    broadcast: Broadcast | None
    no_grad: bool


def write(path: str, journals: dict[int, Journal] | None, with_trace: bool = True) -> None:
    """Saves the present state of all cards. Without `journals`, blocks have only their stacks."""
    # None of a snapshot's many objects is garbage, and looking for some would double the time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        if with_trace:
            snapshot = recorder.snapshot()
        else:
            no_traces: list[list[Record]] = [[] for _ in clock.levels()]
            snapshot = {"segments": recorder.live_segments(), "device_traces": no_traces}
        _complete(snapshot, journals)
        with open(path, "wb") as file:
            pickle.dump(snapshot, file, protocol=4)
        del snapshot
    finally:
        if was_collecting:
            gc.enable()


def _complete(snapshot: Record, journals: dict[int, Journal] | None) -> None:
    stacks = Stacks()
    live: dict[int, list[Record]] = collections.defaultdict(list)
    for segment in snapshot["segments"]:
        segment["frames"] = stacks.recorded(segment.get("frames", [])).records
        live[segment["device"]] += [
            block for block in segment["blocks"] if block["state"] != "inactive"
        ]

    cards = []
    for device, trace in enumerate(snapshot["device_traces"]):
        if live[device] or any(event["action"] != "snapshot" for event in trace):
            if journals is None:
                _tidy([*trace, *live[device]], stacks)
            else:
                _Card(device, journals[device], stacks).complete(trace, live[device])
            free, capacity = torch.cuda.mem_get_info(device)
            cards.append({"device": device, "capacity": capacity, "free": free})

    snapshot["oomph"] = {"version": VERSION}
    if len(cards) == 1:
        snapshot["oomph"].update(capacity=cards[0]["capacity"], free=cards[0]["free"])
    else:
        snapshot["oomph"]["devices"] = cards


def _tidy(records: list[Record], stacks: Stacks) -> None:
    """Gives events and blocks their stacks without our frames."""
    for record in records:
        record["frames"] = stacks.recorded(record.get("frames") or []).records
        for key in NOT_KEPT:
            record.pop(key, None)


class _Card:
    """Completes one card's part of a snapshot."""

    def __init__(self, device: int, journal: Journal, stacks: Stacks) -> None:
        self._now = clock.now(device)
        self._journal = journal
        self._stacks = stacks
        self._blocks: list[Block] = []
        self._failures: list[Block] = []
        self._alive: dict[int, Block] = {}
        self._frames: dict[tuple[Facts, Stack, int], list[Record]] = {}

    def complete(self, trace: list[Record], live: list[Record]) -> None:
        requests = self._read(trace)
        older = [self._older_block(block) for block in live if block["address"] not in self._alive]
        failure_times = [request.time for request in self._failures]
        join.describe(self._blocks, older, self._journal, failure_times)
        self._describe_failures()
        self._describe_by_likeness(older)

        for event, block in requests:
            event["frames"] = self._frames_of(block)
            if block.last_use is not None:
                later_blocks = block.last_use - block.time - 1
                event["oomph"] = _usage(later_blocks, block.awaited_backward)
        for record in live:
            record["frames"] = self._frames_of(self._alive[record["address"]])

    def _read(self, trace: list[Record]) -> list[tuple[Record, Block]]:
        """Takes PyTorch's stacks out of a trace, and returns each request with its block."""
        # The record may have lost its start, so time is counted from its end.
        time = self._now - [event["action"] for event in trace].count("alloc")
        no_stack = self._stacks.of([])
        requests = []
        for event in trace:
            action = event["action"]
            recorded = event.get("frames")
            stack = self._stacks.recorded(recorded) if recorded else no_stack
            event["frames"] = stack.records
            for key in NOT_KEPT:
                event.pop(key, None)

            if action == "alloc":
                block = Block(time, event["addr"], event["size"], stack)
                self._blocks.append(block)
                self._alive[block.address] = block
                requests.append((event, block))
                time += 1
            elif action == "oom":
                self._failures.append(Block(time, 0, event["size"], stack))
                requests.append((event, self._failures[-1]))
            elif action == "free_requested" and event["addr"] in self._alive:
                self._alive[event["addr"]].freed_at = time
        return requests

    def _older_block(self, record: Record) -> Block:
        stack = self._stacks.recorded(record.get("frames", []))
        block = Block(-1, record["address"], record["requested_size"], stack)
        # Its first use is not remembered, and a later one must not be taken for that.
        block.is_unfilled = False
        block.operation = operations.MOVE if stack.moves_weights else "before the recording"
        self._alive[block.address] = block
        return block

    def _describe_failures(self) -> None:
        for request in self._failures:
            failure = self._journal.failures.get(request.time)
            if failure is not None:
                request.context = failure.context
                request.operation = failure.operation
                request.take_form(failure.candidates)
                request.take_broadcast(failure.broadcast)
            if not request.stack.is_in_kernel:
                self._describe_by_earlier_rounds(request)

    def _describe_by_earlier_rounds(self, request: Block) -> None:
        """No kernel has filled a failed `empty`, but one did when its line ran before."""
        earlier = (block for block in reversed(self._blocks) if block.time < request.time)
        for block in earlier:
            if block.stack is request.stack and block.form is not None:
                is_same_size = 0 <= request.size - block.size < join.BLOCK_GRAIN
                if is_same_size:
                    request.context = block.context
                    request.operation = block.operation
                    request.form = request.form or block.form
                    return

    def _describe_by_likeness(self, older: list[Block]) -> None:
        """A block from before the trace is like a later one with the same stack and size."""
        if not older:
            return
        latest = {(block.stack, block.size): block for block in self._blocks}
        for block in older:
            like = latest.get((block.stack, block.size))
            if like is not None:
                block.context = like.context
                block.operation = like.operation
                block.form = block.form or like.form

    def _frames_of(self, block: Block) -> list[Record]:
        context = block.context
        facts = Facts(
            form=block.form,
            role=block.final_role(),
            operation=block.final_operation(),
            phase=context.phase,
            module=context.module,
            broadcast=block.broadcast,
            no_grad=context.no_grad,
        )
        # The journal keeps each caller alive, and its id is quicker to hash.
        key = (facts, block.stack, id(context.caller))
        frames = self._frames.get(key)
        if frames is None:
            frames = [_facts_frame(facts), *block.stack.records]
            if not block.stack.has_users_line:
                frames += self._stacks.of(context.caller).records
            self._frames[key] = frames
        return frames


@functools.cache
def _usage(last_use_after: int, awaited_backward: bool) -> Record:
    return {"last_use_after": last_use_after, "awaited_backward": awaited_backward}


@functools.cache
def _facts_frame(facts: Facts) -> Record:
    """A viewer shows this frame's name, and oomph reads the facts back."""
    known: dict[str, Any] = {
        "shape": list(facts.form.shape) if facts.form else [],
        # Without a type, the block is known by its size alone.
        "dtype": facts.form.dtype if facts.form else "",
        "role": facts.role.value,
        "operation": facts.operation,
        "phase": facts.phase.value,
        "module": facts.module,
    }
    # The reader tells frames apart by their names, so every fact is in the name.
    name = facts.operation + (f" in {facts.module}" if facts.module else "")
    tensor = f"{known['dtype']} {known['shape']}" if facts.form else "shape unknown"
    name += f": {tensor}, {facts.role.value}, {facts.phase.value}"
    if facts.broadcast is not None:
        known["broadcast_from"] = [list(shape) for shape in facts.broadcast.operands]
        name += f", broadcast from {known['broadcast_from']}"
    if facts.no_grad:
        known["no_grad"] = True
        name += ", no_grad"
    return {"filename": "oomph", "line": 0, "name": name, "oomph": known}
