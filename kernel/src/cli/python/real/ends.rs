//! Notes how each watched process has ended, since one that is killed cannot.

use std::collections::HashSet;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant, SystemTime};

use oomph_python::{ProcessEnd, Saved, Scratch};

/// How often new processes and the system's kills are looked for.
const INTERVAL: Duration = Duration::from_millis(500);
/// A kill for lack of RAM explains an end that comes within this time, as a worker's does its parent's.
const REACH_OF_A_KILL: Duration = Duration::from_secs(30);
/// The place of the exit status in `/proc/PID/stat`, counted from the state.
const FIELD_OF_STATUS: usize = 49;

/// Follows the processes of a run.
pub struct Ends<'a> {
    scratch: &'a Scratch,
    main_process: u32,
    watched: Vec<Saved>,
    ended: HashSet<u32>,
    looked_at: Instant,
    kills: Option<u64>,
    killed_at: Option<Instant>,
}

impl<'a> Ends<'a> {
    pub fn new(scratch: &'a Scratch, main_process: u32) -> Self {
        Self {
            scratch,
            main_process,
            watched: Vec::new(),
            ended: HashSet::new(),
            looked_at: Instant::now(),
            kills: kills_for_lack_of_ram(),
            killed_at: None,
        }
    }

    /// Notes the ranks that have ended since the last call.
    pub fn note_new(&mut self) {
        if self.looked_at.elapsed() >= INTERVAL {
            self.look();
        }
        for saved in self.watched.clone() {
            if saved.process == self.main_process || self.ended.contains(&saved.process) {
                continue;
            }
            if let State::Ended(status) = state_of(saved.process) {
                self.note(&saved, status);
            }
        }
    }

    /// Notes the end of the main process, and of the ranks that have ended with it.
    pub fn note_last(&mut self, status: ExitStatus) {
        self.look();
        self.note_new();
        let main = self.watched.iter().find(|saved| saved.process == self.main_process).cloned();
        // A launcher's folder has passed to one of its ranks.
        let is_its_own = |main: &Saved| {
            self.watched.iter().all(|other| other == main || other.folder != main.folder)
        };
        if let Some(main) = main.filter(is_its_own) {
            self.note(&main, Some(status));
        }
    }

    fn look(&mut self) {
        self.looked_at = Instant::now();
        self.watched = Saved::all_in(self.scratch);
        let kills = kills_for_lack_of_ram();
        if std::mem::replace(&mut self.kills, kills) != kills {
            self.killed_at = Some(self.looked_at);
        }
    }

    fn note(&mut self, saved: &Saved, status: Option<ExitStatus>) {
        self.look();
        self.ended.insert(saved.process);
        let end = ProcessEnd {
            time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64(),
            code: status.and_then(|status| status.code()),
            signal: status.and_then(|status| status.signal()),
            lacked_ram: self.killed_at.is_some_and(|time| time.elapsed() < REACH_OF_A_KILL),
        };
        // Without it, the report only says less.
        _ = end.save_in(&saved.folder);
    }
}

/// Whether a program was ended from outside, and not by the user at its keyboard.
pub fn was_killed(status: ExitStatus) -> bool {
    status.signal().is_some_and(|signal| signal != libc::SIGINT)
}

enum State {
    Running,
    /// The status shows only until the process's parent has taken it.
    Ended(Option<ExitStatus>),
}

fn state_of(process: u32) -> State {
    let Ok(bytes) = fs::read(format!("/proc/{process}/stat")) else { return State::Ended(None) };
    let text = String::from_utf8_lossy(&bytes);
    // The program's name comes first, in brackets, and can hold anything.
    let fields: Vec<&str> =
        text.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
    if fields.first() != Some(&"Z") {
        return State::Running;
    }
    let status = fields.get(FIELD_OF_STATUS).and_then(|status| status.parse().ok());
    State::Ended(status.map(ExitStatus::from_raw))
}

/// How many processes the system has killed for the limit of the machine or of a control group.
fn kills_for_lack_of_ram() -> Option<u64> {
    let counters = fs::read_to_string("/proc/vmstat").ok()?;
    counters.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}
