//! The runtime as a program sees it.
//!
//! `OOMPH_TEST_DEVICE=cuda` runs the same tests on a GPU. With `OOMPH_TEST_ALLOCATOR=backend:none`,
//! each tensor is an allocation of its own, so that a memory checker sees any overrun.

mod attention_tiles;
mod autograd;
mod budgets;
mod chunked_loss;
mod cuda;
mod data;
mod decoders;
mod diagnosis;
mod errors;
mod extending;
mod gradients;
mod holders;
mod leaks;
mod loops;
mod memory;
mod modules;
mod ordering;
mod pytorch;
mod remedies;
mod snapshots;
mod tf32;
mod training;
mod trials;
mod values;
mod verdicts;
mod weights;

use oomph::prelude::*;

/// Runs a test on a device of its own that holds values, with fixed random numbers.
fn with_values<T>(test: impl FnOnce() -> T) -> T {
    with_device(&device_with_values(), test)
}

fn device_with_values() -> String {
    std::env::var("OOMPH_TEST_DEVICE").unwrap_or("cpu".into())
}

fn with_device<T>(name: &str, test: impl FnOnce() -> T) -> T {
    let device = Device::new(name).unwrap();
    // Values are compared with those of full precision.
    backends::cudnn::set_allow_tf32(false);
    device.scope(|| {
        manual_seed(7);
        set_allocator(&std::env::var("OOMPH_TEST_ALLOCATOR").unwrap_or_default());
        let outcome = test();
        device.synchronize();
        outcome
    })
}

fn simulated<T>(card: &str, test: impl FnOnce() -> T) -> T {
    Device::new(&format!("sim {card}")).unwrap().scope(test)
}

/// The bytes that live tensors asked for, which is what PyTorch's reference figures count.
fn tensor_bytes() -> u64 {
    let summary = memory_summary();
    summary.stats.requested_bytes.all.current - summary.workspace_bytes
}

/// A tensor that takes this many mebibytes.
fn mebibytes(count: usize) -> Tensor {
    Tensor::zeros([count * MIB as usize / size_of::<f32>()])
}

fn floats(values: &[f32], shape: &[usize]) -> Tensor {
    Tensor::from_vec(values.to_vec(), shape)
}

#[track_caller]
fn assert_close(actual: &Tensor, expected: &[f64], tolerance: f64) {
    let actual = actual.to_vec::<f64>();
    assert_eq!(actual.len(), expected.len());
    for (index, (found, wanted)) in actual.iter().zip(expected).enumerate() {
        let is_close = (found - wanted).abs() <= tolerance * wanted.abs().max(1.0);
        assert!(is_close, "element {index} is {found}, not {wanted}");
    }
}

/// The message of a failure of this kind.
#[track_caller]
fn failure<T>(kind: ErrorKind, body: impl FnOnce() -> T) -> String {
    let error = catch(body).err().expect("it should have failed");
    assert_eq!(error.kind(), kind, "{error}");
    error.to_string()
}

/// The most requested bytes that `body` adds to those before it.
fn added_peak<T>(body: impl FnOnce() -> T) -> u64 {
    reset_peak();
    let before = memory_stats().requested_bytes.all.current;
    body();
    memory_stats().requested_bytes.all.peak - before
}

/// The number of a line that has to be in the caller's file.
#[track_caller]
fn line_of(site: Option<&oomph::Site>) -> u32 {
    match site {
        Some(oomph::Site::File { path, line })
            if **path == *std::panic::Location::caller().file() =>
        {
            *line
        }
        other => panic!("{other:?} is not in this file"),
    }
}
