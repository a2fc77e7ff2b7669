//! The order and the grouping of samples.

use std::sync::Arc;

use oomph_macros::Holds;

use super::collate::Collate;
use super::epoch::{Bookmark, Epoch, Order, Place, Position};
use crate::error::fail;
use crate::nn::StateDict;
use crate::resume::{StateReader, StateWriter, Stateful, or_refuse};
use crate::{context, random};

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
/// It fetches each on the caller's thread, when it is asked for, unless it has
/// [workers](DataLoader::num_workers).
#[derive(Debug, Clone, Holds)]
pub struct DataLoader<D> {
    dataset: D,
    batch_size: usize,
    shuffle: bool,
    drop_last: bool,
    /// The length of each sample, if batches are to hold samples of similar length.
    lengths: Option<Vec<usize>>,
    bookmark: Bookmark,
}

impl<D: Dataset> DataLoader<D> {
    /// Batches in the data set's order.
    #[track_caller]
    pub fn new(dataset: D, batch_size: usize) -> Self {
        if batch_size == 0 {
            fail!(InvalidInput, "DataLoader", "needs a batch size of at least 1");
        }
        let bookmark = Bookmark::default();
        Self { dataset, batch_size, shuffle: false, drop_last: false, lengths: None, bookmark }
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
        Batches { dataset: &self.dataset, epoch: self.epoch() }
    }

    /// One epoch of plain samples, to be put together by the caller.
    pub fn samples(&self) -> impl ExactSizeIterator<Item = Vec<D::Item>> {
        self.epoch().map(|order| fetch(&self.dataset, &order))
    }

    /// The same loader, with a data set that threads can share.
    pub(super) fn shared(self) -> DataLoader<Arc<D>> {
        let Self { dataset, batch_size, shuffle, drop_last, lengths, bookmark } = self;
        DataLoader { dataset: Arc::new(dataset), batch_size, shuffle, drop_last, lengths, bookmark }
    }

    pub(super) fn epoch(&self) -> Epoch<'_> {
        Epoch::begin(&self.bookmark, &|| self.arrange())
    }

    /// The indices of the samples in each batch of a new epoch.
    fn arrange(&self) -> Vec<Vec<usize>> {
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
        batches
    }

    /// All that decides which samples a batch has, apart from chance.
    fn arrangement(&self) -> [(&'static str, u64); 5] {
        [
            ("samples", self.dataset.len() as u64),
            ("batch_size", self.batch_size as u64),
            ("shuffle", self.shuffle.into()),
            ("drop_last", self.drop_last.into()),
            ("bucket_by", self.lengths.is_some().into()),
        ]
    }

    fn read(&self, state: &StateDict) -> Result<Position, String> {
        let state = StateReader::new(state, "DataLoader")?;
        if !state.has("batches_given") {
            return Ok(Position::BetweenEpochs);
        }
        for (name, own) in self.arrangement() {
            let saved = state.count(name)?;
            if saved != own {
                return Err(format!(
                    "it stopped within an epoch, with {saved} for `{name}` and not {own}"
                ));
            }
        }
        let rng_state = state.bits("rng_state")?;
        Ok(Position::ToResume(Place { rng_state, batches_given: state.count("batches_given")? }))
    }
}

/// The state says how far its epoch has come. Once that is loaded, the next epoch is the rest of the
/// saved one.
impl<D: Dataset> Stateful for DataLoader<D> {
    fn state_dict(&self) -> StateDict {
        let mut state = StateWriter::new("DataLoader");
        if let Position::Within(place) | Position::ToResume(place) = self.bookmark.get() {
            state.count("rng_state", place.rng_state);
            state.count("batches_given", place.batches_given);
            for (name, value) in self.arrangement() {
                state.count(name, value);
            }
        }
        state.finish()
    }

    fn load_state_dict(&mut self, state: &StateDict) {
        self.bookmark.set(or_refuse(self.read(state)));
    }

    fn check_state_dict(&self, state: &StateDict) -> Result<(), String> {
        self.read(state).map(drop)
    }
}

fn fetch<D: Dataset>(dataset: &D, order: &Order) -> Vec<D::Item> {
    order.samples(&|index| dataset.sample(index))
}

/// One epoch of a [`DataLoader`].
pub struct Batches<'a, D> {
    dataset: &'a D,
    epoch: Epoch<'a>,
}

impl<D: Dataset<Item: Collate>> Iterator for Batches<'_, D> {
    type Item = <D::Item as Collate>::Batch;

    #[track_caller]
    fn next(&mut self) -> Option<Self::Item> {
        context::note_caller();
        let samples = fetch(self.dataset, &self.epoch.next()?);
        Some(Collate::collate(samples))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.epoch.size_hint()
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
