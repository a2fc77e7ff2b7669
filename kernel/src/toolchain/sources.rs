//! The runtime's sources, which this program carries because an installed copy has no checkout.

use std::path::{Path, PathBuf};

use oomph::sources::{self, Dir, DirEntry};
use toml::{Table, Value, toml};

/// Where the copy that completion reads lies within the sources.
pub const OUTLINE: &str = "outline/oomph-runtime";

const WORKSPACE: &str = concat!(
    r#"[workspace]
resolver = "3"
members = ["kernels", "runtime/*"]
exclude = ["outline"]

[workspace.dependencies]
oomph-diagnosis.path = "runtime/diagnosis"
oomph-kernels.path = "kernels"
oomph-macros.path = "runtime/macros"
oomph-memory.path = "runtime/memory"

[workspace.package]
edition = "2024"
version = ""#,
    env!("CARGO_PKG_VERSION"),
    "\"\nrust-version = \"",
    env!("CARGO_PKG_RUST_VERSION"),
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
        ("Cargo.lock".into(), include_bytes!(concat!(env!("OUT_DIR"), "/Cargo.lock")).into()),
        ("runtime/macros/Cargo.toml".into(), member_manifest(sources::MACROS.0).into()),
        ("runtime/macros/src/lib.rs".into(), sources::MACROS.1.into()),
    ];
    let crates = [
        ("runtime/memory", "oomph-memory", &sources::MEMORY),
        ("runtime/diagnosis", "oomph-diagnosis", &sources::DIAGNOSIS),
        ("kernels", "oomph-kernels", &sources::KERNELS),
        ("runtime/tensor", "oomph-runtime", &sources::RUNTIME),
    ];
    let mut earlier_crates = String::new();
    for (folder, name, (manifest, source)) in crates {
        let (folder, outline) = (Path::new(folder), Path::new("outline").join(name));
        files.push((folder.join("Cargo.toml"), member_manifest(manifest).into()));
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

/// What building the library needs of a crate's manifest, be it the checkout's or the one that
/// `cargo package` makes of it. That one names files which are not here, and looks for our other
/// crates in a registry.
fn member_manifest(original: &str) -> String {
    let mut manifest: Table = original.parse().expect("Cargo has read this manifest");
    let name = manifest["package"]["name"].clone();
    manifest.retain(|key, _| matches!(key, "lib" | "features" | "dependencies" | "target"));
    let inherited = Value::from(toml! { workspace = true });
    let keys = ["edition", "rust-version", "version"];
    let mut package = Table::from_iter(keys.map(|key| (key.to_owned(), inherited.clone())));
    package.insert("name".into(), name);
    manifest.insert("package".into(), package.into());
    let dependencies = manifest.get_mut("dependencies").and_then(Value::as_table_mut);
    for (name, dependency) in dependencies.into_iter().flatten() {
        if let Some(ours) = dependency.as_table_mut().filter(|_| name.starts_with("oomph-")) {
            ours.retain(|key, _| !matches!(key, "path" | "version"));
            ours.insert("workspace".into(), true.into());
        }
    }
    manifest.to_string()
}

fn outline_manifest(name: &str, dependencies: &str) -> String {
    let library = name.trim_end_matches("-runtime").replace('-', "_");
    format!(
        "[package]\nname = \"{name}\"\nedition = \"2024\"\n\n[lib]\nname = \"{library}\"\n\n[features]\ndefault = [\"cells\"]\ncells = []\n\n[lints.rust]\nunexpected_cfgs = \"allow\"\n\n[dependencies]\n{dependencies}"
    )
}

fn walk(folder: &'static Dir<'static>) -> Vec<(&'static Path, &'static [u8])> {
    let entries = folder.entries().iter().flat_map(|entry| match entry {
        DirEntry::Dir(folder) => walk(folder),
        DirEntry::File(file) => vec![(file.path(), file.contents())],
    });
    entries.collect()
}

#[cfg(test)]
mod tests {
    use super::member_manifest;

    #[test]
    fn a_packaged_manifest_builds_the_same_library_as_the_checkouts() {
        let checkout = r#"
            [package]
            name = "oomph-kernels"
            readme.workspace = true
            [dev-dependencies]
            fastrand = "2"
            [dependencies]
            half = { version = "2.7" }
            oomph-memory = { version = "0.1.0", path = "../runtime/memory", features = ["a"] }
        "#;
        let packaged = r#"
            [package]
            name = "oomph-kernels"
            readme = "README.md"
            [[test]]
            name = "absent"
            [dependencies.half]
            version = "2.7"
            [dependencies.oomph-memory]
            version = "0.1.0"
            features = ["a"]
            [dev-dependencies.fastrand]
            version = "2"
        "#;
        let manifest = member_manifest(packaged);
        assert_eq!(manifest, member_manifest(checkout));
        assert!(manifest.contains("features = [\"a\"]\nworkspace = true"), "{manifest}");
        assert!(manifest.contains("2.7") && !manifest.contains("fastrand"), "{manifest}");
    }
}
