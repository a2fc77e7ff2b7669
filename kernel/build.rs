//! Finds the files that the program carries, in a checkout and in a package alike.

use std::path::{Path, PathBuf};

fn main() -> std::io::Result<()> {
    let folder = |name| PathBuf::from(std::env::var_os(name).expect("Cargo sets it"));
    let package = folder("CARGO_MANIFEST_DIR");

    // With the lock file, the runtime for cells is built from the versions that were tested.
    let lock =
        package.ancestors().map(|folder| folder.join("Cargo.lock")).find(|lock| lock.exists());
    let out = folder("OUT_DIR");
    let lock = lock.expect("Cargo has written one");
    std::fs::copy(&lock, out.join("Cargo.lock"))?;
    // Paths within the package keep this valid where two copies of it share a target folder.
    let depth = package.ancestors().take_while(|folder| Some(*folder) != lock.parent()).count();
    println!("cargo::rerun-if-changed={}Cargo.lock", "../".repeat(depth));
    println!("cargo::rerun-if-changed=notebooks");
    std::fs::write(out.join("examples.rs"), examples(&package.join("notebooks"))?)
}

/// Rust for the list of the notebooks, each with its name and its text.
fn examples(folder: &Path) -> std::io::Result<String> {
    let mut examples = Vec::new();
    for entry in folder.read_dir()? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.ends_with(".ipynb") {
            let text = std::fs::read_to_string(folder.join(&name))?;
            examples.push((name, text));
        }
    }
    examples.sort();
    Ok(format!("&{examples:?}"))
}
