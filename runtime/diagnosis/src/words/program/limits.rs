//! What a simulated run did not see, guessed or held back, in words.

use oomph_memory::units::{counted, grouped};

use crate::analysis::program::unseen::Unseen;
use crate::analysis::program::{Ending, Guess, GuessKind, LoopOver};
use crate::render::document::{Document, Table};
use crate::words::lines::{place, reminder};
use crate::words::program::ProgramReport;

/// A sentence names this many files, requests or calls.
const NAMED: usize = 4;

impl ProgramReport {
    pub(crate) fn add_limits(&self, mut document: Document) -> Document {
        let mut sentences = vec![match &self.real {
            Some(real) => self.real_length(real),
            None => format!(
                "This was a simulation{} with PyTorch {}. Any losses that it printed mean nothing.",
                self.length(),
                self.torch
            ),
        }];
        let is_short = |gap: &Unseen| {
            matches!(gap, Unseen::RestOfPass { .. } | Unseen::RestOfProgram | Unseen::Evaluation)
        };
        let (cuts, others): (Vec<&Unseen>, Vec<&Unseen>) =
            self.unseen.iter().partition(|gap| is_short(gap));
        sentences.extend(cuts.iter().copied().map(gap_sentence));
        if !cuts.is_empty() {
            sentences.push(match self.ending {
                Ending::Failed => {
                    "The program's error may come from that. `--steps all` leaves nothing out."
                        .into()
                }
                _ => "`--steps N` or `--steps all` goes further.".into(),
            });
        }
        sentences.extend(others.into_iter().map(gap_sentence));
        if !self.unmodelled_calls.is_empty() {
            sentences.push(format!(
                "oomph does not model these calls to NVIDIA's libraries, so any memory that they need is not counted: `{}`.",
                self.unmodelled_calls.join("`, `")
            ));
        }
        sentences.extend(held_back("These files were left as they are", &self.held_back_files));
        sentences.extend(held_back("These requests were not sent", &self.held_back_requests));
        document = document.paragraph(sentences.join(" "));

        if !self.guesses.is_empty() {
            document = document
                .paragraph(
                    "On these lines a made-up value decided something, so a real run can differ:",
                )
                .table(guesses_table(&self.guesses));
        }
        document
    }

    fn length(&self) -> String {
        match self.steps {
            0 => String::new(),
            steps => format!(" of {}", counted(steps, "step")),
        }
    }
}

fn gap_sentence(gap: &Unseen) -> String {
    match gap {
        Unseen::RestOfPass { site, over, steps, whole_steps } => {
            let of_whole = whole_steps.map(|whole| format!(" of its {}", grouped(whole)));
            let seen = format!("{}{}", grouped(*steps), of_whole.unwrap_or_default());
            let line = place(site.as_ref());
            match over {
                LoopOver::Tokens => format!("The text at {line} ended after {seen} tokens."),
                _ => {
                    format!("The loop at {line} ran {seen} steps, and a later batch may be larger.")
                }
            }
        }
        Unseen::RestOfProgram => "The program was stopped before its end.".into(),
        Unseen::Fault { traceback } => format!(
            "A part of oomph failed with `{}`, so something may be missing. `--json` has the traceback.",
            traceback.lines().last().unwrap_or_default()
        ),
        Unseen::Workers => "The RAM of the loader's workers was not watched.".into(),
        Unseen::HubKernels => {
            "transformers ran without its hub's kernels, as with `USE_HUB_KERNELS=0`.".into()
        }
        Unseen::Evaluation => "No evaluation had run by then.".into(),
        Unseen::Growth => "No loop ran a model for three steps, so a leak would not show.".into(),
        Unseen::CudnnWorkspace { is_tuned: false } => {
            "cuDNN's workspace is not counted, so leave a margin.".into()
        }
        Unseen::CudnnWorkspace { is_tuned: true } => {
            "cuDNN's workspace is not counted, and with `cudnn.benchmark` it can take gigabytes."
                .into()
        }
    }
}

fn held_back(opening: &str, names: &[String]) -> Option<String> {
    if names.is_empty() {
        return None;
    }
    let (named, others) = names.split_at(names.len().min(NAMED));
    let more =
        if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    Some(format!("{opening}: `{}`{more}.", named.join("`, `")))
}

fn guesses_table(guesses: &[Guess]) -> Table {
    let mut table = Table::new(&["line", "guessed", "code"]);
    for guess in guesses {
        let mut guessed = match guess.kind {
            GuessKind::Shape => format!("the shape from {}", guess.operation),
            GuessKind::Branch => "a branch".into(),
        };
        if let Some(library) = &guess.library {
            guessed += &format!(" in {library}");
        }
        table.row([place(guess.site.as_ref()), guessed, reminder(guess.site.as_ref())]);
    }
    table
}
