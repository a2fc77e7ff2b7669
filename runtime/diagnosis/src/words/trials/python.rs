//! The Python that makes each change to an exported model's training.
//!
//! All of it runs as it is on each supported PyTorch, given a `model` and an `optimizer`.

use crate::analysis::trials::{Change, CheckpointPlan, HalfPrecision, ModuleSet};

/// The words that cannot follow a dot.
const KEYWORDS: &str = "False None True and as assert async await break class continue def del elif \
    else except finally for from global if import in is lambda nonlocal not or pass raise return \
    try while with yield";

const IMPORTS: &str =
    "from functools import partial\nfrom torch.utils.checkpoint import checkpoint";

impl HalfPrecision {
    /// The name of its `dtype`.
    pub(super) fn in_torch(self) -> &'static str {
        match self {
            Self::BF16 => "bfloat16",
            Self::F16 => "float16",
        }
    }
}

/// A comment of one line, whatever a file's name in it holds.
pub(super) fn comment(text: &str) -> String {
    format!("# {}", text.replace(char::is_control, " "))
}

pub(super) fn code(change: &Change) -> String {
    match change {
        Change::LeanOptimizer(optimizer) => {
            let is_fused = optimizer.is_fused_in_every_pytorch();
            let form = if is_fused { "fused=True" } else { "foreach=False" };
            let name = optimizer.name();
            format!("torch.optim.{name}(model.parameters(), {form})  # with your other arguments")
        }
        Change::FreeGradients => "optimizer.step(); optimizer.zero_grad()".into(),
        Change::Autocast { half, is_training } => {
            let dtype = half.in_torch();
            let body = match (is_training, half) {
                (false, _) => "forward pass",
                (true, HalfPrecision::BF16) => "forward pass and loss",
                (true, HalfPrecision::F16) => "forward pass and loss, with a GradScaler",
            };
            format!(r#"with torch.autocast("cuda", torch.{dtype}): ...  # {body}"#)
        }
        Change::Checkpoints(plan) => checkpoints(plan),
        Change::Allocator(option) => format!(
            r#"import os; os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "{}"  # before importing torch"#,
            option.setting()
        ),
        Change::NoGrad { .. } => "with torch.no_grad(): ...  # each pass with no backward".into(),
        Change::SmallerArgument { from, to } => format!("batch_size={to}  # in place of {from}"),
        // Only a `Prescription` knows the lines of a program, and a model's are in `transformers`.
        Change::Budget { .. } => comment("only in oomph's own runtime, as `:budget`"),
        Change::OfProgram(_) | Change::OfModel(_) => String::new(),
    }
}

fn checkpoints(plan: &CheckpointPlan) -> String {
    let (sets, every) = match plan {
        CheckpointPlan::Operations { every } => return by_hand(*every, "operations"),
        CheckpointPlan::Modules { sets, every } => (sets, *every),
    };
    let names: Vec<&str> = sets.iter().map(|set| &*set.name).collect();
    if plan.needs_edit_of_model() {
        return by_hand(every, &format!("calls of {}", names.join(", ")));
    }
    if every > 1 {
        return around_runs(sets, every);
    }
    let body = "block.forward = partial(checkpoint, block.forward, use_reentrant=False)";
    format!("{IMPORTS}\n{}", for_each("block", &names, body))
}

fn around_runs(sets: &[ModuleSet], every: usize) -> String {
    let parents: Vec<&str> = sets.iter().map(ModuleSet::sequential).collect();
    let definition = in_runs("in_runs", "checkpoint", every);
    let calls = for_each("layers", &parents, "layers.forward = partial(in_runs, layers)");
    format!("{IMPORTS}\n{definition}\n{calls}")
}

/// Defines a function that runs a `Sequential` with a checkpoint around so many layers at a time.
pub(super) fn in_runs(function: &str, checkpoint: &str, every: usize) -> String {
    [
        &format!("def {function}(layers, x):"),
        &format!("    for start in range(0, len(layers), {every}):"),
        &format!(
            "        x = {checkpoint}(layers[start : start + {every}], x, use_reentrant=False)"
        ),
        "    return x",
    ]
    .join("\n")
}

/// The instruction for checkpoints that only an edit of the model's own code can place.
fn by_hand(every: usize, things: &str) -> String {
    format!(
        "# In forward, put each run of {every} {things} into a checkpoint with use_reentrant=False."
    )
}

/// A loop over the modules of these names, in which a `*` stands for any number.
fn for_each(variable: &str, names: &[&str], body: &str) -> String {
    loop_over("model", variable, names, body)
}

/// The same for a model that this expression gives.
pub(super) fn loop_over(model: &str, variable: &str, names: &[&str], body: &str) -> String {
    if let Some(items) = names.iter().map(|name| list_item(model, name)).collect::<Option<Vec<_>>>()
    {
        let modules = match &items[..] {
            [only] if only.starts_with('*') => only[1..].to_owned(),
            _ => format!("[{}]", items.join(", ")),
        };
        return format!("for {variable} in {modules}:\n    {body}");
    }
    let expressions: Vec<String> = names.iter().map(|name| regular_expression(name)).collect();
    [
        "import re",
        &format!("for name, {variable} in {model}.named_modules():"),
        &format!(r#"    if re.fullmatch(r"{}", name):"#, expressions.join("|")),
        &format!("        {body}"),
    ]
    .join("\n")
}

/// The attributes that lead from the model to a module. A name starts with the model's class.
fn attributes(name: &str) -> Vec<&str> {
    name.split('.').skip(1).collect()
}

/// The modules of a name as an item of a list, such as `model.head` or `*model.layers.children()`.
/// It is `None` where plain attributes do not reach them.
fn list_item(model: &str, name: &str) -> Option<String> {
    let attributes = attributes(name);
    let (path, are_children) = match attributes.split_last() {
        Some((&"*", parent)) => (parent, true),
        _ => (&attributes[..], false),
    };
    if !path.iter().all(|attribute| is_identifier(attribute)) {
        return None;
    }
    let module = [&[model], path].concat().join(".");
    Some(if are_children { format!("*{module}.children()") } else { module })
}

fn is_identifier(word: &str) -> bool {
    word.starts_with(|first: char| !first.is_ascii_digit())
        && word.chars().all(is_plain)
        && !KEYWORDS.split(' ').any(|keyword| keyword == word)
}

fn is_plain(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// Matches the module's name in `named_modules()`. An archive's names can hold any character, so
/// each that could end the string or mean something is written as its number.
fn regular_expression(name: &str) -> String {
    let escape = |letter: char| match letter {
        '*' => r"\d+".to_owned(),
        '.' => r"\.".to_owned(),
        _ if is_plain(letter) => letter.to_string(),
        _ => format!(r"\U{:08x}", u32::from(letter)),
    };
    attributes(name).join(".").chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_reaches_modules_by_their_attributes_where_it_can() {
        let head_of = |names: &[&str]| for_each("m", names, "pass").replace("\n    pass", "");
        assert_eq!(head_of(&["Net"]), "for m in [model]:");
        assert_eq!(head_of(&["Net.*"]), "for m in model.children():");
        assert_eq!(
            head_of(&["Net.body.layers.*", "Net.fc1"]),
            "for m in [*model.body.layers.children(), model.fc1]:"
        );
    }

    #[test]
    fn other_names_become_a_regular_expression_and_stay_text() {
        for (name, expression) in [
            ("Net.layer*.*", r"layer\d+\.\d+"),
            ("Net.body.0.*", r"body\.0\.\d+"),
            ("Net.in.*", r"in\.\d+"),
            ("Net.a\"); b(", r"a\U00000022\U00000029\U0000003b\U00000020b\U00000028"),
        ] {
            let code = for_each("m", &[name], "pass");
            assert!(code.contains(&format!("re.fullmatch(r\"{expression}\", name)")), "{code}");
        }
    }
}
