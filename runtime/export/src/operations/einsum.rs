//! `einsum`, as PyTorch does it: operands are aligned, and then multiplied in pairs from the left.
//!
//! An *aligned* operand has one dimension for every label of the equation, with a size of 1 for
//! each label that it lacks. The result's labels come first, and those that are summed over follow.

use std::cmp::Reverse;
use std::ops::Range;

use oomph::Tensor;

use crate::call::Call;

/// A real equation is far shorter, and the work here grows with the square of its length.
const LONGEST_EQUATION: usize = 256;
const ELLIPSIS: &str = "...";

/// The name of a dimension. Labels sort as the result of an equation without `->` has them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// A dimension of an ellipsis, counted from its end so that ellipses broadcast.
    Unnamed(Reverse<usize>),
    Letter(char),
}

pub fn einsum(call: &Call<'_>) -> Tensor {
    let equation = call.required("equation", call.text("equation")).replace(' ', "");
    if equation.len() > LONGEST_EQUATION {
        call.refuse("its equation is far longer than any real one");
    }
    let (input_terms, output_term) = match equation.split_once("->") {
        Some((inputs, output)) => (inputs, Some(output)),
        None => (equation.as_str(), None),
    };
    let operands = call.all_tensors();
    let written_terms = input_terms.split(',').zip(&operands);
    let terms: Vec<Vec<Label>> =
        written_terms.map(|(term, operand)| labels(term, operand.dim())).collect();
    if terms.len() != operands.len() {
        call.refuse("it needs one term for each operand");
    }
    if terms.iter().any(|term| has_repeats(term)) {
        call.refuse("oomph lacks diagonals");
    }

    let mut all_labels = terms.concat();
    all_labels.sort();
    let mut order = match output_term {
        Some(term) => labels(term, call.result_shape().len()),
        None => implicit_output(&all_labels),
    };
    // Only a damaged archive repeats a label in the result.
    order.dedup();
    let output_rank = order.len();
    for label in all_labels {
        if !order.contains(&label) {
            order.push(label);
        }
    }

    let labelled = operands.iter().zip(&terms);
    let aligned: Vec<Tensor> =
        labelled.map(|(operand, term)| align(operand, term, &order)).collect();
    let summed_dims = output_rank..order.len();
    let first = call.required("tensors", aligned.first());
    let product = multiply_from_left(first, &aligned[1..], summed_dims.clone());
    let left_over: Vec<usize> = summed_dims.filter(|&dim| product.shape()[dim] != 1).collect();
    // The clone keeps the product alive until the result is reshaped.
    sum_over(product.clone(), &left_over).reshape(call.result_shape())
}

/// Multiplies aligned operands in pairs, and sums over each dimension once no later one has it.
fn multiply_from_left(first: &Tensor, others: &[Tensor], summed_dims: Range<usize>) -> Tensor {
    let mut product = first.clone();
    for (index, operand) in others.iter().enumerate() {
        let later = &others[index + 1..];
        let is_last_use = |&dim: &usize| later.iter().all(|other| other.shape()[dim] == 1);
        let finished: Vec<usize> = summed_dims.clone().filter(is_last_use).collect();
        product = contract(product, operand.clone(), &finished);
    }
    product
}

/// The labels of a term, for a tensor with `rank` dimensions.
fn labels(term: &str, rank: usize) -> Vec<Label> {
    let Some((before, after)) = term.split_once(ELLIPSIS) else {
        return term.chars().map(Label::Letter).collect();
    };
    let unnamed = rank.saturating_sub(before.len() + after.len());
    let mut labels: Vec<Label> = before.chars().map(Label::Letter).collect();
    labels.extend((0..unnamed).rev().map(|from_end| Label::Unnamed(Reverse(from_end))));
    labels.extend(after.chars().map(Label::Letter));
    labels
}

fn has_repeats(term: &[Label]) -> bool {
    term.iter().enumerate().any(|(index, label)| term[..index].contains(label))
}

/// Without `->`, the result has the ellipsis and the letters that occur once.
fn implicit_output(sorted_labels: &[Label]) -> Vec<Label> {
    let occurrences = sorted_labels.chunk_by(|label, next| label == next);
    let kept = occurrences.filter(|same| same.len() == 1 || matches!(same[0], Label::Unnamed(_)));
    kept.map(|same| same[0]).collect()
}

/// Permutes an operand into `order`, with a size of 1 for each label that it lacks.
fn align(operand: &Tensor, term: &[Label], order: &[Label]) -> Tensor {
    let mut permutation = Vec::new();
    let mut shape = Vec::new();
    for label in order {
        if let Some(dim) = term.iter().position(|own| own == label) {
            permutation.push(dim as isize);
            shape.push(operand.size(dim as isize));
        } else {
            shape.push(1);
        }
    }
    operand.permute(permutation).reshape(shape)
}

/// Sums over these dimensions, and leaves a size of 1 in each.
fn sum_over(tensor: Tensor, dims: &[usize]) -> Tensor {
    if dims.is_empty() { tensor } else { tensor.sum_dim(&signed(dims)[..], true) }
}

fn signed(dims: &[usize]) -> Vec<isize> {
    dims.iter().map(|&dim| dim as isize).collect()
}

/// The dimensions of two aligned tensors, by their part in a batched product of matrices.
#[derive(Default)]
struct Parts {
    /// Kept, and in both tensors.
    batch: Vec<usize>,
    /// Kept, and only in the left.
    rows: Vec<usize>,
    /// Kept, and only in the right.
    columns: Vec<usize>,
    /// Summed over, and in both.
    inner: Vec<usize>,
    /// Summed over, and only in the left.
    left_sums: Vec<usize>,
    /// Summed over, and only in the right.
    right_sums: Vec<usize>,
}

impl Parts {
    fn of(left: &[usize], right: &[usize], summed_dims: &[usize]) -> Self {
        let mut parts = Self::default();
        for dim in 0..left.len() {
            let is_summed = summed_dims.contains(&dim);
            let is_in_left = left[dim] != 1;
            let is_in_right = right[dim] != 1;
            let part = match (is_in_left, is_in_right) {
                (true, true) if is_summed => &mut parts.inner,
                (true, true) => &mut parts.batch,
                (true, false) if is_summed => &mut parts.left_sums,
                (true, false) => &mut parts.rows,
                (false, true) if is_summed => &mut parts.right_sums,
                (false, true) => &mut parts.columns,
                (false, false) => continue,
            };
            part.push(dim);
        }
        parts
    }
}

/// The product of two aligned tensors, summed over `summed_dims`,
/// as one batched product of matrices.
fn contract(left: Tensor, right: Tensor, summed_dims: &[usize]) -> Tensor {
    let parts = Parts::of(left.shape(), right.shape(), summed_dims);
    let left = sum_over(left, &parts.left_sums);
    let right = sum_over(right, &parts.right_sums);
    let Parts { batch, rows, columns, inner, .. } = &parts;
    if inner.is_empty() {
        return left.mul(&right);
    }
    let product = as_matrices(&left, [batch, rows, inner])
        .matmul(&as_matrices(&right, [batch, inner, columns]));

    // The product's dimensions are split again, and put back into the aligned order.
    let order = leading_with([batch, rows, columns], left.dim());
    let size_of = |dim: &usize| {
        if summed_dims.contains(dim) { 1 } else { left.shape()[*dim].max(right.shape()[*dim]) }
    };
    let shape: Vec<usize> = order.iter().map(size_of).collect();
    let mut inverse: Vec<usize> = (0..order.len()).collect();
    inverse.sort_by_key(|&position| order[position]);
    product.view(shape).permute(signed(&inverse))
}

/// Merges each group of dimensions into one: the batch, the rows and the columns.
fn as_matrices(tensor: &Tensor, groups: [&[usize]; 3]) -> Tensor {
    let shape = groups.map(|dims| dims.iter().map(|&dim| tensor.shape()[dim]).product::<usize>());
    tensor.permute(signed(&leading_with(groups, tensor.dim()))).reshape(shape)
}

/// An order of `rank` dimensions that starts with these groups.
fn leading_with(groups: [&[usize]; 3], rank: usize) -> Vec<usize> {
    let leading = groups.concat();
    let others = (0..rank).filter(|dim| !leading.contains(dim));
    leading.iter().copied().chain(others).collect()
}
