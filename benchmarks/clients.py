"""Drives a Jupyter kernel, ours or a peer's, as a notebook does."""

import os
import subprocess
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager
from measuring import OOMPH, TARGET

# A first start builds a runtime or a dependency.
PATIENCE = 3600


class Client:
    """One running kernel."""

    def __init__(self, manager: KernelManager) -> None:
        self.process: int = getattr(manager.provisioner, "pid", 0)
        self.client = manager.client()
        # ZeroMQ otherwise tries a port that is not open yet only every 100 to 200 ms.
        self.client.context.reconnect_ivl = 5
        self.client.start_channels()

    def wait_for_prompt(self) -> None:
        """Waits until the kernel answers its first request."""
        self.client.kernel_info()
        self.client.get_shell_msg(timeout=PATIENCE)

    def complete(self, code: str) -> None:
        """Presses Tab at the end of some code."""
        self.client.complete(code, reply=True, timeout=PATIENCE)

    def run(self, code: str) -> str:
        """Runs a cell, which has to succeed, and returns the text that it shows."""
        shown: list[str] = []

        def note(message: dict[str, Any]) -> None:
            content = message["content"]
            shown.append(content.get("text") or content.get("data", {}).get("text/plain", ""))
            shown.append(content.get("evalue", ""))

        reply = self.client.execute_interactive(code, output_hook=note, timeout=PATIENCE)
        if reply["content"]["status"] != "ok":
            raise RuntimeError(f"`{code}` failed: {''.join(shown)}")
        return "".join(shown)


@contextmanager
def started(command: Sequence[str | Path], **env: str) -> Iterator[Client]:
    """The command gets the connection file as its last argument."""
    manager = KernelManager()
    manager._kernel_spec = KernelSpec(argv=[*map(str, command), "{connection_file}"])
    manager.start_kernel(env=os.environ | env, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    client = Client(manager)
    try:
        client.wait_for_prompt()
        yield client
    finally:
        client.client.stop_channels()
        manager.shutdown_kernel()


@contextmanager
def our_kernel(series: str | None = None) -> Iterator[Client]:
    """Only kernels of one series share compiled cells, since a new build setting makes new keys."""
    env = {
        "OOMPH_CACHE_DIR": os.environ.get("OOMPH_CACHE_DIR", str(TARGET / "test cache")),
        "RUST_BENCHMARK_SERIES": series or uuid.uuid4().hex,
        "CUDA_VISIBLE_DEVICES": "",
    }
    with started([OOMPH, "kernel"], **env) as client:
        yield client
