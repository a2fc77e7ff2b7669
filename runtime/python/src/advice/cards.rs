//! Finds the cards on which a program fits.
//!
//! The cards of one generation run the same kernels, so one run settles most of them.

use std::collections::BTreeMap;

use anyhow::Result;
use oomph_diagnosis::{CardOutcome, CardsReport, ProgramReport};
use oomph_memory::Card;

use super::side_by_side;
use super::trial::Runner;
use crate::Simulation;

/// Runs a program on the largest card of each generation, and on those that this leaves in doubt.
pub fn compare_cards(simulation: &Simulation, runner: Runner<'_>) -> Result<CardsReport> {
    let mut cards: Vec<Card> = Card::all().collect();
    cards.sort_by_key(Card::available);
    let mut generations: BTreeMap<_, Vec<Card>> = BTreeMap::new();
    for card in cards {
        generations.entry(card.chip().capability).or_default().push(card);
    }
    let generations: Vec<Vec<Card>> = generations.into_values().collect();
    let run = |card: &Card| {
        let simulation = Simulation { card: card.name.clone(), ..simulation.clone() };
        runner(&simulation).map(|finished| finished.report)
    };

    let mut outcomes = Vec::new();
    let mut reports = Vec::new();
    for (of_generation, report) in side_by_side(&generations, |cards| settle(cards, &run)) {
        outcomes.extend(of_generation);
        reports.push(report);
    }
    // An error is the answer only if there is no other.
    reports.sort_by_key(|report| report.as_ref().ok().map(ProgramReport::available));
    let largest = reports.pop().expect("there are cards")?;
    Ok(CardsReport::new(outcomes, largest))
}

/// Takes one generation, the smallest card first. Also returns the run on its largest.
fn settle(
    cards: &[Card],
    run: &dyn Fn(&Card) -> Result<ProgramReport>,
) -> (Vec<CardOutcome>, Result<ProgramReport>) {
    let (largest, smaller) = cards.split_last().expect("a generation has a card");
    let report = run(largest);
    let error = match &report {
        Ok(report) => report.error().filter(|_| report.fits().is_none()).map(String::from),
        Err(error) => Some(format!("{error:#}")),
    };
    let with_room = report.as_ref().ok().filter(|report| report.fits() == Some(true));
    let too_small = with_room.map_or(cards.len(), |report| {
        smaller.partition_point(|card| {
            if card.available() < report.peak_allocated() {
                return true;
            }
            let has_room = card.available() >= report.peak_reserved() && !report.grows();
            !(has_room || run(card).is_ok_and(|report| report.fits() == Some(true)))
        })
    });
    let outcomes = cards.iter().enumerate().map(|(position, card)| CardOutcome {
        card: card.name.clone(),
        available: card.available(),
        fits: error.is_none().then_some(position >= too_small),
        peak_allocated: with_room.map(ProgramReport::peak_allocated),
        error: error.clone(),
    });
    (outcomes.collect(), report)
}
