//! The CPU back end at sizes that span tiles and threads, under each set of instructions.
//!
//! Whole numbers keep every sum exact, so the results have to equal their definitions.

use std::ops::Range;
use std::process::Command;

use fastrand::Rng;
use oomph::ndarray::{self, Array4, Axis, Ix2, Ix4};
use oomph::prelude::*;

/// Small whole numbers, with the dimensions in any order in memory and perhaps with gaps.
fn scattered(rng: &mut Rng, shape: &[usize], dtype: DType) -> Tensor {
    let mut order: Vec<usize> = (0..shape.len()).collect();
    if rng.bool() {
        rng.shuffle(&mut order);
    }

    let mut stored_shape: Vec<usize> = order.iter().map(|&dim| shape[dim]).collect();
    let last = shape.len() - 1;
    let row_length = stored_shape[last];
    let gap = rng.usize(..2);
    stored_shape[last] += gap;
    let stored = Tensor::randint(-2, 3, &stored_shape[..]).to_dtype(dtype);

    let mut inverse_order = vec![0; shape.len()];
    for (position, &dim) in order.iter().enumerate() {
        inverse_order[dim] = position as isize;
    }
    stored.narrow(-1, gap, row_length).permute(&inverse_order[..])
}

fn values<D: ndarray::Dimension>(tensor: &Tensor) -> ndarray::Array<f64, D> {
    tensor.detach().to_ndarray::<f64>().into_dimensionality().unwrap()
}

/// Runs a check with each seed, in `f64` for every fourth. A failure shows the seeds up to its own.
fn each_seed(seeds: u64, check: impl Fn(&mut Rng, DType)) {
    Device::new("cpu").unwrap().scope(|| {
        for seed in 0..seeds {
            println!("seed {seed}");
            manual_seed(seed);
            let dtype = if seed % 4 == 3 { DType::F64 } else { DType::F32 };
            check(&mut Rng::with_seed(seed), dtype);
        }
    });
}

/// One number for the rows, and one for the columns.
fn pair(rng: &mut Rng, range: Range<usize>) -> [usize; 2] {
    [rng.usize(range.clone()), rng.usize(range)]
}

/// How a convolution or a pool moves over an image.
#[derive(Debug)]
struct Window {
    size: [usize; 2],
    stride: [usize; 2],
    dilation: [usize; 2],
    padding: [usize; 2],
}

impl Window {
    /// The pixel that a tap reads for a pixel of the result. Padding lies outside any image.
    fn source(&self, result: [usize; 2], tap: [usize; 2]) -> [usize; 2] {
        let along = |axis: usize| {
            let padded = result[axis] * self.stride[axis] + tap[axis] * self.dilation[axis];
            padded.wrapping_sub(self.padding[axis])
        };
        [along(0), along(1)]
    }
}

#[test]
fn exact_products() {
    each_seed(60, |rng, dtype| {
        let mut sizes = [rng.usize(..40), rng.usize(..300), rng.usize(..1100)];
        rng.shuffle(&mut sizes);
        let [rows, inner, columns] = sizes;
        let left = scattered(rng, &[rows, inner], dtype);
        let right = scattered(rng, &[inner, columns], dtype);

        let expected = values::<Ix2>(&left).dot(&values::<Ix2>(&right));
        assert!(values(&left.matmul(&right)) == expected, "{sizes:?}");
    });
}

#[derive(PartialEq)]
struct Convolved {
    result: Array4<f64>,
    input_gradient: Array4<f64>,
    weight_gradient: Array4<f64>,
}

fn convolve_by_definition(
    input: &Array4<f64>,
    weight: &Array4<f64>,
    result_gradient: &Array4<f64>,
    window: &Window,
    filters_per_group: usize,
) -> Convolved {
    let channels_per_group = weight.len_of(Axis(1));
    let mut sums = Convolved {
        result: Array4::zeros(result_gradient.dim()),
        input_gradient: Array4::zeros(input.dim()),
        weight_gradient: Array4::zeros(weight.dim()),
    };
    for ((image, filter, row, column), gradient) in result_gradient.indexed_iter() {
        let first_channel = filter / filters_per_group * channels_per_group;
        for ((channel, down, across), factor) in weight.index_axis(Axis(0), filter).indexed_iter() {
            let [y, x] = window.source([row, column], [down, across]);
            let source = (image, first_channel + channel, y, x);
            if let Some(pixel) = input.get(source) {
                sums.result[(image, filter, row, column)] += factor * pixel;
                sums.input_gradient[source] += factor * gradient;
                sums.weight_gradient[(filter, channel, down, across)] += pixel * gradient;
            }
        }
    }
    sums
}

#[test]
fn exact_convolutions_and_their_gradients() {
    each_seed(32, |rng, dtype| {
        let window = Window {
            size: pair(rng, 1..5),
            stride: pair(rng, 1..4),
            dilation: pair(rng, 1..3),
            padding: pair(rng, 0..3),
        };
        let groups = rng.usize(1..3);
        let channels = rng.usize(1..70);
        let filters = rng.usize(1..70);
        let input_shape = [rng.usize(1..4), groups * channels, rng.usize(7..16), rng.usize(7..40)];
        let weight_shape = [groups * filters, channels, window.size[0], window.size[1]];
        let input = scattered(rng, &input_shape, dtype).requires_grad_(true);
        let weight = scattered(rng, &weight_shape, dtype).requires_grad_(true);

        let options = ConvOptions::default().stride(window.stride).dilation(window.dilation);
        let result = input.conv2d(&weight, None, options.padding(window.padding).groups(groups));
        let gradient = scattered(rng, result.shape(), dtype);
        result.backward_with(Some(&gradient), false);

        let actual = Convolved {
            result: values(&result),
            input_gradient: values(&input.grad().unwrap()),
            weight_gradient: values(&weight.grad().unwrap()),
        };
        let expected = convolve_by_definition(
            &values(&input),
            &values(&weight),
            &values(&gradient),
            &window,
            filters,
        );
        assert!(actual == expected, "{input_shape:?} in {groups} groups, {window:?}");
    });
}

#[test]
fn exact_sums_and_element_wise_results() {
    each_seed(40, |rng, dtype| {
        let mut shape = [rng.usize(1..5), rng.usize(1..20), rng.usize(1..30), rng.usize(1..700)];
        rng.shuffle(&mut shape);
        let input = scattered(rng, &shape, dtype);
        let dim = rng.usize(..4);

        let sums = input.sum_dim(dim as isize, true);
        let expected = values::<Ix4>(&input).sum_axis(Axis(dim)).insert_axis(Axis(dim));
        assert!(values(&sums) == expected, "{shape:?} along {dim}");
        assert_eq!(input.sum().item(), expected.sum(), "{shape:?}");

        let products = values::<Ix4>(&input) * expected;
        assert!(values(&(&input * &sums)) == products, "{shape:?} along {dim}");
    });
}

/// Where the first of the largest elements in a result's window is.
fn first_maximum(input: &Array4<f64>, window: &Window, result: [usize; 4]) -> [usize; 4] {
    let [image, channel, row, column] = result;
    let mut best = None;
    for down in 0..window.size[0] {
        for across in 0..window.size[1] {
            let [y, x] = window.source([row, column], [down, across]);
            let source = [image, channel, y, x];
            if let Some(&value) = input.get(source)
                && best.is_none_or(|best| value > input[best])
            {
                best = Some(source);
            }
        }
    }
    best.expect("no window is all padding")
}

#[test]
fn exact_maxima_of_windows_and_which_element_gets_the_gradient() {
    each_seed(40, |rng, dtype| {
        let size = [rng.usize(1..5), rng.usize(1..7)];
        let stride = pair(rng, 1..4);
        let padding = size.map(|length| rng.usize(..=length / 2));
        let window = Window { size, stride, padding, dilation: [1, 1] };
        let width = if rng.bool() { rng.usize(6..12) } else { rng.usize(6..1200) };
        let shape = [rng.usize(1..3), rng.usize(1..20), rng.usize(4..9), width];
        let input = scattered(rng, &shape, dtype).requires_grad_(true);

        let result = input.max_pool2d(PoolOptions::new(size).stride(stride).padding(padding));
        result.sum().backward();

        let pixels = values::<Ix4>(&input);
        let mut wins = Array4::<f64>::zeros(pixels.dim());
        for (position, &maximum) in values::<Ix4>(&result).indexed_iter() {
            let winner = first_maximum(&pixels, &window, position.into());
            assert_eq!(maximum, pixels[winner], "{shape:?}, {window:?}");
            wins[winner] += 1.0;
        }
        assert!(values(&input.grad().unwrap()) == wins, "{shape:?}, {window:?}");
    });
}

/// What the back end reads from the environment, once for each process.
struct Settings {
    threads: usize,
    vector_bits: usize,
}

/// Runs the tests whose names contain `filter` in a new process, and returns what they print.
fn rerun(filter: &str, settings: Settings) -> String {
    let output = Command::new(std::env::current_exe().unwrap())
        .args([filter, "--nocapture"])
        .env("OOMPH_NUM_THREADS", settings.threads.to_string())
        .env("OOMPH_VECTOR_BITS", settings.vector_bits.to_string())
        .output()
        .unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{printed}{errors}");
    assert!(!printed.contains(" 0 passed"), "no test has `{filter}` in its name");
    printed
}

#[test]
fn narrower_instructions_and_more_threads_are_as_exact() {
    rerun("exact_", Settings { threads: 3, vector_bits: 256 });
    rerun("exact_", Settings { threads: 1, vector_bits: 128 });
}

/// Takes three steps, and prints their losses for the test of threads.
fn assert_learns(model: &dyn Forward, input: &Tensor, rows: usize) {
    let mut optimizer = optim::Adam::new(model.parameters(), 1e-4);
    let labels = Tensor::randint(0, 10, [rows]);
    let mut losses = Vec::new();
    for _ in 0..3 {
        optimizer.zero_grad();
        let loss = model.forward(input).reshape([rows as i64, -1]).cross_entropy(&labels);
        loss.backward();
        optimizer.step();
        losses.push(loss.item());
    }
    assert!(losses[2] < losses[0], "{losses:?}");
    println!("losses {losses:?}");
}

#[test]
fn training_lowers_the_loss() {
    Device::new("cpu").unwrap().scope(|| {
        manual_seed(1);
        assert_learns(&models::ResNet::resnet18(10), &Tensor::randn([4, 3, 48, 48]), 4);

        let config = models::Gpt2Config::default().vocabulary(300).positions(160);
        let gpt2 = models::Gpt2::new(config.width(64).heads(2).layers(1));
        assert_learns(&gpt2, &Tensor::randint(0, 300, [4, 160]), 4 * 160);
    });
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    let losses_with = |threads| -> Vec<String> {
        let printed = rerun("training_", Settings { threads, vector_bits: 512 });
        let found = printed.lines().filter_map(|line| line.split_once("losses"));
        found.map(|(_, losses)| losses.to_owned()).collect()
    };
    let on_one_thread = losses_with(1);
    assert_eq!(on_one_thread.len(), 2);
    assert_eq!(on_one_thread, losses_with(3));
}
