//! The tensors that a leak check's steps have made or changed. Their survivors show how memory is
//! kept even where no variable is known.

use std::cell::RefCell;

use crate::Tensor;
use crate::tensor::WeakTensor;

thread_local! {
    static WATCHED: RefCell<Option<Vec<WeakTensor>>> = const { RefCell::new(None) };
}

/// Watches this thread's tensors until it is dropped.
pub(crate) struct Watching {
    outer: Option<Vec<WeakTensor>>,
}

impl Watching {
    pub(crate) fn start() -> Self {
        Self { outer: WATCHED.replace(Some(Vec::new())) }
    }

    /// A dead tensor's handle takes heap for as long as it is listed.
    pub(crate) fn forget_the_dead(&self) {
        WATCHED.with_borrow_mut(|watched| watched.iter_mut().for_each(prune));
    }
}

impl Drop for Watching {
    fn drop(&mut self) {
        WATCHED.set(self.outer.take());
    }
}

fn prune(watched: &mut Vec<WeakTensor>) {
    watched.retain(WeakTensor::is_alive);
}

pub(crate) fn note(tensor: &Tensor) {
    // A value that is dropped with its thread can still make tensors.
    _ = WATCHED.try_with(|watched| {
        if let Some(watched) = &mut *watched.borrow_mut() {
            if watched.len() == watched.capacity() {
                prune(watched);
                watched.reserve(watched.len());
            }
            watched.push(tensor.downgrade());
        }
    });
}

pub(super) fn for_each(show: impl FnMut(Tensor)) {
    WATCHED.with_borrow(|watched| {
        watched.iter().flatten().filter_map(WeakTensor::upgrade).for_each(show)
    });
}
