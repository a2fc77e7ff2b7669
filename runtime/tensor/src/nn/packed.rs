//! Sequences of different lengths without their padding, as recurrent layers read them.
//!
//! The lengths are plain numbers, as they are on the CPU in PyTorch. So all of this works on a
//! simulated card too.

use std::borrow::Borrow;
use std::cmp::Reverse;

use oomph_kernels::Layout;
use oomph_macros::Holds;

use crate::context;
use crate::error::fail;
use crate::tensor::Tensor;

/// The steps of several sequences: the first step of each, then the second of each that has one,
/// and so on. Longer sequences come first. [`pack_padded_sequence`] makes one.
#[derive(Debug, Clone, Holds)]
pub struct PackedSequence {
    data: Tensor,
    batch_sizes: Vec<usize>,
    /// `None` if the sequences came with the longest first.
    order: Option<Order>,
    /// In the order in which the sequences came.
    lengths: Vec<usize>,
}

/// The indices that sort the sequences by length, and those that undo it.
#[derive(Debug, Clone, Holds)]
struct Order {
    sorted_indices: Tensor,
    unsorted_indices: Tensor,
}

impl PackedSequence {
    /// All steps, as `[steps, ..]`.
    pub fn data(&self) -> &Tensor {
        &self.data
    }

    /// How many sequences have each step.
    pub fn batch_sizes(&self) -> &[usize] {
        &self.batch_sizes
    }

    /// The same sequences with other data for each step, such as an embedding of their ids.
    #[track_caller]
    pub fn with_data(&self, data: Tensor) -> Self {
        let steps = self.data.size(0);
        if data.shape().first() != Some(&steps) {
            fail!(InvalidShape, "with_data", "needs data of [{steps}, ..], not {:?}", data.shape());
        }
        Self { data, ..self.clone() }
    }

    /// A tensor with an entry for each sequence along `dim`, with those of the longest first.
    pub(super) fn sorted(&self, tensor: &Tensor, dim: isize) -> Tensor {
        reordered(tensor, dim, self.order.as_ref().map(|order| &order.sorted_indices))
    }

    /// Undoes [`PackedSequence::sorted`].
    pub(super) fn unsorted(&self, tensor: &Tensor, dim: isize) -> Tensor {
        reordered(tensor, dim, self.order.as_ref().map(|order| &order.unsorted_indices))
    }
}

fn reordered(tensor: &Tensor, dim: isize, indices: Option<&Tensor>) -> Tensor {
    indices.map_or_else(|| tensor.clone(), |indices| tensor.index_select(dim, indices))
}

impl Order {
    /// The order of these lengths on the current device, unless they are sorted already.
    fn of(lengths: &[usize]) -> Option<Self> {
        if lengths.is_sorted_by_key(Reverse) {
            return None;
        }
        let mut sorted: Vec<i64> = (0..lengths.len() as i64).collect();
        let mut unsorted = sorted.clone();
        sorted.sort_by_key(|&sequence| Reverse(lengths[sequence as usize]));
        unsorted.sort_by_key(|&place| sorted[place as usize]);
        Some(Self {
            sorted_indices: Tensor::from_slice(&sorted),
            unsorted_indices: Tensor::from_slice(&unsorted),
        })
    }
}

/// Packs the first `lengths` steps of each sequence of `[length, batch, ..]`, or under
/// `batch_first` of `[batch, length, ..]`. The lengths may come in any order.
#[track_caller]
pub fn pack_padded_sequence(
    padded: &Tensor,
    lengths: &[usize],
    batch_first: bool,
) -> PackedSequence {
    const NAME: &str = "pack_padded_sequence";
    context::note_caller();
    let (time_dim, batch_dim) = if batch_first { (1, 0) } else { (0, 1) };
    if padded.dim() < 2 || lengths.is_empty() || lengths.len() != padded.size(batch_dim) {
        fail!(
            InvalidShape,
            NAME,
            "needs a length for each sequence of {:?}, and got {}",
            padded.shape(),
            lengths.len()
        );
    }
    let room = padded.size(time_dim);
    if let Some(length) = lengths.iter().find(|length| !(1..=room).contains(length)) {
        fail!(InvalidInput, NAME, "needs lengths from 1 to {room}, not {length}");
    }

    let having_step = |step: usize| lengths.iter().filter(|&&length| length > step).count();
    let batch_sizes: Vec<usize> = (0..room).map(having_step).take_while(|&rows| rows > 0).collect();
    let order = padded.device().scope(|| Order::of(lengths));
    let sorted = reordered(padded, batch_dim, order.as_ref().map(|order| &order.sorted_indices));

    let steps = sorted.unbind(time_dim);
    let unpadded: Vec<Tensor> =
        steps.iter().zip(&batch_sizes).map(|(step, &rows)| step.narrow(0, 0, rows)).collect();
    PackedSequence { data: Tensor::cat(&unpadded, 0), batch_sizes, order, lengths: lengths.into() }
}

/// Packs sequences of `[length, ..]`, whose lengths may come in any order.
#[track_caller]
pub fn pack_sequence(sequences: &[impl Borrow<Tensor>]) -> PackedSequence {
    context::note_caller();
    let sequences: Vec<&Tensor> = sequences.iter().map(Borrow::borrow).collect();
    let lengths: Vec<usize> = sequences.iter().map(|sequence| sequence.size(0)).collect();
    let longest = lengths.iter().copied().max().unwrap_or(0);
    pack_padded_sequence(&padded_to(longest, &sequences), &lengths, true)
}

/// Stacks tensors of at most `rows` rows, each of which is filled up with zeros.
fn padded_to(rows: usize, parts: &[&Tensor]) -> Tensor {
    let mut pieces = Vec::new();
    let mut zero = None;
    for &part in parts {
        let zero = zero.get_or_insert_with(|| part.new_zeros_as(Layout::default()));
        pieces.push(part.clone());
        pieces.push(zero.expand([&[rows - part.size(0)], &part.shape()[1..]].concat()));
    }
    Tensor::cat(&pieces, 0).unflatten(0, [parts.len(), rows])
}

/// The sequences with zeros up to the longest, and their lengths. Both are in the order in which
/// they were packed.
#[track_caller]
pub fn pad_packed_sequence(packed: &PackedSequence, batch_first: bool) -> (Tensor, Vec<usize>) {
    context::note_caller();
    let steps = packed.data.split_with_sizes(&packed.batch_sizes, 0);
    let by_time = padded_to(packed.lengths.len(), &steps.iter().collect::<Vec<_>>());
    let padded = if batch_first {
        packed.unsorted(&by_time.transpose(0, 1), 0)
    } else {
        packed.unsorted(&by_time, 1)
    };
    (padded, packed.lengths.clone())
}
