"""The examples of the manual: reading them, running them, and bringing their output up to date.

Three kinds of code block are examples. They run in order, in a fresh copy of `docs/examples`.

- `console` holds shell commands after `$ `, each followed by its output. They have to succeed.
- `repl` holds cells after prompts such as `[1]> `, each followed by its output. A cell goes on over
  the lines that are indented as far as its prompt is long. All cells of a page share one REPL.
- `rust cell` is one more cell of that REPL, which has to print nothing.

In an output, a line of `…` stands for any number of lines. To add an example, write its command
alone, run `docs/refresh`, and replace what the reader does not need with `…`.
"""

import os
import pty
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from enum import Enum
from pathlib import Path

from harness import OOMPH, PATIENCE, ROOT, link_the_program, oomph
from pexpect.fdpexpect import fdspawn  # type: ignore[import-untyped]

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
INPUTS = ROOT / "docs/examples"
GAP = "…"
CODE_BLOCK = re.compile(r"^```(?P<language>.*)\n(?P<body>(?s:.*?))^```$", re.M)
# These would make an example's output depend on the machine.
MACHINE_SETTINGS = ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF"]
# No page sets out to show these, so they mean that an example is broken.
BREAKDOWN = re.compile(r"error(\[\w+\])?:|Crash:|Panic:|Toolchain:")

# The REPL accepts pasted text only while it waits at a prompt, and tells the terminal so.
PASTING_ON = "\x1b[?2004h"
PASTING_OFF = "\x1b[?2004l"
PASTE_START = "\x1b[200~"
PASTE_END = "\x1b[201~"


class Kind(Enum):
    """The language after a code block's opening fence."""

    CONSOLE = "console"
    REPL = "repl"
    SILENT_CELL = "rust cell"


PROMPTS = {Kind.CONSOLE: re.compile(r"\$ "), Kind.REPL: re.compile(r"\[\d+\]> ")}


@dataclass
class Example:
    """A command or a cell, with the lines of output below it."""

    prompt: str
    code: str
    output: list[str] = field(default_factory=list)

    def text(self) -> str:
        code = self.code.replace("\n", "\n" + " " * len(self.prompt))
        return "\n".join([self.prompt + code, *self.output]) + "\n"


def examples_in(kind: Kind, body: str) -> list[Example]:
    examples: list[Example] = []
    for line in body.splitlines():
        if prompt := PROMPTS[kind].match(line):
            examples.append(Example(prompt[0], line[prompt.end() :]))
            continue
        if not examples:
            raise ValueError(f"a `{kind.value}` block has to start with a prompt: {line}")
        last = examples[-1]
        indent = " " * len(last.prompt)
        if kind is Kind.REPL and not last.output and line.startswith(indent):
            last.code += "\n" + line.removeprefix(indent)
        else:
            last.output.append(line)
    return examples


def lines_of(output: str) -> list[str]:
    return [line.rstrip() for line in output.strip("\n").splitlines()]


def is_excerpt(shown: list[str], actual: list[str]) -> bool:
    """Whether the shown lines are the actual ones, but for the gaps."""
    pattern = "".join(r"(?:.*\n)*" if line == GAP else re.escape(line + "\n") for line in shown)
    return re.fullmatch(pattern, "".join(line + "\n" for line in actual)) is not None


def excerpt_like(shown: list[str], actual: list[str]) -> list[str]:
    """The actual lines, with gaps about where the shown ones have them."""
    if is_excerpt(shown, actual):
        return shown
    excerpt: list[str] = []
    position = 0
    passages = passages_of(shown)
    for number, passage in enumerate(passages):
        if not passage or position == len(actual):
            continue
        is_first = number == 0
        is_last = number == len(passages) - 1
        start = 0 if is_first else most_alike(passage[0], actual, position, usual=position)
        usual_end = start + len(passage) - 1
        end = len(actual) - 1 if is_last else most_alike(passage[-1], actual, start, usual_end)
        if start > position:
            excerpt.append(GAP)
        position = end + 1
        excerpt += actual[start:position]
    if position < len(actual):
        excerpt += [GAP] if shown else actual
    return excerpt


def passages_of(shown: list[str]) -> list[list[str]]:
    """The lines between the gaps. A gap at either end leaves an empty passage there."""
    passages: list[list[str]] = [[]]
    for line in shown:
        if line == GAP:
            passages.append([])
        else:
            passages[-1].append(line)
    return passages


def most_alike(line: str, actual: list[str], start: int, usual: int) -> int:
    """The index of the line most like this one. Among equals, the nearest to `usual` wins."""

    def likeness(index: int) -> tuple[float, int]:
        return SequenceMatcher(None, line, actual[index]).ratio(), -abs(index - usual)

    return max(range(start, len(actual)), key=likeness)


def environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in MACHINE_SETTINGS}
    path = f"{OOMPH.parent}{os.pathsep}{os.environ['PATH']}"
    # `oomph python` takes the active environment, and this one has PyTorch.
    inherited["VIRTUAL_ENV"] = sys.prefix
    return inherited | {"PATH": path, "CUDA_VISIBLE_DEVICES": "", "TERM": "xterm", "NO_COLOR": "1"}


class Repl:
    """The real REPL. It reads from a terminal, but writes to a pipe and so draws no gauge."""

    def __init__(self, keyboard: int, screen: fdspawn) -> None:
        self.keyboard = keyboard
        self.screen = screen
        self.cells = 0
        screen.expect_exact(PASTING_ON)

    def run(self, code: str) -> list[str]:
        self.cells += 1
        os.write(self.keyboard, f"{PASTE_START}{code}{PASTE_END}\r".encode())
        self.screen.expect_exact(PASTING_OFF)
        self.screen.expect_exact(PASTING_ON)
        output = lines_of(self.screen.before)
        if any(BREAKDOWN.match(line) for line in output):
            raise RuntimeError("\n".join([code, *output]))
        return output


@contextmanager
def running_repl(folder: Path) -> Iterator[Repl]:
    keyboard, terminal = pty.openpty()
    with subprocess.Popen(
        [OOMPH],
        cwd=folder,
        # The REPL's history goes to the data folder.
        env=environment() | {"XDG_DATA_HOME": str(folder)},
        stdin=terminal,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        os.close(terminal)
        assert process.stdout
        try:
            screen = fdspawn(process.stdout.fileno(), timeout=PATIENCE, encoding="utf-8")
            yield Repl(keyboard, screen)
        finally:
            process.kill()
            os.close(keyboard)


class Reader:
    """Follows the examples of one page, as its reader would."""

    def __init__(self, cleanup: ExitStack) -> None:
        self.cleanup = cleanup
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        shutil.copytree(INPUTS, self.folder, dirs_exist_ok=True)
        self.started_repl: Repl | None = None

    def repl(self) -> Repl:
        if self.started_repl is None:
            self.started_repl = self.cleanup.enter_context(running_repl(self.folder))
        return self.started_repl

    def shell(self, command: str) -> list[str]:
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=self.folder,
            env=environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE,
        )
        if done.returncode != 0:
            raise RuntimeError(f"`{command}` ended with {done.returncode}:\n{done.stdout}")
        return lines_of(done.stdout)

    def refreshed_example(self, kind: Kind, example: Example) -> Example:
        if kind is Kind.CONSOLE:
            actual = self.shell(example.code)
            prompt = example.prompt
        else:
            actual = self.repl().run(example.code)
            prompt = f"[{self.repl().cells}]> "
        return Example(prompt, example.code, excerpt_like(example.output, actual))

    def refreshed_block(self, block: re.Match[str]) -> str:
        if block["language"] not in [kind.value for kind in Kind]:
            return block[0]
        kind = Kind(block["language"])
        if kind is Kind.SILENT_CELL:
            if output := self.repl().run(block["body"].rstrip()):
                raise RuntimeError("\n".join(["a `rust cell` has printed:", *output]))
            return block[0]
        examples = examples_in(kind, block["body"])
        body = "".join(self.refreshed_example(kind, example).text() for example in examples)
        return f"```{kind.value}\n{body}```"


def refreshed(text: str) -> str:
    """A page's text, with the output that its examples give now."""
    with ExitStack() as cleanup:
        return CODE_BLOCK.sub(Reader(cleanup).refreshed_block, text)


def main(names: list[str]) -> None:
    # The first cell of a new program announces that it builds the runtime, which no page shows.
    oomph(script=":device").check_returncode()
    for page in [Path(name) for name in names] or PAGES:
        old = page.read_text()
        new = refreshed(old)
        if new != old:
            page.write_text(new)
            print(f"refreshed {os.path.relpath(page)}")


if __name__ == "__main__":
    link_the_program()
    main(sys.argv[1:])
