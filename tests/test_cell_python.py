"""`:python` in a cell. `test_python_launch.py` has what it shares with the command line."""

import json
import shlex
from pathlib import Path

from python_harness import PYTHON


def command(folder, source, options="", arguments=""):
    script = folder / "train me.py"
    script.write_text(source)
    python = shlex.quote(PYTHON)
    return f":python --card t4 --python {python} {options} '{script}' {arguments}"


def test_the_report_follows_the_output_and_later_options_are_the_programs(kernel, tmp_path):
    source = "import sys, torch\nkept = torch.empty(1 << 20, device='cuda')\n"
    source += "print(sys.argv[1:], repr(sys.stdin.read()))"
    cell = kernel.run(command(tmp_path, source, arguments="--json -"))
    assert cell.stream() == "['--json', '-'] ''\n" and "simulated" in cell.stream("stderr")
    assert "kept" in cell.shown() and "kept" in cell.shown("text/html")


def test_a_denied_program_fails_its_cell_after_the_report(kernel, tmp_path):
    source = "import torch\nprint('unfinished', end='')\ntorch.empty(1 << 40, device='cuda')"
    cell = kernel.finish(kernel.client.execute(command(tmp_path, source, "--deny --json")))
    printed, report = cell.stream().splitlines()
    assert printed == "unfinished" and json.loads(report)["fits"] is False
    assert cell.reply["ename"] == "Program"


def test_output_streams_and_an_interrupt_ends_the_program_alone(kernel, tmp_path):
    kernel.run("let kept = 7;")
    source = "import os, time\nos.write(1, b'id %d' % os.getpid())\ntime.sleep(600)"
    request = kernel.client.execute(command(tmp_path, source))
    printed = kernel.until(request, "stream", "text", "id ")[-1]["content"]["text"]
    kernel.manager.interrupt_kernel()
    assert kernel.finish(request).reply["ename"] == "Interrupted"
    assert not Path("/proc", printed.split()[-1]).exists()
    assert kernel.run("kept").shown() == "7"


def test_a_wrong_command_is_explained(kernel):
    assert "`--card t4`" in kernel.fail(":python --steps 3 train.py", "InvalidInput")
    assert "cannot read missing.py" in kernel.fail(":python --card t4 missing.py", "Program")


def test_with_no_card_the_program_runs_for_real(kernel, tmp_path):
    made = tmp_path / "made"
    source = f"open({str(made)!r}, 'w')\nprint('ran')"
    line = command(tmp_path, source).replace("--card t4 ", "")
    cell = kernel.finish(kernel.client.execute(line))
    assert made.exists() and cell.stream() == "ran\n"
    assert "never imported torch" in cell.reply["evalue"]
