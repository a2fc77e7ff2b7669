"""The memory commands."""

import re

import pytest
from harness import ROOT

MIB = 1 << 20


def test_the_summary_leads_with_roles_and_has_pytorchs_figures(kernel):
    kernel.run(":device sim gtx1080\nlet w = Tensor::zeros([4 << 20]).requires_grad_(true);")
    cell = kernel.run(":memory_summary --full")
    assert re.search(r"parameters +16.00 MiB.*Non-releasable memory", cell.shown(), re.S)
    assert "<table>" in cell.shown("text/html")
    stats = kernel.json(":memory_summary --json")
    assert (stats["allocated_bytes.all.current"], stats["workspace_bytes"]) == (16 * MIB, 0)
    assert "16.00 MiB of existing tensors stay on sim gtx1080" in kernel.run(":device cpu").shown()


def test_deleting_emptying_and_resetting_say_what_they_did(kernel):
    kernel.run(":device 'sim l4'\nlet a = Tensor::zeros([8 << 20]); let view = a.narrow(0, 0, 1);")
    assert "freed nothing" in kernel.run(":del a").shown()
    assert "freed 32.00 MiB" in kernel.run(":del view").shown()
    assert kernel.json(":empty_cache --json")["released_bytes"] == 32 * MIB
    assert kernel.json(":memory_summary --json")["reserved_bytes.all.peak"] == 32 * MIB
    kernel.run(":reset_peak")
    assert kernel.json(":memory_summary --json")["reserved_bytes.all.peak"] == 0


def test_the_allocator_can_be_changed(kernel):
    kernel.run(":device sim a10\n:allocator backend:none\nTensor::zeros([9]);")
    assert kernel.run("memory_reserved()").shown() == "0"
    assert "backend:none" in kernel.run(":allocator").shown()


def test_a_leak_is_traced_to_its_line(kernel):
    kernel.run(":device sim p100\nlet mut kept: Vec<Tensor> = Vec::new();\n:mark")
    step = "{\n    let _brief = Tensor::ones([9]);\n    kept.push(Tensor::ones([256])); // <b>\n}"
    report = kernel.json(f":leak_check --steps 6 --json {step}")
    assert (report["leaking"], report["device_bytes_per_step"]) == (True, 1024)
    assert report["causes"][0]["site"].endswith("line 3")
    assert "6.00 KiB in 6 tensors" in kernel.run(":leak_check").shown()
    assert "leaks 1024 bytes" in kernel.fail(f":leak_check --deny {step}", "MemoryLeak")
    assert "No leak" in kernel.run(":leak_check --deny { Tensor::ones([9]) }").shown()
    kernel.fail(f":leak_check\n{step} --deny;", "MemoryLeak")
    assert "invalid digit" in kernel.fail(':leak_check { "x".parse::<u8>()?; }', "Error")
    html = kernel.run(":leak_check { kept.push(Tensor::full([1], 1 < 2)) }").shown("text/html")
    assert "1 &lt; 2" in html


def test_host_memory_is_in_the_summary_the_leak_check_and_the_mark(kernel):
    before = kernel.json(":memory_summary --json")
    kernel.run("let mut photos: Vec<Vec<u8>> = Vec::new();\n:mark")
    report = kernel.json(":leak_check --steps 6 --json { photos.push(vec![1; 40 << 20]) }")
    assert (report["leaking"], report["device_bytes_per_step"]) == (True, 0)
    assert report["host_bytes_per_step"] // MIB == 40
    after = kernel.json(":memory_summary --json")
    for figure in ["host_heap_bytes", "host_resident_bytes"]:
        assert abs(after[figure] - before[figure] - 240 * MIB) < 8 * MIB
    assert "Host memory in use has grown by 240." in kernel.run(":leak_check").shown()
    assert "freed 240." in kernel.run(":del photos").shown()


def test_a_progress_bar_redraws_one_line_in_jupyter(kernel):
    pause = "std::thread::sleep(std::time::Duration::from_millis(300))"
    cell = kernel.run(f'for _ in progress(0..3).with_message("a\\nb") {{ {pause} }}')
    text = cell.stream("stderr")
    drawn = re.findall(r"\r[^\r]* (\d)/3 [^\r]* a b", text)
    assert {"1", "2"} < set(drawn) and drawn[-1] == "3" and text.count("\n") == 1


def test_commands_without_code_compile_nothing(kernel):
    folder = kernel.run("let unused = 1;\n:last_compile_dir").shown().strip().strip('"')
    source = ROOT / folder / "src/lib.rs"
    before = source.read_text()
    kernel.run(":device\n:allocator\n:memory_summary\n:empty_cache\n:reset_peak")
    kernel.run(":mark\n:leak_check\n:del unused\n:help")
    assert "unused" in before and source.read_text() == before


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (":memory_sumary", "Did you mean `:memory_summary`?"),
        (":device sim v100-33", "Did you mean `v100-32`?"),
        (":allocator max_split_size:64", "Did you mean `max_split_size_mb`?"),
        (":memory_summary --ful", "`:memory_summary [--full]`"),
        (":leak_check --steps 1 { }", "at least 3"),
        (":del precious precius", "Did you mean `precious`?"),
    ],
)
def test_a_bad_command_names_its_cause_and_changes_nothing(kernel, command, cause):
    before = kernel.run("let precious = 1;\n:device\n:allocator\n:vars").shown()
    assert cause in kernel.fail(command, "InvalidInput")
    assert kernel.run(":device\n:allocator\n:vars").shown() == before
