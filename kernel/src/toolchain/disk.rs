//! Recognises a full disk, which compilers and linkers report in many obscure ways.

use std::ffi::CString;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// A tool that fails removes what it had half written, so a full disk can show this much room.
const NEARLY_NOTHING: u64 = 32 << 20;

fn free_bytes(folder: &Path) -> Option<u64> {
    let (path, mut disk) =
        (CString::new(folder.as_os_str().as_bytes()).ok()?, MaybeUninit::uninit());
    // SAFETY: the path ends in a zero, and `statvfs` has filled `disk` when it returns 0.
    let disk = unsafe {
        (libc::statvfs(path.as_ptr(), disk.as_mut_ptr()) == 0).then(|| disk.assume_init())?
    };
    (disk.f_blocks > 0).then(|| disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// The likely cause of a failure to build in `folder`, which the environment variable `chooser` sets.
pub fn explain_if_full(folder: &Path, chooser: &str) -> Option<String> {
    let free = free_bytes(folder).filter(|&free| free < NEARLY_NOTHING)?;
    Some(format!(
        "The disk is full: {} has {} MiB free. Make room and run the cell again, or set {chooser} to a folder on another disk.",
        folder.display(),
        free >> 20
    ))
}
