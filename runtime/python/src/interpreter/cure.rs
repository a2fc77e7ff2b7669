//! What is wrong with a Python, and the command that mends it.

use anyhow::{Result, bail};

use super::query::{Facts, Torch};
use super::search;

const OLDEST_PYTHON: (u32, u32) = (3, 9);
const OLDEST_TORCH: (u32, u32) = (2, 6);
const OTHER_PYTHON: &str = "`--python` chooses another Python.";

/// The error for a machine with no Python at all.
pub const NO_PYTHON: &str = "there is no Python on the PATH, and no environment is active. \
    Activate the environment of your program, or name it with `--python`";

/// The builds of PyTorch that will do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Build {
    /// A card is to be simulated.
    Cuda,
    Any,
}

/// Returns a Python's PyTorch if oomph can work with it.
pub fn usable_torch(facts: &Facts, build: Build) -> Result<&Torch> {
    let python = facts.executable.display();
    if facts.version < OLDEST_PYTHON {
        bail!(
            "{python} is Python {}, and oomph needs {} or later. {OTHER_PYTHON}",
            dotted(facts.version),
            dotted(OLDEST_PYTHON)
        );
    }
    let Some(torch) = &facts.torch else {
        let line = install_line(facts, &["torch"]);
        bail!("{python} has no PyTorch. This installs it:\n\n    {line}\n\n{OTHER_PYTHON}");
    };

    let is_too_old = torch.release().is_some_and(|release| release < OLDEST_TORCH);
    let mut problem = format!("{python} has PyTorch {}", torch.version);
    let mut arguments = Vec::new();
    if torch.cuda.is_none() && build == Build::Cuda {
        let processor = if torch.hip.is_some() { "ROCm" } else { "the CPU" };
        problem += &format!(
            ", which is built for {processor}. \
             A simulated card needs the CUDA build, though no GPU"
        );
        arguments.push("--force-reinstall");
    } else if is_too_old {
        problem += &format!(", and oomph needs {} or later", dotted(OLDEST_TORCH));
        arguments.push("--upgrade");
    } else {
        return Ok(torch);
    }

    let requirement = match published_version(torch) {
        Some(version) if !is_too_old => format!("torch=={version}"),
        _ => format!("'torch>={}'", dotted(OLDEST_TORCH)),
    };
    arguments.push(&requirement);
    arguments.extend(facts.companions.iter().map(String::as_str));
    let line = install_line(facts, &arguments);
    bail!("{problem}. This replaces it:\n\n    {line}\n\n{OTHER_PYTHON}")
}

fn dotted((major, minor): (u32, u32)) -> String {
    format!("{major}.{minor}")
}

/// The version without the name of its build. `None` for a nightly or a private build.
fn published_version(torch: &Torch) -> Option<&str> {
    let version = torch.version.split('+').next()?;
    version.chars().all(|next| next.is_ascii_digit() || next == '.').then_some(version)
}

/// The shell command that installs packages for this Python.
fn install_line(facts: &Facts, arguments: &[&str]) -> String {
    let executable = facts.executable.to_string_lossy();
    let python = shlex::try_quote(&executable).unwrap_or_default();
    let arguments = arguments.join(" ");
    if facts.is_externally_managed {
        format!("{python} -m venv .venv && . .venv/bin/activate && pip install {arguments}")
    } else if facts.has_pip {
        format!("{python} -m pip install {arguments}")
    } else if search::on_path("uv".as_ref()).is_some() {
        format!("uv pip install --python {python} {arguments}")
    } else {
        format!("{python} -m ensurepip && {python} -m pip install {arguments}")
    }
}
