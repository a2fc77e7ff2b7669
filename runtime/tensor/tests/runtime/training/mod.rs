//! What a training loop needs around its step. `tests/pytorch/make_training_values.py` records
//! PyTorch's and bitsandbytes' side.

mod eight_bit;
mod hooks;
mod moves;
mod plots;
mod resuming;
mod schedules;
mod workers;

use oomph::prelude::*;

fn recorded(name: &str) -> Vec<f64> {
    // The tests also run as a program on another machine, so the values travel inside it.
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, include_bytes!("values.safetensors")).unwrap();
    Device::new("cpu").unwrap().scope(|| nn::load(&file)[name].to_vec())
}

/// All values of a model, exactly.
fn bits_of(model: &impl Module) -> Vec<u64> {
    let values = model.state_dict().into_values().flat_map(|tensor| tensor.to_vec::<f64>());
    values.map(f64::to_bits).collect()
}
