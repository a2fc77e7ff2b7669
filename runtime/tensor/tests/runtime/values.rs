//! What the operations compute, against known answers and plain loops.

use oomph::ndarray::{Array, Array4, Axis, Dimension, Ix2, Ix4, array};
use oomph::prelude::*;

use crate::{assert_close, floats, simulated, with_values};

/// Each floating-point type, with its tolerance.
const FLOATS: [(DType, f64); 4] =
    [(DType::F64, 1e-12), (DType::F32, 1e-5), (DType::F16, 1e-3), (DType::BF16, 8e-3)];

#[test]
fn arrays_of_every_type_come_back_unchanged() {
    fn round_trip<T: oomph::Element + PartialEq + std::fmt::Debug>(a: T, b: T) {
        let array = array![[a, b, b], [b, a, b]];
        let tensor = Tensor::from_ndarray(&array.t());
        assert_eq!(tensor.dtype(), T::DTYPE);
        assert_eq!(tensor.t().copy().to_ndarray::<T>(), array.into_dyn());
    }
    with_values(|| {
        round_trip(1.5f32, -0.1);
        round_trip(1e300f64, 0.1);
        round_trip(f16::MAX, f16::from_f32(0.1));
        round_trip(bf16::MAX, bf16::from_f32(0.1));
        round_trip(i64::MAX, i64::MIN + 1);
        round_trip(255u8, 0);
        round_trip(true, false);
    });
}

#[test]
fn types_promote_as_in_pytorch() {
    use DType::*;
    with_values(|| {
        let ones_of = |dtype| Tensor::ones([2]).to_dtype(dtype);
        for (a, b, sum) in [(F16, BF16, F32), (I64, F16, F16), (Bool, U8, U8), (F32, F64, F64)] {
            assert_eq!((ones_of(a) + ones_of(b)).dtype(), sum);
        }
        assert_eq!((ones_of(F16) * 2.5).dtype(), F16);
        assert_eq!((ones_of(F16) * ones_of(F64).sum()).dtype(), F16);
        assert_eq!((ones_of(I64) * 2.5).dtype(), F32);
        assert_eq!((ones_of(I64) / 2).to_vec::<f32>(), [0.5, 0.5]);
        assert_eq!((ones_of(U8) - 2).to_vec::<u8>(), [255, 255]);
        assert_eq!(Tensor::full([1], f64::NAN).long().to_vec::<i64>(), [0]);
        assert_eq!(ones_of(Bool).sum().to_vec::<i64>(), [2]);
        assert_eq!((Tensor::full([1], i64::MAX - 1) + 1).to_vec::<i64>(), [i64::MAX]);
    });
}

#[test]
fn element_wise_functions_agree_with_the_standard_library() {
    /// A function of tensors, and its definition for one number.
    type Case = (fn(&Tensor) -> Tensor, fn(f64) -> f64);
    let cases: [Case; 12] = [
        (Tensor::neg, |x| -x),
        (Tensor::abs, f64::abs),
        (Tensor::sign, f64::signum),
        (Tensor::exp, f64::exp),
        (Tensor::tanh, f64::tanh),
        (Tensor::relu, |x| x.max(0.0)),
        (Tensor::sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
        (|x| x.abs().log(), |x| x.abs().ln()),
        (|x| x.abs().sqrt(), |x| x.abs().sqrt()),
        (|x| x.pow(3), |x| x * x * x),
        (|x| x / 3, |x| x / 3.0),
        (
            |x| x.ge(0.5).long() + x.lt(0).long() * 2,
            |x| f64::from(x >= 0.5) + 2.0 * f64::from(x < 0.0),
        ),
    ];
    with_values(|| {
        for (dtype, tolerance) in FLOATS {
            // Longer than one run of the cpu back end, and not in row-major order.
            let x = Tensor::randn([3, 401]).to_dtype(dtype).t();
            for (function, definition) in cases {
                let expected: Vec<f64> = x.to_vec().into_iter().map(definition).collect();
                assert_close(&function(&x), &expected, tolerance);
            }
        }
    });
}

#[test]
fn views_share_storage_and_overlapping_writes_read_the_old_values() {
    with_values(|| {
        let x = Tensor::arange(0, 4).view([2, 2]);
        x.t().select(0, 1).mul_(10);
        assert_eq!(x.to_vec::<i64>(), [0, 10, 2, 30]);
        x.add_(x.t());
        assert_eq!(x.to_vec::<i64>(), [0, 12, 12, 60]);
        assert!(x.reshape([4]).shares_storage(&x) && !x.t().reshape([4]).shares_storage(&x));
    });
}

#[test]
fn reductions_find_the_first_extreme_and_keep_nan() {
    with_values(|| {
        let x = floats(&[1.0, 5.0, 5.0, -2.0, 0.0, -2.0], &[2, 3]);
        assert_close(&x.sum_dim(0, false), &[-1.0, 5.0, 3.0], 0.0);
        assert_close(&x.mean_dim(-1, true), &[11.0 / 3.0, -4.0 / 3.0], 1e-7);
        assert_eq!(x.argmax(1).to_vec::<i64>(), [1, 1]);
        assert_eq!(x.argmin(1).to_vec::<i64>(), [0, 0]);
        assert_close(&Tensor::ones([37, 70]).sum_dim(0, false), &[37.0; 70], 0.0);
        assert!(floats(&[1.0, f32::NAN, 3.0], &[3]).max().item().is_nan());
        assert_eq!(Tensor::ones([70_000]).half().mean().item(), 1.0);
    });
}

fn as_array<D: Dimension>(tensor: &Tensor) -> Array<f64, D> {
    tensor.to_ndarray().into_dimensionality().unwrap()
}

#[test]
fn products_agree_with_ndarray() {
    with_values(|| {
        for (dtype, tolerance) in FLOATS {
            let left = (Tensor::randn([261, 5]) / 16).to_dtype(dtype).t();
            let right = Tensor::randn([261, 270]).to_dtype(dtype).narrow(1, 2, 259);
            let product = as_array::<Ix2>(&left).dot(&as_array::<Ix2>(&right));
            let expected: Vec<f64> = product.iter().copied().collect();
            assert_close(&left.matmul(&right), &expected, tolerance);

            let bias = Tensor::ones([259]).to_dtype(dtype);
            let with_bias: Vec<f64> = expected.iter().map(|value| value + 1.0).collect();
            assert_close(&left.linear(&right.t(), Some(&bias)), &with_bias, tolerance);
        }
    });
}

#[test]
fn convolution_agrees_with_its_definition() {
    with_values(|| {
        for (dtype, tolerance) in FLOATS {
            let input = Tensor::randn([2, 90, 13, 21]).to_dtype(dtype);
            let weight = (Tensor::randn([4, 45, 3, 2]) / 16).to_dtype(dtype);
            let options =
                ConvOptions::default().stride([2, 1]).padding([1, 2]).dilation([1, 3]).groups(2);
            let actual = input.conv2d(&weight, None, options);

            let pixels = as_array::<Ix4>(&input);
            let filters = as_array::<Ix4>(&weight);
            let expected = Array4::from_shape_fn((2, 4, 7, 22), |(image, filter, row, column)| {
                let group = filter / 2;
                let mut sum = 0.0;
                for ((channel, down, across), factor) in
                    filters.index_axis(Axis(0), filter).indexed_iter()
                {
                    // Padding wraps around to an index that is out of range.
                    let y = (2 * row + down).wrapping_sub(1);
                    let x = (column + 3 * across).wrapping_sub(2);
                    sum += factor * pixels.get((image, 45 * group + channel, y, x)).unwrap_or(&0.0);
                }
                sum
            });
            assert_eq!(actual.shape(), expected.shape());
            assert_close(&actual, expected.as_slice().unwrap(), tolerance);
        }
    });
}

#[test]
fn pooling_indexing_and_losses_give_known_answers() {
    with_values(|| {
        let image = Tensor::arange(1.0, 10.0).view([1, 3, 3]);
        let padded = PoolOptions::new(2).padding(1);
        assert_close(&image.neg().max_pool2d(padded), &[-1.0, -2.0, -4.0, -5.0], 0.0);
        assert_close(&image.avg_pool2d(padded), &[0.25, 1.25, 2.75, 7.0], 0.0);

        let table = image.squeeze(0);
        let ids = Tensor::from_slice(&[2i64, 0]);
        assert_close(&ids.embedding(&table), &[7.0, 8.0, 9.0, 1.0, 2.0, 3.0], 0.0);
        assert_close(&table.index_select(1, &ids), &[3.0, 1.0, 6.0, 4.0, 9.0, 7.0], 0.0);
        assert_close(&table.gather(1, &ids.view([2, 1])), &[3.0, 4.0], 0.0);

        let scores = floats(&[1000.0, 1000.0, 0.0, 3f32.ln(), 7.0, 9.0], &[3, 2]);
        assert_close(&scores.softmax(1).narrow(0, 0, 2), &[0.5, 0.5, 0.25, 0.75], 1e-6);
        let loss = scores.cross_entropy(&Tensor::from_slice(&[1i64, 0, -100]));
        assert_close(&loss, &[(2f64.ln() + 4f64.ln()) / 2.0], 1e-6);
    });
}

#[test]
fn a_frequent_words_gradient_is_summed_in_full_precision() {
    with_values(|| {
        let weight = Tensor::ones([2, 1]).bfloat16().requires_grad_(true);
        Tensor::full([1024], 1).embedding(&weight).sum().backward();
        assert_close(&weight.grad().unwrap(), &[0.0, 1024.0], 0.0);
    });
}

#[test]
fn random_numbers_repeat_under_a_seed_and_have_their_moments() {
    with_values(|| {
        let draw_twice = |seed| {
            manual_seed(seed);
            [Tensor::randn([5]).to_vec::<f32>(), Tensor::randn([5]).to_vec()]
        };
        assert_eq!(draw_twice(3), draw_twice(3));
        assert_ne!(draw_twice(3), draw_twice(4));
        let [first, second] = draw_twice(3);
        assert_ne!(first, second);

        let many = [40_000];
        let moments = |x: Tensor| Tensor::stack(&[x.float().mean(), x.float().square().mean()], 0);
        assert_close(&moments(Tensor::randn(many)), &[0.0, 1.0], 0.03);
        assert_close(&moments(Tensor::rand(many)), &[0.5, 1.0 / 3.0], 0.01);
        assert_close(&moments(Tensor::randint(-1, 2, many)), &[0.0, 2.0 / 3.0], 0.02);
        assert_close(&moments(Tensor::ones(many).dropout(0.2, true)), &[1.0, 1.25], 0.02);
    });
}

#[test]
fn empty_tensors_pass_through() {
    with_values(|| {
        let weight = Tensor::ones([3, 2]).requires_grad_(true);
        let loss = Tensor::zeros([0, 3]).matmul(&weight).relu().softmax(1).sum();
        loss.backward();
        assert_eq!(loss.item(), 0.0);
        assert_close(&weight.grad().unwrap(), &[0.0; 6], 0.0);
    });
}

#[test]
fn printing_shows_values_only_where_there_are_some() {
    let printed =
        |tensor: Tensor| tensor.to_string().replace(&tensor.device().to_string(), "DEVICE");
    with_values(|| {
        let x = floats(&[1.0, -2.5, 3.0, 4.0], &[2, 2]).requires_grad_(true);
        assert_eq!(
            printed(x.relu()),
            "tensor([[1.0000, 0.0000],\n        [3.0000, 4.0000]], f32 [2, 2], DEVICE, grad_fn=relu)"
        );
        assert_eq!(
            printed(Tensor::arange(0, 2000)),
            "tensor([   0,    1,    2, ..., 1997, 1998, 1999], i64 [2000], DEVICE)"
        );
    });
    simulated("t4", || {
        assert_eq!(Tensor::ones([2]).to_string(), "tensor(no values, f32 [2], sim t4)");
        assert!(Tensor::ones([1]).item().is_nan());
    });
}
