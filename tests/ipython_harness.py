"""Runs IPython's own kernel with the package `oomph`, and talks to it as Jupyter does."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from harness import OOMPH, PATIENCE, ROOT, Cell, Kernel
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager
from python_harness import PYTHON

# What installing the wheel would give.
WITH_THE_PACKAGE = {"PYTHONPATH": str(ROOT / "runtime/python"), "OOMPH_PROGRAM": str(OOMPH)}


class _Manager(KernelManager):
    """Starts the tests' Python, whatever kernels the machine has."""

    @property
    def kernel_spec(self) -> KernelSpec:
        return KernelSpec(argv=[PYTHON, "-m", "ipykernel_launcher", "-f", "{connection_file}"])


class IPython(Kernel):
    """A running kernel of IPython's."""

    def __init__(self, env: Mapping[str, str], folder: str) -> None:
        self.manager = _Manager(transport="ipc", connection_file=f"{folder}/kernel.json")
        self.manager.ip = f"{folder}/socket"
        own_folders = {"IPYTHONDIR": f"{folder}/profile", "TMPDIR": folder}
        self.manager.start_kernel(
            env={**os.environ, **WITH_THE_PACKAGE, **env, **own_folders}, cwd=folder
        )
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(PATIENCE)
        # A slow start is asked several times, and each question gets its reply.
        self.client.kernel_info(reply=True, timeout=PATIENCE)

    def attempt(self, code: str) -> Cell:
        """Runs a cell that may fail."""
        return self.finish(self.client.execute(code, stop_on_error=False))

    def text(self, code: str) -> str:
        """The report of a cell that has to succeed, on one line."""
        cell = self.run(code)
        assert not cell.stream("stderr"), cell.stream("stderr")
        return " ".join(cell.shown().split())

    def allocated(self) -> int:
        """The bytes of the card's live tensors."""
        return int(self.run("print(torch.cuda.memory_allocated())").stream())


@contextmanager
def running_ipython(env: Mapping[str, str], folder: object) -> Iterator[IPython]:
    """A kernel with these additions to its environment, which is shut down afterwards."""
    kernel = IPython(env, str(folder))
    try:
        yield kernel
    finally:
        kernel.client.stop_channels()
        kernel.manager.shutdown_kernel()
