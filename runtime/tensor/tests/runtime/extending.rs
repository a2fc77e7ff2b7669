//! A user's operations and optimizers, written through the public traits alone.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use oomph::Phase;
use oomph::autograd::{Backward, Call, Grads, Op, Precision, from_host};
use oomph::prelude::*;

use crate::{assert_close, failure, line_of, simulated, tensor_bytes, with_values};

/// `x * sigmoid(x)` in tensor operations, which saves only its input.
pub(crate) struct Swish;

impl Op for Swish {
    fn name(&self) -> &'static str {
        "swish"
    }

    fn forward(&self, call: &mut Call) -> Tensor {
        call.save(0);
        let x = call.input(0);
        x.sigmoid().mul_(x)
    }

    fn backward(&self, grad: &Tensor, back: &Backward) -> Grads {
        let x = back.input(0);
        let gate = x.sigmoid();
        vec![Some(grad * &gate * (&x - &x * &gate + 1.0))]
    }
}

/// The exponential, with both passes on the host.
struct HostExp;

impl Op for HostExp {
    fn name(&self) -> &'static str {
        "host_exp"
    }

    fn precision(&self) -> Precision {
        Precision::Single
    }

    fn forward(&self, call: &mut Call) -> Tensor {
        call.save_output();
        let x = call.input(0);
        from_host(x.shape(), || x.to_vec::<f32>().into_iter().map(f32::exp).collect())
    }

    fn backward(&self, grad: &Tensor, back: &Backward) -> Grads {
        let output = back.output();
        let products = || {
            let pairs = grad.to_vec::<f32>().into_iter().zip(output.to_vec::<f32>());
            pairs.map(|(grad, output)| grad * output).collect()
        };
        vec![Some(from_host(grad.shape(), products))]
    }
}

/// Multiplies by random factors, which it saves, and counts its runs.
#[derive(Clone, Default)]
struct Jitter {
    first_runs: Arc<AtomicUsize>,
    replays: Arc<AtomicUsize>,
}

impl Op for Jitter {
    fn name(&self) -> &'static str {
        "jitter"
    }

    fn forward(&self, call: &mut Call) -> Tensor {
        let counter = if call.is_replay() { &self.replays } else { &self.first_runs };
        counter.fetch_add(1, Ordering::Relaxed);
        let factors = Tensor::rand(call.input(0).shape());
        let output = call.input(0) * &factors;
        call.save_extra(factors);
        output
    }

    fn backward(&self, grad: &Tensor, back: &Backward) -> Grads {
        vec![Some(grad * back.extra(0))]
    }
}

/// An operation of two plain functions.
struct Adhoc {
    forward: fn(&mut Call) -> Tensor,
    backward: fn(&Tensor, &Backward) -> Grads,
}

impl Op for Adhoc {
    fn name(&self) -> &'static str {
        "adhoc"
    }

    fn forward(&self, call: &mut Call) -> Tensor {
        (self.forward)(call)
    }

    fn backward(&self, grad: &Tensor, back: &Backward) -> Grads {
        (self.backward)(grad, back)
    }
}

/// A function's values, its gradient, and if asked the gradient of that gradient's square.
fn derivatives(function: impl Fn(&Tensor) -> Tensor, order: usize) -> Tensor {
    with_values(|| {
        let x = Tensor::randn([6]).requires_grad_(true);
        let mut results = vec![function(&x)];
        for _ in 0..order {
            let loss = results[results.len() - 1].square().sum();
            results.extend(autograd::grad(&loss, &[&x], true));
        }
        Tensor::cat(&results, 0).detach()
    })
}

#[test]
fn an_operation_agrees_with_the_librarys_in_and_out_of_a_checkpoint() {
    let silu = derivatives(|x| x * x.sigmoid(), 2).to_vec();
    assert_close(&derivatives(|x| Swish.apply(&[x]), 2), &silu, 1e-5);
    assert_close(&derivatives(|x| checkpoint(|| Swish.apply(&[&(x * 1)])), 2), &silu, 1e-5);

    let exp = derivatives(Tensor::exp, 1).to_vec();
    assert_close(&derivatives(|x| HostExp.apply(&[x]), 1), &exp, 1e-5);
    assert_close(&derivatives(|x| checkpoint(|| HostExp.apply(&[x])), 1), &exp, 1e-5);
}

#[test]
fn a_checkpoint_replays_an_operation_with_the_same_random_numbers() {
    let plain = derivatives(|x| Jitter::default().apply(&[x]), 1);
    let jitter = Jitter::default();
    let checkpointed = derivatives(|x| checkpoint(|| jitter.clone().apply(&[x])), 1);
    assert_eq!(checkpointed.to_vec::<f32>(), plain.to_vec::<f32>());
    assert_eq!(jitter.first_runs.load(Ordering::Relaxed), 1);
    assert_eq!(jitter.replays.load(Ordering::Relaxed), 1);
}

#[test]
fn an_operation_keeps_what_it_saves_and_a_checkpoint_lets_go_of_that() {
    simulated("t4", || {
        let x = Tensor::randn([1 << 20]).requires_grad_(true);
        let chain = || HostExp.apply(&[&Swish.apply(&[&Swish.apply(&[&x])])]).sum();
        let kept_by = |loss: Tensor| {
            let kept = tensor_bytes() - x.nbytes() as u64 - loss.nbytes() as u64;
            loss.backward();
            assert_eq!(x.grad().unwrap().shape(), x.shape());
            x.set_grad(None);
            kept
        };
        // The second swish keeps its input, and the exponential its result.
        assert_eq!(kept_by(chain()), 8 * MIB);
        assert_eq!(kept_by(checkpoint(chain)), 0);
        assert_eq!(kept_by(save_on_cpu(chain)), 0);
    });
}

#[test]
fn the_peak_names_an_operation_and_its_line_in_forward_and_in_a_replay() {
    simulated("t4", || {
        let x = Tensor::randn([1 << 20]).requires_grad_(true);
        let line = line!() + 1;
        let twice = || Swish.apply(&[&Swish.apply(&[&x])]).sum();
        let swish_at_peak = |role| {
            let lines = peak().alive.lines;
            lines.into_iter().find(|used| used.operation == "swish" && used.role == role).unwrap()
        };

        drop(twice());
        let activations = swish_at_peak(Role::Activation);
        assert_eq!(activations.bytes, 8 * MIB);
        assert_eq!(line_of(activations.site.as_ref()), line);

        checkpoint(twice).backward();
        assert_eq!(line_of(swish_at_peak(Role::Activation).site.as_ref()), line);
        assert!(swish_at_peak(Role::Gradient).bytes >= 8 * MIB);
    });
}

#[test]
fn autocast_goes_by_an_operations_precision_and_stays_out_of_it() {
    simulated("t4", || {
        let half = Tensor::randn([4, 4]).to_dtype(DType::F16).requires_grad_(true);
        let square = Adhoc {
            forward: |call| call.input(0).matmul(call.input(0)),
            backward: |_, _| vec![None],
        };
        autocast(DType::F16, || {
            assert_eq!(Swish.apply(&[&half]).dtype(), DType::F16);
            assert_eq!(square.apply(&[&half.float()]).dtype(), DType::F32);
            HostExp.apply(&[&half]).sum().backward();
        });
        assert_eq!(half.grad().unwrap().dtype(), DType::F16);

        struct Product;
        impl Op for Product {
            fn name(&self) -> &'static str {
                "product"
            }

            fn precision(&self) -> Precision {
                Precision::Half
            }

            fn forward(&self, call: &mut Call) -> Tensor {
                call.input(0) * call.input(1)
            }
        }
        let single = Tensor::randn([4]);
        let product = autocast(DType::BF16, || Product.apply(&[&single, &single]));
        assert_eq!(product.dtype(), DType::BF16);
    });
}

#[test]
fn an_operation_that_returns_its_input_leaves_that_input_alone() {
    with_values(|| {
        let reverse_gradient =
            Adhoc { forward: |call| call.input(0).clone(), backward: |grad, _| vec![Some(-grad)] };
        let x = Tensor::ones([2]).requires_grad_(true);
        let hidden = &x * 2;
        let reversed = reverse_gradient.apply(&[&hidden]).mul_(3);
        (reversed + &hidden).sum().backward();
        assert_eq!(hidden.to_vec::<f32>(), [2.0; 2]);
        assert_eq!(x.grad().unwrap().to_vec::<f32>(), [-4.0; 2]);
    });
}

#[test]
fn an_operation_works_on_the_device_of_its_inputs() {
    let x = simulated("t4", || Tensor::ones([3]).requires_grad_(true));
    with_values(|| HostExp.apply(&[&Jitter::default().apply(&[&x])]).sum().backward());
    assert_eq!(x.grad().unwrap().device(), x.device());
}

#[test]
fn a_mistake_in_an_operation_is_an_error_that_names_it() {
    let double: fn(&mut Call) -> Tensor = |call| call.input(0) * 2;
    let mistakes = [
        (
            Adhoc { forward: |call| call.input(0).add_(1), backward: |_, _| vec![None] },
            "changed its input 0",
        ),
        (Adhoc { forward: double, backward: |_, back| vec![Some(back.input(0))] }, "call.save(0)"),
        (Adhoc { forward: double, backward: |_, _| vec![None, None] }, "returned 2"),
        (
            Adhoc { forward: double, backward: |grad, _| vec![Some(grad.sum())] },
            "a gradient of [] for its input 0 of [3]",
        ),
    ];
    for (op, explanation) in mistakes {
        with_values(|| {
            let x = Tensor::ones([3]).requires_grad_(true).copy();
            let message = failure(ErrorKind::Autograd, || op.apply(&[&x]).sum().backward());
            assert!(message.contains("`adhoc`") && message.contains(explanation), "{message}");
        });
    }
}

/// Descent with momentum. Its velocities appear in the first step.
struct Momentum {
    parameters: Vec<Tensor>,
    velocities: Vec<Tensor>,
    /// Whether it offers to update one parameter at a time, and whether it does.
    offers_lean_form: bool,
    is_lean: bool,
}

impl Momentum {
    fn new(parameters: Vec<Tensor>) -> Self {
        Self { parameters, velocities: Vec::new(), offers_lean_form: false, is_lean: false }
    }
}

const LR: f64 = 0.5;

impl Optimizer for Momentum {
    fn params(&self) -> &[Tensor] {
        &self.parameters
    }

    fn update_params(&mut self) {
        if self.velocities.is_empty() {
            self.velocities = self.parameters.iter().map(Tensor::zeros_like).collect();
        }
        let mut changes = Vec::new();
        for (parameter, velocity) in self.parameters.iter().zip(&self.velocities) {
            let change = velocity.mul_(0.5).add_(parameter.grad().unwrap()) * LR;
            parameter.sub_(&change);
            if !self.is_lean {
                changes.push(change);
            }
        }
    }

    fn has_lean_form(&self) -> bool {
        self.offers_lean_form
    }

    fn use_lean_form(&mut self) {
        self.is_lean = true;
    }

    fn lr(&self) -> f64 {
        LR
    }

    fn set_lr(&mut self, _: f64) {}
}

/// Plain descent that implements `step` itself.
struct OwnStep(Vec<Tensor>);

impl OwnStep {
    /// A helper of this obvious name must not be hidden by a method of the trait.
    fn update(&self, parameter: &Tensor) {
        no_grad(|| parameter.sub_(parameter.grad().unwrap() * self.lr()));
    }
}

impl Optimizer for OwnStep {
    fn params(&self) -> &[Tensor] {
        &self.0
    }

    fn step(&mut self) {
        for parameter in &self.0 {
            self.update(parameter);
        }
    }

    fn lr(&self) -> f64 {
        LR
    }

    fn set_lr(&mut self, _: f64) {}
}

/// Steps another optimizer, and keeps a copy of the weights that follows them slowly.
struct Averaged {
    inner: Momentum,
    averages: Vec<Tensor>,
}

impl Optimizer for Averaged {
    fn params(&self) -> &[Tensor] {
        self.inner.params()
    }

    fn update_params(&mut self) {
        self.inner.step();
        for (average, parameter) in self.averages.iter().zip(self.inner.params()) {
            assert!(parameter.grad().is_some(), "the inner step must leave the gradients");
            average.lerp_(parameter, 0.1);
        }
    }

    fn lr(&self) -> f64 {
        LR
    }

    fn set_lr(&mut self, _: f64) {}
}

const LAYERS: u64 = 8;
const WEIGHT_BYTES: u64 = LAYERS * 4 * MIB;

struct SwishLayer(nn::Linear);

impl Module for SwishLayer {
    fn visit(&self, visitor: &mut nn::Visitor<'_>) {
        visitor.part("linear", &self.0);
    }
}

impl Forward for SwishLayer {
    fn compute(&self, input: &Tensor) -> Tensor {
        Swish.apply(&[&self.0.forward(input)])
    }
}

/// The lines that a user would add to [`train`].
#[derive(Clone, Copy, Default)]
struct Edits {
    lean_form: bool,
    frees_gradients: bool,
    checkpoint_every: usize,
}

/// Three steps of a model with a user's operation. The optimizer is returned with its state.
fn train<O: Optimizer>(batch: usize, edits: Edits, new_optimizer: fn(Vec<Tensor>) -> O) -> O {
    let layers = (0..LAYERS).map(|_| SwishLayer(nn::Linear::new(1024, 1024).without_bias()));
    let model = layers.collect::<nn::Sequential>().checkpoint_every(edits.checkpoint_every);
    let mut optimizer = new_optimizer(model.parameters());
    if edits.lean_form {
        optimizer.use_lean_form();
    }
    for _ in 0..3 {
        let loss = model.forward(&Tensor::randn([batch, 1024])).sum();
        // This puts the peak before `zero_grad`, while the last step's gradients are alive.
        drop(Tensor::zeros([batch, 8 * 1024]));
        optimizer.zero_grad();
        loss.backward();
        optimizer.step();
        if edits.frees_gradients {
            optimizer.zero_grad();
        }
    }
    optimizer
}

/// Holds a remedy's peak against that of the job with its line written in, and returns that line.
fn assert_measures_edit<O: Optimizer>(
    remedy: &str,
    batch: usize,
    edits: Edits,
    new_optimizer: fn(Vec<Tensor>) -> O,
) -> String {
    let job = |batch| train(batch, Edits::default(), new_optimizer);
    let advice = simulated("t4", || advise(job, batch));
    let by_hand = simulated("t4", || {
        train(batch, edits, new_optimizer);
        max_memory_allocated()
    });
    let fix = advice.fix(remedy).unwrap();
    assert_eq!(fix.trial.peak_allocated, by_hand, "{remedy}\n{advice}");
    assert!(by_hand < advice.baseline.peak_allocated, "{remedy}\n{advice}");
    assert!(advice.failed.is_empty(), "{advice}");
    fix.lines.concat()
}

/// How many optimizer steps the device's history has marked.
fn marked_steps() -> usize {
    timeline().steps.len()
}

#[test]
fn an_optimizer_computes_what_the_librarys_does() {
    let trained = |new_optimizer: fn(Vec<Tensor>) -> Box<dyn Optimizer>| {
        with_values(|| {
            let weight = Tensor::randn([4]).requires_grad_(true);
            let mut optimizer = new_optimizer(vec![weight.clone()]);
            for _ in 0..3 {
                optimizer.zero_grad();
                weight.sin().sum().backward();
                optimizer.step();
            }
            weight.detach()
        })
    };
    let expected = trained(|weights| Box::new(optim::SGD::new(weights, LR).momentum(0.5)));
    assert_close(&trained(|weights| Box::new(Momentum::new(weights))), &expected.to_vec(), 1e-6);
}

#[test]
fn an_optimizer_gets_its_phase_its_role_and_its_step_marks() {
    simulated("t4", || {
        let _optimizer = train(1, Edits::default(), Momentum::new);
        let peak = peak();
        assert_eq!(peak.reached_by.unwrap().phase, Phase::Optimizer);
        assert_eq!(peak.alive.bytes_of(Role::OptimizerState), WEIGHT_BYTES);
        assert_eq!(memory_summary().bytes_of(Role::OptimizerState), WEIGHT_BYTES);
        assert_eq!(memory_summary().bytes_of(Role::Gradient), WEIGHT_BYTES);
        assert_eq!(marked_steps(), 3);
    });
}

#[test]
fn an_optimizer_around_another_takes_one_step_with_the_state_of_both() {
    let averaged = |parameters: Vec<Tensor>| Averaged {
        averages: parameters.iter().map(|parameter| parameter.detach().copy()).collect(),
        inner: Momentum::new(parameters),
    };
    simulated("t4", || {
        let _optimizer = train(1, Edits::default(), averaged);
        assert_eq!(memory_summary().bytes_of(Role::OptimizerState), 2 * WEIGHT_BYTES);
        assert_eq!(marked_steps(), 3);
    });
    let edits = Edits { frees_gradients: true, ..Edits::default() };
    assert_measures_edit("freeing gradients", 8192, edits, averaged);
}

#[test]
fn advice_on_a_users_optimizer_and_operation_has_the_peaks_of_the_edited_job() {
    let none = Edits::default();
    let frees_gradients = Edits { frees_gradients: true, ..none };
    assert_measures_edit("freeing gradients", 8192, frees_gradients, Momentum::new);
    let checkpointed = Edits { checkpoint_every: 3, ..none };
    let line = assert_measures_edit("checkpointing", 8192, checkpointed, Momentum::new);
    assert_eq!(line, "nn::sequential![…].checkpoint_every(3)");

    let with_lean_form = |weights| Momentum { offers_lean_form: true, ..Momentum::new(weights) };
    let lean = Edits { lean_form: true, ..none };
    let line = assert_measures_edit("fused optimizer", 1, lean, with_lean_form);
    assert_eq!(line, "optimizer.use_lean_form();");
}

#[test]
fn an_optimizer_with_no_lean_form_is_offered_none() {
    simulated("t4", || {
        let advice = advise(|batch| train(batch, Edits::default(), Momentum::new), 1);
        assert!(advice.fix("fused optimizer").is_none(), "{advice}");
        assert_eq!(advice.optimizer_steps, 3);
        let advice = advise(|batch| train(batch, Edits::default(), OwnStep), 1);
        assert!(advice.fix("fused optimizer").is_none(), "{advice}");
    });
}

#[test]
fn an_optimizer_with_its_own_step_gets_step_marks_and_its_gradients_freed() {
    simulated("t4", || {
        let mut optimizer = train(1, Edits::default(), OwnStep);
        optimizer.zero_grad();
        optimizer.zero_grad();
        assert_eq!(marked_steps(), 3);
    });
    let edits = Edits { frees_gradients: true, ..Edits::default() };
    assert_measures_edit("freeing gradients", 8192, edits, OwnStep);
}

#[test]
fn an_optimizer_with_neither_update_nor_step_is_told_so() {
    struct Unfinished;
    impl Optimizer for Unfinished {
        fn params(&self) -> &[Tensor] {
            &[]
        }

        fn lr(&self) -> f64 {
            LR
        }

        fn set_lr(&mut self, _: f64) {}
    }
    let message = failure(ErrorKind::InvalidInput, || Unfinished.step());
    assert!(
        message.contains("Unfinished` has to implement `Optimizer::update_params`"),
        "{message}"
    );
}
