//! The CPU back end at sizes that span tiles and threads, under each set of instructions.
//!
//! Whole numbers keep every sum exact, so the results have to equal their definitions.

use std::process::Command;

use fastrand::Rng;
use oomph::ndarray::{self, Array4, Axis, Ix2, Ix4};
use oomph::prelude::*;

/// Small whole numbers, with the dimensions in any order in memory and perhaps with gaps.
fn scattered(rng: &mut Rng, shape: &[usize], dtype: DType) -> Tensor {
    let mut order = Vec::from_iter(0..shape.len());
    if rng.bool() {
        rng.shuffle(&mut order);
    }
    let (mut stored, gap) = (Vec::from_iter(order.iter().map(|&dim| shape[dim])), rng.usize(..2));
    stored[shape.len() - 1] += gap;
    let whole = Tensor::randint(-2, 3, &stored[..]).to_dtype(dtype);
    let position = |dim| order.iter().position(|&other| other == dim).unwrap() as isize;
    let positions = Vec::from_iter((0..shape.len()).map(position));
    whole.narrow(-1, gap, stored[shape.len() - 1] - gap).permute(&positions[..])
}

fn values<D: ndarray::Dimension>(tensor: &Tensor) -> ndarray::Array<f64, D> {
    tensor.detach().to_ndarray::<f64>().into_dimensionality().unwrap()
}

fn each_seed(seeds: u64, check: impl Fn(&mut Rng, DType) -> Result<(), String>) {
    Device::new("cpu").unwrap().scope(|| {
        for seed in 0..seeds {
            manual_seed(seed);
            let dtype = if seed % 4 == 3 { DType::F64 } else { DType::F32 };
            check(&mut Rng::with_seed(seed), dtype).unwrap_or_else(|case| panic!("{seed}: {case}"));
        }
    });
}

#[test]
fn exact_products() {
    each_seed(60, |rng, dtype| {
        let mut sizes = [rng.usize(..40), rng.usize(..300), rng.usize(..1100)];
        rng.shuffle(&mut sizes);
        let [m, k, n] = sizes;
        let [a, b] = [[m, k], [k, n]].map(|shape| scattered(rng, &shape, dtype));
        let expected = values::<Ix2>(&a).dot(&values::<Ix2>(&b));
        (values(&a.matmul(&b)) == expected).then_some(()).ok_or(format!("{sizes:?}"))
    });
}

#[test]
fn exact_convolutions_and_their_gradients() {
    each_seed(32, |rng, dtype| {
        let [size, stride, dilation, padding] =
            [1..5, 1..4, 1..3, 0..3].map(|range| [rng.usize(range.clone()), rng.usize(range)]);
        let (groups, channels, filters) = (rng.usize(1..3), rng.usize(1..70), rng.usize(1..70));
        let image = [rng.usize(1..4), groups * channels, rng.usize(7..16), rng.usize(7..40)];
        let x = scattered(rng, &image, dtype).requires_grad_(true);
        let w = scattered(rng, &[groups * filters, channels, size[0], size[1]], dtype);
        let options = ConvOptions::default().stride(stride).dilation(dilation).padding(padding);
        let y = x.conv2d(&w.requires_grad_(true), None, options.groups(groups));
        let slope = scattered(rng, y.shape(), dtype);
        y.backward_with(Some(&slope), false);

        let [input, weight, slope] = [&x, &w, &slope].map(values::<Ix4>);
        let mut expected = [&slope, &input, &weight].map(|like| Array4::<f64>::zeros(like.dim()));
        for (result @ (n, filter, row, column), slope) in slope.indexed_iter() {
            for ((channel, down, across), w) in weight.index_axis(Axis(0), filter).indexed_iter() {
                let along = |axis: usize, result: usize, tap: usize| {
                    (result * stride[axis] + tap * dilation[axis]).wrapping_sub(padding[axis])
                };
                let plane = filter / filters * channels + channel;
                let at = (n, plane, along(0, row, down), along(1, column, across));
                if let Some(x) = input.get(at) {
                    expected[0][result] += w * x;
                    expected[1][at] += w * slope;
                    expected[2][(filter, channel, down, across)] += x * slope;
                }
            }
        }
        let actual = [y, x.grad().unwrap(), w.grad().unwrap()].map(|it| values::<Ix4>(&it));
        (actual == expected).then_some(()).ok_or(format!("{image:?}, {size:?}, {options:?}"))
    });
}

#[test]
fn exact_sums_and_element_wise_results() {
    each_seed(40, |rng, dtype| {
        let mut shape = [rng.usize(1..5), rng.usize(1..20), rng.usize(1..30), rng.usize(1..700)];
        rng.shuffle(&mut shape);
        let (x, dim) = (scattered(rng, &shape, dtype), rng.usize(..4));
        let sums = x.sum_dim(dim as isize, true);
        let expected = values::<Ix4>(&x).sum_axis(Axis(dim)).insert_axis(Axis(dim));
        let is_right = values(&sums) == expected
            && x.sum().item() == expected.sum()
            && values(&(&x * &sums)) == values::<Ix4>(&x) * expected;
        is_right.then_some(()).ok_or(format!("{shape:?} along {dim}"))
    });
}

#[test]
fn exact_maxima_of_windows_and_which_element_gets_the_gradient() {
    each_seed(40, |rng, dtype| {
        let size = [rng.usize(1..5), rng.usize(1..7)];
        let (stride, padding) =
            ([rng.usize(1..4), rng.usize(1..4)], size.map(|it| rng.usize(..=it / 2)));
        let width = if rng.bool() { rng.usize(6..12) } else { rng.usize(6..1200) };
        let image = [rng.usize(1..3), rng.usize(1..20), rng.usize(4..9), width];
        let x = scattered(rng, &image, dtype).requires_grad_(true);
        let y = x.max_pool2d(PoolOptions::new(size).stride(stride).padding(padding));
        y.sum().backward();

        let (input, actual) = (values::<Ix4>(&x), values::<Ix4>(&y));
        let mut wins = Array4::<f64>::zeros(input.dim());
        let expected = Array4::from_shape_fn(actual.dim(), |(n, c, row, column)| {
            let along = |axis: usize, result: usize| {
                (0..size[axis])
                    .map(move |tap| (result * stride[axis] + tap).wrapping_sub(padding[axis]))
            };
            let taps = along(0, row).flat_map(|y| along(1, column).map(move |x| (n, c, y, x)));
            let inside = taps.filter(|&at| input.get(at).is_some());
            let first = inside.reduce(|best, at| if input[at] > input[best] { at } else { best });
            wins[first.unwrap()] += 1.0;
            input[first.unwrap()]
        });
        let is_right = actual == expected && values(&x.grad().unwrap()) == wins;
        is_right.then_some(()).ok_or(format!("{image:?}, {size:?}, {stride:?}, {padding:?}"))
    });
}

/// Runs the tests whose names start so in a new process, since the settings are read once.
fn rerun(tests: &str, threads: usize, bits: usize) -> String {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([tests, "--nocapture"]).env("OOMPH_NUM_THREADS", threads.to_string());
    let done = command.env("OOMPH_VECTOR_BITS", bits.to_string()).output().unwrap();
    let [printed, errors] = [done.stdout, done.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(done.status.success() && !printed.contains(" 0 passed"), "{printed}{errors}");
    printed
}

#[test]
fn narrower_instructions_and_more_threads_are_as_exact() {
    rerun("exact_", 3, 256);
    rerun("exact_", 1, 128);
}

#[test]
fn training_lowers_the_loss() {
    Device::new("cpu").unwrap().scope(|| {
        manual_seed(1);
        let config = models::Gpt2Config::default().vocabulary(300).positions(160);
        let gpt2 = models::Gpt2::new(config.width(64).heads(2).layers(1));
        let cases: [(&dyn Forward, _, usize); 2] = [
            (&models::ResNet::resnet18(10), Tensor::randn([4, 3, 48, 48]), 4),
            (&gpt2, Tensor::randint(0, 300, [4, 160]), 640),
        ];
        for (model, input, rows) in cases {
            let mut optimizer = optim::Adam::new(model.parameters(), 1e-4);
            let labels = Tensor::randint(0, 10, [rows]);
            let losses = [(); 3].map(|()| {
                optimizer.zero_grad();
                let loss = model.forward(&input).reshape([rows as i64, -1]).cross_entropy(&labels);
                loss.backward();
                optimizer.step();
                loss.item()
            });
            assert!(losses[2] < losses[0], "{losses:?}");
            println!("losses {losses:?}");
        }
    });
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    let [one, several] = [1, 3].map(|threads| {
        let printed = rerun("training_", threads, 512);
        Vec::from_iter(printed.lines().filter_map(|it| Some(it.split_once("losses")?.1.to_owned())))
    });
    assert!(one.len() == 2 && one == several, "{one:?} and {several:?}");
}
