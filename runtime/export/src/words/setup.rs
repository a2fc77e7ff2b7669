//! The sentences that say what was simulated.

use std::fmt;

use oomph::units::grouped;
use serde::{Serialize, Serializer};

use crate::answer::{InputTensor, ModelFit};
use crate::options::{Loss, Precision};

/// The model and the loop around it, in two sentences.
pub(super) fn describe(answer: &ModelFit) -> String {
    format!("{} {}", describe_model(answer), describe_loop(answer))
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
    let work = match settings.loss {
        None => "Two forward passes ran under `torch.no_grad()`".to_owned(),
        Some(loss) => format!(
            "Two steps ran with {} and {}",
            name_of(settings.optimizer),
            describe_loss(loss, answer.outputs)
        ),
    };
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
