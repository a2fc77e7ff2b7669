//! Each change in the terms of someone who trains or serves a model with transformers and peft.

use super::{Advice, python};
use crate::analysis::evidence::Language;
use crate::analysis::trials::{Change, HalfPrecision, ModelChange, OptimizerKind};

/// What is done with a language model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ModelTask {
    /// It is trained by a `Trainer`. The job's argument is the batch.
    Training,
    /// It reads texts. The job's argument is the batch.
    Inference,
    /// It continues texts. The job's argument is the length of the context.
    Generation,
}

const IN_ARGUMENTS: &str = "# in TrainingArguments";

impl ModelChange {
    fn code(&self) -> String {
        match *self {
            Self::Checkpointing => format!("gradient_checkpointing=True  {IN_ARGUMENTS}"),
            Self::HalfWeights(half) => {
                format!("dtype=torch.{}  # in from_pretrained", half.in_torch())
            }
            Self::EightBitOptimizer => format!(r#"optim="adamw_bnb_8bit"  {IN_ARGUMENTS}"#),
            Self::Lora { rank } => lora(rank),
            Self::FourBitWeights { half, is_training, added_lora } => {
                let mut lines = vec![
                    format!(
                        r#"nf4 = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.{})"#,
                        half.in_torch()
                    ),
                    format!(
                        "model = AutoModelForCausalLM.from_pretrained(name, quantization_config=nf4, dtype=torch.{})",
                        half.in_torch()
                    ),
                ];
                if is_training {
                    // The function would switch checkpoints on, which are a remedy of their own.
                    lines.push("model = prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)".into());
                }
                lines.extend(added_lora.map(lora));
                lines.join("\n")
            }
        }
    }
}

fn lora(rank: usize) -> String {
    format!(r#"model = get_peft_model(model, LoraConfig(r={rank}, target_modules="all-linear"))"#)
}

fn name(change: &Change, task: ModelTask) -> &'static str {
    match (change, task) {
        (Change::SmallerArgument { .. }, ModelTask::Generation) => "shorter context",
        _ => change.name(Language::Python),
    }
}

fn code(change: &Change, task: ModelTask) -> String {
    match (change, task) {
        (Change::SmallerArgument { from, to }, ModelTask::Generation) => {
            format!(
                "truncation=True, max_length={to}  # in the tokenizer's call, in place of {from}"
            )
        }
        (Change::SmallerArgument { from, to }, ModelTask::Training) => {
            format!("per_device_train_batch_size={to}  {IN_ARGUMENTS}, in place of {from}")
        }
        (Change::LeanOptimizer(OptimizerKind::Adam | OptimizerKind::AdamW), _) => {
            format!(r#"optim="adamw_torch_fused"  {IN_ARGUMENTS}"#)
        }
        (Change::Autocast { half, .. }, ModelTask::Training) => {
            let switch = if *half == HalfPrecision::BF16 { "bf16" } else { "fp16" };
            format!("{switch}=True  {IN_ARGUMENTS}")
        }
        (Change::OfModel(change), _) => change.code(),
        _ => python::code(change),
    }
}

impl Advice {
    /// Words the fixes for a user of transformers.
    #[doc(hidden)]
    pub fn put_in_terms_of(&mut self, task: ModelTask) {
        let mut fixes = std::mem::take(&mut self.fixes);
        for fix in &mut fixes {
            let changes = fix.changes().to_vec();
            fix.lines = changes.iter().map(|change| code(change, task)).collect();
            let names = changes.iter().map(|change| name(change, task).to_owned());
            if fix.recipe.is_single() {
                fix.name = names.collect();
            } else {
                fix.parts = names.collect();
            }
        }
        self.set_fixes(fixes);
    }
}
