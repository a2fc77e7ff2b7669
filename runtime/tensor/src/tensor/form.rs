//! Where a tensor is, and how its elements are stored.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use oomph_kernels::{DType, Layout};

use crate::device::Device;

#[derive(Clone, PartialEq)]
pub(super) struct Form {
    pub(super) device: Device,
    pub(super) layout: Layout,
    pub(super) dtype: DType,
}

/// Each form that a tensor has had. Its shape and its device are lent out by reference, so a form
/// stays for good. One that comes back is used again, so that moving to and fro adds nothing.
pub(super) struct Forms {
    first: Entry,
    current: AtomicUsize,
}

struct Entry {
    form: Form,
    next: OnceLock<Box<Entry>>,
}

impl Entry {
    fn new(form: Form) -> Self {
        Self { form, next: OnceLock::new() }
    }
}

impl Forms {
    pub(super) fn new(form: Form) -> Self {
        Self { first: Entry::new(form), current: AtomicUsize::new(0) }
    }

    #[inline]
    pub(super) fn current(&self) -> &Form {
        let mut entry = &self.first;
        for _ in 0..self.current.load(Ordering::Acquire) {
            entry = entry.next.get().expect("the current form is in the list");
        }
        &entry.form
    }

    pub(super) fn switch_to(&self, form: &Form) {
        let mut entry = &self.first;
        let mut position = 0;
        while entry.form != *form {
            entry = entry.next.get_or_init(|| Box::new(Entry::new(form.clone())));
            position += 1;
        }
        self.current.store(position, Ordering::Release);
    }
}
