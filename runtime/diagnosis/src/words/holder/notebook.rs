//! Holders in IPython: those that the notebook keeps by itself, and the line that frees any holder.
//!
//! The names of the notebook's own holders come from `oomph/ipython/keepsakes.py`.

use oomph_memory::units::{MIB, format_size};

use super::Holder;

/// All copies of the last error and its traceback.
const LAST_TRACEBACK: &str = "sys.last_traceback";
/// The values of all cells.
const OUTPUTS: &str = "Out";
/// The start of the name of a cycle that awaits Python's collector.
const GARBAGE: &str = "<uncollected";
/// The notebook's own holders get a sentence from this size on.
const NOTABLE_BYTES: u64 = MIB;

/// The ways in which a notebook keeps memory that no variable of the user's shows.
#[derive(Clone, Copy)]
enum Trap {
    Traceback,
    Outputs,
    /// `_`, `__`, `___` or `_5`, whose value `Out` does not have.
    Alias,
    Garbage,
}

impl Trap {
    fn named(variable: &str) -> Option<Self> {
        let is_alias = |rest: &str| {
            matches!(rest, "" | "_" | "__") || rest.bytes().all(|byte| byte.is_ascii_digit())
        };
        match variable {
            LAST_TRACEBACK => Some(Self::Traceback),
            OUTPUTS => Some(Self::Outputs),
            _ if variable.starts_with(GARBAGE) => Some(Self::Garbage),
            _ => variable.strip_prefix('_').is_some_and(is_alias).then_some(Self::Alias),
        }
    }

    fn explanation(self, variable: &str) -> String {
        match self {
            Self::Traceback => "The notebook keeps the last traceback, and with it the variables of the functions that failed.".into(),
            Self::Outputs => "The notebook keeps the value of each cell, in `Out` and under names such as `_`.".into(),
            Self::Alias => format!("The notebook keeps a value in `{variable}`."),
            Self::Garbage => "Garbage awaits Python's collector, as an earlier traceback does.".into(),
        }
    }
}

fn is_plain_name(variable: &str) -> bool {
    variable.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
}

/// The line that lets go of these variables, unless one of them is not the notebook's to drop.
pub(super) fn freeing_line(variables: &[&str]) -> Option<String> {
    let is_trap = |variable: &&str| Trap::named(variable).is_some();
    if !variables.iter().all(|variable| is_trap(variable) || is_plain_name(variable)) {
        return None;
    }
    if !variables.iter().any(is_trap) {
        return Some(format!("del {}", variables.join(", ")));
    }
    // `%free` always ends with a collection, so garbage needs no name.
    let names = variables.iter().copied().filter(|variable| !variable.starts_with(GARBAGE));
    Some(["%free"].into_iter().chain(names).collect::<Vec<_>>().join(" "))
}

impl Holder {
    /// Whether the notebook keeps this by itself.
    pub(crate) fn is_the_notebooks(&self) -> bool {
        self.is_python() && Trap::named(&self.variable).is_some()
    }

    pub(crate) fn is_the_last_traceback(&self) -> bool {
        self.variable == LAST_TRACEBACK
    }

    /// Whether this is one of several running functions' names for the same memory.
    pub(crate) fn is_passed_along(&self) -> bool {
        self.variable.contains("():") && self.freed_if_dropped == 0
    }

    /// Says why the notebook has this memory and how to free it, if it has a notable amount.
    pub(crate) fn trap_sentence(&self, all: &[Self]) -> Option<String> {
        let explanation = Trap::named(&self.variable)?.explanation(&self.variable);
        let own_line = freeing_line(&[&self.variable])?;
        let freed = self.freed_if_dropped;
        let sentence = if self.is_mostly_shared() && !self.is_needed && self.weight >= NOTABLE_BYTES
        {
            let held = format_size(self.weight);
            format!(
                "That holds {held}, together with {}. {}",
                self.sharers(),
                self.how_to_free(all)
            )
        } else if freed >= NOTABLE_BYTES.max(self.host_freed_if_dropped) {
            format!("`{own_line}` frees {}.", format_size(freed))
        } else if self.host_freed_if_dropped >= NOTABLE_BYTES {
            format!("`{own_line}` frees {} on the host.", format_size(self.host_freed_if_dropped))
        } else {
            return None;
        };
        Some(format!("{explanation} {sentence}"))
    }
}

/// A sentence for each of the notebook's own holders, but for those that the remedy for `advised`
/// frees.
pub(crate) fn trap_sentences(all: &[Holder], advised: Option<&Holder>) -> Vec<String> {
    let mut covered: Vec<&Holder> = match advised {
        Some(holder) if !holder.is_needed => holder.with_sharers(all),
        _ => Vec::new(),
    };
    let mut sentences = Vec::new();
    for trap in all.iter().filter(|holder| holder.is_the_notebooks()) {
        if covered.iter().all(|holder| holder.variable != trap.variable) {
            sentences.extend(trap.trap_sentence(all));
            covered.extend(trap.with_sharers(all));
        }
    }
    sentences
}
