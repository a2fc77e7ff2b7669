//! Where a growth leads, in words.

use oomph_memory::units::{GIB, counted, format_size, grouped};

use crate::analysis::program::LoopOver;
use crate::analysis::program::outlook::Rise;
use crate::words::lines::place;
use crate::words::program::cause::{one_step, step_noun};

/// An estimate is given to this many digits.
const SIGNIFICANT_DIGITS: u32 = 2;
/// Any training has this many steps. Beyond them, the report says that it assumes a long run.
const STEPS_OF_ANY_RUN: u64 = 10_000;
/// What a leak on the host comes to is worth a sentence from this size on.
const NOTABLE_ON_HOST: u64 = GIB;

impl Rise {
    /// Such as "in about 810 steps".
    pub(super) fn when_full(&self) -> String {
        if let Some(join) = &self.extent.overflows_at_join {
            return format!("when {} joins the results of a whole pass", place(Some(join)));
        }
        match self.over {
            LoopOver::Tokens => format!("after about {}", self.room_in_steps()),
            _ => format!("in about {}{}", self.room_in_steps(), self.of_loop()),
        }
    }

    /// Such as "in step 49", for a run that has ended in this loop.
    pub(super) fn when_it_failed(&self) -> String {
        format!("in {} {}{}", step_noun(self.over), grouped(self.steps + 1), self.of_loop())
    }

    fn room_in_steps(&self) -> String {
        counted(rounded(self.extent.full_in_step.unwrap_or(0)), step_noun(self.over))
    }

    /// Steps are those of training, unless the loop is named.
    fn of_loop(&self) -> String {
        if self.over == LoopOver::Batches && !self.trains {
            format!(" of the loop at {}", place(self.loop_site.as_ref()))
        } else {
            String::new()
        }
    }

    fn holder(&self) -> String {
        match (&self.causes[0].holder, self.over) {
            (_, LoopOver::Tokens) => {
                format!("The cache of `generate` at {}", place(self.loop_site.as_ref()))
            }
            (Some(holder), _) => format!("`{holder}`"),
            (None, _) => "Memory".into(),
        }
    }

    /// Says what grows, where that is no leak.
    pub(super) fn sentence(&self) -> String {
        let pace = match self.bytes_per_step {
            0 => format!("{} of host memory", format_size(self.causes[0].host_bytes_per_step)),
            bytes => format_size(bytes),
        };
        format!("{} grows by {pace} {}.", self.holder(), one_step(self.over))
    }

    /// Says why a growth is no leak.
    pub(super) fn reassurance(&self) -> String {
        let mut text = self.sentence();
        if let Some(site) = &self.extent.bounded_at {
            text += &format!(" The code seems to bound it at {}.", place(Some(site)));
            if self.extent.full_in_step.is_some() {
                text += &format!(" The card has room for about {} of it.", self.room_in_steps());
            }
        } else if let Some(end) = self.extent.ends_after {
            text += &format!(
                " Its {} add {} to what was measured, which still fits.",
                counted(end, step_noun(self.over)),
                format_size(self.bytes_to_come())
            );
        }
        text
    }

    /// The same for a real run, in which the growth has taken place.
    pub(super) fn reassurance_of_real_run(&self) -> String {
        let reason = match &self.extent.bounded_at {
            Some(site) => format!("the code seems to bound it at {}", place(Some(site))),
            None if self.extent.has_fixed_bound => "it has a bound".into(),
            None if self.extent.is_let_go => "it is let go after each pass".into(),
            None => format!("it came to only {}", format_size(self.bytes_so_far())),
        };
        format!("{} That is no leak, since {reason}.", self.sentence())
    }

    /// What a leak comes to in the whole run, or what its estimate assumes.
    pub(super) fn proviso(&self) -> Option<String> {
        let Some(end) = self.extent.ends_after else {
            let is_far = self.steps_until_full().is_some_and(|steps| steps > STEPS_OF_ANY_RUN);
            let assumption = "That assumes that the run goes on so long, and that nothing bounds the holder later.";
            return (self.extent.overflows && is_far).then(|| assumption.into());
        };
        let steps = counted(end, step_noun(self.over));
        let on_host = end.saturating_mul(self.causes[0].host_bytes_per_step);
        if self.bytes_per_step == 0 {
            let size = format_size(on_host);
            let sentence =
                format!("If it goes on for all {steps} of the run, that is {size} of RAM.");
            return (on_host >= NOTABLE_ON_HOST).then_some(sentence);
        }
        let room = self.room_in_steps();
        let sentence = format!(
            "The card would be full in about {room}, but the growth ends after at most {steps}."
        );
        (!self.extent.overflows && self.extent.full_in_step.is_some()).then_some(sentence)
    }
}

/// An estimate without the digits that it cannot vouch for.
fn rounded(estimate: u64) -> u64 {
    let digits = estimate.max(1).ilog10() + 1;
    let unit = 10u64.pow(digits.saturating_sub(SIGNIFICANT_DIGITS));
    (estimate + unit / 2) / unit * unit
}
