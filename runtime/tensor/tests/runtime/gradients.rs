//! Every gradient against finite differences, in double precision.

use oomph::prelude::*;

use crate::with_values;

const STEP: f64 = 1e-6;
const TOLERANCE: f64 = 1e-6;

/// The slope of `loss` along one element of its input, by a central difference.
fn measured_slope(element: &Tensor, loss: impl Fn() -> Tensor) -> f64 {
    let original = element.item();
    let loss_at = |value: f64| {
        element.fill_(value);
        loss().item()
    };
    let rise = loss_at(original + STEP) - loss_at(original - STEP);
    element.fill_(original);
    rise / (2.0 * STEP)
}

/// Checks the gradient of a random weighting of the result, for each element of each input.
#[track_caller]
fn check<const N: usize>(shapes: [&[usize]; N], function: impl Fn([&Tensor; N]) -> Tensor) {
    let caller = std::panic::Location::caller();
    with_values(|| {
        let inputs = shapes.map(|shape| Tensor::randn(shape).double().requires_grad_(true));
        let loss = || {
            // Each evaluation needs the same weighting and the same dropout.
            manual_seed(1);
            let result = function(inputs.each_ref());
            (result.randn_like() * result).sum()
        };
        loss().backward();

        for (position, input) in inputs.iter().enumerate() {
            let gradient = input.grad().unwrap();
            assert_eq!(gradient.shape(), input.shape());
            for (index, computed) in gradient.to_vec::<f64>().into_iter().enumerate() {
                let measured = no_grad(|| measured_slope(&input.view([-1]).select(0, index), loss));
                assert!(
                    (computed - measured).abs() <= TOLERANCE * measured.abs().max(1.0),
                    "{caller}: input {position}, element {index}: {computed} for {measured}"
                );
            }
        }
    });
}

fn positive(x: &Tensor) -> Tensor {
    x.abs() + 0.5
}

#[test]
fn functions_of_one_tensor() {
    type Function = fn(&Tensor) -> Tensor;
    let anywhere: [Function; 9] = [
        Tensor::neg,
        Tensor::abs,
        Tensor::sign,
        Tensor::exp,
        Tensor::tanh,
        Tensor::sigmoid,
        Tensor::relu,
        Tensor::square,
        Tensor::copy,
    ];
    for function in anywhere {
        check([&[2, 3]], |[x]| function(x));
    }

    let in_place: [Function; 6] =
        [Tensor::neg_, Tensor::abs_, Tensor::exp_, Tensor::tanh_, Tensor::sigmoid_, Tensor::relu_];
    for function in in_place {
        check([&[2, 3]], |[x]| function(&x.copy()));
    }

    let above_zero: [Function; 4] = [Tensor::log, Tensor::sqrt, Tensor::log_, Tensor::sqrt_];
    for function in above_zero {
        check([&[2, 3]], |[x]| function(&positive(x)));
    }

    check([&[4]], |[x]| positive(x).pow(-1.5) + x.pow(0) + x.pow(3));
    check([&[4]], |[x]| 2.0 / positive(x) - 3 * x + (1.0 - x) / 4);
    check([&[3, 4]], |[x]| x.dropout(0.4, true));
}

#[test]
fn broadcast_arithmetic() {
    for shapes in [[&[2, 3][..], &[2, 3]], [&[2, 1, 3], &[4, 1]], [&[], &[3]]] {
        check(shapes, |[a, b]| a + b);
        check(shapes, |[a, b]| a - b);
        check(shapes, |[a, b]| a * b * a);
        check(shapes, |[a, b]| a / positive(b));
        check(shapes, |[a, b]| positive(a).pow(b));
        check(shapes, |[a, b]| Tensor::where_(&a.gt(b), a, b * 2));
    }
    check([&[2, 3]], |[a]| a.masked_fill(&a.lt(0), 5.0));
}

#[test]
fn changes_in_place() {
    let shapes: [&[usize]; 3] = [&[2, 3], &[3], &[2, 1]];
    check(shapes, |[a, b, c]| a.copy().mul_(b).div_(positive(c)).sub_(b).add_(c));
    check(shapes, |[a, b, c]| {
        a.copy().addcmul_(b, c, 0.3).addcdiv_(b, &positive(c), 2.0).lerp_(b, 0.25)
    });
    check([&[3]], |[a]| {
        let a = a.copy();
        a.mul_(&a)
    });
}

#[test]
fn changes_through_views() {
    check([&[3, 4], &[3]], |[a, b]| {
        let whole = a.t().copy();
        let earlier_view = whole.narrow(0, 1, 2).unsqueeze(0).expand([2, 2, 3]);
        whole.select(0, 1).mul_(b);
        whole.select(1, 2).fill_(1.0);
        earlier_view.sum_dim([0, 1], false) * whole
    });
    check([&[2]], |[a]| {
        let buffer = Tensor::zeros([3, 2]).double();
        let row = buffer.select(0, 1);
        row.copy_(a).exp_();
        &buffer * &row
    });
}

#[test]
fn views_and_joins() {
    check([&[2, 3, 4]], |[x]| x.permute([2, 0, 1]).reshape([4, -1]).t());
    check([&[2, 3, 4]], |[x]| {
        x.narrow(2, 1, 2).select(1, -1).unsqueeze(1).expand([-1, 3, -1]).flatten(1)
    });
    check([&[2, 1, 4]], |[x]| x.squeeze(1).transpose(0, 1).contiguous());
    check([&[2, 3], &[2, 1]], |[a, b]| Tensor::cat(&[a, b, a], -1));
    check([&[2, 3], &[2, 3]], |[a, b]| Tensor::stack(&[a, b], 1));
    check([&[3]], |[x]| x.to(&Device::cpu()).exp().to(x.device()));
}

#[test]
fn reductions() {
    check([&[2, 3]], |[x]| x.sum() * x.mean() + x.max() - x.min() * 2);
    for keepdim in [false, true] {
        check([&[2, 3, 4]], |[x]| x.sum_dim([0, -1], keepdim));
        check([&[2, 3, 4]], |[x]| x.mean_dim(1, keepdim));
        check([&[2, 3, 4]], |[x]| {
            let (largest, _) = x.max_dim(1, keepdim);
            let (smallest, _) = x.min_dim(1, keepdim);
            largest * smallest
        });
    }
}

#[test]
fn products() {
    let pairs: [[&[usize]; 2]; 7] = [
        [&[3], &[3]],
        [&[2, 3], &[3]],
        [&[3], &[2, 3, 2]],
        [&[2, 3], &[3, 4]],
        [&[2, 2, 3], &[3, 2]],
        [&[2, 3], &[2, 3, 2]],
        [&[2, 1, 2, 3], &[3, 3, 2]],
    ];
    for shapes in pairs {
        check(shapes, |[a, b]| a.matmul(b));
    }

    check([&[3, 2], &[4, 3]], |[a, b]| a.t().matmul(&b.t()).sum());
    for input in [&[3][..], &[2, 3], &[2, 2, 3]] {
        check([input, &[4, 3], &[4]], |[x, w, b]| x.linear(w, Some(b)));
    }
}

#[test]
fn convolutions_and_pooling() {
    let options = ConvOptions::default();
    check([&[2, 2, 4, 5], &[3, 2, 2, 3], &[3]], |[x, w, b]| x.conv2d(w, Some(b), options));
    let general = options.stride([2, 1]).padding([1, 2]).dilation([1, 2]).groups(2);
    check([&[4, 5, 4], &[2, 2, 3, 2]], |[x, w]| x.transpose(1, 2).conv2d(w, None, general));
    check([&[2, 2, 7], &[3, 2, 3], &[3]], |[x, w, b]| {
        x.conv1d(w, Some(b), options.stride(2).padding(1))
    });

    let overlapping = PoolOptions::new(3).stride(2).padding(1);
    check([&[2, 2, 5, 6]], |[x]| x.max_pool2d(overlapping) + x.avg_pool2d(overlapping));
    check([&[1, 5, 6]], |[x]| x.max_pool2d(PoolOptions::new(2).dilation(2)));
    check([&[2, 2, 7]], |[x]| x.max_pool1d(3) + x.avg_pool1d(3));
}

#[test]
fn indexing_and_losses() {
    let ids = |values: &[i64]| Tensor::from_slice(values);
    check([&[4, 3]], |[w]| ids(&[0, 3, 3, 1, 0, 0]).view([2, 3]).t().embedding(w));
    check([&[3, 4]], |[x]| x.index_select(1, &ids(&[2, 2, 0])));
    check([&[3, 4]], |[x]| x.gather(1, &ids(&[1, 1, 3, 0]).view([2, 2])));
    check([&[2, 3, 2]], |[x]| x.softmax(1) + x.log_softmax(-1));
    check([&[4, 3]], |[x]| x.cross_entropy(&ids(&[2, -100, 0, 2])));
}
