//! The ranks of a real job, from their snapshots or from the folders of `oomph python`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use oomph_diagnosis::{LeftOut, Rank, RankEvidence, Reason, World};
use oomph_memory::Card;
use oomph_pytorch::{input, recorded_runs};

use crate::ranks::{Ranks, files};
use crate::record;

const MICROSECONDS: f64 = 1e6;

/// One rank's evidence, and what it says of the job.
struct Saved {
    evidence: RankEvidence,
    failed_at: Option<f64>,
    world_size: Option<u64>,
}

/// Reads the ranks in some files and folders. `card` is the one that they ran on, which a snapshot
/// does not record. Only one rank's evidence is in memory at a time.
pub fn read_ranks(paths: &[PathBuf], card: Option<&Card>) -> Result<Ranks> {
    let files::Found { by_rank, strays } = files::find(paths)?;
    let Some((&highest, _)) = by_rank.last_key_value() else {
        bail!(
            "there is no rank's evidence in it. oomph looks for the folders `rank-N` of \
             `oomph python`, and for snapshots with names such as `rank0.pickle`"
        )
    };
    let mut world = World {
        ranks: Vec::new(),
        size: highest + 1,
        card: card.cloned(),
        is_simulated: false,
        left_out: Vec::new(),
    };
    let mut sources = Vec::new();
    for (&number, candidates) in &by_rank {
        let mut candidates = candidates.iter();
        if let Some(path) = candidates.find(|path| add_rank(&mut world, number, path)) {
            sources.push((number, path));
        }
        let superseded =
            |path: &PathBuf| LeftOut { name: files::name_of(path), reason: Reason::Superseded };
        world.left_out.extend(candidates.map(superseded));
    }
    if let (true, Some(LeftOut { name, reason: Reason::Unreadable { problem, .. } })) =
        (sources.is_empty(), world.left_out.first())
    {
        bail!("no rank can be read. The first is {name}: {problem}");
    }
    world.left_out.extend(strays);

    let main_rank = world.main_rank();
    let (_, path) = sources.into_iter().find(|&(rank, _)| rank == main_rank).expect("it was read");
    let snapshot = if path.is_dir() { record::real_snapshot(path)? } else { Some(path.clone()) };
    Ok(Ranks { world, main: read(path, card)?.evidence, snapshot })
}

/// Sums up a rank, or notes why that cannot be done. Says whether it could.
fn add_rank(world: &mut World, number: u64, path: &Path) -> bool {
    let summed_up = read(path, world.card.as_ref()).and_then(|saved| {
        let mut rank = Rank::of(number, &saved.evidence)?;
        rank.failed_at = rank.failed_at.or(saved.failed_at);
        Ok((rank, saved.world_size))
    });
    match summed_up {
        Ok((rank, world_size)) => {
            world.ranks.push(rank);
            world.size = world.size.max(world_size.unwrap_or(0).min(files::MOST_RANKS));
            true
        }
        Err(error) => {
            let reason = Reason::Unreadable { rank: number, problem: format!("{error:#}") };
            world.left_out.push(LeftOut { name: files::name_of(path), reason });
            false
        }
    }
}

fn read(path: &Path, card: Option<&Card>) -> Result<Saved> {
    if path.is_dir() {
        let evidence = record::read_real(path)?;
        let world_size = evidence.real.as_ref().and_then(|real| real.world_size);
        let evidence = RankEvidence::Program(evidence.into());
        return Ok(Saved { evidence, failed_at: None, world_size });
    }
    let snapshot = input::snapshot(path)?;
    Ok(Saved {
        evidence: RankEvidence::Snapshot(recorded_runs(&snapshot, card)),
        failed_at: snapshot.last_failure_us.map(|time| time as f64 / MICROSECONDS),
        world_size: None,
    })
}
