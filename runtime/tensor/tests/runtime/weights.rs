//! Safetensors files, whole and damaged.

use std::fs;

use oomph::nn::StateDict;
use oomph::prelude::*;

use crate::{failure, simulated, with_values};

fn model(width: usize) -> nn::Sequential {
    nn::sequential![nn::Linear::new(3, width), nn::BatchNorm1d::new(width)]
}

fn values(module: &impl Module) -> Vec<Vec<f64>> {
    module.state_dict().values().map(Tensor::to_vec).collect()
}

#[test]
fn every_type_and_layout_comes_back_and_a_model_takes_its_values() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("é weights.safetensors");
    with_values(|| {
        let types =
            [DType::Bool, DType::U8, DType::I64, DType::F16, DType::BF16, DType::F32, DType::F64];
        let mut state = StateDict::from_iter(types.map(|dtype| {
            (dtype.to_string(), Tensor::arange(0, 6).to_dtype(dtype).view([2, 3]).t())
        }));
        state.extend([
            ("empty".into(), Tensor::zeros([0, 2])),
            ("single".into(), Tensor::full([], 7)),
        ]);
        nn::save(&state, &path);
        assert_eq!(format!("{:?}", nn::load(&path)), format!("{state:?}"));
        let (trained, fresh) = (model(2), model(2));
        trained.forward(&Tensor::randn([4, 3]));
        trained.save_weights(&path);
        fresh.load_weights(&path);
        assert_eq!(values(&fresh), values(&trained));
        assert_eq!(fresh.state_dict()["1.num_batches_tracked"].item(), 1.0);
    });
    let saved = fs::read(&path).unwrap();
    simulated("t4", || {
        model(2).load_weights(&path);
        assert!(failure(ErrorKind::Device, || model(2).save_weights(&path)).contains("no values"));
    });
    assert_eq!((fs::read(&path).unwrap(), fs::read_dir(&folder).unwrap().count()), (saved, 1));
}

#[test]
fn a_mismatch_names_the_tensors_and_changes_nothing() {
    #[derive(Module)]
    struct Wrapped {
        #[module(name = "module")]
        inner: nn::Sequential,
        #[module(skip)]
        _mask: Tensor,
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    with_values(|| {
        let target = model(2);
        let before = values(&target);
        let refusal = || failure(ErrorKind::File, || target.load_weights(&file));
        model(4).save_weights(&file);
        assert!(refusal().contains("`0.bias` is [4] there and [2] in the model"), "{}", refusal());
        Wrapped { inner: model(2), _mask: Tensor::ones([1]) }.save_weights(&file);
        for part in [
            &file.path().display().to_string(),
            "it lacks `0.bias`",
            "has no `module.0.bias`",
            "`module.` in front",
        ] {
            assert!(refusal().contains(part) && !refusal().contains("_mask"), "{}", refusal());
        }
        assert_eq!(values(&target), before);
        let mut partial = model(2).state_dict();
        partial.retain(|name, _| name.starts_with('0'));
        partial.insert("head".into(), Tensor::ones([1]));
        assert!(
            failure(ErrorKind::InvalidInput, || target.load_state_dict(&partial))
                .contains("`head`")
        );
        nn::save(&partial, &file);
        let report = target.load_matching_weights(&file);
        assert_eq!((report.missing.len(), &report.unexpected[..]), (4, &["head".to_owned()][..]));
        assert_eq!(target.parameters()[0].to_vec::<f32>(), partial["0.weight"].to_vec::<f32>());
        let (tied, only_one) = (Tensor::zeros([2]), [Tensor::ones([2])]);
        only_one.save_weights(&file);
        [tied.clone(), tied.clone()].load_weights(&file);
        assert_eq!(tied.sum().item(), 2.0);
    });
}

#[test]
fn a_damaged_file_is_refused_with_its_cause() {
    let file = tempfile::NamedTempFile::new().unwrap();
    with_values(|| {
        model(2).save_weights(&file);
        let whole = fs::read(&file).unwrap();
        let edited = |from: &str, to: &str| {
            let at = whole.windows(from.len()).position(|part| part == from.as_bytes()).unwrap();
            [&whole[..at], to.as_bytes(), &whole[at + from.len()..]].concat()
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
            fs::write(&file, bytes).unwrap();
            let message = failure(ErrorKind::File, || model(2).load_weights(&file));
            assert!(
                message.contains(cause) && message.contains(file.path().to_str().unwrap()),
                "{message}"
            );
        }
        // Anything but a typed error would pass through `catch` and fail the test.
        for change in Tensor::randint(0, 256 * whole.len() as i64, [300]).to_vec::<i64>() {
            let mut bytes = whole.clone();
            bytes[change as usize / 256] = change as u8;
            fs::write(&file, bytes).unwrap();
            assert!(
                catch(|| nn::load(&file)).err().is_none_or(|error| error.kind() == ErrorKind::File)
            );
        }
        let header = br#"{"ids":{"dtype":"I16","shape":[2],"data_offsets":[0,4]}}"#;
        fs::write(&file, [&header.len().to_le_bytes()[..], header, b"\xfe\xff\x01\x01"].concat())
            .unwrap();
        assert_eq!(nn::load(&file)["ids"].to_vec::<i64>(), [-2, 257]);
        assert!(
            failure(ErrorKind::File, || nn::load("absent.safetensors")).contains("No such file")
        );
    });
}
