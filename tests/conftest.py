"""Fixtures that all tests share."""

import os
from unittest import mock

import pytest
from harness import TARGET, link_the_program, oomph, running_kernel

# These run no cells, so they need not wait for the runtime.
WITHOUT_CELLS = (
    "test_python_",
    "test_architecture",
    "test_explain_ranks",
    "test_fit_checkpoints",
    "test_fit_language_models",
)
# This runs few cells and takes minutes, so it evens the two lanes out.
BESIDE_THE_CELLS = "test_cuda.py"


def needs_runtime(path):
    return not path.name.startswith(WITHOUT_CELLS)


def pytest_sessionstart(session):
    is_a_lane = hasattr(session.config, "workerinput")
    if not is_a_lane:
        link_the_program()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Two lanes of tests run side by side. Those of one lane share a cache, and take turns."""
    for item in items:
        runs_cells = needs_runtime(item.path) and item.path.name != BESIDE_THE_CELLS
        item.add_marker(pytest.mark.xdist_group("cells" if runs_cells else "python"))


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """Registers the kernel and builds the runtime, all away from the user's own folders.

    Returns the environment in which both are found.
    """
    prefix = tmp_path_factory.mktemp("prefix")
    # The space is there to be tested.
    cache = TARGET / "test cache"
    env = {
        "JUPYTER_PATH": str(prefix / "share/jupyter"),
        "JUPYTER_RUNTIME_DIR": str(prefix / "runtime"),
        "XDG_DATA_HOME": str(prefix / "data"),
        "OOMPH_CACHE_DIR": str(cache),
        # The results must not depend on whether this machine has a GPU.
        "CUDA_VISIBLE_DEVICES": "",
    }
    assert oomph("install", "--prefix", prefix, **env).returncode == 0
    first_start = oomph(script=":device", **env)
    assert first_start.returncode == 0, first_start.stderr
    return env


@pytest.fixture(scope="module", autouse=True)
def installed_where_needed(request):
    """The environment ends with the file, since it would hide the card of a Python program."""
    env = request.getfixturevalue("installed") if needs_runtime(request.path) else {}
    with mock.patch.dict(os.environ, env):
        yield


@pytest.fixture(scope="module")
def kernel(installed_where_needed):
    """One kernel for all tests of a file, so later tests see the variables of earlier ones."""
    with running_kernel() as kernel:
        yield kernel
