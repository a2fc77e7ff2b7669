"""Lends the simulated card to a process that oomph does not simulate, to stand for a real GPU."""

import json
import shutil
import subprocess
from pathlib import Path

from harness import PATIENCE
from python_harness import command_line

# The run's folder goes when it ends, so it waits until that has been copied.
TELLS_ITS_LIBRARIES = """
import json, os, sys
print(json.dumps(dict(os.environ)), flush=True)
sys.stdin.read()
"""
KEPT_VARIABLES = ["USE_PYTORCH_KERNEL_CACHE", "PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK"]


def null_card(folder: Path, card: str = "t4") -> dict[str, str]:
    """Puts the null library into an empty folder, and returns the variables that load it.

    Kernels do nothing on that card, and no value is made up. The CPU computes as ever.
    """
    script = folder / "libraries.py"
    script.write_text(TELLS_ITS_LIBRARIES)
    pipe = subprocess.PIPE
    command = [*command_line("--card", card), str(script)]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as run:
        assert run.stdout
        theirs = json.loads(run.stdout.readline())
        places = map(Path, theirs["LD_LIBRARY_PATH"].split(":"))
        driver = next(place for place in places if (place / "liboomph_null.so").exists())
        shutil.copytree(driver, folder / "driver", symlinks=True)
        run.communicate(timeout=PATIENCE)
    return {
        "LD_LIBRARY_PATH": str(folder / "driver"),
        "LD_PRELOAD": "liboomph_null.so:liboomph_stubs.so",
        **{name: theirs[name] for name in KEPT_VARIABLES},
    }
