//! Tells whether a build depended on nothing but its key. If there is any doubt, it is not kept.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::store::Entry;
use crate::codegen::Diagnostics;
use crate::toolchain::CELL_CRATE;

/// The one file of the cells' crate, whose folder is the current one.
pub const SOURCE: &str = "src/lib.rs";
/// Code with one of these can read a file that the compiler does not report, or its own markers.
const HIDDEN_INPUTS: [&str; 3] = ["link(", "asm!", "lib.rs\""];
/// With this variable, a library needs others that lie in its kernel's work folder.
const LINKS_DYNAMICALLY: &str = "EVCXR_FORCE_DYLIB";
/// How the ids of the packages start that cannot change under the same lock file.
const FIXED_SOURCES: [&str; 3] = ["registry+", "sparse+", "git+"];
/// A procedural macro can read anything. These are known to read only the code that they are given.
const PURE_MACROS: [&str; 3] = ["serde_derive", "thiserror_impl", "zerocopy_derive"];

/// A run of the real Cargo.
pub struct Build<'a> {
    pub source: &'a str,
    /// Cargo's JSON lines.
    pub messages: &'a str,
    /// The compiler's JSON lines.
    pub diagnostics: String,
    pub succeeded: bool,
}

#[derive(Deserialize)]
#[serde(tag = "reason", rename_all = "kebab-case")]
enum Message {
    CompilerArtifact {
        package_id: String,
        manifest_path: PathBuf,
        target: Target,
        filenames: Vec<PathBuf>,
    },
    BuildScriptExecuted {
        linked_libs: Vec<String>,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Target {
    name: String,
    kind: Vec<String>,
}

impl Build<'_> {
    /// What to keep, unless another build with the same key could turn out otherwise. The crates in
    /// the folder `outline` are part of the runtime.
    pub fn into_entry(self, outline: &Path) -> Option<Entry> {
        if HIDDEN_INPUTS.iter().any(|input| self.source.contains(input))
            || std::env::var_os(LINKS_DYNAMICALLY).is_some()
            || !read_only_its_source()
        {
            return None;
        }
        let mut library_file = None;
        for line in self.messages.lines() {
            match serde_json::from_str(line).ok()? {
                Message::CompilerArtifact { target, package_id, filenames, .. }
                    if target.name == CELL_CRATE
                        && target.kind == ["cdylib"]
                        && !is_fixed(&package_id) =>
                {
                    library_file = filenames.into_iter().next();
                }
                message if message.is_of_fixed_code(outline) => {}
                _ => return None,
            }
        }

        if self.succeeded {
            let library = Some(fs::read(library_file?).ok()?);
            return Some(Entry { library, diagnostics: self.diagnostics });
        }
        // A cell that moves a variable, for one, compiles only after an attempt that fails.
        let is_repeatable = Diagnostics::parse(self.diagnostics.clone()).blame_only_the_code();
        is_repeatable.then_some(Entry { library: None, diagnostics: self.diagnostics })
    }
}

impl Message {
    /// Whether the lock file settles all that this dependency gives to a cell.
    fn is_of_fixed_code(&self, outline: &Path) -> bool {
        match self {
            Self::CompilerArtifact { package_id, manifest_path, target, .. } => {
                let is_pure = target.kind != ["proc-macro"] || PURE_MACROS.contains(&&*target.name);
                is_pure && (is_fixed(package_id) || manifest_path.starts_with(outline))
            }
            Self::BuildScriptExecuted { linked_libs } => linked_libs.is_empty(),
            Self::Other => true,
        }
    }
}

fn is_fixed(package_id: &str) -> bool {
    FIXED_SOURCES.iter().any(|source| package_id.starts_with(source))
}

/// The files in which the compiler lists the files and variables that the cells' crate has read.
fn input_lists() -> Vec<PathBuf> {
    let platforms = fs::read_dir("target").into_iter().flatten().flatten();
    platforms.map(|platform| platform.path().join(format!("debug/deps/{CELL_CRATE}.d"))).collect()
}

/// Makes sure that any such list is of the build that follows.
pub fn forget_last_build() {
    for list in input_lists() {
        _ = fs::remove_file(list);
    }
}

/// Such a list has a rule of `make` for each output, and then a line for each input.
fn read_only_its_source() -> bool {
    let lists: String = input_lists().iter().flat_map(fs::read_to_string).collect();
    let is_about_source = |line: &str| {
        let is_rule = !line.starts_with('#') && line.ends_with(&format!(": {SOURCE}"));
        line.is_empty() || is_rule || line.strip_suffix(':') == Some(SOURCE)
    };
    !lists.is_empty() && lists.lines().all(is_about_source)
}
