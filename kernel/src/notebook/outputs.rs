//! A cell's outputs, as Jupyter stores them.

use serde_json::Value;

/// What a notebook keeps of these messages, each a kind and a content.
pub fn stored(messages: Vec<(&str, Value)>) -> Vec<Value> {
    let mut stored: Vec<Value> = Vec::new();
    for (kind, mut output) in messages {
        output["output_type"] = kind.into();
        output.sort_all_objects();
        match stored
            .last_mut()
            .filter(|last| kind == "stream" && last["name"] == output["name"])
            .map(|last| &mut last["text"])
        {
            Some(Value::String(earlier)) => *earlier += output["text"].as_str().unwrap_or_default(),
            _ => stored.push(output),
        }
    }
    for output in &mut stored {
        if let Some(text) = output.get_mut("text") {
            *text = last_drawn(text.as_str().unwrap_or_default()).into();
            split(text);
        }
        let forms = output.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten();
        forms.filter(|form| form.0.starts_with("text/")).for_each(|form| split(form.1));
    }
    stored
}

/// What stored outputs print and show, as plain text.
pub fn plain_text(outputs: &[Value]) -> String {
    let mut text = String::new();
    for output in outputs {
        let lines = output.get("text").unwrap_or(&output["data"]["text/plain"]);
        text.extend(lines.as_array().into_iter().flatten().filter_map(Value::as_str));
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
    }
    text
}

/// Drops what a carriage return has written over, as Jupyter does with a progress bar.
fn last_drawn(text: &str) -> String {
    let lines = text.split('\n').map(|line| {
        line.split('\r').fold(String::new(), |shown, over| {
            over.chars().chain(shown.chars().skip(over.chars().count())).collect()
        })
    });
    Vec::from_iter(lines).join("\n")
}

fn split(text: &mut Value) {
    if let Some(whole) = text.as_str() {
        *text = whole.split_inclusive('\n').collect();
    }
}
