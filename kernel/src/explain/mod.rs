//! `oomph explain` and `:explain FILE`.

mod figures;
mod pasted;

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oomph_memory::report::{Explanation, Rendered, Report};

use crate::files::{Answer, Misuse};

/// Far above any traceback, and most logs.
const MAX_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// The text; - is standard input
    file: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments, card: Option<&str>) -> Result<Answer> {
    ensure!(
        card.is_none(),
        Misuse("`explain` reads the card from the message, so it takes no `--card`".into())
    );
    Ok(Answer { report: file(&arguments.file)?, wants_json: arguments.json, is_success: true })
}

/// Explains the messages in a file. `-` is standard input.
fn file(path: &Path) -> Result<Rendered> {
    let is_piped = path == Path::new("-");
    let explain = || {
        let source: Box<dyn Read> = if is_piped {
            Box::new(std::io::stdin())
        } else {
            Box::new(std::fs::File::open(path)?)
        };
        let mut bytes = Vec::new();
        source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(
            !bytes.starts_with(b"\x80"),
            "it is a pickle, not text. `oomph replay` reads a snapshot"
        );
        ensure!(
            bytes.len() as u64 <= MAX_BYTES,
            "it is over 64 MiB. Its end will do, as in `tail -n 500`"
        );
        // A byte order mark decides otherwise, as that of PowerShell's UTF-16 does.
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        ensure!(!text.trim().is_empty(), "it is empty");
        let explanation = Explanation::new(figures::messages(&text));
        Ok(explanation.context("there is no out-of-memory error in it")?.render())
    };
    explain().with_context(|| match is_piped {
        true => "cannot explain standard input".to_owned(),
        false => format!("cannot explain {}", path.display()),
    })
}
