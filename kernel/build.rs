//! Finds the files that the program carries, in a checkout and in a package alike.

use std::io;
use std::path::{Path, PathBuf};

fn main() -> io::Result<()> {
    let folder = |variable| PathBuf::from(std::env::var_os(variable).expect("Cargo sets it"));
    let package = folder("CARGO_MANIFEST_DIR");
    let out = folder("OUT_DIR");
    copy_lock_file(&package, &out)?;
    list_examples(&package.join("notebooks"), &out)
}

/// With the lock file, the runtime for cells is built from the versions that were tested.
fn copy_lock_file(package: &Path, out: &Path) -> io::Result<()> {
    let levels_up = package
        .ancestors()
        .position(|folder| folder.join("Cargo.lock").exists())
        .expect("Cargo has written a lock file");
    // A relative path stays valid where two copies of the package share a target folder.
    let lock_file = "../".repeat(levels_up) + "Cargo.lock";
    println!("cargo::rerun-if-changed={lock_file}");
    std::fs::copy(package.join(lock_file), out.join("Cargo.lock"))?;
    Ok(())
}

/// Writes the Rust for a slice of `Example`s, one for each notebook.
fn list_examples(notebooks: &Path, out: &Path) -> io::Result<()> {
    println!("cargo::rerun-if-changed=notebooks");
    let mut names = Vec::new();
    for entry in notebooks.read_dir()? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    names.retain(|name| name.ends_with(".ipynb"));
    names.sort();

    let mut examples = String::new();
    for name in names {
        let text = std::fs::read_to_string(notebooks.join(&name))?;
        examples += &format!("Example {{ file_name: {name:?}, text: {text:?} }},\n");
    }
    std::fs::write(out.join("examples.rs"), format!("&[{examples}]"))
}
