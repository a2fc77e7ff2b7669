//! evcxr, in a process of its own. There it has its own environment, its compilers can be stopped,
//! and a keeper cleans up after it however the kernel ends.
//!
//! ```text
//! kernel → keeper → evaluator → cell process
//!                             → stand-in → Cargo
//! ```
//!
//! All but Cargo are this same program. `client` runs in the kernel, `keeper` in the keeper, `server` in
//! the evaluator, `cell_process` in the cell process and `cache` in the stand-in.

mod cache;
mod cell_process;
mod client;
mod context;
mod environment;
mod keeper;
mod protocol;
mod server;

use std::process::ExitCode;

pub use client::Evaluator;
pub use protocol::{Answer, EvaluationError, EvcxrOutput, Question};

/// Acts as the cell process, the stand-in, the keeper or the evaluator, if this process was started as one.
pub fn serve_if_asked() -> Option<ExitCode> {
    if let Some(exit) = cell_process::serve_if_asked().or_else(cache::serve_if_asked) {
        return Some(exit);
    }
    let mut arguments = std::env::args_os().skip(1);
    let serve = match arguments.next()?.to_str()? {
        keeper::ROLE => keeper::serve,
        server::ROLE => server::serve,
        _ => return None,
    };
    let descriptors = arguments.next()?;
    if let Err(error) = serve(descriptors.to_str()?) {
        eprintln!("error: {error:#}");
        return Some(ExitCode::FAILURE);
    }
    Some(ExitCode::SUCCESS)
}
