//! What outputs and the kernel itself look like to Jupyter, in messages and in notebook files.

use serde_json::{Map, Value, json};

use super::wire::PROTOCOL_VERSION;
use crate::engine::{Failure, Forms, Output, Stream};
use crate::terminal;

/// A MIME bundle, in which JSON is data rather than text.
pub(super) fn bundle(forms: Forms) -> Value {
    let entries = forms.into_iter().map(|(mime, text)| {
        let parsed = mime.ends_with("json").then(|| serde_json::from_str(&text).ok()).flatten();
        (mime, parsed.unwrap_or(Value::String(text)))
    });
    Value::Object(Map::from_iter(entries))
}

/// The kind and the content of an output of the cell with this execution count.
pub fn output_content(output: Output, count: u32) -> (&'static str, Value) {
    match output {
        Output::Text(Stream::Stdout, text) => ("stream", json!({"name": "stdout", "text": text})),
        Output::Text(Stream::Stderr, text) => ("stream", json!({"name": "stderr", "text": text})),
        Output::Building(_) => {
            ("stream", json!({"name": "stderr", "text": format!("{}\n", terminal::BUILDING)}))
        }
        Output::Display(forms) => ("display_data", json!({"data": bundle(forms), "metadata": {}})),
        Output::Gauge(forms) => {
            let nothing = || {
                Forms::from(["text/plain", "text/html"].map(|mime| (mime.into(), String::new())))
            };
            ("display_data", json!({"data": bundle(forms.unwrap_or_else(nothing)), "metadata": {}}))
        }
        Output::Result(forms) => (
            "execute_result",
            json!({"data": bundle(forms), "execution_count": count, "metadata": {}}),
        ),
    }
}

/// The content of an error. Clients show only its traceback.
pub fn error_content(failure: &Failure) -> Value {
    let traceback = Vec::from_iter(terminal::describe(failure).lines().map(String::from));
    json!({"ename": failure.kind, "evalue": failure.message, "traceback": traceback})
}

pub(super) fn kernel_info() -> Value {
    json!({
        "status": "ok",
        "protocol_version": PROTOCOL_VERSION,
        "implementation": "oomph",
        "implementation_version": env!("CARGO_PKG_VERSION"),
        "language_info": {
            "name": "rust", "version": env!("CARGO_PKG_RUST_VERSION"), "mimetype": "text/rust",
            "file_extension": ".rs", "pygments_lexer": "rust", "codemirror_mode": "rust",
        },
        "banner": "oomph: Rust with tensors, for GPU memory trouble. Type :help for the commands.",
        "help_links": [],
        "debugger": false,
    })
}
