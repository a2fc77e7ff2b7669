//! The five sockets. They run beside the engine, so heartbeat and control answer during a cell.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use jupyter_protocol::ConnectionInfo;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc as outgoing;
use zeromq::{PubSocket, RepSocket, RouterSocket, Socket, SocketRecv, SocketSend, ZmqMessage};

use super::backlog::Backlog;
use super::content;
use super::wire::{Codec, Request};
use crate::engine::Interrupter;

/// How long the last replies get to leave before the process ends.
const LINGER: Duration = Duration::from_millis(100);

/// A socket that can be written to from any thread.
#[derive(Clone)]
pub struct Outlet {
    codec: Codec,
    queue: outgoing::UnboundedSender<ZmqMessage>,
    backlog: Backlog,
}

impl Outlet {
    /// Sends to the client that sent `parent`.
    pub fn reply(&self, parent: &Request, kind: &str, content: &Value) {
        _ = self.queue.send(self.codec.reply(parent, kind, content));
    }

    /// Sends to all clients.
    pub fn broadcast(&self, parent: &Request, kind: &str, content: &Value) {
        _ = self.queue.send(self.backlog.count(self.codec.broadcast(parent, kind, content)));
    }

    /// Tells all clients that the kernel is busy while it works on a request.
    pub fn while_busy<T>(&self, request: &Request, work: impl FnOnce() -> T) -> T {
        self.broadcast(request, "status", &json!({"execution_state": "busy"}));
        let outcome = work();
        self.broadcast(request, "status", &json!({"execution_state": "idle"}));
        outcome
    }
}

/// The sockets, as the thread of the engine sees them.
pub struct Sockets {
    pub shell: Outlet,
    pub requests: mpsc::Receiver<Request>,
    pub stdin: Outlet,
    pub answers: mpsc::Receiver<Request>,
    pub iopub: Outlet,
    /// What `iopub` has not delivered yet.
    pub backlog: Backlog,
    stopping: Arc<AtomicBool>,
    _runtime: Runtime,
}

async fn bound<S: Socket>(url: String) -> Result<S> {
    let mut socket = S::new();
    socket.bind(&url).await.with_context(|| format!("cannot listen on {url}"))?;
    Ok(socket)
}

/// Serves a router socket. Each request that is rightly signed goes to `handle`.
fn route(
    mut socket: RouterSocket,
    codec: &Codec,
    handle: impl Fn(Request, &Outlet) + Send + 'static,
) -> Outlet {
    let (queue, mut outgoing) = outgoing::unbounded_channel();
    let outlet = Outlet { codec: codec.clone(), queue, backlog: Backlog::default() };
    let own = outlet.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                Some(message) = outgoing.recv() => drop(socket.send(message).await),
                Ok(message) = socket.recv() => own.codec.decode(message).into_iter().for_each(|request| handle(request, &own)),
            }
        }
    });
    outlet
}

impl Sockets {
    pub fn bind(connection: &ConnectionInfo, interrupter: Interrupter) -> Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (codec, stopping) = (Codec::new(connection)?, Arc::<AtomicBool>::default());
        let handle = runtime.handle().clone();
        let _within = handle.enter();

        let mut publisher: PubSocket = runtime.block_on(bound(connection.iopub_url()))?;
        let (queue, mut published) = outgoing::unbounded_channel();
        let backlog = Backlog::default();
        let iopub = Outlet { codec: codec.clone(), queue, backlog: backlog.clone() };
        tokio::spawn(async move {
            while let Some(message) = published.recv().await {
                _ = publisher.send(message).await;
                // The socket drops what its own task has had no turn to deliver.
                tokio::task::yield_now().await;
            }
        });

        let mut heartbeat: RepSocket = runtime.block_on(bound(connection.hb_url()))?;
        tokio::spawn(async move {
            loop {
                if let Ok(ping) = heartbeat.recv().await {
                    _ = heartbeat.send(ping).await;
                }
            }
        });

        let control = Control { iopub: iopub.clone(), interrupter, stopping: stopping.clone() };
        tokio::spawn(control.clone().stop_when_abandoned());
        route(
            runtime.block_on(bound(connection.control_url()))?,
            &codec,
            move |request, outlet| control.answer(&request, outlet),
        );
        let ((to_shell, requests), (to_cell, answers)) = (mpsc::channel(), mpsc::channel());
        let shell =
            route(runtime.block_on(bound(connection.shell_url()))?, &codec, move |request, _| {
                _ = to_shell.send(request)
            });
        let stdin =
            route(runtime.block_on(bound(connection.stdin_url()))?, &codec, move |request, _| {
                _ = to_cell.send(request)
            });
        iopub.broadcast(&Request::default(), "status", &json!({"execution_state": "starting"}));
        Ok(Self { shell, requests, stdin, answers, iopub, backlog, stopping, _runtime: runtime })
    }

    /// Whether the kernel has been told to end.
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        std::thread::sleep(LINGER);
    }
}

#[derive(Clone)]
struct Control {
    iopub: Outlet,
    interrupter: Interrupter,
    stopping: Arc<AtomicBool>,
}

impl Control {
    fn answer(&self, request: &Request, outlet: &Outlet) {
        self.iopub.while_busy(request, || {
            let content = match request.kind() {
                "kernel_info_request" => content::kernel_info(),
                "interrupt_request" => {
                    self.interrupter.interrupt();
                    json!({"status": "ok"})
                }
                "shutdown_request" => {
                    self.stop();
                    json!({"status": "ok", "restart": request.content["restart"] == true})
                }
                _ => return,
            };
            outlet.reply(request, &request.reply_kind(), &content);
        });
    }

    fn stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
        self.interrupter.interrupt();
        self.interrupter.interrupt();
    }

    /// Stops on SIGTERM, and when the Jupyter that started the kernel has died.
    async fn stop_when_abandoned(self) {
        let parent =
            std::env::var_os("JPY_PARENT_PID").map(|_| std::os::unix::process::parent_id());
        let Ok(mut terminate) = signal(SignalKind::terminate()) else { return };
        while parent.is_none_or(|parent| parent == std::os::unix::process::parent_id())
            && tokio::time::timeout(Duration::from_secs(1), terminate.recv()).await.is_err()
        {
        }
        self.stop();
    }
}
