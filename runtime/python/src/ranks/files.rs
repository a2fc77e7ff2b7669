//! Finds each rank's evidence among the files that a user names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oomph_diagnosis::{LeftOut, Reason};

use crate::record::{END, RECORD};

/// As in `job/memory_snapshot/iteration_10/rank3.pickle`.
const MOST_LEVELS: usize = 4;
/// A folder with more than this is not a job's evidence.
const MOST_ENTRIES: usize = 1 << 18;
/// A larger number in a name is a time or a process, and no rank.
pub const MOST_RANKS: u64 = 1 << 17;
/// The first file that a real run's probe makes in its folder.
const LOCK: &str = "in-use";
const EXTENSIONS: [&str; 5] = ["pickle", "pkl", "pck", "json", "snapshot"];

/// The candidates for each rank's evidence, the latest first.
#[derive(Default)]
pub struct Found {
    pub by_rank: BTreeMap<u64, Vec<PathBuf>>,
    pub strays: Vec<LeftOut>,
}

/// Looks through files and folders.
pub fn find(paths: &[PathBuf]) -> Result<Found> {
    let mut entries = Vec::new();
    for path in paths {
        path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        collect(path, MOST_LEVELS, &mut entries)?;
    }
    entries.sort_by_cached_key(|path| (numbers_in(&path.to_string_lossy()), path.clone()));
    entries.dedup();

    // A file that the user has named may be called anything.
    let may_be_evidence =
        |path: &PathBuf| path.is_dir() || paths.contains(path) || has_extension(path);
    let says_rank = entries.iter().any(|path| may_be_evidence(path) && stated_rank(path).is_some());
    let rank_of = if says_rank { stated_rank } else { last_number };
    let mut found = Found::default();
    for path in entries.iter().rev() {
        match rank_of(path).filter(|&rank| rank < MOST_RANKS && may_be_evidence(path)) {
            Some(rank) => found.by_rank.entry(rank).or_default().push(path.clone()),
            None => found.strays.push(LeftOut { name: name_of(path), reason: Reason::Stray }),
        }
    }
    found.strays.reverse();
    Ok(found)
}

/// A path as a report shows it.
pub fn name_of(path: &Path) -> String {
    oomph_pytorch::printable(path.as_os_str().as_encoded_bytes())
}

/// Whether a folder has the evidence of a single process, and not that of a job's ranks.
pub fn is_of_one_process(folder: &Path) -> bool {
    is_probe_folder(folder) && folders_of_ranks(folder).is_empty()
}

/// Whether a probe has written into a folder, though perhaps not as far as its record.
fn is_probe_folder(folder: &Path) -> bool {
    [RECORD, END, LOCK].iter().any(|name| folder.join(name).exists())
}

fn folders_of_ranks(folder: &Path) -> Vec<PathBuf> {
    let inside = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    inside.filter(|path| path.is_dir() && rank_in_name(path).is_some()).collect()
}

/// Adds the files and the probe folders at or under a path. A pipe or a device would never end.
fn collect(path: &Path, levels: usize, entries: &mut Vec<PathBuf>) -> Result<()> {
    ensure!(entries.len() < MOST_ENTRIES, "there are too many files. Name only the ranks' own");
    if path.is_file() || is_of_one_process(path) {
        entries.push(path.to_owned());
    } else if is_probe_folder(path) {
        // The other files are those of the process that started the ranks.
        entries.extend(folders_of_ranks(path));
    } else if path.is_dir() && levels > 0 {
        let listing = match path.read_dir() {
            Err(_) if levels < MOST_LEVELS => return Ok(()),
            listing => listing.with_context(|| format!("cannot read {}", path.display()))?,
        };
        for entry in listing.flatten() {
            if !entry.file_name().as_encoded_bytes().starts_with(b".") {
                collect(&entry.path(), levels - 1, entries)?;
            }
        }
    }
    Ok(())
}

fn has_extension(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.split('.').skip(1).any(|part| EXTENSIONS.contains(&part))
}

/// The rank in a file's name, or else in its folder's.
fn stated_rank(path: &Path) -> Option<u64> {
    path.ancestors().take(2).find_map(rank_in_name)
}

/// The number after `rank`. A rank in the whole job goes before a local one.
fn rank_in_name(path: &Path) -> Option<u64> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let mentions = name.match_indices("rank").filter_map(|(start, word)| {
        let rest = name[start + word.len()..].trim_start_matches(is_separator);
        let digits = rest.split(|letter: char| !letter.is_ascii_digit()).next()?;
        let before = name[..start].trim_end_matches(is_separator);
        let is_local = before.ends_with("local") || before.ends_with("node");
        Some((is_local, digits.parse().ok()?))
    });
    mentions.min_by_key(|&(is_local, _)| is_local).map(|(_, rank)| rank)
}

fn is_separator(letter: char) -> bool {
    matches!(letter, '_' | '-' | '=' | '.' | ' ')
}

/// For a set such as `snapshot_3.pickle`, in which no name has the word.
fn last_number(path: &Path) -> Option<u64> {
    numbers_in(&path.file_name()?.to_string_lossy()).pop()
}

fn numbers_in(text: &str) -> Vec<u64> {
    let stretches = text.split(|letter: char| !letter.is_ascii_digit());
    stretches.filter_map(|digits| digits.parse().ok()).collect()
}
