//! `who!`: what each variable holds, and what dropping it frees.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use oomph::Holds;
use oomph::prelude::*;

use crate::{mebibytes, simulated};

#[test]
fn a_path_leads_through_containers_and_the_graph_to_the_operation() {
    simulated("t4", || {
        let model = nn::Conv2d::new(8, 8, 3);
        let line = line!() + 1;
        let loss = |side| model.forward(&Tensor::randn([1, 8, side, side])).sum();
        let losses = [8, 8, 8, 64].map(loss).to_vec();
        let report = who!(model, losses);
        let holder = report.holder("losses").unwrap();
        assert_eq!(
            holder.path,
            format!("losses[3] → graph → saved by `conv2d` at {}:{line}", file!())
        );
        assert_eq!(holder.kind, LeakKind::Graph);
        assert_eq!(holder.shared_with, ["model"]);
        assert_eq!(report.holder("model").unwrap().freed_if_dropped, 0);
        assert!(
            report.to_string().contains("`losses` holds the most, through its graph"),
            "{report}"
        );
    });
}

#[test]
fn a_variable_named_graph_does_not_hold_its_own_storage_through_a_graph() {
    simulated("t4", || {
        // A sum has a graph, which saves nothing.
        let graph = mebibytes(8) + Tensor::zeros([1]).requires_grad_(true);
        let report = who!(graph);
        let holder = report.holder("graph").unwrap();
        assert_eq!(holder.kind, LeakKind::Graph);
        assert_eq!(holder.path, "graph");

        let text = report.to_string();
        assert!(text.contains("`graph` holds the most: dropping it frees 8.00 MiB"), "{text}");
        assert!(!text.contains("through its graph"), "{text}");
    });
}

#[derive(Holds)]
enum Entry<T> {
    Empty,
    Named { value: T, _note: String },
}

#[derive(Module)]
struct Remembering {
    weight: Tensor,
    #[module(skip)]
    last: Mutex<Option<Tensor>>,
}

impl Forward for Remembering {
    fn compute(&self, x: &Tensor) -> Tensor {
        self.last.lock().unwrap().insert(x + &self.weight).clone()
    }
}

#[test]
fn it_sees_through_derived_types_locks_modules_and_optimizers() {
    simulated("t4", || {
        let entries = [Entry::Empty, Entry::Named { value: (7, mebibytes(1)), _note: "".into() }];
        let map = HashMap::from([("a \"key\"".to_owned(), Mutex::new(entries))]);
        let model = nn::sequential![Remembering { weight: Tensor::zeros([1]), last: None.into() }];
        model.forward(&mebibytes(1));
        let mut optimizer: Box<dyn Optimizer> =
            Box::new(optim::Adam::new([mebibytes(1).requires_grad_(true)], 0.1));
        optimizer.params()[0].sum().backward();
        optimizer.step();
        let report = who!(map, model, optimizer);
        assert_eq!(report.holder("map").unwrap().path, r#"map["a \"key\""][1].value.1"#);
        assert_eq!(report.holder("model").unwrap().path, "model[0].last");
        assert_eq!(report.holder("optimizer").unwrap().freed_if_dropped, 4 * MIB);
        assert_eq!(report.unreached_bytes, 0);
    });
}

#[test]
fn what_no_variable_reaches_is_listed_with_what_cannot_be_seen_into() {
    simulated("t4", || {
        let seen = mebibytes(1);
        let hidden = Tensor::ones([1 << 18]);
        let also_seen = seen.clone();
        let closure: Box<dyn Fn() -> Tensor> = Box::new(move || &also_seen + &hidden);
        let report = who!(seen, closure);
        assert_eq!((report.holders[0].bytes, report.holders[0].freed_if_dropped), (MIB, 0));
        assert_eq!((report.unreached_bytes, report.unreached[0].operation), (MIB, "ones"));
        assert!(report.opaque[0].starts_with("closure: "), "{report}");
        assert!(report.to_string().contains("`closure: Box<dyn Fn() -> Tensor>`"), "{report}");
    });
}

#[test]
fn host_tensors_and_heap_count_on_the_host() {
    simulated("t4", || {
        let moved = mebibytes(32).cpu();
        let pixels = vec![vec![0u8; 1 << 20]; 3];
        let report = who!(moved, pixels);
        let freed = |name| report.holder(name).unwrap().host_freed_if_dropped / MIB;
        assert_eq!((freed("moved"), freed("pixels"), report.holders[0].bytes), (32, 3, 0));
    });
}

/// A variable of a random program.
#[derive(Holds)]
enum Variable {
    One(Tensor),
    List(VecDeque<Tensor>),
    Map(BTreeMap<u8, (Tensor, Option<Box<Variable>>)>),
    Shared(Rc<RefCell<Vec<Tensor>>>),
    Model(Arc<nn::Linear>),
    Optimizer(optim::Adam),
}

/// Makes random tensors from earlier ones. All are `[16, 16]`, so that any two go together.
struct Program {
    random: fastrand::Rng,
    variables: Vec<Variable>,
}

impl Program {
    fn new(seed: u64) -> Self {
        let variables = vec![Variable::Model(Arc::new(nn::Linear::new(16, 16)))];
        Self { random: fastrand::Rng::with_seed(seed), variables }
    }

    fn earlier(&mut self) -> Tensor {
        let found = match self.random.choice(&self.variables) {
            Some(Variable::One(tensor)) => Some(tensor.clone()),
            Some(Variable::List(list)) => list.back().cloned(),
            Some(Variable::Map(map)) => map.values().next().map(|(tensor, _)| tensor.clone()),
            Some(Variable::Shared(list)) => list.borrow().last().cloned(),
            Some(Variable::Model(model)) => Some(model.forward(&Tensor::randn([16, 16]))),
            Some(Variable::Optimizer(optimizer)) => optimizer.params()[0].grad(),
            None => None,
        };
        found.unwrap_or_else(|| Tensor::randn([16, 16]).requires_grad_(self.random.bool()))
    }

    fn tensor(&mut self) -> Tensor {
        let x = self.earlier();
        let y = self.earlier();
        let size = self.random.usize(16..700);
        match self.random.u8(..12) {
            0 => x,
            1 => x.t(),
            2 => x.detach(),
            3 => x.matmul(&y).relu(),
            4 => Tensor::randn([size, size]).narrow(0, 0, 16).narrow(1, 0, 16),
            5 => checkpoint(|| (&x * &y).tanh() * checkpoint(|| x.sin().exp())),
            6 => save_on_cpu(|| (&x * &y).sigmoid()),
            7 => autocast(DType::BF16, || x.matmul(&y)).float(),
            8 => no_grad(|| x + y),
            9 => {
                let whole = &x * 2;
                whole.select(0, 1).mul_(y.select(0, 0));
                whole
            }
            10 => x.chunk(2, 0)[1].repeat([2, 1]),
            _ => {
                // It fails where there is no graph, or where an earlier pass has freed it.
                _ = catch(|| x.sum().backward_with(None, self.random.bool()));
                x * y
            }
        }
    }

    fn variable(&mut self) -> Variable {
        let tensor = self.tensor();
        let kind = self.random.u8(..7);
        match (kind, self.random.choice(&self.variables)) {
            (0, Some(Variable::Shared(list))) => Variable::Shared(list.clone()),
            (0 | 1, Some(Variable::Model(model))) => Variable::Model(model.clone()),
            (2, Some(Variable::Model(model))) => {
                let mut optimizer = optim::Adam::new(model.parameters(), 0.1);
                optimizer.step();
                Variable::Optimizer(optimizer)
            }
            (0 | 1, _) => Variable::Shared(Rc::new(RefCell::new(vec![tensor]))),
            (3, _) => Variable::List([tensor.clone(), self.tensor(), tensor].into()),
            (4, _) => Variable::Map([(3, (tensor, Some(Box::new(self.variable()))))].into()),
            _ => Variable::One(tensor),
        }
    }
}

#[test]
fn dropping_a_variable_frees_exactly_what_was_said() {
    let mut freeing = 0;
    let mut sharing = 0;
    for seed in 0..300 {
        simulated("t4", || {
            let mut program = Program::new(seed);
            while program.variables.len() < 12 {
                let variable = program.variable();
                program.variables.push(variable);
            }
            while !program.variables.is_empty() {
                let chosen =
                    program.variables.swap_remove(program.random.usize(..program.variables.len()));
                let report = who!(chosen, program.variables);
                let holder = report.holder("chosen");
                let held = holder.map_or(0, |holder| holder.bytes);
                let promised = holder.map_or(0, |holder| holder.freed_if_dropped);

                let before = memory_allocated();
                drop(chosen);
                assert_eq!(before - memory_allocated(), promised, "seed {seed}");
                assert_eq!(report.unreached_bytes, 0, "seed {seed}");
                freeing += usize::from(promised > 0);
                sharing += usize::from(promised < held);
            }
        });
    }
    assert!(freeing > 1000 && sharing > 1000, "{freeing} freed something, and {sharing} shared");
}

#[test]
fn a_loop_that_keeps_nothing_is_never_a_leak() {
    for seed in 0..300 {
        simulated("t4", || {
            let mut program = Program::new(seed);
            let mut last = None;
            let steps = program.random.usize(6..20);
            let keeps_last = program.random.bool();
            let report = leak_check(steps, || {
                for _ in 0..program.random.usize(1..6) {
                    let variable = program.variable();
                    program.variables.push(variable);
                }
                // Each step is another program, so what stays until the next varies in size.
                last = program.variables.pop().filter(|_| keeps_last);
                program.variables.truncate(1);
            });
            assert!(!report.leaking, "seed {seed}: {report}");
        });
    }
}

#[test]
fn a_graph_of_a_million_nodes_is_reported_and_dropped_on_a_small_stack() {
    let test = || {
        let weight = Tensor::ones([2]).requires_grad_(true);
        let mut x = Tensor::randn([1 << 18, 2]).mul(&weight).sum_dim(0, false);
        for round in 0..1_000_000 {
            // A change through a view nests one node in another.
            if round % 4 == 0 {
                x.select(0, 0).add_(1);
            } else {
                x = x.add(1);
            }
        }
        let report = who!(x);
        let holder = report.holder("x").unwrap();
        let before = memory_allocated();
        assert!(
            holder.path.starts_with("x → graph → saved by `mul`") && holder.host_bytes > 100 * MIB
        );
        drop(x);
        assert_eq!(before - memory_allocated(), holder.freed_if_dropped);
    };
    let thread = std::thread::Builder::new().stack_size(256 << 10);
    thread.spawn(move || simulated("t4", test)).unwrap().join().unwrap();
}

#[test]
fn reports_on_many_tensors_stay_one_screen_long() {
    simulated("1GiB", || {
        let mut tensors: Vec<_> =
            (0..100_000).map(|index| Tensor::zeros([1 + index % 700])).collect();
        let model = nn::Linear::new(8, 8);
        let step = |tensors: &mut Vec<Tensor>| tensors.push(model.forward(&Tensor::ones([8])));
        let leak = leak_check_with(3, &mut tensors, step);
        catch(|| Tensor::zeros([150 << 20])).unwrap_err();
        let reports: [&dyn std::fmt::Display; 6] =
            [&who!(tensors), &peak(), &timeline(), &segments(), &why(), &leak];
        for text in reports.map(ToString::to_string) {
            assert!((5..=32).contains(&text.lines().count()), "{text}");
        }
    });
}
