//! The sending ends of the sockets, which any thread can use.
//!
//! Sending fails only once the sockets are closed, when nobody is left to tell.

use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;
use zeromq::ZmqMessage;

use super::backlog::Backlog;
use super::wire::{Codec, Request};

/// Sends to one client at a time.
#[derive(Clone)]
pub struct Outlet {
    pub codec: Codec,
    pub queue: UnboundedSender<ZmqMessage>,
}

impl Outlet {
    /// Sends to the client that sent `parent`.
    pub fn send(&self, parent: &Request, message_type: &str, content: &Value) {
        _ = self.queue.send(self.codec.for_sender(parent, message_type, content));
    }

    /// Answers a request.
    pub fn reply(&self, request: &Request, content: &Value) {
        self.send(request, &request.reply_type(), content);
    }
}

/// Sends to all clients.
#[derive(Clone)]
pub struct Publisher {
    pub codec: Codec,
    pub queue: UnboundedSender<ZmqMessage>,
    /// What has not been delivered yet.
    pub backlog: Backlog,
}

impl Publisher {
    /// Publishes something that `parent` has caused.
    pub fn publish(&self, parent: &Request, message_type: &str, content: &Value) {
        let message = self.codec.for_all(parent, message_type, content);
        _ = self.queue.send(self.backlog.count(message));
    }

    pub fn announce_start(&self) {
        self.publish_status(&Request::default(), "starting");
    }

    /// Tells all clients that the kernel is busy while it works on a request.
    pub fn while_busy<T>(&self, request: &Request, work: impl FnOnce() -> T) -> T {
        self.publish_status(request, "busy");
        let outcome = work();
        self.publish_status(request, "idle");
        outcome
    }

    fn publish_status(&self, parent: &Request, state: &str) {
        self.publish(parent, "status", &json!({"execution_state": state}));
    }
}
