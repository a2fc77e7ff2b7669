"""Building the runtime and the cells in unkind surroundings."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import OOMPH, PATIENCE, oomph, processes_in, running_kernel, wait_until

SUM = "Tensor::ones([2, 3]).sum().item()"
LIBRARY = "target/release/deps/liboomph.so"


def with_shims(folder, **scripts):
    """An environment in which these lines of shell run before the programs that they name."""
    folder.mkdir()
    for name, script in scripts.items():
        (folder / name).write_text(f'#!/bin/sh\n{script}\nexec "{shutil.which(name)}" "$@"\n')
        (folder / name).chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def unshared(*options):
    """A launcher that gives a program its own mounts or its own network."""
    launcher = ["unshare", "--user", "--map-root-user", *options]
    if not shutil.which("unshare") or subprocess.run([*launcher, "true"]).returncode != 0:
        pytest.skip("this system gives no namespaces to users")
    return launcher


def on_small_disk(folder, size):
    script = f'mount -t tmpfs -o size={size} tmpfs "$0" && exec "$@"'
    launcher = [*unshared("--mount"), "sh", "-c", script, folder]
    if subprocess.run([*launcher, "true"]).returncode != 0:
        pytest.skip("this system lets no user mount a tmpfs")
    return launcher


def test_kernels_share_one_cold_build_after_a_killed_one_in_an_odd_home(tmp_path):
    home = tmp_path / "Zoë d'Arc, née Ñ"
    temporary, log = home / "tmp", tmp_path / "builds"
    temporary.mkdir(parents=True)
    env = {
        "CARGO_HOME": os.environ.get("CARGO_HOME", str(Path.home() / ".cargo")),
        "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")),
        "HOME": str(home),
        "TMPDIR": str(temporary),
        "OOMPH_CACHE_DIR": "",
        "XDG_CACHE_HOME": "",
    } | with_shims(tmp_path / "bin", cargo=f'case "$*" in *=dylib*) echo >> "{log}";; esac')

    with subprocess.Popen([OOMPH], stdin=subprocess.PIPE, env=os.environ | env) as first:
        wait_until(lambda: len(list(home.glob(".cache/oomph/*/target/release/deps/*.rlib"))) > 5)
        first.kill()
    wait_until(lambda: not processes_in(temporary))
    assert not list(home.glob(f".cache/oomph/*/{LIBRARY}")) and not list(temporary.iterdir())

    with ExitStack() as stack:
        kernels = [stack.enter_context(running_kernel(**env)) for _ in range(3)]
        request = kernels[0].start(SUM, "Building")
        kernels[0].manager.interrupt_kernel()
        assert kernels[0].finish(request).reply["ename"] == "Interrupted"
        assert [kernel.run(SUM).shown() for kernel in kernels] == ["6.0"] * 3
    assert log.read_text() == "\n\n"
    shutil.rmtree(home)


@pytest.fixture
def quick_builds(tmp_path):
    """An empty cache, a Cargo that borrows the tests' build, and a compiler of any `RELEASE`."""
    uses = Path(os.environ["OOMPH_CACHE_DIR"]).glob("runtime-*/in-use")
    built = max(uses, key=os.path.getmtime).parent / LIBRARY
    cargo = f"""case "$*" in *=dylib*)
        mkdir -p "$CARGO_TARGET_DIR/release/deps" && cd "$CARGO_TARGET_DIR/release/deps" &&
        ln -sf "{built.parent}"/* . && rm {built.name} && exec cp "{built}" .
    esac"""
    rustc = f'[ "$*" = -vV ] && {{ "{shutil.which("rustc")}" -vV; exec echo "build: $RELEASE"; }}'
    cache = {"OOMPH_CACHE_DIR": str(tmp_path / "cache")}
    return cache | with_shims(tmp_path / "bin", cargo=cargo, rustc=rustc)


def test_each_compiler_gets_a_build_and_only_unused_ones_are_removed(quick_builds, tmp_path):
    with running_kernel(**quick_builds, RELEASE="oldest") as kernel:
        kernel.run(":device")
        for release, is_new in [("a", True), ("b", True), ("a", False), ("c", True)]:
            done = oomph(script=":device", **quick_builds, RELEASE=release)
            assert done.returncode == 0 and ("Building" in done.stderr) == is_new
        assert len(list((tmp_path / "cache").iterdir())) == 3
        assert kernel.run(SUM).shown() == "6.0"


def test_a_library_that_was_cut_short_is_built_again(quick_builds, tmp_path):
    assert oomph(script=":device", **quick_builds).returncode == 0
    (library,) = tmp_path.glob(f"cache/*/{LIBRARY}")
    os.truncate(library, 4096)
    assert oomph(script=SUM, **quick_builds).stdout == "6.0\n"


def test_an_ordinary_cell_compiles_once_and_a_memory_command_never(tmp_path):
    log = tmp_path / "log"
    # evcxr takes the Cargo on the PATH only if rustup names none.
    env = with_shims(tmp_path / "bin", rustup="exit 1", cargo=f'echo >> "{log}"')
    with running_kernel(**env) as kernel:
        kernel.run("let x = Tensor::ones([2]);")
        for cell, runs in [("let y = &x + 1;", 1), ("y.sum().item()", 1), (":memory_summary", 0)]:
            log.write_text("")
            kernel.run(cell)
            assert len(log.read_text()) == runs, cell


def test_a_compiler_that_changes_under_a_kernel_is_explained(quick_builds, tmp_path):
    """Cells meet a runtime that another compiler has built, so the test relabels the runtime."""
    version = subprocess.check_output(["rustc", "--version"]).strip()
    with running_kernel(**quick_builds) as kernel:
        kernel.run(SUM)
        (library,) = tmp_path.glob(f"cache/*/{LIBRARY}")
        relabelled = library.read_bytes().replace(version, version.replace(b"1.", b"0.", 1))
        library.unlink()
        library.write_bytes(relabelled)
        assert "compiler has changed" in kernel.fail(SUM, "Toolchain")


def test_a_full_cache_disk_is_explained(tmp_path):
    with running_kernel(*on_small_disk(tmp_path, "8m"), OOMPH_CACHE_DIR=str(tmp_path)) as kernel:
        message = kernel.fail(SUM, "Toolchain")
        assert "disk is full" in message and "OOMPH_CACHE_DIR" in message


def test_a_full_temporary_disk_is_explained_and_costs_no_variable(tmp_path):
    with running_kernel(*on_small_disk(tmp_path, "64m"), TMPDIR=str(tmp_path)) as kernel:
        kernel.run("let kept = 5;")
        kernel.run(f"!head -c 64M /dev/zero > {tmp_path}/filler; true")
        message = kernel.fail("kept + 1", "Toolchain")
        assert "disk is full" in message and "TMPDIR" in message
        kernel.run(f"!rm {tmp_path}/filler")
        assert kernel.run("kept + 1").shown() == "6"


def test_a_temporary_folder_that_is_missing_is_explained(tmp_path):
    done = oomph(script=SUM, TMPDIR=str(tmp_path / "missing"))
    assert done.returncode == 1 and "TMPDIR chooses another folder" in done.stderr


def test_only_the_first_start_needs_crates_and_the_network(tmp_path):
    nothing_fetched = {"CARGO_HOME": str(tmp_path), "CARGO_NET_OFFLINE": "true"}
    first = oomph(script=SUM, OOMPH_CACHE_DIR=str(tmp_path), **nothing_fetched)
    assert first.returncode == 1 and "first start needs the network" in first.stderr
    later = subprocess.check_output(
        [*unshared("--net"), "env", f"CARGO_HOME={tmp_path}", OOMPH],
        input=SUM,
        text=True,
        timeout=PATIENCE,
    )
    assert later == "6.0\n"


def test_cells_get_the_users_folder_and_environment_and_no_settings_of_evcxr(tmp_path):
    here, temporary = tmp_path / "my notebooks", tmp_path / "my tmp"
    here.mkdir()
    temporary.mkdir()
    (here / "evcxr.toml").write_text('[evcxr]\ntmpdir = "shared"\n')
    with running_kernel("env", "-C", here, TMPDIR=str(temporary)) as kernel:
        cell = kernel.run("(std::env::current_dir()?, std::env::temp_dir())")
        assert cell.shown() == f'("{here}", "{temporary}")'
        assert kernel.run("!ls").shown() == "evcxr.toml\n"
