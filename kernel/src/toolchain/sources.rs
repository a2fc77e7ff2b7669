//! The runtime's sources, which this program carries because an installed copy has no checkout.
//!
//! They are written twice. One copy is a workspace, from which the shared library is built. The
//! other is the outline, which a cell's own Cargo sees as empty crates and rust-analyzer in full.

use std::path::{Path, PathBuf};

use oomph::sources::{self, Dir, DirEntry};
use toml::{Table, Value, toml};

/// Where the outline's top crate lies among the files.
pub const OUTLINE: &str = "outline/oomph-runtime";

/// The first line of each crate of the outline.
const ONLY_FOR_ANALYSIS: &[u8] = b"#![cfg(rust_analyzer)]\n";
const LOCK_FILE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/Cargo.lock"));
const MACROS_PACKAGE: &str = "oomph-macros";
const MACROS_FOLDER: &str = "runtime/macros";

/// The library crates, each after those on which it depends.
fn libraries() -> [Library; 4] {
    [
        Library::new("oomph-memory", "runtime/memory", &sources::MEMORY),
        Library::new("oomph-diagnosis", "runtime/diagnosis", &sources::DIAGNOSIS),
        Library::new("oomph-kernels", "kernels", &sources::KERNELS),
        Library::new("oomph-runtime", "runtime/tensor", &sources::RUNTIME),
    ]
}

/// A file to write, with its path within the build's folder.
pub struct SourceFile {
    pub path: PathBuf,
    pub contents: Vec<u8>,
}

impl SourceFile {
    fn new(path: impl Into<PathBuf>, contents: impl Into<Vec<u8>>) -> Self {
        Self { path: path.into(), contents: contents.into() }
    }
}

/// Every file of the workspace and of the outline.
pub fn files() -> Vec<SourceFile> {
    let libraries = libraries();
    let (macros_manifest, macros_source) = sources::MACROS;
    let mut files = vec![
        SourceFile::new("Cargo.toml", workspace_manifest(&libraries)),
        SourceFile::new("Cargo.lock", LOCK_FILE),
        SourceFile::new(format!("{MACROS_FOLDER}/Cargo.toml"), member_manifest(macros_manifest)),
        SourceFile::new(format!("{MACROS_FOLDER}/src/lib.rs"), macros_source),
    ];
    for (index, library) in libraries.iter().enumerate() {
        files.extend(library.member_files());
        files.extend(library.outline_files(&libraries[..index]));
    }
    files
}

struct Library {
    package: &'static str,
    folder: &'static str,
    manifest: &'static str,
    source: &'static Dir<'static>,
}

impl Library {
    fn new(
        package: &'static str,
        folder: &'static str,
        embedded: &'static (&str, Dir<'_>),
    ) -> Self {
        let (manifest, source) = embedded;
        Self { package, folder, manifest, source }
    }

    fn member_files(&self) -> Vec<SourceFile> {
        let folder = Path::new(self.folder);
        let mut files =
            vec![SourceFile::new(folder.join("Cargo.toml"), member_manifest(self.manifest))];
        for file in files_under(self.source) {
            files.push(SourceFile::new(folder.join("src").join(file.path), file.contents));
        }
        files
    }

    fn outline_files(&self, dependencies: &[Library]) -> Vec<SourceFile> {
        let folder = Path::new("outline").join(self.package);
        let manifest = self.outline_manifest(dependencies);
        let mut files = vec![SourceFile::new(folder.join("Cargo.toml"), manifest)];
        for SourceFile { path, mut contents } in files_under(self.source) {
            if path == Path::new("lib.rs") {
                contents = [ONLY_FOR_ANALYSIS, &contents].concat();
            }
            files.push(SourceFile::new(folder.join("src").join(path), contents));
        }
        files
    }

    fn outline_manifest(&self, dependencies: &[Library]) -> String {
        let package = self.package;
        let library = package.trim_end_matches("-runtime").replace('-', "_");
        let mut paths = Table::new();
        for dependency in dependencies {
            paths.insert(dependency.package.into(), at_path(&format!("../{}", dependency.package)));
        }
        let manifest = toml! {
            dependencies = paths

            [package]
            name = package
            edition = "2024"

            [lib]
            name = library

            [features]
            default = ["cells"]
            cells = []

            [lints.rust]
            unexpected_cfgs = "allow"
        };
        manifest.to_string()
    }
}

fn workspace_manifest(libraries: &[Library]) -> String {
    let mut members = vec![MACROS_FOLDER];
    let mut dependencies = Table::new();
    dependencies.insert(MACROS_PACKAGE.into(), at_path(MACROS_FOLDER));
    for library in libraries {
        members.push(library.folder);
        dependencies.insert(library.package.into(), at_path(library.folder));
    }

    let mut manifest: Table = include_str!("workspace.toml").parse().expect("it is valid TOML");
    let workspace = table_in(&mut manifest, "workspace");
    workspace.insert("members".into(), members.into());
    workspace.insert("dependencies".into(), dependencies.into());
    let package = table_in(workspace, "package");
    package.insert("version".into(), env!("CARGO_PKG_VERSION").into());
    package.insert("rust-version".into(), env!("CARGO_PKG_RUST_VERSION").into());
    manifest.to_string()
}

/// What building the library needs of a crate's manifest, be it the checkout's or the one that
/// `cargo package` makes of it. That one names files which are not here, and looks for our other
/// crates in a registry.
fn member_manifest(original: &str) -> String {
    let mut manifest: Table = original.parse().expect("Cargo has read this manifest");
    let name = manifest["package"]["name"].clone();
    let package = toml! {
        name = name
        edition.workspace = true
        rust-version.workspace = true
        version.workspace = true
    };
    manifest.retain(|key, _| matches!(key, "lib" | "features" | "dependencies" | "target"));
    manifest.insert("package".into(), package.into());

    for (name, dependency) in table_in(&mut manifest, "dependencies") {
        if name.starts_with("oomph-")
            && let Value::Table(dependency) = dependency
        {
            dependency.retain(|key, _| !matches!(key, "path" | "version"));
            dependency.insert("workspace".into(), true.into());
        }
    }
    manifest.to_string()
}

/// The table under a key, which is made if need be.
fn table_in<'a>(parent: &'a mut Table, key: &str) -> &'a mut Table {
    parent
        .entry(key)
        .or_insert(Table::new().into())
        .as_table_mut()
        .expect("a manifest has a table here")
}

/// A dependency that lies in a folder.
fn at_path(folder: &str) -> Value {
    toml! { path = folder }.into()
}

fn files_under(folder: &Dir<'_>) -> Vec<SourceFile> {
    let mut files = Vec::new();
    for entry in folder.entries() {
        match entry {
            DirEntry::Dir(inner) => files.extend(files_under(inner)),
            DirEntry::File(file) => files.push(SourceFile::new(file.path(), file.contents())),
        }
    }
    files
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
