//! Reads a user's file within the limits, and tells what kind it is.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;
use oomph_memory::opcode;
use oomph_memory::units::{GIB, MIB};

use crate::snapshot::Snapshot;

/// So many bytes from the start of a file are enough to tell its kind.
const HEAD_BYTES: u64 = 64;
const GZIP_SIGNATURE: &[u8] = b"\x1f\x8b";
/// The path that stands for standard input.
const STANDARD_INPUT: &str = "-";

/// The most bytes of one kind of file, and what to tell a user who has more.
struct Limit {
    bytes: u64,
    refusal: &'static str,
}

/// Far above any traceback, and most logs.
const TEXT_LIMIT: Limit =
    Limit { bytes: 64 * MIB, refusal: "it is over 64 MiB. Its end will do, as in `tail -n 500`" };

/// About ten million events with their stacks.
const SNAPSHOT_LIMIT: Limit = Limit {
    bytes: 2 * GIB,
    refusal: "it is over 2 GiB. Record with a lower `max_entries`, or with `stacks=\"python\"`",
};

/// The first bytes of files that users bring by mistake, each with what to tell them.
const OTHER_KINDS: [(&[u8], &str); 10] = [
    (
        b"{\"segments\"",
        "it is a snapshot in JSON. Save the pickle of `torch.cuda.memory._dump_snapshot`",
    ),
    (b"(dp0\n", "it is a pickle of protocol 0. Save it with protocol 2 or later"),
    (b"}q\0(", "it is a pickle of protocol 1. Save it with protocol 2 or later"),
    (
        b"PK\x03\x04",
        "it is a zip archive, as `torch.save` writes. Unpack it if a snapshot is inside. For an \
         exported model, use `oomph fit`",
    ),
    (
        b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19",
        "it is a checkpoint of `torch.save`, not a memory snapshot",
    ),
    (b"version https://git-lfs", "it is a Git LFS pointer. `git lfs pull` fetches the real file"),
    (b"\x89PNG", "it is a picture. Paste the error's text instead"),
    (b"\xff\xd8\xff", "it is a picture. Paste the error's text instead"),
    (b"\xfd7zXZ", "it is compressed with xz. Unpack it first"),
    (b"\x28\xb5\x2f\xfd", "it is compressed with zstd. Unpack it first"),
];

/// What a file holds.
pub enum Input {
    /// A log or a traceback.
    Text(String),
    /// A memory snapshot.
    Snapshot(Snapshot),
}

/// A file's name in a message.
pub fn name(path: &Path) -> String {
    if path == STANDARD_INPUT { "standard input".into() } else { path.display().to_string() }
}

/// Reads a file, which may be compressed with gzip. `-` is standard input.
pub fn read(path: &Path) -> Result<Input> {
    let source = Source::open(path)?;
    for (signature, refusal) in OTHER_KINDS {
        ensure!(!source.head.starts_with(signature), refusal);
    }
    if source.head.first() == Some(&opcode::PROTO) {
        let bytes = source.read_whole(SNAPSHOT_LIMIT)?;
        return Ok(Input::Snapshot(Snapshot::from_pickle(&bytes)?));
    }

    let bytes = source.read_whole(TEXT_LIMIT)?;
    // A byte order mark overrides UTF-8, as that of PowerShell's UTF-16 does.
    let (text, _encoding, _had_errors) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!text.trim().is_empty(), "it is empty");
    Ok(Input::Text(text.into_owned()))
}

/// Reads a file that has to be a snapshot.
pub fn snapshot(path: &Path) -> Result<Snapshot> {
    match read(path)? {
        Input::Snapshot(snapshot) => Ok(snapshot),
        Input::Text(_) => bail!(
            "it is not a pickle of protocol 2 or later. Save a snapshot with \
             `torch.cuda.memory._dump_snapshot(path)`"
        ),
    }
}

/// The content of a file, unpacked if need be, of which the first bytes have been read.
struct Source {
    head: Vec<u8>,
    rest: Box<dyn Read>,
    /// The size of the whole content, where that is known before it is read.
    size: Option<u64>,
    /// What an error in reading means.
    trouble: &'static str,
}

impl Source {
    fn open(path: &Path) -> Result<Self> {
        let mut size = None;
        let mut file: Box<dyn Read> = if path == STANDARD_INPUT {
            Box::new(io::stdin())
        } else {
            let file = File::open(path)?;
            size = Some(file.metadata()?.len());
            Box::new(file)
        };
        let head = read_head(&mut file)?;
        if !head.starts_with(GZIP_SIGNATURE) {
            return Ok(Self { head, rest: file, size, trouble: "it cannot be read" });
        }

        let trouble = "its gzip data is truncated or damaged";
        let mut unpacked = MultiGzDecoder::new(Cursor::new(head).chain(file));
        let head = read_head(&mut unpacked).context(trouble)?;
        Ok(Self { head, rest: Box::new(unpacked), size: None, trouble })
    }

    fn read_whole(self, limit: Limit) -> Result<Vec<u8>> {
        let mut bytes = self.head;
        if let Some(size) = self.size {
            ensure!(size <= limit.bytes, limit.refusal);
            bytes.reserve(size as usize);
        }
        // One byte past the limit shows that there is too much.
        let mut rest = self.rest.take(limit.bytes + 1 - HEAD_BYTES);
        rest.read_to_end(&mut bytes).context(self.trouble)?;
        ensure!(bytes.len() as u64 <= limit.bytes, limit.refusal);
        Ok(bytes)
    }
}

fn read_head(source: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    source.take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(head)
}
