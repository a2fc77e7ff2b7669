//! The cache's entries, one to a file. A checksum of the key and the contents opens each. So a file
//! that is cut short, damaged or half written by another kernel is merely a miss, and none is locked.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha2::{Digest as _, Sha256};

use super::key::Digest;
use crate::toolchain;

const OWNER_ONLY: u32 = 0o700;
const ACCESS_FOR_OTHERS: u32 = 0o077;
/// Pruning looks at every entry, so only one new entry in so many has it done.
const SAVES_FOR_A_PRUNING: u8 = 16;

/// The outcome of a build.
pub struct Entry {
    /// `None` if the code does not compile.
    pub library: Option<Vec<u8>>,
    /// The compiler's JSON lines.
    pub diagnostics: String,
}

pub struct Store {
    folder: PathBuf,
}

impl Store {
    /// Makes the folder if need be. Entries are run, so one that others can enter is not used.
    pub fn open(folder: &Path) -> Option<Self> {
        _ = DirBuilder::new().mode(OWNER_ONLY).create(folder);
        let metadata = fs::metadata(folder).ok()?;
        let user = fs::metadata("/proc/self").ok()?.uid();
        let is_private = metadata.uid() == user && metadata.mode() & ACCESS_FOR_OTHERS == 0;
        is_private.then(|| Self { folder: folder.into() })
    }

    pub(super) fn load(&self, key: &Digest) -> Option<Entry> {
        let path = self.path(key);
        let bytes = fs::read(&path).ok()?;
        let (noted_checksum, contents) = bytes.split_first_chunk()?;
        if *noted_checksum != checksum(key, contents) {
            return None;
        }
        // Pruning goes by the date.
        _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));

        let (length, rest) = contents.split_first_chunk()?;
        let (diagnostics, library) = rest.split_at_checked(usize::from_le_bytes(*length))?;
        Some(Entry {
            library: (!library.is_empty()).then(|| library.to_vec()),
            diagnostics: String::from_utf8(diagnostics.to_vec()).ok()?,
        })
    }

    /// A cell runs all the same if its entry cannot be written.
    pub(super) fn save(&self, key: &Digest, entry: &Entry) {
        let library = entry.library.as_deref().unwrap_or_default();
        let diagnostics = entry.diagnostics.as_bytes();
        let contents = [&diagnostics.len().to_le_bytes(), diagnostics, library].concat();
        let path = self.path(key);
        if fs::write(&path, [&checksum(key, &contents), &contents[..]].concat()).is_err() {
            _ = fs::remove_file(path);
        }
        if key[0].is_multiple_of(SAVES_FOR_A_PRUNING) {
            toolchain::prune_compiled_cells(&self.folder);
        }
    }

    /// Removes every entry.
    pub fn clear(self) {
        _ = fs::remove_dir_all(self.folder);
    }

    fn path(&self, key: &Digest) -> PathBuf {
        self.folder.join(format!("cell-{}", &hex::encode(key)[..toolchain::HASH_DIGITS]))
    }
}

fn checksum(key: &Digest, contents: &[u8]) -> Digest {
    Sha256::new_with_prefix(key).chain_update(contents).finalize().into()
}
