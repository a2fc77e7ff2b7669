"""Scripts that stand in front of the toolchain's programs."""

import os
import shutil
from pathlib import Path


def with_shims(folder: Path, **scripts: str) -> dict[str, str]:
    """An environment in which these lines of shell run before the programs that they name."""
    folder.mkdir()
    for name, script in scripts.items():
        (folder / name).write_text(f'#!/bin/sh\n{script}\nexec "{shutil.which(name)}" "$@"\n')
        (folder / name).chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}
