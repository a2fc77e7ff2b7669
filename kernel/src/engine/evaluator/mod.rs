//! evcxr, in a process of its own. There it has its own environment, its compilers can be stopped,
//! and a keeper cleans up after it however the kernel ends.
//!
//! ```text
//! kernel → keeper → evaluator → cell process
//!                             → Cargo
//! ```

mod context;
mod environment;
mod keeper;
mod processes;
mod protocol;
mod server;
mod work_folder;

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};

pub use protocol::{Answer, Evaluation, Question, Shown, Trouble};
use protocol::{Job, Notice, Order};

use super::{Message, Output};
use crate::cell_process;

/// Acts as the keeper or the evaluator, if this process was started as one.
pub fn serve_if_asked() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    let serve = match arguments.next()?.to_str()? {
        keeper::ROLE => keeper::serve,
        server::ROLE => server::serve,
        _ => return None,
    };
    let Err(error) = serve(arguments.next()?.to_str()?) else { return Some(ExitCode::SUCCESS) };
    eprintln!("error: {error:#}");
    Some(ExitCode::FAILURE)
}

/// The way to hand work to evcxr. Dropping it ends all its processes and removes their folder.
pub struct Evaluator {
    socket: UnixStream,
    keeper: Child,
    /// Where the answers go, in the order of their jobs.
    waiting: Sender<Sender<Answer>>,
    cell_processes: Receiver<Option<u32>>,
}

impl Evaluator {
    /// Starts in the background. It is ready after the [`Message::Evaluated`] of evcxr's own trial
    /// cell, unless [`Message::CannotStart`] comes instead.
    pub fn start(ends: [OwnedFd; 3], messages: SyncSender<Message>) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = Command::new(std::env::current_exe()?);
        let descriptors = cell_process::hand_down(&mut command, &ends);
        // What kills the kernel's group has to spare the keeper.
        command.args([keeper::ROLE, &descriptors]).process_group(0);
        let notices = protocol::receive(socket.try_clone()?);
        let keeper = command.stdin(OwnedFd::from(theirs)).spawn()?;
        let (waiting, askers) = mpsc::channel::<Sender<Answer>>();
        let (found, cell_processes) = mpsc::channel();
        std::thread::spawn(move || {
            for notice in notices {
                match notice {
                    // Nobody looks at the progress until a cell waits.
                    Notice::Building(package) => {
                        _ = messages.try_send(Message::Output(Output::Building(package)))
                    }
                    Notice::CannotStart(problem) => {
                        _ = messages.send(Message::CannotStart(problem))
                    }
                    Notice::Answer(answer) => _ = askers.recv().map(|asker| asker.send(answer)),
                    Notice::CellProcess(id) => _ = found.send(id),
                }
            }
        });
        Ok(Self { socket, keeper, waiting, cell_processes })
    }

    fn submit(&self, job: Job) -> Receiver<Answer> {
        let (asker, answer) = mpsc::channel();
        _ = self.waiting.send(asker);
        protocol::send(&self.socket, &Order::Job(job));
        answer
    }

    /// Evaluates code or a command of evcxr's. [`Message::Evaluated`] follows the answer.
    pub fn evaluate(&self, code: String) -> Receiver<Answer> {
        self.submit(Job::Evaluate(code))
    }

    /// Asks rust-analyzer something.
    pub fn analyse(&self, question: Question) -> Receiver<Answer> {
        self.submit(Job::Analyse(question))
    }

    /// The id of the cell process while it lives.
    pub fn cell_process(&self) -> Option<u32> {
        protocol::send(&self.socket, &Order::FindCellProcess);
        self.cell_processes.recv().ok().flatten()
    }

    /// Kills the cell process, and the programs that it has started.
    pub fn kill_cell_process(&self) {
        protocol::send(&self.socket, &Order::KillCellProcess);
    }

    /// Kills the compilers and shell commands that are running. The cell process goes on.
    pub fn kill_tools(&self) {
        protocol::send(&self.socket, &Order::KillTools);
    }

    /// Whether the evaluator has died, which only a signal or a fault of evcxr's can cause.
    pub fn has_ended(&self) -> bool {
        protocol::send(&self.socket, &Order::FindCellProcess);
        self.cell_processes.recv().is_err()
    }
}

impl Drop for Evaluator {
    fn drop(&mut self) {
        _ = self.socket.shutdown(Shutdown::Write);
        _ = self.keeper.wait();
    }
}
