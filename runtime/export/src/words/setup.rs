//! The sentences that say what was simulated.

use std::fmt;

use oomph::units::grouped;
use serde::{Serialize, Serializer};

use crate::answer::{InputTensor, LanguageSetup, ModelFit};
use crate::options::{Loss, Precision};

/// The model and the loop around it, in a few sentences.
pub(super) fn describe(answer: &ModelFit) -> String {
    let model = match &answer.language {
        Some(language) => describe_language_model(answer, language),
        None => describe_model(answer),
    };
    format!("{model} {}", describe_loop(answer))
}

fn describe_language_model(answer: &ModelFit, language: &LanguageSetup) -> String {
    let parameters = grouped(answer.parameters);
    let mut text = format!("The model has {parameters} parameters of {}", language.weights);
    if let Some(format) = language.quantize {
        text += &format!(", and its linear layers are quantised to {}", name_of(format));
        if !answer.settings.inference {
            text += ". `prepare_model_for_kbit_training` has made the rest f32";
        }
    }
    if let Some(rank) = language.lora {
        let layers = match language.lora_targets.as_slice() {
            [] => "all linear layers".to_owned(),
            names => names.join(", "),
        };
        let added = grouped(answer.trained_parameters);
        text += &format!(". LoRA of rank {rank} on {layers} adds {added} parameters");
    }
    text + "."
}

fn describe_model(answer: &ModelFit) -> String {
    let mut sentence = format!("The model has {} parameters", grouped(answer.parameters));
    if !answer.settings.inference && answer.trained_parameters < answer.parameters {
        sentence += &format!(", of which {} are trained,", grouped(answer.trained_parameters));
    }
    let inputs: Vec<String> = answer.inputs.iter().map(InputTensor::to_string).collect();
    format!("{sentence} and takes {}.", inputs.join(", "))
}

fn describe_loop(answer: &ModelFit) -> String {
    let settings = &answer.settings;
    let is_generation = answer.language.as_ref().is_some_and(|language| language.generate);
    let mut work = match settings.loss {
        None if is_generation => {
            "It read the whole context as a prompt, and generated with a growing cache".to_owned()
        }
        None => "Two forward passes ran under `torch.no_grad()`".to_owned(),
        Some(loss) => format!(
            "Two steps ran with {} and {}",
            name_of(settings.optimizer),
            describe_loss(loss, answer.outputs)
        ),
    };
    if settings.checkpoint {
        work += ", with checkpoints";
    }
    match settings.precision {
        Precision::Fp32 => format!("{work}."),
        half => format!("{work}, under autocast to {}.", name_of(half)),
    }
}

fn describe_loss(loss: Loss, outputs: usize) -> String {
    if loss == Loss::Model {
        "the model's own loss".to_owned()
    } else if outputs > 1 {
        format!("a {} loss on the first of its {outputs} outputs", name_of(loss))
    } else {
        format!("a {} loss", name_of(loss))
    }
}

/// The name of a choice in JSON, which is also the one that a user types.
fn name_of(choice: impl Serialize) -> String {
    serde_json::json!(choice).as_str().unwrap_or_default().to_owned()
}

impl fmt::Display for InputTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} {:?}", self.name, self.dtype, self.shape)
    }
}

impl Serialize for InputTensor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
