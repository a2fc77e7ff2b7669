"""Cells, commands and the start of a kernel, beside `evcxr_jupyter`."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from clients import Client, our_kernel, started
from measuring import TARGET, Row, Skipped, in_turns, timed

PEERS = TARGET / "peers"
EVCXR = PEERS / "bin/evcxr_jupyter"
STARTS = 5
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
    if not Path(
        os.environ.get("RUST_SRC_PATH", f"{sysroot}/lib/rustlib/src/rust/library")
    ).exists():
        raise Skipped("evcxr_jupyter needs `rustup component add rust-src`")
    if not EVCXR.exists():
        install = ["cargo", "install", "--locked", "evcxr_jupyter@0.22.0", "--root", str(PEERS)]
        subprocess.run(install, check=True, stdout=sys.stderr)


def their_kernel() -> AbstractContextManager[Client]:
    folders = {"XDG_CACHE_HOME": PEERS / "cache", "EVCXR_CONFIG_DIR": PEERS / "config"}
    return started([EVCXR, "--control_file"], **{name: str(it) for name, it in folders.items()})


def start(kernel: Callable[[], AbstractContextManager[Client]], cells: list[str]) -> list[float]:
    """Milliseconds from the launch to the prompt, and to the sum of a tensor."""
    launch = time.perf_counter()
    with kernel() as client:
        prompt = time.perf_counter()
        shown = [client.run(cell) for cell in cells]
        tensor = time.perf_counter()
    if shown[-1] != "6.0":
        raise RuntimeError(f"six ones add up to {shown[-1]}")
    return [1000 * (moment - launch) for moment in (prompt, tensor)]


def run_notebook(ours: Client, theirs: Client) -> list[list[float]]:
    """For each cell our time and theirs. Both have to show the same."""
    times = []
    for cell in NOTEBOOK:
        shown: list[str] = []

        def run(client: Client, cell: str = cell, shown: list[str] = shown) -> None:
            # evcxr shows the value of a final loop.
            shown.append(client.run(cell).removesuffix("()").strip())

        times.append([timed(partial(run, client)) for client in (ours, theirs)])
        if shown[0] != shown[1]:
            raise RuntimeError(f"the kernels disagree on `{cell}`: {shown}")
    return times


def medians(table: list[list[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*table, strict=True)]


def cell_rows() -> Iterator[Row]:
    with our_kernel() as ours, their_kernel() as theirs:
        for client in (ours, theirs):
            client.run("1")
        our_cell, their_cell = medians(run_notebook(ours, theirs))
        yield Row("An ordinary cell", "`evcxr_jupyter`", our_cell, their_cell, 0.8)
        ours.run("let held: Vec<Tensor> = (1..200).map(|n| Tensor::ones([n, 256])).collect();")
        for command in [":memory_summary", ":empty_cache"]:
            (took,) = in_turns(partial(ours.run, command))
            yield Row(f"`{command}`", "a cell of `evcxr_jupyter`", took, their_cell, 1 / 20)


def rows_after_completion() -> Iterator[Row]:
    """The first completion makes our rust-analyzer load the libraries, as theirs does at once."""
    with our_kernel() as ours, their_kernel() as theirs:
        for client in (ours, theirs):
            client.run("1")
            client.complete("Vec::wi")
        our_cell, their_cell = medians(run_notebook(ours, theirs))
        yield Row("A cell after a completion", "`evcxr_jupyter`", our_cell, their_cell, 0.8)


def start_rows() -> Iterator[Row]:
    # The first round fills both caches.
    rounds = [
        start(our_kernel, OUR_FIRST_TENSOR) + start(their_kernel, THEIR_FIRST_TENSOR)
        for _ in range(STARTS + 1)
    ]
    prompt, tensor, _, their_tensor = medians(rounds[1:])
    peer = "`evcxr_jupyter` with candle as a cached `:dep`"
    yield Row("A warm start up to the first tensor", peer, tensor, their_tensor, 0.5)
    yield Row("A warm start up to the prompt", "one second", prompt, 1000, 1)


def rows() -> Iterator[Row]:
    install_peer()
    yield from cell_rows()
    yield from rows_after_completion()
    yield from start_rows()
