//! From a file and a question to the answer.

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::Result;
use oomph::Device;
use oomph::imported::Language;

use crate::answer::{Caveat, InputTensor, ModelFit};
use crate::archive::{self, Archive};
use crate::batch::Sizes;
use crate::cards::{Tried, open_devices, try_cards};
use crate::error::Error;
use crate::expression::Bindings;
use crate::lower::lower;
use crate::options::{LanguageOptions, Options, Settings};
use crate::program::Program;
use crate::simulate::{SizeKind, Workload};
use crate::training::{Objective, Training};
use crate::{caveats, language};

/// Simulates the model in a file from `torch.export.save`, or the language model of a Hugging Face
/// `config.json` or its folder, and says whether it fits.
///
/// Only the file's JSON is read. No weight is loaded, and nothing in the file is executed.
pub fn fit(model: &Path, options: &Options) -> Result<ModelFit, Error> {
    let devices = open_devices(&options.cards)?;
    if language::is_config(model) {
        return language::fit(model, options, &devices);
    }
    let archive = archive::read(model).map_err(Error::Model);
    match archive.and_then(|archive| assess(archive, options, &devices)) {
        Err(Error::Model(problem)) => {
            Err(Error::Model(problem.context(format!("cannot simulate {}", model.display()))))
        }
        outcome => outcome,
    }
}

fn assess(archive: Archive, options: &Options, devices: &[Device]) -> Result<ModelFit, Error> {
    if options.language != LanguageOptions::default() {
        return Err(Error::Misuse(
            "`--seq`, `--lora`, `--quantize`, `--weights` and `--generate` are for a config.json. \
             An exported model has its layers and types already, and takes `--size`."
                .into(),
        ));
    }
    let program = &lower(&archive)?;
    let sizes = Sizes::new(program, &archive.program.range_constraints, options)?;
    // A large graph's JSON takes more memory than its simulation.
    drop(archive);

    let batch = options.batch.map_or(sizes.example_batch, NonZeroUsize::get);
    let bindings = sizes.bind(batch)?;
    let objective = if options.settings.inference {
        None
    } else {
        Some(Objective::choose(program, options.settings.loss)?)
    };
    let settings = Settings { loss: objective.map(|objective| objective.loss), ..options.settings };

    let training = Training { program, sizes, settings, objective };
    let mut workload = Workload {
        run: &|batch| training.run(batch),
        size: batch,
        size_kind: SizeKind::Batch,
        allowed: training.sizes.allowed_batches,
        is_training: objective.is_some(),
        standing: Vec::new(),
        remedies: None,
    };
    let mut notes = caveats::find(program, &settings, devices);
    if settings.checkpoint {
        let best = devices[0].scope(|| workload.job().best_checkpoints(batch));
        let checkpoints = best.map_err(anyhow::Error::from)?;
        notes.push(Caveat::CheckpointsPlaced(checkpoints.code(Language::Python)));
        workload.standing.push(checkpoints);
    }
    let Tried { cards, peak, snapshot } = try_cards(&workload, options, devices, 0)?;
    Ok(ModelFit {
        model: program.name.to_string(),
        parameters: program.count_parameters(|_| true),
        trained_parameters: program.count_parameters(|weight| weight.is_trained),
        batch,
        inputs: input_tensors(program, &bindings)?,
        outputs: program.outputs.len(),
        settings,
        language: None,
        cards,
        alive: peak.alive,
        peak_reached_by: peak.reached_by,
        notes,
        snapshot,
    })
}

fn input_tensors(program: &Program, bindings: &Bindings) -> Result<Vec<InputTensor>> {
    let mut tensors = Vec::new();
    for input in &program.inputs {
        let recorded = &program.tensors[input.slot];
        let shape = recorded.shape(bindings)?;
        tensors.push(InputTensor { name: input.name.clone(), dtype: recorded.dtype, shape });
    }
    Ok(tensors)
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use oomph::report::Report;

    use super::*;
    use crate::options::Cards;

    #[test]
    fn names_from_an_archive_stay_text_in_html() {
        let file = include_bytes!("../../../tests/pytorch/exports/mlp.pt2");
        let mut archive = archive::parse(Cursor::new(file)).unwrap();
        for node in &mut archive.program.graph_module.graph.nodes {
            node.metadata.nn_module_stack = Some("a,,<script>;b,<img>,Linear".into());
            node.metadata.stack_trace = Some(r#"File "<svg>.py", line 1, in forward"#.into());
        }
        let cards = Cards::One("t4".into());
        let devices = open_devices(&cards).unwrap();
        let options = Options { cards, batch: NonZeroUsize::new(9999), ..Options::default() };

        let html = assess(archive, &options, &devices).unwrap().render().html;
        for tag in ["script", "img", "svg"] {
            assert!(html.contains(&format!("&lt;{tag}&gt;")), "{tag}");
            assert!(!html.contains(&format!("<{tag}>")), "{tag}");
        }
    }

    #[test]
    fn wrong_usage_is_told_from_a_bad_file() {
        let exports = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/pytorch/exports");
        let model = exports.join("mlp_static.pt2");
        for options in [
            Options { cards: Cards::One("t5".into()), ..Options::default() },
            Options { batch: NonZeroUsize::new(9999), ..Options::default() },
            Options { batch_axis: 9, ..Options::default() },
            Options { sizes: vec!["y:1=3".parse().unwrap()], ..Options::default() },
        ] {
            assert!(matches!(fit(&model, &options), Err(Error::Misuse(_))), "{options:?}");
        }
        assert!(matches!(fit(&exports, &Options::default()), Err(Error::Model(_))));
    }
}
