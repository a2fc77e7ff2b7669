"""The time limit of `oomph run`, and its JUnit XML."""

import json
import os
import shutil
from xml.etree import ElementTree

import pytest
from harness import oomph
from test_notebook_files import OLD, code, save


@pytest.mark.parametrize(
    "endless",
    [
        "for _ in 0u64.. { Tensor::zeros([1]); }",
        "for _ in 0u64.. { std::thread::park(); }",
        "!while test -e n.ipynb; do sleep 0.1; done",
    ],
    ids=["tensors", "no tensors", "shell"],
)
def test_a_cell_that_never_ends_fails_even_if_it_should_fail(tmp_path, endless):
    path = save(tmp_path / "n.ipynb", code(endless, tags=["raises-exception"]), code(":help"))
    done = oomph("run", path, "--timeout", 4, "--output", tmp_path / "out.ipynb")
    path.unlink()
    assert done.returncode == 1 and "Timeout: The cell took longer than 4 s" in done.stdout
    stopped, later = json.loads((tmp_path / "out.ipynb").read_text())["cells"]
    assert stopped["outputs"][-1]["ename"] == "Timeout" and later["outputs"] == OLD


def test_the_limit_spares_a_slow_start_and_the_next_notebook(tmp_path):
    # The runtime is built in the same step that asks this.
    rustc = tmp_path / "rustc"
    rustc.write_text(
        f'#!/bin/sh\n[ "$*" != "--print sysroot" ] || ! mkdir "{tmp_path}/slept" || sleep 6\n'
        f'exec "{shutil.which("rustc")}" "$@"\n'
    )
    rustc.chmod(0o755)
    slow = save(tmp_path / "a.ipynb", code(":device"), code("for _ in 0u64.. { mark(); }"))
    quick = save(tmp_path / "b.ipynb", code(":device"))
    done = oomph("run", slow, quick, "--timeout", 4, PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert (tmp_path / "slept").exists()
    assert "Cell 2 failed:\nTimeout" in done.stdout and f"ok    {quick}" in done.stdout


def test_junit_has_a_case_for_each_cell_and_keeps_text_as_text(tmp_path):
    fails = 'panic!("</failure> & ]]> é");'
    path = save(
        tmp_path / 'a "<&>".ipynb',
        code('println!("<b>\\x1b\\0</b>");'),
        code(":nonsense", tags=["raises-exception"]),
        code(":help", tags=["skip-execution"]),
        code(fails),
        code(":help"),
    )
    good = save(tmp_path / "b.ipynb", code(":help"))
    report = tmp_path / "report.xml"
    assert oomph("run", path, tmp_path / "absent.ipynb", good, "--junit", report).returncode == 1
    root = ElementTree.parse(report).getroot()
    totals = [
        [int(suite.get(key)) for key in ["tests", "failures", "errors", "skipped"]]
        for suite in [root, *root]
    ]
    assert totals == [[7, 1, 1, 2], [5, 1, 0, 2], [1, 0, 1, 0], [1, 0, 0, 0]]
    printed, expected, tagged, failed, later = root[0]
    assert root[0].get("name") == printed.get("classname") == str(path)
    assert printed.findtext("system-out") == "<b>\\u{1b}\\u{0}</b>\n"
    assert expected.find("failure") is None and float(printed.get("time")) > 0
    assert [tagged[0].tag, later[0].tag] == ["skipped", "skipped"]
    assert failed.get("name") == f"cell 3: {fails}" and failed[0].get("type") == "Panic"
    assert fails in failed.findtext("failure") and "</failure> & ]]> é" in failed[0].get("message")
    assert "absent.ipynb" in root[1].findtext("testcase/error")
