//! A program's report as one rank among several.

use crate::analysis::program::{Ending, ProgramEvidence};
use crate::analysis::ranks::rank::{Leak, Outcome, Rank};
use crate::words::program::ProgramReport;

/// SIGHUP, SIGINT and SIGTERM, with which a launcher or a user ends a job.
const REQUESTS_TO_END: [i32; 3] = [1, 2, 15];

impl ProgramReport {
    /// Sums up the report that was made of `evidence`.
    pub(crate) fn as_rank(&self, number: u64, evidence: &ProgramEvidence) -> Rank {
        let has_run_out = self.failure.as_ref().is_some_and(|failure| !failure.recovered);
        let real = evidence.real.as_ref();
        let signal = real.and_then(|real| real.signal);
        let outcome = match self.ending {
            _ if has_run_out => Outcome::OutOfMemory,
            Ending::OutOfMemory | Ending::OutOfHostMemory => Outcome::OutOfMemory,
            Ending::Signalled if signal.is_some_and(|it| REQUESTS_TO_END.contains(&it)) => {
                Outcome::Ended
            }
            Ending::Failed | Ending::Signalled => Outcome::Failed,
            Ending::Running => Outcome::Unfinished,
            Ending::Finished | Ending::Stopped => Outcome::Ran,
        };
        let failed_at = real.and_then(|real| match signal {
            Some(_) if self.error.is_none() && !has_run_out => real.ended_at,
            _ => real.failed_at.or(real.ended_at),
        });
        let leak = self.causes.first().map(|first| {
            let cause = first.facts();
            let is_on_host = cause.bytes_per_step == 0;
            Leak {
                holder: cause.holder.clone(),
                site: cause.kept_at.clone().or(cause.site.clone()),
                bytes_per_step: if is_on_host {
                    cause.host_bytes_per_step
                } else {
                    cause.bytes_per_step
                },
                is_on_host,
            }
        });
        Rank {
            fits: self.fits,
            verdict: self.verdict,
            outcome,
            error: self.error.clone().or(signal.map(|signal| format!("signal {signal}"))),
            failed_at,
            peak_host: real.map(|real| real.host_peak),
            steps: self.steps,
            leaking: self.leaking,
            leak,
            ..Rank::new(number, &evidence.runs, self.main_device, &self.alive)
        }
    }
}
