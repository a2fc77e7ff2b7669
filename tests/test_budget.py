"""`:budget` in cells, and budgets in the advice of `oomph fit`."""

import json

from harness import ROOT, oomph

MIB = 1 << 20
CHAIN = """
fn step(length: usize) {
    let start = Tensor::zeros([1 << 20]).requires_grad_(true);
    (0..length).fold(start, |x, _| x.tanh()).sum().backward();
}
"""


def test_a_budget_lasts_over_cells_and_reports_its_cost(kernel):
    kernel.run(f":device sim 256MiB context=0\n{CHAIN}")
    assert kernel.json(":budget --json")["budget_bytes"] is None
    kernel.fail("step(100);", "OutOfMemory")

    assert "within 200.00 MiB" in kernel.run(":budget 200 MiB").shown()
    kernel.run("step(100);")
    report = kernel.json(":budget --json")
    assert report["budget_bytes"] == report["peak_reserved"] == 200 * MIB
    assert report["evictions"] >= 50 and 0.25 <= report["extra_compute"] < 0.3

    assert kernel.json(":budget card --json")["budget_bytes"] == 256 * MIB
    kernel.run("step(100);")
    ended = kernel.json(":budget off --json")
    assert (ended["budget_bytes"], ended["peak_reserved"]) == (None, 256 * MIB)
    kernel.fail("step(100);", "OutOfMemory")


def test_a_budget_that_cannot_be_set_leaves_the_old_one(kernel):
    kernel.run(":device sim t4\n:budget 1GiB\nlet weight = Tensor::ones([1 << 24]);")
    kernel.run("weight.requires_grad_(true);")
    assert "`card` or `off`, and not `lots`" in kernel.fail(":budget lots", "InvalidInput")
    assert "64.00 MiB of tensors that cannot be freed" in kernel.fail(":budget 7", "OutOfMemory")
    assert kernel.json(":budget --json")["budget_bytes"] == 1024 * MIB
    assert "has only" in kernel.run(":budget 1TiB").stream("stderr")


def test_a_budget_belongs_to_its_device_and_ends_with_a_restart(kernel):
    kernel.run(":device sim l4\n:budget 100MiB\n:device sim a10\nTensor::ones([1 << 28]);")
    assert kernel.json(":budget --json")["budget_bytes"] is None
    kernel.run(":device sim l4")
    assert "The budget of 100.00 MiB" in kernel.fail("Tensor::ones([1 << 28]);", "OutOfMemory")
    kernel.run(":restart\nTensor::ones([1 << 28]);")


def test_an_interrupt_stops_a_recomputation_and_loses_nothing(kernel):
    kernel.run(
        ":device cpu\n:budget 64MiB\n"
        "let end = (0..400).fold(Tensor::ones([1 << 20]), |x, _| x.sin());\n"
        "let expected = end.sum().item();\n"
        "fn evict() { assert!(catch(|| Tensor::zeros([1 << 30])).is_err()); }"
    )
    request = kernel.start('loop { evict(); println!("again"); end.sum(); }', "again")
    kernel.manager.interrupt_kernel()
    assert kernel.finish(request).reply["ename"] == "Interrupted"
    kernel.run("assert_eq!(end.sum().item(), expected);\n:budget off")


def test_fit_holds_checkpoints_against_the_curve_and_never_recommends_a_budget():
    command = ["fit", ROOT / "docs/examples/model.pt2", "--card", "t4", "--batch", 400]
    answer = json.loads(oomph(*command, "--json").stdout)
    fixes = {fix["name"]: fix for fix in answer["fixes"]}
    assert fixes["budget"]["fits"] and answer["recommended"] not in (None, "budget")
    costs = [point["extra_compute"] for point in answer["budget_curve"]]
    assert len(costs) > 2 and costs[0] > costs[-1]
    assert costs[0] < fixes["checkpointing"]["extra_compute"]
    assert "take it as a yardstick" in oomph(*command).stdout
