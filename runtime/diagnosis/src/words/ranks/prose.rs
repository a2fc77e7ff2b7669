//! The comparison of the ranks in words: who failed, who differs and why, and what to change.

use oomph_memory::units::{counted, format_size};
use oomph_memory::{Role, Site};

use crate::analysis::ranks::Rank;
use crate::analysis::ranks::crowding::{Crowding, Sign};
use crate::analysis::ranks::odd::{Odd, Why};
use crate::analysis::ranks::rank::{Leak, Outcome};
use crate::analysis::verdict::Verdict;
use crate::render::document::{Document, Section};
use crate::render::text::shortened;
use crate::words::lines::place;
use crate::words::ranks::numbers::{named, subject};
use crate::words::ranks::{RanksReport, table};
use crate::words::report::Report;

/// An error is cut to this length. Those of NCCL and gloo run to several sentences.
const MOST_ERROR_CHARS: usize = 100;
const SET_DEVICE: &str = r#"    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))"#;
const MAP_LOCATION: &str = r#"    torch.load(path, map_location="cpu")"#;
const FULLY_SHARD: &str = "    from torch.distributed.fsdp import fully_shard

    for block in model.layers:  # Your model's repeated blocks.
        fully_shard(block)
    fully_shard(model)";

impl Report for RanksReport {
    fn document(&self) -> Document {
        let mut sentences = vec![self.opening()];
        sentences.extend(self.odd.as_ref().map(odd_sentence));
        sentences.extend(self.common_leak());
        sentences.extend(self.crowding.as_ref().map(crowding_sentence));
        let mut document = Document::new(sentences.join(" "));
        document = self.world.add_gaps(self.add_fixes(document));
        table::add_ranks(document, &self.world.ranks)
            .paragraph(self.transition())
            .followed_by(self.main.document())
            .in_section(Section::Notes, |notes| self.world.add_limits(notes))
    }
}

impl RanksReport {
    fn numbers_of(&self, is_wanted: impl Fn(&Rank) -> bool) -> Vec<u64> {
        self.world.ranks.iter().filter(|rank| is_wanted(rank)).map(|rank| rank.rank).collect()
    }

    /// Such as `Ranks 1-3 leak`, or `All 8 ranks leak`.
    fn subject(&self, numbers: &[u64], singular: &str, plural: &str) -> String {
        match numbers.len() as u64 {
            2 if self.world.size == 2 => format!("Both ranks {plural}"),
            count if count == self.world.size && count > 1 => format!("All {count} ranks {plural}"),
            _ => subject(numbers, singular, plural),
        }
    }

    fn opening(&self) -> String {
        let on_card = self.world.card.as_ref().map(|card| format!(" on {}", card.name));
        let on_card = on_card.unwrap_or_default();
        if let Some(first) = self.world.first_to_fail() {
            return self.failure_sentences(first, &on_card);
        }
        let too_large = self.numbers_of(|rank| rank.fits == Some(false));
        if !too_large.is_empty() {
            let who = self.subject(&too_large, "is going to run", "are going to run");
            return format!("{who} out of memory{on_card}.");
        }
        let ranks = counted(self.world.ranks.len() as u64, "rank");
        let opening = if self.world.is_simulated {
            format!("It fits{on_card} with {ranks}")
        } else {
            format!("No failure is recorded in {ranks}")
        };
        let leaking = self.numbers_of(|rank| rank.leaking);
        if !leaking.is_empty() {
            let who = self.subject(&leaking, "leaks", "leak").to_lowercase();
            return format!("{opening}, but {who}.");
        }
        let fullest = self.rank(self.main_rank);
        let peak = format_size(fullest.peak_allocated);
        match &self.odd {
            _ if fullest.peak_allocated == 0 => format!("{opening}."),
            Some(_) => format!("{opening}. Tensors peak at {peak}, in rank {}.", fullest.rank),
            None => format!("{opening}. Tensors peak at {peak}, and no rank stands out."),
        }
    }

    fn failure_sentences(&self, first: &Rank, on_card: &str) -> String {
        let (singular, plural, how) = match (first.outcome, self.world.is_simulated) {
            _ if first.verdict == Some(Verdict::HostMemory) => ("ran", "ran", " out of RAM".into()),
            (Outcome::OutOfMemory, true) => ("runs", "run", format!(" out of memory{on_card}")),
            (Outcome::OutOfMemory, false) => ("ran", "ran", format!(" out of memory{on_card}")),
            _ => ("failed", "failed", String::new()),
        };
        let failed = self.numbers_of(|rank| rank.outcome <= Outcome::Failed);
        // Simulated ranks do not keep in step, so only their own steps tell which is first.
        let has_clock = self.world.has_times_of_failures() && !self.world.is_simulated;
        let mut firsts = self.numbers_of(|rank| {
            let is_alike = rank.outcome == Outcome::OutOfMemory || rank.error == first.error;
            rank.outcome == first.outcome && rank.steps == first.steps && is_alike
        });
        firsts.retain(|&rank| rank == first.rank || !has_clock);
        let later: Vec<u64> = failed.into_iter().filter(|rank| !firsts.contains(rank)).collect();

        let who = self.subject(&firsts, singular, plural);
        let mut text = match later.len() {
            0 => format!("{who}{how}."),
            _ => format!("{who}{how} first, before {}.", named(&later)),
        };
        if let Some(error) = first.error.as_ref().filter(|_| first.outcome == Outcome::Failed) {
            text += &format!(
                " It ended with `{}`.",
                shortened(&error.replace('`', "'"), MOST_ERROR_CHARS)
            );
            let unfinished = self.numbers_of(|rank| rank.outcome == Outcome::Unfinished);
            if !unfinished.is_empty() {
                let who = subject(&unfinished, "has", "have");
                text += &format!(" {who} no recorded end, and may have been killed before that.");
            }
        }
        text
    }

    /// A leak that does not set one rank apart, since the others have it too.
    fn common_leak(&self) -> Option<String> {
        let is_named = matches!(self.odd, Some(Odd { why: Why::Leak(_), .. }));
        let leak = self.rank(self.main_rank).leak.as_ref().filter(|_| !is_named)?;
        let leaking = self.numbers_of(|rank| rank.leaking);
        let place = named(&leaking);
        Some(format!("In {place}, {}.", leak_clause(leak)))
    }

    /// What the table's roles mean, and what follows it.
    fn transition(&self) -> String {
        let main = self.rank(self.main_rank);
        let gathered = main.peak_roles.get(&Role::GatheredParameter).copied().unwrap_or(0);
        let mut sentences = Vec::new();
        if gathered > main.bytes_of(Role::GatheredParameter) {
            let size = format_size(gathered);
            sentences.push(format!("At other times, gathered parameters take up to {size}."));
        }
        sentences.push(format!("The rest is about rank {} by itself.", main.rank));
        sentences.join(" ")
    }

    fn add_fixes(&self, mut document: Document) -> Document {
        if let Some(crowding) = &self.crowding {
            document = add_own_card(document, crowding);
        }
        let main = self.rank(self.main_rank);
        match self.odd.as_ref().map(|odd| &odd.why) {
            Some(Why::LongerBatch { .. }) => document.paragraph(
                "Cap the length of a sample, or make batches by their number of tokens, so that all ranks get about the same.",
            ),
            None if main.outcome == Outcome::OutOfMemory && !main.leaking => {
                add_against_copies(document, main, self.world.size)
            }
            _ => document,
        }
    }
}

fn at(site: Option<&Site>) -> String {
    site.map(|site| format!(" at {}", place(Some(site)))).unwrap_or_default()
}

fn odd_sentence(odd: &Odd) -> String {
    let Odd { rank, usual_rank, .. } = odd;
    let excess = format_size(odd.excess);
    match &odd.why {
        Why::Leak(leak) => {
            format!("Rank {rank} differs from rank {usual_rank}: {}.", leak_clause(leak))
        }
        Why::LongerBatch { tensor, usual } => format!(
            "Rank {rank} has a longer batch, and needs at least {excess} more than rank {usual_rank}: its largest tensor{} is {}, against {}.",
            at(Some(&tensor.site)),
            tensor.form,
            usual.form
        ),
        Why::HoldsMore { line } => {
            let part = line.as_ref().filter(|line| line.site.is_some()).map(|line| {
                let size = format_size(line.bytes.unsigned_abs());
                format!(", and holds {size} more that was made{}", at(line.site.as_ref()))
            });
            format!(
                "Rank {rank} needs {excess} more than rank {usual_rank}{}.",
                part.unwrap_or_default()
            )
        }
    }
}

fn leak_clause(leak: &Leak) -> String {
    let size = format_size(leak.bytes_per_step);
    let memory = if leak.is_on_host { " RAM" } else { "" };
    let site = at(leak.site.as_ref());
    match &leak.holder {
        Some(holder) => format!("`{holder}` keeps {size} more{memory} with each step{site}"),
        None => format!("each step leaves {size} more{memory} behind{site}"),
    }
}

fn crowding_sentence(crowding: &Crowding) -> String {
    let Crowding { owner, visitors, .. } = crowding;
    let contexts = match crowding.contexts {
        Some(bytes) => format!("{} for CUDA's contexts", format_size(bytes)),
        None => "a CUDA context for each".into(),
    };
    let taken = format!("That takes {} there, and {contexts}.", format_size(crowding.reserved));
    let site = at(crowding.line.as_ref().and_then(|line| line.site.as_ref()));
    match crowding.sign {
        Sign::Tensors => format!(
            "{} tensors{site} on GPU 0, which is rank {owner}'s. {taken}",
            subject(visitors, "also makes", "also make")
        ),
        Sign::AllWork => format!(
            "{} on GPU 0 too, which NCCL refuses as a duplicate GPU. {taken}",
            subject(visitors, "works", "work")
        ),
        Sign::DefaultCard => format!(
            "{} GPU 0 as the default card, so pinned memory or `synchronize()` opens a context there, which is not counted.",
            subject(visitors, "keeps", "keep")
        ),
        Sign::MemoryOutside => format!(
            "Memory outside rank {owner}'s allocator fills its GPU 0, most likely because of a context there of {}.",
            named(visitors)
        ),
    }
}

fn add_own_card(mut document: Document, crowding: &Crowding) -> Document {
    let code = crowding.line.as_ref().and_then(|line| line.site.as_ref()?.code());
    let may_load = crowding.sign != Sign::AllWork && code.is_none_or(|code| code.contains("load"));
    if crowding.lacks_set_device != Some(false) {
        document = document
            .paragraph("Choose each rank's card before anything else uses CUDA:")
            .verbatim(SET_DEVICE);
    }
    if may_load && crowding.sign != Sign::DefaultCard {
        document = document
            .paragraph("A checkpoint returns to the card that it was saved from, unless you name another place:")
            .verbatim(MAP_LOCATION);
    } else if crowding.lacks_set_device == Some(false) {
        document =
            document.paragraph("On that line, name the rank's own card, as `\"cuda\"` does.");
    }
    document
}

/// For ranks that all fail alike, and that are mostly filled by DDP's copies of the model.
fn add_against_copies(document: Document, rank: &Rank, world_size: u64) -> Document {
    let buckets = rank.bytes_of(Role::GradientBucket);
    let copies: u64 = Role::NEEDED.iter().map(|&role| rank.bytes_of(role)).sum();
    if buckets == 0 || world_size < 2 || copies < rank.roles.values().sum::<u64>() / 2 {
        return document;
    }
    document
        .paragraph(format!(
            "Under DDP each rank has all parameters, gradients and optimizer state, so more ranks do not help. DDP's buckets are a second copy of the gradients, and `gradient_as_bucket_view=True` saves those {}. FSDP gives each rank only its share of everything:",
            format_size(buckets)
        ))
        .verbatim(FULLY_SHARD)
}
