//! The runtime's sources, which this program carries because an installed copy has no checkout.

use std::path::{Path, PathBuf};

use oomph::sources::{self, Dir, DirEntry};

/// Where the copy that completion reads lies within the sources.
pub const OUTLINE: &str = "outline/oomph-runtime";

const WORKSPACE: &str = concat!(
    r#"[workspace]
resolver = "3"
members = ["kernels", "runtime/macros", "runtime/memory", "runtime/tensor"]
exclude = ["outline"]

[workspace.lints]

[workspace.package]
edition = "2024"
version = ""#,
    env!("CARGO_PKG_VERSION"),
    "\"\nrust-version = \"",
    env!("CARGO_PKG_RUST_VERSION"),
    "\"\nlicense = \"",
    env!("CARGO_PKG_LICENSE"),
    r#""

[profile.release]
opt-level = 1

[profile.release.package]
matrixmultiply.opt-level = 3
oomph-kernels.opt-level = 3
zune-jpeg.opt-level = 3
# These are large, and next to none of their code runs.
cudarc.opt-level = 0
moxcms.opt-level = 0
pxfm.opt-level = 0
rustix.opt-level = 0
zerocopy.opt-level = 0
"#
);

/// Every file to write, with its contents.
pub fn files() -> Vec<(PathBuf, Vec<u8>)> {
    let mut files: Vec<(PathBuf, Vec<u8>)> = vec![
        ("Cargo.toml".into(), WORKSPACE.into()),
        ("Cargo.lock".into(), include_bytes!(env!("OOMPH_LOCK_FILE")).into()),
        ("runtime/macros/Cargo.toml".into(), sources::MACROS.0.into()),
        ("runtime/macros/src/lib.rs".into(), sources::MACROS.1.into()),
    ];
    let crates = [
        ("runtime/memory", "oomph-memory", &sources::MEMORY),
        ("kernels", "oomph-kernels", &sources::KERNELS),
        ("runtime/tensor", "oomph-runtime", &sources::RUNTIME),
    ];
    let mut earlier_crates = String::new();
    for (folder, name, (manifest, source)) in crates {
        let (folder, outline) = (Path::new(folder), Path::new("outline").join(name));
        let without_tests = manifest.split("[dev-dependencies]").next().unwrap_or(manifest);
        files.push((folder.join("Cargo.toml"), without_tests.into()));
        files.push((outline.join("Cargo.toml"), outline_manifest(name, &earlier_crates).into()));
        earlier_crates += &format!("{name}.path = \"../{name}\"\n");
        for (path, contents) in walk(source) {
            files.push((folder.join("src").join(path), contents.into()));
            // Cells link the runtime that was built once. Their own Cargo sees empty crates.
            let gate: &[u8] =
                if path == Path::new("lib.rs") { b"#![cfg(rust_analyzer)]\n" } else { b"" };
            files.push((outline.join("src").join(path), [gate, contents].concat()));
        }
    }
    files
}

fn outline_manifest(name: &str, dependencies: &str) -> String {
    let library = name.trim_end_matches("-runtime").replace('-', "_");
    format!(
        "[package]\nname = \"{name}\"\nedition = \"2024\"\n\n[lib]\nname = \"{library}\"\n\n[features]\ndefault = [\"cells\"]\ncells = []\n\n[dependencies]\n{dependencies}"
    )
}

fn walk(folder: &'static Dir<'static>) -> Vec<(&'static Path, &'static [u8])> {
    let entries = folder.entries().iter().flat_map(|entry| match entry {
        DirEntry::Dir(folder) => walk(folder),
        DirEntry::File(file) => vec![(file.path(), file.contents())],
    });
    entries.collect()
}
