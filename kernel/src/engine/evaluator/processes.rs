//! Finds and ends the processes that descend from this one.

use std::{fs, io, process, ptr};

struct Process {
    id: u32,
    parent: u32,
    group: u32,
}

fn all() -> impl Iterator<Item = Process> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let status = fs::read(entry.path().join("stat")).ok()?;
        // The program's name comes first, in brackets, and can hold anything.
        let after_name = status.rsplit(|&byte| byte == b')').next()?;
        let mut fields = str::from_utf8(after_name).ok()?.split_whitespace().skip(1);
        let mut number = || fields.next()?.parse().ok();
        Some(Process { id, parent: number()?, group: number()? })
    })
}

fn kill(id: u32) {
    // SAFETY: a signal touches none of this process's memory.
    unsafe { libc::kill(id as libc::pid_t, libc::SIGKILL) };
}

/// Kills the group that this process leads or led.
pub fn kill_group(leader: u32) {
    // SAFETY: as in `kill`.
    unsafe { libc::killpg(leader as libc::pid_t, libc::SIGKILL) };
}

/// Kills the others in the group that this process leads.
pub fn kill_rest_of_group() {
    let own = process::id();
    all().filter(|other| other.group == own && other.id != own).for_each(|other| kill(other.id));
}

/// Makes this process the parent of each descendant that loses its own, such as a daemon.
pub fn adopt_orphans() {
    // SAFETY: this option takes a plain number.
    unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong) };
}

/// A logout or a service manager signals all processes at once, and one has to stay and clean up.
pub fn ignore_requests_to_end() {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
        // SAFETY: no handler is installed.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

/// Waits for any child to end. `None` if there is no child.
fn reap() -> Option<u32> {
    loop {
        // SAFETY: the status may be null.
        match unsafe { libc::wait(ptr::null_mut()) } {
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            id => return id.try_into().ok(),
        }
    }
}

/// Waits for one child, and meanwhile for the orphans that end.
pub fn reap_until(child: u32) {
    while reap().is_some_and(|ended| ended != child) {}
}

/// Kills generation after generation. It relies on [`adopt_orphans`].
pub fn kill_descendants() {
    let own = process::id();
    while all().filter(|other| other.parent == own).map(|child| kill(child.id)).count() > 0
        && reap().is_some()
    {}
}
