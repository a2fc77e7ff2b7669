//! Attention, one tile of scores at a time.

use std::ops::Range;

use super::elements::Access;
use super::number::Number;
use super::pool::place;
use super::product::{Grid, Real, Target, multiply_here};
use super::random::succeeds;
use super::simd::widely;
use super::softmax::largest;
use super::sums::sum;
use super::threads;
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

    fn grid(&mut self, transposed: bool) -> Grid<'_, T> {
        let grid = Grid::over(&mut self.values, self.shape);
        if transposed { grid.transposed() } else { grid }
    }

    /// `self × otherᵀ`.
    fn against(mut self, mut other: Self) -> Self {
        let mut out = Self::zeros(self.shape[0], other.shape[0]);
        multiply_here([self.grid(false), other.grid(true), out.grid(false)], Target::Replace);
        out
    }
}

/// Turns scores into `exp(score - offset)`. A hidden one gives zero, even where all are hidden.
fn exponentiate<T: Number>(scores: &mut [T], offset: T) {
    let hidden = T::from_f64(f64::NEG_INFINITY);
    widely(
        #[inline(always)]
        || {
            for score in scores {
                *score = if *score == hidden { hidden } else { score.sub(offset) }.exp();
            }
        },
    );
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
        let scale = T::from_f64(self.of.scale);
        scores.values.iter_mut().for_each(|score| *score = score.mul(scale));
        if let Some(bias) = &self.of.bias {
            let bias = self.part::<T>(bias, queries, keys).values;
            scores.values.iter_mut().zip(bias).for_each(|(score, bias)| *score = score.add(bias));
        }
        for (row, query) in queries.clone().enumerate().filter(|_| self.of.causal) {
            let seen = (query + 1).saturating_sub(keys.start).min(keys.len());
            scores.row(row)[seen..].fill(T::from_f64(f64::NEG_INFINITY));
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
            let [mut result, grad] = [result, grad].map(|view| self.rows::<T>(view, queries));
            result
                .values
                .iter_mut()
                .zip(&grad.values)
                .for_each(|(value, &slope)| *value = value.mul(slope));
            let means = Vec::from_iter(
                (0..queries.len()).map(|row| T::from_f64(sum(result.row(row)).to_f64())),
            );
            (grad.against(self.rows(value, keys)), means)
        });
        let [_, heads, query_count, _] = query.layout.shape[..] else {
            unreachable!("it has four dimensions")
        };
        let first_row = (self.index[0] * heads + self.index[1]) * query_count + queries.start;
        let mut kept = vec![T::ONE; keys.len()];
        for (row, log_sum) in log_sums.into_iter().enumerate() {
            let draws = (first_row + row) * key.layout.shape[2] + keys.start..;
            for (kept, draw) in kept.iter_mut().zip(draws).take_while(|_| *kept_share < 1.0) {
                let is_kept = succeeds(*state, draw as u64, *kept_share);
                *kept = if is_kept { T::from_f64(1.0 / kept_share) } else { T::ZERO };
            }
            let shares = weights.row(row);
            exponentiate(shares, log_sum);
            let shares = shares.iter_mut().zip(&kept);
            match &mut slopes {
                Some((slopes, means)) => {
                    shares.zip(slopes.row(row)).for_each(|((share, &kept), slope)| {
                        *share =
                            share.mul(slope.mul(kept).sub(means[row]).mul(T::from_f64(*scale)));
                    })
                }
                None => shares.for_each(|(share, &kept)| *share = share.mul(kept)),
            }
        }
        weights
    }

    fn log_sums<T: Real>(&self, queries: &Range<usize>) -> Tile<T> {
        // Each row's largest score so far, and its sum relative to that.
        let mut rows = vec![(T::from_f64(f64::NEG_INFINITY), 0.0); queries.len()];
        for keys in
            pieces(self.of.key.layout.shape[2], TILE).filter(|keys| self.sees(queries, keys))
        {
            let mut scores = self.scores::<T>(queries, &keys);
            for (row, (top, total)) in rows.iter_mut().enumerate() {
                let scores = scores.row(row);
                let earlier = std::mem::replace(top, largest(scores, *top));
                exponentiate(scores, *top);
                let shrink = if earlier == *top { 1.0 } else { earlier.sub(*top).to_f64().exp() };
                *total = *total * shrink + sum(scores).to_f64();
            }
        }
        let values =
            rows.into_iter().map(|(top, total)| T::from_f64(top.to_f64() + total.ln())).collect();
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
                multiply_here(
                    [weights.grid(own_are_keys), rows.grid(false), out.grid(false)],
                    Target::Add,
                );
            }
        }
        out
    }

    fn write<T: Real>(&self, own: Range<usize>) {
        let (out, target) = (&self.of.out, self.access.elements(&self.of.out));
        let mut tile = self.weighted_sums::<T>(&own);
        for (at, row) in own.enumerate() {
            target.store(self.start(out, row, 0), out.layout.strides[3], tile.row(at));
        }
    }
}

pub(super) fn attend(access: &Access<'_>, attention: &Attention<'_>) {
    let shape = &attention.out.layout.shape;
    let (heads, tiles) =
        (shape[0] * shape[1], if shape[3] > 0 { shape[2].div_ceil(TILE) } else { 0 });
    let scores =
        (heads * attention.query.layout.shape[2]).saturating_mul(attention.key.layout.shape[2]);
    threads::share(heads * tiles, scores.saturating_mul(8), &|task| {
        let (number, first) = (task / tiles, task % tiles * TILE);
        let head = Head { access, of: attention, index: [number / shape[1], number % shape[1]] };
        let own = first..shape[2].min(first + TILE);
        match attention.query.dtype {
            _ if !access.goes_on() => {}
            DType::F64 => head.write::<f64>(own),
            _ => head.write::<f32>(own),
        }
    });
}
