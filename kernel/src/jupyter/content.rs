//! What outputs and the kernel itself look like to Jupyter, in messages and in notebook files.

use serde_json::{Map, Value, json};

use super::wire::{PROTOCOL_VERSION, Request};
use crate::engine::{Failure, Forms, Output, Stream};

/// One output of a cell.
pub struct OutputMessage {
    pub kind: OutputKind,
    pub content: Value,
}

/// The kinds of output that a notebook stores.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OutputKind {
    Stream,
    Display,
    Result,
    Error,
}

impl OutputKind {
    /// A message's `msg_type`, and a stored output's `output_type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Stream => "stream",
            Self::Display => "display_data",
            Self::Result => "execute_result",
            Self::Error => "error",
        }
    }
}

impl OutputMessage {
    /// An output of the cell with this execution count.
    pub fn new(output: Output, count: u32) -> Self {
        match output {
            Output::Text(stream, text) => {
                let name = match stream {
                    Stream::Stdout => "stdout",
                    Stream::Stderr => "stderr",
                };
                Self { kind: OutputKind::Stream, content: json!({"name": name, "text": text}) }
            }
            Output::Display(forms) => Self {
                kind: OutputKind::Display,
                content: json!({"data": bundle(forms), "metadata": {}}),
            },
            Output::Result(forms) => Self {
                kind: OutputKind::Result,
                content: json!({"data": bundle(forms), "execution_count": count, "metadata": {}}),
            },
        }
    }

    /// A cell's failure. Clients show only its traceback.
    pub fn error(failure: &Failure) -> Self {
        let text = failure.to_string();
        let traceback: Vec<_> = text.lines().collect();
        let content = json!({"ename": failure.kind.name(), "evalue": failure.message, "traceback": traceback});
        Self { kind: OutputKind::Error, content }
    }
}

/// A MIME bundle, in which JSON is data rather than text.
pub(super) fn bundle(forms: Forms) -> Value {
    let mut bundle = Map::new();
    for (mime, text) in forms {
        let data = if mime.ends_with("json") { serde_json::from_str(&text).ok() } else { None };
        bundle.insert(mime, data.unwrap_or(Value::String(text)));
    }
    Value::Object(bundle)
}

pub(super) fn kernel_info() -> Value {
    json!({
        "status": "ok",
        "protocol_version": PROTOCOL_VERSION,
        "implementation": "oomph",
        "implementation_version": env!("CARGO_PKG_VERSION"),
        "language_info": {
            "name": "rust",
            "version": env!("CARGO_PKG_RUST_VERSION"),
            "mimetype": "text/rust",
            "file_extension": ".rs",
            "pygments_lexer": "rust",
            "codemirror_mode": "rust",
        },
        "banner": "oomph: Rust with tensors, for GPU memory trouble. Type :help for the commands.",
        "help_links": [],
        "debugger": false,
    })
}

pub(super) fn shutdown_reply(request: &Request) -> Value {
    json!({"status": "ok", "restart": request.is_set("restart")})
}
