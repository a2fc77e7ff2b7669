//! What the processes of a run report, in files with a JSON object on each line.

use std::fs::File;
use std::io::Read;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

/// An event from `oomph.launch`, in any process.
#[derive(Deserialize, Clone, PartialEq)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum LaunchEvent {
    /// The launcher runs in the main process.
    Started,
    /// The program cannot be run at all.
    Refused { problem: String },
    /// Our own Python has failed.
    Fault { traceback: String },
    /// The program has ended, and the probe is to write its record. `failure` is its exception or `sys.exit`.
    Ended { failure: Option<String>, has_imported_torch: bool },
    /// A process other than the main one has opened the card.
    CardUsedElsewhere,
    /// Such a process has come to an optimizer's step, and has stopped the run.
    TrainsElsewhere,
    /// The program has failed for lack of what torchrun provides.
    NeedsRanks,
    /// torchrun is about to start these ranks. The `ordinary` one stands for all others.
    World { running: Vec<u64>, ordinary: u64 },
    /// A rank sees so many cards, and has this one as its default.
    HasCards { count: u64, default: u64 },
    /// A rank's process has ended without coming back to the launcher.
    Died { exit_code: i32 },
}

impl LaunchEvent {
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Ended { failure: Some(_), .. })
    }
}

/// An event with the rank that it is about, if any.
#[derive(Deserialize)]
pub(crate) struct RankEvent {
    pub rank: Option<u64>,
    #[serde(flatten)]
    pub event: LaunchEvent,
}

/// How far the probe has come.
#[derive(Deserialize, Debug, PartialEq)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Progress {
    /// A step of a loop has ended.
    Step {
        /// The kind of loop, such as `training`.
        #[serde(rename = "loop")]
        loop_name: String,
        /// Its number in that loop, from 1.
        step: u64,
        /// The bytes that were allocated then.
        allocated: u64,
    },
    /// The run is over, and the record is being written.
    Saving,
}

/// Follows a file of events, which need not exist yet.
pub struct EventLog<Event> {
    path: PathBuf,
    file: Option<File>,
    unfinished_line: Vec<u8>,
    event: PhantomData<Event>,
}

impl<Event: DeserializeOwned> EventLog<Event> {
    pub(crate) fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), file: None, unfinished_line: Vec::new(), event: PhantomData }
    }

    /// The events since the last call. A line that a killed process has garbled is skipped.
    pub fn read_new(&mut self) -> Vec<Event> {
        if self.file.is_none() {
            self.file = File::open(&self.path).ok();
        }
        let mut bytes = std::mem::take(&mut self.unfinished_line);
        if let Some(file) = &mut self.file {
            // What cannot be read now is tried again at the next call.
            _ = file.read_to_end(&mut bytes);
        }
        let mut lines = bytes.split(|&byte| byte == b'\n');
        self.unfinished_line = lines.next_back().unwrap_or_default().to_vec();
        lines.filter_map(|line| serde_json::from_slice(line).ok()).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn an_event_is_read_once_when_its_line_is_whole() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("progress.jsonl");
        let mut log = EventLog::<Progress>::new(&path);
        assert_eq!(log.read_new(), []);

        let mut file = File::create(&path).unwrap();
        file.write_all(b"garbled\n{\"event\": \"sav").unwrap();
        assert_eq!(log.read_new(), []);
        file.write_all(b"ing\"}\n").unwrap();
        assert_eq!(log.read_new(), [Progress::Saving]);
        assert_eq!(log.read_new(), []);
    }
}
