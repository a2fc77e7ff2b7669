//! Compiles the `.cu` files for a card, and keeps the results in the cache.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::path::Path;
use std::{fs, io, thread};

use super::families::{FILES, File};
use super::generated;
use super::libraries::LibraryInfo;
use super::nvrtc::{Nvrtc, Program};
use crate::cache::cache_folder;

/// NVRTC recurses deeply.
pub(super) const COMPILER_STACK_BYTES: usize = 32 << 20;

/// What the driver loads for one file: machine code, or else PTX.
pub(super) type Image = Vec<u8>;

/// An image for each of [`FILES`]. They are compiled all at once.
pub(super) fn images(nvrtc: &Nvrtc, architecture: u32) -> Result<Vec<Image>, String> {
    let target = &nvrtc.target(architecture);
    thread::scope(|scope| {
        let mut compilers = Vec::new();
        for file in FILES {
            let builder = thread::Builder::new().stack_size(COMPILER_STACK_BYTES);
            let compiler = builder.spawn_scoped(scope, move || image(nvrtc, target, file));
            compilers.push(compiler.expect("a thread starts"));
        }
        compilers
            .into_iter()
            .map(|thread| thread.join().expect("compiling does not panic"))
            .collect()
    })
}

fn image(nvrtc: &Nvrtc, target: &str, file: &File) -> Result<Image, String> {
    let program = generated::program(file);
    let key = cache_key(&program, target, &nvrtc.info);
    let path = cache_folder().map(|cache| cache.join(format!("kernels/{}-{key:016x}", file.stem)));
    if let Some(image) = path.as_deref().and_then(read_cached) {
        return Ok(image);
    }

    let compiled = nvrtc.compile(&program, &[target])?;
    let image = if compiled.cubin.is_empty() { compiled.ptx } else { compiled.cubin };
    if let Some(path) = path {
        // A cache that cannot be written only costs time.
        write_cached(&path, &image).ok();
    }
    Ok(image)
}

/// Covers all that an image depends on. The program includes the generated text.
fn cache_key(program: &Program, target: &str, compiler: &LibraryInfo) -> u64 {
    digest((program, target, &compiler.path, compiler.version))
}

fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// The driver is given no length, so a checksum keeps a file that was cut short from reaching it.
fn read_cached(path: &Path) -> Option<Image> {
    let bytes = fs::read(path).ok()?;
    let (image, checksum) = bytes.split_last_chunk()?;
    let is_whole = *checksum == digest(image).to_le_bytes();
    is_whole.then(|| image.to_vec())
}

fn write_cached(path: &Path, image: &[u8]) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    fs::write(path, [image, &digest(image).to_le_bytes()].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_key_covers_the_generated_text() {
        let compiler = LibraryInfo { path: "libnvrtc.so.12".into(), version: (12, 9) };
        let key = |program: &Program| cache_key(program, "sm_90", &compiler);
        let original = key(&generated::program(&FILES[0]));
        assert_eq!(key(&generated::program(&FILES[0])), original);

        let mut reordered = generated::program(&FILES[0]);
        for header in &mut reordered.headers {
            header.text = header.text.replace("Copy, Neg", "Neg, Copy");
        }
        assert_ne!(key(&reordered), original);
    }
}
