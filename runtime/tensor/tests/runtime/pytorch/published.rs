//! Programs whose memory others measured on real GPUs. `docs/agreement.md` links the reports.

use oomph::prelude::*;

use crate::simulated;

#[test]
fn one_layer_applied_a_hundred_times() {
    // That report is older than PyTorch's own cuBLAS workspace.
    simulated("v100-32 workspace=0", || {
        let layer = nn::Linear::new(1024, 1024);
        let _output = (0..100).fold(Tensor::zeros([10240, 1024]), |x, _| layer.forward(&x));
        assert_eq!(memory_allocated(), 4_240_445_440);
    });
}

#[test]
fn two_convolutions_and_a_group_norm() {
    simulated("v100-32", || {
        let [first, second] =
            [100, 200].map(|channels| nn::Conv2d::new(channels, 200, 3).padding(1));
        let (norm, input) =
            (nn::GroupNorm::new(4, 200).affine(false), Tensor::randn([2, 100, 256, 256]));
        assert_eq!(memory_reserved(), 75_497_472);
        no_grad(|| {
            let mut x = first.forward(&input);
            assert_eq!(memory_reserved(), 180_355_072);
            x = second.forward(&x);
            assert_eq!(memory_reserved(), 285_212_672);
            assert_eq!(empty_cache().released_bytes, 100 * MIB);
            let _normalized = norm.forward(&x);
            assert_eq!(memory_reserved(), 285_212_672);
        });
    });
}

#[test]
fn a_convolution_and_two_max_pools() {
    simulated("v100-32", || {
        let pool = nn::MaxPool2d::new(PoolOptions::new(3).stride(2).padding(1));
        let (network, input) = (
            nn::sequential![nn::Conv2d::new(3, 28, 3), pool, pool],
            Tensor::randn([512, 3, 224, 224]),
        );
        assert_eq!(memory_reserved(), 296 * MIB);
        let _output = no_grad(|| network.forward(&input));
        assert_eq!((memory_reserved(), memory_allocated()), (5014 * MIB, 488_115_712));
    });
}

#[test]
fn the_workspace_outlives_every_tensor() {
    simulated("a10", || {
        assert_eq!(memory_allocated(), 0);
        nn::Linear::new(1, 1).forward(&Tensor::randn([1, 1]));
        assert_eq!(memory_allocated(), 8_519_680);
    });
}

/// The allocated peak of the second of two steps of AdamW under autocast, as a share of `reported`.
/// `forward` returns the loss, and whatever else stays bound until the step ends.
fn share_of<T>(reported: u64, model: &impl Module, forward: impl Fn() -> (Tensor, T)) -> f64 {
    let mut optimizer = optim::AdamW::new(model.parameters(), 1e-4);
    for _ in 0..2 {
        reset_peak();
        optimizer.zero_grad();
        let (loss, _output) = autocast(DType::BF16, &forward);
        loss.backward();
        optimizer.step();
    }
    println!(
        "{} allocated and {} reserved, for {reported} allocated",
        max_memory_allocated(),
        max_memory_reserved()
    );
    max_memory_allocated() as f64 / reported as f64
}

#[test]
fn resnet50_on_a_t4() {
    let share = simulated("t4", || {
        let model = models::ResNet::resnet50(1000);
        let (images, labels) = (Tensor::randn([16, 3, 224, 224]), Tensor::randint(0, 1000, [16]));
        share_of(1_119_203_840, &model, || (model.forward(&images).cross_entropy(&labels), ()))
    });
    assert!((share - 1.0).abs() < 0.05, "{share}");
}

#[test]
fn gpt2_on_a_t4() {
    let share = simulated("t4", || {
        let model = models::Gpt2::new(models::Gpt2Config::default().dropout(0.1));
        let ids = Tensor::randint(0, 50_257, [4, 128]);
        share_of(2_705_153_536, &model, || {
            let logits = model.forward(&ids);
            // Hugging Face's output object also holds a copy of each block's keys and values.
            let cache = Vec::from_iter(
                (0..2 * 12).map(|_| Tensor::zeros_of([4, 12, 128, 64], logits.dtype())),
            );
            let next_ids = ids.pad([0, 1], -100).slice(1, 1.., 1).flatten(0);
            (logits.float().view([-1, 50_257]).cross_entropy(&next_ids), (logits, cache))
        })
    });
    assert!((share - 1.0).abs() < 0.05, "{share}");
}
