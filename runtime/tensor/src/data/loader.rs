//! The order and the grouping of samples.

use std::sync::Arc;
use std::vec;

use oomph_macros::Holds;

use super::collate::Collate;
use crate::error::fail;
use crate::{context, dispatch, random};

/// Samples that can be fetched in any order.
pub trait Dataset {
    /// One sample.
    type Item;

    /// The number of samples.
    fn len(&self) -> usize;

    /// Fetches, or decodes, one sample.
    fn sample(&self, index: usize) -> Self::Item;

    /// Whether there is no sample.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<T: Clone> Dataset for Vec<T> {
    type Item = T;

    fn len(&self) -> usize {
        self.as_slice().len()
    }

    fn sample(&self, index: usize) -> T {
        self[index].clone()
    }
}

impl<D: Dataset + ?Sized> Dataset for &D {
    type Item = D::Item;

    fn len(&self) -> usize {
        D::len(self)
    }

    fn sample(&self, index: usize) -> D::Item {
        D::sample(self, index)
    }
}

impl<D: Dataset + ?Sized> Dataset for Arc<D> {
    type Item = D::Item;

    fn len(&self) -> usize {
        D::len(self)
    }

    fn sample(&self, index: usize) -> D::Item {
        D::sample(self, index)
    }
}

/// Goes through a data set in batches.
/// It fetches each on the caller's thread, when it is asked for.
#[derive(Debug, Clone, Holds)]
pub struct DataLoader<D> {
    dataset: D,
    batch_size: usize,
    shuffle: bool,
    drop_last: bool,
    /// The length of each sample, if batches are to hold samples of similar length.
    lengths: Option<Vec<usize>>,
}

impl<D: Dataset> DataLoader<D> {
    /// Batches in the data set's order.
    #[track_caller]
    pub fn new(dataset: D, batch_size: usize) -> Self {
        if batch_size == 0 {
            fail!(InvalidInput, "DataLoader", "needs a batch size of at least 1");
        }
        Self { dataset, batch_size, shuffle: false, drop_last: false, lengths: None }
    }

    /// Gives each epoch a new order, which [`manual_seed`](crate::manual_seed) makes repeatable.
    pub fn shuffle(self, shuffle: bool) -> Self {
        Self { shuffle, ..self }
    }

    /// Leaves out a last batch that is not full.
    pub fn drop_last(self, drop_last: bool) -> Self {
        Self { drop_last, ..self }
    }

    /// Puts samples of similar length into one batch, so that little is padding. It takes the
    /// length of each sample.
    #[track_caller]
    pub fn bucket_by(self, lengths: impl IntoIterator<Item = usize>) -> Self {
        let lengths: Vec<_> = lengths.into_iter().collect();
        let count = self.dataset.len();
        if lengths.len() != count {
            fail!(
                InvalidInput,
                "bucket_by",
                "needs a length for each of {count} samples, not {}",
                lengths.len()
            );
        }
        Self { lengths: Some(lengths), ..self }
    }

    /// The data set.
    pub fn dataset(&self) -> &D {
        &self.dataset
    }

    /// The number of batches in an epoch.
    pub fn len(&self) -> usize {
        let count = self.dataset.len();
        if self.drop_last { count / self.batch_size } else { count.div_ceil(self.batch_size) }
    }

    /// Whether an epoch has no batch.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// One epoch of tensors, on the current device.
    pub fn iter(&self) -> Batches<'_, D>
    where
        D::Item: Collate,
    {
        Batches { dataset: &self.dataset, indices: self.epoch() }
    }

    /// One epoch of plain samples, to be put together by the caller.
    pub fn samples(&self) -> impl ExactSizeIterator<Item = Vec<D::Item>> {
        self.epoch().map(|indices| fetch(&self.dataset, indices))
    }

    /// The indices of the samples in each batch of a new epoch.
    fn epoch(&self) -> vec::IntoIter<Vec<usize>> {
        let mut order: Vec<_> = (0..self.dataset.len()).collect();
        if self.shuffle {
            random::shuffle(&mut order);
        }

        // An incomplete batch is dropped before sorting,
        // or it would always hold the longest samples.
        order.truncate(self.len().saturating_mul(self.batch_size));
        if let Some(lengths) = &self.lengths {
            order.sort_by_key(|&index| lengths[index]);
        }

        let mut batches: Vec<_> = order.chunks(self.batch_size).map(<[usize]>::to_vec).collect();
        // Sorting has put the batches in order of length, so they are shuffled as wholes.
        if self.shuffle && self.lengths.is_some() {
            random::shuffle(&mut batches);
        }
        batches.into_iter()
    }
}

/// The samples of one batch. Decoding can be slow, so an interrupt is noticed before each.
fn fetch<D: Dataset>(dataset: &D, indices: Vec<usize>) -> Vec<D::Item> {
    let mut samples = Vec::with_capacity(indices.len());
    for index in indices {
        dispatch::check_interrupt();
        samples.push(dataset.sample(index));
    }
    samples
}

/// One epoch of a [`DataLoader`].
pub struct Batches<'a, D> {
    dataset: &'a D,
    /// The samples of each batch that is still to come.
    indices: vec::IntoIter<Vec<usize>>,
}

impl<D: Dataset<Item: Collate>> Iterator for Batches<'_, D> {
    type Item = <D::Item as Collate>::Batch;

    #[track_caller]
    fn next(&mut self) -> Option<Self::Item> {
        context::note_caller();
        let samples = fetch(self.dataset, self.indices.next()?);
        Some(Collate::collate(samples))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.indices.size_hint()
    }
}

impl<D: Dataset<Item: Collate>> ExactSizeIterator for Batches<'_, D> {}

impl<'a, D: Dataset<Item: Collate>> IntoIterator for &'a DataLoader<D> {
    type Item = <D::Item as Collate>::Batch;
    type IntoIter = Batches<'a, D>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
