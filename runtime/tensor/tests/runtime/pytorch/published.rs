//! Programs whose memory was measured on real GPUs. `docs/agreement.md` has the sources.

use oomph::prelude::*;

use crate::simulated;

#[test]
fn one_layer_applied_a_hundred_times() {
    // The report is older than PyTorch's own cuBLAS workspace.
    simulated("v100-32 workspace=0", || {
        let layer = nn::Linear::new(1024, 1024);
        let mut x = Tensor::zeros([10240, 1024]);
        for _ in 0..100 {
            x = layer.forward(&x);
        }
        assert_eq!(memory_allocated(), 4_240_445_440);
    });
}

#[test]
fn two_convolutions_and_a_group_norm() {
    simulated("v100-32", || {
        let first = nn::Conv2d::new(100, 200, 3).padding(1);
        let second = nn::Conv2d::new(200, 200, 3).padding(1);
        let norm = nn::GroupNorm::new(4, 200).affine(false);
        let input = Tensor::randn([2, 100, 256, 256]);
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
        let network = nn::sequential![nn::Conv2d::new(3, 28, 3), pool, pool];
        let input = Tensor::randn([512, 3, 224, 224]);
        assert_eq!(memory_reserved(), 296 * MIB);

        let _output = no_grad(|| network.forward(&input));
        assert_eq!(memory_reserved(), 5014 * MIB);
        assert_eq!(memory_allocated(), 488_115_712);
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

/// The allocated peak of the second of two steps of AdamW under autocast. `forward` returns the
/// loss, and whatever else stays bound until the step ends.
fn second_peak<T>(model: &impl Module, forward: impl Fn() -> (Tensor, T)) -> u64 {
    let mut optimizer = optim::AdamW::new(model.parameters(), 1e-4);
    for _ in 0..2 {
        reset_peak();
        optimizer.zero_grad();
        let (loss, _output) = autocast(DType::BF16, &forward);
        loss.backward();
        optimizer.step();
    }
    max_memory_allocated()
}

fn percent_off(ours: u64, measured: u64) -> f64 {
    100.0 * ours.abs_diff(measured) as f64 / measured as f64
}

#[test]
fn resnet50_on_a_t4() {
    // This can include workspace of cuDNN, which a simulation does not have.
    const MEASURED: u64 = 1_119_203_840;

    let peak = simulated("t4", || {
        let model = models::ResNet::resnet50(1000);
        let images = Tensor::randn([16, 3, 224, 224]);
        let labels = Tensor::randint(0, 1000, [16]);
        second_peak(&model, || (model.forward(&images).cross_entropy(&labels), ()))
    });
    assert!(percent_off(peak, MEASURED) <= 0.25, "{peak} for {MEASURED}");
}

#[test]
fn gpt2_on_a_t4() {
    // PyTorch 2.11 and transformers 5.17 reach this on an H200, given a T4's cuBLAS workspaces.
    // The published run on a T4 has 4% more, with a version of transformers that is not known.
    const MEASURED: u64 = 2_589_924_352;
    const WORDS: i64 = 50_257;
    const IGNORED_LABEL: i64 = -100;

    let peak = simulated("t4", || {
        let model = models::Gpt2::new(models::Gpt2Config::default().dropout(0.1));
        let ids = Tensor::randint(0, WORDS, [4, 128]);
        second_peak(&model, || {
            let logits = model.forward(&ids);
            // Hugging Face's output object also holds a copy of each block's keys and values.
            let cache: Vec<Tensor> =
                (0..2 * 12).map(|_| Tensor::zeros_of([4, 12, 128, 64], logits.dtype())).collect();
            let next_ids = ids.pad([0, 1], IGNORED_LABEL).slice(1, 1.., 1).flatten(0);
            let loss = logits.float().view([-1, WORDS]).cross_entropy(&next_ids);
            (loss, (logits, cache))
        })
    });
    assert!(percent_off(peak, MEASURED) <= 0.2, "{peak} for {MEASURED}");
}
