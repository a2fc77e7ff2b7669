//! The runtime against what PyTorch computed and kept. The scripts are in `tests/pytorch`.

mod kept;
mod operations;
mod published;
pub mod training;
mod values;

use oomph::nn::StateDict;
use oomph::prelude::*;

/// Everything that `make_values.py` wrote, on the current device.
fn computed_by_pytorch() -> StateDict {
    let file = tempfile::NamedTempFile::new().unwrap();
    // Embedded, because the GPU check runs without the checkout.
    std::fs::write(&file, include_bytes!("values.safetensors")).unwrap();
    nn::load(&file)
}

fn under(all: &StateDict, prefix: &str) -> StateDict {
    let within = all
        .iter()
        .filter_map(|(name, tensor)| Some((name.strip_prefix(prefix)?.to_owned(), tensor.clone())));
    within.collect()
}

/// The words of each line of a table that is not a comment.
fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().filter(|line| !line.starts_with('#')).map(|line| line.split(' ').collect())
}
