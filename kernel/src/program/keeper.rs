//! The keeper of a Python program.

use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Context, Result};
use oomph_python::{Prepared, Scratch};

use super::protocol::{Notice, Order};
use crate::engine::ChannelEnds;
use crate::processes;
use crate::processes::keeper::Keeper;
use crate::processes::messages::{receive, send};
use crate::processes::work_folder::WorkFolder;

/// The program's first argument in this role.
pub const ROLE: &str = "--as-python-keeper";

/// A socket's path has at most 107 bytes, and `multiprocessing` adds 32 to `TMPDIR`.
const LONGEST_TEMPORARY_FOLDER: usize = 107 - 32;
const SHORT_FOLDER: &str = "/tmp";
const PAUSE_BETWEEN_KILLS: Duration = Duration::from_millis(20);

/// Acts as a program's keeper, if this process was started as one.
pub fn serve_if_asked() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next()? != ROLE {
        return None;
    }
    // SAFETY: oomph left these open for this process, which has not used them.
    let ends = unsafe { ChannelEnds::take_over(arguments.next()?.to_str()?) }.ok()?;
    let client = UnixStream::from(ends.socket.try_clone().ok()?);
    if let Err(error) = keep(ends, &client) {
        send(&client, &Notice::CannotStart(format!("{error:#}")));
    }
    Some(ExitCode::SUCCESS)
}

fn keep(ends: ChannelEnds, client: &UnixStream) -> Result<()> {
    let orders = follow(client.try_clone()?);
    let Order { simulation, group } = orders.recv()?;
    let keeper = Keeper::begin()?;
    let scratch = Scratch::at(keeper.folder());

    let Prepared { mut command, guard } = simulation.prepare(&scratch)?;
    // The program may call `oomph.assert_no_leak`, which has to ask this version.
    command.env("OOMPH_PROGRAM", std::env::current_exe()?);
    let _link = shorten_temporary_folder(&scratch, &mut command);
    command.stdout(ends.stdout).stderr(ends.stderr).process_group(group.unwrap_or(0));
    let python = keeper.start(command).context("cannot start Python")?;
    send(client, &Notice::Started { scratch: keeper.folder().into() });

    let status = keeper.outlive(python);
    drop(guard);
    let wait_status = status.context("the program's exit code is lost")?.into_raw();
    send(client, &Notice::Ended { wait_status });
    // oomph reads the record, and then hangs up.
    _ = orders.recv();
    Ok(())
}

/// Passes the orders on. After the client has hung up, it kills each child that this process has.
fn follow(client: UnixStream) -> Receiver<Order> {
    let (sender, orders) = mpsc::channel();
    std::thread::spawn(move || {
        for order in receive(client) {
            _ = sender.send(order);
        }
        drop(sender);
        // The program may not have been started yet.
        loop {
            processes::kill_children();
            std::thread::sleep(PAUSE_BETWEEN_KILLS);
        }
    });
    orders
}

/// Where the program's `TMPDIR` is too long for the sockets of loader workers, gives it a link with
/// a short path instead. Returns the link's folder.
fn shorten_temporary_folder(scratch: &Scratch, command: &mut Command) -> Option<WorkFolder> {
    let target = scratch.temporary_folder();
    if target.as_os_str().len() <= LONGEST_TEMPORARY_FOLDER {
        return None;
    }
    // Without the link, all programs still run that make no socket.
    let folder = WorkFolder::create_in(Path::new(SHORT_FOLDER)).ok()?;
    let link = folder.path().join("tmp");
    std::os::unix::fs::symlink(target, &link).ok()?;
    command.env("TMPDIR", link);
    Some(folder)
}
