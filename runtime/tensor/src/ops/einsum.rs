//! `einsum`, as PyTorch does it: operands are aligned, and then multiplied in pairs from the left.
//!
//! An *aligned* operand has one dimension for every label of the equation, with a size of 1 for
//! each label that it lacks. The result's labels come first, and those that are summed over follow.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use crate::context;
use crate::dispatch::Precision;
use crate::error::fail;
use crate::tensor::Tensor;

const NAME: &str = "einsum";
const ELLIPSIS: &str = "...";

/// The name of a dimension. Labels sort as the result of an equation without `->` has them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// A dimension of an ellipsis, counted from its end so that ellipses broadcast.
    Unnamed(Reverse<usize>),
    Letter(char),
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unnamed(_) => f.write_str(ELLIPSIS),
            Self::Letter(letter) => write!(f, "{letter}"),
        }
    }
}

impl Tensor {
    /// Sums of products in Einstein's notation, such as `"bqd,bkd->bqk"`. The operands are multiplied
    /// in pairs from the left, and each product saves what [`Tensor::matmul`] saves.
    #[track_caller]
    pub fn einsum(equation: &str, operands: &[impl Borrow<Self>]) -> Self {
        context::note_caller();
        let operands: Vec<&Self> = operands.iter().map(Borrow::borrow).collect();
        evaluate(&equation.replace(' ', ""), &operands)
    }
}

fn evaluate(equation: &str, operands: &[&Tensor]) -> Tensor {
    let (input_terms, output_term) = match equation.split_once("->") {
        Some((inputs, output)) => (inputs, Some(output)),
        None => (equation, None),
    };
    let term_count = input_terms.split(',').count();
    if term_count != operands.len() {
        fail!(InvalidInput, NAME, "has {term_count} terms for {} operands", operands.len());
    }
    let written_terms = input_terms.split(',').zip(operands);
    let terms: Vec<Vec<Label>> =
        written_terms.map(|(term, operand)| input_labels(term, operand)).collect();
    check_sizes(&terms, operands);

    let mut all_labels = terms.concat();
    all_labels.sort();
    let mut order = match output_term {
        Some(term) => output_labels(term, &all_labels),
        None => implicit_output(&all_labels),
    };
    let output_rank = order.len();
    for label in all_labels {
        if !order.contains(&label) {
            order.push(label);
        }
    }

    let labelled = operands.iter().zip(terms);
    let aligned: Vec<Tensor> = labelled
        .map(|(operand, term)| align(operand.cast_for(Precision::Half), term, &order))
        .collect();
    let summed_dims = output_rank..order.len();
    let product = multiply_from_left(&aligned[0], &aligned[1..], summed_dims.clone());
    let left_over: Vec<usize> = summed_dims.filter(|&dim| product.shape()[dim] != 1).collect();
    // The clone keeps the product alive until the result is reshaped.
    sum_over(product.clone(), &left_over).reshape(&product.shape()[..output_rank])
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

/// The labels of a term, whose ellipsis stands for `unnamed` dimensions.
fn labels(term: &str, unnamed: usize) -> Vec<Label> {
    let as_label = |letter: char| {
        if !letter.is_ascii_alphabetic() {
            fail!(InvalidInput, NAME, "takes letters and one `...` in a term, not {letter:?}");
        }
        Label::Letter(letter)
    };
    let Some((before, after)) = term.split_once(ELLIPSIS) else {
        return term.chars().map(as_label).collect();
    };
    let mut labels: Vec<Label> = before.chars().map(as_label).collect();
    labels.extend((0..unnamed).rev().map(|from_end| Label::Unnamed(Reverse(from_end))));
    labels.extend(after.chars().map(as_label));
    labels
}

/// A label for each dimension of an operand.
fn input_labels(term: &str, operand: &Tensor) -> Vec<Label> {
    let letters = labels(term, 0).len();
    let labels = labels(term, operand.dim().saturating_sub(letters));
    if labels.len() != operand.dim() {
        fail!(InvalidShape, NAME, "cannot label {:?} with `{term}`", operand.shape());
    }
    labels
}

/// The labels of the result, each of which has to be among those of the operands.
fn output_labels(term: &str, known: &[Label]) -> Vec<Label> {
    let unnamed = match known.first() {
        Some(&Label::Unnamed(Reverse(from_end))) => from_end + 1,
        _ => 0,
    };
    let labels = labels(term, unnamed);
    for (index, label) in labels.iter().enumerate() {
        if !known.contains(label) {
            fail!(InvalidInput, NAME, "has `{label}` in its result and in no operand");
        }
        if labels[..index].contains(label) {
            fail!(InvalidInput, NAME, "has `{label}` twice in its result");
        }
    }
    labels
}

/// Fails unless the sizes of each label broadcast.
fn check_sizes(terms: &[Vec<Label>], operands: &[&Tensor]) {
    let mut sizes = BTreeMap::new();
    for (term, operand) in terms.iter().zip(operands) {
        for (label, &size) in term.iter().zip(operand.shape()).filter(|&(_, &size)| size != 1) {
            let earlier = *sizes.entry(label).or_insert(size);
            if earlier != size {
                fail!(InvalidShape, NAME, "has the sizes {earlier} and {size} for `{label}`");
            }
        }
    }
}

/// Without `->`, the result has the ellipsis and the letters that occur once.
fn implicit_output(sorted_labels: &[Label]) -> Vec<Label> {
    let occurrences = sorted_labels.chunk_by(|label, next| label == next);
    let kept = occurrences.filter(|same| same.len() == 1 || matches!(same[0], Label::Unnamed(_)));
    kept.map(|same| same[0]).collect()
}

/// Permutes an operand into `order`, with a size of 1 for each label that it lacks.
fn align(mut operand: Tensor, mut term: Vec<Label>, order: &[Label]) -> Tensor {
    // A label that comes twice stands for a diagonal.
    for second in (0..term.len()).rev() {
        if let Some(first) = term[..second].iter().position(|&label| label == term[second]) {
            let label = term.remove(second);
            if operand.shape()[first] != operand.shape()[second] {
                fail!(InvalidShape, NAME, "needs equal sizes for the diagonal `{label}{label}`");
            }
            operand = operand.diagonal_of(first, second);
        }
    }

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
    let size_of = |dim: &usize| match left.shape()[*dim] {
        _ if summed_dims.contains(dim) => 1,
        1 => right.shape()[*dim],
        size => size,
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
