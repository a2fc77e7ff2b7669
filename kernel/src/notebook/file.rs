//! A notebook file. Only the outputs and the counts of cells that ran are ever rewritten.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::json::{self, Node};
use super::save;

/// How deep a cell's keys lie: in the notebook, in its `cells`, and in the cell.
const CELL_DEPTH: usize = 3;

/// A notebook as it was read, and what its cells have put out since.
pub struct Notebook {
    path: PathBuf,
    text: String,
    /// The code cells, in order.
    pub cells: Vec<Cell>,
    /// Another language that the notebook names, where its editor names that for every notebook.
    pub nominal_language: Option<String>,
}

/// A code cell.
pub struct Cell {
    /// Its place among all cells.
    index: usize,
    pub source: String,
    pub tags: Vec<String>,
    /// Its new execution count and outputs, once it has run.
    pub result: Option<(u32, Vec<Value>)>,
}

impl Notebook {
    /// Reads a notebook of format 4 whose cells may be Rust.
    pub fn read(path: &Path) -> Result<Self> {
        let parse = || {
            let text = String::from_utf8(std::fs::read(path)?)
                .context("it is not UTF-8, as a notebook has to be")?;
            let root = Node::root(&text).context("it is not a notebook's JSON")?;
            let nodes = cell_nodes(root)?;
            let mut cells = Vec::new();
            for (index, &node) in nodes.iter().enumerate() {
                let cell = Cell::read(index, node);
                cells.extend(cell.with_context(|| format!("item {} of `cells`", index + 1))?);
            }
            let nominal_language =
                check_language(root, cells.iter().map(|cell| nodes[cell.index]))?;
            anyhow::Ok(Self { path: path.into(), text, cells, nominal_language })
        };
        parse().with_context(|| format!("cannot run {}", path.display()))
    }

    /// Saves it with the new outputs, in one step.
    pub fn write(&self, path: &Path) -> Result<()> {
        let nodes = cell_nodes(Node::root(&self.text)?)?;
        let edits = self.cells.iter().flat_map(|cell| {
            let fields = cell.result.iter().flat_map(|(count, outputs)| {
                [("execution_count", Value::from(*count)), ("outputs", outputs.clone().into())]
            });
            fields.map(|(key, value)| nodes[cell.index].set(key, &value, CELL_DEPTH))
        });
        let text = json::apply(&self.text, edits.collect());
        let is_in_place = save::is_same_file(path, &self.path);
        if is_in_place && std::fs::read(path).is_ok_and(|now| now != self.text.as_bytes()) {
            bail!("{} changed while it ran, so the new outputs were not saved", path.display());
        }
        save::replace(path, text.as_bytes())
    }
}

fn cell_nodes(root: Node<'_>) -> Result<Vec<Node<'_>>> {
    let cells = root.get(&["cells"]).and_then(Node::items);
    cells.context("it has no list of `cells`, as notebooks of format 4 do")
}

/// Refuses a notebook in another language, and returns one that is named for no good reason.
fn check_language<'a>(
    root: Node<'a>,
    code_cells: impl Iterator<Item = Node<'a>>,
) -> Result<Option<String>> {
    let name = |node: Node<'_>, keys: &[&str]| node.get(keys).and_then(Node::parse::<String>);
    let is_rust = |language: &String| language.eq_ignore_ascii_case("rust");
    // VS Code notes the language of each cell where that is not the kernel's.
    let mut of_cells =
        code_cells.map(|cell| name(cell, &["metadata", "vscode", "languageId"])).peekable();
    if of_cells.peek().is_some() && of_cells.all(|language| language.as_ref().is_some_and(is_rust))
    {
        return Ok(None);
    }
    let of_kernel = name(root, &["metadata", "kernelspec", "language"]);
    // Colab calls every notebook Python, though never in the kernel's `language`.
    let is_nominal = of_kernel.is_none() && root.get(&["metadata", "colab"]).is_some();
    let language = of_kernel.or_else(|| name(root, &["metadata", "language_info", "name"]));
    match language.filter(|language| !is_rust(language)) {
        Some(other) if !is_nominal => bail!("its language is {other}, and oomph runs Rust"),
        other => Ok(other),
    }
}

impl Cell {
    /// `None` for a cell that is not code.
    fn read(index: usize, node: Node<'_>) -> Result<Option<Self>> {
        let kind = node.get(&["cell_type"]).and_then(Node::parse::<String>);
        if kind.context("it has no `cell_type`")? != "code" {
            return Ok(None);
        }
        let source = node.get(&["source"]).and_then(|source| {
            source.parse::<String>().or_else(|| Some(source.parse::<Vec<String>>()?.concat()))
        });
        let source = source.context("its `source` is neither text nor a list of lines")?;
        let tags = node.get(&["metadata", "tags"]).map(Node::parse::<Option<Vec<String>>>);
        ensure!(tags != Some(None), "its `tags` are not a list of names");
        let tags = tags.flatten().flatten().unwrap_or_default();
        Ok(Some(Self { index, source, tags, result: None }))
    }

    /// Whether it has this tag.
    pub fn is_tagged(&self, name: &str) -> bool {
        self.tags.iter().any(|tag| tag == name)
    }
}
