//! The Jupyter kernel. No other module knows the messaging protocol.

mod backlog;
mod content;
mod install;
mod shell;
mod sockets;
mod wire;

use std::path::Path;

use anyhow::{Context, Result, anyhow};
pub use content::{error_content, output_content};
pub use install::{InstallPlace, install, installed_program};

use crate::engine::{Engine, Interrupter};

/// The parser recurses as deeply as a cell nests, and untouched pages of a stack cost nothing.
const STACK_BYTES: usize = 512 << 20;

/// Serves the client that wrote this connection file, until it asks for a shutdown or is gone.
pub fn serve(connection_file: &Path, device: Option<String>) -> Result<()> {
    let cannot_read = || format!("cannot read the connection file {}", connection_file.display());
    let connection =
        serde_json::from_slice(&std::fs::read(connection_file).with_context(cannot_read)?)
            .with_context(cannot_read)?;
    let interrupter = Interrupter::on_signal()?;
    let sockets = sockets::Sockets::bind(&connection, interrupter.clone())?;
    let serve = move || {
        shell::Shell::new(Engine::start(device, interrupter.clone()), sockets, interrupter).serve();
    };
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(serve)?;
    thread.join().map_err(|_| anyhow!("the kernel has panicked"))
}
