"""Has a released program save its files and answer its transcripts.

cd tests && python -m compatibility.record ../target/debug/oomph 0.2.0
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from compatibility import transcript
from compatibility.transcript import PROGRAM, Sandbox, run_cell


def save_files(program: Path, release: Path) -> None:
    """The notebook's cells save the snapshots and the weights."""
    notebook = release / "notebook.ipynb"
    subprocess.run([program, "run", notebook, "--output", notebook], check=True)

    listing = subprocess.check_output([program], input=":help --json", text=True)
    (release / "help.json").write_text(json.dumps(json.loads(listing), indent=1) + "\n")

    with TemporaryDirectory() as prefix:
        options = ["--prefix", prefix, "--device", "sim", "--card", "t4"]
        subprocess.run([program, "install", *options], check=True)
        spec = Path(prefix, "share/jupyter/kernels/oomph/kernel.json").read_text()
    (release / "kernel.json").write_text(spec.replace(json.dumps(str(program)), f'"{PROGRAM}"'))


def record_program(program: Path, release: Path) -> None:
    entries = transcript.read(release / "program.txt")
    for entry in entries:
        with TemporaryDirectory() as temporary:
            sandbox = Sandbox.create(program, release, Path(temporary))
            entry.facts = sandbox.shell(entry.command).to_record()
    transcript.write(release / "program.txt", entries)


def record_session(program: Path, release: Path) -> None:
    entries = transcript.read(release / "session.txt")
    with (
        TemporaryDirectory() as temporary,
        Sandbox.create(program, release, Path(temporary)).kernel() as kernel,
    ):
        for entry in entries:
            entry.facts = run_cell(kernel, entry.command).to_record()
    transcript.write(release / "session.txt", entries)


def main(program_path: str, version: str) -> None:
    # The tests hide any GPU too.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    program = Path(program_path).resolve()
    release = Path(__file__).parent / version
    save_files(program, release)
    record_program(program, release)
    record_session(program, release)


if __name__ == "__main__":
    main(*sys.argv[1:])
