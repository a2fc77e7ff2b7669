//! `oomph install`.

use std::env::var_os;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::json;

/// Where the kernel is registered.
#[derive(clap::Args)]
#[group(multiple = false)]
pub struct InstallPlace {
    /// For the current user; the default
    #[arg(long)]
    user: bool,
    /// For the active Python or conda environment
    #[arg(long)]
    sys_prefix: bool,
    /// Under DIR/share/jupyter
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    prefix: Option<PathBuf>,
}

impl InstallPlace {
    fn data_folder(&self) -> Result<PathBuf> {
        let prefix = if self.sys_prefix { Some(python_prefix()?) } else { self.prefix.clone() };
        let chosen = prefix
            .map(|prefix| prefix.join("share/jupyter"))
            .or_else(|| var_os("JUPYTER_DATA_DIR").map(PathBuf::from));
        let usual = || match cfg!(target_os = "macos") {
            true => Some(dirs::home_dir()?.join("Library/Jupyter")),
            false => Some(dirs::data_dir()?.join("jupyter")),
        };
        chosen.or_else(usual).context("there is no home folder; give `--prefix DIR`")
    }
}

fn python_prefix() -> Result<PathBuf> {
    let from_python = || {
        let output =
            Command::new("python3").args(["-c", "import sys; print(sys.prefix)"]).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
    };
    let active = var_os("VIRTUAL_ENV").or_else(|| var_os("CONDA_PREFIX")).map(PathBuf::from);
    active
        .or_else(from_python)
        .context("no Python environment is active; activate one, or give `--prefix DIR`")
}

/// Registers this very program as the kernel `oomph`, which starts on `device`.
pub fn install(place: &InstallPlace, device: Option<String>) -> Result<()> {
    let program = std::env::current_exe()?;
    let program =
        program.to_str().context("the path of oomph is not UTF-8, which Jupyter cannot store")?;
    let device = device.iter().flat_map(|device| ["--device", device]);
    let argv =
        Vec::from_iter([program].into_iter().chain(device).chain(["kernel", "{connection_file}"]));
    let spec = json!({"argv": argv, "display_name": "Rust (oomph)", "language": "rust", "interrupt_mode": "message"});
    let folder = place.data_folder()?.join("kernels/oomph");
    std::fs::create_dir_all(&folder)
        .and_then(|()| std::fs::write(folder.join("kernel.json"), format!("{spec:#}\n")))
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    crate::terminal::print_line(&format!(
        "Registered the Jupyter kernel `oomph` in {}.",
        folder.display()
    ));
    Ok(())
}

/// The program that Jupyter would start as the kernel `oomph`. An error says why there is none.
pub fn installed_program() -> Result<PathBuf> {
    let listing = Command::new("jupyter")
        .args(["kernelspec", "list", "--json"])
        .output()
        .ok()
        .filter(|output| output.status.success());
    let listing = listing.context("`jupyter` was not found. Install it with `pip install jupyterlab`. The REPL and `oomph run` work without it.")?;
    let kernels: serde_json::Value = serde_json::from_slice(&listing.stdout)
        .context("`jupyter kernelspec list --json` printed no JSON.")?;
    let kernel = &kernels["kernelspecs"]["oomph"];
    let program = kernel["spec"]["argv"][0].as_str();
    let program = program.context("Jupyter has no kernel `oomph`. Run `oomph install`.")?;
    // The wheel cannot know where pip will put it, so it starts from the registration's folder.
    let folder = kernel["resource_dir"].as_str().unwrap_or_default();
    let program = PathBuf::from(program.replace("{resource_dir}", folder));
    anyhow::ensure!(
        program.exists(),
        "The kernel `oomph` points at {}, which is gone. Run `oomph install` again.",
        program.display()
    );
    Ok(program.canonicalize()?)
}
