"""What happens to code, variables and types from one cell to the next."""

import math
import re

import pytest
from harness import ROOT, RUST_SRC, running_kernel

FIRST_CELL = re.search(r"```rust\n(.*?)```", (ROOT / "docs/cells.md").read_text(), re.S)[1]


@pytest.mark.parametrize("hide_rust_src", [False, True])
def test_the_first_cell_runs_as_written(tmp_path, hide_rust_src):
    if not hide_rust_src and not RUST_SRC.exists():
        pytest.skip("rust-src is not installed")
    (tmp_path / "core/src").mkdir(parents=True)
    env = {"RUST_SRC_PATH": str(tmp_path)} if hide_rust_src else {}
    with running_kernel(**env) as kernel:
        cell = kernel.run(FIRST_CELL)
        first_loss, second_loss = map(float, cell.stream().split())
        assert second_loss < first_loss
        # An untrained model guesses evenly among ten classes.
        assert math.isclose(first_loss, math.log(10), abs_tol=0.3)
        assert cell.shown().startswith("tensor(")
        later = kernel.run("opt.zero_grad(); (kept.len(), w.grad().is_some())")
        assert later.shown() == "(2, true)"


@pytest.mark.parametrize(
    ("failing", "kind"),
    [
        ("let a = Tensor::zeros([1 << 45]);", "OutOfMemory"),
        ('panic!("on purpose");', "Panic"),
        ("a.matmul(&Tensor::ones([5, 5]));", "InvalidShape"),
        ("Tensor::zeros([usize::MAX, 2]);", "InvalidShape"),
        ('"x".parse::<u8>()?;', "Error"),
    ],
)
def test_a_failure_keeps_variables_and_frees_temporaries(kernel, failing, kind):
    kernel.run("let a = Tensor::ones([4]); let mut log = vec![1];")
    before = kernel.run("memory_allocated()").shown()
    kernel.fail(f"log.push(2); {{ let temporary = Tensor::ones([999]);\n{failing} }}", kind)
    after = kernel.run("(memory_allocated(), a.sum().item(), &log)").shown()
    assert after == f"({before}, 4.0, [1, 2])"


def variables(kernel):
    """The names of the variables."""
    rows = kernel.run(":vars").shown().splitlines()
    return {row.split()[0] for row in rows if re.match(r"\s*(r#)?\w+  ", row)} - {"variable"}


def start_afresh(kernel):
    if names := variables(kernel):
        kernel.run(f":del {' '.join(names)}")


# The compiler must not see that it never returns.
STOP = "assert!(std::hint::black_box(false));"


@pytest.mark.parametrize(
    ("failing", "kind"),
    [
        ('panic!("on purpose");', "Panic"),
        ("let b = a.view([7]);", "InvalidShape"),
        ('let b: u8 = "x".parse()?;', "Error"),
        ('let Some(b) = log.get(9).copied() else { return Err("none".into()) };', "Error"),
    ],
)
def test_a_failure_keeps_the_variables_of_finished_statements(kernel, failing, kind):
    start_afresh(kernel)
    cell = f"let a = Tensor::ones([2]); let mut log = vec![1]; log.push(2);\n{failing}\nlet c = 1;"
    message = kernel.fail(cell, kind)
    assert "Lost" not in message and "Dropped" not in message
    assert variables(kernel) == {"a", "log"}
    assert kernel.run("log.push(3); (a.numel(), &log)").shown() == "(2, [1, 2, 3])"


@pytest.mark.parametrize(
    ("cell", "values"),
    [
        # Patterns.
        (
            "let (a, [mut b, _]) = (1, [2, 3]); let Some(r#type) = Some('c') else { panic!() };"
            "for _ in 0.. { b += 1; STOP }",
            {"a": "1", "b": "3", "r#type": "'c'"},
        ),
        # Shadowing before, by and after the failing statement.
        (
            'let a = 1; let a = "one"; let b = 2; let c = 3; let b = { STOP 2.0 }; let c = "c";',
            {"a": '"one"', "b": "2", "c": "3"},
        ),
        # Moves before and after it.
        (
            'let a = vec![1]; let b = a; let c = vec![2]; c.len(); STOP drop(c); println!("c");',
            {"b": "[1]", "c": "[2]"},
        ),
        ("let a = (vec![1], vec![2]); STOP let b = a.0;", {"a": "([1], [2])"}),
        # Variables that are moved and assigned again.
        (
            "let (mut a, mut b) = (Tensor::ones([]), Tensor::ones([]));"
            "for i in 0.. { (a, b) = (a + 1, b * 2.0); if i == 2 { STOP } }",
            {"a.item()": "4.0", "b.item()": "8.0"},
        ),
        (
            'let mut a = String::new(); for _ in 0..2 { a = a + "x"; } STOP a = a + "y";',
            {"a": '"xx"'},
        ),
        (
            "let a = Tensor::ones([]); let a = a + 1; let a = a * { STOP 2.0 };",
            {"a.item()": "2.0"},
        ),
        ("let mut a = vec![1]; let b = a; a = vec![2]; STOP", {"a": "[2]", "b": "[1]"}),
        ("let a: u8; let b; if true { a = 1 } else { a = 2 } STOP b = 2;", {"a": "1"}),
        # Variables that cannot last.
        (
            "let a = vec![1]; let b = &a[0]; let c = |x: i32| x + b; let d = c(1); STOP c(2);",
            {"a": "[1]", "d": "2"},
        ),
        ("let a = 1; let b = &vec![a]; let c = b.len(); STOP", {"a": "1", "c": "1"}),
        (
            'let a = String::from(" x"); let a = a.trim(); let b = 1; let a = a.len(); STOP',
            {"a": "1", "b": "1"},
        ),
        (
            "let a = std::cell::RefCell::new(1); let b = a.borrow(); let c = *b; STOP",
            {"a.borrow()": "1", "c": "1"},
        ),
        # Borrows of borrows.
        (
            "let mut a = vec![1]; let r = &mut a; let s = &mut r[0]; *s += 1; let b = 3; STOP",
            {"a": "[2]", "b": "3"},
        ),
        (
            "let mut a = vec![1, 2]; let (l, r) = a.split_at_mut(1); let s = &mut l[0];"
            "let b = 3; *s += r[0]; STOP",
            {"a": "[3, 2]", "b": "3"},
        ),
        # Statements that no closure can hold.
        ("let mut a = vec![1]; let r = &a[0]; a.push(*r); STOP", {"a": "[1, 1]"}),
        ("let a = vec![1]; let r = &a; let b = (r.len(), a); STOP", {"b": "(1, [1])"}),
        ("let mut a = 1; let r = &mut a; let b = { *r += 1; a }; STOP", {"a": "2", "b": "2"}),
        # Statements that are turned on or off.
        (
            "let a = 1; #[cfg(any())] let a = 2; #[cfg(all())] let b = 3;"
            "#[cfg(all())] #[cfg(any())] let c = missing; STOP",
            {"a": "1", "b": "3"},
        ),
    ],
)
def test_a_failure_leaves_each_variable_as_it_was_at_that_moment(kernel, cell, values):
    start_afresh(kernel)
    kernel.fail(cell.replace("STOP", STOP), "Panic")
    assert variables(kernel) == {expression.split(".")[0] for expression in values}
    shown = kernel.run(f"(&{', &'.join(values)}, ())").shown()
    assert shown == f"({', '.join(values.values())}, ())"


def test_a_failure_costs_only_what_the_failing_statement_has_moved(kernel):
    start_afresh(kernel)
    kernel.run("let old = vec![1]; let eaten = vec![2usize]; let replaced = 3;")
    cell = f"""let own = vec![old.len()]; let replaced = "new"; let stays = 4;
        for _ in [own, eaten] {{ {STOP} }} drop(old);"""
    assert kernel.fail(cell, "Panic").endswith("had moved it: `own`, `eaten`.")
    assert kernel.run("(&old, replaced, stays)").shown() == '([1], "new", 4)'
    assert "had moved it" in kernel.fail("own", "CompileError")


@pytest.mark.parametrize("failing", ["let b = &vec![a[9]];", "let r = &a[0]; a.insert(9, *r);"])
def test_a_failure_that_cannot_be_caught_does_not_blame_memory(kernel, failing):
    message = kernel.fail(f"let mut a = vec![1]; {failing}", "Panic")
    reason = "Dropped, because the failing statement could not be run apart from the others: `a`"
    assert reason in message and "to free" not in message


def test_a_statement_can_have_a_cfg_attribute(kernel):
    start_afresh(kernel)
    kernel.run("#[cfg(any())] let never = 3;")
    kernel.run('#[cfg(unix)] let os = "unix"; #[cfg(not(unix))] let os = 0;')
    kernel.run("#[cfg(any())] let os = 1; #[cfg(any())] drop(os); #[cfg(any())] let late;")
    assert variables(kernel) == {"os"}
    assert kernel.run("#[cfg(all())]\nos").shown() == '"unix"'
    assert kernel.run("#[cfg(any())] os").contents("execute_result") == []
    assert "cfg(a, b)" in kernel.fail("#[cfg(a, b)] let wrong = 1;", "CompileError")


@pytest.mark.parametrize(
    ("cell", "has_note"),
    [
        ("fn job() -> usize { earlier.len() }", True),
        ('struct Job; impl Job { fn run() { println!("{earlier:?}") } }', True),
        ("let fresh = 1; fn job() -> u8 { fresh }", True),
        ("fn job() -> u8 { nowhere }", False),
        ("too_soon + 1; let too_soon = 1;", False),
    ],
)
def test_a_function_that_names_a_variable_is_told_why_it_cannot(kernel, cell, has_note):
    kernel.run("let earlier = vec![1];")
    message = kernel.fail(cell, "CompileError")
    assert "cannot find value" in message
    assert ("A `fn` cannot see the cells' variables" in message) == has_note


@pytest.mark.parametrize(
    "failing", ["Tensor::ones([1 << 45]);", "catch(|| Tensor::ones([1 << 45]))?;"]
)
def test_running_out_of_memory_frees_the_new_variables_and_names_them_all(kernel, failing):
    start_afresh(kernel)
    before = kernel.run("let model = Tensor::ones([1]); memory_allocated()").shown()
    cell = f"let model = Tensor::ones([999]); let (x, n) = (model.exp(), 1); {failing} let y = 1;"
    *_, dropped, reverted = kernel.fail(cell, "OutOfMemory").splitlines()
    assert dropped == "Dropped, to free what this cell had made: `model`, `x`, `n`."
    assert reverted == "Back at the value from before this cell: `model`."
    assert kernel.run("(model.numel(), memory_allocated())").shown() == f"(1, {before})"
    assert "`x` was dropped" in kernel.fail("x", "CompileError")


@pytest.mark.parametrize(
    ("cell", "shown"),
    [
        ("macro_rules! bind { ($x:ident) => { let $x = 2; } } let a = 1; bind!(a); a", "2"),
        (
            'macro_rules! grow { ($x:ident) => { $x = $x + "x" } }'
            "let mut a = String::new(); for _ in 0..2 { grow!(a); }",
            None,
        ),
        ("let mut a = vec![1]; let b = &a[0]; let c = *b; a.push(c); &a", "[1, 1]"),
        ("let mut a; if false { a = 1; } a = 2; a", "2"),
        ("let mut a = (vec![1], 2); a.0 = [a.0, vec![3]].concat(); &a", "([1, 3], 2)"),
    ],
)
def test_catching_failures_changes_nothing_in_a_cell_that_succeeds(kernel, cell, shown):
    start_afresh(kernel)
    assert kernel.run(cell).shown() == (shown or "")
    assert "a" in variables(kernel)


def test_a_tensor_that_is_moved_into_its_successor_is_freed_at_once(kernel):
    cell = """let before = memory_allocated(); let x = Tensor::ones([256]);
        let x = x + 1; let mut x = x + 1; x = x + 1; memory_allocated() - before"""
    assert kernel.run(cell).shown() == "1024"


def test_errors_name_the_cell_and_line_of_an_earlier_function(kernel):
    defined = kernel.run(
        "// A comment.\nfn grow(n: usize) -> Tensor {\n    Tensor::ones([n, n])\n}"
    )
    kernel.run("fn a_name_that_sorts_first() {\n}")
    message = kernel.fail("grow(1 << 22)", "OutOfMemory")
    assert f"[4194304, 4194304], at cell {defined.reply['execution_count']}, line 3" in message


def test_compile_errors_and_panics_name_the_cells_own_line(kernel):
    count = kernel.run("").reply["execution_count"] + 1
    message = kernel.fail(':mark\nlet fine = 1;\nlet wrong: u8 = "text";', "CompileError")
    assert f"cell {count}, line 3" in message and '3 | let wrong: u8 = "text";' in message
    assert "oomph::cell" not in message and "lib.rs" not in message
    assert "expected `u8`" in message and "Expected type" in kernel.run(":explain").shown()
    assert f"cell {count + 2}, line 2" in kernel.fail("1;\nf(]", "CompileError")
    assert f"cell {count + 3}, line 2" in kernel.fail("\nNone::<u8>.unwrap()", "Panic")


def test_moving_a_variable_follows_rusts_rules(kernel):
    kernel.run("let first = Tensor::ones([2]); let mut sum = Tensor::ones([2]);")
    kernel.fail('panic!("before the move");\nlet second = first;', "Panic")
    kernel.run("let second = first; sum = sum + &second; let used = second.exp(); drop(used);")
    assert kernel.run("sum.sum().item()").shown() == "4.0"
    assert "`first` was moved" in kernel.fail("first", "CompileError")
    assert "`second`" in kernel.fail("vec![second][0].view([7]);", "InvalidShape")
    assert kernel.run("let sum = sum + 1; sum.sum().item()").shown() == "6.0"


def test_a_variable_that_cannot_last_says_why(kernel):
    cell = (
        "let t = Tensor::ones([2]); let shape = t.shape(); let evens = (0..2).map(|x| 2 * x);"
        "evens.clone().sum::<i32>() + 2"
    )
    assert kernel.run(cell).shown() == "4"
    assert "borrows" in kernel.fail("shape", "CompileError")
    assert "boxed" in kernel.fail("evens", "CompileError")
    kernel.run('let (r#type, text) = (t.numel(), "kept")')
    assert kernel.run('format!("{text} {}", r#type)').shown() == '"kept 2"'


def test_redefining_a_type_drops_its_values_and_an_impl_can_be_run_again(kernel):
    definition = "struct Inner(u8); struct Outer(Inner); impl Outer { fn get(&self) -> u8 { 1 } }"
    kernel.run(f"{definition} let outer = Outer(Inner(5));")
    kernel.run(definition)
    kernel.run("impl Outer { fn get(&self) -> u8 { self.0.0 } }")
    assert kernel.run("outer.get()").shown() == "5"
    assert "`outer`" in kernel.run("struct Inner(u8, f64);").stream("stderr")
    assert "redefined" in kernel.fail("outer", "CompileError")


def test_a_final_expression_takes_its_best_form(kernel):
    assert "<table>" in kernel.run("memory_summary()").shown("text/html")
    assert kernel.run("struct Plain; Plain").shown().startswith("<Plain, which")
    assert kernel.run("if true { }").contents("execute_result") == []
    own = r"""struct Bold; impl Bold { fn evcxr_display(&self) {
        println!("EVCXR_BEGIN_CONTENT text/html\n<b>!</b>\nEVCXR_END_CONTENT") } } Bold"""
    assert kernel.run(own).shown("text/html") == "<b>!</b>"
    raw = r'std::io::Write::write_all(&mut std::io::stdout(), b"a\xffb")?;'
    assert kernel.run(raw).stream() == "a\ufffdb"


def test_a_crash_names_what_is_lost_and_keeps_the_rest(kernel):
    kernel.run(":device sim t4\nfn still_here() -> u8 { 1 }\nlet gone = 1;")
    assert "`gone`" in kernel.fail("std::process::abort();", "Crash")
    assert kernel.run("(still_here(), Device::current())").shown() == "(1, Device(sim t4))"
    endless = "fn deep(n: u64) -> u64 { std::hint::black_box(deep(n + 1)) + 1 } deep(0)"
    assert "overflows the stack" in kernel.fail(endless, "Crash")
    kernel.run(":device cpu")


def test_loops_are_optimised(kernel):
    """The loop ends only if the compiler has worked out its result."""
    loop = "(0..1u64 << 60).fold(0u64, |n, _| n.wrapping_add(2)) >> 60"
    assert kernel.run(loop).shown() == "2"


def test_a_cell_may_name_the_runtime_as_an_extern_crate(kernel):
    assert kernel.run("extern crate oomph as same; same::units::MIB").shown() == "1048576"


def test_a_dependency_can_be_added_without_losing_variables(kernel, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "Cargo.toml").write_text('[package]\nname = "extra"\nedition = "2024"\n')
    (tmp_path / "src/lib.rs").write_text("pub fn answer() -> u8 { 42 }")
    kernel.run("struct Own(Tensor); let own = Own(Tensor::ones([2]));")
    cell = kernel.run(f':dep extra = {{ path = "{tmp_path}" }}\n(extra::answer(), own.0.numel())')
    assert cell.shown() == "(42, 2)"
    kernel.run(":clear")
    kernel.fail("Own(Tensor::ones([1]))", "CompileError")
    assert kernel.run("Tensor::ones([3]).numel()").shown() == "3"


@pytest.mark.parametrize(
    "cell",
    [
        "let a = vec![String::new()]; let b: Vec<_> = a.iter().map(|s| s.trim()).collect();",
        "let a = vec![1]; let b: Box<dyn Iterator<Item = &i32>> = Box::new(a.iter());",
        "let a = std::cell::RefCell::new(1); let b = a.borrow();",
        "let a = std::sync::Mutex::new(1); let b = a.lock().unwrap();",
        "let mut a = vec![1]; let b = a.drain(..);",
    ],
)
def test_only_the_variable_that_borrows_ends_with_its_cell(kernel, cell):
    kernel.run(f'let before = vec!["static"]; {cell} let after = "static";')
    kernel.run("(&a, before[0], after)")
    assert "borrows" in kernel.fail("b", "CompileError")


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("let r; { let short = 1; r = &short; } let kept = *r;", "does not live long enough"),
        ("let t = Tensor::ones([2]); t.no_such()", "no method named `no_such`"),
        ("let a = vec![1]; let b = a; let c = a;", "value moved here"),
        ("None::<u8>?;", "`?` operator"),
        ("if true { return Ok(()); }", "cannot `return`"),
    ],
)
def test_a_cells_own_compile_error_shows_no_generated_code(kernel, cell, cause):
    message = kernel.fail(cell, "CompileError")
    assert cause in message and "oomph::cell" not in message and "/*oomph" not in message


def test_a_tensor_that_is_assigned_again_survives_a_failure(kernel):
    kernel.run("let mut total = Tensor::ones([1]);")
    message = kernel.fail("total = total * 2.0;\n&total + Tensor::ones([1 << 45])", "OutOfMemory")
    assert "line 2" in message
    assert "line 1" in kernel.fail("total.expand([2]) + total.expand([3])", "InvalidShape")
    assert kernel.run("total.item()").shown() == "1.0"
    kernel.fail("for i in 0.. { total = total + 1; assert!(i < 2); }", "Panic")
    assert kernel.run("total.item()").shown() == "4.0"


def test_macros_work_from_any_item_and_can_make_items(kernel):
    kernel.run("#![allow(unused)]\nmacro_rules! square { ($x:expr) => { $x * $x } }")
    kernel.run("macro_rules! make { ($name:ident) => { fn $name() -> i32 { square!(3) } } }")
    kernel.run(" ".join(f"make!(nine_{i});" for i in range(12)))
    kernel.run("thread_local! { static TWO: i32 = 2; }")
    assert kernel.run("TWO.with(|two| *two)").shown() == "2"
    assert kernel.run("nine_0() + nine_11() + square!(2)").shown() == "22"


def test_old_code_stays_unless_it_blocks_a_new_definition(kernel):
    kernel.run("struct Net(u8); fn net() -> Net { Net(1) } let kept_net = net();")
    kernel.run("impl Net { fn one() -> u8 { 1 } fn own(&self) -> u8 { self.0 } }")
    same_layout = "/// Documented.\n#[derive(Debug)]\nstruct Net(u8);"
    assert kernel.run(f"{same_layout} kept_net").shown() == "Net(1)"

    notice = kernel.run("struct Net { size: u8 }").stream("stderr")
    assert "`fn net`" in notice and "`Net::own`" in notice and "`Net::one`" not in notice
    kernel.run("impl Default for Net { fn default() -> Self { Net { size: 7 } } }")
    kernel.run("#[derive(Default)] struct Net { size: u8 }")
    assert kernel.run("Net::one() + Net::default().size").shown() == "1"


def test_any_format_can_be_chosen(kernel):
    assert kernel.run(":fmt {:.2}\n1.5").shown().endswith("1.50")
    assert kernel.run(":fmt\n1.5").shown().endswith("1.5")


def test_a_variable_may_have_the_never_type_in_its_own(kernel):
    kernel.run(
        """let joined = std::thread::spawn(|| panic!("boom")).join();
        let caught = catch(|| { Tensor::ones([2]).view([3]); unreachable!() });
        let none: Vec<_> = (0..0).map(|_| todo!()).collect();
        let parked = std::thread::spawn(|| loop { std::thread::park() });"""
    )
    later = "(joined.is_err(), caught.is_err(), none.len(), parked.is_finished())"
    assert kernel.run(later).shown() == "(true, true, 0, false)"
    assert "direct" in kernel.fail('let never = panic!("direct");', "Panic")
