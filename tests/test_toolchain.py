"""Building the runtime and the cells in unkind surroundings."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pexpect
import pytest
from harness import OOMPH, PATIENCE, ROOT, oomph, processes_in, running_kernel, wait_until
from shims import with_shims

SUM = "Tensor::ones([2, 3]).sum().item()"
LIBRARY = "target/release/deps/liboomph.so"


def unshared(*options):
    """A launcher that gives a program its own mounts or its own network."""
    launcher = ["unshare", "--user", "--map-root-user", *options]
    if not shutil.which("unshare") or subprocess.run([*launcher, "true"]).returncode != 0:
        pytest.skip("this system gives no namespaces to users")
    return launcher


def on_small_disk(folder, size, options="exec"):
    """A launcher under which a folder has only so much room, and these options of `mount`."""
    script = f'mount -t tmpfs -o size={size},{options} tmpfs "$0" && exec "$@"'
    launcher = [*unshared("--mount"), "sh", "-c", script, folder]
    if subprocess.run([*launcher, "true"]).returncode != 0:
        pytest.skip("this system lets no user mount a tmpfs")
    return launcher


def test_kernels_share_one_cold_build_after_a_killed_one_in_an_odd_home(tmp_path):
    home = tmp_path / "Zoë d'Arc, née Ñ"
    log = tmp_path / "builds"
    temporary = home / "tmp"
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
        # One kernel builds and the others wait, so whichever is asked follows the same build.
        requests = [kernel.client.execute(SUM) for kernel in kernels]
        for kernel, request in zip(kernels, requests, strict=True):
            cell = kernel.finish(request)
            assert cell.shown() == "6.0"
            # The crates of the killed build count too.
            *_, last = re.finditer(r"crate (\d+) of (\d+) \(([\w-]+)\)", cell.stream("stderr"))
            number, total, name = last.groups()
            assert (number, name) == (total, "oomph-runtime")
    assert log.read_text().count("\n") == 2, "there is the killed build, and one more"
    shutil.rmtree(home)


@pytest.fixture
def quick_builds(tmp_path):
    """An environment with an empty cache, and a Cargo that borrows the tests' build.

    That Cargo pretends to compile the `SLOW_CRATES`, and the compiler names any `RELEASE`.
    """
    claims = Path(os.environ["OOMPH_CACHE_DIR"]).glob("runtime-*/in-use")
    built = max(claims, key=os.path.getmtime).parent / LIBRARY
    cargo = f"""case "$*" in *=dylib*)
        for crate in $SLOW_CRATES; do echo "   Compiling $crate v1.0.0" >&2; sleep 3; done
        mkdir -p "$CARGO_TARGET_DIR/release/deps" && cd "$CARGO_TARGET_DIR/release/deps" &&
        ln -sf "{built.parent}"/* . && rm {built.name} && exec cp "{built}" .
    esac"""
    rustc = f'[ "$*" = -vV ] && {{ "{shutil.which("rustc")}" -vV; exec echo "build: $RELEASE"; }}'
    cache = {"OOMPH_CACHE_DIR": str(tmp_path / "cache")}
    return cache | with_shims(tmp_path / "bin", cargo=cargo, rustc=rustc)


def assert_shows_progress(text, *, is_redrawn):
    """Checks what a front end has printed during a build of two slow crates."""
    assert text.count("Building the tensor runtime") == 1
    assert re.search(r"Compiling crate 1 of \d\d \(first\), \d+ s", text), text
    assert int(re.search(r"Built the runtime in (\d+) s\.", text)[1]) >= 6
    assert ("\rCompiling" in text) == is_redrawn
    if is_redrawn:
        times = re.findall(r"crate 2 of \d\d \(second\), (\d+) s", text)
        assert len(set(times)) > 1, "the clock has to run while one crate compiles"


@pytest.mark.parametrize("front_end", ["run", "repl"])
@pytest.mark.parametrize("in_terminal", [False, True])
def test_the_wait_for_the_first_build_shows_its_progress(
    quick_builds, tmp_path, front_end, in_terminal
):
    notebook = tmp_path / "n.ipynb"
    notebook.write_text(json.dumps({"cells": [{"cell_type": "code", "source": ":device"}]}))
    arguments = ["run", str(notebook)] if front_end == "run" else []
    env = quick_builds | {"SLOW_CRATES": "first second", "TERM": "xterm"}
    if in_terminal:
        child = pexpect.spawn(
            str(OOMPH), arguments, env=os.environ | env, encoding="utf-8", timeout=PATIENCE
        )
        if front_end == "repl":
            child.expect_exact("[1]>")
            child.send(":device\r")
        child.expect(r"Built the runtime.*\n")
        text = child.before + child.after
        child.close(force=True)
    else:
        done = oomph(*arguments, script=":device", **env)
        assert done.returncode == 0 and "Compiling" not in done.stdout
        text = done.stderr
    assert_shows_progress(text, is_redrawn=in_terminal)


def test_jupyter_shows_the_progress_of_the_first_build_once(quick_builds):
    with running_kernel(**quick_builds, SLOW_CRATES="first second") as kernel:
        assert_shows_progress(kernel.run(":device").stream("stderr"), is_redrawn=True)
        assert kernel.run(":device").stream("stderr") == ""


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
    with running_kernel(**env, OOMPH_CELL_CACHE="0") as kernel:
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


@pytest.mark.parametrize(
    ("variable", "arguments"),
    [
        ("TMPDIR", []),
        ("TMPDIR", ["doctor"]),
        ("TMPDIR", ["python", "--card", "t4", "-m", "this"]),
        ("OOMPH_CACHE_DIR", []),
        ("OOMPH_CACHE_DIR", ["doctor"]),
    ],
)
def test_a_folder_that_runs_no_code_is_named_with_its_cure(tmp_path, variable, arguments):
    done = subprocess.run(
        [*on_small_disk(tmp_path, "8m", "noexec"), OOMPH, *arguments],
        input=SUM,
        capture_output=True,
        text=True,
        env=os.environ | {variable: str(tmp_path / "new" if "CACHE" in variable else tmp_path)},
        timeout=PATIENCE,
    )
    said = " ".join((done.stdout + done.stderr).split())
    assert done.returncode == 1 and "`noexec`" in said and f"Set {variable} to" in said, said


def test_a_full_disk_leaves_each_earlier_file_whole(tmp_path):
    names = ["run.pickle", "weights.safetensors", "page.html"]
    cells = f"""
        :device cpu
        let layer = nn::Linear::new(64, 64);
        :snapshot {tmp_path}/run.pickle
        layer.save_weights("{tmp_path}/weights.safetensors");
        :explain {ROOT}/docs/examples/leak.pickle --html {tmp_path}/page.html
    """
    script = f"""cd "$1"; for name in {" ".join(names)}; do echo earlier > $name; done
        cat /dev/zero > filler 2> /dev/null; "$0" > /dev/null; rm filler; ls -A | wc -l; cat *"""
    done = subprocess.run(
        [*on_small_disk(tmp_path, "64k"), "sh", "-c", script, OOMPH, tmp_path],
        input=cells,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert " ".join(done.stderr.split()).count("No space left on device") == 3, done.stderr
    assert done.stdout.split() == ["3", "earlier", "earlier", "earlier"]


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_full_temporary_disk_is_explained_and_costs_no_variable(tmp_path, is_cached):
    env = {"TMPDIR": str(tmp_path), "OOMPH_CELL_CACHE": str(int(is_cached))}
    with running_kernel(*on_small_disk(tmp_path, "64m"), **env) as kernel:
        kernel.run("let kept = 5;")
        kernel.run("kept + 1")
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
    here = tmp_path / "my notebooks"
    temporary = tmp_path / "my tmp"
    here.mkdir()
    temporary.mkdir()
    (here / "evcxr.toml").write_text('[evcxr]\ntmpdir = "shared"\n')
    with running_kernel("env", "-C", here, TMPDIR=str(temporary)) as kernel:
        cell = kernel.run("(std::env::current_dir()?, std::env::temp_dir())")
        assert cell.shown() == f'("{here}", "{temporary}")'
        assert kernel.run("!ls").shown() == "evcxr.toml\n"
