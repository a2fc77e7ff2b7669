//! Repeating each entry of a dimension where it stands.

use oomph_kernels::{DType, Dims, Layout};

use super::checks::check_has_values;
use crate::context;
use crate::error::fail;
use crate::tensor::Tensor;

const NAME: &str = "repeat_interleave";

/// The counts in a tensor, which are checked against the size that the caller has promised.
fn read_counts(repeats: &Tensor, output_size: Option<usize>) -> (Vec<usize>, usize) {
    check_has_values(NAME, repeats, "Give it the `output_size`");
    let as_count = |count: i64| match usize::try_from(count) {
        Ok(count) => count,
        Err(_) => fail!(InvalidInput, NAME, "cannot repeat an entry {count} times"),
    };
    let counts: Vec<usize> = repeats.to_vec().into_iter().map(as_count).collect();
    let total = counts.iter().copied().fold(0, usize::saturating_add);
    if let Some(promised) = output_size
        && promised != total
    {
        fail!(InvalidShape, NAME, "makes {total} entries, and its `output_size` is {promised}");
    }
    (counts, total)
}

impl Tensor {
    /// A copy in which each entry of a dimension comes so many times in a row. Saves nothing.
    #[track_caller]
    pub fn repeat_interleave(&self, repeats: usize, dim: isize) -> Self {
        context::note_caller();
        let dim = self.axis(NAME, dim);
        let mut apart = Dims::from(self.shape());
        apart.insert(dim + 1, repeats);
        let mut merged = Dims::from(self.shape());
        merged[dim] = merged[dim].saturating_mul(repeats);

        let expanded = self.unsqueeze(dim as isize + 1).expand(&apart);
        let copy = expanded.copy_as(NAME, Some(Layout::contiguous(&apart)), self.dtype());
        copy.view(merged).without_base()
    }

    /// Like [`Tensor::repeat_interleave`], with a count for each entry. Saves an index for each
    /// entry of the result.
    ///
    /// `output_size` is the sum of the counts. A simulated card needs it, since it has no values.
    #[track_caller]
    pub fn repeat_interleave_with(
        &self,
        repeats: &Self,
        dim: isize,
        output_size: Option<usize>,
    ) -> Self {
        context::note_caller();
        let length = self.shape()[self.axis(NAME, dim)];
        if repeats.dtype() != DType::I64 {
            fail!(InvalidDType, NAME, "needs counts of i64, not of {}", repeats.dtype());
        }
        if repeats.layout().broadcast_to(&[length]).is_none() {
            fail!(InvalidShape, NAME, "needs counts of [{length}], not {:?}", repeats.shape());
        }

        let (counts, total) = match output_size {
            Some(total) if repeats.device().is_simulated() => (Vec::new(), total),
            _ => read_counts(&repeats.expand([length]), output_size),
        };
        let entries = (0i64..).zip(counts).flat_map(|(at, count)| std::iter::repeat_n(at, count));
        self.index_select(dim, &repeats.device().scope(|| Self::upload(NAME, entries, &[total])))
    }
}
