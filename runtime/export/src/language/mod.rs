//! A language model from its `config.json`, in place of an exported graph.

mod job;

use std::cell::Cell;
use std::fs::File;
use std::io::Read;
use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::anyhow;
use job::ModelJob;
use oomph::imported::{
    AllocatorOption, Change, HalfPrecision, ImportedJob, ModelChange, ModelTask, OptimizerKind,
    at_line,
};
use oomph::models::DecoderConfig;
use oomph::nn::Module;
use oomph::{Card, DType, Device, ErrorKind, Tensor};

use crate::answer::{CardResults, Caveat, InputTensor, LanguageSetup, ModelFit};
use crate::batch::Bounds;
use crate::cards::{Tried, try_cards};
use crate::error::Error;
use crate::options::{Loss, Optimizer, Options, Precision, Quantize, Settings, Weights};
use crate::simulate::{SizeKind, Workload};

/// The length of a text where none is given, unless the model's longest is shorter.
const DEFAULT_SEQ: usize = 2048;
/// The rank of the adapters that are tried as a remedy.
const ADVISED_RANK: usize = 16;
// Far beyond any real job.
const LARGEST_BATCH: usize = 1 << 24;
const LONGEST_SEQ: usize = 1 << 24;
const LARGEST_RANK: usize = 1 << 16;

/// Whether a path is meant as a configuration. Those in Hugging Face's cache have no ending.
pub fn is_config(path: &Path) -> bool {
    if path.is_dir() {
        return path.join("config.json").exists();
    }
    let starts_as_object = || {
        let mut first = [0];
        File::open(path).and_then(|mut file| file.read_exact(&mut first)).is_ok() && first == *b"{"
    };
    match path.extension() {
        Some(ending) if ending.eq_ignore_ascii_case("json") => true,
        Some(ending) if ending == "pt2" => false,
        _ => path.is_file() && starts_as_object(),
    }
}

pub fn fit(path: &Path, options: &Options, devices: &[Device]) -> Result<ModelFit, Error> {
    // A byte order mark chooses UTF-16, in which PowerShell saves files.
    let config = DecoderConfig::try_read(path, |bytes| encoding_rs::UTF_8.decode(bytes).0)
        .map_err(|problem| anyhow!("{problem}."))?;
    let job = plan(config, options)?;
    // Older cards have other kernels for attention, so a recent one stands for all.
    let main = devices.iter().position(has_bf16).unwrap_or(0);
    let trained_parameters = count_trained(&job, &devices[main])?;

    let is_generation = job.task == ModelTask::Generation;
    let workload = Workload {
        run: &|size| job.run(size),
        size: if is_generation { job.seq } else { job.batch },
        size_kind: if is_generation { SizeKind::Tokens } else { SizeKind::Batch },
        allowed: Some(Bounds {
            least: 1,
            most: if is_generation { LONGEST_SEQ } else { LARGEST_BATCH },
        }),
        is_training: job.task == ModelTask::Training,
        standing: Vec::new(),
        remedies: Some(remedies(&job, &devices[main])),
    };
    let Tried { mut cards, peak, snapshot } = try_cards(&workload, options, devices, main)
        .map_err(|problem| problem.context(format!("cannot simulate {}", path.display())))?;
    if let CardResults::One { advice, .. } = &mut cards {
        advice.put_in_terms_of(job.task);
    }

    let shape = vec![job.batch, job.seq];
    Ok(ModelFit {
        model: job.config.class.clone(),
        parameters: job.config.num_parameters() as u64,
        trained_parameters,
        batch: job.batch,
        inputs: vec![InputTensor { name: "input_ids".into(), dtype: DType::I64, shape }],
        outputs: 1,
        settings: job.settings,
        language: Some(LanguageSetup {
            seq: job.seq,
            generate: is_generation,
            weights: job.config.dtype.name(),
            quantize: job.config.quantization.and_then(Quantize::of),
            lora: job.rank,
            lora_targets: job.targets.clone(),
            max_position_embeddings: job.config.positions,
        }),
        cards,
        alive: peak.alive,
        peak_reached_by: peak.reached_by,
        notes: caveats(&job, devices),
        snapshot,
    })
}

fn has_bf16(device: &Device) -> bool {
    device.card().is_none_or(Card::has_bf16)
}

/// The job that the options ask for, if they make sense together.
fn plan(mut config: DecoderConfig, options: &Options) -> Result<ModelJob, Error> {
    let misuse = |problem: &str| Err(Error::Misuse(problem.to_owned()));
    if options.batch_axis != 0 || !options.sizes.is_empty() || options.settings.loss.is_some() {
        return misuse(
            "`--batch-axis`, `--size` and `--loss` are for exported models. \
             A config.json takes `--batch` and `--seq`.",
        );
    }
    let wanted = &options.language;
    let batch = options.batch.map_or(1, NonZeroUsize::get);
    let seq = wanted.seq.map_or(DEFAULT_SEQ.min(config.positions), NonZeroUsize::get);
    let rank = wanted.lora.map(NonZeroUsize::get);
    for (option, size, most) in [
        ("--batch", batch, LARGEST_BATCH),
        ("--seq", seq, LONGEST_SEQ),
        ("--lora", rank.unwrap_or(0), LARGEST_RANK),
    ] {
        if size > most {
            return misuse(&format!("`{option}` can be at most {most}, not {size}."));
        }
    }

    config.dtype = wanted.weights.map_or(config.dtype, Weights::dtype);
    config.quantization = wanted.quantize.map(Quantize::format).or(config.quantization);
    let task = match (wanted.generate, options.settings.inference) {
        (true, _) => ModelTask::Generation,
        (false, true) => ModelTask::Inference,
        (false, false) => ModelTask::Training,
    };
    let is_training = task == ModelTask::Training;
    if is_training && config.quantization.is_some() && rank.is_none() {
        return misuse(
            "Quantised weights cannot be trained. Add `--lora 16` to train adapters beside them, \
             or `--generate`.",
        );
    }

    let mut targets = wanted.lora_targets.clone();
    targets.retain(|target| target != "all-linear");
    let loss = is_training.then_some(Loss::Model);
    let settings = Settings { inference: !is_training, loss, ..options.settings };
    Ok(ModelJob { config, task, settings, batch, seq, rank, targets })
}

/// The weights that get a gradient. Building the model also shows whether LoRA's targets exist.
fn count_trained(job: &ModelJob, device: &Device) -> Result<u64, Error> {
    let count = Cell::new(0);
    let code = &|_| {
        let parameters = at_line(None, || job.model()).parameters();
        count.set(
            parameters.iter().filter(|weight| weight.requires_grad()).map(Tensor::numel).sum(),
        );
    };
    match device.scope(|| ImportedJob { code, standing: &[] }.measure(1)) {
        Ok(_) => Ok(count.get() as u64),
        Err(error) if error.kind() == ErrorKind::InvalidInput => {
            Err(Error::Misuse(error.to_string()))
        }
        Err(error) => Err(Error::Model(error.into())),
    }
}

/// The changes that transformers and peft offer, and that the job does not have yet.
fn remedies(job: &ModelJob, device: &Device) -> Vec<Change> {
    let ModelJob { config, settings, .. } = job;
    let half = match config.dtype {
        DType::F16 => HalfPrecision::F16,
        _ if has_bf16(device) => HalfPrecision::BF16,
        _ => HalfPrecision::F16,
    };
    let is_training = job.task == ModelTask::Training;
    let trains_all = is_training && job.rank.is_none();
    let has_foreach_adam = matches!(settings.optimizer, Optimizer::Adam | Optimizer::Adamw);
    let added_lora = trains_all.then_some(ADVISED_RANK);

    let of_model = [
        (is_training && !settings.checkpoint, ModelChange::Checkpointing),
        (config.dtype == DType::F32 && !trains_all, ModelChange::HalfWeights(half)),
        (trains_all && has_foreach_adam, ModelChange::EightBitOptimizer),
        (trains_all, ModelChange::Lora { rank: ADVISED_RANK }),
        (
            config.quantization.is_none(),
            ModelChange::FourBitWeights { half, is_training, added_lora },
        ),
    ];
    let of_loop = [
        (trains_all && has_foreach_adam, Change::LeanOptimizer(OptimizerKind::AdamW)),
        (
            is_training && settings.precision == Precision::Fp32,
            Change::Autocast { half, is_training },
        ),
        (true, Change::Allocator(AllocatorOption::ExpandableSegments)),
    ];
    let all = of_model.map(|(applies, change)| (applies, Change::OfModel(change)));
    all.into_iter()
        .chain(of_loop)
        .filter_map(|(applies, change)| applies.then_some(change))
        .collect()
}

fn caveats(job: &ModelJob, devices: &[Device]) -> Vec<Caveat> {
    let mut caveats = Vec::new();
    let old_cards = devices.iter().filter_map(Device::card).filter(|card| !card.has_bf16());
    let cards: Vec<String> = old_cards.map(|card| card.name.clone()).collect();
    if !cards.is_empty() {
        if job.config.dtype == DType::BF16 {
            caveats.push(Caveat::NoBf16Weights { cards });
        } else if job.settings.precision == Precision::Bf16 {
            caveats.push(Caveat::NoBf16 { cards, is_models_own: false });
        }
    }
    if job.seq > job.config.positions {
        caveats.push(Caveat::BeyondPositions(job.config.positions));
    }
    caveats.push(Caveat::Simulated { has_convolutions: false });
    caveats
}
