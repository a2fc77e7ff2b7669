//! A notebook file. It stays plain JSON, so that whatever else is in it is kept.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};

pub struct Notebook(Value);

/// A code cell.
pub struct Cell<'a>(&'a mut Value);

impl Notebook {
    pub fn read(path: &Path) -> Result<Self> {
        let parse = || {
            let bytes = std::fs::read(path)?;
            let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
            let notebook: Value =
                serde_json::from_slice(json).context("it is not a notebook's JSON")?;
            ensure!(
                notebook["cells"].is_array(),
                "it has no list of `cells`, as notebooks of format 4 do"
            );
            let metadata = &notebook["metadata"];
            let language = metadata["kernelspec"]["language"]
                .as_str()
                .or(metadata["language_info"]["name"].as_str());
            match language {
                Some(other) if !other.eq_ignore_ascii_case("rust") => {
                    bail!("its language is {other}, and oomph runs Rust")
                }
                _ => Ok(Self(notebook)),
            }
        };
        parse().with_context(|| format!("cannot run {}", path.display()))
    }

    pub fn code_cells(&mut self) -> impl Iterator<Item = Cell<'_>> {
        self.0["cells"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .filter(|cell| cell["cell_type"] == "code")
            .map(Cell)
    }

    /// Replaces the file in one step, laid out as Jupyter does it.
    pub fn write(&self, path: &Path) -> Result<()> {
        let mut bytes = Vec::new();
        self.0.serialize(&mut serde_json::Serializer::with_formatter(
            &mut bytes,
            serde_json::ser::PrettyFormatter::with_indent(b" "),
        ))?;
        bytes.push(b'\n');
        let replace = || -> Result<()> {
            let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
            let existing = path.metadata().ok();
            if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
                return Ok(std::fs::write(path, &bytes)?);
            }
            let usual = std::os::unix::fs::PermissionsExt::from_mode(0o666);
            let permissions = existing.map_or(usual, |existing| existing.permissions());
            let mut file = tempfile::Builder::new()
                .permissions(permissions)
                .tempfile_in(path.parent().unwrap_or(&path))?;
            file.write_all(&bytes)?;
            file.persist(path)?;
            Ok(())
        };
        replace().with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Text that a notebook stores whole or as a list of lines.
fn joined(text: &Value) -> String {
    match text {
        Value::Array(lines) => lines.iter().filter_map(Value::as_str).collect(),
        other => other.as_str().unwrap_or_default().to_owned(),
    }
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

impl Cell<'_> {
    pub fn source(&self) -> String {
        joined(&self.0["source"])
    }

    pub fn tags(&self) -> impl Iterator<Item = &str> {
        self.0["metadata"]["tags"].as_array().into_iter().flatten().filter_map(Value::as_str)
    }

    /// Replaces its outputs, each a kind and a message's content.
    pub fn set_outputs(&mut self, count: Option<u32>, outputs: Vec<(&str, Value)>) {
        let mut stored: Vec<Value> = Vec::new();
        for (kind, mut output) in outputs {
            output["output_type"] = kind.into();
            output.sort_all_objects();
            match stored
                .last_mut()
                .filter(|last| kind == "stream" && last["name"] == output["name"])
                .map(|last| &mut last["text"])
            {
                Some(Value::String(earlier)) => *earlier += &joined(&output["text"]),
                _ => stored.push(output),
            }
        }
        for output in &mut stored {
            if let Some(text) = output.get_mut("text") {
                *text = last_drawn(&joined(text)).into();
                split(text);
            }
            let forms = output.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten();
            forms.filter(|form| form.0.starts_with("text/")).for_each(|form| split(form.1));
        }
        (self.0["execution_count"], self.0["outputs"]) = (json!(count), stored.into());
    }
}
