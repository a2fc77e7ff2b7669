//! All that the build of a cell depends on, as a hash. The text of the crate has the cell itself,
//! the items, and the type of each variable that the cell names.

use std::env::{current_dir, current_exe, var_os};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use sha2::{Digest as _, Sha256};

use super::canonical::without_cell_numbers;
use super::setup::{SWITCH, Setup, environment};
use crate::toolchain::LIBRARY_SOURCES;

/// How the inherited variables start that Cargo, the compilers, the linker and build scripts read.
/// Others, such as Jupyter's, differ from kernel to kernel. `purity` sees to a cell that reads one.
const BUILD_VARIABLES: [&str; 13] = [
    "CARGO",
    "RUST",
    "EVCXR",
    "PATH",
    "LD",
    "LIBRARY_PATH",
    "CC",
    "CXX",
    "CFLAGS",
    "CPATH",
    "GCC",
    "COMPILER_PATH",
    "PKG_CONFIG",
];

/// A SHA-256.
pub type Digest = [u8; 32];

/// All that a build depends on besides the text of the crate.
pub struct Surroundings {
    inputs: Digest,
    /// The versions of the dependencies.
    lock_file: String,
}

impl Surroundings {
    /// Those of the crate in the current folder.
    pub fn new(setup: &Setup, cargo: &Command) -> Self {
        let mut inputs = Inputs::default();
        cargo.get_args().for_each(|argument| inputs.add(argument.as_encoded_bytes()));
        inputs.add_manifest(&setup.outline);
        inputs.add_cargo_settings();
        inputs.add_environment(setup);

        let in_sysroot = var_os("RUSTUP_TOOLCHAIN").map(|root| Path::new(&root).join("bin/rustc"));
        let tools = [var_os("RUSTC").map(PathBuf::from), in_sysroot, current_exe().ok()];
        for file in tools.iter().flatten().chain([&setup.cargo, &setup.library]) {
            inputs.add_identity(file);
        }
        // Of the packages without a source, `purity` admits only the cells and the outline.
        let lock_file = fs::read_to_string("Cargo.lock").unwrap_or_default();
        let packages = lock_file.split("[[package]]").map(str::trim);
        let lock_file = packages.filter(|package| package.contains("\nsource = ")).collect();
        Self { inputs: inputs.0.finalize().into(), lock_file }
    }

    /// Whether the two differ in no more than the lock file.
    pub fn has_inputs_of(&self, other: &Self) -> bool {
        self.inputs == other.inputs
    }

    /// The key for compiling this text here.
    pub fn key(&self, text: &str) -> Digest {
        let mut inputs = Inputs(Sha256::new_with_prefix(self.inputs));
        inputs.add(&self.lock_file);
        inputs.add(without_cell_numbers(text));
        inputs.0.finalize().into()
    }
}

#[derive(Default)]
struct Inputs(Sha256);

impl Inputs {
    /// The length keeps one input from passing for the start of the next.
    fn add(&mut self, input: impl AsRef<[u8]>) {
        self.0.update(input.as_ref().len().to_le_bytes());
        self.0.update(input);
    }

    /// evcxr writes the dependencies one to a line, in any order. The first completion adds the
    /// runtime's `outline`, of which the compiler sees nothing.
    fn add_manifest(&mut self, outline: &Path) {
        let manifest = fs::read_to_string("Cargo.toml").unwrap_or_default();
        let mut lines: Vec<_> = manifest.lines().collect();
        lines.retain(|line| !line.is_empty() && !line.contains(&*outline.to_string_lossy()));
        lines.sort_unstable();
        self.add(lines.join("\n"));
    }

    /// Adds each file from which Cargo takes settings.
    fn add_cargo_settings(&mut self) {
        let here = current_dir().unwrap_or_default();
        let default_home = dirs::home_dir().map(|home| home.join(".cargo"));
        let home = var_os("CARGO_HOME").map(PathBuf::from).or(default_home);
        for folder in here.ancestors().map(|folder| folder.join(".cargo")).chain(home) {
            for name in ["config", "config.toml"] {
                if let Ok(settings) = fs::read(folder.join(name)) {
                    self.add(settings);
                }
            }
        }
    }

    /// Adds the variables that builds read, and all that evcxr or a command has set.
    fn add_environment(&mut self, setup: &Setup) {
        let work_folder = setup.work_folder.as_os_str().as_encoded_bytes().escape_ascii();
        let work_folder = work_folder.to_string();
        for (name, value) in environment() {
            let was_set = setup.environment.get(&name) != Some(&value);
            let counts = was_set || BUILD_VARIABLES.iter().any(|start| name.starts_with(start));
            if counts && ![SWITCH, LIBRARY_SOURCES].contains(&name.as_str()) {
                self.add(name);
                self.add(value.replace(&work_folder, ""));
            }
        }
    }

    /// Programs and libraries are too large to read for each cell.
    fn add_identity(&mut self, file: &Path) {
        let metadata = fs::metadata(file).ok();
        let identity = metadata.map(|file| (file.len(), file.mtime(), file.mtime_nsec()));
        self.add(format!("{file:?} {identity:?}"));
    }
}
