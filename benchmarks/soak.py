"""A long session: the end of it beside its beginning."""

import re
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from clients import Client, our_kernel
from measuring import Row, timed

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


def family(process: int) -> list[int]:
    """The process and its descendants, by generation."""
    lists = Path(f"/proc/{process}/task").glob("*/children")
    children = [int(child) for file in lists for child in file.read_text().split()]
    return [process, *(member for child in children for member in family(child))]


def resident_mib(process: int) -> float:
    """Without mapped files, which the system can drop at any time."""
    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def play_round(client: Client, number: int) -> tuple[float, float, float]:
    """The time of a cell, the memory of the kernel with its helpers, and that of the cells."""
    times = [timed(partial(client.run, cell.replace("N", str(number)))) for cell in ROUND]
    *kernel, cells = map(resident_mib, family(client.process))
    return statistics.mean(times), sum(kernel), cells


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
    early, late = played[tenth : 2 * tenth], played[-tenth:]
    figures = [
        ("Time per cell", "ms", 1.2),
        ("The kernel's memory", "MiB", 1.2),
        ("The cell process's memory", "MiB", None),
    ]
    for column, (what, unit, target) in enumerate(figures):
        last, first = (statistics.median(row[column] for row in part) for part in (late, early))
        work = f"{what} in the last tenth of {cells} cells and {operations:,} operations"
        yield Row(work, "the second tenth", last, first, target, unit)
