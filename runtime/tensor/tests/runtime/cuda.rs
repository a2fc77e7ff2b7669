//! What only a GPU, or the stand-in for one, can show. These take a whole card, so run them with
//! `--include-ignored --test-threads=1`.
//!
//! Rust cannot skip a test once it runs. A test that the card is too small for prints a line that
//! starts with `SKIPPED`.

use std::io::Write;

use oomph::prelude::*;

use crate::pytorch::training::measure;
use crate::{assert_close, failure, simulated, with_device};

/// Each floating-point type, with the tolerance between two back ends.
const FLOATS: [(DType, f64); 4] =
    [(DType::F64, 1e-11), (DType::F32, 1e-4), (DType::F16, 1e-2), (DType::BF16, 8e-2)];

/// The free memory that the largest tests need.
const LARGE_CARD: u64 = 10 * GIB;

/// Prints past the test harness, which would hide the line.
pub(crate) fn say(text: &str) {
    std::io::stderr().write_all(format!("{text}\n").as_bytes()).unwrap();
}

pub(crate) fn say_skipped(part: &str, reason: &str) {
    say(&format!("SKIPPED {part}: {reason}"));
}

/// Whether the card has so many bytes free. If not, this says that a part is skipped.
fn has_room_for(part: &str, bytes: u64) -> bool {
    let has_room = with_device("cuda", memory_summary).free_bytes >= bytes;
    if !has_room {
        say_skipped(part, &format!("the card does not have {} free", format_size(bytes)));
    }
    has_room
}

/// Checks results and gradients in every floating-point type against the cpu back end.
#[track_caller]
fn agrees_with_cpu<const N: usize>(
    shapes: [&[usize]; N],
    function: impl Fn([&Tensor; N]) -> Tensor,
) {
    for (dtype, tolerance) in FLOATS {
        let run = || {
            let inputs = shapes
                .map(|shape| (Tensor::rand(shape) - 0.5).to_dtype(dtype).requires_grad_(true));
            let result = function(inputs.each_ref());
            let weights = result.detach().copy().uniform_(-0.5, 0.5);
            result.backward_with(Some(&weights), false);

            let mut outcome: Vec<Tensor> =
                inputs.iter().map(|input| input.grad().unwrap()).collect();
            outcome.push(result);
            outcome
        };
        for (ours, expected) in with_device("cuda", run).iter().zip(with_device("cpu", run)) {
            assert_close(ours, &expected.to_vec(), tolerance);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn rows_of_every_length_and_direction_agree_with_the_cpu() {
    for shape in [&[3, 1][..], &[700, 5], &[2, 40_000], &[20_000, 3]] {
        for dim in [0, 1] {
            agrees_with_cpu([shape], |[x]| x.mean_dim(dim, false));
            agrees_with_cpu([shape], |[x]| {
                let (largest, _) = x.max_dim(dim, false);
                let (smallest, _) = x.min_dim(dim, false);
                largest - smallest
            });
        }
    }
    agrees_with_cpu([&[5, 9, 300]], |[x]| x.permute([2, 0, 1]).sum_dim([0, 2], true));
    agrees_with_cpu([&[3, 1500]], |[x]| x.log_softmax(1));
    agrees_with_cpu([&[37, 70]], |[x]| x.softmax(0));
    agrees_with_cpu([&[600, 7]], |[x]| x.cross_entropy(&Tensor::randint(0, 7, [600])));
}

#[test]
#[ignore = "needs a GPU"]
fn aligned_and_misaligned_lines_agree_with_the_cpu() {
    // Lines of 19 end in a short bundle. A pitch of 28 aligns them in `f32`, but not in halves.
    for (pitch, start) in [(24, 0), (24, 1), (28, 4), (21, 0)] {
        let lines = |x: &Tensor| x.narrow(1, start, 19);
        agrees_with_cpu([&[3, pitch], &[19], &[3, 1]], |[x, row, column]| {
            (lines(x) * row + column).gelu().float()
        });
        agrees_with_cpu([&[3, pitch]], |[x]| lines(x).softmax(1) + lines(x).sum_dim(1, true));
        agrees_with_cpu([&[3, pitch]], |[x]| lines(x).max_dim(1, false).0);
        agrees_with_cpu([&[3, pitch], &[19]], |[x, w]| {
            lines(x).layer_norm([19], Some(w), Some(w), 1e-5)
        });
        agrees_with_cpu([&[3, pitch]], |[x]| {
            let whole = x.copy();
            lines(&whole).mul_(2);
            whole.narrow(0, 1, 1).narrow(1, start, 9).fill_(0.1);
            whole
        });
    }
}

#[test]
#[ignore = "needs a GPU"]
fn softmax_takes_masked_huge_and_missing_scores_as_the_cpu_does() {
    for length in [5, 64, 2100] {
        let run = || {
            let scores = Tensor::randn([5, length]) * 100;
            let first = |row, count| scores.select(0, row).narrow(0, 0, count);
            first(0, length - 1).fill_(f64::NEG_INFINITY);
            first(1, length).fill_(f64::NEG_INFINITY);
            first(2, length - 2).fill_(f64::NEG_INFINITY);
            first(2, 1).fill_(f64::NAN);
            first(3, 1).fill_(f64::INFINITY);
            scores.softmax(1).to_vec::<f64>()
        };
        for (ours, expected) in with_device("cuda", run).into_iter().zip(with_device("cpu", run)) {
            let is_alike = (ours - expected).abs() < 1e-4 || (ours.is_nan() && expected.is_nan());
            assert!(is_alike, "{ours} is not {expected}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_sum_has_the_same_bits_wherever_its_terms_lie() {
    with_device("cuda", || {
        let terms = Tensor::randn([20_000]);
        let shifted = terms.pad([1, 0], 0).narrow(0, 1, terms.numel());
        assert_eq!(terms.sum().item(), shifted.sum().item());
        assert_eq!(terms.softmax(0).to_vec::<f32>(), shifted.softmax(0).to_vec::<f32>());
    });
}

#[test]
#[ignore = "needs a GPU"]
fn convolutions_products_and_indexing_agree_with_the_cpu() {
    let options = ConvOptions::default().padding(1);
    // The stand-in's scratch space is small, so there these take several tiles along each axis.
    agrees_with_cpu([&[3, 16, 24, 21], &[5, 16, 3, 3], &[5]], |[x, w, b]| {
        x.conv2d(w, Some(b), options)
    });
    agrees_with_cpu([&[1, 620, 3], &[300, 620, 1]], |[x, w]| x.conv1d(w, None, options));
    agrees_with_cpu([&[2, 6, 9, 8], &[12, 1, 3, 3]], |[x, w]| {
        x.conv2d(w, None, options.groups(6).stride(2))
    });
    agrees_with_cpu([&[2, 1, 11, 30], &[4, 1, 3, 30]], |[x, w]| {
        x.conv2d(w, None, ConvOptions::default())
    });

    agrees_with_cpu([&[3, 5, 1], &[1, 1, 7]], |[a, b]| a.matmul(b));
    agrees_with_cpu([&[70_000, 1, 2], &[70_000, 2, 1]], |[a, b]| a.matmul(b));
    agrees_with_cpu([&[4, 9, 6], &[4, 1, 9]], |[a, b]| {
        a.transpose(1, 2).matmul(&b.transpose(1, 2))
    });

    agrees_with_cpu([&[2, 3, 30, 20]], |[x]| x.max_pool2d([30, 20]) + x.avg_pool2d([30, 20]));
    agrees_with_cpu([&[2, 3, 9, 31]], |[x]| x.max_pool2d(3) + x.avg_pool2d(3));
    agrees_with_cpu([&[51, 7]], |[w]| {
        Tensor::randint(0, 51, [40, 5]).embedding(w).dropout(0.3, true)
    });
}

/// `tests/test_cuda.py` runs this with a cuDNN that logs its passes, or that lets oomph down.
#[test]
#[ignore = "needs a GPU"]
fn cudnn_and_tiles_both_agree_with_the_cpu() {
    for enabled in [false, true] {
        backends::cudnn::set_enabled(enabled);
        say(&format!("cuDNN is enabled: {}", backends::cudnn::enabled()));
        // On the stand-in, the workspace holds only a part of this batch.
        agrees_with_cpu([&[6, 8, 32, 24], &[2, 8, 1, 1]], |[x, w]| {
            x.conv2d(w, None, ConvOptions::default())
        });
        let uneven =
            ConvOptions::default().stride([2, 1]).padding([1, 2]).dilation([1, 2]).groups(2);
        agrees_with_cpu([&[2, 4, 7, 6], &[6, 2, 3, 2], &[6]], |[x, w, b]| {
            x.conv2d(w, Some(b), uneven)
        });
        agrees_with_cpu([&[2, 4, 3, 5], &[4, 3, 3, 2]], |[x, w]| {
            x.conv_transpose2d(w, None, uneven.output_padding(1))
        });
    }
}

#[test]
#[ignore = "needs a GPU"]
fn orders_margins_and_volumes_agree_with_the_cpu() {
    for dim in [0, 1] {
        agrees_with_cpu([&[3, 700]], |[x]| x.cumsum(dim));
        agrees_with_cpu([&[3, 700]], |[x]| x.sort(dim, false).0);
        agrees_with_cpu([&[3, 70]], |[x]| x.topk(2, dim).0);
    }
    agrees_with_cpu([&[4, 6], &[4, 2]], |[x, y]| x.index_copy(1, &Tensor::arange(3, 5), y));
    agrees_with_cpu([&[2, 4, 6]], |[x]| x.pad_with([2, 3, 1, 2], PaddingMode::Reflect));
    agrees_with_cpu([&[2, 2, 5, 4, 3], &[2, 2, 3, 2, 2]], |[x, w]| {
        x.conv3d(w, None, Conv3dOptions::default().padding(1))
    });
}

#[test]
#[ignore = "needs a GPU"]
fn norms_resampling_and_attention_agree_with_the_cpu() {
    agrees_with_cpu([&[3, 2, 70, 50]], |[x]| x.batch_norm(None, None, None, true, 0.1, 1e-5));
    agrees_with_cpu([&[70, 33], &[33], &[33]], |[x, w, b]| {
        x.layer_norm([33], Some(w), Some(b), 1e-5)
    });
    agrees_with_cpu([&[2, 5, 7, 6], &[6]], |[x, w]| {
        x.permute([0, 3, 1, 2]).group_norm(3, Some(w), None, 1e-5)
    });
    agrees_with_cpu([&[40, 900]], |[x]| x.var_dim(0, 1, false) * x.norm() / 50);

    for mode in
        [Interpolation::Nearest, Interpolation::Bilinear, Interpolation::BilinearAlignCorners]
    {
        agrees_with_cpu([&[2, 1, 7, 41]], |[x]| x.interpolate([39, 6], mode));
    }
    agrees_with_cpu([&[1, 2, 3, 40]], |[x]| x.adaptive_avg_pool2d([17, 3]));
    agrees_with_cpu([&[2, 3, 4, 5], &[3, 2, 4, 4]], |[x, w]| {
        x.conv_transpose2d(w, None, ConvOptions::default().stride(2))
    });

    agrees_with_cpu([&[1, 2, 3, 70], &[1, 2, 4, 70], &[1, 2, 4, 260]], |[q, k, v]| {
        q.scaled_dot_product_attention(k, v, AttentionOptions::default().dropout(0.1))
    });
}

#[test]
#[ignore = "needs a GPU"]
fn every_back_end_draws_the_same_numbers_and_trains_the_same() {
    let train = || {
        let model = models::TextCnn::new(302, 16);
        let mut optimizer = optim::SGD::new(model.parameters(), 0.01).momentum(0.9).fused(true);
        let ids = Tensor::randint(0, 302, [6, 2]);
        let labels = Tensor::randint(0, 16, [2]);
        let mut losses = Vec::new();
        for _ in 0..3 {
            optimizer.zero_grad();
            let loss = model.forward(&ids).cross_entropy(&labels);
            loss.backward();
            optimizer.step();
            losses.push(loss);
        }
        Tensor::stack(&losses, 0)
    };
    assert_close(&with_device("cuda", train), &with_device("cpu", train).to_vec(), 1e-4);
}

/// Runs a training loop on the card, and on a simulated one that has the same workspaces.
fn assert_simulation_is_real(training: &str) {
    let run = || (measure(training), memory_summary());
    let (real_figures, real) = with_device("cuda", run);
    // Forward and backward each have a workspace.
    let card = format!("a100-80 workspace={}", real.workspace_bytes / 2);
    let (simulated_figures, simulation) = simulated(&card, run);
    assert_eq!(real_figures, simulated_figures, "{training}");

    say(&format!(
        "{training}: both peak at {} requested bytes; {} are reserved here, {} simulated",
        real_figures.iter().max().unwrap(),
        real.stats.reserved_bytes.all.current,
        simulation.stats.reserved_bytes.all.current,
    ));
}

#[test]
#[ignore = "needs a GPU"]
fn real_and_simulated_peaks_are_the_same() {
    say(&format!("GPU under test: {}", Device::new("cuda").unwrap().gpu_name().unwrap()));
    assert_simulation_is_real("textcnn_12x2_adam_foreach");
    if has_room_for("the peaks of two larger loops", 4 * GIB) {
        assert_simulation_is_real("mlp_64x784_adam_foreach");
        assert_simulation_is_real("textcnn_2000x256_adam_single");
    }
}

/// Takes the card in twentieths until the driver refuses one.
fn fill_the_card() -> (Vec<Tensor>, oomph::Error) {
    let piece_bytes = memory_summary().capacity_bytes as usize / 20;
    let mut pieces = Vec::new();
    loop {
        match catch(|| Tensor::zeros_of([piece_bytes / size_of::<f64>()], DType::F64)) {
            Ok(piece) => pieces.push(piece),
            Err(error) => return (pieces, error),
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_full_card_is_an_ordinary_error_and_the_cache_really_goes_back() {
    for options in ["", "expandable_segments:True"] {
        with_device("cuda", || {
            set_allocator(options);
            let half_of_the_room = memory_summary().free_bytes / 2;
            let (pieces, error) = fill_the_card();
            say(error.to_string().lines().next().unwrap());
            assert!(pieces.len() > 10 && error.out_of_memory().is_some(), "{error}");

            // To a second allocator, the first is another process.
            with_device("cuda", || {
                let refusal = catch(|| Tensor::zeros([pieces[0].nbytes()])).unwrap_err();
                assert_eq!(refusal.out_of_memory().unwrap().figures.reserved, 0);
                assert!(memory_summary().outside_allocator_bytes > half_of_the_room);
            });

            drop(pieces);
            let summary = memory_summary();
            assert!(summary.cached_bytes() > half_of_the_room, "{summary}");
            assert!(summary.to_string().contains("`nvidia-smi`"), "{summary}");

            assert_eq!(empty_cache().released_bytes, summary.cached_bytes());
            // The driver's figure is for the whole card, which other processes move too.
            assert!(memory_summary().free_bytes > summary.free_bytes + summary.cached_bytes() / 2);
            assert_eq!(Tensor::ones([4, 4]).matmul(&Tensor::ones([4])).sum().item(), 16.0);
        });
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_cap_meets_a_smaller_cards_failure() {
    with_device("cuda 64MiB", || {
        let message = failure(ErrorKind::OutOfMemory, || Tensor::zeros([17 << 20]));
        assert!(message.contains("total capacity of 64.00 MiB"), "{message}");
    });
    assert!(Device::new("cuda 900GiB").unwrap_err().to_string().contains("`sim 900GiB` can"));
}

#[test]
#[ignore = "needs a GPU"]
fn a_bad_index_names_its_own_line_and_the_device_goes_on() {
    with_device("cuda", || {
        let next_line = line!() + 1;
        let loss = Tensor::ones([1, 3]).cross_entropy(&Tensor::full([1], 7));
        let _later = Tensor::full([1], 0).embedding(&Tensor::ones([2, 2]));

        let message = catch(|| loss.item()).unwrap_err().to_string();
        assert!(message.starts_with("`nll_loss` failed: index 7"), "{message}");
        assert!(message.contains(&format!("cuda.rs:{next_line}")), "{message}");
        assert_eq!(Tensor::ones([2]).sum().item(), 2.0);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn tensors_move_between_devices_and_threads() {
    let second = Device::new("cuda:1").unwrap_or_else(|_| {
        say_skipped("a second GPU", "there is one only");
        Device::new("cuda:0").unwrap()
    });
    with_device("cuda", || {
        let here = Tensor::arange(0.0, 6.0).view([2, 3]).t().narrow(0, 1, 2);
        let there = here.to(&second);
        let message = failure(ErrorKind::Device, || &here + &there);
        assert!(message.contains("two devices, cuda:0 and cuda:"), "{message}");

        // Each thread has to make the right context current for itself, also to free memory.
        std::thread::scope(|scope| {
            for tensor in [here.to(&Device::new("cuda").unwrap()), there] {
                scope.spawn(move || {
                    let sums = tensor.matmul(&tensor).sum_dim(0, false);
                    assert_close(&sums.to(&Device::cpu()), &[21.0, 57.0], 0.0);
                });
            }
        });
    });
}

#[test]
#[ignore = "needs a GPU"]
fn indices_go_past_32_bits() {
    if !has_room_for("indices past 32 bits", LARGE_CARD) {
        return;
    }
    with_device("cuda", || {
        let huge = Tensor::zeros_of([3, (1 << 31) - 5], DType::U8);
        huge.select(1, -1).fill_(1);
        huge.select(0, 2).select(0, -2).fill_(5);
        assert_eq!(huge.add_(1).sum().item() as usize, huge.numel() + 3 + 5);
        assert_eq!(huge.view([-1]).argmax(0).item() as usize, huge.numel() - 2);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn what_fit_finds_by_simulation_is_the_limit_on_the_card() {
    if !has_room_for("the limit of a GTX 1080", LARGE_CARD) {
        return;
    }
    let job = |batch: usize| {
        let model =
            nn::sequential![nn::Linear::new(1024, 8192), nn::GELU, nn::Linear::new(8192, 8)];
        let mut optimizer = optim::Adam::new(model.parameters(), 1e-3);
        for _ in 0..2 {
            optimizer.zero_grad();
            model.forward(&Tensor::randn([batch, 1024])).sum().backward();
            optimizer.step();
        }
    };
    let card = Device::new("cuda gtx1080").unwrap();
    let found = card.scope(|| fit(job));

    card.fresh().scope(|| job(found.max));
    let error = card.fresh().scope(|| catch(|| job(found.max + 1))).unwrap_err();
    let real = error.out_of_memory().unwrap();
    let predicted = found.failure.unwrap();
    assert_eq!(real.verdict, predicted.verdict);
    assert_eq!(real.alive.roles, predicted.alive.roles);
}
