//! The evaluator's process: one thread works through the jobs, and another listens to the kernel.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::sync::{Arc, Mutex, OnceLock, mpsc};

use anyhow::{Result, ensure};

use super::context::Context;
use super::processes;
use super::protocol::{self, Answer, Job, Notice, Order, send};
use crate::cell_process;
use crate::engine::channel::announce_evaluated;

/// The program's first argument in this role.
pub const ROLE: &str = "--as-evaluator";
/// rust-analyzer recurses deeply.
const STACK_BYTES: usize = 64 << 20;

/// The handle stays valid when evcxr replaces the process.
static CELL_PROCESS: OnceLock<Arc<Mutex<Child>>> = OnceLock::new();

/// Returns when the kernel hangs up, even in the middle of a job. The keeper does the rest.
pub fn serve(descriptors: &str) -> Result<()> {
    // SAFETY: the kernel left these open for this process, which has not used them.
    let ends = unsafe { cell_process::take_over(descriptors) }?;
    let (socket, nothing) = (protocol::socket_to_kernel()?, File::open("/dev/null")?);
    // SAFETY: both are open. Cargo and shell commands must not read the kernel's orders.
    ensure!(unsafe { libc::dup2(nothing.as_raw_fd(), 0) } == 0, "cannot close the input");
    let ((jobs, queue), to_kernel) = (mpsc::channel(), socket.try_clone()?);
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        // The kernel would wait for good if the process outlived a panic here.
        _ = std::panic::catch_unwind(|| work(&ends, &to_kernel, queue));
        _ = to_kernel.shutdown(std::net::Shutdown::Read);
    })?;
    for order in protocol::receive(socket.try_clone()?) {
        match order {
            Order::Job(job) => _ = jobs.send(job),
            Order::FindCellProcess => send(&socket, &Notice::CellProcess(living_cell_process())),
            Order::KillCellProcess => {
                living_cell_process().into_iter().for_each(processes::kill_group)
            }
            Order::KillTools => processes::kill_rest_of_group(),
        }
    }
    Ok(())
}

fn cell_process_id() -> Option<u32> {
    Some(CELL_PROCESS.get()?.lock().ok()?.id())
}

fn living_cell_process() -> Option<u32> {
    let mut process = CELL_PROCESS.get()?.lock().ok()?;
    matches!(process.try_wait(), Ok(None)).then(|| process.id())
}

fn work(ends: &[OwnedFd; 3], socket: &UnixStream, jobs: mpsc::Receiver<Job>) {
    let progress = |package: &str| send(socket, &Notice::Building(package.to_owned()));
    let mut context = match Context::new(ends, &progress) {
        Ok(context) => context,
        Err(error) => return send(socket, &Notice::CannotStart(format!("{error:#}"))),
    };
    _ = CELL_PROCESS.set(context.cell_process());
    announce_evaluated(&ends[0]);
    for job in jobs {
        let (before, is_evaluation) = (cell_process_id(), matches!(job, Job::Evaluate(_)));
        let answer = match job {
            Job::Evaluate(code) => Answer::Evaluation(context.evaluate(&code)),
            Job::Analyse(question) => context.analyse(question).unwrap_or(Answer::Unknown),
        };
        if let Some(ended) = before.filter(|_| cell_process_id() != before) {
            // Nothing refers to the programs that it started any more.
            processes::kill_group(ended);
        }
        send(socket, &Notice::Answer(answer));
        if is_evaluation {
            announce_evaluated(&ends[0]);
        }
    }
}
