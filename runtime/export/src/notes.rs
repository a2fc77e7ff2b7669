//! What was simulated, and what a reader has to know to trust the figures.

use clap::ValueEnum;
use oomph::Card;
use oomph::units::grouped;

use super::program::{Program, Weight};
use super::training::{Loss, Precision, Training};

/// So many names stand for a longer list.
const EXAMPLES: usize = 2;

fn name_of(choice: impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// The elements of the parameters that `counts` takes, with tied ones counted once.
pub fn parameters(program: &Program, counts: fn(&Weight) -> bool) -> u64 {
    let own =
        program.weights.iter().filter(|it| it.is_parameter && it.tied_to.is_none() && counts(it));
    let shapes = own.filter_map(|it| program.tensors[it.slot].shape(&Default::default()).ok());
    shapes.map(|shape| shape.iter().product::<usize>() as u64).sum()
}

/// The loop, in a sentence or two.
pub fn setup(training: &Training<'_>, inputs: &[String]) -> String {
    let Training { program, settings, .. } = training;
    let (all, trained) = (parameters(program, |_| true), parameters(program, |it| it.is_trained));
    let share = match training.loss {
        Some(_) if trained < all => format!(", of which {} are trained,", grouped(trained)),
        _ => String::new(),
    };
    let work = match training.loss {
        None => "Two forward passes ran under `torch.no_grad()`".into(),
        Some((loss, _)) => {
            let loss = match loss {
                Loss::Model => "the model's own loss".into(),
                _ if program.outputs.len() > 1 => format!(
                    "a {} loss on the first of its {} outputs",
                    name_of(loss),
                    program.outputs.len()
                ),
                _ => format!("a {} loss", name_of(loss)),
            };
            format!("Two steps ran with {} and {loss}", name_of(settings.optimizer))
        }
    };
    let precision = match settings.precision {
        Precision::Fp32 => String::new(),
        half => format!(", under autocast to {}", name_of(half)),
    };
    format!(
        "The model has {} parameters{share} and takes {}. {work}{precision}.",
        grouped(all),
        inputs.join(", ")
    )
}

/// `cards` are those that the answer is for.
pub fn caveats(training: &Training<'_>, cards: &[&Card]) -> Vec<String> {
    let (program, mut notes) = (training.program, Vec::new());
    let has_mode = |mode| program.steps.iter().any(|step| step.is_training() == Some(mode));
    match (training.loss.is_some(), has_mode(true), has_mode(false)) {
        (true, false, true) => notes.push(
            "The model was exported in eval mode, so it has no dropout masks and no batch statistics. Call `model.train()` before exporting it for training.".into(),
        ),
        (false, true, _) => notes.push(
            "The model was exported in training mode, so dropout and batch norms run as in training. Call `model.eval()` before exporting it for inference.".into(),
        ),
        _ => {}
    }
    if program.assumes_all_trained && training.loss.is_some() {
        notes.push(
            "An archive of this age does not say which parameters are frozen, so all were trained."
                .into(),
        );
    }
    let tie = |it: &Weight| Some(format!("`{}` is `{}`", it.name, it.tied_to.as_ref()?));
    let ties = Vec::from_iter(program.weights.iter().filter_map(tie));
    if !ties.is_empty() {
        let more = if ties.len() > EXAMPLES {
            format!(", and {} more", ties.len() - EXAMPLES)
        } else {
            String::new()
        };
        notes.push(format!(
            "Tied weights count once: {}{more}.",
            ties[..ties.len().min(EXAMPLES)].join(", ")
        ));
    }
    let old =
        Vec::from_iter(cards.iter().filter(|card| !card.has_bf16()).map(|card| card.name.as_str()));
    if training.settings.precision == Precision::Bf16 && !old.is_empty() {
        notes.push(format!(
            "There is no hardware for bf16 on {}. Use `--precision fp16` there.",
            old.join(", ")
        ));
    }
    let uses = |names: &[&str]| {
        program.steps.iter().any(|step| names.iter().any(|it| step.name.starts_with(it)))
    };
    if uses(&["lstm", "gru", "rnn_"]) {
        notes.push("Recurrent layers ran as plain operations. On a GPU, cuDNN keeps a buffer of another size.".into());
    }
    let workspaces =
        if uses(&["conv"]) { ", and cuDNN's convolutions take workspace beyond this" } else { "" };
    notes.push(format!("All figures are simulated. A real card varies by some hundred MiB{workspaces}, so leave a margin."));
    notes
}
