"""The cache of compiled cells. A log of Cargo's builds tells the hits from the misses."""

import os
import random
import stat
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import PATIENCE, oomph, running_kernel
from shims import with_shims

SEED = 18
# Each list has cells that take each other's place.
DEFINITIONS = [
    ["struct P(u8); let p = P(1);", "struct P(f64, u8); let p = P(2.5, 3);"],
    [f"fn f() -> Tensor {{ Tensor::ones([{n}]).view([2]) }}" for n in (2, 3)],
    ["let a = vec![1, 2];", 'let a = String::from("abc");'],
    [f"let c = {{ let t = Tensor::ones([{n}]); move || t.numel() }};" for n in (512, 1024)],
]
USES = [
    "(p.0, size_of::<P>())",
    "let t = f();",
    "let b = a; b.len()",
    "c()",
    'let d = 5; panic!("at {d}");',
    "static N: std::sync::Mutex<u8> = std::sync::Mutex::new(0); *N.lock()? += 1; *N.lock()?",
    "let e: u8 = a;",
]


class Builds:
    """An environment whose cache starts empty, and in which Cargo notes each build."""

    def __init__(self, folder: Path) -> None:
        self.log = folder / "builds"
        self.log.touch()
        cargo = f'case "$*" in *build*) echo >> "{self.log}";; esac'
        # evcxr takes the Cargo on the PATH only if rustup names none. A new PATH makes new keys.
        self.env = with_shims(folder / uuid.uuid4().hex, rustup="exit 1", cargo=cargo)

    def take(self) -> int:
        """How many builds there were since the last call."""
        count = len(self.log.read_text())
        self.log.write_text("")
        return count


@pytest.fixture(scope="module")
def builds(installed_where_needed, tmp_path_factory):
    return Builds(tmp_path_factory.mktemp("builds"))


@pytest.fixture(scope="module")
def kernel(builds, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    # Completion is quicker without the standard library.
    (folder / "core/src").mkdir(parents=True)
    # `:clear_cache` also empties evcxr's cache, which must not be the user's own.
    with running_kernel(
        **builds.env, XDG_CACHE_HOME=str(folder), RUST_SRC_PATH=str(folder)
    ) as kernel:
        yield kernel


@pytest.fixture
def run(kernel, builds):
    """Runs a cell in a kernel with no items, and returns what it shows and whether it was built."""

    def run(cell):
        builds.take()
        return kernel.run(cell).shown(), builds.take() > 0

    kernel.run(":clear")
    return run


def store():
    claims = Path(os.environ["OOMPH_CACHE_DIR"]).glob("runtime-*/in-use")
    return max(claims, key=os.path.getmtime).parent / "cells"


def random_cells(seed):
    """Cells that redefine, shadow, move, fail, restart and repeat."""
    chance = random.Random(seed)
    cells = [":device sim t4"] + [choices[0] for choices in DEFINITIONS]
    changes = [choices[1] for choices in DEFINITIONS]
    for cell in chance.sample(USES + changes, len(USES + changes)):
        cells += [cell, chance.choice([cell, *USES])]
        cells += chance.choice([[], [":who"], [":who"], [":vars"], [":restart", *cells[1:5]]])
    return "\n".join(cells)


def test_random_cells_show_the_same_with_the_cache_on_and_off(tmp_path):
    builds = Builds(tmp_path)
    script = random_cells(SEED)

    def session(switch):
        done = oomph(script=script, OOMPH_CELL_CACHE=switch, **builds.env)
        return (done.returncode, done.stdout, done.stderr), builds.take()

    expected, builds_without = session("0")
    for sign in ["from ones at cell", "--> cell", "At cell", "Dropped `p`"]:
        assert sign in expected[1] + expected[2], "the seed has to reach this"
    cold, cold_builds = session("1")
    warm, warm_builds = session("1")
    assert cold == expected and warm == expected
    # evcxr's own first attempt fails at each start, and is not kept.
    oomph(script=":device", **builds.env)
    assert builds_without > cold_builds > warm_builds == builds.take()


def test_kernels_that_run_at_once_fill_one_cache(tmp_path):
    builds = Builds(tmp_path)
    script = "let a = vec![1, 2];\nlet b = a; b.len()\nb[1] * 21"
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(oomph, script=script, **builds.env) for _ in range(2)]
    assert [run.result().stdout for run in runs] == ["2\n42\n"] * 2

    builds.take()
    assert oomph(script=script, **builds.env).stdout == "2\n42\n"
    builds_with_cells = builds.take()
    oomph(script=":device", **builds.env)
    assert builds_with_cells == builds.take()


def test_a_cached_cell_has_its_new_number_and_its_own_statics(kernel, builds, run):
    run("fn make() -> Tensor {\n    Tensor::ones([4])\n}")
    counting = (
        "{ static N: std::sync::Mutex<u8> = std::sync::Mutex::new(0); *N.lock()? += 1; N.lock()? }"
    )
    assert [run(counting), run(counting)] == [("1", True), ("1", False)]
    for cell in ["\nmake().view([3]);", '\npanic!("no");', "\nlet x: u8 = 1.5;"]:
        for is_built in [True, False]:
            builds.take()
            reply = kernel.finish(kernel.client.execute(cell)).reply
            assert f"cell {reply['execution_count']}, line 2" in reply["evalue"]
            assert (builds.take() > 0) == is_built

    run("let made = make();")
    again = kernel.run("fn make() -> Tensor {\n    Tensor::ones([4])\n}").reply["execution_count"]
    kernel.run(":restart")
    assert run("let made = make();") == ("", False)
    assert f"cell {again}, line 2" in kernel.run(":who").shown()


def test_later_items_count_only_for_the_cells_that_can_reach_them(kernel, run):
    notebook = [
        "fn inner() -> u8 { 1 }",
        "fn outer() -> u8 { inner() } let v = vec![outer()];",
        "let w = v; w[0] + outer()",
        "struct Later; impl Later { fn get(&self) -> u8 { 7 } }",
        "Later.get()",
    ]
    first = [run(cell)[0] for cell in notebook]
    for between in [":vars", ":restart"]:
        run(between)
        assert [run(cell) for cell in notebook] == [(shown, False) for shown in first]

    assert "cannot see the cells' variables" in kernel.fail("fn bad() { w; }", "CompileError")
    run("fn inner() -> u8 { 2 }")
    run("impl Later { fn get(&self) -> u8 { 8 } }")
    assert [run(cell)[0] for cell in [*notebook[1:3], notebook[4]]] == ["", "4", "8"]


def test_a_completion_changes_no_key(kernel, run):
    assert run("20 + 1") == ("21", True)
    kernel.client.complete("whi", reply=True, timeout=PATIENCE)
    assert run("20 + 1") == ("21", False)


@pytest.mark.parametrize(
    ("cell", "contents"),
    [
        ('include_str!("FILE").parse::<u8>()?', "N"),
        ('include!("FILE")', "N"),
        ('#[path = "FILE"] mod outside; outside::VALUE', "pub const VALUE: u8 = N;"),
    ],
)
def test_a_changed_file_is_read_again(run, tmp_path, cell, contents):
    file = tmp_path / "input.rs"
    for value in "12":
        file.write_text(contents.replace("N", value, 1))
        assert run(cell.replace("FILE", str(file))) == (value, True)


def test_a_file_that_was_missing_is_looked_for_again(kernel, run, tmp_path):
    cell = f'#[path = "{tmp_path}/late.rs"] mod late; late::VALUE'
    kernel.fail(cell, "CompileError")
    (tmp_path / "late.rs").write_text("pub const VALUE: u8 = 3;")
    assert run(cell) == ("3", True)


def test_an_inherited_variable_is_read_again(builds):
    for value in "12":
        assert (
            oomph(script='env!("GREETING")', GREETING=value, **builds.env).stdout == f'"{value}"\n'
        )


def test_changed_settings_compile_again(run):
    assert [run("6 * 7"), run("6 * 7")] == [("42", True), ("42", False)]
    for change in [":opt 1", ":build_env FLAVOUR=1", ":env OOMPH_CELL_CACHE=0"]:
        run(change)
        assert run("6 * 7") == ("42", True), change
    run(":env OOMPH_CELL_CACHE=1")
    assert run("6 * 7") == ("42", False)


def test_a_crate_from_a_registry_is_cached_and_one_from_a_folder_is_not(run, tmp_path):
    run(':offline 1\n:dep hex = "0.4"')
    assert [run('hex::encode("a")'), run('hex::encode("a")')] == [('"61"', True), ('"61"', False)]

    (tmp_path / "src").mkdir()
    (tmp_path / "Cargo.toml").write_text('[package]\nname = "near"\nedition = "2024"\n')
    (tmp_path / "src/lib.rs").touch()
    run(f':dep near = {{ path = "{tmp_path}" }}')
    for value in "12":
        (tmp_path / "src/lib.rs").write_text(f"pub const VALUE: u8 = {value};")
        assert run("near::VALUE") == (value, True)


def test_a_damaged_or_cleared_entry_is_compiled_again(run):
    run("0")
    earlier = set(store().iterdir())
    assert run("50 + 5") == ("55", True)
    (entry,) = set(store().iterdir()) - earlier
    whole = entry.read_bytes()
    for damaged in [b"", whole[: len(whole) // 2], whole[:-1] + bytes([whole[-1] ^ 1])]:
        entry.write_bytes(damaged)
        assert [run("50 + 5"), run("50 + 5")] == [("55", True), ("55", False)]
    run(":clear_cache")
    assert run("50 + 5") == ("55", True)


def test_a_cache_that_others_can_enter_is_not_used(run):
    run("60 + 6")
    assert stat.S_IMODE(store().stat().st_mode) == 0o700
    store().chmod(0o770)
    try:
        assert run("60 + 6") == ("66", True)
    finally:
        store().chmod(0o700)


def test_cells_and_shell_commands_get_the_users_tools(kernel, builds):
    assert kernel.run('std::env::var("PATH")?').shown() == f'"{builds.env["PATH"]}"'
    assert kernel.run("!command -v rustup").shown().startswith(str(builds.log.parent))
