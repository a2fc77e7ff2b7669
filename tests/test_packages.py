"""The wheel, the archive and the crates. `release/check-cargo` installs from the last of these."""

import json
import os
import re
import subprocess
import sys
import tarfile
import venv
from pathlib import Path
from typing import NamedTuple

import pytest
from harness import OOMPH, PATIENCE, ROOT, oomph, running_kernel
from python_harness import PYTHON
from test_explain import message

TOOLS = Path(sys.executable).parent
FOLDER_OF_PACKAGES = "import sysconfig; print(sysconfig.get_path('platlib'))"


class Distribution(NamedTuple):
    wheel: Path
    archive: Path


def run(*command, cwd=ROOT, **env):
    """Runs a program that has to succeed, and returns what it prints."""
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | env, capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(ROOT / "release/build", folder, "dev", PATH=f"{TOOLS}:{os.environ['PATH']}")
    [wheel] = folder.glob("*.whl")
    [archive] = folder.glob("*.tar.gz")
    return Distribution(wheel, archive)


def pip(environment, *arguments):
    run(sys.executable, "-m", "pip", "--python", environment / "bin/python", *arguments)


def test_the_wheel_answers_without_rust_serves_jupyter_and_uninstalls(dist, tmp_path, monkeypatch):
    def files():
        return {path for path in environment.rglob("*") if path.is_file()}

    environment = tmp_path / "an environment"
    venv.create(environment)
    before = files()
    pip(environment, "install", "--no-index", dist.wheel)
    program = environment / "bin/oomph"
    (tmp_path / "error.txt").write_text(message())
    answer = run(program, "explain", tmp_path / "error.txt", "--json", PATH="")
    assert json.loads(answer)["requested"] == 2 << 30
    (tmp_path / "train.py").write_text("import torch\nkept = torch.empty(1 << 20, device='cuda')")
    options = ["--card", "t4", "--python", PYTHON, "--json"]
    answer = run(program, "python", *options, "train.py", cwd=tmp_path, PATH="")
    assert json.loads(answer)["peak_allocated"] == 4 << 20

    # This Jupyter lives elsewhere, and the environment is not on its PATH.
    monkeypatch.setenv("JUPYTER_PATH", str(environment / "share/jupyter"))
    assert f"{environment}/share/jupyter/kernels/oomph" in run(TOOLS / "jupyter-kernelspec", "list")
    with running_kernel() as kernel:
        assert str(program) in kernel.run("std::env::current_exe()?").shown()
    checks = json.loads(oomph("doctor", "--json", PATH=str(TOOLS)).stdout)["checks"]
    [jupyter] = [check for check in checks if check["name"] == "Jupyter"]
    assert jupyter["ok"] and jupyter["detail"].endswith(f"starts {program}"), jupyter

    pip(environment, "uninstall", "--yes", "oomph")
    assert files() == before and not (environment / "share/jupyter/kernels/oomph").exists()


def test_the_wheels_package_finds_its_program_and_is_never_in_the_way_of_another(dist, tmp_path):
    environment = tmp_path / "an environment"
    venv.create(environment)
    pip(environment, "install", "--no-index", dist.wheel)
    python = environment / "bin/python"
    [packages] = environment.glob("lib/*/site-packages")
    tracked = run("git", "ls-files", cwd=ROOT / "runtime/python/oomph").splitlines()
    assert all((packages / "oomph" / name).is_file() for name in tracked)

    find = "import oomph.questions.program as program; print(program.find())"
    assert run(python, "-c", find, cwd=tmp_path, PATH="") == f"{environment}/bin/oomph\n"
    folder = tmp_path / "target"
    pip(environment, "install", "--no-index", "--target", folder, dist.wheel)
    assert run(python, "-c", find, cwd=folder, PATH="") == f"{folder}/bin/oomph\n"

    # `oomph python` has to use the package that it carries, whichever version is installed.
    (packages / "torch.pth").write_text(run(PYTHON, "-c", FOLDER_OF_PACKAGES))
    (packages / "oomph/__init__.py").write_text("raise ImportError('another version')")
    (tmp_path / "train.py").write_text("import oomph, torch\ntorch.empty(1 << 20, device='cuda')")
    answer = run(OOMPH, "python", "--card=t4", "--python", python, "--json", tmp_path / "train.py")
    assert json.loads(answer)["peak_allocated"] == 4 << 20


def test_the_wheel_registers_what_install_does(tmp_path):
    def spec_without_program(prefix):
        spec = json.loads((prefix / "share/jupyter/kernels/oomph/kernel.json").read_text())
        del spec["argv"][0]
        return spec

    assert oomph("install", "--prefix", tmp_path).returncode == 0
    assert spec_without_program(tmp_path) == spec_without_program(ROOT / "release/wheel/data")


def test_the_archive_holds_a_program_that_needs_no_later_glibc_than_the_names_say(dist, tmp_path):
    wheel, archive = dist
    run("tar", "--extract", "--file", archive, cwd=tmp_path)
    [folder] = tmp_path.iterdir()
    assert run(folder / "oomph", "--version") == oomph("--version").stdout
    assert (folder / "LICENSE-MIT").is_file() and (folder / "notebooks/0_tour.ipynb").is_file()
    needed = re.findall(r"GLIBC_2\.(\d+)", run("readelf", "--version-info", folder / "oomph"))
    for name in [wheel.name, archive.name]:
        assert int(re.search(r"manylinux_2_(\d+)", name)[1]) >= max(map(int, needed))


def files_in_crate(path):
    """The contents of each file, by its path below the archive's one folder."""
    files = {}
    with tarfile.open(path) as crate:
        for member in crate:
            _folder, name = member.name.split("/", 1)
            files[name] = crate.extractfile(member).read()
    return files


def test_each_crate_holds_its_licences_and_the_program_its_notebooks(tmp_path):
    run("cargo", "package", "--workspace", "--no-verify", "--allow-dirty", "--target-dir", tmp_path)
    crates = {}
    for path in (tmp_path / "package").glob("*.crate"):
        name, _version = path.stem.rsplit("-", 1)
        crates[name] = files_in_crate(path)
    assert len(crates) == 10
    for files in crates.values():
        for name in ["LICENSE-APACHE", "LICENSE-MIT", "README.md"]:
            assert files[name] == (ROOT / name).read_bytes()
    notebooks = {f"notebooks/{path.name}" for path in (ROOT / "notebooks").glob("*.ipynb")}
    assert notebooks | {"Cargo.lock", "build.rs"} <= crates["oomph"].keys()
    # The program carries the Python package, and the libraries that the build script compiles.
    tracked = run("git", "ls-files", cwd=ROOT / "runtime/python").splitlines()
    assert set(tracked) <= crates["oomph-python"].keys()
