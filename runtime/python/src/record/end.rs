//! How a real process has ended, as seen from outside. One that is killed cannot say so itself.

use std::fs;
use std::io;
use std::path::Path;

use oomph_diagnosis::Ending;
use serde::{Deserialize, Serialize};

pub(crate) const END: &str = "end.json";
/// What PyTorch raises in the main process once the system has killed a loader's worker.
const WORKER_WAS_KILLED: &str = "is killed by signal: Killed";

/// The end of a watched process.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct ProcessEnd {
    /// When it was noticed, in seconds since 1970.
    pub time: f64,
    /// Its exit code, where that is known.
    pub code: Option<i32>,
    /// The signal that has ended it.
    pub signal: Option<i32>,
    /// Whether the system had just killed some process for lack of RAM.
    pub lacked_ram: bool,
}

impl ProcessEnd {
    /// Adds this to the evidence in a probe's folder.
    pub fn save_in(&self, folder: &Path) -> io::Result<()> {
        fs::write(folder.join(END), serde_json::to_vec(self)?)
    }

    pub(super) fn read_from(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.join(END)).ok()?).ok()
    }

    /// How the run has ended, given what its last record says.
    pub(super) fn ending(&self, recorded: Ending, error: Option<&str>) -> Ending {
        let was_killed = self.signal == Some(libc::SIGKILL)
            || error.is_some_and(|error| error.contains(WORKER_WAS_KILLED));
        match (recorded, self.code) {
            (Ending::Running | Ending::Failed, _) if was_killed && self.lacked_ram => {
                Ending::OutOfHostMemory
            }
            (Ending::Failed, _) if self.signal == Some(libc::SIGINT) => Ending::Signalled,
            (Ending::Running, Some(0)) => Ending::Finished,
            (Ending::Running | Ending::Finished, Some(1..)) => Ending::Failed,
            (Ending::Running, _) => Ending::Signalled,
            (recorded, _) => recorded,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kill_is_blamed_on_ram_only_if_the_system_has_counted_one() {
        let killed = ProcessEnd { signal: Some(libc::SIGKILL), ..ProcessEnd::default() };
        assert_eq!(killed.ending(Ending::Running, None), Ending::Signalled);
        let for_ram = ProcessEnd { lacked_ram: true, ..killed };
        assert_eq!(for_ram.ending(Ending::Running, None), Ending::OutOfHostMemory);

        let failed = ProcessEnd { code: Some(1), lacked_ram: true, ..ProcessEnd::default() };
        let of_worker = "RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.";
        assert_eq!(failed.ending(Ending::Failed, Some(of_worker)), Ending::OutOfHostMemory);
        assert_eq!(failed.ending(Ending::Failed, Some("ValueError")), Ending::Failed);
    }
}
