"""The commands that say who holds memory, why a request failed, and which fix works."""

import base64
import re
from xml.etree import ElementTree

import pytest

MIB = 1 << 20

JOB = """
fn job(n: usize) {
    println!("noise");
    let model = nn::sequential![nn::Linear::new(1024, 4096), nn::ReLU, nn::Linear::new(4096, 8)];
    let mut optimizer = optim::Adam::new(model.parameters(), 1e-3);
    for _ in 0..2 {
        optimizer.zero_grad();
        model.forward(&Tensor::randn([n, 1024])).sum().backward();
        optimizer.step();
    }
}"""


def holders(kernel):
    return {holder["variable"]: holder for holder in kernel.json(":who --json")["holders"]}


def test_who_sees_through_a_cells_own_types_and_del_frees_what_it_said(kernel):
    kernel.run("""
        :device sim t4
        struct Record<T> { step: usize, value: T }
        enum Log { Off, On(std::collections::HashMap<String, Record<Tensor>>) }
        #[repr(packed)] struct Packed(u8, u32);
        struct Lazy<F: Fn()>(F, std::fs::File);
        let conv = nn::Conv2d::new(4, 4, 1);
        let value = conv.forward(&Tensor::randn([1, 4, 512, 512])).sum();
        let log = Log::On([("loss".to_string(), Record { step: 0, value })].into());
        fn hiding(hidden: Tensor) -> impl Fn() -> Tensor { move || hidden.clone() }
        let closure = hiding(Tensor::ones([1 << 18]));""")
    found = holders(kernel)["log"]
    path = r'log\.0\["loss"\]\.value → graph → saved by `conv2d` at cell \d+, line 8'
    assert re.fullmatch(path, found["path"])
    assert re.search(
        r"No variable reaches 1024.00 KiB.*`closure: ", kernel.run(":who").shown(), re.S
    )
    assert "log.0[..].value" in kernel.run(":who log").shown()
    assert kernel.json(":del log --json")["freed_bytes"] == found["freed_if_dropped"] > 4 * MIB
    kernel.run(":del conv closure")


def test_who_sees_into_modules_and_own_impls_and_admits_what_it_cannot_see(kernel):
    kernel.run("""
        mod parts { pub struct Log(pub Vec<oomph::Tensor>); pub mod deep { pub enum Never {} } }
        struct Own(Tensor);
        impl oomph::Holds for Own {
            fn show_holdings(&self, tracer: &mut oomph::Tracer) { tracer.part("mine", &self.0) }
        }
        let (log, own) = (parts::Log(vec![Tensor::ones([9])]), Own(Tensor::ones([9])));
        let hidden: Box<dyn std::any::Any> = Box::new(Tensor::ones([9]));""")
    found = holders(kernel)
    assert (found["log"]["path"], found["own"]["path"]) == ("log.0[0]", "own.mine")
    assert "cannot see into `hidden: " in kernel.run(":who hidden").shown()
    kernel.run(":del log own hidden")


def test_a_leak_check_names_kind_holder_and_line(kernel):
    kernel.run("""
        :device sim l4
        static KEPT: std::sync::Mutex<Vec<Tensor>> = std::sync::Mutex::new(Vec::new());
        let (mut rows, mut bytes): (Vec<Tensor>, Vec<Vec<u8>>) = Default::default();""")
    report = kernel.json(""":leak_check --json --steps 6 {
        let whole = Tensor::ones([1024, 1024]);
        rows.push(whole.select(0, 0));
        bytes.push(vec![1; 2 << 20]);
        KEPT.lock().unwrap().push(Tensor::ones([1 << 18]));
        assert!(!rows.is_empty());
    }""")
    found = [
        (cause["kind"], cause["holder"], cause["site"][-6:], cause["kept_at"])
        for cause in report["causes"]
    ]
    assert [cause[:3] for cause in found] == [
        ("view", "rows", "line 2"),
        ("host_heap", "bytes", "line 4"),
        ("unreachable", None, "line 5"),
    ]
    assert found[0][3].endswith("line 3") and report["device_bytes_per_step"] == 5 * MIB
    assert "no verdict" in kernel.fail(":leak_check { break; }", "InvalidInput")
    kernel.run(":del rows bytes")


def test_with_no_number_of_steps_a_check_waits_for_a_buffer_to_fill(kernel):
    kernel.run(":device sim a10\nlet mut recent: std::collections::VecDeque<Tensor> = [].into();")
    step = "{ recent.push_front(Tensor::ones([1 << 18])); recent.truncate(100); }"
    report = kernel.json(f":leak_check --json {step}")
    assert not report["leaking"]
    assert report["warm_up"][0] == {"kind": "bounded_buffer", "bytes": 100 * MIB}
    rare = "{ step += 1; if step % 5 == 0 { recent.push_back(Tensor::ones([9])) } }"
    assert kernel.json(f"let mut step = 0u32;\n:leak_check --json {rare}")["leaking"]
    kernel.run(":del recent")


def test_a_long_loop_is_no_leak_although_the_history_grows(kernel):
    step = "{ for size in 1..200 { Tensor::ones([size, calls]).exp(); } calls += 1; }"
    kernel.run(":device sim h100\nlet mut calls = 1usize;")
    assert not kernel.json(f":leak_check --json --steps 150 {step}")["leaking"]


@pytest.mark.parametrize("is_new", [False, True])
def test_a_failure_names_the_variable_that_grew_even_if_it_dropped_it(kernel, is_new):
    declare = "let mut outputs: Vec<Tensor> = Vec::new();\n"
    kernel.run(":device sim gtx1080\n" + ("" if is_new else declare))
    loop = "for _ in 0..99 { outputs.push(Tensor::ones([64 << 20])); }"
    message = kernel.fail((declare if is_new else "") + loop, "OutOfMemory")
    assert "The cause is growth over steps" in message and "`outputs` held 7.50 GiB" in message
    kernel.run("" if is_new else ":del outputs")
    why = kernel.json(":why --json")
    assert (why["verdict"], why["allocated"]) == ("growth", 30 * 256 * MIB)
    assert "`outputs` held 7.50 GiB" in kernel.run(":why").shown()


@pytest.mark.parametrize(
    ("code", "kinds"),
    [
        ("let x = x.exp();\nlet x = x.tanh();\nlet x = x.sin();", ["shadowed"]),
        ("x.exp()\n.tanh()\n.sin()\n.cos();", ["chain"]),
        ("let mut x = x.exp();\nx = x.tanh();\nx = x.sin();", []),
    ],
)
def test_the_peak_tells_a_shadowed_let_from_a_chain(kernel, code, kinds):
    kernel.run(f":device sim p100\nlet x = Tensor::ones([1 << 26]);\n:reset_peak\n{{\n{code}\n}}")
    assert [finding["kind"] for finding in kernel.json(":peak --json")["findings"]] == kinds


def test_fit_and_advise_take_functions_and_blocks_and_leave_everything_alone(kernel):
    kernel.run(f":device cpu\nlet mine = Tensor::ones([3]);{JOB}")
    before = kernel.run(":device\n:allocator\n:vars\n:who").shown().split("is free")[1]
    largest = kernel.json(":fit job --card t4 --json")["max"]
    assert kernel.json(":fit --json --card t4 {\n  job(2 * n)\n}")["max"] == largest // 2
    advice = kernel.json(f":advise --card t4 --json job({largest + 1})")
    fixes = {fix["name"]: fix for fix in advice["fixes"]}
    assert not advice["baseline"]["fits"] and fixes["autocast"]["fits"]
    assert kernel.json(f":advise n = {largest + 1} --card t4 --json {{ job(n) }}") == advice
    assert "smaller argument" not in kernel.run(":advise { job(8) }").shown()
    assert "from outside the job" in kernel.fail(":fit { Tensor::ones([n, 3]) + &mine }", "Device")
    assert "invalid digit" in kernel.fail(':fit { format!("x{n}").parse::<u8>() }', "InvalidInput")
    assert kernel.run(":device\n:allocator\n:vars\n:who").shown().split("is free")[1] == before


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (":fit", "needs a job"),
        (":fit { 1 }", "uses `n`"),
        (":advise job", "needs the job's argument"),
        (":fit job --card t5", "Did you mean `t4`?"),
        (":fit { list.push(Tensor::ones([n])) }", "build its own model"),
        (":who lsit", "Did you mean `list`?"),
        (":timeline --all", "`:timeline [--since-mark]`"),
    ],
)
def test_a_misused_command_says_how_to_use_it(kernel, command, cause):
    kernel.run(f"let mut list: Vec<Tensor> = Vec::new();{JOB}")
    assert cause in kernel.fail(command, "InvalidInput")


def test_users_text_stays_text_in_every_report(kernel):
    name = '<img src=x onerror=alert(1)>]]>&\\"\\u{1}'
    kernel.run(f"""
        :device sim rtx3090
        #[derive(Module)]
        struct Named(std::collections::BTreeMap<String, nn::Linear>);
        impl Forward for Named {{
            fn compute(&self, x: &Tensor) -> Tensor {{ self.0["{name}"].forward(x) }}
        }}
        let named = Named([("{name}".into(), nn::Linear::new(8, 4096))].into());
        let kept = /* </title></svg><script> */ named.forward(&Tensor::ones([1 << 18, 8]));""")
    kernel.fail("named.forward(&Tensor::ones([5 << 18, 8]))", "OutOfMemory")
    for command in [":who named", ":why", ":peak", ":timeline", ":segments"]:
        html = kernel.run(command).shown("text/html")
        assert "&lt;" in html and not re.search("<img src=x|<script", html), command
    for command in [":timeline", ":segments"]:
        html = kernel.run(command).shown("text/html")
        drawing = ElementTree.fromstring(re.search("<svg.*</svg>", html, re.S)[0])
        tooltips = [title.text for title in drawing.findall(".//{*}title")]
        assert any("</title></svg><script>" in tooltip for tooltip in tooltips)
        ElementTree.fromstring(base64.b64decode(re.search('base64,([^"]*)', html)[1]))
    kernel.run(":del named kept")


def test_a_long_cell_shows_a_gauge_that_is_redrawn_and_then_goes(kernel):
    pause = "std::thread::sleep(std::time::Duration::from_millis(100))"
    kernel.run(":device sim rtx4090")
    cell = kernel.run(
        f"{{ let _all = Vec::from_iter((0..40).map(|_| {{ {pause}; Tensor::ones([1 << 26]) }})); }}"
    )
    [first] = cell.contents("display_data")
    updates = cell.contents("update_display_data")
    assert {update["transient"]["display_id"] for update in updates} == {
        first["transient"]["display_id"]
    }
    texts = [reading["data"]["text/plain"] for reading in [first, *updates]]
    assert "on sim rtx4090" in texts[0] and texts[0] != texts[1] and texts[-1] == ""
    assert not kernel.run(f"for _ in 0..30 {{ {pause} }}").contents("display_data")
