//! Attention, one tile of scores at a time.

use std::hint::select_unpredictable;
use std::ops::Range;

use super::elements::Access;
use super::images::place;
use super::number::Number;
use super::product::{Grid, Real, multiply_here};
use super::random::succeeds;
use super::simd::widely;
use super::sums::{largest, sum};
use super::threads;
use crate::buffer::View;
use crate::kernel::{Attention, AttentionPass};
use crate::unfold::{Product, WriteMode};
use crate::walk::pieces;

/// The most queries, and the most keys, in a tile of scores. With more, glibc would give a task's
/// tiles back to the system each time, and a causal attention would compute more hidden scores.
const TILE: usize = 64;
/// A head's rows are short and lie apart, so memory is asked for this many of them ahead.
const ROWS_AHEAD: usize = 8;
/// A score takes about as long as this many elements of an element-wise kernel.
const WORK_PER_SCORE: usize = 8;

// The dimensions of every tensor of an attention.
const BATCH: usize = 0;
const HEADS: usize = 1;
const ROWS: usize = 2;
const COLUMNS: usize = 3;

pub(super) fn attend<T: Real>(access: &Access<'_>, attention: &Attention<'_>) {
    let shape = &attention.out.layout.shape;
    // The log-sums are written with the result, which has all their terms at hand.
    if attention.pass == AttentionPass::LogSums {
        return;
    }
    let all_heads = shape[BATCH] * shape[HEADS];
    let tiles_per_head = shape[ROWS].div_ceil(TILE);
    let all_queries = all_heads * row_count(&attention.query);
    let scores = all_queries.saturating_mul(row_count(&attention.key));

    threads::share(all_heads * tiles_per_head, scores.saturating_mul(WORK_PER_SCORE), &|task| {
        if !access.goes_on() {
            return;
        }
        let number = task / tiles_per_head;
        let head =
            Head { access, attention, sample: number / shape[HEADS], head: number % shape[HEADS] };
        let first_row = task % tiles_per_head * TILE;
        head.write::<T>(first_row..shape[ROWS].min(first_row + TILE));
    });
}

fn row_count(view: &View<'_>) -> usize {
    view.layout.shape[ROWS]
}

/// A row-major matrix in scratch space.
struct Tile<T> {
    values: Vec<T>,
    rows: usize,
    columns: usize,
}

impl<T: Real> Tile<T> {
    fn zeros(rows: usize, columns: usize) -> Self {
        Self { values: vec![T::ZERO; rows * columns], rows, columns }
    }

    fn row(&mut self, row: usize) -> &mut [T] {
        &mut self.values[row * self.columns..][..self.columns]
    }

    fn grid(&mut self) -> Grid<'_, T> {
        Grid::over(&mut self.values, self.rows, self.columns)
    }

    fn scale_row(&mut self, row: usize, factor: T) {
        for value in self.row(row) {
            *value = value.mul(factor);
        }
    }

    /// `self × otherᵀ`.
    fn times_transposed(&mut self, other: &mut Self) -> Self {
        let mut out = Self::zeros(self.rows, other.rows);
        let product =
            Product { left: self.grid(), right: other.grid().transposed(), out: out.grid() };
        multiply_here(product, WriteMode::Replace);
        out
    }

    fn add_product(&mut self, left: Grid<'_, T>, right: Grid<'_, T>) {
        multiply_here(Product { left, right, out: self.grid() }, WriteMode::Add);
    }

    /// The dot product of each row with the same row of `other`.
    fn dot_rows(mut self, other: &Self) -> Vec<T> {
        for (value, &factor) in self.values.iter_mut().zip(&other.values) {
            *value = value.mul(factor);
        }
        (0..self.rows).map(|row| T::from_f64(sum(self.row(row)).to_f64())).collect()
    }
}

/// Turns scores into `exp(score - offset)`. A hidden score gives zero, even where all are hidden.
fn exponentiate<T: Number>(scores: &mut [T], offset: T) {
    widely(
        #[inline(always)]
        move || {
            // The loop gets vectors only with no branch, and with its own copy of the offset.
            for score in scores {
                let is_hidden = *score == T::minus_infinity();
                *score = select_unpredictable(is_hidden, T::ZERO, score.sub(offset).exp());
            }
        },
    );
}

/// What a gradient needs of some queries.
struct Queries<T> {
    rows: Range<usize>,
    queries: Tile<T>,
    log_sums: Vec<T>,
    /// The gradients of their results.
    grads: Tile<T>,
    /// For each query, the mean gradient of its weights. `None` for the values' gradient, which
    /// does not go back through the softmax.
    means: Option<Vec<T>>,
}

/// What a gradient needs of some keys.
struct Keys<T> {
    rows: Range<usize>,
    keys: Tile<T>,
    /// `None` for the values' gradient.
    values: Option<Tile<T>>,
}

/// A sum of exponentials that is kept relative to its largest score, so that it cannot overflow.
#[derive(Clone, Copy)]
struct RunningSum<T> {
    largest: T,
    total: f64,
}

impl<T: Number> RunningSum<T> {
    /// Adds some scores, and turns them into their terms. Gives the factor by which all earlier
    /// terms have shrunk.
    fn add(&mut self, scores: &mut [T]) -> T {
        let earlier = self.largest;
        self.largest = largest(scores, earlier);
        exponentiate(scores, self.largest);
        // Two infinities are equal, and have no difference.
        let shrink =
            if earlier == self.largest { 1.0 } else { earlier.sub(self.largest).to_f64().exp() };
        self.total = self.total * shrink + sum(scores).to_f64();
        T::from_f64(shrink)
    }

    fn logarithm(self) -> T {
        T::from_f64(self.largest.to_f64() + self.total.ln())
    }
}

/// One head of one sample.
struct Head<'a> {
    access: &'a Access<'a>,
    attention: &'a Attention<'a>,
    sample: usize,
    head: usize,
}

impl Head<'_> {
    /// Computes and stores some rows of what the pass writes.
    fn write<T: Real>(&self, rows: Range<usize>) {
        let tile = match self.attention.pass {
            AttentionPass::Result => self.result::<T>(&rows),
            AttentionPass::QueryGrad => self.query_gradient(&rows),
            _ => self.key_or_value_gradient(&rows),
        };
        self.store(&self.attention.out, &rows, tile);
    }

    fn store<T: Real>(&self, view: &View<'_>, rows: &Range<usize>, mut tile: Tile<T>) {
        if tile.columns == 0 {
            return;
        }
        let target = self.access.elements(view);
        for (at, row) in rows.clone().enumerate() {
            target.store(self.place(view, row, 0), view.layout.strides[COLUMNS], tile.row(at));
        }
    }

    /// Some rows of the result, from one pass over the keys. It also stores their log-sums.
    fn result<T: Real>(&self, queries: &Range<usize>) -> Tile<T> {
        let Attention { query, key, value, log_sums, kept_share, .. } = self.attention;
        let mut query_rows = self.load_rows::<T>(query, queries);
        let mut sums = vec![RunningSum { largest: T::minus_infinity(), total: 0.0 }; queries.len()];
        let mut out = Tile::zeros(queries.len(), value.layout.shape[COLUMNS]);
        let mut dropout = [T::ONE; TILE];

        for keys in pieces(row_count(value), TILE).take_while(|keys| self.sees_any(queries, keys)) {
            let products = query_rows.times_transposed(&mut self.load_rows(key, &keys));
            let mut weights = self.scores(products, queries, &keys);
            for (row, sum) in sums.iter_mut().enumerate() {
                out.scale_row(row, sum.add(weights.row(row)));
                if *kept_share < 1.0 {
                    self.draw_dropout(queries.start + row, &keys, &mut dropout);
                    for (weight, &kept) in weights.row(row).iter_mut().zip(&dropout) {
                        *weight = weight.mul(kept);
                    }
                }
            }
            out.add_product(weights.grid(), self.load_rows(value, &keys).grid());
        }

        for (row, sum) in sums.iter().enumerate() {
            // A query that sees no key keeps its zeros.
            if sum.total != 0.0 {
                out.scale_row(row, T::from_f64(sum.total.recip()));
            }
        }
        let values = sums.into_iter().map(RunningSum::logarithm).collect();
        self.store(log_sums, queries, Tile { values, rows: queries.len(), columns: 1 });
        out
    }

    /// Some rows of the queries' gradient, each a weighted sum of keys.
    fn query_gradient<T: Real>(&self, own_rows: &Range<usize>) -> Tile<T> {
        let mut queries = self.load_queries::<T>(own_rows);
        let mut out = Tile::zeros(own_rows.len(), queries.queries.columns);
        let all_keys = pieces(row_count(&self.attention.key), TILE);
        for rows in all_keys.take_while(|keys| self.sees_any(own_rows, keys)) {
            let mut keys = self.load_keys(&rows);
            let mut weights = self.weights(&mut queries, &mut keys);
            out.add_product(weights.grid(), keys.keys.grid());
        }
        out
    }

    /// Some rows of the keys' gradient, which sums queries, or of the values', which sums the
    /// gradients of results.
    fn key_or_value_gradient<T: Real>(&self, own_rows: &Range<usize>) -> Tile<T> {
        let mut keys = self.load_keys::<T>(own_rows);
        let mut out = Tile::zeros(own_rows.len(), self.attention.out.layout.shape[COLUMNS]);
        let all_queries = pieces(row_count(&self.attention.query), TILE);
        for rows in all_queries.filter(|queries| self.sees_any(queries, own_rows)) {
            let mut queries = self.load_queries(&rows);
            let mut weights = self.weights(&mut queries, &mut keys);
            let mut terms = if self.is_of_values() { queries.grads } else { queries.queries };
            out.add_product(weights.grid().transposed(), terms.grid());
        }
        out
    }

    fn is_of_values(&self) -> bool {
        self.attention.pass == AttentionPass::ValueGrad
    }

    fn load_queries<T: Real>(&self, rows: &Range<usize>) -> Queries<T> {
        let Attention { query, log_sums, result_and_grad, .. } = self.attention;
        let [result, grad] = result_and_grad.as_ref().expect("a gradient is given both");
        let grads = self.load_rows::<T>(grad, rows);
        // A query's mean is also the dot product of its result with that result's gradient.
        let means = (!self.is_of_values()).then(|| self.load_rows(result, rows).dot_rows(&grads));
        Queries {
            rows: rows.clone(),
            queries: self.load_rows(query, rows),
            log_sums: self.load_rows(log_sums, rows).values,
            grads,
            means,
        }
    }

    fn load_keys<T: Real>(&self, rows: &Range<usize>) -> Keys<T> {
        let values = (!self.is_of_values()).then(|| self.load_rows(&self.attention.value, rows));
        Keys { rows: rows.clone(), keys: self.load_rows(&self.attention.key, rows), values }
    }

    fn sees_any(&self, queries: &Range<usize>, keys: &Range<usize>) -> bool {
        !self.attention.causal || keys.start < queries.end
    }

    /// Turns the products of queries and keys into their scores. A hidden key gets minus infinity.
    fn scores<T: Real>(
        &self,
        mut scores: Tile<T>,
        queries: &Range<usize>,
        keys: &Range<usize>,
    ) -> Tile<T> {
        let attention = self.attention;
        let scale = T::from_f64(attention.scale);
        for score in &mut scores.values {
            *score = score.mul(scale);
        }
        if let Some(bias) = &attention.bias {
            let bias = self.load::<T>(bias, queries, keys);
            for (score, bias) in scores.values.iter_mut().zip(bias.values) {
                *score = score.add(bias);
            }
        }
        if attention.causal {
            for (row, query) in queries.clone().enumerate() {
                let seen = (query + 1).saturating_sub(keys.start).min(keys.len());
                scores.row(row)[seen..].fill(T::minus_infinity());
            }
        }
        scores
    }

    /// The share of each key in each query's result. For the gradients of queries and of keys, a
    /// weight is the gradient of the score instead.
    fn weights<T: Real>(&self, queries: &mut Queries<T>, keys: &mut Keys<T>) -> Tile<T> {
        let products = queries.queries.times_transposed(&mut keys.keys);
        let mut weights = self.scores(products, &queries.rows, &keys.rows);
        let mut grads = keys.values.as_mut().map(|values| queries.grads.times_transposed(values));
        let scale = T::from_f64(self.attention.scale);
        let mut dropout = [T::ONE; TILE];

        for (row, &log_sum) in queries.log_sums.iter().enumerate() {
            if self.attention.kept_share < 1.0 {
                self.draw_dropout(queries.rows.start + row, &keys.rows, &mut dropout);
            }
            let shares = weights.row(row);
            exponentiate(shares, log_sum);

            let shares = shares.iter_mut().zip(&dropout);
            if let (Some(grads), Some(means)) = (&mut grads, &queries.means) {
                let mean = means[row];
                for ((share, &kept), grad) in shares.zip(grads.row(row)) {
                    *share = share.mul(grad.mul(kept).sub(mean).mul(scale));
                }
            } else {
                for (share, &kept) in shares {
                    *share = share.mul(kept);
                }
            }
        }
        weights
    }

    /// Fills in what dropout multiplies the weights of one query by.
    fn draw_dropout<T: Real>(&self, query: usize, keys: &Range<usize>, factors: &mut [T]) {
        let Attention { kept_share, state, .. } = *self.attention;
        let query_shape = &self.attention.query.layout.shape;
        let row = (self.sample * query_shape[HEADS] + self.head) * query_shape[ROWS] + query;
        let first_draw = row * row_count(&self.attention.key);

        for (factor, key) in factors.iter_mut().zip(keys.clone()) {
            let is_kept = succeeds(state, (first_draw + key) as u64, kept_share);
            *factor = if is_kept { T::from_f64(1.0 / kept_share) } else { T::ZERO };
        }
    }

    fn place(&self, view: &View<'_>, row: usize, column: usize) -> usize {
        // A group of heads may share one of keys and values.
        let group_size = self.attention.query.layout.shape[HEADS] / view.layout.shape[HEADS];
        place(&view.layout, [self.sample, self.head / group_size, row, column])
    }

    fn load_rows<T: Real>(&self, view: &View<'_>, rows: &Range<usize>) -> Tile<T> {
        self.load(view, rows, &(0..view.layout.shape[COLUMNS]))
    }

    fn load<T: Real>(
        &self,
        view: &View<'_>,
        rows: &Range<usize>,
        columns: &Range<usize>,
    ) -> Tile<T> {
        let mut tile = Tile::zeros(rows.len(), columns.len());
        if columns.is_empty() {
            return tile;
        }
        let source = self.access.elements(view);
        let first = self.place(view, rows.start, columns.start);
        let strides = &view.layout.strides;
        for row in 0..rows.len() {
            let start = first + row * strides[ROWS];
            let later = start + ROWS_AHEAD * strides[ROWS];
            source.load_before(start, later, strides[COLUMNS], tile.row(row));
        }
        tile
    }
}
