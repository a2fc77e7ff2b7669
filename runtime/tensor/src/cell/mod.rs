//! The runtime's side of a notebook or a REPL. It serves the kernel and the code that the kernel
//! generates around a cell, and is no interface for programs.
//!
//! All cells run on one thread, which owns their variables. Another listens to the kernel.

mod answers;
mod blame;
pub mod blocks;
mod channel;
mod gauge;
pub mod lines;
pub mod protocol;
pub mod show;
mod variables;

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering;
use std::sync::{OnceLock, mpsc};

use oomph_diagnosis::{Document, Rendered};

use crate::dispatch::{INTERRUPTED, check_interrupt};
use crate::error::{fail, located};
use crate::{Device, Error, context};
pub use blame::Witness;
pub(crate) use lines::site_in_cell;
pub use oomph_macros::splice;
use protocol::{Event, Failure, State};
pub(crate) use variables::show_variables;
pub use variables::{cloned, forget, holds, put, restore, take};

/// Deep models recurse, and untouched pages of a stack cost nothing.
const STACK_BYTES: usize = 256 << 20;

/// How a cell's statements end, which lets them use `?`.
type Outcome = Result<(), Box<dyn std::error::Error>>;

type Job = Box<dyn FnOnce() + Send>;

static JOBS: OnceLock<mpsc::Sender<Job>> = OnceLock::new();

thread_local! {
    static IS_CELL_THREAD: Cell<bool> = const { Cell::new(false) };
    static LAST_PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
    static LAST_REPORT: RefCell<String> = const { RefCell::new(String::new()) };
    static FAILURE: RefCell<Option<Failure>> = const { RefCell::new(None) };
}

/// Starts the threads of a cell process.
///
/// # Safety
///
/// `socket` has to be an open socket that nothing else owns.
#[expect(unsafe_code, reason = "the cell process finds this by name and hands over a descriptor")]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oomph_start_cells(socket: RawFd) {
    // SAFETY: the caller gives up the socket.
    let socket = unsafe { UnixStream::from_raw_fd(socket) };
    let (jobs, queue) = mpsc::channel::<Job>();
    _ = JOBS.set(jobs);
    std::panic::set_hook(Box::new(note_panic));
    let thread = std::thread::Builder::new().name("cell".into()).stack_size(STACK_BYTES);
    let work = move || {
        IS_CELL_THREAD.set(true);
        queue.into_iter().for_each(|job| job());
    };
    thread.spawn(work).expect("the cell thread starts");
    std::thread::spawn(gauge::watch);
    channel::open(socket, |command| {
        submit(move || finish(|| attempt(|| answers::answer(command).map_err(Into::into))));
    });
}

fn submit(job: impl FnOnce() + Send + 'static) {
    _ = JOBS.get().expect("the cell process has started").send(Box::new(job));
}

/// Runs a cell. `source` is the text of its whole library, and `stale` names the variables whose
/// types that library redefines.
pub fn run(source: &'static str, stale: &'static [&'static str], body: fn()) {
    lines::register(source);
    let (done, wait) = mpsc::channel::<()>();
    submit(move || {
        finish(|| {
            stale.iter().for_each(|name| forget(name));
            match channel::ask(Event::Starting) {
                Some(_) => {
                    gauge::set_running(true);
                    body();
                }
                None => record(Failure::interrupted()),
            }
        });
        drop(done);
    });
    _ = wait.recv();
}

/// Does some work for the kernel, and tells it how that went.
fn finish(work: impl FnOnce()) {
    INTERRUPTED.store(false, Ordering::Relaxed);
    let _no_line_yet = context::set(|context| &mut context.site, None);
    attempt(|| {
        work();
        Ok(())
    });
    gauge::set_running(false);
    INTERRUPTED.store(false, Ordering::Relaxed);
    attempt(|| {
        let report = blame::complete();
        FAILURE.with_borrow_mut(|failure| {
            if let Some((failure, report)) =
                failure.as_mut().filter(|it| it.kind == "OutOfMemory").zip(report)
            {
                failure.message = format!("{report}\n`:why` has the evidence.");
            }
        });
        Ok(())
    });
    let device = crate::catch(Device::current).ok();
    let state = State {
        variables: variables::names(),
        device: device.map(|device| (device.to_string(), device.allocator().to_string())),
    };
    channel::ask(Event::Finished(FAILURE.take(), state));
}

/// Runs a cell's statements, and keeps their failure for the kernel.
pub fn attempt(statements: impl FnOnce() -> Outcome) {
    let mut statements = Some(statements);
    attempt_once(&mut || statements.take().map_or(Ok(()), |statements| statements()));
}

/// What is generic is compiled again in every cell, and this is not.
fn attempt_once(statements: &mut dyn FnMut() -> Outcome) {
    match crate::error::attempt(statements) {
        Ok(Ok(())) => {}
        Ok(Err(error)) => record(match error.downcast_ref::<Error>() {
            Some(error) => failure_of(error),
            None => Failure::new("Error", error.to_string()),
        }),
        Err(payload) => record(failure_of_unwinding(&*payload)),
    }
}

fn record(failure: Failure) {
    FAILURE.with_borrow_mut(|first| _ = first.get_or_insert(failure));
}

fn failure_of(error: &Error) -> Failure {
    Failure::new(&format!("{:?}", error.kind()), error.to_string())
}

fn failure_of_unwinding(payload: &(dyn Any + Send)) -> Failure {
    match payload.downcast_ref::<Error>() {
        Some(error) => failure_of(error),
        None => {
            Failure::new("Panic", LAST_PANIC.take().unwrap_or_else(|| "The cell panicked.".into()))
        }
    }
}

/// Words a panic with its cell and line, where Rust would name a line of generated code.
fn note_panic(panic: &std::panic::PanicHookInfo<'_>) {
    let message =
        Document::default().verbatim(panic.payload_as_str().unwrap_or("A panic with no message."));
    let text = located(message, panic.location().and_then(context::site_of).as_ref()).to_text();
    if IS_CELL_THREAD.get() {
        LAST_PANIC.set(Some(text));
    } else {
        eprintln!("A thread panicked: {text}");
    }
}

/// Waits for every GPU at the end of a cell, so that an error shows in the cell that caused it.
pub fn settle() {
    for device in Device::all_shared() {
        match device.backend().synchronize() {
            // The next use of the device says so, and cells that do without it still work.
            Err(oomph_kernels::BackendError::Fatal(_)) if device.was_reported_lost() => {}
            outcome => device.unwrap("synchronize", outcome),
        }
    }
}

/// Checks a device's name without opening the device.
pub fn check_device_name(name: &str) -> Result<(), Error> {
    name.parse::<crate::device::Spec>().map(drop).map_err(Error::from)
}

pub(crate) fn has_front_end() -> bool {
    JOBS.get().is_some()
}

/// Sends a report to the front end. False where there is none.
pub(crate) fn display(report: &Rendered) -> bool {
    LAST_REPORT.set(report.json.clone());
    channel::ask(Event::Report(report.clone())).is_some()
}

/// Asks the user of the notebook or the REPL for a line of text.
#[track_caller]
pub fn input(prompt: &str) -> String {
    let answer = channel::ask(Event::Input(prompt.to_owned()));
    check_interrupt();
    match answer {
        Some(line) => line,
        None => fail!(InvalidInput, "input", "got no answer: nobody is there to type one"),
    }
}

/// What the last command or `display` would have printed with `--json`, for a cell to assert on.
#[track_caller]
pub fn last_report() -> serde_json::Value {
    match LAST_REPORT.with_borrow(|json| serde_json::from_str(json)) {
        Ok(report) => report,
        Err(_) => fail!(InvalidInput, "last_report", "found that no command has run yet"),
    }
}
