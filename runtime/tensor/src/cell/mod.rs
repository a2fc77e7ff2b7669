//! The runtime's side of a notebook or a REPL. It serves the kernel and the code that the kernel
//! generates around a cell, and is no interface for programs.
//!
//! All cells run on one thread, which owns their variables. Another listens to the kernel.

mod answers;
mod blame;
pub mod blocks;
mod budgets;
mod channel;
pub mod closures;
mod gauge;
pub mod lines;
mod outcome;
pub mod protocol;
pub mod show;
mod variables;

use std::ffi::{CStr, OsStr, c_char};
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::panic::Location;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, OnceLock, mpsc};

pub use blame::{Moving, Witness, note_mutable};
use oomph_diagnosis::Rendered;
use oomph_kernels::BackendError;
pub use oomph_macros::splice;
use oomph_memory::Site;
pub use outcome::{attempt, begin, caught, holds};
use protocol::{Command, CurrentDevice, Event, Failure, State};
pub use variables::{cloned, forget, put, restore, take};

use crate::context;
use crate::device::{Device, Spec};
use crate::dispatch::{INTERRUPTED, check_interrupt};
use crate::error::{Error, catch, fail};
use crate::front_end::{self, FrontEnd};
use crate::tensor::lock;
use crate::tracer::Tracer;

/// Deep models recurse, and untouched pages of a stack cost nothing.
const STACK_BYTES: usize = 256 << 20;

/// Some work for the cell thread.
type Task = Box<dyn FnOnce() + Send>;

static TASKS: OnceLock<mpsc::Sender<Task>> = OnceLock::new();
/// The last report that was displayed, as JSON.
static LAST_REPORT: Mutex<String> = Mutex::new(String::new());

/// The kernel, as the rest of the runtime knows it.
struct Kernel;

impl FrontEnd for Kernel {
    fn site_of(&self, location: &Location<'_>) -> Option<Site> {
        match lines::source_of(location) {
            Some(source) => lines::site_in_source(source, location.line()),
            None => Some(front_end::site_in_file(location)),
        }
    }

    fn show_variables(&self, tracer: &mut Tracer) {
        variables::show_all(tracer);
    }

    fn display(&self, report: &Rendered) -> bool {
        lock(&LAST_REPORT).clone_from(&report.json);
        channel::ask(Event::Report(report.clone())).is_some()
    }
}

/// Starts the threads of a cell process. `source_file` has the text of each library while it starts.
///
/// # Safety
///
/// `socket` has to be an open socket that nothing else owns, and `source_file` a C string.
#[expect(unsafe_code, reason = "the cell process finds this by name and hands over a descriptor")]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oomph_start_cells(socket: RawFd, source_file: *const c_char) {
    // SAFETY: the caller gives up the socket.
    let socket = unsafe { UnixStream::from_raw_fd(socket) };
    // SAFETY: the caller vouches for the string, which is copied at once.
    let source_file = unsafe { CStr::from_ptr(source_file) };
    lines::read_sources_from(OsStr::from_bytes(source_file.to_bytes()).into());
    front_end::attach(&Kernel);

    let (tasks, queue) = mpsc::channel::<Task>();
    TASKS.get_or_init(|| tasks);
    let builder = std::thread::Builder::new().name("cell".into()).stack_size(STACK_BYTES);
    let work = move || queue.into_iter().for_each(|task| task());
    let cell_thread = builder.spawn(work).expect("the cell thread starts").thread().id();

    std::panic::set_hook(Box::new(move |panic| outcome::note_panic(panic, cell_thread)));
    std::thread::spawn(gauge::watch);
    channel::open(socket, run_command);
}

fn submit(task: impl FnOnce() + Send + 'static) {
    // Sending fails only once the cell thread is gone, and the process with it.
    _ = TASKS.get().expect("the cell process has started").send(Box::new(task));
}

fn run_command(command: Command) {
    submit(move || serve(|| attempt(|| Ok(answers::answer(command)?))));
}

/// Runs a cell. `stale` names the variables whose types its library redefines.
#[track_caller]
pub fn run(stale: &'static [&'static str], body: fn()) {
    lines::register(Location::caller());
    let (done, wait) = mpsc::channel::<()>();
    submit(move || {
        serve(|| {
            for name in stale {
                forget(name);
            }
            if channel::ask(Event::Starting).is_none() {
                return outcome::record(Failure::interrupted());
            }
            gauge::start();
            body();
        });
        drop(done);
    });
    // Nothing is ever sent, so this returns when the task drops its end.
    _ = wait.recv();
}

/// Does some work for the kernel, and tells it how that went.
fn serve(work: impl FnOnce()) {
    INTERRUPTED.store(false, Ordering::Relaxed);
    let _no_line_yet = context::set(|context| &mut context.site, None);
    attempt(|| {
        let _budgets = budgets::enforce();
        work();
        Ok(())
    });
    gauge::stop();
    INTERRUPTED.store(false, Ordering::Relaxed);

    // Looking for holders runs the user's `Holds`, which can panic.
    attempt(|| {
        if let Some(report) = blame::complete() {
            outcome::explain_with(&report);
        }
        Ok(())
    });

    let device = catch(Device::current).ok().map(|device| CurrentDevice {
        name: device.to_string(),
        allocator_options: device.allocator().to_string(),
    });
    let state = State { variables: variables::names(), device, progress: outcome::take_progress() };
    channel::ask(Event::Finished { failure: outcome::take_failure(), state });
}

/// Waits for every GPU at the end of a cell, so that an error shows in the cell that caused it.
pub fn settle() {
    for device in Device::all_shared() {
        match device.backend().synchronize() {
            // The next use of the device says so, and cells that do without it still work.
            Err(BackendError::Fatal(_)) if device.was_reported_lost() => {}
            outcome => device.unwrap("synchronize", outcome),
        }
    }
}

/// Checks a device's name without opening the device.
pub fn check_device_name(name: &str) -> Result<(), Error> {
    name.parse::<Spec>().map(drop).map_err(Error::from)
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
    let parsed = serde_json::from_str(&lock(&LAST_REPORT));
    match parsed {
        Ok(report) => report,
        Err(_) => fail!(InvalidInput, "last_report", "found that no command has run yet"),
    }
}
