//! `oomph fit` and `:fit MODEL.pt2`: an exported PyTorch model, trained on a simulated card.
//!
//! `archive` reads the file and `lower` turns its graph into a `Program`. `training` is the job
//! that runs one, which `simulate` hands to the same trials as a cell's `:fit` and `:advise`.

mod archive;
mod batch;
mod call;
mod expression;
mod forward;
mod lower;
mod notes;
mod operations;
mod origin;
mod program;
mod report;
mod schema;
mod simulate;
mod ties;
mod training;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::thread;

use anyhow::{Context, Result};
use oomph::report::{Rendered, Report};
use oomph::{Card, Device};

use batch::{Size, Sizes};
use report::{Cards, ModelFit};
use training::{Settings, Training};

/// A name from an archive is cut to so many characters.
const LONGEST_NAME: usize = 200;

/// The model, and how to train it.
#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// A file from torch.export.save, with or without weights
    model: PathBuf,
    /// The batch size [default: that of the export's example]
    #[arg(long, value_name = "N")]
    batch: Option<NonZeroUsize>,
    /// The axis of the inputs that is the batch
    #[arg(long, value_name = "AXIS", default_value = "0")]
    batch_axis: usize,
    /// Another dynamic size, such as input_ids:1=512
    #[arg(long, value_name = "INPUT:AXIS=N")]
    size: Vec<Size>,
    #[command(flatten)]
    settings: Settings,
}

/// An option that does not go with the model, or a value that means nothing.
#[derive(Debug)]
pub struct Misuse(pub String);

impl std::fmt::Display for Misuse {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Misuse {}

/// Says whether a model fits. That it does not is an answer too, and so a success.
pub fn run(arguments: &Arguments, card: Option<&str>) -> Result<Rendered> {
    let wants_all = card.is_some_and(|card| card.eq_ignore_ascii_case("all"));
    let named = card.filter(|_| !wants_all).map(str::to_owned);
    let names =
        named.map_or_else(|| Card::all().map(|card| card.name).collect(), |name| vec![name]);
    let open =
        |name| Device::new(&format!("sim {name}")).map_err(|error| Misuse(error.to_string()));
    let devices: Vec<_> = names.iter().map(open).collect::<Result<_, _>>()?;
    let report =
        archive::read(&arguments.model).and_then(|it| assess(arguments, it, &devices, wants_all));
    let report = match report {
        Err(error) if error.is::<Misuse>() => return Err(error),
        report => {
            report.with_context(|| format!("cannot simulate {}", arguments.model.display()))?
        }
    };
    Ok(report.render())
}

/// `searches_all` asks for the largest batch on each of several devices.
fn assess(
    arguments: &Arguments,
    archive: archive::Archive,
    devices: &[Device],
    searches_all: bool,
) -> Result<ModelFit> {
    let (program, mut settings) = (&lower::lower(&archive)?, arguments.settings);
    let sizes = Sizes::new(
        program,
        &archive.program.range_constraints,
        arguments.batch_axis,
        &arguments.size,
    )?;
    drop(archive);
    let batch = arguments.batch.map_or(sizes.example, NonZeroUsize::get);
    let bindings = sizes.bind(batch).map_err(|problem| Misuse(problem.to_string()))?;
    let loss =
        (!settings.inference).then(|| training::choose_loss(program, settings.loss)).transpose()?;
    settings.loss = loss.map(|loss| loss.0);
    let training = &Training { program, sizes, settings, loss };
    let (peak, cards) = match devices {
        [device] => {
            let result = Box::new(training.on_card(device, batch)?);
            (result.peak.clone(), Cards::One { result, advice: training.remedies(device, batch)? })
        }
        _ => {
            let trial = if searches_all { Training::on_card } else { Training::measure };
            let cards = on_each(devices, |device| trial(training, device, batch))?;
            (
                cards[0].peak.clone(),
                Cards::All { peak_tensor_bytes: cards[0].peak_tensor_bytes, cards },
            )
        }
    };
    let describe = |input: &program::Input| {
        let recorded = &program.tensors[input.slot];
        Ok(format!("{}: {} {:?}", input.name, recorded.dtype, recorded.shape(&bindings)?))
    };
    let inputs: Vec<_> = program.inputs.iter().map(describe).collect::<Result<_>>()?;
    Ok(ModelFit {
        model: program.name.to_string(),
        parameters: notes::parameters(program, |_| true),
        setup: notes::setup(training, &inputs),
        notes: notes::caveats(training, &Vec::from_iter(devices.iter().filter_map(Device::card))),
        alive: peak.alive,
        peak_reached_by: peak.reached_by,
        batch,
        inputs,
        settings,
        cards,
    })
}

/// Each device gets a thread.
fn on_each<T: Send>(
    devices: &[Device],
    work: impl Fn(&Device) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(devices.iter().map(|device| scope.spawn(|| work(device))));
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// A name from an archive, which can neither steer a terminal nor fill it.
fn printable(name: &str) -> String {
    name.chars().filter(|letter| !letter.is_control()).take(LONGEST_NAME).collect()
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn names_from_an_archive_stay_text_in_html() {
        #[derive(Parser)]
        struct Line {
            #[command(flatten)]
            arguments: Arguments,
        }
        let file = include_bytes!("../../../tests/pytorch/exports/mlp.pt2");
        let mut archive = archive::parse(std::io::Cursor::new(file)).unwrap();
        for node in &mut archive.program.graph_module.graph.nodes {
            node.metadata.nn_module_stack = Some("a,,<script>;b,<img>,Linear".into());
            node.metadata.stack_trace = Some(r#"File "<svg>.py", line 1, in forward"#.into());
        }
        let arguments = Line::parse_from(["fit", "mlp.pt2", "--batch", "9999"]).arguments;
        let report = assess(&arguments, archive, &[Device::new("sim t4").unwrap()], false);
        let html = report.unwrap().render().html;
        for tag in ["script", "img", "svg"] {
            assert!(
                html.contains(&format!("&lt;{tag}&gt;")) && !html.contains(&format!("<{tag}>"))
            );
        }
    }
}
