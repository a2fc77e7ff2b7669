//! A cell's outputs, as Jupyter stores them.

use serde_json::Value;

use crate::jupyter::{OutputKind, OutputMessage};

/// What a notebook keeps of a cell's messages.
pub fn to_stored(messages: Vec<OutputMessage>) -> Vec<Value> {
    join_streams(messages).into_iter().map(store).collect()
}

/// Makes one output of text that was printed to one stream in several pieces.
fn join_streams(messages: Vec<OutputMessage>) -> Vec<OutputMessage> {
    let mut joined: Vec<OutputMessage> = Vec::new();
    for message in messages {
        if message.kind == OutputKind::Stream
            && let Some(last) = joined.last_mut()
            && last.content["name"] == message.content["name"]
            && let Value::String(text) = &mut last.content["text"]
        {
            *text += message.content["text"].as_str().unwrap_or_default();
        } else {
            joined.push(message);
        }
    }
    joined
}

fn store(message: OutputMessage) -> Value {
    let mut output = message.content;
    output["output_type"] = message.kind.name().into();
    output.sort_all_objects();
    if let Some(text) = output.get_mut("text") {
        *text = as_lines(&last_drawn(text.as_str().unwrap_or_default()));
    }
    if let Some(Value::Object(forms)) = output.get_mut("data") {
        for (mime, form) in forms {
            if mime.starts_with("text/")
                && let Some(text) = form.as_str()
            {
                *form = as_lines(text);
            }
        }
    }
    output
}

/// What stored outputs print and show, as plain text.
pub fn plain_text(outputs: &[Value]) -> String {
    let mut text = String::new();
    for output in outputs {
        if let Value::Array(lines) = output.get("text").unwrap_or(&output["data"]["text/plain"]) {
            text.extend(lines.iter().filter_map(Value::as_str));
        }
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
    }
    text
}

/// Drops what a carriage return has written over, as Jupyter does with a progress bar.
fn last_drawn(text: &str) -> String {
    let mut lines = Vec::new();
    for line in text.split('\n') {
        let mut shown = String::new();
        for stroke in line.split('\r') {
            let uncovered = shown.chars().skip(stroke.chars().count());
            shown = stroke.chars().chain(uncovered).collect();
        }
        lines.push(shown);
    }
    lines.join("\n")
}

fn as_lines(text: &str) -> Value {
    text.split_inclusive('\n').collect()
}
