//! Has Cargo build the runtime's workspace into one shared library, and follows its progress.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::rustc;

const LIBRARY_PACKAGE: [&str; 2] = ["--package=oomph-runtime", "--features=cells"];
const CANNOT_BUILD: &str = "Cargo could not build the runtime for cells:";

/// How far a build of the runtime has come.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum BuildStage {
    Preparing,
    Downloading,
    /// Cargo has started on this crate. Its number counts from 1, and includes the crates that an
    /// earlier attempt has built.
    Compiling {
        number: usize,
        total: usize,
        name: String,
    },
    Finished,
}

/// Builds the library of the workspace in `folder`, and reports each stage but the first and last.
pub fn build(folder: &Path, report: &dyn Fn(BuildStage)) -> Result<()> {
    let total = fetch_crates(folder, report)?;
    let standard_library = rustc::standard_library_folder()?;

    let (log, log_writer) = std::io::pipe()?;
    // The command is dropped after this statement, and with it our end for writing to the log.
    let mut child = cargo(folder, "rustc")
        .args(["--offline", "--release", "--crate-type=dylib"])
        .args(["--message-format=json-render-diagnostics", "--", "-Cprefer-dynamic"])
        .args(rustc::search_at_run_time(&standard_library))
        // These make a stable Cargo heed the profile's `hint-mostly-unused`.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_UNSTABLE_PROFILE_HINT_MOSTLY_UNUSED", "true")
        .stdout(log_writer.try_clone()?)
        .stderr(log_writer)
        .spawn()?;

    let mut started = 0;
    let mut problems = Vec::new();
    for line in BufReader::new(log).lines().map_while(Result::ok) {
        match LogLine::parse(&line) {
            LogLine::Compiling { name } => {
                started += 1;
                report(BuildStage::Compiling { number: started.min(total), total, name });
            }
            LogLine::AlreadyBuilt => started += 1,
            LogLine::OtherEvent => {}
            LogLine::Text => problems.push(line),
        }
    }
    if !child.wait()?.success() {
        bail!("{CANNOT_BUILD}\n{}", problems.join("\n"));
    }
    Ok(())
}

/// Downloads any crates that the build needs and Cargo lacks, and returns how many it needs.
fn fetch_crates(folder: &Path, report: &dyn Fn(BuildStage)) -> Result<usize> {
    let list_crates = |options: &[&str]| {
        cargo(folder, "tree").args(["--edges=normal,build", "--prefix=none"]).args(options).output()
    };
    // Whoever has built oomph has the crates, and may have no network now.
    let mut listing = list_crates(&["--offline"])?;
    if !listing.status.success() {
        report(BuildStage::Downloading);
        listing = list_crates(&[])?;
    }
    if !listing.status.success() {
        let problem = String::from_utf8_lossy(&listing.stderr);
        bail!(
            "{CANNOT_BUILD}\n{}\nThe first start needs the network, to download the runtime's crates.",
            problem.trim_end()
        );
    }

    // A crate is listed once for each that depends on it, with a star after the first time.
    let listing = String::from_utf8_lossy(&listing.stdout);
    let crates: BTreeSet<_> = listing.lines().map(|line| line.trim_end_matches(" (*)")).collect();
    Ok(crates.len())
}

/// Cargo for the runtime's package, unmoved by the user's settings for their own projects.
fn cargo(folder: &Path, subcommand: &str) -> Command {
    let target = folder.join("target");
    let mut cargo = Command::new("cargo");
    cargo
        .args([subcommand, "--color=never", "--manifest-path"])
        .arg(folder.join("Cargo.toml"))
        .args(LIBRARY_PACKAGE)
        .env("CARGO_TARGET_DIR", &target)
        .env("CARGO_BUILD_BUILD_DIR", &target)
        .env("CARGO_ENCODED_RUSTFLAGS", "")
        .env("CARGO_TERM_QUIET", "false")
        .env_remove("CARGO_BUILD_TARGET")
        .stdin(Stdio::null());
    cargo
}

/// A line that Cargo prints during a build, as text or as JSON.
#[derive(Debug, PartialEq)]
enum LogLine {
    Compiling {
        name: String,
    },
    /// A crate's library is there from an earlier attempt, so no line will say `Compiling`.
    AlreadyBuilt,
    OtherEvent,
    Text,
}

impl LogLine {
    fn parse(line: &str) -> Self {
        if let Some(package) = line.trim_start().strip_prefix("Compiling ") {
            let name = package.split(' ').next().unwrap_or(package);
            return Self::Compiling { name: name.to_owned() };
        }
        let Ok(event @ Value::Object(_)) = serde_json::from_str(line) else { return Self::Text };
        let is_build_script = event["target"]["kind"][0] == "custom-build";
        if event["fresh"] == true && !is_build_script {
            Self::AlreadyBuilt
        } else {
            Self::OtherEvent
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_crate_counts_once_whether_it_is_compiled_or_was_built_before() {
        let artifact = |kind, fresh| {
            format!(
                r#"{{"reason":"compiler-artifact","target":{{"kind":["{kind}"]}},"fresh":{fresh}}}"#
            )
        };
        for (line, expected) in [
            ("   Compiling half v2.7.1".to_owned(), LogLine::Compiling { name: "half".into() }),
            (artifact("lib", false), LogLine::OtherEvent),
            (artifact("lib", true), LogLine::AlreadyBuilt),
            (artifact("custom-build", true), LogLine::OtherEvent),
            ("error: linker `cc` not found".to_owned(), LogLine::Text),
        ] {
            assert_eq!(LogLine::parse(&line), expected, "{line}");
        }
    }
}
