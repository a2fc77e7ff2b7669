//! How a cell's statements end, and the failure that the kernel is told of.

use std::any::Any;
use std::panic::PanicHookInfo;
use std::sync::Mutex;

use oomph_diagnosis::{Document, OutOfMemory};

use super::protocol::Failure;
use super::variables;
use crate::error::{self, Error, ErrorKind, Handler, located};
use crate::front_end;
use crate::tensor::lock;

/// How a cell's statements end, which lets them use `?`.
pub(super) type Outcome = Result<(), Box<dyn std::error::Error>>;

/// The first failure of the running cell.
static FAILURE: Mutex<Option<Recorded>> = Mutex::new(None);
/// The text of the cell thread's last panic.
static LAST_PANIC: Mutex<Option<String>> = Mutex::new(None);

struct Recorded {
    failure: Failure,
    /// `None` unless the failure is one of the runtime's errors.
    kind: Option<ErrorKind>,
}

/// Runs a cell's statements, and keeps their failure for the kernel.
pub fn attempt(statements: impl FnOnce() -> Outcome) {
    let mut statements = Some(statements);
    attempt_once(&mut || statements.take().map_or(Ok(()), |statements| statements()));
}

/// Generic code is compiled again in every cell, and this is not.
fn attempt_once(statements: &mut dyn FnMut() -> Outcome) {
    match error::attempt(Handler::ReadsAll, statements) {
        Ok(Ok(())) => {}
        Ok(Err(returned)) => match returned.downcast_ref::<Error>() {
            Some(error) => record_error(error),
            None => record(Failure::new("Error", returned.to_string())),
        },
        Err(payload) => record_unwinding(&*payload),
    }
}

/// Whether a variable can be taken as a `T`. If not, it is dropped and the cell fails.
pub fn holds<T: 'static>(name: &str) -> bool {
    check_variable(name, std::any::TypeId::of::<T>())
}

fn check_variable(name: &str, wanted: std::any::TypeId) -> bool {
    if variables::has_type(name, wanted) {
        return true;
    }
    variables::forget(name);
    let message = format!(
        "The type of `{name}` comes from a dependency that has changed since. Make `{name}` again."
    );
    record(Failure::new("Error", message));
    false
}

/// Keeps a failure, unless the cell has had one already.
pub(super) fn record(failure: Failure) {
    lock(&FAILURE).get_or_insert(Recorded { failure, kind: None });
}

fn record_error(error: &Error) {
    let failure = Failure::new(&format!("{:?}", error.kind()), error.to_string());
    lock(&FAILURE).get_or_insert(Recorded { failure, kind: Some(error.kind()) });
}

fn record_unwinding(payload: &(dyn Any + Send)) {
    if let Some(error) = payload.downcast_ref::<Error>() {
        return record_error(error);
    }
    let message = lock(&LAST_PANIC).take().unwrap_or_else(|| "The cell panicked.".into());
    record(Failure::new("Panic", message));
}

/// If the cell ran out of memory, words that with a report that by now knows the holders.
pub(super) fn explain_with(report: &OutOfMemory) {
    let message = format!("{report}\n`:why` has the evidence.");
    if let Some(recorded) = &mut *lock(&FAILURE)
        && recorded.kind == Some(ErrorKind::OutOfMemory)
    {
        recorded.failure.message = message;
    }
}

pub(super) fn take_failure() -> Option<Failure> {
    lock(&FAILURE).take().map(|recorded| recorded.failure)
}

/// Words a panic with its cell and line, where Rust would name a line of generated code.
pub(super) fn note_panic(panic: &PanicHookInfo<'_>, cell_thread: std::thread::ThreadId) {
    let message = panic.payload_as_str().unwrap_or("A panic with no message.");
    let site = panic.location().and_then(front_end::site_of);
    let text = located(Document::default().verbatim(message), site.as_ref()).to_text();
    if std::thread::current().id() == cell_thread {
        *lock(&LAST_PANIC) = Some(text);
    } else {
        eprintln!("A thread panicked: {text}");
    }
}
