//! The far ends of the channel, which each process inherits from the one before it.

use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Result, bail, ensure};

/// The line that the evaluator writes to the socket when evcxr has returned.
pub(super) const EVALUATED: &str = "evaluated";

/// The descriptors through which a cell process talks and prints.
pub struct ChannelEnds {
    pub socket: OwnedFd,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
}

impl ChannelEnds {
    /// Lets a program inherit the ends, which have to stay open for as long as the command is used.
    /// Returns the text with which that program calls [`Self::take_over`].
    pub fn hand_down(&self, command: &mut Command) -> String {
        let descriptors = [&self.socket, &self.stdout, &self.stderr].map(AsRawFd::as_raw_fd);
        let keep_open = move || {
            for descriptor in descriptors {
                // SAFETY: this only clears a flag of a descriptor that is open.
                unsafe { libc::fcntl(descriptor, libc::F_SETFD, 0) };
            }
            Ok(())
        };
        // SAFETY: `fcntl` may be called between `fork` and `exec`.
        unsafe { command.pre_exec(keep_open) };
        descriptors.map(|descriptor| descriptor.to_string()).join(" ")
    }

    /// Takes the inherited ends, and keeps them from the programs that this process starts.
    ///
    /// # Safety
    ///
    /// Nothing else in this process may own the descriptors.
    pub unsafe fn take_over(descriptors: &str) -> Result<Self> {
        let adopt = |number: &str| {
            let descriptor: RawFd = number.parse()?;
            // SAFETY: this only sets a flag, and fails if the descriptor is not open.
            let is_open = unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) } == 0;
            ensure!(is_open, "{descriptor} is not open");
            // SAFETY: it is open, and the caller vouches that it has no other owner.
            Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
        };
        let numbers: Vec<_> = descriptors.split(' ').collect();
        let [socket, stdout, stderr] = numbers[..] else {
            bail!("`{descriptors}` does not name three descriptors");
        };
        Ok(Self { socket: adopt(socket)?, stdout: adopt(stdout)?, stderr: adopt(stderr)? })
    }

    /// Tells the kernel that evcxr has returned. Sent this way, the news arrives after all that the
    /// cell process has sent or printed.
    pub fn announce_evaluated(&self) {
        if let Ok(socket) = self.socket.try_clone() {
            // A failure means that the kernel has gone.
            _ = UnixStream::from(socket).write_all(format!("\n{EVALUATED}\n").as_bytes());
        }
    }
}
