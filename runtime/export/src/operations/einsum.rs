//! `einsum`, as PyTorch does it: operands are aligned, and then multiplied in pairs from the left.

use oomph::Tensor;

use super::Call;

/// The labels of a term. The dimensions of an ellipsis get numbers, counted from its end.
fn labels(term: &str, ellipsis: usize) -> Vec<u32> {
    let letters = |text: &str| Vec::from_iter(text.chars().map(|letter| u32::from(letter) + 1000));
    match term.split_once("...") {
        Some((before, after)) => {
            [letters(before), (0..ellipsis as u32).rev().collect(), letters(after)].concat()
        }
        None => letters(term),
    }
}

pub fn einsum(call: &Call<'_>) -> Tensor {
    let equation = call.required("equation", call.text("equation")).replace(' ', "");
    let (left, right) =
        equation.split_once("->").map_or((&*equation, None), |it| (it.0, Some(it.1)));
    let (operands, terms) = (call.all(), Vec::from_iter(left.split(',')));
    let hidden = |term: &str, rank: usize| (rank + 3).saturating_sub(term.len());
    let terms = Vec::from_iter(
        terms.iter().zip(&operands).map(|(term, it)| labels(term, hidden(term, it.dim()))),
    );
    let is_unique = |term: &Vec<u32>| (0..term.len()).all(|at| !term[..at].contains(&term[at]));
    if equation.len() > 256 || terms.len() != operands.len() || !terms.iter().all(is_unique) {
        call.refuse("oomph lacks diagonals, and needs one term for each operand");
    }
    let mut all = terms.concat();
    all.sort_by_key(|&label| if label < 1000 { -i64::from(label) } else { i64::from(label) });
    let is_kept =
        |label: &u32| *label < 1000 || all.iter().filter(|&other| other == label).count() == 1;
    let mut order = match right {
        Some(term) => labels(term, hidden(term, call.shape().len())),
        None => Vec::from_iter(all.iter().copied().filter(is_kept)),
    };
    order.dedup();
    let kept = order.len();
    for label in all {
        if !order.contains(&label) {
            order.push(label);
        }
    }
    let aligned = Vec::from_iter(operands.iter().zip(&terms).map(|(operand, term)| {
        let places = order.iter().map(|label| term.iter().position(|own| own == label));
        let shape = places.clone().map(|at| at.map_or(1, |at| operand.size(at as isize)));
        operand
            .permute(Vec::from_iter(places.flatten().map(|at| at as isize)))
            .reshape(Vec::from_iter(shape))
    }));
    let mut result = call.required("tensors", aligned.first()).clone();
    for at in 1..aligned.len() {
        let is_last_use =
            |&dim: &usize| aligned[at + 1..].iter().all(|later| later.shape()[dim] == 1);
        result = contract(
            result,
            aligned[at].clone(),
            &Vec::from_iter((kept..order.len()).filter(is_last_use)),
        );
    }
    let left_over = (kept..order.len()).filter(|&dim| result.shape()[dim] != 1);
    summed(result.clone(), left_over).reshape(call.shape())
}

fn summed(tensor: Tensor, dims: impl Iterator<Item = usize>) -> Tensor {
    let dims = Vec::from_iter(dims.map(|dim| dim as isize));
    if dims.is_empty() { tensor } else { tensor.sum_dim(&dims[..], true) }
}

/// The product of two aligned tensors, summed over `dims`, as one batched product of matrices.
fn contract(left: Tensor, right: Tensor, dims: &[usize]) -> Tensor {
    let (ours, theirs) = (left.shape().to_vec(), right.shape().to_vec());
    let group = |is_summed: bool, in_left: bool, in_right: bool| {
        let is_member = |dim: &usize| {
            (dims.contains(dim), ours[*dim] != 1, theirs[*dim] != 1)
                == (is_summed, in_left, in_right)
        };
        Vec::from_iter((0..ours.len()).filter(is_member))
    };
    let left = summed(left, group(true, true, false).into_iter());
    let right = summed(right, group(true, false, true).into_iter());
    let inner = group(true, true, true);
    if inner.is_empty() {
        return left.mul(&right);
    }
    let [batch, rows, columns] =
        [(true, true), (true, false), (false, true)].map(|(l, r)| group(false, l, r));
    let with_rest = |mut order: Vec<usize>| {
        order.extend(Vec::from_iter((0..ours.len()).filter(|dim| !order.contains(dim))));
        order
    };
    let matrices = |tensor: &Tensor, groups: [&[usize]; 3]| {
        let sizes =
            groups.map(|dims| dims.iter().map(|&dim| tensor.shape()[dim]).product::<usize>());
        let order = with_rest(groups.concat()).into_iter().map(|dim| dim as isize);
        tensor.permute(Vec::from_iter(order)).reshape(sizes)
    };
    let product = matrices(&left, [&batch, &rows, &inner])
        .matmul(&matrices(&right, [&batch, &inner, &columns]));
    let order = with_rest([batch, rows, columns].concat());
    let sizes =
        order.iter().map(|dim| if dims.contains(dim) { 1 } else { ours[*dim].max(theirs[*dim]) });
    let mut back = Vec::from_iter(0..order.len() as isize);
    back.sort_by_key(|&at| order[at as usize]);
    product.view(Vec::from_iter(sizes)).permute(back)
}
