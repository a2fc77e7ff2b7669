"""The page of `--html` and `:report`, in Chromium."""

import json
import pickle
import random
import re

import pytest
from browser import launch, needs_chromium
from harness import PATIENCE, ROOT, oomph
from playwright.sync_api import expect, sync_playwright
from python_harness import simulate
from recorder import CALL, LINEAR, TORCH, Recorder, training, user
from synthetic_trace import long_run

pytestmark = needs_chromium
EXAMPLES = ROOT / "docs/examples"
RECORDINGS = sorted((ROOT.parent / "shared/recordings").glob("*.pickle"))
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def visit(browser):
    """Opens a file. In the end, no page may have had an error, or have asked for anything else."""
    problems = []
    pages = []

    def visit(file, **options):
        page = browser.new_page(**{"viewport": {"width": 1200, "height": 1000}} | options)
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.goto(file.as_uri())
        page.on("request", lambda request: problems.append(request.url))
        if options.get("java_script_enabled", True):
            drawn = page.locator(".moment h3:not(:empty)")
            expect(drawn).to_have_count(page.locator(".device").count())
        pages.append(page)
        return page

    yield visit
    for page in pages:
        page.close()
    assert not problems


@pytest.fixture
def explore(visit, tmp_path):
    """Opens the page that a command writes. Its answer in JSON is then `page.report`."""

    def explore(*sources, command="explain", **options):
        arguments = [
            source.save(tmp_path / f"run{number}.pickle")
            if isinstance(source, Recorder)
            else source
            for number, source in enumerate(sources, 1)
        ]
        done = oomph(command, *arguments, "--html", tmp_path / "page.html", "--json")
        assert done.returncode == 0, done.stderr
        page = visit(tmp_path / "page.html", **options)
        page.report = json.loads(done.stdout)
        return page

    return explore


def size(count):
    """As reports print a number of bytes."""
    for unit, name in [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")]:
        if count > unit:
            return f"{count / unit:.2f} {name}"
    return f"{count} bytes"


def leak():
    """Six steps that each keep 20 MiB from model.py:22, and then a failure."""
    run = training(6, keeps=99)
    run.fail(400, 10, LINEAR, CALL, user(21, "forward", "model.py"), CALL, user(7))
    return run


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def column(page, number):
    return page.locator(f".lines tbody td:nth-child({number})")


def rows(page):
    return page.locator(".lines tbody button")


def boxes(page):
    return page.locator(".boxes button")


def test_it_opens_with_the_cause_and_the_fix_and_marks_the_timeline(explore):
    page = explore(leak())
    answer = page.locator(".answer")
    expect(answer).to_contain_text("a request for 400.00 MiB")
    expect(answer).to_contain_text("What helps")
    expect(answer).to_be_in_viewport(ratio=1)
    assert answer.bounding_box()["y"] < page.locator(".plot").bounding_box()["y"]

    [device] = page.report["devices"]
    expect(page.locator(".plot .label")).to_contain_text(
        ["out of memory", f"peak {size(device['peak_allocated'])}"]
    )
    expect(page.locator(".plot .step-number")).to_have_text(list("123456"))
    expect(page.locator(".moment h3")).to_have_text(
        "At the failure, after step 6: 420.00 MiB in 8 tensors"
    )


def test_the_mouse_chooses_a_moment_and_zooms(explore):
    page = explore(leak())
    page.locator(".plot").scroll_into_view_if_needed()
    peak = page.locator(".plot .peak").bounding_box()
    x, y = peak["x"] + peak["width"] / 2, peak["y"] + 60
    page.mouse.move(x, y)
    expect(page.locator("#tooltip")).to_contain_text("932.00 MiB allocated")
    page.mouse.click(x, y)
    expect(page.locator(".moment h3")).to_have_text(
        "At the peak, in step 6: 932.00 MiB in 11 tensors"
    )
    expect(rows(page).first).to_have_text("model.py:21")

    title = page.locator(".plot .title")
    expect(title).to_contain_text("in 32 allocations")
    area = page.locator(".plot").bounding_box()
    page.mouse.move(area["x"] + area["width"] / 2, y)
    page.mouse.down()
    page.mouse.move(area["x"] + area["width"] - 1, y, steps=3)
    page.mouse.up()
    expect(title).to_contain_text("allocations 16 to 32")
    expect(page.locator(".plot .step-number")).to_have_text(list("3456"))
    button(page, "Show earlier times").click()
    expect(title).to_contain_text("allocations 7 to 24")
    button(page, "All").click()
    expect(title).to_contain_text("in 32 allocations")


def test_small_turns_of_the_wheel_add_up(explore):
    page = explore(leak())
    title = page.locator(".plot .title")
    page.locator(".plot").hover()
    page.keyboard.down("Control")
    for turn, count, expected in [(-600, 1, "allocations 1"), (8, 60, "in 32 allocations")]:
        for _ in range(count):
            page.mouse.wheel(0, turn)
        expect(title).to_contain_text(expected)


def test_a_validation_has_marks_and_is_no_part_of_a_training_step(visit, tmp_path):
    done = oomph(
        script=f""":device sim t4
        let model = nn::Linear::new(256, 256);
        let mut optimizer = optim::Adam::new(model.parameters(), 1e-3);
        let mut kept: Vec<Tensor> = Vec::new();
        let train = |x: &Tensor| model.forward(x).sum().backward(); for _ in 0..2 {{
            for _ in 0..3 {{ train(&Tensor::ones([64, 256])); optimizer.step(); }}
            for _ in 0..8 {{ kept.push(model.forward(&Tensor::ones([64, 256])).relu()); }}
        }}
        :report {tmp_path}/page.html"""
    )
    assert done.returncode == 0, done.stdout + done.stderr
    page = visit(tmp_path / "page.html")
    page.locator(".plot").press("Home")
    for expected in ["in step 1", "in step 2", "in step 3", "after step 3", "after step 3"]:
        page.locator(".plot").press("PageDown")
        expect(page.locator(".moment h3")).to_contain_text(expected)


def test_the_keyboard_reaches_and_works_everything(explore):
    page = explore(leak())
    heading = page.locator(".moment h3")
    while not page.evaluate("document.activeElement.matches('.plot')"):
        page.keyboard.press("Tab")
    for key, expected in [
        ("Home", "After 0 allocations, in step 1: 0 bytes in 0 tensors"),
        ("ArrowRight", "After 1 allocation, in step 1: 100.00 MiB in 1 tensor"),
        ("PageDown", "After 7 allocations, in step 1: 520.00 MiB in 5 tensors"),
        ("End", "At the end: 420.00 MiB in 8 tensors"),
    ]:
        page.keyboard.press(key)
        expect(heading).to_have_text(expected)
    page.keyboard.press("+")
    expect(page.locator(".plot .title")).to_contain_text("allocations 17 to 32")

    # Each group of many buttons is one stop for Tab.
    stops = []
    while not page.evaluate("document.activeElement.matches('.bars *')"):
        page.keyboard.press("Tab")
        stops.append(page.evaluate("document.activeElement.closest('.boxes, tbody')?.nodeName"))
    assert [stop for stop in stops if stop] == ["DIV", "TBODY"]
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page.locator(".blocks")).to_contain_text("A segment of 100.00 MiB, filled by 1 tensor.")

    boxes(page).first.focus()
    for key in ["ArrowDown", "ArrowRight", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator(".choice")).to_contain_text("train.py:7 holds 120.00 MiB at this moment")
    expect(page.locator(".boxes :focus")).to_contain_text("train.py:7")
    page.keyboard.press("Escape")
    expect(page.locator(".choice")).to_be_hidden()


def test_fingers_choose_and_pinch_on_a_phone(explore):
    page = explore(leak(), **PHONE)
    plot = page.locator(".plot")
    plot.tap(position={"x": 200, "y": 150})
    expect(page.locator(".moment h3")).to_contain_text("After 15 allocations, in step 3")

    y = plot.bounding_box()["y"] + 150
    device = page.context.new_cdp_session(page)
    for kind, spread in [("touchStart", 30), ("touchMove", 45), ("touchMove", 60)]:
        fingers = [{"x": 220 + side * spread, "y": y, "id": side + 1} for side in [-1, 1]]
        device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    # Fingers that lift while they move can start a fling, and the next tap only stops that.
    page.wait_for_timeout(300)
    device.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    title = page.locator(".plot .title")
    expect(title).to_contain_text(" to ")
    first, last = map(int, re.findall(r"\d+", title.text_content()))
    assert 14 <= last - first <= 18 and first < 15 < last

    rows(page).first.tap()
    expect(page.locator(".plot .chosen").first).to_be_in_viewport()


def test_the_flame_graph_goes_by_call_stack_or_by_module(explore):
    run = Recorder()
    einops = (TORCH.replace("torch", "einops") + "_backends.py", 291, "einsum")
    block = (user(30, "forward", "blocks.py"), CALL, user(7))
    run.alloc(300, LINEAR, CALL, *block)
    run.alloc(100, einops, *block)
    page = explore(run)
    whole = [
        "all tensors · 400.00 MiB",
        "train.py:7 · 400.00 MiB",
        "blocks.py:30 forward · 400.00 MiB",
    ]
    expect(boxes(page)).to_contain_text([*whole, "_backends.py:291 einsum · 100.00 MiB"])
    assert boxes(page).nth(3).bounding_box()["width"] == pytest.approx(
        0.75 * boxes(page).first.bounding_box()["width"], abs=1
    )
    expect(page.locator(".boxes")).not_to_contain_text("_call_impl")
    page.get_by_label("PyTorch's own frames").check()
    expect(page.locator(".boxes")).to_contain_text("module.py:1786 _call_impl")

    button(page, "By module").click()
    expect(boxes(page)).to_have_text([whole[0], "blocks · 400.00 MiB", "linear · 300.00 MiB"])
    boxes(page).last.click()
    expect(page.locator(".choice")).to_contain_text("linear holds 300.00 MiB")
    assert boxes(page).last.bounding_box()["width"] == boxes(page).first.bounding_box()["width"]


def test_the_table_searches_sorts_and_leaves_small_rows_for_later(explore):
    run = Recorder()
    run.alloc(5000, user(10))
    for _ in range(3):
        run.alloc(300, user(9, "load"))
    run.alloc(2, user(100))
    page = explore(run)
    ten, nine, hundred = (f"/home/me/train.py:{line}" for line in [10, 9, 100])
    expect(rows(page)).to_have_text([ten, nine])
    expect(page.locator(".lines .hint").last).to_contain_text("Not shown: 2.00 MiB in 1 row.")
    page.locator(".lines").get_by_text("Show more").click()
    expect(column(page, 1)).to_have_text(["4.88 GiB", "900.00 MiB", "2.00 MiB"])

    for title, order in [
        ("tensors", [nine, ten, hundred]),
        ("made at", [nine, ten, hundred]),
        ("made at", [hundred, ten, nine]),
    ]:
        page.locator(".lines th button", has_text=title).click()
        expect(rows(page)).to_have_text(order)
    page.get_by_role("searchbox").fill("LOAD train")
    expect(rows(page)).to_have_text([nine])


def stairs(path):
    """The heights of a path's stairs, from left to right."""
    *tops, floor = map(float, re.findall(r"V([\d.]+)", path.get_attribute("d")))
    return [floor - top for top in tops]


def test_a_chosen_line_is_shown_over_time_and_in_the_segments(explore):
    page = explore(leak())
    row = page.locator(".lines tbody tr", has_text="model.py:22")
    row.click()
    expect(page.locator(".choice")).to_contain_text(
        "holds 120.00 MiB at this moment, and 120.00 MiB at most"
    )
    expect(page.locator(".plot")).to_be_in_viewport()
    for path in [page.locator(".plot .chosen").last, row.locator("path")]:
        heights = stairs(path)
        assert heights == sorted(heights)
        assert {round(6 * height / heights[-1], 1) for height in heights} == set(range(7))
    expect(page.locator(".bars button[style*=chosen]")).to_have_count(6)
    button(page, "Clear").click()
    expect(page.locator(".plot .chosen")).to_have_count(0)


def test_each_gpu_has_a_heading_and_all_of_its_segments(explore, tmp_path):
    many = Recorder()
    for _ in range(1600):
        many.alloc(2, user(5))
    first, second = many.snapshot(), leak().snapshot()
    segments = first["segments"] + [segment | {"device": 1} for segment in second["segments"]]
    both = {"segments": segments, "device_traces": first["device_traces"] + second["device_traces"]}
    (tmp_path / "both").write_bytes(pickle.dumps(both))
    page = explore(tmp_path / "both")

    # The one that failed comes first.
    expect(page.locator(".device h2")).to_have_text(["GPU 1", "GPU 0"])
    failed, other = page.locator(".device").all()
    expect(failed.locator(".bars button")).to_have_count(8)
    expect(other.locator(".words")).to_contain_text("tensors peaked at 3.12 GiB")
    other.locator(".segments").get_by_text("Show more").click()
    expect(other.locator(".bars button")).to_have_count(1600)
    page.set_viewport_size({"width": 390, "height": 844})
    other.locator(".bars button").first.click()
    expect(other.locator(".blocks table")).to_be_in_viewport()


def test_two_snapshots_stand_side_by_side_on_one_scale(explore):
    page = explore(training(6, keeps=99), training(6))
    expect(page.locator(".answer")).to_contain_text("tensors hold 120.00 MiB less at the end")
    expect(page.locator(".device h2")).to_have_text(
        ["GPU 0 in run1.pickle", "GPU 0 in run2.pickle"]
    )
    left, right = (plot.bounding_box() for plot in page.locator(".plot").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]
    first, second = (
        plot.locator(".grid").last.get_attribute("y1") for plot in page.locator(".plot").all()
    )
    assert first == second
    page.locator(".lines tbody tr", has_text="model.py:22").first.click()
    expect(page.locator(".choice")).to_contain_text(["120.00 MiB at most", "20.00 MiB at most"])


def assert_agrees_with_report(page):
    """The page adds up the blocks by itself, and has to get the figures of the diagnosis."""
    for device in page.report["devices"]:
        heading = page.get_by_role("heading", name=f"GPU {device['device']}", exact=True)
        assert_shows_device(page.locator(".device", has=heading), device)


def assert_shows_device(section, device):
    heading = section.locator(".moment h3")
    landmarks = {"End": device["allocated_at_dump"]}
    if device["allocations"]:
        landmarks["Peak"] = device["peak_allocated"]
    if device["failure"]:
        landmarks["Failure"] = device["failure"]["allocated"]
    for name, allocated in landmarks.items():
        if device["allocations"]:
            button(section, name).click()
            expect(heading).to_contain_text(f"At the {name.lower()}")
        expect(heading).to_contain_text(f": {size(allocated)} in")
        if name == ("Failure" if device["failure"] else "End"):
            layout = device["layout"]
            figures = section.locator(".figures")
            expect(figures).to_contain_text(f"{size(layout['reserved_bytes'])} is reserved")
            expect(figures).to_contain_text(f"gap is {size(layout['largest_free_block'])}")
            expect(figures).to_contain_text(f" in {layout['segments']:,} segment")


@pytest.mark.parametrize("name", ["leak", "fixed", "fragmented"])
def test_its_figures_are_those_of_the_report(explore, name):
    assert_agrees_with_report(explore(EXAMPLES / f"{name}.pickle"))


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.stem)
def test_its_figures_are_those_of_the_report_for_real_gpus(explore, recording):
    assert_agrees_with_report(explore(recording))


def test_expandable_segments_are_followed_through_time(visit, tmp_path):
    done = oomph(
        script=f""":device sim t4
        :allocator expandable_segments:True
        let mut all: Vec<_> = (0..3).map(|_| Some(Tensor::zeros([100 << 18]))).collect();
        all[1] = None;
        :empty_cache
        let small = Tensor::zeros([1]);
        :report {tmp_path}/page.html"""
    )
    assert done.returncode == 0, done.stdout + done.stderr
    page = visit(tmp_path / "page.html")
    expect(page.locator(".figures")).to_contain_text("300.00 MiB is reserved in 1 segment,")
    page.locator(".plot").press("End")
    page.locator(".plot").press("ArrowLeft")
    expect(page.locator(".moment h3")).to_contain_text("After 4 allocations")
    expect(page.locator(".figures")).to_contain_text("202.00 MiB is reserved in 3 segments,")


def test_a_cell_has_a_page_with_its_variables_modules_and_lines(visit, tmp_path):
    done = oomph(
        script=f""":device sim gtx1080
        let model = nn::sequential![nn::Linear::new(784, 4096), nn::ReLU];
        let mut losses: Vec<Tensor> = Vec::new();
        for _ in 0..100 {{ losses.push(model.forward(&Tensor::randn([8192, 784])).mean()); }}
        :report {tmp_path}/page.html
        :report {tmp_path}/nowhere/page.html"""
    )
    assert "Open it in a browser" in done.stdout and "nowhere/page.html: No such" in done.stderr
    page = visit(tmp_path / "page.html")
    expect(page.locator(".answer")).to_contain_text("losses held")
    expect(page.locator(".answer")).not_to_contain_text("torch.")
    expect(column(page, 2).first).to_contain_text("losses.push(model.forward(")
    button(page, "By module").click()
    expect(boxes(page).nth(1)).to_contain_text("Sequential")


def test_an_exported_model_has_a_page_that_shows_how_far_it_is_over(explore):
    page = explore(EXAMPLES / "model.pt2", "--card", "t4", "--batch", "512", command="fit")
    expect(page.locator(".answer")).to_contain_text("does not fit on t4")
    expect(page.locator(".answer")).to_contain_text("what to add")
    expect(page.locator(".plot .label")).to_have_text(
        [f"room {size(page.report['available'])}", f"peak {size(page.report['peak_allocated'])}"]
    )
    button(page, "By module").click()
    expect(boxes(page).nth(1)).to_contain_text("Classifier")
    expect(page.get_by_label(re.compile(r"^Classifier\.blocks\.\*\s"))).to_be_visible()
    page.get_by_label("Each layer apart").check()
    expect(page.get_by_label(re.compile(r"^Classifier\.blocks\.\d\s"))).to_have_count(3)


def test_a_python_program_has_a_page_with_its_source_lines(visit, tmp_path):
    simulate(EXAMPLES / "train.py", "--html", tmp_path / "page.html", cwd=tmp_path)
    page = visit(tmp_path / "page.html")
    expect(page.locator(".answer")).to_contain_text("losses.append(loss.item())")
    expect(column(page, 2).first).to_contain_text("model(")
    expect(page.locator(".words").last).to_contain_text("simulat")


def test_a_message_has_a_page_of_words(explore):
    page = explore(EXAMPLES / "error.txt")
    expect(page.locator(".answer")).to_contain_text("expandable_segments:True")
    expect(page.locator(".device")).to_have_count(0)


SMALLEST_TEXT = """() => {
    const sizes = [...document.querySelectorAll('main *')]
        .filter(node => node.checkVisibility() && node.childElementCount == 0 && node.textContent)
        .map(node => parseFloat(getComputedStyle(node).fontSize) * (node.getScreenCTM?.().a ?? 1));
    return Math.min(...sizes);
}"""


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        ("explain", ["error.txt"]),
        ("explain", ["fragmented.pickle"]),
        ("explain", ["leak.pickle", "fixed.pickle"]),
        ("fit", ["model.pt2", "--card=t4"]),
    ],
)
def test_it_fits_a_phone_with_labels_that_can_be_read(explore, command, arguments):
    arguments = [word if word.startswith("-") else EXAMPLES / word for word in arguments]
    page = explore(*arguments, command=command, **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate(SMALLEST_TEXT) >= 12
    for plot in page.locator(".plot").all():
        area = plot.bounding_box()
        for label in plot.locator("text").all():
            box = label.bounding_box()
            assert area["x"] <= box["x"] + 2 and box["x"] + box["width"] <= 390


def test_it_follows_the_theme_and_switches(explore):
    def colours():
        paper = page.locator("body").evaluate("node => getComputedStyle(node).backgroundColor")
        ink = page.locator(".plot text").first.evaluate("node => getComputedStyle(node).fill")
        return [int(re.search(r"\d+", colour)[0]) for colour in [paper, ink]]

    page = explore(leak(), color_scheme="dark")
    paper, ink = colours()
    assert paper < 40 and ink > 150
    button(page, "Switch theme").click()
    paper, ink = colours()
    assert paper > 240 and ink < 100


def test_users_text_stays_text(explore, tmp_path):
    markup = '"></script><img src=x onerror="window.ran=1"><!--'
    run = training(4, 99)
    run.alloc(900, user(1, markup + "\x1b[2J", markup.replace("/", "|") + ".py"))
    page = explore(run.save(tmp_path / "<img onerror=x>.pickle"), run)
    assert page.title() == "GPU memory in <img onerror=x>.pickle and run2.pickle"
    expect(page.locator(".lines").first).to_contain_text(markup)
    boxes(page).nth(1).hover()
    expect(page.locator("#tooltip")).to_contain_text(markup)
    boxes(page).nth(1).click()
    page.locator(".bars button").first.click()
    expect(page.locator(".choice").first).to_contain_text(markup)
    expect(page.locator(".blocks").first).to_contain_text("onerror")
    assert page.locator("img").count() == 0 and page.evaluate("window.ran") is None


def test_without_scripts_it_has_the_answer_and_a_still_timeline(explore):
    page = explore(leak(), java_script_enabled=False)
    assert "What helps" in page.locator(".answer").inner_text()
    assert page.locator(".device svg").is_visible()


def test_a_million_events_weigh_under_10_mb(explore, tmp_path):
    (tmp_path / "long").write_bytes(pickle.dumps(long_run(1_000_000, random.Random(0))))
    page = explore(tmp_path / "long")
    assert (tmp_path / "page.html").stat().st_size < 10_000_000
    assert page.report["devices"][0]["allocations"] > 450_000
    assert_agrees_with_report(page)
