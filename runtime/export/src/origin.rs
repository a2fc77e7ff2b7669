//! The module and the line of Python that a node came from.

use std::sync::Arc;

use oomph::Site;

use super::printable;
use super::program::ModuleCall;
use super::schema::Graph;

/// Deeper modules count as part of the one at this depth.
const DEEPEST: usize = 32;

/// The key, the path and the class of each call in `key,path,class;key,path,class`.
fn calls(stack: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    stack.split(';').filter_map(|call| {
        let (key, rest) = call.split_once(',')?;
        rest.rsplit_once(',').map(|(path, class)| (key, path, class))
    })
}

pub fn model_name(graph: &Graph) -> Arc<str> {
    let stacks = graph.nodes.iter().filter_map(|node| node.metadata.nn_module_stack.as_deref());
    let mut outermost = stacks.filter_map(|stack| calls(stack).next());
    let root = outermost.find(|(_, path, _)| path.is_empty());
    printable(root.and_then(|root| root.2.rsplit('.').next()).unwrap_or("model")).into()
}

/// The calls below the model itself, or `None` for a node that export has added.
pub fn modules(model: &str, stack: &str) -> Option<Arc<[ModuleCall]>> {
    let parts = calls(stack).map(|(key, path, _)| (key, dotted(path)));
    let parts = parts.filter(|(_, path)| !path.is_empty()).take(DEEPEST);
    let call = |(key, path): (&str, String)| ModuleCall {
        key: key.into(),
        path: format!("{model}.{}", printable(&path)).into(),
    };
    (!stack.starts_with("_empty_nn_module_stack")).then(|| parts.map(call).collect())
}

/// Older versions write `layers.0` as `getattr(L['self'].layers, '0')`.
fn dotted(path: &str) -> String {
    let Some((_, rest)) = path.split_once("L['") else { return path.into() };
    let words = rest.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    Vec::from_iter(words.filter(|word| !["", "_modules"].contains(word)).skip(1)).join(".")
}

/// The innermost line outside PyTorch itself, or else the innermost.
pub fn site(trace: &str) -> Option<Site> {
    let mut frames = trace.lines().rev().filter_map(|line| {
        let (path, rest) = line.trim_start().strip_prefix("File \"")?.split_once("\", line ")?;
        Some((path, rest.split(',').next()?.parse().ok()?))
    });
    let is_own = |path: &str| !path.replace('\\', "/").contains("-packages/torch/");
    let (path, line) = frames.clone().find(|frame| is_own(frame.0)).or_else(|| frames.next())?;
    Some(Site::File { path: printable(path.rsplit(['/', '\\']).next()?).into(), line })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_and_new_stacks_name_the_same_modules() {
        let old = "a,,Net;b,L['self'].body,Sequential;c,getattr(L['self'].body, '0'),Linear";
        for stack in [old, "a,,Net;b,body,Sequential;c,body.0,Linear"] {
            let calls = modules("Net", stack).unwrap();
            assert_eq!(
                Vec::from_iter(calls.iter().map(|it| &*it.path)),
                ["Net.body", "Net.body.0"]
            );
        }
    }

    #[test]
    fn a_line_is_the_innermost_outside_pytorch() {
        let trace = "File \"a/train.py\", line 3, in f\n    net(x)\n  File \"a/net.py\", line 9, in forward\n    \
                     self.fc(x)\n  File \"b/site-packages/torch/nn/linear.py\", line 134, in forward";
        assert_eq!(site(trace).unwrap().to_string(), "net.py:9");
    }
}
