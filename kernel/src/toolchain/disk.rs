//! Recognises a full disk, which compilers and linkers report in many obscure ways.

use std::ffi::CString;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use oomph::units::MIB;

/// A tool that fails removes what it had half written, so a full disk can show this much room.
const NEARLY_NOTHING: u64 = 32 * MIB;

/// The likely cause of a failure to build in `folder`, which the environment `variable` chooses.
pub fn explain_if_full(folder: &Path, variable: &str) -> Option<String> {
    let free = free_bytes(folder)?;
    if free >= NEARLY_NOTHING {
        return None;
    }
    Some(format!(
        "The disk is full: {} has {} MiB free. Make room and run the cell again, \
         or set {variable} to a folder on another disk.",
        folder.display(),
        free / MIB
    ))
}

/// `None` if the file system does not tell.
fn free_bytes(folder: &Path) -> Option<u64> {
    let path = CString::new(folder.as_os_str().as_bytes()).ok()?;
    let mut disk = MaybeUninit::uninit();
    // SAFETY: the path ends in a zero, and `disk` has room for the answer.
    if unsafe { libc::statvfs(path.as_ptr(), disk.as_mut_ptr()) } != 0 {
        return None;
    }
    // SAFETY: `statvfs` has succeeded, and so has filled it.
    let disk = unsafe { disk.assume_init() };
    if disk.f_blocks == 0 {
        return None;
    }
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}
