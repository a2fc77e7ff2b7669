"""Closures that outlive their cell."""

import re

import pytest

MIB = 1 << 20


@pytest.fixture(autouse=True)
def afresh(kernel):
    kernel.run(":clear\n:device sim t4")


def holders(kernel):
    return {holder["variable"]: holder for holder in kernel.json(":who --json")["holders"]}


def test_a_closure_keeps_its_kind_its_arguments_and_its_traits(kernel):
    kernel.run("""
        fn first_word() -> impl Fn(&str) -> &str { |text| text.split(' ').next().unwrap() }
        fn by_pointer(f: fn(i32) -> i32) -> i32 { f(1) }
        let (double, zeros) = (|x| 2 * x, |n: usize| Tensor::zeros([n, 1 << 20]));
        double(1);
        let (k, mut n) = (3, 0);
        let scale = move |x: i32| k * x;
        let mut count = move || { n += 1; n };
        let w = Tensor::ones([4, 3]).requires_grad_(true);
        let layer = move |x: &Tensor| x.matmul(&w).relu();
        let text = String::from("once");
        let give = || text;
        let word = first_word();""")
    for cell, shown in [
        ("(1..3).map(double).map(scale).map(scale).collect::<Vec<_>>()", "[18, 36]"),
        ("(by_pointer(double), scale(1), count(), count())", "(2, 3, 1, 2)"),
        ('(count(), word(&String::from("a b")).len(), give())', '(3, 1, "once")'),
        ("checkpoint(|| layer(&Tensor::ones([2, 4]))).requires_grad()", "true"),
        ("[Tensor::ones([2, 4])].iter().map(&layer).count()", "1"),
        ("std::thread::spawn(count).join().unwrap()", "4"),
    ]:
        assert kernel.run(cell).shown() == shown
    assert kernel.run("fit(zeros)").shown() == kernel.run(":fit zeros").shown()
    assert "`give` was moved" in kernel.fail("give()", "CompileError")
    assert kernel.run(":type layer").shown() == "impl Fn(&oomph::Tensor) -> oomph::Tensor"
    assert re.search(r"scale +impl Fn\(i32\) -> i32", kernel.run(":vars").shown())


def test_one_that_borrows_ends_with_its_cell_and_move_is_suggested(kernel):
    kernel.run("let w = Tensor::ones([2]); let size = || w.numel(); size()")
    assert "A `move` closure lasts" in kernel.fail("size()", "CompileError")
    cell = "let mut n = 0; let f = || { n += w.numel(); drop(w) }; let g = f; g(); n"
    assert kernel.run(cell).shown() == "2"


def test_who_sees_what_each_kind_holds_now_and_del_frees_what_it_said(kernel):
    kernel.run("""
        struct Pair { a: Tensor, b: Tensor }
        let mib = |n: usize| Tensor::ones([n << 18]);
        let (shared, own, mut log) = (mib(1), mib(2), Vec::new());
        let reads = { let shared = shared.clone(); move || shared.numel() + own.numel() };
        let mut records = move |t: Tensor| log.push(t);
        let last = mib(3);
        let gives = || last;
        let pair = Pair { a: mib(5), b: mib(6) };
        let part = move || pair.a.numel();
        let inner = { let t = mib(7); move || t.numel() };
        let alias = inner;
        let wraps = move || alias() + 1;""")
    kernel.run("records(mib(4)); records(mib(4)); let outer = move || part() + 1;")
    found = holders(kernel)
    assert found["reads"]["path"] == "reads.own"
    assert found["outer"]["path"].startswith("outer.part.pair.a")
    for name, size in {"reads": 2, "records": 8, "gives": 3, "outer": 5, "wraps": 7}.items():
        assert found[name]["freed_if_dropped"] == size * MIB, name
        assert kernel.json(f":del {name} --json")["freed_bytes"] == size * MIB, name


def test_who_sees_into_a_boxed_closure_which_keeps_the_type_that_it_was_given(kernel):
    kernel.run("""
        let (a, b, c) = (Tensor::ones([1 << 18]), Tensor::ones([2 << 18]), Tensor::ones([3 << 18]));
        let mut log = Vec::new();
        let mut reads: Box<dyn Fn(&Tensor) -> usize> = Box::new(move |x| x.numel() + a.numel());
        let mut records: Box<dyn FnMut(Tensor) + Send> = Box::new(move |x| log.push(x.relu()));
        let gives: Box<dyn FnOnce(usize) -> Tensor> = Box::new(|_| b);
        let untyped = Box::new(move || c.numel());
        let empty: Box<dyn Fn() -> u8> = Box::new(|| 7);""")
    cell = "records(Tensor::ones([4 << 18])); (reads(&Tensor::ones([1])), untyped(), empty())"
    assert kernel.run(cell).shown() == f"({MIB // 4 + 1}, {3 * MIB // 4}, 7)"
    found = holders(kernel)
    for name, size in {"reads": 1, "gives": 2, "untyped": 3, "records": 4}.items():
        assert found[name]["freed_if_dropped"] == size * MIB, name
    assert "Box<dyn" in kernel.run(":type reads").shown()

    kernel.run("reads = Box::new(|_| 0); gives(0);")
    assert kernel.json(":who --json")["allocated_bytes"] == 7 * MIB
    kernel.run("let w = Tensor::ones([2]); let size: Box<dyn Fn() -> _> = Box::new(|| w.numel());")
    assert "A `move` closure lasts" in kernel.fail("size()", "CompileError")


def test_a_leak_into_a_closure_is_named(kernel):
    kernel.run("let mut log = Vec::new(); let mut note = move |t: Tensor| log.push(t);")
    assert "note.log" in kernel.run(":leak_check { note(Tensor::ones([1 << 18])); }").shown()


def test_failures_treat_closures_like_other_variables(kernel):
    cell = """let mut seen = vec![0];
        let mut see = move |n| { seen.push(n); seen[n] }; see(1); panic!();"""
    made = kernel.finish(kernel.client.execute(cell)).reply["execution_count"]
    message = kernel.fail("see(9)", "Panic")
    assert f"cell {made}, line 2" in message and "_oomph" not in message
    assert kernel.run("see(2)").shown() == "9"

    cell = "let t = Tensor::ones([1 << 30]); let f = move || t.numel(); Tensor::ones([1 << 40]);"
    assert "this cell had made: `f`" in kernel.fail(cell, "OutOfMemory")
    assert kernel.run("see(3)").shown() == "2"
    assert "_oomph" not in kernel.fail("let g = move || see(0) + 0.5;", "CompileError")


def test_a_changed_type_or_a_function_of_its_name_drops_a_closure(kernel):
    kernel.run("struct Rate(f64); fn rate() -> Rate { Rate(0.5) }")
    kernel.run("let r = rate(); let holds = move || r.0; let other = || 1;")
    kernel.run("let renamed = holds;")
    notice = kernel.run("struct Rate(f32);").stream("stderr")
    assert "Dropped `holds`, `r`, `renamed`, whose type" in notice
    assert kernel.run("other()").shown() == "1"
    kernel.run("fn other() -> u8 { 2 }")
    assert kernel.run("other()").shown() == "2"


def test_a_cell_that_needs_its_closure_as_written_means_the_same(kernel):
    cell = """let mut v = vec![1];
        let mut push = move || { v.push(1); v.len() };
        let mut copy = push.clone();
        let local = std::rc::Rc::new(5);
        let unsendable = move || *local;
        let same = |text| text;
        same("for one lifetime only");
        let lazy = || (0..3).map(|x| x + 1);
        (push(), push(), copy(), lazy().count())"""
    assert kernel.run(cell).shown() == "(2, 3, 2, 3)"
    assert kernel.run("(push(), copy(), unsendable())").shown() == "(4, 3, 5)"
    assert kernel.run('same("x")').shown() == '"x"'
    assert "could not name its type" in kernel.fail("lazy()", "CompileError")
