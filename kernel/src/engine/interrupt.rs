//! The user's wish to stop a cell.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

/// Counts interrupts since the cell began. The first asks it to stop, and the second kills it.
#[derive(Clone, Default)]
pub struct Interrupter {
    count: Arc<AtomicU32>,
}

impl Interrupter {
    /// After this many interrupts the cell's process is killed.
    pub const FATAL_COUNT: u32 = 2;

    /// An interrupter that Ctrl-C, or any SIGINT, also triggers.
    pub fn on_signal() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let mut signals = runtime.block_on(async { signal(SignalKind::interrupt()) })?;
        let interrupter = Self::default();
        let triggered = interrupter.clone();
        std::thread::spawn(move || {
            while runtime.block_on(signals.recv()).is_some() {
                triggered.interrupt();
            }
        });
        Ok(interrupter)
    }

    /// Interrupts the running cell, if there is one.
    pub fn interrupt(&self) {
        self.count.fetch_add(1, Ordering::Relaxed);
    }

    /// Kills the running cell without asking it first.
    pub fn kill(&self) {
        self.count.fetch_add(Self::FATAL_COUNT, Ordering::Relaxed);
    }

    /// How often the current or the last cell was interrupted.
    pub fn count(&self) -> u32 {
        self.count.load(Ordering::Relaxed)
    }

    /// Whether the current or the last cell was interrupted at all.
    pub fn is_interrupted(&self) -> bool {
        self.count() > 0
    }

    pub(super) fn is_fatal(&self) -> bool {
        self.count() >= Self::FATAL_COUNT
    }

    pub(super) fn clear(&self) {
        self.count.store(0, Ordering::Relaxed);
    }
}
