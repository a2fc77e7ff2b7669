//! The Jupyter kernel. No other module knows the messaging protocol.

mod backlog;
mod client;
mod content;
mod control;
mod history;
mod install;
mod outlet;
mod shell;
mod sockets;
mod wire;

use std::path::Path;

use anyhow::{Context, Result, anyhow};
pub use content::{OutputKind, OutputMessage};
pub use install::{Scope, install, installed_program};
use jupyter_protocol::ConnectionInfo;
use shell::Shell;
use sockets::Sockets;

use crate::engine::{self, Engine, Interrupter, Settings};

/// Serves the client that wrote this connection file, until it asks for a shutdown or is gone.
pub fn serve(connection_file: &Path, settings: Settings) -> Result<()> {
    let connection = read_connection(connection_file).with_context(|| {
        format!("cannot read the connection file {}", connection_file.display())
    })?;
    let interrupter = Interrupter::on_signal()?;
    let sockets = Sockets::bind(&connection, interrupter.clone())?;
    let serve = move || {
        let engine = Engine::start(settings, interrupter.clone());
        Shell::new(engine, sockets, interrupter).serve();
    };
    engine::thread().spawn(serve)?.join().map_err(|_| anyhow!("the kernel has panicked"))
}

fn read_connection(path: &Path) -> Result<ConnectionInfo> {
    Ok(serde_json::from_slice(&std::fs::read(path)?)?)
}
