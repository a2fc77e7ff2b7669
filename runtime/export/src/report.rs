//! The answer of `oomph fit`.

use oomph::report::{Advice, Breakdown, Document, Report, Table};
use oomph::units::{format_size, grouped};
use oomph::{Origin, Phase, Role};
use serde::Serialize;

use super::simulate::OnCard;
use super::training::Settings;

const LAYER_ROWS: usize = 6;
const LINE_ROWS: usize = 5;

#[derive(Serialize)]
pub struct ModelFit {
    /// The model's class.
    pub model: String,
    pub parameters: u64,
    pub batch: usize,
    /// Such as `x: f32 [8, 3, 224, 224]`.
    pub inputs: Vec<String>,
    #[serde(flatten)]
    pub settings: Settings,
    #[serde(flatten)]
    pub cards: Cards,
    /// What was alive at the peak of the second step.
    #[serde(flatten)]
    pub alive: Breakdown,
    pub peak_reached_by: Option<Origin>,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub setup: String,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Cards {
    One {
        #[serde(flatten)]
        result: Box<OnCard>,
        #[serde(rename = "fixes", serialize_with = "fixes_alone")]
        advice: Advice,
    },
    All {
        peak_tensor_bytes: u64,
        cards: Vec<OnCard>,
    },
}

fn fixes_alone<S: serde::Serializer>(advice: &Advice, serializer: S) -> Result<S::Ok, S::Error> {
    advice.fixes.serialize(serializer)
}

impl ModelFit {
    fn work(&self) -> String {
        let verb = if self.settings.inference { "Running" } else { "Training" };
        format!("{verb} {} with a batch of {}", self.model, grouped(self.batch as u64))
    }

    fn on_one(&self, result: &OnCard, advice: &Advice) -> Document {
        let [peak, reserved, available] =
            [result.peak_allocated, result.peak_reserved, result.available].map(format_size);
        let verdict = if result.fits { "fits" } else { "does not fit" };
        let cache = match result.fits || result.peak_allocated > result.available {
            true => String::new(),
            false => format!(", but they take {reserved} with the gaps between them"),
        };
        let largest = match result.max_batch.map(|batch| grouped(batch as u64)) {
            None => "The batch was exported as fixed, so no other was tried.".into(),
            Some(_) if result.max_batch == Some(0) => "No batch is small enough.".into(),
            Some(batch) if result.max_batch_is_export_limit => {
                format!("Every batch that it was exported for fits, up to {batch}.")
            }
            Some(batch) => format!("The largest batch that fits is {batch}."),
        };
        let remedy = match advice.recommended() {
            _ if result.fits => String::new(),
            Some(fix) => format!(
                " The cheapest fix is {}, with a peak of {}.",
                fix.title(),
                format_size(fix.trial.peak_allocated)
            ),
            None => " No remedy makes it fit.".into(),
        };
        let conclusion = format!(
            "{} {verdict} on {}. Its tensors peak at {peak} of the {available} available{cache}. {largest}{remedy}",
            self.work(),
            result.card
        );
        let document = advice.add_to(self.add_peak(Document::new(conclusion)));
        match advice.recommended().filter(|_| !result.fits) {
            Some(fix) => document
                .paragraph("Try this first:")
                .verbatim(format!("    {}", fix.lines.join("\n    "))),
            None => document,
        }
    }

    fn on_all(&self, peak_tensor_bytes: u64, cards: &[OnCard]) -> Document {
        let smallest = cards.iter().filter(|card| card.fits).min_by_key(|card| card.available);
        let verdict = smallest.map_or("It fits on none of these cards.".into(), |card| {
            format!("The smallest card that it fits on is {}.", card.card)
        });
        let mut titles = vec!["card", ">available", ">peak", ">reserved", "fits"];
        titles
            .extend(cards.iter().any(|card| card.max_batch.is_some()).then_some(">largest batch"));
        let mut table = Table::new(&titles);
        for card in cards {
            let mut row = vec![card.card.clone()];
            row.extend([card.available, card.peak_allocated, card.peak_reserved].map(format_size));
            row.push(if card.fits { "yes" } else { "no" }.into());
            let limit = if card.max_batch_is_export_limit { "all up to " } else { "" };
            row.extend(card.max_batch.map(|batch| format!("{limit}{}", grouped(batch as u64))));
            table.row(row);
        }
        let conclusion = format!(
            "{} needs {} for its tensors. {verdict}",
            self.work(),
            format_size(peak_tensor_bytes)
        );
        self.add_peak(Document::new(conclusion).table(table))
            .paragraph("Name one card, as in `--card t4`, for its largest batch and the effect of each remedy.")
    }

    fn add_peak(&self, document: Document) -> Document {
        let total = self.alive.roles.values().sum::<u64>().max(1) as f64;
        let shares = |title, rows: Vec<(String, u64)>| {
            let mut table = Table::new(&[title, ">size", ">share"]);
            for (name, bytes) in rows {
                let share = bytes as f64 / total;
                table.row_with_bar(
                    [name, format_size(bytes), format!("{:.0}%", share * 100.0)],
                    share,
                );
            }
            table
        };
        let roles = self.alive.roles.iter().filter(|role| *role.1 > 0);
        let layers = self.alive.modules.iter().take(LAYER_ROWS);
        let mut lines = Table::new(&["activations of", ">size", ">tensors", "largest", "line"]);
        for line in
            self.alive.lines.iter().filter(|line| line.role == Role::Activation).take(LINE_ROWS)
        {
            let place = line.site.as_ref().map(ToString::to_string).unwrap_or_default();
            lines.row([
                line.operation.into(),
                format_size(line.bytes),
                grouped(line.blocks),
                line.largest.clone(),
                place,
            ]);
        }
        let moment = match self.peak_reached_by.as_ref().map(|origin| origin.phase) {
            Some(Phase::Backward) => " The peak came during backward:",
            Some(Phase::Optimizer) => " The peak came during the optimizer's step:",
            Some(_) => " The peak came during the forward pass:",
            None => "",
        };
        document
            .paragraph(format!("{}{moment}", self.setup))
            .table(shares("role", roles.map(|(role, &bytes)| (role.to_string(), bytes)).collect()))
            .table(shares(
                "layer",
                layers.map(|layer| (layer.module.clone(), layer.bytes)).collect(),
            ))
            .table(lines)
    }
}

impl Report for ModelFit {
    fn document(&self) -> Document {
        let document = match &self.cards {
            Cards::One { result, advice } => self.on_one(result, advice),
            Cards::All { peak_tensor_bytes, cards } => self.on_all(*peak_tensor_bytes, cards),
        };
        document.paragraph(self.notes.join(" "))
    }
}
