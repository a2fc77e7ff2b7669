//! How a recorded run would have gone under other options, or on another card.

use oomph_memory::Site;
use oomph_memory::units::{MIB, counted, format_size};

use crate::render::document::{Document, Table};
use crate::words::lines::place;
use crate::words::report::Report;

/// A saving counts from this size on, and from one part in so many.
const LEAST_SAVING: (u64, u64) = (20 * MIB, 50);

/// A trace's requests under one set of options.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Outcome {
    /// The value of `PYTORCH_CUDA_ALLOC_CONF`.
    pub conf: String,
    /// Whether every request was granted.
    pub fits: bool,
    /// The most bytes in live blocks, up to any refusal.
    pub peak_allocated: u64,
    /// The most bytes taken from the driver, up to any refusal.
    pub peak_reserved: u64,
    /// How often the allocator emptied its cache to ask again.
    pub retries: u64,
    /// The least room for the allocator in which a run passed, unless none did.
    pub least_room: Option<u64>,
    /// The request at which it stopped.
    pub refused: Option<RefusedRequest>,
}

/// The request at which a replay ran out of memory.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct RefusedRequest {
    /// The number of the trace's allocations before it.
    pub after: u64,
    /// Its size.
    pub bytes: u64,
    /// Its line.
    pub site: Option<Site>,
    /// Whether it is the one that failed in the recording.
    pub failed_before: bool,
}

/// One device of a [`WhatIf`].
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct DeviceWhatIf {
    /// The device's index.
    pub device: u64,
    /// The blocks that the trace hands out.
    pub allocations: u64,
    /// Those whose address the allocator predicts in the run as it was recorded.
    pub addresses_predicted: u64,
    /// What the allocator could have, unless there was no limit.
    pub room: Option<u64>,
    /// The run that was asked for, or the best one of a search.
    #[serde(flatten)]
    pub outcome: Outcome,
    /// The most bytes in live blocks in the recording.
    pub recorded_peak_allocated: u64,
    /// The most bytes that the recording took from the driver.
    pub recorded_peak_reserved: u64,
    /// Whether a request failed in the recording.
    pub has_failure: bool,
    /// Whether a replay with the recorded options and room passes even so. A pass then proves nothing.
    pub misses_failure: bool,
    /// The bytes from before the trace, where their recorded layout could not be kept.
    pub bytes_placed_afresh: u64,
    /// Every run, that with the recorded options first.
    pub tried: Vec<Outcome>,
}

/// The answer of `oomph replay` with `--conf`, `--card` or `--search`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct WhatIf {
    /// Whether every request on every device was granted.
    pub fits: bool,
    /// The card that was asked for.
    pub card: Option<String>,
    /// What a search found to help.
    pub best_conf: Option<String>,
    /// Those that have a trace.
    pub devices: Vec<DeviceWhatIf>,
    #[serde(skip)]
    is_search: bool,
}

/// The runs of one set of options on all devices. Less is better.
#[derive(Clone, Copy)]
struct Score {
    failures: usize,
    least_room: u64,
    peak_reserved: u64,
}

impl Score {
    fn of(devices: &[DeviceWhatIf], run: usize) -> Self {
        let outcomes = || devices.iter().map(|device| &device.tried[run]);
        Self {
            failures: outcomes().filter(|outcome| !outcome.fits).count(),
            least_room: outcomes().map(|outcome| outcome.least_room.unwrap_or(1 << 50)).sum(),
            peak_reserved: outcomes().map(|outcome| outcome.peak_reserved).sum(),
        }
    }

    fn beats(self, other: Self) -> bool {
        let saves = |less: u64, more: u64| {
            more.saturating_sub(less) >= LEAST_SAVING.0.max(more / LEAST_SAVING.1)
        };
        if self.failures != other.failures {
            return self.failures < other.failures;
        }
        // A run that stops early has a low peak.
        let caches_less = self.failures == 0 && saves(self.peak_reserved, other.peak_reserved);
        saves(self.least_room, other.least_room)
            || caches_less && !saves(other.least_room, self.least_room)
    }
}

fn named(conf: &str) -> String {
    if conf.is_empty() { "the default settings".into() } else { format!("`{conf}`") }
}

fn compared(now: u64, before: u64) -> String {
    match now.abs_diff(before) {
        0 => format!("{}, as before", format_size(now)),
        change => format!(
            "{}, or {} {}",
            format_size(now),
            format_size(change),
            if now < before { "less" } else { "more" }
        ),
    }
}

impl DeviceWhatIf {
    fn refusal(&self) -> Option<String> {
        let RefusedRequest { after, bytes, site, failed_before } = self.outcome.refused.as_ref()?;
        let at = site.as_ref().map(|site| format!(" at {}", place(Some(site)))).unwrap_or_default();
        let request = format!("request for {}{at}", format_size(*bytes));
        Some(match failed_before {
            false if *after == 0 && site.is_none() => {
                "What was there before the trace does not fit.".into()
            }
            true => format!("The {request} that failed in the recording fails again."),
            false => format!(
                "A {request} fails, after {after} of {}.",
                counted(self.allocations, "allocation")
            ),
        })
    }

    fn figures(&self) -> String {
        let (outcome, control) = (&self.outcome, &self.tried[0]);
        let is_changed = outcome.conf != control.conf;
        let needs = match (outcome.least_room, control.least_room) {
            (Some(now), Some(before)) if is_changed => compared(now, before),
            (Some(now), _) => format_size(now),
            (None, _) => return "No card would hold it.".into(),
        };
        let of =
            self.room.map(|room| format!(" There is {}.", format_size(room))).unwrap_or_default();
        let reserved = match (outcome.fits, is_changed && control.fits) {
            (false, _) => String::new(),
            (true, true) => format!(
                " Reserved memory peaks at {}.",
                compared(outcome.peak_reserved, control.peak_reserved)
            ),
            (true, false) => {
                format!(" Reserved memory peaks at {}.", format_size(outcome.peak_reserved))
            }
        };
        format!("The room that it needs is {needs}.{of}{reserved}")
    }

    fn table(&self) -> Table {
        let title = format!("GPU {} with", self.device);
        let mut table =
            Table::new(&[&title, ">peak allocated", ">peak reserved", ">room needed", "result"]);
        let [allocated, reserved] =
            [self.recorded_peak_allocated, self.recorded_peak_reserved].map(format_size);
        let result = if self.has_failure { "failed" } else { "passed" };
        table.row([
            "the recording itself".into(),
            allocated,
            reserved,
            String::new(),
            result.into(),
        ]);
        let control = &self.tried[0];
        for outcome in
            [control].into_iter().chain(self.tried.iter().filter(|it| it.conf != control.conf))
        {
            let name = if outcome.conf.is_empty() { "the defaults" } else { &outcome.conf };
            let peak = |bytes| if outcome.fits { format_size(bytes) } else { String::new() };
            table.row([
                format!("{name}{}", if outcome == control { ", as recorded" } else { "" }),
                peak(outcome.peak_allocated),
                peak(outcome.peak_reserved),
                outcome.least_room.map(format_size).unwrap_or_default(),
                if outcome.fits { "passes" } else { "fails" }.into(),
            ]);
        }
        table
    }
}

impl WhatIf {
    /// Sums up what was tried on each device.
    pub fn new(mut devices: Vec<DeviceWhatIf>, card: Option<String>, is_search: bool) -> Self {
        let mut best_conf = None;
        if is_search {
            let score = |run| Score::of(&devices, run);
            let better = |best, run| if score(run).beats(score(best)) { run } else { best };
            let best = (1..devices[0].tried.len())
                .filter(|&run| score(run).beats(score(0)))
                .fold(0, better);
            devices.iter_mut().for_each(|device| device.outcome = device.tried[best].clone());
            best_conf = (best > 0 && !devices.iter().any(|it| it.misses_failure))
                .then(|| devices[0].outcome.conf.clone());
        }
        Self {
            fits: devices.iter().all(|device| device.outcome.fits),
            card,
            best_conf,
            devices,
            is_search,
        }
    }

    /// The device that decides.
    fn tightest(&self) -> &DeviceWhatIf {
        let by_need =
            |it: &&DeviceWhatIf| (!it.outcome.fits, it.has_failure, it.outcome.least_room);
        self.devices.iter().max_by_key(by_need).expect("a question needs a trace")
    }

    fn conclusion(&self) -> String {
        let device = self.tightest();
        if device.misses_failure && self.fits {
            return "The replay cannot tell, because it passes even with the recorded settings and room. What failed the run lies before the trace, as fragmentation from earlier steps would. Try `expandable_segments:True`, or record from the start with a higher `max_entries`.".into();
        }
        let card = self.card.as_ref().map(|card| format!(" on {card}")).unwrap_or_default();
        let result = match (self.fits, device.has_failure) {
            (false, _) => format!("fails{card}"),
            (true, true) => format!("gets past the request that failed{card}"),
            (true, false) => format!("passes{card}"),
        };
        let lead = match (&self.best_conf, self.fits) {
            _ if !self.is_search => "",
            (Some(_), true) => "A setting helps. ",
            (Some(_), false) => "A setting helps, but none is enough. ",
            (None, _) => "No setting helps. ",
        };
        let refusal = device.refusal().map(|refusal| format!(" {refusal}")).unwrap_or_default();
        format!(
            "{lead}With {}, the run {result}.{refusal} {}",
            named(&device.outcome.conf),
            device.figures()
        )
    }
}

impl Report for WhatIf {
    fn document(&self) -> Document {
        let (mut document, tightest) = (Document::new(self.conclusion()), self.tightest());
        if let Some(conf) = &self.best_conf {
            // The syntax of options leaves nothing in them for a shell to expand.
            document = document.verbatim(format!("    PYTORCH_CUDA_ALLOC_CONF={conf}"));
        }
        for device in
            self.devices.iter().filter(|it| !self.is_search || it.device == tightest.device)
        {
            document = document.table(device.table());
        }
        let afresh = self.devices.iter().map(|device| device.bytes_placed_afresh).sum::<u64>();
        let notes = [
            (self.devices.iter().any(|it| it.has_failure), "A trace that ends in a failure proves nothing beyond it: the next request may fail instead.".into()),
            (
                afresh > tightest.recorded_peak_allocated / 100,
                format!("The trace starts mid-run. Each replay packs the {} from before it afresh, so compare replays with each other, not with the recording.", format_size(afresh)),
            ),
            (tightest.room.is_none(), "The snapshot does not show the card's size, so there was no limit. `--card` sets one.".into()),
            (
                tightest.room.is_some() && self.card.is_none(),
                "The room is what the recording shows that the allocator could have. `--card` sets another.".into(),
            ),
            (
                self.devices.iter().any(|it| it.addresses_predicted < it.allocations),
                "The allocator does not predict all of this recording, so the figures are estimates.".into(),
            ),
            (self.is_search && self.best_conf.is_none() || !self.fits, "`oomph explain` shows which lines hold the memory.".into()),
        ];
        let notes = Vec::from_iter(
            notes.into_iter().filter(|note| note.0).map(|note: (bool, String)| note.1),
        );
        if notes.is_empty() { document } else { document.paragraph(notes.join(" ")) }
    }
}
