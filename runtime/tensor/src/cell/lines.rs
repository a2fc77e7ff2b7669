//! From lines of generated code back to lines of cells.
//!
//! The kernel puts a marker before each piece of a cell that it copies. Each library has its own text,
//! since a function from an earlier cell moves around from one library to the next. The text is no
//! part of the library, which can thus serve a cell under any number.

use std::panic::Location;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use oomph_memory::Site;

use crate::tensor::lock;

/// The name that the compiler gives the one file of each cell's library.
const GENERATED_FILE: &str = "src/lib.rs";

/// The comments around generated code within a line of a cell.
const INSERTION_START: &str = "/*oomph+*/";
const INSERTION_END: &str = "/*oomph-*/";

static SOURCE_FILE: OnceLock<PathBuf> = OnceLock::new();
static LIBRARIES: Mutex<Vec<Library>> = Mutex::new(Vec::new());

/// The compiled form of a cell.
struct Library {
    /// Where it is loaded.
    address: usize,
    source: &'static str,
}

/// The lines of a cell that follow a [`marker`].
pub struct CopiedLines {
    cell: u32,
    first_line: u32,
    count: u32,
}

/// Says that the next `count` lines are those of `cell` from `line` on.
pub fn marker(cell: u32, line: usize, count: usize) -> String {
    format!("/*oomph cell {cell} {line} {count}*/")
}

/// Generated code that can stand within a copied line, and that no report shows.
pub fn insertion(code: &str) -> String {
    format!("{INSERTION_START}{code}{INSERTION_END}")
}

fn without_insertions(mut line: &str) -> String {
    let mut own = String::new();
    while let Some((before, rest)) = line.split_once(INSERTION_START)
        && let Some((_, after)) = rest.split_once(INSERTION_END)
    {
        own += before;
        line = after;
    }
    own + line
}

/// Reads the [`marker`] at the end of a line, if there is one.
pub fn parse_marker(text: &str) -> Option<CopiedLines> {
    let (_, figures) = text.trim_end().strip_suffix("*/")?.rsplit_once("/*oomph cell ")?;
    let figures: Option<Vec<u32>> = figures.split(' ').map(|figure| figure.parse().ok()).collect();
    let [cell, first_line, count] = figures?.try_into().ok()?;
    Some(CopiedLines { cell, first_line, count })
}

/// The cell's line that a line of `source` was copied from, or `None` for a generated line.
pub fn site_in_source(source: &str, number: u32) -> Option<Site> {
    let lines: Vec<_> = source.lines().take(number as usize).collect();
    let (code, before) = lines.split_last()?;
    for (lines_between, text) in (0..).zip(before.iter().rev()) {
        let Some(CopiedLines { cell, first_line, count }) = parse_marker(text) else { continue };
        if lines_between >= count {
            return None;
        }
        return Some(Site::Cell {
            cell,
            line: first_line + lines_between,
            code: without_insertions(code).trim().into(),
        });
    }
    None
}

/// Names the file that has the text of each library while that library starts.
pub(super) fn read_sources_from(file: PathBuf) {
    SOURCE_FILE.get_or_init(|| file);
}

/// Remembers the text of the library that is starting at this location. No library is ever unloaded.
pub(super) fn register(start: &Location<'_>) {
    if let Some(address) = library_of(start.file())
        && let Some(file) = SOURCE_FILE.get()
        && let Ok(source) = std::fs::read_to_string(file)
    {
        lock(&LIBRARIES).push(Library { address, source: source.leak() });
    }
}

/// The text of the cell's library that a location is in, if it is in one.
pub(super) fn source_of(location: &Location<'_>) -> Option<&'static str> {
    if location.file() != GENERATED_FILE {
        return None;
    }
    let address = library_of(location.file())?;
    let libraries = lock(&LIBRARIES);
    libraries.iter().find(|library| library.address == address).map(|library| library.source)
}

/// Where the library that holds a constant is loaded.
#[expect(unsafe_code, reason = "only the dynamic loader knows")]
fn library_of(constant: &str) -> Option<usize> {
    let mut info = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` takes any address, and has filled `info` when it does not return 0.
    unsafe {
        if libc::dladdr(constant.as_ptr().cast(), info.as_mut_ptr()) == 0 {
            return None;
        }
        Some(info.assume_init().dli_fbase.addr())
    }
}
