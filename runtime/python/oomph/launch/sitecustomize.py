"""Python imports this at the start of every process of a run, from a copy beside the package.

The program may start a Python of any version, so this file keeps to what all of them can read.
"""

import os
import sys


def _hand_over():  # type: () -> None
    """Leaves `sys.path` as it would be without us, and runs the `sitecustomize` that we hide."""
    our_folder = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != our_folder]
    ours = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize  # type: ignore[import-not-found, unused-ignore]  # noqa: F401
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        # Python expects to find the module that it has just imported.
        sys.modules.setdefault("sitecustomize", ours)


if sys.version_info >= (3, 9):  # noqa: UP036
    if "OOMPH_LAUNCH_EVENTS" in os.environ:
        from oomph.launch import process
    else:
        from oomph.real import process  # type: ignore[no-redef]

    process.prepare()
_hand_over()
