"""Fixtures that all tests share."""

import os

import pytest
from harness import TARGET, oomph, running_kernel


def needs_runtime(path):
    """Tests of Python programs run no cells, so they need not wait for the runtime."""
    return not path.name.startswith("test_python_")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The two kinds of test run side by side. Those of one kind share a cache, and take turns."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("cells" if needs_runtime(item.path) else "python"))


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """Registers the kernel and builds the runtime, all away from the user's own folders."""
    prefix = tmp_path_factory.mktemp("prefix")
    # The space is there to be tested.
    cache = TARGET / "test cache"
    os.environ |= {
        "JUPYTER_PATH": str(prefix / "share/jupyter"),
        "JUPYTER_RUNTIME_DIR": str(prefix / "runtime"),
        "XDG_DATA_HOME": str(prefix / "data"),
        "OOMPH_CACHE_DIR": str(cache),
        # The results must not depend on whether this machine has a GPU.
        "CUDA_VISIBLE_DEVICES": "",
    }
    assert oomph("install", "--prefix", prefix).returncode == 0
    first_start = oomph(script=":device")
    assert first_start.returncode == 0, first_start.stderr


@pytest.fixture(scope="module", autouse=True)
def installed_where_needed(request):
    if needs_runtime(request.path):
        request.getfixturevalue("installed")


@pytest.fixture(scope="module")
def kernel(installed):
    """One kernel for all tests of a file, so later tests see the variables of earlier ones."""
    with running_kernel() as kernel:
        yield kernel
