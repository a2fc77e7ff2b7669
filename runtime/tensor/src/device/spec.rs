//! The names of devices, such as `sim v100-32 context=1GiB`.

use std::fmt;
use std::str::FromStr;

use oomph_memory::units::{format_size, parse_size};
use oomph_memory::{Card, InvalidInput, nearest};

const FORMS: &str = "Write `cuda`, `cuda:1`, `cuda gtx1080`, `cpu`, `cpu 2GiB` or `sim v100-32`.";
/// The card of a simulated host. No name that a user can write gives it.
const HOST: &str = "host";
/// A petabyte, which is more than any size that a user can write.
const UNLIMITED: u64 = 1 << 50;
const SETTINGS: [&str; 3] = ["capacity", "context", "workspace"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Cpu,
    Cuda(usize),
    Sim,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Spec {
    pub(super) kind: Kind,
    /// A simulated device always has one.
    pub(super) card: Option<Card>,
    /// The bytes of each cuBLAS workspace. `None` leaves them to the GPU that is present.
    pub(super) workspace: Option<u64>,
    settings: Vec<String>,
}

impl FromStr for Spec {
    type Err = InvalidInput;

    fn from_str(text: &str) -> Result<Self, InvalidInput> {
        let (settings, words): (Vec<_>, Vec<_>) =
            text.split_whitespace().partition(|word| word.contains('='));
        let kind = parse_kind(&words)?;
        let mut card =
            (words.len() > 1).then(|| words[1..].join(" ").parse::<Card>()).transpose()?;
        let is_size = |card: &&mut Card| !card.is_named();
        // A size on a real device is what tensors get. A small card cannot be all context.
        if let Some(card) = card
            .as_mut()
            .filter(is_size)
            .filter(|card| kind != Kind::Sim || card.capacity <= card.context)
        {
            card.context = 0;
        }
        let workspace = match kind {
            Kind::Cpu => Some(0),
            _ => card
                .as_ref()
                .filter(|card| kind == Kind::Sim || card.is_named())
                .map(|card| card.workspace),
        };
        let mut spec = Self { kind, card, workspace, settings: Vec::new() };
        settings.into_iter().try_for_each(|setting| spec.apply(setting))?;
        match &spec.card {
            None if kind == Kind::Sim => Err(needs_card("sim")),
            Some(card) if card.context >= card.capacity => Err(InvalidInput::new(format!(
                "A capacity of {} with a context of {} leaves no memory for tensors.",
                format_size(card.capacity),
                format_size(card.context)
            ))),
            _ => Ok(spec),
        }
    }
}

fn needs_card(what: &str) -> InvalidInput {
    InvalidInput::new(format!(
        "`{what}` needs a card or a size, as in `sim v100-32` or `sim 24GiB`."
    ))
}

fn parse_kind(words: &[&str]) -> Result<Kind, InvalidInput> {
    let first = words.first().copied().unwrap_or_default().to_lowercase();
    let index = first.strip_prefix("cuda:").and_then(|index| index.parse().ok());
    let meant = match (first.as_str(), index) {
        ("cpu", _) => return Ok(Kind::Cpu),
        ("sim", _) => return Ok(Kind::Sim),
        ("cuda", _) => return Ok(Kind::Cuda(0)),
        (_, Some(index)) => return Ok(Kind::Cuda(index)),
        ("gpu", _) => Some("cuda".to_owned()),
        _ => {
            let card =
                words.join(" ").parse::<Card>().ok().map(|card| format!("sim {}", card.name));
            card.or_else(|| nearest(&first, ["cpu", "cuda", "sim"]).map(String::from))
        }
    };
    let hint = meant.map(|meant| format!(" Did you mean `{meant}`?")).unwrap_or_default();
    Err(InvalidInput::new(format!("There is no device `{}`.{hint} {FORMS}", words.join(" "))))
}

impl Spec {
    /// A terabyte that no name selects.
    pub(super) fn simulated_host() -> Self {
        let mut card: Card = "1024GiB".parse().expect("it is a size");
        (card.name, card.context) = (HOST.into(), 0);
        Self { kind: Kind::Sim, card: Some(card), workspace: Some(0), settings: Vec::new() }
    }

    /// A simulation of its card. Where it has none, that is one of this capacity, context and workspace.
    pub(super) fn simulated(
        &self,
        [capacity, context, workspace]: [u64; 3],
        is_unlimited: bool,
    ) -> Self {
        let mut card = self.card.clone().unwrap_or_else(|| {
            let mut card: Card = "1GiB".parse().expect("it is a size");
            (card.name, card.capacity, card.context) =
                (format_size(capacity).replace(' ', ""), capacity, context);
            card
        });
        if is_unlimited {
            card.capacity = UNLIMITED;
        }
        Self { kind: Kind::Sim, card: Some(card), workspace: Some(workspace), ..self.clone() }
    }

    pub(super) fn is_host(&self) -> bool {
        self.kind == Kind::Cpu || self.card.as_ref().is_some_and(|card| card.name == HOST)
    }

    fn apply(&mut self, setting: &str) -> Result<(), InvalidInput> {
        let (key, value) = setting.split_once('=').unwrap_or_default();
        let field = match (key, &mut self.card) {
            ("workspace", _) => self.workspace.insert(0),
            ("capacity", Some(card)) => &mut card.capacity,
            ("context", Some(card)) => &mut card.context,
            ("capacity" | "context", None) => return Err(needs_card(setting)),
            _ => {
                let hint = nearest(key, SETTINGS).map(|key| format!(" Did you mean `{key}`?"));
                return Err(InvalidInput::new(format!(
                    "A device has no setting `{key}`.{} Its settings are {}.",
                    hint.unwrap_or_default(),
                    SETTINGS.join(", ")
                )));
            }
        };
        *field = parse_size(value)?;
        self.settings.push(setting.to_owned());
        Ok(())
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Cpu => f.write_str("cpu")?,
            Kind::Cuda(index) => write!(f, "cuda:{index}")?,
            Kind::Sim => f.write_str("sim")?,
        }
        let mut words = self.card.iter().map(|card| &card.name).chain(&self.settings);
        words.try_for_each(|word| write!(f, " {word}"))
    }
}
