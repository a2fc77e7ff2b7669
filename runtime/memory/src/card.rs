//! The capacity of common cards.

use std::str::FromStr;

use crate::invalid::InvalidInput;
use crate::suggest::did_you_mean;
use crate::units::{MIB, parse_size};

/// The context of a card that nobody has measured, which is about that of the others.
const UNKNOWN_CONTEXT: u64 = 400 * MIB;
/// The size that PyTorch gives a cuBLAS workspace before Hopper.
const WORKSPACE: u64 = 8_519_680;
/// The same from Hopper on.
const HOPPER_WORKSPACE: u64 = 32 * MIB;

/// NVIDIA's architectures, the oldest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Generation {
    Pascal,
    Volta,
    Turing,
    Ampere,
    Ada,
    Hopper,
}

/// A row of the table of cards.
struct NamedCard {
    name: &'static str,
    capacity: u64,
    context: u64,
    generation: Generation,
}

impl NamedCard {
    const fn new(name: &'static str, capacity: u64, context: u64, generation: Generation) -> Self {
        Self { name, capacity, context, generation }
    }
}

/// `docs/cards.md` says where the figures come from.
static CARDS: [NamedCard; 14] = [
    NamedCard::new("gtx1080", 8_503_951_360, 380 * MIB, Generation::Pascal),
    NamedCard::new("gtx1080ti", 11_715_084_288, 490 * MIB, Generation::Pascal),
    NamedCard::new("t4", 15_633_219_584, 141_426_688, Generation::Turing),
    NamedCard::new("p100", 17_071_734_784, 840 * MIB, Generation::Pascal),
    NamedCard::new("v100-16", 16_943_939_584, 1330 * MIB, Generation::Volta),
    NamedCard::new("v100-32", 34_080_817_152, 430 * MIB, Generation::Volta),
    NamedCard::new("rtx3060", 12_616_466_432, 1850 * MIB, Generation::Ampere),
    NamedCard::new("rtx3090", 25_447_890_944, 660 * MIB, Generation::Ampere),
    NamedCard::new("rtx4090", 25_253_904_384, 460 * MIB, Generation::Ada),
    NamedCard::new("l4", 23_583_784_960, UNKNOWN_CONTEXT, Generation::Ada),
    NamedCard::new("a10", 23_609_475_072, 240 * MIB, Generation::Ampere),
    NamedCard::new("a100-40", 42_298_834_944, 510 * MIB, Generation::Ampere),
    NamedCard::new("a100-80", 84_975_550_464, 510 * MIB, Generation::Ampere),
    NamedCard::new("h100", 85_030_076_416, 980 * MIB, Generation::Hopper),
];

/// A GPU model, as far as memory goes. Parse one from a name such as `V100 32` or from a size.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Card {
    /// The name in the table, or the size as it was written.
    pub name: String,
    /// The bytes that CUDA reports as the card's total.
    pub capacity: u64,
    /// The bytes that the driver and its libraries take before any tensor exists.
    pub context: u64,
    /// The bytes of each of cuBLAS's two workspaces.
    pub workspace: u64,
}

impl Card {
    /// Every card that has a name.
    pub fn all() -> impl Iterator<Item = Card> {
        CARDS.iter().map(|card| Card {
            name: card.name.into(),
            capacity: card.capacity,
            context: card.context,
            workspace: Self::workspace_for(card.generation >= Generation::Hopper),
        })
    }

    /// The size of the workspace that PyTorch gives cuBLAS.
    pub fn workspace_for(hopper: bool) -> u64 {
        if hopper { HOPPER_WORKSPACE } else { WORKSPACE }
    }

    /// Whether it computes in `bf16`. Cards before Ampere have only `f16`.
    pub fn has_bf16(&self) -> bool {
        self.in_table().is_none_or(|card| card.generation >= Generation::Ampere)
    }

    /// Whether the card is one of [`Card::all`] rather than a bare size.
    pub fn is_named(&self) -> bool {
        self.in_table().is_some()
    }

    fn in_table(&self) -> Option<&'static NamedCard> {
        CARDS.iter().find(|card| card.name == self.name)
    }
}

/// A name without the differences that do not matter: case, spaces and dashes.
fn normalised(name: &str) -> String {
    name.to_lowercase().replace([' ', '-', '_'], "")
}

impl FromStr for Card {
    type Err = InvalidInput;

    fn from_str(text: &str) -> Result<Self, InvalidInput> {
        let wanted = normalised(text);
        let without_unit = wanted.strip_suffix("gb").unwrap_or(&wanted);
        if let Some(card) = Card::all().find(|card| normalised(&card.name) == without_unit) {
            return Ok(card);
        }
        // A bare number such as 3090 is a mistyped name far more often than a size in bytes.
        if wanted.starts_with(|first: char| first.is_ascii_digit())
            && wanted.ends_with(char::is_alphabetic)
            && let Ok(capacity) = parse_size(text)
        {
            let name = text.replace(' ', "");
            return Ok(Card { name, capacity, context: UNKNOWN_CONTEXT, workspace: WORKSPACE });
        }
        let names = CARDS.each_ref().map(|card| card.name);
        Err(InvalidInput::new(format!(
            "There is no card `{text}`.{} The cards are {}, or any size such as `24GiB`.",
            did_you_mean(&wanted, names),
            names.join(", ")
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_ignore_case_spaces_and_dashes() {
        for name in ["V100 32", "v10032", "V100-32GB"] {
            assert_eq!(name.parse::<Card>().unwrap().name, "v100-32");
        }
        assert_eq!("2 GiB".parse::<Card>().unwrap().capacity, 2 << 30);
    }

    #[test]
    fn an_unknown_card_suggests_the_nearest() {
        for (typed, meant) in [("rtx4099", "rtx4090"), ("3090", "rtx3090"), ("1080ti", "gtx1080ti")]
        {
            let message = typed.parse::<Card>().unwrap_err().to_string();
            assert!(message.contains(&format!("Did you mean `{meant}`?")), "{message}");
        }
    }
}
