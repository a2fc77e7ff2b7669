//! The report that one rank would get by itself.

use oomph_memory::InvalidInput;

use crate::analysis::ranks::rank::{Leak, Outcome};
use crate::analysis::ranks::{Rank, RankEvidence};
use crate::analysis::recorded::RecordedRun;
use crate::render::document::Document;
use crate::words::program::ProgramReport;
use crate::words::recorded::Recorded;
use crate::words::report::Report;

#[derive(Debug, Clone, serde::Serialize)]
#[serde(untagged)]
pub(super) enum OwnReport {
    Program(Box<ProgramReport>),
    Snapshot(Recorded),
}

impl OwnReport {
    pub fn new(evidence: &RankEvidence) -> Result<Self, InvalidInput> {
        Ok(match evidence {
            RankEvidence::Program(program) => Self::Program(ProgramReport::new(program).into()),
            RankEvidence::Snapshot(runs) => Self::Snapshot(Recorded::new(runs)?),
        })
    }

    pub fn document(&self) -> Document {
        match self {
            Self::Program(report) => report.document(),
            // Its other cards are the comparison's business.
            Self::Snapshot(report) => report.main().document(),
        }
    }
}

impl Rank {
    /// Diagnoses the rank with this number, and keeps only what a comparison needs.
    pub fn of(number: u64, evidence: &RankEvidence) -> Result<Self, InvalidInput> {
        match evidence {
            RankEvidence::Program(program) => {
                Ok(ProgramReport::new(program).as_rank(number, program))
            }
            RankEvidence::Snapshot(runs) => Self::of_snapshot(number, runs),
        }
    }

    fn of_snapshot(number: u64, runs: &[RecordedRun]) -> Result<Self, InvalidInput> {
        let report = Recorded::new(runs)?;
        let main = report.main();
        let has_recovered = main.failure.as_ref().is_some_and(|failure| failure.recovered);
        let verdict = report.verdict.filter(|_| !has_recovered);
        let growth = main.growth.as_ref().filter(|it| it.is_serious(main.alive.total_bytes()));
        let leak = growth.map(|growth| Leak {
            holder: None,
            site: growth.lines.first().and_then(|line| line.site.clone()),
            bytes_per_step: growth.bytes_per_step,
            is_on_host: false,
        });
        Ok(Self {
            fits: Some(verdict.is_none()),
            verdict,
            outcome: if verdict.is_some() { Outcome::OutOfMemory } else { Outcome::Ran },
            steps: main.steps,
            leaking: leak.is_some(),
            leak,
            ..Self::new(number, runs, main.device, &main.alive)
        })
    }
}
