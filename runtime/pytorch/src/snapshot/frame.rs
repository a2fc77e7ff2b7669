//! Whose code one frame of a stack is, and what it says about an allocation.

use std::sync::Arc;

use oomph_memory::Site;

/// Whose code a frame is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    /// C or C++.
    Native,
    /// PyTorch, what its compiler generates, and Python's own library.
    Framework,
    /// Any other installed package.
    Package,
    User,
}

/// What a frame shows to be going on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Activity {
    /// The allocator is serving a request.
    Request,
    Workspace,
    /// Weights are being made, loaded or moved.
    Weights,
    ModuleCall,
    /// A `Sequential` is going through its layers.
    Layers,
    /// The user has called `backward()`.
    BackwardCall,
    /// The autograd engine is at work, on a thread of its own.
    Backward,
    /// An optimizer has called back into the training step.
    Closure,
    Optimizer,
}

pub(super) struct Frame {
    pub owner: Owner,
    pub activity: Option<Activity>,
    /// The operation that it stands for, such as `einsum` or `BmmBackward0`.
    pub operation: Option<String>,
    pub site: Site,
    /// The path from its package's folder on, with the line.
    pub in_package: Option<Arc<str>>,
}

const NATIVE_ENDINGS: [&str; 11] =
    ["c", "cc", "cpp", "cu", "cuh", "h", "hpp", "inl", "o", "S", "so"];
const PACKAGE_FOLDERS: [&str; 2] = ["site-packages", "dist-packages"];
/// These tell a checkout of PyTorch from a user's folder called `torch`.
const TORCH_PARTS: [&str; 12] = [
    "amp",
    "autograd",
    "cuda",
    "distributed",
    "functional",
    "fx",
    "jit",
    "nn",
    "optim",
    "serialization",
    "storage",
    "utils",
];
/// These tell Python's `Lib` on Windows from a user's.
const STANDARD_MODULES: [&str; 8] = [
    "asyncio",
    "concurrent",
    "contextlib",
    "copy",
    "functools",
    "multiprocessing",
    "runpy",
    "threading",
];

fn stem(name: &str) -> &str {
    name.trim_end_matches(".py")
}

/// Inductor names a file with `c` and a hash of 51 letters and digits.
fn is_compiled(stem: &str) -> bool {
    stem.starts_with('c') && stem.len() == 52 && !stem.contains('_')
}

fn owner_of(parts: &[&str], line: u32) -> Owner {
    let file = parts.last().copied().unwrap_or_default();
    let ending = file.rsplit_once('.').map_or("", |halves| halves.1);
    let has_pair = |is_wanted: fn(&str, &str) -> bool| {
        parts.windows(2).any(|pair| is_wanted(pair[0], stem(pair[1])))
    };
    let is_torch = has_pair(|folder, part| {
        folder == "torch" && (part.starts_with('_') || TORCH_PARTS.contains(&part))
            || PACKAGE_FOLDERS.contains(&folder) && part == "torch"
    });
    let is_generated = ["<frozen", "<eval_with_key"].iter().any(|start| file.starts_with(start))
        || is_compiled(stem(file))
        || parts.iter().any(|part| part.starts_with("torchinductor"));
    let is_launcher = ending.is_empty() && parts.iter().rev().nth(1) == Some(&"bin");
    let is_standard = has_pair(|folder, part| {
        folder.eq_ignore_ascii_case("lib")
            && (part.starts_with("python") || STANDARD_MODULES.contains(&part))
    });
    match () {
        () if line == 0 && ending != "py"
            || NATIVE_ENDINGS.contains(&ending)
            || matches!(file, "" | "??") =>
        {
            Owner::Native
        }
        () if is_torch || is_generated || is_launcher => Owner::Framework,
        () if parts.iter().any(|part| PACKAGE_FOLDERS.contains(part)) => Owner::Package,
        () if is_standard => Owner::Framework,
        () => Owner::User,
    }
}

fn native_activity(name: &str) -> Option<Activity> {
    let signs = [
        ("::malloc(", Activity::Request),
        ("at::cuda::getCurrentCUDABlas", Activity::Workspace),
        ("at::cuda::getNewWorkspace", Activity::Workspace),
        ("at::cuda::getCUDABlasLtWorkspace", Activity::Workspace),
        ("Engine::evaluate_function", Activity::Backward),
    ];
    signs.into_iter().find(|sign| name.contains(sign.0)).map(|sign| sign.1)
}

fn python_activity(parts: &[&str], owner: Owner, name: &str) -> Option<Activity> {
    let within = |folder: &str| owner == Owner::Framework && parts.contains(&folder);
    let file = stem(parts.last()?);
    Some(match name {
        "_apply" | "__init__" | "load_state_dict" if within("nn") => Activity::Weights,
        "from_pretrained" => Activity::Weights,
        "forward" if within("nn") && file == "container" => Activity::Layers,
        "apply" if within("autograd") && file == "function" => return None,
        "backward" | "grad" if within("autograd") => Activity::BackwardCall,
        "backward" if owner == Owner::Framework && file == "_tensor" => Activity::BackwardCall,
        "backward" | "unpack_hook" if owner == Owner::Framework => Activity::Backward,
        "_call_impl" | "forward" => Activity::ModuleCall,
        "closure" | "training_step" => Activity::Closure,
        _ if within("optim") => Activity::Optimizer,
        _ => return None,
    })
}

fn native_operation(name: &str) -> Option<String> {
    let word_after = |start: &str| {
        let rest = name.strip_prefix(start)?;
        rest.split(|c: char| !(c.is_alphanumeric() || c == '_')).next()
    };
    let named = ["torch::autograd::THPVariable_", "torch::autograd::generated::"].map(word_after);
    let operation = named[0].or(named[1].filter(|node| node.contains("Backward"))).or_else(|| {
        // An overload's name follows the operation's, as in `div_Tensor`.
        let operator = word_after("at::_ops::")?;
        let end = operator.find(char::is_uppercase).unwrap_or(operator.len());
        Some(operator[..end].trim_end_matches('_'))
    });
    operation.or(name.contains("AccumulateGrad::").then_some("AccumulateGrad")).map(String::from)
}

/// Control characters in a name could otherwise drive the terminal.
pub(super) fn printable(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    match bytes.iter().all(|byte| (b' '..=b'~').contains(byte)) {
        true => text.into_owned(),
        false => text.replace(char::is_control, " "),
    }
}

impl Frame {
    pub fn new(path: &[u8], line: u32, name: &[u8]) -> Self {
        let (path, name) = (printable(path), printable(name));
        let parts = Vec::from_iter(path.split(['/', '\\']));
        let owner = owner_of(&parts, line);
        let (activity, operation) = match owner {
            Owner::Native => (native_activity(&name), native_operation(&name)),
            _ => {
                let file = stem(parts[parts.len() - 1]);
                // Every layer has a `forward`, so its file has to tell.
                let is_vague =
                    name == "forward" || name.starts_with(['<', '_']) || owner == Owner::Package;
                let is_named = owner != Owner::User;
                let operation = is_named.then(|| match is_vague {
                    _ if is_compiled(file) => "compiled code".into(),
                    true => format!("{file}.{name}"),
                    false => name.clone(),
                });
                (python_activity(&parts, owner, &name), operation)
            }
        };
        let package = parts.iter().rposition(|part| PACKAGE_FOLDERS.contains(part));
        let in_package =
            package.filter(|_| owner == Owner::Package).map(|at| match &parts[at + 1..] {
                [package, _, .., file] => format!("{package}/…/{file}:{line}").into(),
                short => format!("{}:{line}", short.join("/")).into(),
            });
        let site = Site::Frame { path: path.as_str().into(), line, function: name.into() };
        Self { owner, activity, operation, site, in_package }
    }

    /// Most native frames say nothing.
    pub fn matters(&self) -> bool {
        self.owner != Owner::Native || self.activity.is_some() || self.operation.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_files_are_told_from_everyone_elses() {
        for (path, owner) in [
            ("train.py", Owner::User),
            ("/home/a/torch/train.py", Owner::User),
            (r"C:\code\lib\model.py", Owner::User),
            ("/tmp/ipykernel_41/2381.py", Owner::User),
            ("<ipython-input-7-1f2e>", Owner::User),
            ("/v/lib/python3.12/site-packages/timm/layers/mlp.py", Owner::Package),
            ("/usr/local/lib/python3.11/dist-packages/torch/sparse/x.py", Owner::Framework),
            (r"C:\py\Lib\site-packages\torch\nn\functional.py", Owner::Framework),
            ("/opt/pytorch/torch/_tensor.py", Owner::Framework),
            ("/tmp/torchinductor_a/cq/call.py", Owner::Framework),
            ("/usr/lib/python3.10/runpy.py", Owner::Framework),
            (r"C:\py\Lib\copy.py", Owner::Framework),
            ("/venv/bin/llamafactory-cli", Owner::Framework),
            ("<frozen runpy>", Owner::Framework),
            ("/usr/src/python/Python/ceval.c", Owner::Native),
            ("??", Owner::Native),
        ] {
            assert_eq!(Frame::new(path.as_bytes(), 7, b"f").owner, owner, "{path}");
        }
    }
}
