//! Attention, one tile of scores at a time.

use std::cell::Cell;
use std::ops::Range;

use super::elements::Access;
use super::pool::place;
use super::product::{Real, Strided, gemm};
use super::random::succeeds;
use crate::unfold::pieces;
use crate::{Attention, AttentionPass, DType, View};

const TILE: usize = 128;

/// A row-major matrix in scratch space.
struct Tile<T> {
    values: Vec<T>,
    shape: [usize; 2],
}

impl<T: Real> Tile<T> {
    fn zeros(rows: usize, columns: usize) -> Self {
        Self { values: vec![T::ZERO; rows * columns], shape: [rows, columns] }
    }

    fn row(&mut self, row: usize) -> &mut [T] {
        &mut self.values[row * self.shape[1]..][..self.shape[1]]
    }

    fn strided(&mut self, transposed: bool) -> Strided<'_, T> {
        let strides = if transposed { [1, self.shape[1]] } else { [self.shape[1], 1] };
        (Cell::from_mut(&mut self.values[..]).as_slice_of_cells(), 0, strides)
    }

    /// `self × otherᵀ`.
    fn against(mut self, mut other: Self) -> Self {
        let ([m, k], n) = (self.shape, other.shape[0]);
        let mut out = Self::zeros(m, n);
        gemm([m, k, n], [self.strided(false), other.strided(true), out.strided(false)], false);
        out
    }
}

/// One head of one sample.
struct Head<'a> {
    access: &'a Access<'a>,
    of: &'a Attention<'a>,
    index: [usize; 2],
}

impl Head<'_> {
    fn start(&self, view: &View<'_>, row: usize, column: usize) -> usize {
        place(&view.layout, [self.index[0], self.index[1], row, column])
    }

    fn part<T: Real>(
        &self,
        view: &View<'_>,
        rows: &Range<usize>,
        columns: &Range<usize>,
    ) -> Tile<T> {
        let (mut tile, source) =
            (Tile::zeros(rows.len(), columns.len()), self.access.elements(view));
        for (at, row) in rows.clone().enumerate().filter(|_| !columns.is_empty()) {
            source.load(self.start(view, row, columns.start), view.layout.strides[3], tile.row(at));
        }
        tile
    }

    fn rows<T: Real>(&self, view: &View<'_>, rows: &Range<usize>) -> Tile<T> {
        self.part(view, rows, &(0..view.layout.shape[3]))
    }

    fn scores<T: Real>(&self, queries: &Range<usize>, keys: &Range<usize>) -> Tile<T> {
        let mut scores =
            self.rows::<T>(&self.of.query, queries).against(self.rows(&self.of.key, keys));
        let bias = self.of.bias.as_ref().map(|bias| self.part::<T>(bias, queries, keys));
        for (at, score) in scores.values.iter_mut().enumerate() {
            let is_hidden =
                self.of.causal && keys.start + at % keys.len() > queries.start + at / keys.len();
            let bias = bias.as_ref().map_or(T::ZERO, |bias| bias.values[at]);
            let visible = score.mul(T::from_f64(self.of.scale)).add(bias);
            *score = if is_hidden { T::from_f64(f64::NEG_INFINITY) } else { visible };
        }
        scores
    }

    /// The share of each key in each query's result, or for two of the gradients that of each score.
    fn weights<T: Real>(&self, queries: &Range<usize>, keys: &Range<usize>) -> Tile<T> {
        let Attention { pass, query, key, value, kept_share, state, scale, .. } = self.of;
        let mut weights = self.scores::<T>(queries, keys);
        let log_sums = self.rows::<T>(&self.of.log_sums, queries).values;
        let through_softmax =
            self.of.result_and_grad.as_ref().filter(|_| *pass != AttentionPass::ValueGrad);
        let mut slopes = through_softmax.map(|[result, grad]| {
            let [result, grad] = [result, grad].map(|view| self.rows::<T>(view, queries));
            let mut means = vec![T::ZERO; queries.len()];
            for (at, (&value, &slope)) in result.values.iter().zip(&grad.values).enumerate() {
                means[at / grad.shape[1]] = means[at / grad.shape[1]].add(value.mul(slope));
            }
            (grad.against(self.rows(value, keys)), means)
        });
        let [_, heads, query_count, _] = query.layout.shape[..] else {
            unreachable!("it has four dimensions")
        };
        let first_row = (self.index[0] * heads + self.index[1]) * query_count + queries.start;
        for (row, log_sum) in log_sums.into_iter().enumerate() {
            let first_draw = (first_row + row) * key.layout.shape[2] + keys.start;
            for (column, weight) in weights.row(row).iter_mut().enumerate() {
                // A query that sees no key at all gives zeros.
                let share = match weight.to_f64() {
                    f64::NEG_INFINITY => T::ZERO,
                    _ => weight.sub(log_sum).real(f32::exp, f64::exp),
                };
                let is_kept = *kept_share == 1.0
                    || succeeds(*state, (first_draw + column) as u64, *kept_share);
                let kept = if is_kept { T::from_f64(1.0 / kept_share) } else { T::ZERO };
                *weight = share.mul(match &mut slopes {
                    Some((slopes, means)) => {
                        slopes.row(row)[column].mul(kept).sub(means[row]).mul(T::from_f64(*scale))
                    }
                    None => kept,
                });
            }
        }
        weights
    }

    fn log_sums<T: Real>(&self, queries: &Range<usize>) -> Tile<T> {
        // Each row's largest score so far, and its sum relative to that.
        let mut rows = vec![(f64::MIN, 0.0); queries.len()];
        for keys in
            pieces(self.of.key.layout.shape[2], TILE).filter(|keys| self.sees(queries, keys))
        {
            let mut scores = self.scores::<T>(queries, &keys);
            for (row, (largest, sum)) in rows.iter_mut().enumerate() {
                let scores = scores.row(row).iter().map(|score| score.to_f64());
                let earlier = std::mem::replace(largest, scores.clone().fold(*largest, f64::max));
                *sum = *sum * (earlier - *largest).exp()
                    + scores.map(|score| (score - *largest).exp()).sum::<f64>();
            }
        }
        let values =
            rows.into_iter().map(|(largest, sum)| T::from_f64(largest + sum.ln())).collect();
        Tile { values, shape: [queries.len(), 1] }
    }

    fn sees(&self, queries: &Range<usize>, keys: &Range<usize>) -> bool {
        !self.of.causal || keys.start < queries.end
    }

    /// Some rows of the result or of a gradient, each a weighted sum of another tensor's rows.
    fn weighted_sums<T: Real>(&self, own: &Range<usize>) -> Tile<T> {
        let Attention { query, key, value, result_and_grad, .. } = self.of;
        let (summed, own_are_keys) = match self.of.pass {
            AttentionPass::LogSums => return self.log_sums(own),
            AttentionPass::Result => (value, false),
            AttentionPass::QueryGrad => (key, false),
            AttentionPass::KeyGrad => (query, true),
            AttentionPass::ValueGrad => {
                (&result_and_grad.as_ref().expect("a gradient has them")[1], true)
            }
        };
        let mut out = Tile::zeros(own.len(), summed.layout.shape[3]);
        for others in pieces(summed.layout.shape[2], TILE) {
            let (queries, keys) = if own_are_keys { (&others, own) } else { (own, &others) };
            if self.sees(queries, keys) {
                let (mut weights, mut rows) =
                    (self.weights::<T>(queries, keys), self.rows::<T>(summed, &others));
                let sizes = [own.len(), others.len(), out.shape[1]];
                gemm(
                    sizes,
                    [weights.strided(own_are_keys), rows.strided(false), out.strided(false)],
                    true,
                );
            }
        }
        out
    }

    fn write<T: Real>(&self) {
        let (out, target) = (&self.of.out, self.access.elements(&self.of.out));
        for own in pieces(out.layout.shape[2], TILE) {
            let mut tile = self.weighted_sums::<T>(&own);
            for (at, row) in own.enumerate() {
                target.store(self.start(out, row, 0), out.layout.strides[3], tile.row(at));
            }
        }
    }
}

pub(super) fn attend(access: &Access<'_>, attention: &Attention<'_>) {
    let shape = &attention.out.layout.shape;
    for number in (0..shape[0] * shape[1]).filter(|_| shape[3] > 0) {
        let head = Head { access, of: attention, index: [number / shape[1], number % shape[1]] };
        if attention.query.dtype == DType::F64 { head.write::<f64>() } else { head.write::<f32>() }
    }
}
