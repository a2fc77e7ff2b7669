//! One remedy, or several together, with what was measured.

use crate::analysis::evidence::Language;
use crate::analysis::trials::{Change, Cost, Recipe, Results, Trial};

/// A remedy, and what it did to the job.
#[derive(Debug, Clone, Default, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Fix {
    /// Such as `autocast`.
    pub name: String,
    /// The run.
    #[serde(flatten)]
    pub trial: Trial,
    /// The largest argument that was found to fit with it, or 0 if none does. It is `None` where
    /// there was no search.
    pub max: Option<usize>,
    /// Whether that search ended at an argument that does not fit.
    pub is_limit: bool,
    /// The arithmetic that it adds, as a share of the job's own. It is counted, not timed.
    pub extra_compute: f64,
    /// What it does to the job's results.
    /// That is known of the remedy, since a simulation has no values.
    pub results: Results,
    /// What to add to the code. A combination has an entry for each of its parts.
    pub lines: Vec<String>,
    /// For a combination, the names of its parts.
    pub parts: Vec<String>,
    #[serde(skip)]
    pub(super) recipe: Recipe,
}

impl Fix {
    /// One change, in words for a job in this language.
    #[doc(hidden)]
    pub fn single(change: Change, trial: Trial, extra_compute: f64, language: Language) -> Self {
        let name = change.name(language).into();
        Self { name, trial, extra_compute, ..Self::of(Recipe::Single(change), language) }
    }

    /// The changes that together need the least memory, in words for a job in this language.
    #[doc(hidden)]
    pub fn combination(
        mut changes: Vec<Change>,
        trial: Trial,
        extra_compute: f64,
        language: Language,
    ) -> Self {
        changes.sort_by_key(Change::trouble);
        let name = "best combination".into();
        let parts = changes.iter().map(|change| change.name(language).into()).collect();
        let recipe = Recipe::Combination(changes);
        Self { name, trial, extra_compute, parts, ..Self::of(recipe, language) }
    }

    /// Names a combination as the one that fits at the least cost.
    #[doc(hidden)]
    pub fn into_cheapest(self) -> Self {
        Self { name: "cheapest combination".into(), ..self }
    }

    fn of(recipe: Recipe, language: Language) -> Self {
        let lines = recipe.changes().iter().map(|change| change.code(language)).collect();
        Self { results: recipe.results(), lines, recipe, ..Self::default() }
    }

    /// What it is made of.
    #[doc(hidden)]
    pub fn changes(&self) -> &[Change] {
        self.recipe.changes()
    }

    /// What it costs the user.
    #[doc(hidden)]
    pub fn cost(&self) -> Cost {
        Cost::measured(self.changes(), self.extra_compute)
    }

    /// Whether it is one change that can help only a job with a backward pass.
    #[doc(hidden)]
    pub fn needs_training(&self) -> bool {
        matches!(&self.recipe, Recipe::Single(change) if change.needs_training())
    }

    /// Whether it is checkpointing alone.
    #[doc(hidden)]
    pub fn is_checkpointing(&self) -> bool {
        matches!(&self.recipe, Recipe::Single(change) if change.is_checkpointing())
    }

    pub(super) fn is_budget(&self) -> bool {
        matches!(self.changes(), [Change::Budget { .. }])
    }

    /// Its name, or those of its parts.
    #[doc(hidden)]
    pub fn title(&self) -> String {
        if self.parts.is_empty() { self.name.clone() } else { self.parts.join(" + ") }
    }

    /// Whether its run needs less than that of the job as it is.
    pub(super) fn saves(&self, baseline: &Trial) -> bool {
        match &self.recipe {
            Recipe::Single(change) => change.saves(&self.trial, baseline),
            Recipe::Combination(_) => self.trial.improves_on(baseline),
        }
    }
}
