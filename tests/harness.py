"""Ways to drive the oomph program, as a user and as a Jupyter client."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jupyter_client.manager import KernelManager

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
# Building the wheel takes Cargo's file away for a while, so tests run it under another name.
OOMPH = TARGET / "tested" / "oomph"
SYSROOT = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
RUST_SRC = Path(os.environ.get("RUST_SRC_PATH", f"{SYSROOT}/lib/rustlib/src/rust/library"))
# Seconds. Only a hang takes this long.
PATIENCE = 600

Message = dict[str, Any]


def link_the_program() -> None:
    """Makes `OOMPH` the program that Cargo has last built. It comes before any test."""
    OOMPH.parent.mkdir(exist_ok=True)
    OOMPH.unlink(missing_ok=True)
    OOMPH.hardlink_to(TARGET / "debug" / "oomph")


def oomph(*arguments: object, script: str = "", **env: str) -> subprocess.CompletedProcess[str]:
    """Runs the program to its end, with a script as its input."""
    return subprocess.run(
        [OOMPH, *map(str, arguments)],
        input=script,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        env=os.environ | env,
    )


def wait_until(condition: Callable[[], object]) -> None:
    """Returns once the condition holds, and fails if it never does."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def processes_in(temporary: Path, *words: str) -> list[int]:
    """The living processes that inherited this `TMPDIR` and have these words in their command."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_ours = b"TMPDIR=" + bytes(temporary) in (process / "environ").read_bytes()
            command = os.fsdecode((process / "cmdline").read_bytes()).split("\0")
            if is_ours and set(words) <= set(command):
                found.append(int(process.name))
    return found


@dataclass
class Cell:
    """What a client received for one cell."""

    reply: Message
    messages: list[Message]

    def contents(self, *kinds: str) -> list[Message]:
        """The contents of the messages of these types."""
        return [message["content"] for message in self.messages if message["msg_type"] in kinds]

    def stream(self, name: str = "stdout") -> str:
        """All that the cell printed to one stream."""
        return "".join(part["text"] for part in self.contents("stream") if part["name"] == name)

    def shown(self, mime: str = "text/plain") -> str:
        """The cell's displays and its result, in one of their forms."""
        parts = self.contents("display_data", "execute_result")
        return "\n".join(part["data"][mime] for part in parts)


class Kernel:
    """A running kernel, seen through Jupyter's own client."""

    def __init__(self, env: dict[str, str], launcher: Sequence[object] = ()) -> None:
        """A launcher is a command that ends by running its last arguments, such as `env`."""
        self.manager = KernelManager(kernel_name="oomph")
        assert self.manager.kernel_spec
        self.manager.kernel_spec.argv[:0] = map(str, launcher)
        self.manager.start_kernel(env=os.environ | env)
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(PATIENCE)

    def until(self, request: str, kind: str, key: str, value: str) -> list[Message]:
        """The request's published messages, up to one of this kind that contains a value."""
        messages = []
        while True:
            message = self.client.get_iopub_msg(timeout=PATIENCE)
            if message["parent_header"].get("msg_id") == request:
                messages.append(message)
                if message["msg_type"] == kind and value in message["content"][key]:
                    return messages

    def finish(self, request: str) -> Cell:
        """Waits until the kernel has answered a request."""
        messages = self.until(request, "status", "execution_state", "idle")
        reply = self.client.get_shell_msg(timeout=PATIENCE)
        assert reply["parent_header"]["msg_id"] == request
        return Cell(reply["content"], messages)

    def start(self, code: str, printed: str) -> str:
        """Starts a cell, and waits until it has printed something."""
        request: str = self.client.execute(code)
        self.until(request, "stream", "text", printed)
        return request

    def run(self, code: str) -> Cell:
        """Runs a cell that has to succeed."""
        cell = self.finish(self.client.execute(code))
        assert cell.reply["status"] == "ok", cell.reply["evalue"]
        return cell

    def fail(self, code: str, kind: str) -> str:
        """Runs a cell that has to fail in this way, and returns the message."""
        reply = self.finish(self.client.execute(code)).reply
        assert reply.get("ename") == kind, reply
        return str(reply["evalue"])

    def json(self, command: str) -> Any:
        """Runs a command that prints one line of JSON."""
        (line,) = self.run(command).stream().splitlines()
        return json.loads(line)


@contextmanager
def running_kernel(*launcher: object, **env: str) -> Iterator[Kernel]:
    """A kernel with these additions to its environment, which is shut down afterwards."""
    kernel = Kernel(env, launcher)
    try:
        yield kernel
    finally:
        kernel.client.stop_channels()
        if kernel.manager.has_kernel:
            kernel.manager.shutdown_kernel()
