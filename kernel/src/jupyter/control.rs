//! The control channel, which interrupts and stops the kernel even while a cell runs.

use std::os::unix::process::parent_id;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::content;
use super::outlet::{Outlet, Publisher};
use super::wire::{Request, RequestKind};
use crate::engine::Interrupter;

/// How often the kernel looks whether its Jupyter is still alive.
const PARENT_CHECK: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Control {
    iopub: Publisher,
    interrupter: Interrupter,
    is_stopping: Arc<AtomicBool>,
}

impl Control {
    pub fn new(iopub: Publisher, interrupter: Interrupter) -> Self {
        Self { iopub, interrupter, is_stopping: Arc::default() }
    }

    pub fn answer(&self, request: &Request, outlet: &Outlet) {
        self.iopub.while_busy(request, || match request.kind() {
            RequestKind::KernelInfo => outlet.reply(request, &content::kernel_info()),
            RequestKind::Interrupt => {
                self.interrupter.interrupt();
                outlet.reply(request, &json!({"status": "ok"}));
            }
            RequestKind::Shutdown => {
                self.stop();
                outlet.reply(request, &content::shutdown_reply(request));
            }
            _ => {}
        });
    }

    /// Whether the kernel has been told to end.
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    /// Stops on SIGTERM, and when the Jupyter that started the kernel has died.
    pub async fn stop_when_abandoned(self) {
        let is_started_by_jupyter = std::env::var_os("JPY_PARENT_PID").is_some();
        let first_parent = parent_id();
        let Ok(mut terminate) = signal(SignalKind::terminate()) else { return };
        loop {
            let is_terminated = tokio::time::timeout(PARENT_CHECK, terminate.recv()).await.is_ok();
            let is_orphan = is_started_by_jupyter && parent_id() != first_parent;
            if is_terminated || is_orphan {
                self.stop();
                return;
            }
        }
    }

    fn stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.interrupter.kill();
    }
}
