//! Judges the steps of a leak check so far, or asks for more.

use std::time::Duration;

use anyhow::{Context, Result};
use oomph_diagnosis::{LeakWatch, Report, Store};
use oomph_memory::Site;
use serde::{Deserialize, Serialize};

use super::Reply;
use super::present::Present;

const INCOMPLETE: &str = "the record of the leak check is incomplete";

/// A leak check whose latest step ends a third.
#[derive(Deserialize)]
pub(super) struct Check {
    progress: Progress,
    /// Whether the user has left the number of steps to the check.
    is_open_ended: bool,
    /// How long it has taken.
    seconds: f64,
    /// The file and the line at which the step's code starts.
    step: Option<(String, u32)>,
}

/// How far a check goes. Python hands it back with the next question.
#[derive(Serialize, Deserialize)]
pub(super) struct Progress {
    steps: usize,
    has_seemed_to_leak: bool,
}

impl Check {
    pub fn judge(&self, present: &Present) -> Result<Reply> {
        let Progress { steps, has_seemed_to_leak } = self.progress;
        let pass = present.evidence.passes.iter().rfind(|pass| pass.readings.len() == steps);
        let pass = pass.context(INCOMPLETE)?;
        let last_look = pass.looks.last().context(INCOMPLETE)?;

        let mut watch = LeakWatch::new(steps, pass.start_time, pass.before, true);
        if has_seemed_to_leak {
            watch = watch.after_a_leak();
        }
        let mut looks = pass.looks.iter().cloned();
        let mut next_look = || looks.next().expect("each third has its look");
        let reports =
            pass.readings.iter().map(|reading| watch.after_step(reading.clone(), &mut next_look));
        let mut report = reports.flatten().next().context(INCOMPLETE)?;

        let elapsed = Duration::try_from_secs_f64(self.seconds)?;
        let goes_on = self.is_open_ended
            && watch.is_worth_extending(&report, elapsed)
            && watch.has_room_to_extend(&report, last_look.room);
        if goes_on {
            return Ok(Reply::GoOn(Progress {
                steps: steps * LeakWatch::EXTENSION,
                has_seemed_to_leak: has_seemed_to_leak
                    || (report.leaking && !watch.is_at_its_shortest()),
            }));
        }
        report.note_holders(&last_look.holdings.clone().of_a_notebook(), &[]);
        report.note_stores(&self.nearest_first(&present.evidence.stores));
        Ok(Reply::Answer(report.render()))
    }

    /// Many cells or tests can fill a `losses`, and among equals the step's own line has to win.
    fn nearest_first(&self, stores: &[Store]) -> Vec<Store> {
        let lines_into_step = |store: &Store| match (&store.site, &self.step) {
            (Site::Frame { path, line, .. }, Some((file, first))) if **path == **file => {
                line.checked_sub(*first)
            }
            _ => None,
        };
        let mut stores = stores.to_vec();
        stores.sort_by_key(|store| lines_into_step(store).unwrap_or(u32::MAX));
        stores
    }
}
