//! The sizes of a decoder, and how Hugging Face's `config.json` gives them.
//!
//! An error of type `String` here is the end of a sentence about the file.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use oomph_kernels::DType;
use oomph_macros::Holds;
use serde_json::Value;

use super::fields::Fields;
use super::rotary::Rotary;
use crate::context;
use crate::error::fail;
use crate::nn::Quantization;

const FILE_NAME: &str = "config.json";
/// A real configuration has a few kilobytes.
const MOST_FILE_BYTES: u64 = 1 << 22;

// Several times what any published model has. A simulation of more would only take long.
const MOST_LAYERS: usize = 512;
const MOST_HEADS: usize = 1 << 10;
const WIDEST_HEAD: usize = 1 << 12;
const WIDEST_LAYER: usize = 1 << 20;
const MOST_TOKENS: usize = 1 << 24;
const MOST_POSITIONS: usize = 1 << 30;

/// What a user can do about any model that is not built in.
const OTHER_WAY: &str = "`oomph python --card CARD your_script.py` simulates any model that \
                         transformers can load";

/// What transformers takes for the fields that a family's file leaves out.
struct Family {
    model_type: &'static str,
    class: &'static str,
    vocabulary: usize,
    inner_width: usize,
    key_value_heads: Option<usize>,
    head_width: Option<usize>,
    positions: usize,
}

const LLAMA: Family = Family {
    model_type: "llama",
    class: "LlamaForCausalLM",
    vocabulary: 32_000,
    inner_width: 11_008,
    key_value_heads: None,
    head_width: None,
    positions: 2048,
};
const MISTRAL: Family = Family {
    model_type: "mistral",
    class: "MistralForCausalLM",
    inner_width: 14_336,
    key_value_heads: Some(8),
    positions: 131_072,
    ..LLAMA
};
const QWEN2: Family = Family {
    model_type: "qwen2",
    class: "Qwen2ForCausalLM",
    vocabulary: 151_936,
    inner_width: 22_016,
    key_value_heads: Some(32),
    head_width: None,
    positions: 32_768,
};
const QWEN3: Family =
    Family { model_type: "qwen3", class: "Qwen3ForCausalLM", head_width: Some(128), ..QWEN2 };

// The defaults that all families share.
const DEFAULT_WIDTH: usize = 4096;
const DEFAULT_LAYERS: usize = 32;
const DEFAULT_HEADS: usize = 32;
const DEFAULT_WINDOW: usize = 4096;
const DEFAULT_FULL_LAYERS: usize = 28;
const DEFAULT_NORM_EPS: f64 = 1e-6;
const DEFAULT_INITIAL_STD: f64 = 0.02;

/// The sizes of a [`Decoder`](super::Decoder), from a Hugging Face `config.json`, and how its
/// weights are stored. The families are Llama, Mistral, Qwen2 and Qwen3.
#[derive(Debug, Clone, PartialEq, Holds)]
#[non_exhaustive]
pub struct DecoderConfig {
    /// The model's class in transformers, such as `LlamaForCausalLM`.
    pub class: String,
    /// The number of different tokens.
    pub vocabulary: usize,
    /// The length of the longest text that the model was made for. Longer ones run too.
    pub positions: usize,
    /// The type of the weights. It is `f32` if the file names none.
    pub dtype: DType,
    /// How the linear layers but the head are quantised.
    pub quantization: Option<Quantization>,
    pub(super) width: usize,
    /// The width inside the feed-forward layers.
    pub(super) inner_width: usize,
    pub(super) heads: usize,
    pub(super) key_value_heads: usize,
    pub(super) head_width: usize,
    /// For each layer, how many tokens a query sees, if not all before it.
    pub(super) windows: Vec<Option<usize>>,
    pub(super) rotary: Rotary,
    pub(super) norm_eps: f64,
    pub(super) attention_dropout: f64,
    pub(super) initial_std: f64,
    /// The token whose embedding gets no gradient.
    pub(super) padding: Option<usize>,
    pub(super) has_qkv_bias: bool,
    pub(super) has_output_bias: bool,
    pub(super) has_mlp_bias: bool,
    pub(super) has_head_norms: bool,
    /// Whether the head's weight is the embedding's.
    pub(super) is_tied: bool,
}

impl DecoderConfig {
    /// Reads a `config.json` in UTF-8, or that of a folder.
    #[track_caller]
    pub fn read(path: impl AsRef<Path>) -> Self {
        context::note_caller();
        Self::try_read(path.as_ref(), String::from_utf8_lossy)
            .unwrap_or_else(|problem| fail!(File, "DecoderConfig::read", "{problem}"))
    }

    /// Like [`DecoderConfig::read`], for any encoding. The error starts with "cannot".
    #[doc(hidden)]
    pub fn try_read(path: &Path, decode: fn(&[u8]) -> Cow<'_, str>) -> Result<Self, String> {
        let file = if path.is_dir() { path.join(FILE_NAME) } else { path.to_owned() };
        let mut bytes = Vec::new();
        File::open(&file)
            .and_then(|opened| opened.take(MOST_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| format!("cannot read {}: {error}", file.display()))?;
        let config = if bytes.len() as u64 > MOST_FILE_BYTES {
            Err("it is too large to be a model's configuration".to_owned())
        } else {
            Self::parse(&decode(&bytes))
        };
        config.map_err(|problem| format!("cannot use {}: {problem}. {OTHER_WAY}", file.display()))
    }

    /// From the text of a `config.json`. Fields that it lacks have transformers' defaults.
    #[track_caller]
    pub fn from_json(text: &str) -> Self {
        context::note_caller();
        Self::parse(text).unwrap_or_else(|problem| {
            let name = "DecoderConfig::from_json";
            fail!(InvalidInput, name, "cannot use this text: {problem}. {OTHER_WAY}")
        })
    }

    /// Sets the type of the weights.
    pub fn with_dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// Quantises each linear layer but the head as it is made, like a `BitsAndBytesConfig`.
    pub fn quantized(self, quantization: Quantization) -> Self {
        Self { quantization: Some(quantization), ..self }
    }

    /// The number of the model's weights, however they are stored. Tied ones count once.
    pub fn num_parameters(&self) -> usize {
        let query_width = self.heads * self.head_width;
        let key_width = self.key_value_heads * self.head_width;
        let matrices = self.width * (2 * query_width + 2 * key_width + 3 * self.inner_width);
        let vectors = [
            (true, 2 * self.width),
            (self.has_head_norms, 2 * self.head_width),
            (self.has_qkv_bias, query_width + 2 * key_width),
            (self.has_output_bias, self.width),
            (self.has_mlp_bias, 2 * self.inner_width + self.width),
        ];
        let vectors: usize = vectors.iter().filter(|(exists, _)| *exists).map(|(_, n)| n).sum();
        let tables = if self.is_tied { 1 } else { 2 };
        self.windows.len() * (matrices + vectors) + (tables * self.vocabulary + 1) * self.width
    }

    fn parse(text: &str) -> Result<Self, String> {
        let json: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("it is not valid JSON: {error}"))?;
        let fields = Fields::of(&json).ok_or("it is not a JSON object")?;
        let family = family_of(fields)?;
        if let Some(name) =
            fields.text("hidden_act")?.filter(|&name| !["silu", "swish"].contains(&name))
        {
            return Err(format!("its activation is {name:?}, and only \"silu\" is built in"));
        }

        let width = fields.size("hidden_size", WIDEST_LAYER)?.unwrap_or(DEFAULT_WIDTH);
        let heads = fields.size("num_attention_heads", MOST_HEADS)?.unwrap_or(DEFAULT_HEADS);
        let key_value_heads =
            fields.size_or("num_key_value_heads", MOST_HEADS, family.key_value_heads)?;
        let key_value_heads = key_value_heads.unwrap_or(heads);
        if !heads.is_multiple_of(key_value_heads) {
            return Err(format!(
                "`num_attention_heads` is {heads}, which is no multiple of `num_key_value_heads`, {key_value_heads}"
            ));
        }
        let head_width = match fields.size_or("head_dim", WIDEST_HEAD, family.head_width)? {
            Some(head_width) => head_width,
            None if width.is_multiple_of(heads) => width / heads,
            None => {
                return Err(format!("`hidden_size` is {width}, which {heads} heads cannot share"));
            }
        };
        if !head_width.is_multiple_of(2) || head_width > WIDEST_HEAD {
            return Err(format!(
                "a head is {head_width} wide, and has to have an even width of at most {WIDEST_HEAD}"
            ));
        }

        let vocabulary = fields.size("vocab_size", MOST_TOKENS)?.unwrap_or(family.vocabulary);
        let positions = fields.size("max_position_embeddings", MOST_POSITIONS)?;
        let positions = positions.unwrap_or(family.positions);
        let padding = fields.get("pad_token_id").and_then(Value::as_u64).map(|id| id as usize);
        let attention_dropout = fields.number("attention_dropout")?.unwrap_or(0.0);
        if attention_dropout >= 1.0 {
            return Err(format!(
                "`attention_dropout` is {attention_dropout}, and has to be below 1"
            ));
        }
        let model_type = family.model_type;
        let has_output_bias =
            ["llama", "qwen3"].contains(&model_type) && fields.flag("attention_bias")?;
        Ok(Self {
            class: family.class.to_owned(),
            vocabulary,
            positions,
            dtype: dtype_of(fields)?,
            quantization: quantization_of(fields)?,
            width,
            inner_width: fields
                .size("intermediate_size", WIDEST_LAYER)?
                .unwrap_or(family.inner_width),
            heads,
            key_value_heads,
            head_width,
            windows: windows_of(fields, model_type)?,
            rotary: Rotary::read(fields, head_width, positions)?,
            norm_eps: fields.number("rms_norm_eps")?.unwrap_or(DEFAULT_NORM_EPS),
            attention_dropout,
            initial_std: fields.number("initializer_range")?.unwrap_or(DEFAULT_INITIAL_STD),
            padding: padding.filter(|&id| id < vocabulary),
            has_qkv_bias: has_output_bias || model_type == "qwen2",
            has_output_bias,
            has_mlp_bias: model_type == "llama" && fields.flag("mlp_bias")?,
            has_head_norms: model_type == "qwen3",
            is_tied: fields.flag("tie_word_embeddings")?,
        })
    }
}

fn family_of(fields: Fields<'_>) -> Result<Family, String> {
    let Some(model_type) = fields.text("model_type")? else {
        return Err("it has no `model_type`, so it is not the config.json of a model".into());
    };
    let mut families = [LLAMA, MISTRAL, QWEN2, QWEN3].into_iter();
    let family = families.find(|family| family.model_type == model_type).ok_or_else(|| {
        format!("its `model_type` is {model_type:?}, and only llama, mistral, qwen2 and qwen3 are built in")
    })?;
    // A classifier or a reward model has another head, and so no logits over the vocabulary.
    let class = fields.get("architectures").and_then(|classes| classes[0].as_str());
    match class.filter(|class| !class.ends_with("ForCausalLM")) {
        Some(class) => Err(format!("it is of a {class:?}, and only {} is built in", family.class)),
        None => Ok(family),
    }
}

fn dtype_of(fields: Fields<'_>) -> Result<DType, String> {
    match fields.text("dtype")?.or(fields.text("torch_dtype")?) {
        Some("bfloat16") => Ok(DType::BF16),
        Some("float16") => Ok(DType::F16),
        Some("float32") | None => Ok(DType::F32),
        Some(other) => Err(format!("its weights have the type {other:?}, which is not built in")),
    }
}

/// How a model that was saved quantised is stored.
fn quantization_of(fields: Fields<'_>) -> Result<Option<Quantization>, String> {
    let Some(settings) = fields.object("quantization_config")? else { return Ok(None) };
    if let Some(method) = settings.text("quant_method")?.filter(|&name| name != "bitsandbytes") {
        return Err(format!("it is quantised with {method:?}, and only bitsandbytes is built in"));
    }
    Ok(if settings.flag("load_in_8bit")? {
        Some(Quantization::Int8)
    } else if !settings.flag("load_in_4bit")? {
        None
    } else if settings.flag("bnb_4bit_use_double_quant")? {
        Some(Quantization::Nf4Double)
    } else {
        Some(Quantization::Nf4)
    })
}

fn windows_of(fields: Fields<'_>, model_type: &str) -> Result<Vec<Option<usize>>, String> {
    let layers = fields.size("num_hidden_layers", MOST_LAYERS)?.unwrap_or(DEFAULT_LAYERS);
    let is_mistral = model_type == "mistral";
    if model_type == "llama" || !(is_mistral || fields.flag("use_sliding_window")?) {
        return Ok(vec![None; layers]);
    }
    let window = fields.size_or("sliding_window", MOST_POSITIONS, Some(DEFAULT_WINDOW))?;
    match fields.get("layer_types") {
        Some(Value::Array(kinds)) if kinds.len() == layers => {
            Ok(kinds.iter().map(|kind| window.filter(|_| kind == "sliding_attention")).collect())
        }
        Some(_) => Err(format!("`layer_types` has to be a list of {layers} names")),
        None if is_mistral => Ok(vec![window; layers]),
        None => {
            let full = fields.number("max_window_layers")?;
            let full = full.map_or(DEFAULT_FULL_LAYERS, |count| count as usize);
            Ok((0..layers).map(|layer| window.filter(|_| layer >= full)).collect())
        }
    }
}
