//! The bytes that single operations keep alive, against PyTorch on a real GPU.

use oomph::prelude::*;

use super::operations::CASES;
use super::recorded::{computed_by_pytorch, inputs, rows, under};
use crate::{simulated, tensor_bytes};

/// The types that a case runs with. Autocast to `f32` changes nothing.
struct Mode {
    inputs: DType,
    autocast: DType,
}

/// The columns of `kept_on_cuda.txt`.
const MODES: [Mode; 4] = [
    Mode { inputs: DType::F32, autocast: DType::F32 },
    Mode { inputs: DType::F32, autocast: DType::F16 },
    Mode { inputs: DType::F16, autocast: DType::F16 },
    Mode { inputs: DType::BF16, autocast: DType::BF16 },
];

/// The table has this where PyTorch made no graph.
const NO_GRAPH: &str = "-";

/// Every figure that is not PyTorch's. `docs/agreement.md` lists the same.
const KNOWN_DIFFERENCES: &[&str] = &[
    // cuDNN keeps no copy of the two statistics of each of 4 channels.
    "batch_norm_eval, f32 under f32: f32:464 for f32:432",
    "batch_norm_eval, f32 under f16: f32:464 for f32:432",
    // PyTorch 2.11 made the table, and 2.13 computes this in f32 under autocast, as we do.
    "rms_norm, f16 under f16: f32:232 for f16:128",
    "rms_norm, bf16 under bf16: f32:232 for bf16:128",
    // PyTorch pads each row of a mask from 5 keys to 8.
    "attention_masked, f32 under f32: f32:2580 for f32:2592",
    "attention_masked, f32 under f16: f16:1546 for f16:1552",
    "attention_masked, f16 under f16: f16:1546 for f16:1552",
    "attention_masked, bf16 under bf16: bf16:1546 for bf16:1552",
    "attention_biased, f32 under f32: f32:2620 for f32:2656",
    "attention_biased, f32 under f16: f16:1566 for f16:1584",
    "attention_biased, f16 under f16: f16:1566 for f16:1584",
    "attention_biased, bf16 under bf16: bf16:1566 for bf16:1584",
    // These differ by at most a label, a weight and a flag for each of 3 rows.
    "cross_entropy_options, f32 under f32: f32:127 for f32:119",
    "cross_entropy_options, f32 under f16: f32:127 for f32:119",
    "cross_entropy_options, f16 under f16: f32:141 for f32:159",
    "cross_entropy_options, bf16 under bf16: f32:141 for f32:159",
    "cross_entropy_unreduced, f32 under f32: f32:111 for f32:100",
    "cross_entropy_unreduced, f32 under f16: f32:111 for f32:100",
    "cross_entropy_unreduced, f16 under f16: f32:141 for f32:130",
    "cross_entropy_unreduced, bf16 under bf16: f32:141 for f32:130",
];

/// The type of the result, and the bytes that it and its graph keep once the inputs are dropped.
fn kept(operation: fn(&[Tensor]) -> Tensor, leaves: &[Tensor], mode: &Mode) -> String {
    let before = tensor_bytes();
    let result = autocast(mode.autocast, || {
        let arguments: Vec<Tensor> = leaves.iter().map(Tensor::copy).collect();
        operation(&arguments)
    });
    format!("{}:{}", result.dtype(), tensor_bytes() - before)
}

#[test]
fn each_case_keeps_what_it_keeps_on_a_gpu_also_under_autocast() {
    let rows = rows(include_str!("kept_on_cuda.txt"));
    // A case that is added later needs a GPU to get its row.
    assert!(rows.len() >= 143);

    let mut differences = Vec::new();
    simulated("t4", || {
        let all = computed_by_pytorch();
        for row in rows {
            let name = row.name;
            let case = CASES.iter().find(|case| case.name == name).unwrap();
            let recorded = under(&all, &format!("operation/{name}/"));
            for (mode, theirs) in MODES.iter().zip(row.columns) {
                if theirs == NO_GRAPH {
                    continue;
                }
                let ours = kept(case.operation, &inputs(&recorded, mode.inputs), mode);
                if ours != theirs {
                    let Mode { inputs, autocast } = mode;
                    differences
                        .push(format!("{name}, {inputs} under {autocast}: {ours} for {theirs}"));
                }
            }
        }
    });
    assert_eq!(differences, KNOWN_DIFFERENCES);
}
