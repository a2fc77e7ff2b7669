//! The system calls with which our processes are wired, found and ended.

pub mod keeper;
pub mod messages;
pub mod signals;
pub mod work_folder;

use std::fs::{self, DirEntry, File};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitStatus};

use anyhow::{Result, ensure};

struct Process {
    id: u32,
    parent: u32,
    group: u32,
}

impl Process {
    /// Reads an entry of `/proc`, unless it is no process or has just ended.
    fn read(entry: &DirEntry) -> Option<Self> {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let status = fs::read(entry.path().join("stat")).ok()?;
        // The program's name comes first, in brackets, and can hold anything.
        let after_name = status.rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<_> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
        let [_state, parent, group, ..] = fields[..] else { return None };
        Some(Self { id, parent: parent.parse().ok()?, group: group.parse().ok()? })
    }

    fn kill(&self) {
        // SAFETY: a signal touches none of this process's memory.
        unsafe { libc::kill(self.id as libc::pid_t, libc::SIGKILL) };
    }
}

fn all_processes() -> Vec<Process> {
    let Ok(entries) = fs::read_dir("/proc") else { return Vec::new() };
    entries.flatten().filter_map(|entry| Process::read(&entry)).collect()
}

/// Points one of this process's standard streams at something else.
pub fn redirect(stream: RawFd, target: &impl AsRawFd) -> Result<()> {
    // SAFETY: both are open, and the standard streams may be pointed elsewhere.
    let is_done = unsafe { libc::dup2(target.as_raw_fd(), stream) } == stream;
    ensure!(is_done, "cannot redirect stream {stream}");
    Ok(())
}

/// Gives this process, and the programs that it starts, an empty standard input.
pub fn close_standard_input() -> Result<()> {
    redirect(libc::STDIN_FILENO, &File::open("/dev/null")?)
}

/// Has the system kill a program when the thread that starts it ends.
pub fn end_with_parent(command: &mut Command) {
    let ask_for_signal = || {
        // SAFETY: this option takes a plain number.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) };
        Ok(())
    };
    // SAFETY: `prctl` may be called between `fork` and `exec`.
    unsafe { command.pre_exec(ask_for_signal) };
}

/// Kills the group that a process leads or led.
pub fn kill_group(leader: u32) {
    // SAFETY: a signal touches none of this process's memory.
    unsafe { libc::killpg(leader as libc::pid_t, libc::SIGKILL) };
}

/// Kills the others in the group that this process leads.
pub fn kill_rest_of_group() {
    let own_id = process::id();
    for other in all_processes() {
        if other.group == own_id && other.id != own_id {
            other.kill();
        }
    }
}

/// Makes this process the parent of each descendant that loses its own, such as a daemon.
fn adopt_orphans() {
    // SAFETY: this option takes a plain number.
    unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong) };
}

/// A logout or a service manager signals all processes at once, and one has to stay and clean up.
fn ignore_requests_to_end() {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
        // SAFETY: no handler is installed.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

/// A child that has ended.
struct Reaped {
    id: u32,
    status: ExitStatus,
}

/// Waits for any child to end. `None` if there is no child.
fn reap() -> Option<Reaped> {
    let mut status = 0;
    loop {
        // SAFETY: the status is written to a variable that outlives the call.
        match unsafe { libc::wait(&raw mut status) } {
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            id => {
                let id = id.try_into().ok()?;
                return Some(Reaped { id, status: ExitStatus::from_raw(status) });
            }
        }
    }
}

/// Waits for one child, and meanwhile for the orphans that end.
fn reap_until(child: u32) -> Option<ExitStatus> {
    std::iter::from_fn(reap).find(|ended| ended.id == child).map(|ended| ended.status)
}

/// Kills this process's children, and returns whether it has any.
pub fn kill_children() -> bool {
    let mut children = all_processes();
    children.retain(|other| other.parent == process::id());
    for child in &children {
        child.kill();
    }
    !children.is_empty()
}

/// Kills generation after generation.
/// After [`adopt_orphans`], each becomes this process's children.
fn kill_descendants() {
    while kill_children() && reap().is_some() {}
}

/// The group of this process, which gets a terminal's input and its Ctrl-C.
pub fn own_group() -> i32 {
    // SAFETY: this call takes nothing and cannot fail.
    unsafe { libc::getpgrp() }
}
