//! The CPU back end at sizes that span tiles and threads, under each set of instructions.
//!
//! Whole numbers keep every sum exact, so the results have to equal their definitions.

use std::ops::Range;
use std::process::Command;

use fastrand::Rng;
use oomph::ndarray::{self, Array2, Array4, Axis, Ix1, Ix2, Ix4};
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

/// The types that are computed in `f32`.
const SINGLE_AND_HALVES: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

/// Checks a product with a bias. Its sums are exact, so it is rounded only when it is stored.
fn assert_product(rng: &mut Rng, [rows, inner, columns]: [usize; 3], dtype: DType) {
    let left = scattered(rng, &[rows, inner], dtype);
    let weight = scattered(rng, &[columns, inner], dtype);
    let bias = scattered(rng, &[columns], dtype);

    let exact = values::<Ix2>(&left).dot(&values::<Ix2>(&weight).t());
    let rounded = |exact: &Array2<f64>| values::<Ix2>(&Tensor::from_ndarray(exact).to_dtype(dtype));
    let case = format!("{rows} × {inner} × {columns} in {dtype}");
    assert!(values(&left.matmul(&weight.t())) == rounded(&exact), "{case}");
    let with_bias = left.linear(&weight, Some(&bias));
    assert!(values(&with_bias) == rounded(&(exact + values::<Ix1>(&bias))), "{case}");
}

#[test]
fn exact_products_in_half_precision() {
    each_seed(16, |rng, _| {
        let mut sizes = [rng.usize(7..40), rng.usize(7..100), rng.usize(7..600)];
        rng.shuffle(&mut sizes);
        for dtype in [DType::F16, DType::BF16] {
            assert_product(rng, sizes, dtype);
        }
    });
}

#[test]
fn exact_products_with_few_rows_or_columns() {
    each_seed(24, |rng, _| {
        let few = rng.usize(1..8);
        let [inner, many] = match rng.usize(..3) {
            0 => [rng.usize(..20), rng.usize(1..700)],
            1 => [rng.usize(16..300), rng.usize(1..300)],
            _ => [rng.usize(4000..4300), rng.usize(1..20)],
        };
        let sizes = if rng.bool() { [few, inner, many] } else { [many, inner, few] };
        for dtype in SINGLE_AND_HALVES {
            assert_product(rng, sizes, dtype);
        }
    });
}

#[test]
fn exact_conversions_of_runs_of_halves() {
    each_seed(8, |rng, _| {
        let length = rng.usize(1..1500);
        let singles = (Tensor::randn([length + 1]) * 100.0).narrow(0, 1, length);
        for dtype in [DType::F16, DType::BF16] {
            // Elements with gaps between them are converted one at a time.
            let apart = Tensor::zeros_of([length, 2], dtype).select(1, 0);
            apart.copy_(&singles);
            let together = singles.to_dtype(dtype).float();
            assert_eq!(values::<Ix1>(&together), values::<Ix1>(&apart.float()), "{dtype}");
        }
    });
}

#[test]
fn exact_first_and_second_powers() {
    each_seed(4, |rng, dtype| {
        let input = scattered(rng, &[5, 37], dtype);
        for exponent in 0..4 {
            let expected = values::<Ix2>(&input).powi(exponent);
            assert_eq!(values::<Ix2>(&input.pow(f64::from(exponent))), expected);
        }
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

/// The tensors that a convolution and its two gradients are made from.
struct Problem {
    input: Tensor,
    weight: Tensor,
    gradient: Tensor,
    window: Window,
    groups: usize,
}

impl Problem {
    /// `sizes` are those of the batch, of a group's channels, of the height and of the width.
    fn new(
        rng: &mut Rng,
        window: Window,
        sizes: [usize; 4],
        filters: usize,
        groups: usize,
    ) -> Self {
        let [batch, channels, height, width] = sizes;
        let windows = |axis: usize, length: usize| {
            let reach = (window.size[axis] - 1) * window.dilation[axis] + 1;
            (length + 2 * window.padding[axis] - reach) / window.stride[axis] + 1
        };
        let mut make = |shape: [usize; 4]| scattered(rng, &shape, DType::F32);
        Self {
            input: make([batch, groups * channels, height, width]),
            weight: make([groups * filters, channels, window.size[0], window.size[1]]),
            gradient: make([batch, groups * filters, windows(0, height), windows(1, width)]),
            window,
            groups,
        }
    }

    /// The result, and the gradients of the input and of the weight.
    fn solve(&self, dtype: DType) -> [Tensor; 3] {
        let Self { window, groups, .. } = self;
        let input = self.input.to_dtype(dtype).detach().requires_grad_(true);
        let weight = self.weight.to_dtype(dtype).detach().requires_grad_(true);
        let options = ConvOptions::default().stride(window.stride).dilation(window.dilation);
        let result = input.conv2d(&weight, None, options.padding(window.padding).groups(*groups));
        result.backward_with(Some(&self.gradient.to_dtype(dtype)), false);
        [result.detach(), input.grad().unwrap(), weight.grad().unwrap()]
    }

    fn assert_is_as_defined(&self, dtype: DType) {
        let [result, input_gradient, weight_gradient] = self.solve(dtype).each_ref().map(values);
        let expected = convolve_by_definition(
            &values(&self.input),
            &values(&self.weight),
            &values(&self.gradient),
            &self.window,
            self.weight.size(0) / self.groups,
        );
        assert!(Convolved { result, input_gradient, weight_gradient } == expected, "{self}");
    }
}

impl std::fmt::Display for Problem {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{:?} by {:?}, {:?}", self.input.shape(), self.weight.shape(), self.window)
    }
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
        let filters = rng.usize(1..70);
        let sizes = [rng.usize(1..4), rng.usize(1..70), rng.usize(7..16), rng.usize(7..40)];
        Problem::new(rng, window, sizes, filters, groups).assert_is_as_defined(dtype);
    });
}

/// The patches of one row of one image are evenly spaced, and overlap.
#[test]
fn exact_convolutions_that_are_products_with_few_rows() {
    each_seed(24, |rng, dtype| {
        let size = [1, rng.usize(1..7)];
        let window = Window { size, stride: pair(rng, 1..3), dilation: [1; 2], padding: [0; 2] };
        let filters = rng.usize(1..9);
        let sizes = [1, rng.usize(1..3), 1, rng.usize(7..700)];
        Problem::new(rng, window, sizes, filters, 1).assert_is_as_defined(dtype);
    });
}

fn three_by_three(padding: [usize; 2]) -> Window {
    Window { size: [3; 2], stride: [1; 2], dilation: [1; 2], padding }
}

#[test]
fn exact_convolutions_in_winograds_form() {
    each_seed(3, |rng, dtype| {
        let window = three_by_three(pair(rng, 0..3));
        Problem::new(rng, window, [3, 17, 9, 8], 19, 1).assert_is_as_defined(dtype);
    });

    // Double precision never takes that form, and is far quicker here than the definition.
    let images = [[1, 5, 151], [1, 211, 4], [29, 3, 4], [7, 7, 7], [3, 14, 13], [2, 23, 30]];
    each_seed(2, |rng, _| {
        for [batch, height, width] in images {
            let window = three_by_three(pair(rng, 0..3));
            let [channels, filters] = pair(rng, 16..if height < 8 { 140 } else { 70 });
            let groups = if channels + filters < 100 { 2 } else { 1 };
            let problem =
                Problem::new(rng, window, [batch, channels, height, width], filters, groups);
            let exact = problem.solve(DType::F64);
            for dtype in SINGLE_AND_HALVES {
                // Smaller images than these are not sure to take the form, and then halves are
                // rounded more than once.
                if dtype != DType::F32 && height.min(width) < 7 {
                    continue;
                }
                for (actual, exact) in problem.solve(dtype).iter().zip(&exact) {
                    let errors = actual.to_dtype(DType::F64) - exact.to_dtype(dtype);
                    assert_eq!(errors.abs().sum().item(), 0.0, "{problem} in {dtype}");
                }
            }
        }
    });
}

#[test]
fn winograds_form_keeps_single_precision() {
    each_seed(1, |rng, _| {
        let problem = Problem::new(rng, three_by_three([1; 2]), [4, 128, 14, 14], 96, 1);
        for tensor in [&problem.input, &problem.weight, &problem.gradient] {
            tensor.uniform_(-0.5, 1.0);
        }
        for (actual, exact) in problem.solve(DType::F32).iter().zip(problem.solve(DType::F64)) {
            let largest =
                |tensor: &Tensor| values::<Ix4>(tensor).fold(0.0, |top, x| x.abs().max(top));
            let error = largest(&(actual.to_dtype(DType::F64) - &exact)) / largest(&exact);
            assert!(error < 8.0 * f64::from(f32::EPSILON), "{error}");
        }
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

#[test]
fn attention_over_several_tiles_is_that_which_is_written_out() {
    each_seed(4, |rng, dtype| {
        let queries = [1, 5, 140][rng.usize(..3)];
        let keys = rng.usize(130..300);
        let random = |rows| Tensor::randn([1, 2, rows, 19]).to_dtype(dtype);
        let inputs = [random(queries), random(keys), random(keys)];
        // The largest score grows from one tile of keys to the next.
        let ramp = Tensor::arange(0, keys).to_dtype(dtype) / 30.0;
        let gradient = random(queries);

        let [fused, written_out] = [false, true].map(|written_out| {
            let [query, key, value] = inputs.each_ref().map(|x| x.detach().requires_grad_(true));
            let options = AttentionOptions::default().mask(&ramp).written_out(written_out);
            let result = query.scaled_dot_product_attention(&key, &value, options);
            result.backward_with(Some(&gradient), false);
            [result.detach(), query.grad().unwrap(), key.grad().unwrap(), value.grad().unwrap()]
        });
        for (fused, written_out) in fused.iter().zip(&written_out) {
            let errors = values::<Ix4>(fused) - values::<Ix4>(written_out);
            assert!(errors.iter().all(|error| error.abs() < 1e-5), "{queries} by {keys}");
        }
    });
}

/// transformers hides padding with the least finite number, which swallows any score.
#[test]
fn a_query_that_is_all_padding_gets_the_mean_of_the_values() {
    each_seed(1, |_, _| {
        let ones = Tensor::ones([1, 1, 200, 8]);
        let values = Tensor::arange(0, 200).float().view([1, 1, 200, 1]);
        for (hidden, expected) in [(f32::MIN, 99.5), (f32::NEG_INFINITY, 0.0)] {
            let mask = Tensor::full([200, 200], f64::from(hidden));
            let options = AttentionOptions::default().mask(&mask);
            let result = ones.scaled_dot_product_attention(&ones, &values, options);
            assert!((result - expected).abs().mean().item() < 1e-4, "{hidden}");
        }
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

        // Its products have few rows, and read each weight along both of its dimensions.
        let layers = nn::sequential![nn::Linear::new(900, 1100), nn::Linear::new(1100, 700)];
        assert_learns(&layers, &Tensor::randn([3, 900]), 3);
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
    assert_eq!(on_one_thread.len(), 3);
    assert_eq!(on_one_thread, losses_with(3));
}
