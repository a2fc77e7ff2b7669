//! Hooks on modules and on gradients.

use std::sync::{Arc, Mutex};

use oomph::prelude::*;

use crate::{added_peak, failure, floats, mebibytes, simulated, tensor_bytes, with_values};

#[derive(Module)]
struct Net {
    layers: nn::Sequential,
    last: nn::Tanh,
}

impl Forward for Net {
    fn compute(&self, input: &Tensor) -> Tensor {
        self.last.forward(&self.layers.forward(input))
    }
}

/// A way to be called that borrows, which no hook can see.
impl<'a> Forward<(&'a Tensor, &'a Tensor)> for Net {
    fn compute(&self, (a, b): &(&Tensor, &Tensor)) -> Tensor {
        *a + *b
    }
}

fn net() -> Net {
    let layers = nn::sequential![nn::Linear::new(2, 3), nn::ReLU, nn::Linear::new(3, 4), nn::ReLU];
    Net { layers, last: nn::Tanh }
}

#[test]
fn hooks_replace_inputs_and_outputs_in_order_until_they_are_removed() {
    with_values(|| {
        let layer = nn::Linear::new(1, 1).without_bias();
        no_grad(|| layer.weight.fill_(2.0));
        let before = layer.register_forward_pre_hook(|input| input + 1.0);
        let after = layer.register_forward_hook(|input, output| output * input);
        layer.register_forward_hook(|_, output| Some(output + 0.5));

        // The hooks stay with a module that moves in memory or changes its type.
        let layer = Box::new(layer);
        layer.double();
        let run = || layer.forward(&Tensor::full([1, 1], 3.0).double()).item();
        assert_eq!(run(), 32.5);
        before.remove();
        before.remove();
        assert_eq!(run(), 18.5);
        after.remove();
        assert_eq!(run(), 6.5);
    });
}

#[test]
fn any_part_is_hooked_by_its_name() {
    simulated("t4", || {
        let model = net();
        let seen = Arc::new(Mutex::new(Vec::new()));
        for name in ["last", "layers", "layers.1", "layers.2"] {
            let seen = seen.clone();
            nn::Submodule::of(&model, name).register_forward_hook(
                move |_: &Tensor, output: &Tensor| {
                    seen.lock().unwrap().push((name, output.size(1)));
                },
            );
        }
        let expected = [("layers.1", 3), ("layers.2", 4), ("layers", 4), ("last", 4)];
        let x = Tensor::ones([5, 2]);
        model.register_forward_hook(|_: &Tensor, output: &Tensor| output.sum());
        assert_eq!(model.forward(&x).dim(), 0);
        assert_eq!(model.forward(&(&x, &x)).dim(), 2);
        net().forward(&x);
        assert_eq!(std::mem::take(&mut *seen.lock().unwrap()), expected);

        // Backward repeats operations, and no hook.
        let outer = nn::sequential![model].checkpoint_every(1);
        outer.forward(&x).backward();
        assert_eq!(*seen.lock().unwrap(), expected);
        drop(outer);
        assert_eq!(Arc::strong_count(&seen), 1);
    });
}

#[test]
fn hooks_see_tuples_and_mistakes_are_named() {
    simulated("t4", || {
        let lstm = nn::LSTM::new(2, 3, 1);
        lstm.register_forward_hook(|_: &Tensor, (output, state): &(Tensor, nn::LSTMState)| {
            Some((output.sum(), state.clone()))
        });
        assert_eq!(lstm.forward(&Tensor::ones([4, 5, 2])).0.dim(), 0);

        let model = net();
        let unknown = failure(ErrorKind::InvalidInput, || nn::Submodule::of(&model, "layer.2"));
        assert!(unknown.contains("nearest is `layers.2`"), "{unknown}");
        let bare = failure(ErrorKind::InvalidInput, || nn::ReLU.register_forward_hook(|_, _| ()));
        assert!(bare.contains("nn::Submodule::of"), "{bare}");
        nn::Submodule::of(&model, "layers.0").register_forward_pre_hook(|_: &(Tensor, Tensor)| ());
        let mistyped = failure(ErrorKind::InvalidInput, || model.forward(&Tensor::ones([1, 2])));
        assert!(mistyped.contains("written for other types"), "{mistyped}");
    });
}

#[test]
fn a_gradient_hook_gets_the_sum_once_and_can_replace_it() {
    with_values(|| {
        let x = floats(&[1.0, 2.0], &[2]).requires_grad_(true);
        let y = &x * 3.0;
        let on_result = y.register_hook(|grad| grad.square());
        let on_leaf = x.register_hook(|grad| grad + 1.0);
        let loss = (&y + &y).sum();
        assert_eq!(autograd::grad(&loss, &[&x], true)[0].to_vec::<f32>(), [13.0, 13.0]);
        loss.backward_with(None, true);
        assert_eq!(x.grad().unwrap().to_vec::<f32>(), [13.0, 13.0]);

        on_result.remove();
        on_leaf.remove();
        loss.backward_with(None, true);
        assert_eq!(x.grad().unwrap().to_vec::<f32>(), [19.0, 19.0]);

        y.register_hook(|grad| grad.sum());
        assert!(failure(ErrorKind::Autograd, || loss.backward()).contains("gradient of f32 [2]"));
        failure(ErrorKind::Autograd, || x.detach().register_hook(|_| ()));
    });
}

#[test]
fn a_hook_after_accumulation_can_update_and_free_each_gradient() {
    simulated("t4", || {
        let weights = [8; 4].map(|size| mebibytes(size).requires_grad_(true));
        for weight in &weights {
            weight.register_post_accumulate_grad_hook(|weight| {
                weight.addcmul_(&weight.grad().unwrap(), 1, -0.1);
                weight.set_grad(None);
            });
        }
        let loss = weights.iter().map(Tensor::sum).reduce(|a, b| a + b).unwrap();
        assert!((8 * MIB..9 * MIB).contains(&added_peak(|| loss.backward())));
        assert!(tensor_bytes() < 33 * MIB);
    });
}
