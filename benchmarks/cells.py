"""Cells, commands and the start of a kernel, beside `evcxr_jupyter`."""

import os
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from clients import Client, our_kernel, started
from measuring import TARGET, Row, Skipped, in_turns, medians, timed

PEERS = TARGET / "peers"
EVCXR = PEERS / "bin/evcxr_jupyter"
STARTS = 5
CACHED_TARGET = 0.15
OUR_FIRST_TENSOR = ["Tensor::ones([2, 3]).sum().item()"]
THEIR_FIRST_TENSOR = [
    ':cache 2000\n:dep candle-core = "=0.9.1"',
    "candle_core::Tensor::ones((2, 3), candle_core::DType::F32, &candle_core::Device::Cpu)"
    ".unwrap().sum_all().unwrap().to_scalar::<f32>().unwrap()",
]
# Plain Rust, since both kernels have to run the very same text.
NOTEBOOK = [
    "use std::collections::BTreeMap;",
    "let count: usize = 1000;",
    "let xs: Vec<f64> = (0..count).map(|i| i as f64 / count as f64).collect();",
    "xs.len()",
    "fn truth(x: f64) -> f64 { 3.0 * x + 0.5 + (40.0 * x).sin() / 10.0 }",
    "let ys: Vec<f64> = xs.iter().map(|&x| truth(x)).collect();",
    "&ys[..3]",
    "#[derive(Debug, Clone)]\nstruct Line { slope: f64, offset: f64 }",
    "impl Line { fn at(&self, x: f64) -> f64 { self.slope * x + self.offset } }",
    "let mut line = Line { slope: 0.0, offset: 0.0 };",
    """fn loss(line: &Line, xs: &[f64], ys: &[f64]) -> f64 {
        xs.iter().zip(ys).map(|(&x, y)| (line.at(x) - y).powi(2)).sum::<f64>() / xs.len() as f64
    }""",
    "loss(&line, &xs, &ys)",
    "let mut losses: Vec<f64> = Vec::new();",
    """for _ in 0..200 {
        for (&x, &y) in xs.iter().zip(&ys) {
            let error = line.at(x) - y;
            line.slope -= 0.001 * error * x;
            line.offset -= 0.001 * error;
        }
        losses.push(loss(&line, &xs, &ys));
    }""",
    'println!("{:.4} to {:.4}", losses[0], losses[199]);',
    "line.clone()",
    "let mut errors: Vec<f64> = xs.iter().zip(&ys).map(|(&x, y)| line.at(x) - y).collect();",
    "errors.sort_by(f64::total_cmp);",
    "errors[count / 2]",
    "let mut bins: BTreeMap<i32, usize> = BTreeMap::new();",
    "for error in &errors { *bins.entry((error * 20.0) as i32).or_default() += 1; }",
    'for (bin, n) in &bins { println!("{bin:3} {}", "#".repeat(n / 20)); }',
    'let summary = format!("y = {:.2} x + {:.2}", line.slope, line.offset);',
    "summary.to_uppercase()",
]


def install_peer() -> None:
    sysroot = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    rust_src = Path(os.environ.get("RUST_SRC_PATH", f"{sysroot}/lib/rustlib/src/rust/library"))
    if not rust_src.exists():
        raise Skipped("evcxr_jupyter needs `rustup component add rust-src`")
    if not EVCXR.exists():
        install = ["cargo", "install", "--locked", "evcxr_jupyter@0.22.0", "--root", str(PEERS)]
        subprocess.run(install, check=True, stdout=sys.stderr)


def their_kernel() -> AbstractContextManager[Client]:
    return started(
        [EVCXR, "--control_file"],
        XDG_CACHE_HOME=str(PEERS / "cache"),
        EVCXR_CONFIG_DIR=str(PEERS / "config"),
    )


class Start(NamedTuple):
    """Milliseconds from a kernel's launch."""

    to_prompt: float
    to_tensor: float


def start(kernel: Callable[[], AbstractContextManager[Client]], cells: list[str]) -> Start:
    launch = time.perf_counter()
    with kernel() as client:
        prompt = time.perf_counter()
        shown = [client.run(cell) for cell in cells]
        tensor = time.perf_counter()
    if shown[-1] != "6.0":
        raise RuntimeError(f"six ones add up to {shown[-1]}")
    return Start(1000 * (prompt - launch), 1000 * (tensor - launch))


def run_cell(client: Client, cell: str) -> tuple[float, str]:
    """The cell's milliseconds, and what it shows."""
    shown: list[str] = []
    milliseconds = timed(lambda: shown.append(client.run(cell)))
    # evcxr shows the value of a final loop.
    return milliseconds, shown[0].removesuffix("()").strip()


def run_notebook(ours: Client, theirs: Client) -> list[float]:
    """Our median time for a cell, and theirs. Both kernels have to show the same."""
    times = []
    for cell in NOTEBOOK:
        our_time, our_text = run_cell(ours, cell)
        their_time, their_text = run_cell(theirs, cell)
        if our_text != their_text:
            raise RuntimeError(f"the kernels disagree on `{cell}`: {our_text} and {their_text}")
        times.append([our_time, their_time])
    return medians(times)


def cell_rows() -> Iterator[Row]:
    with our_kernel() as ours, their_kernel() as theirs:
        for client in (ours, theirs):
            client.run("1")
        our_cell, their_cell = run_notebook(ours, theirs)
        yield Row("An ordinary cell", "`evcxr_jupyter`", our_cell, their_cell, target=0.8)

        ours.run("let held: Vec<Tensor> = (1..200).map(|n| Tensor::ones([n, 256])).collect();")
        for command in [":memory_summary", ":empty_cache"]:
            (took,) = in_turns(partial(ours.run, command))
            yield Row(f"`{command}`", "a cell of `evcxr_jupyter`", took, their_cell, target=1 / 20)


def rows_after_completion() -> Iterator[Row]:
    """The first completion makes our rust-analyzer load the libraries, as theirs does at once."""
    with our_kernel() as ours, their_kernel() as theirs:
        for client in (ours, theirs):
            client.run("1")
            client.complete("Vec::wi")
        our_cell, their_cell = run_notebook(ours, theirs)
        yield Row("A cell after a completion", "`evcxr_jupyter`", our_cell, their_cell, target=0.8)


def cached_rows() -> Iterator[Row]:
    """Each kernel gets the same notebook again, and has to show the same."""
    kernel = partial(our_kernel, series=uuid.uuid4().hex)

    def row(work: str, ours: Client, theirs: Client) -> Row:
        our_cell, their_cell = run_notebook(ours, theirs)
        return Row(work, "`evcxr_jupyter`", our_cell, their_cell, target=CACHED_TARGET)

    with their_kernel() as theirs:
        with kernel() as ours:
            run_notebook(ours, theirs)
            # evcxr would add the notebook's `impl` to the one that it has.
            theirs.run(":clear")
            yield row("A cell that is run again unchanged", ours, theirs)
            ours.run(":restart")
            theirs.run(":clear")
            yield row("The same after `:restart`", ours, theirs)
        with kernel() as ours:
            ours.run(":device")
            theirs.run(":clear")
            yield row("The same in a new kernel", ours, theirs)


def start_rows() -> Iterator[Row]:
    our_starts = []
    their_starts = []
    for _ in range(STARTS + 1):
        our_starts.append(start(our_kernel, OUR_FIRST_TENSOR))
        their_starts.append(start(their_kernel, THEIR_FIRST_TENSOR))
    # The first round fills both caches.
    ours = Start(*medians(our_starts[1:]))
    theirs = Start(*medians(their_starts[1:]))

    work = "A warm start up to the first tensor"
    peer = "`evcxr_jupyter` with candle as a cached `:dep`"
    yield Row(work, peer, ours.to_tensor, theirs.to_tensor, target=0.5)
    yield Row("A warm start up to the prompt", "one second", ours.to_prompt, 1000, target=1)


def rows() -> Iterator[Row]:
    install_peer()
    yield from cell_rows()
    yield from rows_after_completion()
    yield from cached_rows()
    yield from start_rows()
