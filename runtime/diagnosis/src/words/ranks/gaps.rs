//! The ranks and the files that an answer does not go by.

use oomph_memory::units::counted;

use crate::analysis::ranks::{Reason, World};
use crate::render::document::Document;
use crate::words::ranks::numbers::{named, subject};

/// So many files are named for each reason.
const NAMED: usize = 4;

impl World {
    /// Adds what is missing or damaged, since the cause may be in just that rank.
    pub(super) fn add_gaps(&self, mut document: Document) -> Document {
        let missing = self.missing();
        if !missing.is_empty() {
            document = document.paragraph(format!(
                "{} nothing here. A rank that is killed cannot save a snapshot, so look at its log too.",
                subject(&missing, "has left", "have left")
            ));
        }
        let unreadable: Vec<(&str, u64, &str)> = (self.left_out.iter())
            .filter_map(|left_out| match &left_out.reason {
                Reason::Unreadable { rank, problem } => Some((&*left_out.name, *rank, &**problem)),
                _ => None,
            })
            .collect();
        let (shown, rest) = unreadable.split_at(unreadable.len().min(NAMED));
        for (name, _, problem) in shown {
            let problem = problem.trim_end_matches('.');
            document = document.paragraph(format!("`{name}` is left out: {problem}."));
        }
        if !rest.is_empty() {
            let ranks: Vec<u64> = rest.iter().map(|&(_, rank, _)| rank).collect();
            document = document.paragraph(format!("More is left out, of {}.", named(&ranks)));
        }
        document
    }

    /// Adds what was passed over or taken for granted.
    pub(super) fn add_limits(&self, document: Document) -> Document {
        let mut sentences = Vec::new();
        if let Some(ordinary) = self.ranks.iter().find_map(|rank| rank.like) {
            let observed: Vec<u64> = self.observed().map(|rank| rank.rank).collect();
            sentences.push(format!(
                "Of the {} ranks, only {} ran in the simulation, and the others are taken to be like rank {ordinary}. `OOMPH_SIMULATED_RANKS=all` simulates each.",
                self.size,
                named(&observed)
            ));
            if self.may_have_failed_for_stand_ins() {
                sentences.push("The program's error may come from that.".into());
            }
        }
        if self.is_simulated && self.size > 1 {
            sentences.push("NCCL's own buffers are not counted, so leave a margin.".into());
        }
        sentences.extend(self.files_with(&Reason::Stray, "as no snapshot with a rank in its name"));
        sentences.extend(self.files_with(&Reason::Superseded, "for a later one of the same rank"));
        if sentences.is_empty() { document } else { document.paragraph(sentences.join(" ")) }
    }

    fn files_with(&self, reason: &Reason, why: &str) -> Option<String> {
        let files = self.left_out.iter().filter(|left_out| left_out.reason == *reason);
        let names: Vec<&str> = files.map(|left_out| &*left_out.name).collect();
        let shown = names[..names.len().min(NAMED)].join("`, `");
        let more = if names.len() > NAMED { " and more" } else { "" };
        let count = counted(names.len() as u64, "file");
        (!names.is_empty()).then(|| format!("oomph passed over {count} {why}: `{shown}`{more}."))
    }
}
