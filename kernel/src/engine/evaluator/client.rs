//! The kernel's handle on the evaluator.

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::keeper;
use super::protocol::{self, Answer, Job, Notice, Order, Question};
use crate::engine::channel::{ChannelEnds, Message};
use crate::engine::output::BuildStatus;
use crate::toolchain::BuildStage;

/// The way to hand work to evcxr. Dropping it ends all its processes and removes their folder.
pub struct Evaluator {
    socket: UnixStream,
    keeper: Child,
    /// Where the answers go, in the order of their jobs.
    askers: Sender<Sender<Answer>>,
    /// The answers to [`Order::FindCellProcess`].
    process_ids: Receiver<Option<u32>>,
    build: Arc<Mutex<Option<Build>>>,
}

/// The latest news of a build of the runtime. Only that is kept, since nobody looks at the build
/// until a cell waits for it.
struct Build {
    stage: BuildStage,
    began: Instant,
    last_news: Instant,
}

impl Evaluator {
    /// Starts in the background. It is ready after the [`Message::Evaluated`] of evcxr's own trial
    /// cell, unless [`Message::CannotStart`] comes instead.
    pub fn start(ends: ChannelEnds, messages: SyncSender<Message>) -> io::Result<Self> {
        let (socket, their_socket) = UnixStream::pair()?;
        let notices = protocol::receive(socket.try_clone()?);
        let mut command = Command::new(std::env::current_exe()?);
        let descriptors = ends.hand_down(&mut command);
        // What kills the kernel's group has to spare the keeper.
        command.args([keeper::ROLE, &descriptors]).process_group(0);
        let keeper = command.stdin(OwnedFd::from(their_socket)).spawn()?;

        let (askers, waiting_askers) = mpsc::channel();
        let (found_ids, process_ids) = mpsc::channel();
        let build = Arc::default();
        let recipients =
            Recipients { messages, askers: waiting_askers, found_ids, build: Arc::clone(&build) };
        std::thread::spawn(move || {
            for notice in notices {
                recipients.deliver(notice);
            }
        });
        Ok(Self { socket, keeper, askers, process_ids, build })
    }

    /// Evaluates code or a command of evcxr's. [`Message::Evaluated`] follows the answer.
    pub fn evaluate(&self, code: String) -> Receiver<Answer> {
        self.submit(Job::Evaluate(code))
    }

    /// Asks rust-analyzer something.
    pub fn analyse(&self, question: Question) -> Receiver<Answer> {
        self.submit(Job::Analyse(question))
    }

    /// If the evaluator has ended, the returned receiver finds that out.
    fn submit(&self, job: Job) -> Receiver<Answer> {
        let (asker, answer) = mpsc::channel();
        _ = self.askers.send(asker);
        protocol::send(&self.socket, &Order::Job(job));
        answer
    }

    /// How far the build of the runtime is, if this start needs one.
    pub fn build_status(&self) -> Option<BuildStatus> {
        let build = self.build.lock().ok()?;
        let Build { stage, began, last_news } = build.as_ref()?;
        let until = if *stage == BuildStage::Finished { *last_news } else { Instant::now() };
        let elapsed = Duration::from_secs(until.duration_since(*began).as_secs());
        Some(BuildStatus { stage: stage.clone(), elapsed })
    }

    /// The id of the cell process while it lives.
    pub fn cell_process(&self) -> Option<u32> {
        protocol::send(&self.socket, &Order::FindCellProcess);
        self.process_ids.recv().ok().flatten()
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
        self.process_ids.recv().is_err()
    }
}

impl Drop for Evaluator {
    fn drop(&mut self) {
        // The evaluator ends when the kernel hangs up, and the keeper once it has cleaned up.
        _ = self.socket.shutdown(Shutdown::Write);
        _ = self.keeper.wait();
    }
}

/// Where each kind of notice goes.
struct Recipients {
    messages: SyncSender<Message>,
    askers: Receiver<Sender<Answer>>,
    found_ids: Sender<Option<u32>>,
    build: Arc<Mutex<Option<Build>>>,
}

impl Recipients {
    /// A recipient may have stopped waiting, so a failure to send means nothing.
    fn deliver(&self, notice: Notice) {
        match notice {
            Notice::Building(stage) => self.note_build(stage),
            Notice::CannotStart(problem) => _ = self.messages.send(Message::CannotStart(problem)),
            Notice::CellProcess(id) => _ = self.found_ids.send(id),
            Notice::Answer(answer) => {
                if let Ok(asker) = self.askers.recv() {
                    _ = asker.send(answer);
                }
            }
        }
    }

    fn note_build(&self, stage: BuildStage) {
        let Ok(mut build) = self.build.lock() else { return };
        let now = Instant::now();
        let began = build.as_ref().map_or(now, |earlier| earlier.began);
        *build = Some(Build { stage, began, last_news: now });
    }
}
