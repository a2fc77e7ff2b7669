//! The answer for a job of several ranks. `own` has one rank's report, `prose` compares the ranks,
//! `table` lists them, and `gaps` says what the answer does not go by.

mod gaps;
mod numbers;
mod own;
mod prose;
mod table;

use oomph_memory::InvalidInput;
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::analysis::ranks::crowding::Crowding;
use crate::analysis::ranks::odd::Odd;
use crate::analysis::ranks::rank::Outcome;
use crate::analysis::ranks::{Rank, RankEvidence, World};
use crate::analysis::verdict::Verdict;
use crate::words::ranks::own::OwnReport;

/// The answer of `oomph python --ranks`, and of `oomph explain` for several ranks.
///
/// Its JSON has the keys of the main rank's own report, and those of the comparison.
#[derive(Debug, Clone)]
pub struct RanksReport {
    world: World,
    main_rank: u64,
    main: OwnReport,
    odd: Option<Odd>,
    crowding: Option<Crowding>,
}

impl RanksReport {
    /// Compares the ranks. `main` is the evidence of [`World::main_rank`].
    pub fn new(mut world: World, main: &RankEvidence) -> Result<Self, InvalidInput> {
        let main_rank = world.main_rank();
        let odd = world.odd();
        let crowding = world.crowding();
        if let Some(crowding) = crowding.as_ref().filter(|crowding| crowding.overflows) {
            for owner in world.ranks.iter_mut().filter(|rank| rank.rank == crowding.owner) {
                owner.fits = Some(false);
                owner.verdict = Some(Verdict::OtherProcesses);
            }
        }
        Ok(Self { world, main_rank, main: OwnReport::new(main)?, odd, crowding })
    }

    /// Whether a rank does not fit or leaks, which `--deny` makes a failure.
    pub fn is_denied(&self) -> bool {
        self.fits() == Some(false) || self.is_leaking()
    }

    /// Whether the job failed for another reason than memory.
    pub fn has_failed(&self) -> bool {
        self.world.first_to_fail().is_some_and(|rank| rank.outcome == Outcome::Failed)
    }

    /// The rank whose own report is shown.
    pub fn main_rank(&self) -> u64 {
        self.main_rank
    }

    /// The index of the card that this report is about.
    pub fn main_device(&self) -> u64 {
        self.rank(self.main_rank).device
    }

    fn rank(&self, number: u64) -> &Rank {
        let rank = self.world.ranks.iter().find(|rank| rank.rank == number);
        rank.expect("it was chosen among them")
    }

    fn fits(&self) -> Option<bool> {
        let any_is = |answer| self.world.ranks.iter().any(|rank| rank.fits == answer);
        if any_is(Some(false)) { Some(false) } else { (!any_is(None)).then_some(true) }
    }

    fn is_leaking(&self) -> bool {
        self.world.ranks.iter().any(|rank| rank.leaking)
    }
}

impl Serialize for RanksReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let world = &self.world;
        let compared = json!({
            "simulated": world.is_simulated,
            "fits": self.fits(),
            "verdict": self.rank(self.main_rank).verdict,
            "leaking": self.is_leaking(),
            "world_size": world.size,
            "main_rank": self.main_rank,
            "first_failed_rank": world.first_to_fail().map(|rank| rank.rank),
            "differs": self.odd,
            "on_gpu_0": self.crowding,
            "ranks": world.ranks,
            "missing_ranks": world.missing(),
            "left_out": world.left_out,
        });
        let mut keys = serde_json::Map::new();
        for part in [json!(self.main), compared] {
            if let serde_json::Value::Object(part) = part {
                keys.extend(part);
            }
        }
        keys.serialize(serializer)
    }
}
