//! The answer as a document: the conclusion, what the peak consists of, and what to try.

use oomph::imported::Section;
use oomph::report::{Advice, Breakdown, Document, Report, Table};
use oomph::units::{format_size, grouped};
use oomph::{Phase, Role};

use crate::answer::{CardResults, Caveat, ModelFit, OnCard};
use crate::words::notes::CHECKPOINTS_HEADING;
use crate::words::setup;

/// The tables show so many of the largest layers and lines. The JSON has all of them.
const LAYER_ROWS: usize = 6;
const LINE_ROWS: usize = 5;

impl Report for ModelFit {
    fn document(&self) -> Document {
        let document = match &self.cards {
            CardResults::One { result, advice } => on_one_card(self, result, advice),
            CardResults::All { peak_tensor_bytes, cards } => {
                on_all_cards(self, *peak_tensor_bytes, cards)
            }
        };
        let fits = match &self.cards {
            CardResults::One { result, .. } => result.fits,
            CardResults::All { cards, .. } => cards.iter().any(|card| card.fits),
        };
        let in_prose =
            self.notes.iter().filter(|note| !matches!(note, Caveat::CheckpointsPlaced(_)));
        let (voiding, minor): (Vec<&Caveat>, Vec<&Caveat>) =
            in_prose.partition(|caveat| caveat.voids(fits));
        let opening = if voiding.is_empty() {
            Document::default()
        } else {
            Document::new(sentences(&voiding))
        };
        opening.followed_by(document).in_section(Section::Notes, |notes| {
            add_checkpoints(notes, &self.notes).paragraph(sentences(&minor))
        })
    }
}

fn add_checkpoints(mut document: Document, notes: &[Caveat]) -> Document {
    for note in notes {
        if let Caveat::CheckpointsPlaced(code) = note {
            let code = format!("    {}", code.replace('\n', "\n    "));
            document = document.paragraph(CHECKPOINTS_HEADING).verbatim(code);
        }
    }
    document
}

fn sentences(caveats: &[&Caveat]) -> String {
    caveats.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}

/// The subject of a conclusion, such as "Training ResNet with a batch of 64".
fn subject(answer: &ModelFit) -> String {
    let verb = if answer.settings.inference { "Running" } else { "Training" };
    let model = &answer.model;
    let batch = grouped(answer.batch as u64);
    let Some(language) = &answer.language else {
        return format!("{verb} {model} with a batch of {batch}");
    };
    let verb = if language.generate { "Generating with" } else { verb };
    format!("{verb} {model} on {batch} × {} tokens", grouped(language.seq as u64))
}

fn on_one_card(answer: &ModelFit, result: &OnCard, advice: &Advice) -> Document {
    let verdict = if result.fits { "fits" } else { "does not fit" };
    let mut sentences = vec![
        format!("{} {verdict} on {}.", subject(answer), result.card),
        peak_sentence(result),
        match result.max_seq.zip(answer.language.as_ref()) {
            Some((tokens, language)) => context_sentence(tokens, language.max_position_embeddings),
            None => largest_batch_sentence(result),
        },
    ];
    if !result.fits {
        sentences.push(remedy_sentence(advice));
    }

    let document = add_peak(Document::new(sentences.join(" ")), answer);
    advice.add_to(document, advice.recommended().filter(|_| !result.fits))
}

fn peak_sentence(result: &OnCard) -> String {
    let peak = format_size(result.peak_allocated);
    let available = format_size(result.available);
    let start = format!("Its tensors peak at {peak} of the {available} available");
    if result.fits || result.peak_allocated > result.available {
        return format!("{start}.");
    }
    let reserved = format_size(result.peak_reserved);
    format!("{start}, but they take {reserved} with the gaps between them.")
}

fn largest_batch_sentence(result: &OnCard) -> String {
    match result.max_batch.map(|batch| batch as u64) {
        None => "The batch was exported as fixed, so no other was tried.".to_owned(),
        Some(0) => "No batch is small enough.".to_owned(),
        Some(batch) if result.max_batch_is_export_limit => {
            format!("Every batch that it was exported for fits, up to {}.", grouped(batch))
        }
        Some(batch) => format!("The largest batch that fits is {}.", grouped(batch)),
    }
}

fn context_sentence(longest: usize, positions: usize) -> String {
    let start = format!("The longest context that fits is {} tokens", grouped(longest as u64));
    match longest {
        0 => "No context is short enough.".to_owned(),
        _ if longest <= positions => format!("{start}."),
        _ => format!("{start}, though the model was made for {}.", grouped(positions as u64)),
    }
}

fn remedy_sentence(advice: &Advice) -> String {
    let Some(fix) = advice.recommended() else { return "No remedy makes it fit.".to_owned() };
    let peak = format_size(fix.trial.peak_allocated);
    format!("The cheapest fix is {}, with a peak of {peak}.", fix.title())
}

fn on_all_cards(answer: &ModelFit, peak_tensor_bytes: u64, cards: &[OnCard]) -> Document {
    let lacks_bf16 = |card: &OnCard| {
        let names_card = |caveat: &Caveat| matches!(caveat, Caveat::NoBf16 { cards, .. } | Caveat::NoBf16Weights { cards } if cards.contains(&card.card));
        answer.notes.iter().any(names_card)
    };
    let suitable = cards.iter().filter(|card| card.fits && !lacks_bf16(card));
    let smallest = suitable.min_by_key(|card| card.available);
    let verdict = match smallest {
        Some(smallest) => format!("The smallest card that it fits on is {}.", smallest.card),
        None => "It fits on none of these cards.".to_owned(),
    };
    let needed = format_size(peak_tensor_bytes);
    let conclusion = format!("{} needs {needed} for its tensors. {verdict}", subject(answer));
    let is_generation = answer.language.as_ref().is_some_and(|language| language.generate);
    let limit = if is_generation { "longest context" } else { "largest batch" };
    add_peak(Document::new(conclusion).table(card_table(cards)), answer).paragraph(format!(
        "Name one card, as in `--card t4`, for its {limit} and the effect of each remedy. `--card all` lists every card that oomph knows.",
    ))
}

fn card_table(cards: &[OnCard]) -> Table {
    let mut titles = vec!["card", ">available", ">peak", ">reserved", "fits"];
    if cards.iter().any(|card| card.max_batch.is_some()) {
        titles.push(">largest batch");
    }
    if cards.iter().any(|card| card.max_seq.is_some()) {
        titles.push(">longest context");
    }
    let mut table = Table::new(&titles);
    for card in cards {
        let mut row = vec![
            card.card.clone(),
            format_size(card.available),
            format_size(card.peak_allocated),
            format_size(card.peak_reserved),
            String::from(if card.fits { "yes" } else { "no" }),
        ];
        if let Some(batch) = card.max_batch {
            let prefix = if card.max_batch_is_export_limit { "all up to " } else { "" };
            row.push(format!("{prefix}{}", grouped(batch as u64)));
        }
        row.extend(card.max_seq.map(|tokens| grouped(tokens as u64)));
        table.row(row);
    }
    table
}

/// Adds what was simulated, and what was alive at its peak.
fn add_peak(document: Document, answer: &ModelFit) -> Document {
    let moment = match answer.peak_reached_by.as_ref().map(|origin| origin.phase) {
        Some(Phase::Backward) => " The peak came during backward:",
        Some(Phase::Optimizer) => " The peak came during the optimizer's step:",
        Some(_) => " The peak came during the forward pass:",
        None => "",
    };
    let alive = &answer.alive;
    let total = alive.roles.values().sum();
    let roles = alive.roles.iter().filter(|&(_, &bytes)| bytes > 0);
    let roles = roles.map(|(role, &bytes)| (role.to_string(), bytes));
    let layers = alive.modules.iter().take(LAYER_ROWS);
    let layers = layers.map(|layer| (layer.module.clone(), layer.bytes));
    document.in_section(Section::Notes, |notes| {
        notes
            .paragraph(format!("{}{moment}", setup::describe(answer)))
            .table(share_table("role", roles, total))
            .table(share_table("layer", layers, total))
            .table(activation_table(alive))
    })
}

/// A table of names, each with its bytes and their share of `total`.
fn share_table(title: &str, rows: impl Iterator<Item = (String, u64)>, total: u64) -> Table {
    let mut table = Table::new(&[title, ">size", ">share"]);
    for (name, bytes) in rows {
        let share = bytes as f64 / total.max(1) as f64;
        table.row_with_bar([name, format_size(bytes), format!("{:.0}%", share * 100.0)], share);
    }
    table
}

fn activation_table(alive: &Breakdown) -> Table {
    let mut table = Table::new(&["activations of", ">size", ">tensors", "largest", "line"]);
    let activations = alive.lines.iter().filter(|line| line.role == Role::Activation);
    for line in activations.take(LINE_ROWS) {
        table.row([
            line.operation.into(),
            format_size(line.bytes),
            grouped(line.blocks),
            line.largest.clone(),
            line.site.as_ref().map(ToString::to_string).unwrap_or_default(),
        ]);
    }
    table
}
