//! Keeps the cache bounded. A build stays while any kernel uses it.
//!
//! Whatever cannot be removed stays for the next time, so failures to remove are ignored.

use std::cmp::Reverse;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// How the folder of a build of the runtime is named, before its hash.
pub const BUILD_PREFIX: &str = "runtime-";
/// The length of the hash that ends each name of ours.
pub const HASH_DIGITS: usize = 16;
/// Each user of a build holds a shared lock on this file. Its date is that of the last start.
const IN_USE: &str = "in-use";
/// What goes in front of a build's name while the build is being removed.
const REMOVED_PREFIX: &str = "removed-";
/// Builds that nobody uses, kept for whoever goes back to another compiler.
const SPARE_BUILDS: usize = 1;
/// The room for compiled GPU kernels.
const GPU_KERNEL_BYTES: u64 = 256 << 20;
/// The folder within a build that has the cells which were compiled against it.
pub const COMPILED_CELLS: &str = "cells";
/// The room for those.
const COMPILED_CELL_BYTES: u64 = 256 << 20;

/// Makes a build's folder if need be, and keeps it from being removed while the file is open.
pub fn claim(build: &Path) -> io::Result<File> {
    let path = build.join(IN_USE);
    // Another kernel may remove the folder at any moment until the lock is held.
    loop {
        fs::create_dir_all(build)?;
        let file = match File::options().read(true).append(true).create(true).open(&path) {
            Ok(file) => file,
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            // A finished build also serves from a cache that is read-only.
            Err(error) => File::open(&path).map_err(|_| error)?,
        };
        file.lock_shared()?;
        let inode = file.metadata()?.ino();
        if fs::metadata(&path).is_ok_and(|named| named.ino() == inode) {
            // This fails in a read-only cache, from which nothing is pruned anyway.
            _ = file.set_modified(SystemTime::now());
            return Ok(file);
        }
    }
}

/// Removes what was used longest ago.
pub fn prune(cache: &Path) {
    prune_builds(cache);
    prune_files(&cache.join("kernels"), GPU_KERNEL_BYTES);
    for build in our_entries(cache, BUILD_PREFIX) {
        prune_compiled_cells(&build.path.join(COMPILED_CELLS));
    }
}

/// Removes the compiled cells in a folder that were used longest ago.
pub fn prune_compiled_cells(folder: &Path) {
    prune_files(folder, COMPILED_CELL_BYTES);
}

fn prune_builds(cache: &Path) {
    let last_start = |build: &Path| fs::metadata(build.join(IN_USE))?.modified();
    let mut builds = our_entries(cache, BUILD_PREFIX);
    builds.sort_by_cached_key(|build| Reverse(last_start(&build.path).ok()));

    let mut unused_count = 0;
    for build in builds {
        let Some(_lock) = lock_if_unused(&build.path) else { continue };
        unused_count += 1;
        if unused_count > SPARE_BUILDS {
            // Under another name, a folder that is half gone is never taken for a build.
            let name = build.path.file_name().unwrap_or_default().display();
            _ = fs::rename(&build.path, cache.join(format!("{REMOVED_PREFIX}{name}")));
        }
    }
    for removed in our_entries(cache, &format!("{REMOVED_PREFIX}{BUILD_PREFIX}")) {
        _ = fs::remove_dir_all(removed.path);
    }
}

fn lock_if_unused(build: &Path) -> Option<File> {
    let file = File::options().append(true).create(true).open(build.join(IN_USE)).ok()?;
    file.try_lock().ok()?;
    Some(file)
}

/// These files are read whole when they are needed, so no process depends on them.
fn prune_files(folder: &Path, room: u64) {
    let mut files = our_entries(folder, "");
    files.sort_by_key(|file| Reverse(file.metadata.atime().max(file.metadata.mtime())));
    let mut total_bytes = 0;
    for file in files {
        total_bytes += file.metadata.len();
        if total_bytes > room {
            _ = fs::remove_file(file.path);
        }
    }
}

struct Entry {
    path: PathBuf,
    metadata: Metadata,
}

/// Only a name that ends in a hash is ours,
/// since the user may have chosen a folder with more in it.
fn our_entries(folder: &Path, prefix: &str) -> Vec<Entry> {
    let Ok(listing) = fs::read_dir(folder) else { return Vec::new() };
    let mut entries = Vec::new();
    for entry in listing.flatten() {
        if let Ok(name) = entry.file_name().into_string()
            && name.starts_with(prefix)
            && ends_in_hash(&name)
            && let Ok(metadata) = entry.metadata()
        {
            entries.push(Entry { path: entry.path(), metadata });
        }
    }
    entries
}

fn ends_in_hash(name: &str) -> bool {
    let Some((_, hash)) = name.rsplit_once('-') else { return false };
    hash.len() == HASH_DIGITS && hash.bytes().all(|digit| digit.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn set_date(file: &File, seconds: u64) {
        let date = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        file.set_times(fs::FileTimes::new().set_modified(date).set_accessed(date)).unwrap();
    }

    #[test]
    fn pruning_keeps_builds_in_use_the_latest_other_and_what_is_not_ours() {
        let cache = tempfile::tempdir().unwrap();
        let builds = [1, 2, 3, 4].map(|seconds| {
            let build = cache.path().join(format!("{BUILD_PREFIX}{seconds:016x}"));
            set_date(&claim(&build).unwrap(), seconds);
            build
        });
        let oldest_in_use = claim(&builds[0]).unwrap();
        set_date(&oldest_in_use, 1);
        fs::create_dir(cache.path().join("runtime-notes")).unwrap();

        prune(cache.path());
        assert_eq!(builds.map(|build| build.exists()), [true, false, false, true]);
        assert_eq!(fs::read_dir(cache.path()).unwrap().count(), 3);
    }

    #[test]
    fn pruning_keeps_the_latest_gpu_kernels_and_cells_that_fit() {
        let cells = format!("{BUILD_PREFIX}{:016x}/{COMPILED_CELLS}", 0);
        for (folder, room) in [("kernels", GPU_KERNEL_BYTES), (&cells, COMPILED_CELL_BYTES)] {
            let cache = tempfile::tempdir().unwrap();
            fs::create_dir_all(cache.path().join(folder)).unwrap();
            let files = [1, 2, 3].map(|seconds| {
                let path = cache.path().join(format!("{folder}/name-{seconds:016x}"));
                let file = File::create(&path).unwrap();
                file.set_len(room / 2).unwrap();
                set_date(&file, seconds);
                path
            });

            prune(cache.path());
            assert_eq!(files.map(|file| file.exists()), [false, true, true]);
        }
    }
}
