//! Launching on a back end, and turning its failures into errors.
//!
//! A GPU meets a bad index long after the operation has returned. So each launch that follows
//! indices gets a tag, by which the error still names the right operation and line.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use oomph_kernels::{BackendError, Kernel};
use oomph_memory::Site;

use crate::tensor::lock;
use crate::{Device, Error, ErrorKind, context};

/// The tag of each operation and line that has followed indices.
pub(super) type Launchers = HashMap<(&'static str, Option<Site>), u32>;

impl Device {
    pub(crate) fn launch(&self, operation: &'static str, kernel: &Kernel<'_>) {
        let tag = if kernel.follows_indices() { self.tag(operation) } else { 0 };
        self.unwrap(operation, self.backend().launch(kernel, tag));
    }

    fn tag(&self, operation: &'static str) -> u32 {
        let mut launchers = lock(&self.0.launchers);
        let next = launchers.len() as u32;
        *launchers.entry((operation, context::read(|context| context.site.clone()))).or_insert(next)
    }

    #[cfg(feature = "cells")]
    pub(crate) fn was_reported_lost(&self) -> bool {
        self.0.reported_lost.load(Ordering::Relaxed)
    }

    /// Unwraps what the back end returned to an operation.
    #[track_caller]
    pub(crate) fn unwrap<T>(&self, operation: &str, outcome: Result<T, BackendError>) -> T {
        let error = match outcome {
            Ok(value) => return value,
            Err(BackendError::Interrupted) => crate::dispatch::interrupted(),
            Err(error) => error,
        };
        self.0.reported_lost.fetch_or(matches!(error, BackendError::Fatal(_)), Ordering::Relaxed);
        let (kind, earlier) = match error {
            BackendError::IndexOutOfRange { earlier, .. } => (ErrorKind::InvalidIndex, earlier),
            BackendError::DriverMemory => (ErrorKind::OutOfMemory, None),
            _ => (ErrorKind::Device, None),
        };
        let launcher = lock(&self.0.launchers)
            .iter()
            .find(|entry| Some(*entry.1) == earlier)
            .map(|entry| entry.0.clone());
        match launcher {
            Some((launcher, site)) => {
                let message = format!(
                    "`{launcher}` failed: {error}. The GPU works behind the program, so what was computed from that result since is wrong."
                );
                Error::new(kind, message).at(site).raise()
            }
            None => Error::new(kind, format!("`{operation}` failed: {error}.")).raise(),
        }
    }
}
