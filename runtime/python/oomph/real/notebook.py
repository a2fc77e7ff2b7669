"""The script that runs a notebook for real: `notebook.py NOTEBOOK ARGUMENTS...`."""

import sys

if __name__ == "__main__":
    # Python has put this file's folder where the notebook's belongs.
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]

    from oomph.launch import programs, tracebacks
    from oomph.launch.notebook.shell import run_notebook

    # The notebook gets a `__main__` of its own, and this one has to outlast that.
    this_module = sys.modules["__main__"]
    try:
        run_notebook(sys.argv[1], sys.argv[2:])
    except programs.Refusal as refusal:
        sys.exit(f"error: {refusal}")
    except Exception as error:
        sys.last_value = error
        tracebacks.show(error)
        sys.exit(1)
