//! Reads a user's file within the limits, and tells what kind it is.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;

use crate::snapshot::Snapshot;

/// Far above any traceback, and most logs.
const MAX_TEXT: u64 = 64 << 20;
/// About ten million events with their stacks.
const MAX_SNAPSHOT: u64 = 2 << 30;
/// Enough to tell the kinds apart.
const HEAD: u64 = 64;

/// What a file holds.
pub enum Input {
    /// A log or a traceback.
    Text(String),
    /// A memory snapshot.
    Snapshot(Snapshot),
}

/// A file's name in a message.
pub fn name(path: &Path) -> String {
    if path == Path::new("-") { "standard input".into() } else { path.display().to_string() }
}

/// Reads a file, which may be compressed with gzip. `-` is standard input.
pub fn read(path: &Path) -> Result<Input> {
    let (mut source, mut size): (Box<dyn Read>, u64) = if path == Path::new("-") {
        (Box::new(std::io::stdin()), 0)
    } else {
        let file = std::fs::File::open(path)?;
        let size = file.metadata()?.len();
        (Box::new(file), size)
    };
    let mut bytes = head_of(&mut source)?;
    let mut trouble = "it cannot be read";
    if bytes.starts_with(b"\x1f\x8b") {
        source = Box::new(MultiGzDecoder::new(std::io::Cursor::new(bytes).chain(source)));
        (size, trouble) = (0, "its gzip data is truncated or damaged");
        bytes = head_of(&mut source).context(trouble)?;
    }
    refuse_other_kinds(&bytes)?;
    let is_pickle = bytes.starts_with(b"\x80");
    let (limit, too_large) = match is_pickle {
        true => (
            MAX_SNAPSHOT,
            "it is over 2 GiB. Record with a lower `max_entries`, or with `stacks=\"python\"`",
        ),
        false => (MAX_TEXT, "it is over 64 MiB. Its end will do, as in `tail -n 500`"),
    };
    ensure!(size <= limit, too_large);
    bytes.reserve(size as usize);
    source.take(limit + 1 - HEAD).read_to_end(&mut bytes).context(trouble)?;
    ensure!(bytes.len() as u64 <= limit, too_large);
    if is_pickle {
        return Ok(Input::Snapshot(Snapshot::from_pickle(&bytes)?));
    }
    // A byte order mark decides otherwise, as that of PowerShell's UTF-16 does.
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    ensure!(!text.trim().is_empty(), "it is empty");
    Ok(Input::Text(text.into_owned()))
}

/// Reads a file that has to be a snapshot.
pub fn snapshot(path: &Path) -> Result<Snapshot> {
    match read(path)? {
        Input::Snapshot(snapshot) => Ok(snapshot),
        Input::Text(_) => bail!(
            "it is not a pickle of protocol 2 or later. Save a snapshot with `torch.cuda.memory._dump_snapshot(path)`"
        ),
    }
}

fn head_of(source: &mut dyn Read) -> std::io::Result<Vec<u8>> {
    let mut head = Vec::new();
    source.take(HEAD).read_to_end(&mut head).map(|_| head)
}

fn refuse_other_kinds(head: &[u8]) -> Result<()> {
    let kinds: [(&[u8], &str); 10] = [
        (
            b"{\"segments\"",
            "it is a snapshot in JSON. Save the pickle of `torch.cuda.memory._dump_snapshot`",
        ),
        (b"(dp0\n", "it is a pickle of protocol 0. Save it with protocol 2 or later"),
        (b"}q\0(", "it is a pickle of protocol 1. Save it with protocol 2 or later"),
        (
            b"PK\x03\x04",
            "it is a zip archive, as `torch.save` writes. Unpack it if a snapshot is inside. For an exported model, use `oomph fit`",
        ),
        (
            b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19",
            "it is a checkpoint of `torch.save`, not a memory snapshot",
        ),
        (
            b"version https://git-lfs",
            "it is a Git LFS pointer. `git lfs pull` fetches the real file",
        ),
        (b"\x89PNG", "it is a picture. Paste the error's text instead"),
        (b"\xff\xd8\xff", "it is a picture. Paste the error's text instead"),
        (b"\xfd7zXZ", "it is compressed with xz. Unpack it first"),
        (b"\x28\xb5\x2f\xfd", "it is compressed with zstd. Unpack it first"),
    ];
    match kinds.into_iter().find(|kind| head.starts_with(kind.0)) {
        Some((_, kind)) => bail!(kind),
        None => Ok(()),
    }
}
