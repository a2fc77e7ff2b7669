//! Fetching batches ahead, on other threads.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use oomph_macros::Holds;

use super::collate::Collate;
use super::epoch::{Epoch, Fetched, Order};
use super::loader::{DataLoader, Dataset};
use crate::device::Device;
use crate::error::{self, Error, Handler, fail};
use crate::nn::StateDict;
use crate::resume::Stateful;
use crate::{context, dispatch};

/// With the one that it holds, a worker is at most two batches ahead, as PyTorch's is.
const QUEUED_BATCHES: usize = 1;
/// A loop that waits for a batch looks for an interrupt this often.
const INTERRUPT_CHECK: Duration = Duration::from_millis(20);

impl<D: Dataset<Item: Send> + Send + Sync + 'static> DataLoader<D> {
    /// Has so many threads fetch samples ahead. The batches and their order stay the same. With
    /// 0, the loop fetches them itself. Each batch gets random numbers of its own, which do not
    /// depend on the number of workers.
    pub fn num_workers(self, workers: usize) -> WorkerLoader<D> {
        WorkerLoader { loader: self.shared(), workers }
    }
}

/// A [`DataLoader`] with [workers](DataLoader::num_workers).
#[derive(Debug, Clone, Holds)]
pub struct WorkerLoader<D> {
    loader: DataLoader<Arc<D>>,
    workers: usize,
}

impl<D: Dataset<Item: Send> + Send + Sync + 'static> WorkerLoader<D> {
    /// See [`DataLoader::shuffle`].
    pub fn shuffle(self, shuffle: bool) -> Self {
        Self { loader: self.loader.shuffle(shuffle), ..self }
    }

    /// See [`DataLoader::drop_last`].
    pub fn drop_last(self, drop_last: bool) -> Self {
        Self { loader: self.loader.drop_last(drop_last), ..self }
    }

    /// See [`DataLoader::bucket_by`].
    #[track_caller]
    pub fn bucket_by(self, lengths: impl IntoIterator<Item = usize>) -> Self {
        Self { loader: self.loader.bucket_by(lengths), ..self }
    }

    /// The data set.
    pub fn dataset(&self) -> &D {
        self.loader.dataset()
    }

    /// The number of batches in an epoch.
    pub fn len(&self) -> usize {
        self.loader.len()
    }

    /// Whether an epoch has no batch.
    pub fn is_empty(&self) -> bool {
        self.loader.is_empty()
    }

    /// One epoch of tensors, on the current device. The workers end with the iterator.
    #[track_caller]
    pub fn iter(&self) -> WorkerBatches<'_, D>
    where
        D::Item: Collate,
    {
        WorkerBatches(self.start())
    }

    /// One epoch of plain samples, to be put together by the caller.
    #[track_caller]
    pub fn samples(&self) -> impl ExactSizeIterator<Item = Vec<D::Item>> {
        self.start()
    }

    #[track_caller]
    fn start(&self) -> Samples<'_, D> {
        context::note_caller();
        let dataset = self.loader.dataset();
        let mut samples = Samples {
            dataset,
            epoch: self.loader.epoch(),
            queues: VecDeque::new(),
            crew: Crew::default(),
        };
        let orders = samples.epoch.remaining();
        let workers = self.workers.min(orders.len());
        for worker in 0..workers {
            let own: Vec<Order> = orders.iter().skip(worker).step_by(workers).cloned().collect();
            let (queue, receiver) = mpsc::sync_channel(QUEUED_BATCHES);
            let dataset = dataset.clone();
            let is_over = samples.crew.is_over.clone();
            samples.queues.push_back(receiver);
            samples.crew.hire(Box::new(move || {
                let sample = |index| {
                    if is_over.load(Ordering::Relaxed) {
                        dispatch::interrupted();
                    }
                    dataset.sample(index)
                };
                for order in own {
                    let fetched = error::attempt(Handler::ReadsAll, || order.fetch(&sample));
                    if queue.send(fetched).is_err() {
                        return;
                    }
                }
            }));
        }
        samples
    }
}

impl<D: Dataset> Stateful for WorkerLoader<D> {
    fn state_dict(&self) -> StateDict {
        self.loader.state_dict()
    }

    fn load_state_dict(&mut self, state: &StateDict) {
        self.loader.load_state_dict(state);
    }

    fn check_state_dict(&self, state: &StateDict) -> Result<(), String> {
        self.loader.check_state_dict(state)
    }
}

/// The threads of one epoch. Dropping it waits until each has finished its sample.
#[derive(Default)]
struct Crew {
    threads: Vec<JoinHandle<()>>,
    is_over: Arc<AtomicBool>,
}

impl Crew {
    /// Starts a thread that has the caller's device, grad mode and line.
    #[track_caller]
    fn hire(&mut self, work: Box<dyn FnOnce() + Send>) {
        let device = Device::current();
        let site = context::site();
        let no_grad = !context::is_grad_enabled();
        let started = thread::Builder::new().name("oomph-loader".into()).spawn(move || {
            context::update(|context| {
                context.site = site;
                context.modes.no_grad = no_grad;
            });
            device.scope(work);
        });
        match started {
            Ok(thread) => self.threads.push(thread),
            Err(error) => {
                fail!(InvalidInput, "num_workers", "cannot start so many threads: {error}")
            }
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
        for thread in self.threads.drain(..) {
            // A worker hands any failure to its queue.
            _ = thread.join();
        }
    }
}

struct Samples<'a, D: Dataset> {
    dataset: &'a Arc<D>,
    epoch: Epoch<'a>,
    /// The workers' queues, that of the next batch first. They are dropped before the crew, which
    /// frees a worker that waits for room.
    queues: VecDeque<Receiver<thread::Result<Fetched<D::Item>>>>,
    crew: Crew,
}

impl<D: Dataset> Iterator for Samples<'_, D> {
    type Item = Vec<D::Item>;

    #[track_caller]
    fn next(&mut self) -> Option<Self::Item> {
        context::note_caller();
        let Some(queue) = self.queues.front().filter(|_| self.epoch.len() > 0) else {
            return Some(self.epoch.next()?.fetch(&|index| self.dataset.sample(index)).deliver());
        };
        let outcome = loop {
            dispatch::check_interrupt();
            match queue.recv_timeout(INTERRUPT_CHECK) {
                Ok(outcome) => break outcome,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    unreachable!("a worker sends all its batches")
                }
            }
        };
        self.epoch.next();
        self.queues.rotate_left(1);
        match outcome.map_err(|payload| payload.downcast::<Error>()) {
            Ok(fetched) => Some(fetched.deliver()),
            Err(Ok(error)) => error.raise(),
            Err(Err(panic)) => std::panic::resume_unwind(panic),
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.epoch.size_hint()
    }
}

impl<D: Dataset> ExactSizeIterator for Samples<'_, D> {}

/// One epoch of a [`WorkerLoader`].
pub struct WorkerBatches<'a, D: Dataset>(Samples<'a, D>);

impl<D: Dataset<Item: Collate>> Iterator for WorkerBatches<'_, D> {
    type Item = <D::Item as Collate>::Batch;

    #[track_caller]
    fn next(&mut self) -> Option<Self::Item> {
        Some(Collate::collate(self.0.next()?))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl<D: Dataset<Item: Collate>> ExactSizeIterator for WorkerBatches<'_, D> {}

impl<'a, D> IntoIterator for &'a WorkerLoader<D>
where
    D: Dataset<Item: Collate + Send> + Send + Sync + 'static,
{
    type Item = <D::Item as Collate>::Batch;
    type IntoIter = WorkerBatches<'a, D>;

    #[track_caller]
    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
