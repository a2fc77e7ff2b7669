//! Reads the record of a real run, which says for itself what it ran on.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use oomph_diagnosis::{
    Ending, Evidence, Framework, Language, MemoryKind, Omissions, ProgramEvidence, RealRun,
    RecordedRun, Setting, Source, WorkerCopies, Workers,
};
use oomph_memory::{Card, DriverMemory, History, Moment};
use oomph_pytorch::{input, recorded_runs};

use crate::record::card::CardRecord;
use crate::record::end::ProcessEnd;
use crate::record::facts::{self, Real, Record, printable};
use crate::record::{RECORD, evidence_of};

/// The folders of loaders' workers start with this.
const LOADER: &str = "loader-";
/// A running program replaces its record, and then removes the files of the old one.
const ATTEMPTS: usize = 3;

/// Reads the folder of one real process, which may still be running.
pub fn read_real(folder: &Path) -> Result<ProgramEvidence> {
    let mut evidence = read_steadily(folder)?;
    // A worker is killed at any moment, and what it has left must not cost the whole report.
    for worker in folders_of_workers(folder).iter().filter_map(|inner| read_steadily(inner).ok()) {
        evidence.add_worker(worker);
    }
    Ok(evidence)
}

/// When the evidence in a real process's folder has last changed.
pub fn saved_at(folder: &Path) -> Option<SystemTime> {
    let folders = folders_of_workers(folder).into_iter().chain([folder.to_owned()]);
    folders.filter_map(|folder| folder.join(RECORD).metadata().ok()?.modified().ok()).max()
}

/// The latest snapshot in a real process's folder, if it has used a card.
pub fn real_snapshot(folder: &Path) -> Result<Option<PathBuf>> {
    let record: Record = facts::read(&folder.join(RECORD))?;
    Ok(record.real.and_then(|real| snapshot_in(folder, &real)))
}

fn snapshot_in(folder: &Path, real: &Real) -> Option<PathBuf> {
    Some(folder.join(Path::new(real.snapshot.as_ref()?).file_name()?))
}

fn folders_of_workers(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let of_loaders =
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(LOADER));
    let mut folders: Vec<PathBuf> = of_loaders.map(|entry| entry.path()).collect();
    folders.sort();
    folders
}

fn read_steadily(folder: &Path) -> Result<ProgramEvidence> {
    let changed_at = || folder.join(RECORD).metadata().and_then(|file| file.modified()).ok();
    for _ in 1..ATTEMPTS {
        let before = changed_at();
        let evidence = read_once(folder);
        if evidence.is_ok() || changed_at() == before {
            return evidence;
        }
    }
    read_once(folder)
}

fn read_once(folder: &Path) -> Result<ProgramEvidence> {
    let mut record: Record = facts::read(&folder.join(RECORD))?;
    let real = record.real.clone().context("the record is not that of a real run")?;
    let end = ProcessEnd::read_from(folder);
    if let Some(end) = end {
        record.ending = end.ending(record.ending, record.error.as_deref());
    }

    let mut runs = Vec::new();
    if let Some(path) = snapshot_in(folder, &real) {
        let snapshot = input::snapshot(&path).context("cannot read the snapshot of the run")?;
        runs = recorded_runs(&snapshot, None);
    }
    let has_card = !runs.is_empty();
    if !has_card {
        runs.push(run_without_card());
    }
    for run in &mut runs {
        // The trace has only the last moments of a long run.
        for level in record.levels_on(run.device as usize) {
            run.peak_allocated = run.peak_allocated.max(level.peak_allocated);
            run.peak_reserved = run.peak_reserved.max(level.peak_reserved);
        }
    }

    let cards: Vec<CardRecord> =
        runs.iter().map(|run| CardRecord::new(run, &record, folder, room_of(run))).collect();
    let last_walk = record.walks.keys().next_back();
    let last_looks =
        last_walk.into_iter().flat_map(|&walk| cards.iter().map(move |on| on.look(walk)));
    let last_looks = last_looks.collect::<Result<_>>()?;
    let setting = Setting {
        card: card_of(&real, &runs)?,
        gpus: if has_card { runs.len() } else { 0 },
        unmodelled_calls: Vec::new(),
        held_back_files: Vec::new(),
        held_back_requests: Vec::new(),
    };
    let has_failed = record.ending != Ending::Finished;
    let real = RealRun {
        host_name: printable(&real.host_name),
        rank: real.rank,
        local_rank: real.local_rank,
        world_size: real.world_size,
        has_card,
        host_peak: real.host_peak,
        host_room: real.host_room,
        failures: real.failures,
        failed_at: real.failed_at,
        ended_at: end.map(|end| end.time),
        exit_code: end.and_then(|end| end.code),
        signal: end.and_then(|end| end.signal).filter(|_| has_failed),
        last_looks,
        workers: real
            .worker
            .as_ref()
            .map(|worker| Workers { count: worker.workers, persist: worker.persists }),
        copies: real.worker.and_then(copies_of).into_iter().collect(),
    };
    Ok(ProgramEvidence { real: Some(real), ..evidence_of(record, setting, runs, &cards)? })
}

fn copies_of(worker: facts::Worker) -> Option<WorkerCopies> {
    let (part, elements) = worker.longest?;
    Some(WorkerCopies {
        holder: printable(&format!("{}{part}", worker.dataset)),
        part: printable(&part),
        elements,
        workers: worker.workers,
        bytes_after_batches: worker.copied,
    })
}

fn room_of(run: &RecordedRun) -> u64 {
    run.room.unwrap_or(run.peak_reserved)
}

/// The card of the fullest run. All that the allocator could not have counts as its context.
fn card_of(real: &Real, runs: &[RecordedRun]) -> Result<Card> {
    let fullest = runs.iter().max_by_key(|run| run.peak_allocated).expect("there is a run");
    let mut card: Card = "1GiB".parse()?;
    card.name = printable(real.card.as_deref().unwrap_or("cpu"));
    card.capacity = fullest.history.driver.capacity;
    card.context = card.capacity.saturating_sub(room_of(fullest));
    Ok(card)
}

/// Stands for the card of a program that has used none, so that the host is diagnosed as ever.
fn run_without_card() -> RecordedRun {
    let history = Arc::new(History {
        device: "cpu".into(),
        driver: DriverMemory { capacity: 0, free: 0 },
        reserved: 0,
        lifetimes: Vec::new(),
        marks: Vec::new(),
        complete_from: 0,
        now: 0,
    });
    let source = Source {
        language: Language::Python,
        framework: Some(Framework::PytorchCuda),
        memory: MemoryKind::Host,
        gpu: None,
    };
    let at_peak = Evidence {
        moment: Some(Moment { time: 0, alive: Vec::new() }),
        history: Some(history.clone()),
        ..Evidence::new(source)
    };
    RecordedRun {
        device: 0,
        history,
        start: 0,
        at_peak,
        at_failure: None,
        segments_at_dump: Vec::new(),
        segment_changes: None,
        peak_allocated: 0,
        peak_reserved: 0,
        knows_peak_reserved: true,
        failures: 0,
        unexplained_request: None,
        room: None,
        trace_problem: None,
        omissions: Omissions::default(),
        can_be_replayed: false,
        has_expandable_segments: false,
    }
}
