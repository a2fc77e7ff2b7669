//! Keeps the cache bounded. A build stays while any kernel uses it.

use std::cmp::Reverse;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// How the folder of a build of the runtime is named, before its hash.
pub const BUILD: &str = "runtime-";
/// Each user of a build holds a shared lock on this file. Its date is that of the last start.
const IN_USE: &str = "in-use";
/// Builds that nobody uses, kept for whoever goes back to another compiler.
const SPARE_BUILDS: usize = 1;
const GPU_KERNEL_BYTES: u64 = 256 << 20;

/// Makes a build's folder if need be, and keeps it from being removed while the file is open.
pub fn claim(build: &Path) -> io::Result<File> {
    let path = build.join(IN_USE);
    loop {
        fs::create_dir_all(build)?;
        let file = match File::options().read(true).append(true).create(true).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            // A finished build also serves from a cache that is read-only.
            opened => opened.or_else(|error| File::open(&path).map_err(|_| error))?,
        };
        file.lock_shared()?;
        // Another kernel may have removed the folder while this one waited for the lock.
        if fs::metadata(&path).map(|named| named.ino()).ok() == Some(file.metadata()?.ino()) {
            _ = file.set_modified(SystemTime::now());
            return Ok(file);
        }
    }
}

/// Removes what was used longest ago. Whatever cannot be removed stays for the next time.
pub fn prune(cache: &Path) {
    let last_start = |build: &Path| fs::metadata(build.join(IN_USE))?.modified();
    let mut builds = Vec::from_iter(hashed_entries(cache, BUILD).map(|entry| entry.0));
    builds.sort_by_cached_key(|build| Reverse(last_start(build).ok()));
    let unused = builds.iter().filter_map(|build| {
        let file = File::options().append(true).create(true).open(build.join(IN_USE)).ok()?;
        file.try_lock().ok().map(|()| (build, file))
    });
    for (build, _lock) in unused.skip(SPARE_BUILDS) {
        // Under another name, a folder that is half gone is never taken for a build.
        let name = build.file_name().unwrap_or_default().display();
        _ = fs::rename(build, cache.join(format!("removed-{name}")));
    }
    hashed_entries(cache, &format!("removed-{BUILD}"))
        .for_each(|old| _ = fs::remove_dir_all(old.0));

    // These are read whole when a card is opened, so no process depends on them.
    let mut kernels = Vec::from_iter(hashed_entries(&cache.join("kernels"), ""));
    kernels.sort_by_key(|(_, file)| Reverse(file.atime().max(file.mtime())));
    let mut total = 0;
    for (path, file) in kernels {
        total += file.len();
        if total > GPU_KERNEL_BYTES {
            _ = fs::remove_file(path);
        }
    }
}

/// Only a name that ends in a hash is ours, since the user may have chosen a folder with more in it.
fn hashed_entries(folder: &Path, prefix: &str) -> impl Iterator<Item = (PathBuf, Metadata)> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(move |entry| {
        let name = entry.file_name().into_string().ok()?;
        let hash = name.rsplit_once('-')?.1;
        let is_ours = name.starts_with(prefix)
            && hash.len() == 16
            && hash.bytes().all(|digit| digit.is_ascii_hexdigit());
        is_ours.then_some((entry.path(), entry.metadata().ok()?))
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn dated(file: &File, seconds: u64) {
        let date = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        file.set_times(fs::FileTimes::new().set_modified(date).set_accessed(date)).unwrap();
    }

    #[test]
    fn pruning_keeps_builds_in_use_the_latest_other_and_what_is_not_ours() {
        let cache = tempfile::tempdir().unwrap();
        let builds = [0, 1, 2, 3].map(|age| cache.path().join(format!("{BUILD}{age:016x}")));
        let mut claims = Vec::from_iter(builds.iter().map(|build| claim(build).unwrap()));
        (1..).zip(&claims).for_each(|(seconds, claim)| dated(claim, seconds));
        claims.truncate(1);
        fs::create_dir(cache.path().join("runtime-notes")).unwrap();
        prune(cache.path());
        assert_eq!(builds.map(|build| build.exists()), [true, false, false, true]);
        assert_eq!(fs::read_dir(cache.path()).unwrap().count(), 3);
    }

    #[test]
    fn pruning_keeps_the_latest_gpu_kernels_that_fit() {
        let cache = tempfile::tempdir().unwrap();
        fs::create_dir(cache.path().join("kernels")).unwrap();
        let kernels = [1, 2, 3].map(|seconds| {
            let path = cache.path().join(format!("kernels/map.cu-{seconds:016x}"));
            let file = File::create(&path).unwrap();
            file.set_len(GPU_KERNEL_BYTES / 2).unwrap();
            dated(&file, seconds);
            path
        });
        prune(cache.path());
        assert_eq!(kernels.map(|kernel| kernel.exists()), [false, true, true]);
    }
}
