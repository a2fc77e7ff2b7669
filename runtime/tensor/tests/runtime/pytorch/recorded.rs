//! Reads what the scripts in `tests/pytorch` recorded.

use oomph::nn::StateDict;
use oomph::prelude::*;

/// Everything that `make_values.py` wrote, on the current device.
pub fn computed_by_pytorch() -> StateDict {
    let file = tempfile::NamedTempFile::new().unwrap();
    // The file is embedded, because the GPU check runs without the checkout.
    std::fs::write(&file, include_bytes!("values.safetensors")).unwrap();
    nn::load(&file)
}

/// The tensors whose names have a prefix, under the rest of their names.
pub fn under(all: &StateDict, prefix: &str) -> StateDict {
    let mut within = StateDict::new();
    for (name, tensor) in all {
        if let Some(rest) = name.strip_prefix(prefix) {
            within.insert(rest.to_owned(), tensor.clone());
        }
    }
    within
}

/// The inputs of an operation's case, as new leaves that need a gradient.
pub fn inputs(case: &StateDict, dtype: DType) -> Vec<Tensor> {
    let recorded = under(case, "input");
    recorded.values().map(|input| input.copy().to_dtype(dtype).requires_grad_(true)).collect()
}

/// A line of a table: its first word, and the others.
pub struct Row<'a> {
    pub name: &'a str,
    pub columns: Vec<&'a str>,
}

/// The lines of a table that are no comments.
pub fn rows(table: &str) -> Vec<Row<'_>> {
    let mut rows = Vec::new();
    for line in table.lines().filter(|line| !line.starts_with('#')) {
        let (name, columns) = line.split_once(' ').unwrap();
        rows.push(Row { name, columns: columns.split(' ').collect() });
    }
    rows
}

/// Reads a shape such as `2x8x16`.
pub fn shape_from(text: &str) -> Option<Vec<usize>> {
    text.split('x').map(|size| size.parse().ok()).collect()
}

/// The tolerance is relative to PyTorch's largest value, or to 1 if that is less.
#[track_caller]
pub fn assert_agree(label: &str, ours: &Tensor, theirs: &Tensor, tolerance: f64) {
    assert_eq!(ours.shape(), theirs.shape(), "{label}");
    let ours = ours.to_vec::<f64>();
    let theirs = theirs.to_vec::<f64>();
    let largest = theirs.iter().map(|value| value.abs()).fold(1.0, f64::max);
    for (index, (ours, theirs)) in ours.iter().zip(theirs).enumerate() {
        let is_close = (ours - theirs).abs() <= tolerance * largest;
        assert!(is_close, "{label}: element {index} is {ours}, not {theirs}");
    }
}
