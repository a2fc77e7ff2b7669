"""A long session: the end of it beside its beginning."""

import re
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from clients import Client, our_kernel
from measuring import Row, medians, timed

SETUP = "let mut state = Tensor::ones([8, 8]); let mut operations: u64 = 0;"
# Each round leaves as much alive as the one before. `N` makes each text new to the compiler.
ROUND = [
    "fn step(x: &Tensor) -> Tensor { (x + N.0).tanh() }",
    "let weights = Tensor::randn([8, 8]) * N.0;",
    "for _ in 0..5000 { state = step(&state); operations += 2; }",
    'println!("round N: {}", state.matmul(&weights).sum().item());',
    "(N, memory_allocated())",
]
OPERATIONS_A_ROUND = 10_000


class Round(NamedTuple):
    cell_milliseconds: float
    # This includes the kernel's helpers, such as evcxr's process.
    kernel_mib: float
    cell_process_mib: float


def family(process: int) -> list[int]:
    """The process and its descendants, by generation."""
    lists = Path(f"/proc/{process}/task").glob("*/children")
    children = [int(child) for file in lists for child in file.read_text().split()]
    return [process, *(member for child in children for member in family(child))]


def resident_mib(process: int) -> float:
    """The resident size without mapped files, which the system can drop at any time."""
    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def play_round(client: Client, number: int) -> Round:
    times = [timed(partial(client.run, cell.replace("N", str(number)))) for cell in ROUND]
    *kernel, cell_process = map(resident_mib, family(client.process))
    return Round(statistics.mean(times), sum(kernel), cell_process)


def rows(cells: int = 500) -> Iterator[Row]:
    rounds = cells // len(ROUND)
    with our_kernel() as client:
        client.run(SETUP)
        played = [play_round(client, number) for number in range(rounds)]
        operations = int(client.run("operations"))
    if operations != rounds * OPERATIONS_A_ROUND:
        raise RuntimeError(f"only {operations} operations ran")

    # The first tenth fills what is bounded, such as the ledger's history.
    tenth = max(rounds // 10, 1)
    early = Round(*medians(played[tenth : 2 * tenth]))
    late = Round(*medians(played[-tenth:]))

    when = f"in the last tenth of {cells} cells and {operations:,} operations"
    peer = "the second tenth"
    work = f"Time per cell {when}"
    yield Row(work, peer, late.cell_milliseconds, early.cell_milliseconds, target=1.2)
    work = f"The kernel's memory {when}"
    yield Row(work, peer, late.kernel_mib, early.kernel_mib, target=1.2, unit="MiB")
    work = f"The cell process's memory {when}"
    yield Row(work, peer, late.cell_process_mib, early.cell_process_mib, unit="MiB")
