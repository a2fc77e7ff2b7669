//! Safetensors files, whole and damaged.

use std::fs;

use oomph::nn::StateDict;
use oomph::prelude::*;
use tempfile::NamedTempFile;

use crate::{failure, simulated, with_values};

fn model(width: usize) -> nn::Sequential {
    nn::sequential![nn::Linear::new(3, width), nn::BatchNorm1d::new(width)]
}

fn values(module: &impl Module) -> Vec<Vec<f64>> {
    module.state_dict().values().map(Tensor::to_vec).collect()
}

#[test]
fn every_type_and_layout_comes_back() {
    let file = NamedTempFile::new().unwrap();
    with_values(|| {
        let mut state = StateDict::new();
        for dtype in
            [DType::Bool, DType::U8, DType::I64, DType::F16, DType::BF16, DType::F32, DType::F64]
        {
            let transposed = Tensor::arange(0, 6).to_dtype(dtype).view([2, 3]).t();
            state.insert(dtype.to_string(), transposed);
        }
        state.insert("empty".into(), Tensor::zeros([0, 2]));
        state.insert("single".into(), Tensor::full([], 7));

        nn::save(&state, &file);
        assert_eq!(format!("{:?}", nn::load(&file)), format!("{state:?}"));
    });
}

#[test]
fn a_model_takes_its_values_and_a_simulated_one_cannot_overwrite_them() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("é weights.safetensors");
    with_values(|| {
        let trained = model(2);
        trained.forward(&Tensor::randn([4, 3]));
        trained.save_weights(&path);

        let fresh = model(2);
        fresh.load_weights(&path);
        assert_eq!(values(&fresh), values(&trained));
        assert_eq!(fresh.state_dict()["1.num_batches_tracked"].item(), 1.0);
    });

    let saved = fs::read(&path).unwrap();
    simulated("t4", || {
        model(2).load_weights(&path);
        assert!(failure(ErrorKind::Device, || model(2).save_weights(&path)).contains("no values"));
    });
    assert_eq!(fs::read(&path).unwrap(), saved);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1, "a temporary file is left");
}

#[test]
fn a_mismatch_names_the_tensors_and_changes_nothing() {
    /// A model as PyTorch's `DataParallel` saves it.
    #[derive(Module)]
    struct Wrapped {
        #[module(name = "module")]
        inner: nn::Sequential,
        #[module(skip)]
        _mask: Tensor,
    }

    let file = NamedTempFile::new().unwrap();
    with_values(|| {
        let target = model(2);
        let before = values(&target);

        model(4).save_weights(&file);
        let message = failure(ErrorKind::File, || target.load_weights(&file));
        assert!(message.contains("`0.bias` is [4] there and [2] in the model"), "{message}");

        Wrapped { inner: model(2), _mask: Tensor::ones([1]) }.save_weights(&file);
        let message = failure(ErrorKind::File, || target.load_weights(&file));
        let path = file.path().to_str().unwrap();
        for part in [path, "it lacks `0.bias`", "has no `module.0.bias`", "`module.` in front"] {
            assert!(message.contains(part), "{message}");
        }
        assert!(!message.contains("_mask"), "{message}");
        assert_eq!(values(&target), before);
    });
}

#[test]
fn only_the_lenient_load_takes_part_of_a_model() {
    let file = NamedTempFile::new().unwrap();
    with_values(|| {
        let target = model(2);
        let mut partial = model(2).state_dict();
        partial.retain(|name, _| name.starts_with('0'));
        partial.insert("head".into(), Tensor::ones([1]));
        let message = failure(ErrorKind::InvalidInput, || target.load_state_dict(&partial));
        assert!(message.contains("`head`"), "{message}");

        nn::save(&partial, &file);
        let report = target.load_matching_weights(&file);
        assert_eq!(report.missing.len(), 4);
        assert_eq!(report.unexpected, ["head"]);
        assert_eq!(target.parameters()[0].to_vec::<f32>(), partial["0.weight"].to_vec::<f32>());
    });
}

#[test]
fn a_tied_weight_needs_only_one_of_its_names() {
    let file = NamedTempFile::new().unwrap();
    with_values(|| {
        [Tensor::ones([2])].save_weights(&file);
        let tied = Tensor::zeros([2]);
        [tied.clone(), tied.clone()].load_weights(&file);
        assert_eq!(tied.sum().item(), 2.0);
    });
}

fn saved_model() -> Vec<u8> {
    let file = NamedTempFile::new().unwrap();
    model(2).save_weights(&file);
    fs::read(&file).unwrap()
}

fn file_of(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

#[test]
fn a_damaged_file_is_refused_with_its_cause() {
    with_values(|| {
        let whole = saved_model();
        let edited = |from: &str, to: &str| {
            let start = whole.windows(from.len()).position(|part| part == from.as_bytes()).unwrap();
            [&whole[..start], to.as_bytes(), &whole[start + from.len()..]].concat()
        };
        let cases: [(&[u8], &str); 10] = [
            (b"", "it is empty"),
            (&whole[..40], "cut short, within its header"),
            (&whole[..whole.len() - 1], "cut short, within `1.weight`"),
            (&[&whole[..], b"\r\n"].concat(), "2 bytes after its last tensor"),
            (&edited("[2,3]", "[9,3]"), "its header is damaged"),
            (&edited("F32", "U32"), "`0.bias` has the type U32"),
            (b"PK\x03\x04\0\0\x08\x08\0\0", "checkpoint of `torch.save`"),
            (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
            (b"<!doctype html>", "a web page"),
            (b"just some text", "not a safetensors file"),
        ];
        for (bytes, cause) in cases {
            let file = file_of(bytes);
            let message = failure(ErrorKind::File, || model(2).load_weights(&file));
            assert!(message.contains(cause), "{message}");
            assert!(message.contains(file.path().to_str().unwrap()), "{message}");
        }

        let message = failure(ErrorKind::File, || nn::load("absent.safetensors"));
        assert!(message.contains("No such file"), "{message}");
    });
}

#[test]
fn a_changed_byte_never_causes_a_panic() {
    let mut rng = fastrand::Rng::with_seed(7);
    with_values(|| {
        let whole = saved_model();
        for _ in 0..300 {
            let mut bytes = whole.clone();
            bytes[rng.usize(..whole.len())] = rng.u8(..);
            // A panic would pass through `catch`, and fail the test.
            if let Err(error) = catch(|| nn::load(file_of(&bytes))) {
                assert_eq!(error.kind(), ErrorKind::File, "{error}");
            }
        }
    });
}

#[test]
fn narrow_integers_load_as_i64() {
    let header = br#"{"ids":{"dtype":"I16","shape":[2],"data_offsets":[0,4]}}"#;
    let file = file_of(&[&header.len().to_le_bytes()[..], header, b"\xfe\xff\x01\x01"].concat());
    with_values(|| assert_eq!(nn::load(&file)["ids"].to_vec::<i64>(), [-2, 257]));
}
