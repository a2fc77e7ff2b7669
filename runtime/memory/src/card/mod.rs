//! The capacity of common cards.

mod chip;
mod table;

use std::str::FromStr;

use crate::card::chip::{AMPERE, AMPERE_A100, HOPPER};
pub use crate::card::chip::{Capability, Chip};
use crate::card::table::{ASSUMED, CARDS, COMMON, NamedCard};
use crate::invalid::InvalidInput;
use crate::suggest::did_you_mean;
use crate::units::{MIB, format_size, parse_size};

/// The size that PyTorch gives a cuBLAS workspace before Hopper.
const WORKSPACE: u64 = 8_519_680;
/// The same on Hopper and Blackwell.
const HOPPER_WORKSPACE: u64 = 32 * MIB;

/// A bare size has the chip of an A10, which runs all common kernels.
const UNKNOWN_CHIP: Chip = AMPERE.with(72);

/// The words of a product's name that people may leave out.
const BRAND_WORDS: [&str; 3] = ["nvidia", "geforce", "tesla"];

/// A GPU model, as far as memory goes. Parse one from a name such as `V100 32` or from a size.
///
/// A size in `GiB` is exact. One in `GB` is what cards are sold with, and has the capacity of the
/// smallest such card, if there is any.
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
        CARDS.iter().map(Self::from_row)
    }

    /// The cards that an overview shows.
    #[doc(hidden)]
    pub fn common() -> impl Iterator<Item = Card> {
        Self::all().filter(|card| COMMON.contains(&card.name.as_str()))
    }

    /// The size of the workspace that PyTorch gives cuBLAS, before Hopper or from then on.
    pub fn workspace_for(hopper: bool) -> u64 {
        if hopper { HOPPER_WORKSPACE } else { WORKSPACE }
    }

    /// What the allocator can have of it.
    #[doc(hidden)]
    pub fn available(&self) -> u64 {
        self.capacity.saturating_sub(self.context)
    }

    /// Whether it computes in `bf16`. Cards before Ampere have only `f16`.
    pub fn has_bf16(&self) -> bool {
        self.chip().capability >= AMPERE_A100
    }

    /// Whether the card is one of [`Card::all`] rather than a bare size.
    pub fn is_named(&self) -> bool {
        self.in_table().is_some()
    }

    /// The name that NVIDIA's driver gives it.
    #[doc(hidden)]
    pub fn product_name(&self) -> String {
        match self.in_table() {
            Some(card) => card.product_name.into(),
            None => format!("Simulated {}", self.name),
        }
    }

    #[doc(hidden)]
    pub fn chip(&self) -> Chip {
        self.in_table().map_or(UNKNOWN_CHIP, |card| card.chip)
    }

    /// What a size such as `48GB` was taken to mean, where that is not 48 GiB.
    #[doc(hidden)]
    pub fn explain_size(&self) -> Option<String> {
        let smallest =
            smallest_sold_as(&self.name).filter(|card| card.capacity == self.capacity)?;
        let size = smallest.advertised_gb;
        Some(format!(
            "`{}` has the {} of `{}`, the smallest card that is sold with {size} GB. \
             Name your card for its own capacity, or write `{size}GiB` for exactly that.",
            self.name,
            format_size(smallest.capacity),
            smallest.name
        ))
    }

    fn from_row(row: &NamedCard) -> Self {
        Self {
            name: row.name.into(),
            capacity: row.capacity,
            context: row.context,
            workspace: Self::workspace_for(row.chip.capability >= HOPPER),
        }
    }

    fn in_table(&self) -> Option<&'static NamedCard> {
        CARDS.iter().find(|card| card.name == self.name)
    }
}

/// A name without the differences that do not matter: case, spaces, dashes and brands.
fn normalised(name: &str) -> String {
    let mut name = name.to_lowercase().replace([' ', '-', '_'], "");
    for word in BRAND_WORDS {
        name = name.replace(word, "");
    }
    name
}

/// Whether a normalised name is ours for a card or the driver's, with or without its size.
fn is_name_of(card: &NamedCard, wanted: &str) -> bool {
    let size = card.advertised_gb;
    let model = card.name.split('-').next().unwrap_or(card.name);
    let product = normalised(card.product_name);
    let has_size =
        |stem: &str| ["", "g", "gb"].iter().any(|unit| wanted == format!("{stem}{size}{unit}"));
    let without_unit = wanted.strip_suffix("gb").unwrap_or(wanted);
    without_unit == card.name || wanted == product || has_size(model) || has_size(&product)
}

/// Of the cards that are sold with a size such as `48GB`, the one with the least memory.
fn smallest_sold_as(size: &str) -> Option<&'static NamedCard> {
    let size = size.to_lowercase();
    let number = size.strip_suffix("gb").or(size.strip_suffix('g'))?;
    let gigabytes: u64 = number.parse().ok()?;
    CARDS.iter().filter(|card| card.advertised_gb == gigabytes).min_by_key(|card| card.capacity)
}

impl FromStr for Card {
    type Err = InvalidInput;

    fn from_str(text: &str) -> Result<Self, InvalidInput> {
        let wanted = normalised(text);
        if let Some(card) = CARDS.iter().find(|card| is_name_of(card, &wanted)) {
            return Ok(Self::from_row(card));
        }
        // A bare number such as 3090 is a mistyped name far more often than a size in bytes.
        if wanted.starts_with(|first: char| first.is_ascii_digit())
            && wanted.ends_with(char::is_alphabetic)
            && let Ok(exact) = parse_size(text)
        {
            let name = text.replace(' ', "");
            let capacity = smallest_sold_as(&name).map_or(exact, |card| card.capacity);
            return Ok(Card { name, capacity, context: ASSUMED, workspace: WORKSPACE });
        }
        let names: Vec<_> = CARDS.iter().map(|card| card.name).collect();
        Err(InvalidInput::new(format!(
            "There is no card `{text}`.{} The cards are {}, or any size such as `24GiB`.",
            did_you_mean(&wanted, names.iter().copied()),
            names.join(", ")
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::GIB;

    fn card(name: &str) -> Card {
        name.parse().unwrap()
    }

    #[test]
    fn a_card_answers_to_the_drivers_name_and_to_its_size() {
        for (typed, meant) in [
            ("NVIDIA GeForce RTX 4070 Ti SUPER", "rtx4070tisuper"),
            ("Tesla V100-SXM2-16GB", "v100-16"),
            ("RTX A6000", "a6000"),
            ("RTX 6000 Ada", "rtx6000ada"),
            ("L40S 48GB", "l40s"),
            ("RTX 4060 Ti", "rtx4060ti"),
            ("RTX 4060 Ti 8GB", "rtx4060ti"),
            ("RTX 4060 Ti 16G", "rtx4060ti-16"),
            ("GeForce RTX 3060", "rtx3060"),
            ("rtx3060-12", "rtx3060"),
            ("rtx3060-8", "rtx3060-8"),
            ("a4000", "a4000"),
            ("t4gb", "t4"),
        ] {
            assert_eq!(card(typed).name, meant, "{typed}");
        }
        for absent in ["rtx4090-48", "a100", "nvidia", ""] {
            assert!(absent.parse::<Card>().is_err(), "{absent}");
        }
        assert!(Card::all().all(|known| card(&known.name) == known));
        assert_eq!(Card::common().count(), COMMON.len());
    }

    #[test]
    fn gigabytes_overstate_no_card_that_is_sold_with_them() {
        for row in CARDS {
            let size = row.advertised_gb;
            assert!(card(&format!("{size}GB")).capacity <= row.capacity, "{}", row.name);
            assert_eq!(card(&format!("{size}GiB")).capacity, size * GIB);
        }
        let sold = card("48 gb");
        assert_eq!(sold.capacity, card("l40").capacity);
        assert!(sold.explain_size().unwrap().contains("44.40 GiB of `l40`"));
        assert_eq!(card("2GB").capacity, 2 * GIB);
        assert!(["2GB", "48GiB", "l40"].iter().all(|name| card(name).explain_size().is_none()));
    }

    #[test]
    fn hopper_and_blackwell_have_the_large_workspace() {
        for name in ["h100", "h200", "b200", "b300", "rtx5060", "rtx5090", "rtxpro6000"] {
            assert_eq!(card(name).workspace, 32 * MIB);
        }
        assert_eq!(card("l40s").workspace, 8_519_680);
    }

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
