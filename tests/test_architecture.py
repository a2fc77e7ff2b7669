"""The direction of dependencies that docs/architecture.md describes."""

import graphlib
import json
import os
import re
import subprocess

import pytest
from harness import ROOT
from rust_modules import Crate, among_children, code_of

# Each crate may use those before it.
CRATES = [
    "runtime/macros",
    "runtime/memory",
    "runtime/diagnosis",
    "kernels",
    "runtime/page",
    "runtime/pytorch",
    "runtime/tensor",
    "runtime/export",
    "runtime/python",
    "kernel",
]

# The modules of the tensor core need each other, so they are the one place with cycles.
CORE = "context device dispatch error front_end graph interceptor ops random tensor tracer"

# A module may use its own layer and those before it.
LAYERS = {
    "runtime/tensor": [
        CORE,
        "autocast backends budget checkpoint holds host never offload progress replay user_file",
        "autograd nn optim resume",
        "data models",
        "commands leak trial",
        "cell injection",
    ],
    "runtime/diagnosis": ["analysis render", "words"],
    "kernel": [
        "codegen processes toolchain",
        "engine",
        "build_progress terminal",
        "jupyter notebook program repl",
        "checkup cli",
    ],
}


def dependencies_of(folder):
    return Crate(ROOT / folder / "src").dependencies()


def cycle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def our_crates():
    """The folder of each crate, with the folders of those that it needs to build."""
    command = ["cargo", "metadata", "--no-deps", "--offline", "--format-version=1"]
    crates = {}
    for package in json.loads(subprocess.check_output(command, cwd=ROOT))["packages"]:
        needed = [entry for entry in package["dependencies"] if entry["kind"] is None]
        folder = os.path.relpath(os.path.dirname(package["manifest_path"]), ROOT)
        crates[folder] = {
            os.path.relpath(entry["path"], ROOT) for entry in needed if "path" in entry
        }
    return crates


def code_under(*paths):
    files = [file for path in paths for file in ROOT.glob(path)]
    assert files
    return {str(file.relative_to(ROOT)): code_of(file) for file in files}


def test_crates_depend_one_way_and_cells_compile_no_reader():
    uses = our_crates()
    assert set(uses) == set(CRATES)
    for position, folder in enumerate(CRATES):
        assert uses[folder] <= set(CRATES[:position]), folder
    assert "runtime/pytorch" not in uses["runtime/tensor"]
    # The back ends hold the ledger's lock, and so must have no way to build a report.
    assert uses["kernels"] == {"runtime/memory"}


@pytest.mark.parametrize("folder", CRATES)
def test_no_modules_use_each_other_outside_the_tensor_core(folder):
    crate = Crate(ROOT / folder / "src")
    dependencies = crate.dependencies()
    core = CORE.split() if folder == "runtime/tensor" else []
    for parent in crate.code:
        if parent and parent[0] in core:
            continue
        graph = among_children(dependencies, parent)
        if not parent:
            graph = {user: used for user, used in graph.items() if user not in core}
        assert cycle_in(graph) is None, f"in {'::'.join([folder, *parent])}"


@pytest.mark.parametrize("folder", LAYERS)
def test_no_module_uses_a_later_layer(folder):
    layer_of = {name: at for at, layer in enumerate(LAYERS[folder]) for name in layer.split()}
    modules = {path[0] for path in Crate(ROOT / folder / "src").code if path}
    assert modules == set(layer_of), "each module needs a place in LAYERS"
    for user, used in among_children(dependencies_of(folder), ()).items():
        assert not [name for name in used if layer_of[name] > layer_of[user]], user


def test_analysis_and_rendering_know_nothing_of_each_other():
    graph = among_children(dependencies_of("runtime/diagnosis"), ())
    assert graph == {"words": {"analysis", "render"}}
    for file, code in code_under("runtime/diagnosis/src/render/**/*.rs").items():
        assert "oomph_memory" not in code, file


def test_the_tensor_core_names_none_of_its_clients():
    # An import would show above. This finds methods that a client adds to a type of the core.
    clients = re.compile(
        r"(?i:trial|remed|autocast|budget|evict|checkpoint|save_on_cpu)|\bModule\b"
    )
    patterns = [
        f"runtime/tensor/src/{name}{end}" for name in CORE.split() for end in [".rs", "/**/*.rs"]
    ]
    for file, code in code_under(*patterns).items():
        assert not clients.findall(code), file


def test_the_runtime_has_one_context_for_each_thread():
    code = code_under("runtime/tensor/src/**/*.rs")
    files = {
        file.removeprefix("runtime/tensor/src/") for file in code if "thread_local!" in code[file]
    }
    # Variables and what their closures capture need not be `Send`, so they stay on the cell thread.
    assert files == {"context.rs", "cell/variables.rs", "holds/closures.rs"}


def test_a_cycle_is_found_behind_reexports_and_nested_imports(tmp_path):
    (tmp_path / "high").mkdir()
    (tmp_path / "lib.rs").write_text("mod high;\nmod low;\npub use high::{Report as Answer};\n")
    (tmp_path / "high/mod.rs").write_text("mod report;\npub use report::Report;\n")
    (tmp_path / "high/report.rs").write_text("pub struct Report(super::super::low::Fact);\n")
    low = tmp_path / "low.rs"

    low.write_text('// use crate::Answer;\npub struct Fact;\nconst A: &str = "crate::high";\n')
    assert among_children(Crate(tmp_path).dependencies(), ()) == {"high": {"low"}}
    low.write_text("use crate::{self, {Answer}};\npub struct Fact;\n")
    assert cycle_in(among_children(Crate(tmp_path).dependencies(), ()))
