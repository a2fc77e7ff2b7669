//! A workload on each of the cards that were asked about.

use std::num::NonZeroUsize;
use std::{panic, thread};

use anyhow::Result;
use oomph::report::Peak;
use oomph::{Card, Device};

use crate::answer::{CardResults, OnCard};
use crate::error::Error;
use crate::options::{Cards, Options};
use crate::simulate::{self, Workload};

/// What the cards have shown.
pub struct Tried {
    pub cards: CardResults,
    /// The peak on the card that stands for all.
    pub peak: Peak,
    pub snapshot: Option<Vec<u8>>,
}

pub fn open_devices(cards: &Cards) -> Result<Vec<Device>, Error> {
    let open = |name: &str| {
        Device::new(&format!("sim {name}")).map_err(|error| Error::Misuse(error.to_string()))
    };
    match cards {
        Cards::One(name) => Ok(vec![open(name)?]),
        Cards::Overview => Card::common().map(|card| open(&card.name)).collect(),
        Cards::SearchAll => Card::all().map(|card| open(&card.name)).collect(),
    }
}

/// The figures that are given once are those of the device at the place `main`.
pub fn try_cards(
    workload: &Workload<'_>,
    options: &Options,
    devices: &[Device],
    main: usize,
) -> Result<Tried> {
    let snapshot = options.wants_snapshot.then(|| simulate::record(workload, &devices[main]));
    let snapshot = snapshot.transpose()?;
    let trial = match options.cards {
        Cards::One(_) => {
            let (result, advice) = simulate::measure_and_advise(workload, &devices[main])?;
            let peak = result.peak.clone();
            let cards = CardResults::One { result: Box::new(result), advice: Box::new(advice) };
            return Ok(Tried { cards, peak, snapshot });
        }
        Cards::Overview => simulate::measure,
        Cards::SearchAll => simulate::measure_and_search,
    };
    let cards = on_each(devices, |device| trial(workload, device))?;
    let peak = cards[main].peak.clone();
    let cards = CardResults::All { peak_tensor_bytes: cards[main].peak_tensor_bytes, cards };
    Ok(Tried { cards, peak, snapshot })
}

/// Runs a trial on every device. Each processor takes its share of them, one after another.
fn on_each(
    devices: &[Device],
    trial: impl Fn(&Device) -> Result<OnCard> + Sync,
) -> Result<Vec<OnCard>> {
    let processors = thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let shares = devices.chunks(devices.len().div_ceil(processors));
    let run_all = |share: &[Device]| share.iter().map(&trial).collect::<Result<Vec<_>>>();
    thread::scope(|scope| {
        let threads: Vec<_> = shares.map(|share| scope.spawn(move || run_all(share))).collect();
        let mut results = Vec::new();
        for thread in threads {
            results.extend(thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?);
        }
        Ok(results)
    })
}
