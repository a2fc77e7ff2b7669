"""Today's program against what each release did. `compatibility/__init__.py` explains the files.

A failure here means that a change would break users' scripts or files. Mend the program, and leave
the recordings as they are. Only a result that was wrong may change, and `CORRECTED` names each.
"""

import json
import re
from pathlib import Path

import pytest
from compatibility import transcript
from compatibility.transcript import Facts, Sandbox, run_cell
from harness import OOMPH

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("compatibility/*/program.txt"))
COMMAND_LINES = [
    pytest.param(release, entry, id=f"{release.name} {entry.command.splitlines()[0]}")
    for release in RELEASES
    for entry in transcript.read(release / "program.txt")
]
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)

# By command, the facts that a release had wrong, each with the right one.
CORRECTED = {
    # The contexts of v100-16 and rtx3060 came from an old driver, and from a card with a desktop.
    "oomph fit mlp.pt2 --card all --json": {
        ".cards[].max_batch = 432384": ".cards[].max_batch = 459776",
        ".cards[].max_batch = 296704": ".cards[].max_batch = 342272",
    },
}


@pytest.fixture
def sandbox(release, tmp_path):
    return Sandbox.create(OOMPH, release, tmp_path)


def recorded(entry, prefix):
    """The rest of each fact that starts so."""
    return {fact.removeprefix(prefix) for fact in entry.facts if fact.startswith(prefix)}


@pytest.mark.parametrize(("release", "entry"), COMMAND_LINES)
def test_a_command_line_answers_as_it_did(sandbox, entry):
    assert entry.facts
    facts = [CORRECTED.get(entry.command, {}).get(fact, fact) for fact in entry.facts]
    assert sandbox.shell(entry.command).missing(facts) == []


def still_hidden(cell):
    """0.1.0 took a boxed closure's tensor for one that no variable reaches, and `:who` now finds
    it. In a tuple it stays hidden, so that the keys for such tensors are still checked."""
    boxed = "Box::new(move || tensor.numel())"
    return cell.replace(boxed, f"({boxed},).0")


@each_release
def test_the_installed_kernel_starts_and_its_cells_answer_as_they_did(release, sandbox):
    lost = []
    with sandbox.kernel() as kernel:
        for entry in transcript.read(release / "session.txt"):
            assert entry.facts
            missing = run_cell(kernel, still_hidden(entry.command)).missing(entry.facts)
            lost += [f"{entry.command.splitlines()[0]}  lost  {fact}" for fact in missing]
    assert not lost, "\n".join(lost)


@each_release
def test_the_saved_notebook_runs_and_keeps_all_but_its_wording(release, sandbox):
    def without_wording(file):
        notebook = json.loads(file.read_text())
        for cell in notebook["cells"]:
            for output in cell.get("outputs", []):
                output.pop("evalue", None)
                output.pop("traceback", None)
                if output["output_type"] == "display_data":
                    output["data"] = sorted(output["data"])
        return notebook

    assert sandbox.shell("oomph run notebook.ipynb --output again.ipynb").stated == ["exit 0"]
    again = without_wording(sandbox.folder / "again.ipynb")
    assert again == without_wording(release / "notebook.ipynb")


@each_release
def test_the_transcript_uses_each_subcommand_and_option_of_its_help(release):
    entries = {entry.command: entry for entry in transcript.read(release / "program.txt")}
    general = entries["oomph --help"]
    words = {word for command in entries for word in command.split()}
    assert recorded(general, "option ") <= words

    subcommands = recorded(general, "command ") - {"help"}
    assert subcommands
    for subcommand in subcommands:
        uses = [entry for command, entry in entries.items() if f"oomph {subcommand}" in command]
        successes = [entry.command for entry in uses if "exit 0" in entry.facts]
        options = recorded(entries[f"oomph {subcommand} --help"], "option ") - {"-h"}
        assert options <= set(" ".join(successes).split()), subcommand
        assert any("exit 2" in entry.facts for entry in uses), subcommand


@each_release
def test_the_transcript_uses_each_cell_command_and_option_of_its_help(release):
    entries = {entry.command: entry for entry in transcript.read(release / "session.txt")}
    words_by_command = {}
    for cell in entries:
        name, *words = cell.split()
        words_by_command.setdefault(name, set()).update(words)

    commands = recorded(entries[":help"], "command ")
    assert commands and commands <= words_by_command.keys()
    for usage in json.loads((release / "help.json").read_text())["commands"]:
        options = set(re.findall(r"--[\w-]+", usage["arguments"]))
        assert options <= words_by_command[usage["name"]], usage["name"]


def test_a_key_may_be_added_but_not_lost_or_changed():
    def facts_of(answer):
        facts = Facts()
        facts.add_output(json.dumps(answer))
        return facts

    old = facts_of({"verdict": "limit", "lines": [{"bytes": 1}], "site": None}).to_record()
    grown = {"verdict": "limit", "lines": [{"bytes": 2, "new": 3}], "site": {"line": 4}}
    assert facts_of(grown).missing(old) == []
    changed = facts_of({"verdict": "growth", "lines": [{"bytes": "1"}]})
    assert changed.missing(old) == ['.verdict = "limit"', ".lines[].bytes: integer", ".site: any"]
