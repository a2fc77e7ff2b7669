"""`%load_ext oomph` in IPython's own kernel, whose card is the null library."""

import json
import re
import subprocess
import sys
import textwrap

import nbformat
import pytest
from harness import ROOT
from ipython_harness import WITH_THE_PACKAGE, running_ipython
from manual import CODE_BLOCK, is_excerpt, lines_of
from null_card import null_card
from python_harness import simulate

MIB = 1 << 20
GIB = 1 << 30
# Rust's syntax and the `:` commands.
NOT_PYTHON = re.compile(r"`:\w|\|\||`Rc`|\.copy\(\)|fn job| \[\]")

HELPERS = """
import torch
from torch import nn
def mib(count, **options):
    return torch.empty(count << 20, dtype=torch.uint8, device="cuda", **options)
"""


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    return null_card(tmp_path_factory.mktemp("card"))


@pytest.fixture(scope="module")
def first_kernel(card, tmp_path_factory):
    with running_ipython(card, tmp_path_factory.mktemp("ipy")) as kernel:
        yield kernel


@pytest.fixture(scope="module")
def manual_session(first_kernel):
    """Runs the manual's cells, which load the extension before PyTorch. Gives what each showed."""
    page = (ROOT / "docs/ipython.md").read_text()
    blocks = [
        block["body"] for block in CODE_BLOCK.finditer(page) if block["language"] == "ipython"
    ]
    examples = []
    for number, example in enumerate(
        re.split(r"^In \[\d+\]: ", "".join(blocks), flags=re.M)[1:], 1
    ):
        first, *rest = example.split("\n")
        code = [first, *(line.partition("...: ")[2] for line in rest if "...:" in line[:8])]
        cell = first_kernel.attempt("\n".join(code))
        assert cell.reply["execution_count"] == number
        examples.append((lines_of("\n".join(rest[len(code) - 1 :])), cell))
    return examples


@pytest.fixture
def ipython(first_kernel, manual_session):
    """That kernel with no variables, and so with nothing on its card but cuBLAS's workspace."""
    first_kernel.run("%free Out sys.last_traceback\n%reset -f")
    first_kernel.run(HELPERS + "%free\ntorch.cuda.empty_cache()")
    return first_kernel


def fail(kernel, code):
    """Runs a cell that runs out of memory, and returns the explanation on one line."""
    cell = kernel.attempt(textwrap.dedent(code))
    assert cell.reply["ename"] == "OutOfMemoryError", cell.reply
    assert not cell.stream("stderr"), cell.stream("stderr")
    assert not NOT_PYTHON.search(cell.shown()), cell.shown()
    return " ".join(cell.shown().split())


def freed_by_advice(kernel, text):
    """Types the one line that a report gives to free memory. Returns it, with what it freed."""
    [line] = set(re.findall(r"`((?:%free|del)\b[^`]*)`", text))
    before = kernel.allocated()
    kernel.run(line)
    return line, before - kernel.allocated()


def test_the_manual_shows_what_the_kernel_does(manual_session):
    assert len(manual_session) >= 6
    for shown, cell in manual_session:
        traceback = ["(the traceback)"] if cell.reply["status"] == "error" else []
        actual = traceback + lines_of(cell.stream() + cell.stream("stderr") + cell.shown())
        assert is_excerpt(shown, actual), "\n".join(actual)
        assert not NOT_PYTHON.search(cell.shown())


def test_an_error_explains_itself_in_html_and_stays_the_cells_error(manual_session):
    cell = next(cell for _, cell in manual_session if cell.reply["status"] == "error")
    assert cell.reply["ename"] == "OutOfMemoryError"
    assert "<strong>The cause is growth over steps" in cell.shown("text/html")
    assert "<code>losses</code>" in cell.shown("text/html")


def test_the_last_traceback_is_named_with_the_line_that_frees_it(ipython):
    text = fail(
        ipython,
        """
        def work():
            scratch = mib(9000)
            try:
                return mib(9000)
            except RuntimeError:
                return mib(8000)
        work()
        """,
    )
    assert "`scratch` held 8.79 GiB" in text and "keeps the last traceback" in text
    [holder] = ipython.json("%who_holds --json")["holders"]
    assert holder["variable"] == "sys.last_traceback" and "work():scratch" in holder["path"]
    assert holder["freed_if_dropped"] == 9000 * MIB
    for magic in ["%who_holds", "%why", "%memory_summary", "%empty_cache"]:
        assert "`%free sys.last_traceback` frees 8.79 GiB" in ipython.text(magic), magic

    # The usual cure misses IPython's own copies.
    before = ipython.allocated()
    ipython.run("import gc, sys\nsys.last_traceback = sys.last_value = None\ngc.collect();")
    assert ipython.allocated() == before
    text = ipython.text("%who_holds")
    assert freed_by_advice(ipython, text) == ("%free sys.last_traceback", 9000 * MIB)
    assert "%free" not in ipython.text("%why")


def test_a_failure_that_an_earlier_traceback_caused_says_so(ipython):
    ipython.run("def work(typo):\n    big = mib(9000)\n    assert not typo")
    assert ipython.attempt("work(typo=True)").shown() == ""
    text = fail(ipython, "work(typo=False)")
    assert "`sys.last_traceback` held 8.79 GiB" in text and "from an earlier cell" in text
    for line in re.findall(r"`(%free[^`]*)`", text):
        ipython.run(line)
    ipython.run("work(typo=False)")


def test_a_variable_that_the_traceback_shares_is_freed_together_with_it(ipython):
    text = fail(
        ipython,
        """
        def evaluate(model, kept):
            for _ in range(100):
                kept.append(model(torch.empty(1 << 16, 1024, device="cuda")).relu().sum())
        model, losses = nn.Linear(1024, 1024).cuda(), []
        evaluate(model, losses)
        """,
    )
    assert "growth over steps" in text and "with torch.no_grad():" in text
    line, freed = freed_by_advice(ipython, text)
    assert line == "%free losses sys.last_traceback" and freed > 13 * GIB


def test_growth_shows_in_a_short_loop_after_longer_ones(ipython):
    ipython.run("for _ in range(500):\n    mib(1)")
    text = fail(ipython, "%%time\nkept = []\nwhile True:\n    kept.append(mib(1000))")
    assert "growth over steps" in text and "`kept` held 13.67 GiB" in text
    assert freed_by_advice(ipython, text) == ("del kept", 14_000 * MIB)


def test_an_error_that_a_magic_shows_and_swallows_is_explained_too(ipython):
    shown = "try:\n    mib(20_000)\nexcept RuntimeError:\n    get_ipython().showtraceback()"
    assert "The cause is one oversized request" in ipython.text(shown)
    assert ipython.text("pass") == ""


def test_outputs_are_named_with_the_line_that_frees_them(ipython):
    # The null library's large tensors have no values to print.
    ipython.run("class Quiet(list):\n    __repr__ = lambda self: 'quiet'")
    counts = [ipython.run(f"Quiet([mib({size})])").reply["execution_count"] for size in (600, 200)]
    [holder] = ipython.json("%who_holds --json")["holders"]
    assert holder["path"] == f"Out[{counts[0]}][0]" and holder["freed_if_dropped"] == 800 * MIB

    before = ipython.allocated()
    ipython.run(f"%free Out[{counts[1]}]")
    assert before - ipython.allocated() == 200 * MIB
    assert freed_by_advice(ipython, ipython.text("%who_holds")) == ("%free Out", 600 * MIB)

    ipython.run("x = Quiet([mib(300)])\nx")
    assert freed_by_advice(ipython, ipython.text("%who_holds")) == ("%free x Out", 300 * MIB)

    count = ipython.run("Quiet([mib(100)])").reply["execution_count"]
    ipython.run("Out.clear()")
    line, freed = freed_by_advice(ipython, ipython.text("%who_holds"))
    assert set(line.split()) == {"%free", "_", f"_{count}"} and freed == 100 * MIB

    ipython.run("_, small = mib(50), 1")
    assert freed_by_advice(ipython, ipython.text("%who_holds")) == ("%free _", 50 * MIB)


def test_observing_holds_nothing(ipython):
    before = ipython.allocated()
    ipython.run("import gc\ngc.disable()\nkept = [mib(500)]")
    ipython.run("try:\n    mib(20_000)\nexcept RuntimeError:\n    pass")
    ipython.run("%why\n%who_holds\n%memory_summary\n%timeline\n%empty_cache")
    ipython.run("%%leak_check --steps 3\nkept[0] = mib(500)")
    line, freed = freed_by_advice(ipython, ipython.text("%who_holds"))
    ipython.run("gc.enable()")
    assert (line, freed, ipython.allocated()) == ("del kept", 500 * MIB, before)


def test_the_magics_have_the_options_and_keys_of_the_commands(ipython):
    ipython.run("%mark")
    count = ipython.run("pass\nboth = {'a': mib(40), 'b': mib(60)}").reply["execution_count"]
    ipython.run("mib(700);")

    summary = ipython.json("%memory_summary --json")
    stats = ipython.json("import json; print(json.dumps(torch.cuda.memory_stats()))")
    assert all(summary[key] == stats[key] for key in stats.keys() & summary.keys())
    assert sum(summary["roles"].values()) == summary["allocated_bytes.all.current"] > 100 * MIB
    assert "Active memory" in ipython.text("%memory_summary --full")
    assert 'both["b"] 60.00 MiB' in ipython.text("%who_holds both")

    since = ipython.json("%leak_check --json")
    assert since["new_bytes"] == 100 * MIB
    timeline = ipython.json("%timeline --since-mark --json")
    levels = [point["allocated"] for point in timeline["points"]]
    assert max(levels) - levels[-1] == 700 * MIB and not timeline["failures"]
    assert "<svg" in ipython.run("%timeline").shown("text/html")
    assert ipython.json("%empty_cache --json")["released_bytes"] == 700 * MIB

    ipython.run("try:\n    torch.empty(1 << 40, device='cuda')\nexcept RuntimeError:\n    pass")
    why = ipython.json("%why --json")
    assert (why["verdict"], why["requested"]) == ("request_exceeds_card", 4 << 40)
    assert re.fullmatch(r"In\[(\d+)\]:2", why["origin"]["site"]) and count < int(
        why["origin"]["site"][3:-3]
    )


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("%why --jsno", "unrecognized arguments: --jsno"),
        ("%who_holds nothing", "There is no variable `nothing`"),
        ("%free Out[9999]", "There is no variable `Out[9999]`"),
        ("%%leak_check --steps 2\npass", "at least 3"),
        ("%%leak_check --steps many\npass", "invalid int value"),
    ],
)
def test_wrong_usage_is_named(first_kernel, manual_session, code, problem):
    cell = first_kernel.attempt(code)
    assert cell.reply["status"] == "error" and problem in cell.stream("stderr")


def test_a_leak_check_names_holder_and_line_and_passes_warm_up(ipython):
    ipython.run(
        "model = nn.Linear(256, 256).cuda()\nlog = []\n"
        "optimizer = torch.optim.Adam(model.parameters())"
    )
    step = (
        "optimizer.zero_grad()\nout = model(torch.empty(1024, 256, device='cuda'))\n"
        "out.sum().backward()\noptimizer.step()\n"
    )
    clean = ipython.json(f"%%leak_check --deny --json --steps 6\n{step}")
    assert not clean["leaking"] and clean["steps"] == 6 and clean["warm_up"]

    cell = ipython.attempt(f"%%leak_check --deny --json\n{step}\nlog.append(out.detach())")
    report = json.loads(cell.stream())
    [cause] = report["causes"]
    number = cell.reply["execution_count"]
    assert report["steps"] >= 9 and report["device_bytes_per_step"] == MIB
    assert (cause["holder"], cause["kind"]) == ("log", "collection")
    assert (cause["site"], cause["kept_at"]) == (f"In[{number}]:3", f"In[{number}]:7")
    assert cell.reply["ename"] == "Leak" and "This step leaks 1024.00 KiB" in cell.reply["evalue"]
    assert ipython.attempt("%%leak_check\n1 / 0").reply["ename"] == "ZeroDivisionError"


def test_an_error_of_ours_breaks_no_cell(ipython):
    ipython.run(
        "import os\nprogram, os.environ['OOMPH_PROGRAM'] = os.environ['OOMPH_PROGRAM'], '/'"
    )
    cell = ipython.attempt("mib(20_000)")
    assert cell.reply["ename"] == "OutOfMemoryError"
    assert "oomph cannot start its program /" in cell.stream("stderr")
    assert ipython.attempt("%%leak_check --deny\npass").reply["status"] == "error"
    ipython.run("os.environ['OOMPH_PROGRAM'] = program")

    ipython.run("from oomph import holders\nwalk, holders.walk = holders.walk, None")
    cell = ipython.attempt("%who_holds\nprint('on')\nmib(20_000)")
    ipython.run("holders.walk = walk")
    assert cell.stream() == "on\n" and cell.reply["ename"] == "OutOfMemoryError"
    assert "an error in oomph itself" in cell.stream("stderr")


def test_without_a_card_then_loaded_after_the_failure_then_reloaded(card, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ipy")
    with running_ipython(card, folder) as kernel:
        kernel.run("%load_ext oomph\nimport sys\nassert 'torch' not in sys.modules")
        assert "No allocation has failed" in kernel.text("%why")
        kernel.run(HELPERS + "data = torch.zeros(8 << 20)\nkept = []")
        text = kernel.text("%who_holds")
        assert "No GPU is in use" in text and "dropping it frees 32.00 MiB" in text
        assert kernel.json("%memory_summary --json")["host_resident_bytes"] > 32 * MIB
        for magic in ["%timeline", "%empty_cache"]:
            assert "No GPU is in use" in kernel.text(magic)
        [cause] = kernel.json("%%leak_check --json --steps 6\nkept.append(data[:9999] + 1)")[
            "causes"
        ]
        assert cause["holder"] == "kept"
        cell = kernel.attempt("torch.empty(1 << 55)")
        assert cell.reply["ename"] == "RuntimeError" and "What helps" in cell.shown()
        kernel.run("assert not torch.cuda.is_initialized()\n%unload_ext oomph")

        assert not list(folder.glob("oomph-*"))
        assert "not found" in kernel.attempt("%why").stream("stderr")
        failing = (
            "def work():\n    scratch = mib(6000)\n    return mib(6000)\nheld = mib(7000)\nwork()"
        )
        assert fail(kernel, failing) == ""
        kernel.run("assert not torch._C._cuda_isHistoryEnabled()")
        text = kernel.text("%load_ext oomph")
        assert "The cause is live tensors" in text and "`held` held 6.84 GiB" in text
        assert "was not recorded" in text and "`%free sys.last_traceback` frees 5.86 GiB" in text
        why = kernel.json("%why --json")
        assert why["verdict"] == "live_tensors" and why["origin"]["site"].startswith("In[")

        kernel.run("%free sys.last_traceback held\n%reload_ext oomph")
        text = fail(kernel, failing)
        assert text.count("The cause is") == 1 and "was not recorded" not in text
    assert not list(folder.glob("oomph-*"))


def test_a_notebook_with_the_extension_runs_under_oomph_python(tmp_path):
    cells = [
        "%load_ext oomph\nimport oomph" + HELPERS,
        "mib(100)",
        "%who_holds\n%free Out\n%empty_cache\nprint(torch.cuda.memory_reserved())",
        "%%leak_check --steps 6\nprint('step')",
        "print(oomph.assert_no_leak(lambda: mib(1), steps=3)['leaking'])",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbformat.write(notebook, tmp_path / "n.ipynb")
    run = simulate(tmp_path / "n.ipynb")
    assert run.stdout.split("\n")[:3] == ["0", "step", "False"], run.stderr
    assert run.report["peak_allocated"] == 100 * MIB and "load_ext" not in run.stderr


def test_importing_the_package_imports_nothing_else():
    code = "import sys; old = set(sys.modules); import oomph; print(*set(sys.modules) - old)"
    imported = subprocess.check_output(
        [sys.executable, "-c", code], env=WITH_THE_PACKAGE, text=True
    )
    assert set(imported.split()) - {"__future__"} == {"oomph"}
