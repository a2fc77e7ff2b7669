//! Why a run has left no record.

use std::ffi::CStr;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use crate::events::LaunchEvent;

const ONLY_ONE_PROCESS: &str = "oomph watches only the process that it starts. Give it the \
    training script itself, without torchrun, accelerate launch, a notebook's `!python` or \
    torch.multiprocessing.spawn. `--ranks N` simulates a job of several processes";
const NEEDS_RANKS: &str = "the program expects to be started by torchrun. Add `--ranks N` before \
    its name, with the number of processes";

/// The message for a fault of our own Python or of the command line, if there was one.
pub fn fault(events: &[LaunchEvent]) -> Option<String> {
    events.iter().find_map(|event| match event {
        LaunchEvent::Fault { traceback } => Some(format!(
            "oomph itself has failed, and not the program. Please report this:\n\n{}",
            traceback.trim_end()
        )),
        LaunchEvent::NeedsRanks => Some(NEEDS_RANKS.into()),
        _ => None,
    })
}

/// Says how a run has ended that has no record.
pub fn without_record(events: &[LaunchEvent], status: ExitStatus) -> String {
    if !events.contains(&LaunchEvent::Started) {
        return format!("Python {} before it came to the program", how_it_ended(status));
    }
    if events.contains(&LaunchEvent::TrainsElsewhere) {
        return format!("the program trains in another process. {ONLY_ONE_PROCESS}");
    }
    let own_end = events.iter().find_map(told_by_launcher).unwrap_or_else(|| sudden_end(status));
    if events.contains(&LaunchEvent::CardUsedElsewhere) {
        return format!("{own_end}. Another process did use the card, but {ONLY_ONE_PROCESS}");
    }
    own_end
}

fn told_by_launcher(event: &LaunchEvent) -> Option<String> {
    match event {
        LaunchEvent::Refused { problem } => Some(problem.clone()),
        LaunchEvent::Ended { failure, has_imported_torch } => {
            let milestone = if *has_imported_torch { "used the card" } else { "imported torch" };
            Some(match failure {
                Some(failure) => format!("the program failed with {failure} before it {milestone}"),
                None => format!("the program never {milestone}, so there is nothing to report"),
            })
        }
        _ => None,
    }
}

/// The process has ended without coming back to the launcher.
pub fn sudden_end(status: ExitStatus) -> String {
    let likely_cause = match status.signal() {
        None => " `os._exit` and `os.exec` skip the end of Python, where oomph looks at memory",
        Some(libc::SIGKILL) => " The system does that when the host runs out of memory",
        Some(libc::SIGSEGV | libc::SIGBUS | libc::SIGABRT | libc::SIGILL | libc::SIGFPE) => {
            " Native code has crashed, perhaps because the card is simulated. \
             PYTHONFAULTHANDLER=1 shows the line"
        }
        Some(_) => "",
    };
    format!("the program {}, so there is no report.{likely_cause}", how_it_ended(status))
}

fn how_it_ended(status: ExitStatus) -> String {
    let Some(signal) = status.signal() else {
        return format!("left with exit code {}", status.code().unwrap_or_default());
    };
    // SAFETY: `strsignal` returns a string for any number, which is copied before the next call.
    let name = unsafe { CStr::from_ptr(libc::strsignal(signal)) }.to_string_lossy();
    format!("was ended by signal {signal} ({name})")
}
