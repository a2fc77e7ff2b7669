//! The module and the line of Python that a node came from.

use std::sync::{Arc, LazyLock};

use oomph::Site;
use regex::Regex;

use crate::names::printable;
use crate::program::ModuleCall;
use crate::schema::Graph;

/// Deeper modules count as part of the one at this depth. A wrapped transformer has about 10 levels.
const DEEPEST: usize = 100;

/// A slice of a list of modules, as in `self.layers[:n]`. It is no module, and holds commas.
static SLICE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\.?slice\([^)]*\)").expect("the expression is valid"));

/// A line of Python that calls `checkpoint`, `checkpoint_sequential` or transformers' name for them.
static CHECKPOINT_CALL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(\bcheckpoint|\bcheckpoint_sequential|_checkpointing_func)\(")
        .expect("the expression is valid")
});

/// One call in a node's stack of modules.
struct StackEntry<'a> {
    /// All of its text, which differs between two calls of one module.
    key: &'a str,
    /// The attributes that lead from the model to the module. The model's own is empty.
    path: String,
    class: &'a str,
    /// Whether the call is of a plain and whole `nn.Sequential`. A subclass can have a `forward` of
    /// its own.
    is_sequential: bool,
}

/// Reads a stack that is written as `key,path,class;key,path,class`, the outermost call first.
fn entries(stack: &str) -> impl Iterator<Item = StackEntry<'_>> {
    stack.split(';').filter_map(|key| {
        let (place, class) = key.rsplit_once(',')?;
        let is_slice =
            SLICE.find_iter(place).any(|slice| matches!(&place[slice.end()..], "" | "]"));
        let is_sequential = class == "torch.nn.modules.container.Sequential" && !is_slice;
        let path = dotted(SLICE.replace_all(place, "").split_once(',')?.1);
        Some(StackEntry { key, path, class, is_sequential })
    })
}

/// The model itself, if any node names it.
fn root(graph: &Graph) -> Option<StackEntry<'_>> {
    let stacks = graph.nodes.iter().filter_map(|node| node.metadata.nn_module_stack.as_deref());
    stacks.filter_map(|stack| entries(stack).next()).find(|entry| entry.path.is_empty())
}

/// The model's class without its package, or `model` if no node names it.
pub fn model_name(graph: &Graph) -> Arc<str> {
    let class = root(graph).and_then(|root| root.class.rsplit('.').next());
    printable(class.unwrap_or("model")).into()
}

/// Whether the model is an `nn.Sequential`.
pub fn model_is_sequential(graph: &Graph) -> bool {
    root(graph).is_some_and(|root| root.is_sequential)
}

/// The calls below the model itself, or `None` for a node that export has added.
pub fn modules(model: &str, stack: &str) -> Option<Arc<[ModuleCall]>> {
    if stack.starts_with("_empty_nn_module_stack") {
        return None;
    }
    let mut calls = Vec::new();
    for StackEntry { key, path, is_sequential, .. } in entries(stack) {
        if !path.is_empty() && calls.len() < DEEPEST {
            let path = format!("{model}.{}", printable(&path));
            calls.push(ModuleCall { key: key.into(), path: path.into(), is_sequential });
        }
    }
    Some(calls.into())
}

/// A module's path with dots. Older versions write `layers.0` as `getattr(L['self'].layers, '0')`.
fn dotted(path: &str) -> String {
    let Some((_, from_self)) = path.split_once("L['") else {
        return path.replace("._modules.", ".");
    };
    let words = from_self.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let attributes = words.filter(|word| !word.is_empty() && *word != "_modules");
    let below_self: Vec<&str> = attributes.skip(1).collect();
    below_self.join(".")
}

/// A frame of a Python traceback.
struct Frame<'a> {
    path: &'a str,
    line: u32,
}

impl<'a> Frame<'a> {
    /// Reads a line such as `File "net.py", line 9, in forward`.
    fn parse(text: &'a str) -> Option<Self> {
        let (path, rest) = text.trim_start().strip_prefix("File \"")?.split_once("\", line ")?;
        Some(Self { path, line: rest.split(',').next()?.parse().ok()? })
    }

    fn is_in_pytorch(&self) -> bool {
        self.path.replace('\\', "/").contains("-packages/torch/")
    }
}

/// Whether a traceback has a frame of PyTorch's checkpoints. Only some of their kinds leave one.
pub fn is_in_checkpoint(traceback: &str) -> bool {
    let is_pytorchs =
        |frame: Frame<'_>| frame.path.replace('\\', "/").ends_with("torch/utils/checkpoint.py");
    traceback.lines().filter_map(Frame::parse).any(is_pytorchs)
}

/// Whether a traceback shows a checkpoint of any kind.
pub fn shows_checkpoint(traceback: &str) -> bool {
    is_in_checkpoint(traceback) || CHECKPOINT_CALL.is_match(traceback)
}

/// The innermost line of a traceback that is outside PyTorch itself, or else the innermost.
pub fn site(traceback: &str) -> Option<Site> {
    let from_innermost = || traceback.lines().rev().filter_map(Frame::parse);
    let outside_pytorch = from_innermost().find(|frame| !frame.is_in_pytorch());
    let frame = outside_pytorch.or_else(|| from_innermost().next())?;
    let file = frame.path.rsplit(['/', '\\']).next()?;
    Some(Site::File { path: printable(file).into(), line: frame.line })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_and_new_stacks_name_the_same_modules() {
        let old = "a,,Net;b,L['self'].body,Sequential;c,getattr(L['self'].body, '0'),Linear";
        for stack in [old, "a,,Net;b,body,Sequential;c,body.0,Linear"] {
            let calls = modules("Net", stack).unwrap();
            let paths: Vec<&str> = calls.iter().map(|call| &*call.path).collect();
            assert_eq!(paths, ["Net.body", "Net.body.0"]);
        }
    }

    #[test]
    fn a_slice_of_layers_is_no_part_of_a_path() {
        for entry in [
            "sub1,L['self'].layers[slice(None, 3, None)][1],Block",
            "sub1,L['self'].layers[slice(None, 3, None)]._modules['1'],Block",
            "L__self__layers.slice(None, 3, None).1,layers.slice(None, 3, None).1,Block",
            "L__self__layers,layers.slice(None, 3, None)._modules.1,Block",
        ] {
            assert_eq!(&*modules("Net", entry).unwrap()[0].path, "Net.layers.1", "{entry}");
        }
    }

    #[test]
    fn a_line_is_the_innermost_outside_pytorch() {
        let trace = "File \"a/train.py\", line 3, in f\n    net(x)\n  File \"a/net.py\", line 9, in forward\n    \
                     self.fc(x)\n  File \"b/site-packages/torch/nn/linear.py\", line 134, in forward";
        assert_eq!(site(trace).unwrap().to_string(), "net.py:9");
    }
}
