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

use crate::engine::{self, Engine, Interrupter};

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
    engine::thread().spawn(serve)?.join().map_err(|_| anyhow!("the kernel has panicked"))
}
