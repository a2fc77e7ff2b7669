//! The results of single operations, their gradients and the gradients of those.

use std::collections::BTreeSet;

use oomph::nn::StateDict;
use oomph::prelude::*;

use super::operations::{CASES, Case};
use super::recorded::{assert_agree, computed_by_pytorch, inputs, under};
use crate::with_values;

/// Compares each leaf's gradient with the one under its position. None is the same as zeros.
fn assert_gradients_agree(name: &str, leaves: &[Tensor], recorded: &StateDict, tolerance: f64) {
    for (position, leaf) in leaves.iter().enumerate() {
        let zeros = leaf.zeros_like();
        let ours = leaf.grad().unwrap_or(zeros.clone());
        let theirs = recorded.get(&position.to_string()).unwrap_or(&zeros);
        assert_agree(&format!("{name}, gradient {position}"), &ours, theirs, tolerance);
    }
}

/// Compares a result, and the gradients of the weighting of it that PyTorch had.
fn check_result(
    name: &str,
    result: Tensor,
    leaves: &[Tensor],
    recorded: &StateDict,
    tolerance: f64,
) {
    assert_agree(name, &result, &recorded["result"], tolerance);
    assert_eq!(result.requires_grad(), recorded.contains_key("weights"), "{name}");
    if let Some(weights) = recorded.get("weights") {
        (result * weights).sum().backward();
        assert_gradients_agree(name, leaves, &under(recorded, "grad"), tolerance);
    }
}

#[test]
fn operations_and_their_gradients() {
    with_values(|| {
        let all = under(&computed_by_pytorch(), "operation/");
        let in_python: BTreeSet<&str> =
            all.keys().filter_map(|key| key.split('/').next()).collect();
        let in_rust: BTreeSet<&str> = CASES.iter().map(|case| case.name).collect();
        assert_eq!(in_python, in_rust);

        for Case { name, operation } in CASES {
            let recorded = under(&all, &format!("{name}/"));

            let doubles = inputs(&recorded, DType::F64);
            check_result(name, operation(&doubles), &doubles, &recorded, 1e-10);

            let floats = inputs(&recorded, DType::F32);
            check_result(name, checkpoint(|| operation(&floats)), &floats, &recorded, 1e-5);
        }
    });
}

/// The squared norm of the gradients of a weighted result, as in a gradient penalty.
fn penalty(case: &Case, leaves: &[Tensor], weights: &Tensor, recorded: &StateDict) -> Tensor {
    let mut used = Vec::new();
    for (position, leaf) in leaves.iter().enumerate() {
        if recorded.contains_key(&format!("grad{position}")) {
            used.push(leaf);
        }
    }
    let loss = ((case.operation)(leaves) * weights).sum();
    let gradients = autograd::grad(&loss, &used, true);
    let terms = gradients.iter().map(|gradient| gradient.square().sum());
    terms.reduce(|sum, term| sum + term).unwrap()
}

fn is_fused_attention(name: &str) -> bool {
    name.starts_with("attention") && !name.ends_with("written_out")
}

#[test]
fn gradients_of_gradients() {
    with_values(|| {
        let all = computed_by_pytorch();
        let mut checked = 0;
        for case in CASES {
            let recorded = under(&all, &format!("operation/{}/", case.name));
            let second_gradients = under(&recorded, "second");
            // PyTorch has none for this case.
            if second_gradients.is_empty() {
                continue;
            }

            let mut leaves = inputs(&recorded, DType::F64);
            let weights = recorded["weights"].double().requires_grad_(true);
            let penalty = penalty(case, &leaves, &weights, &recorded);
            if is_fused_attention(case.name) {
                let message = catch(|| penalty.backward()).unwrap_err().to_string();
                assert!(message.contains("written_out"), "{message}");
                continue;
            }

            if penalty.requires_grad() {
                penalty.backward();
            }
            leaves.push(weights);
            assert_gradients_agree(case.name, &leaves, &second_gradients, 1e-9);
            checked += 1;
        }
        assert!(checked > 110, "{checked}");
    });
}
