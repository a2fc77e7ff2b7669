//! How each role is drawn.

use oomph_memory::Role;

use crate::render::legend::Key;
use crate::render::style::{BLUE, BROWN, Colour, Fill, GREEN, OLIVE, ORANGE, PINK, TEAL, VIOLET};

/// Stands for cached memory in a terminal.
pub(crate) const CACHED_LETTER: char = '·';

/// The colour of a role in every picture, as CSS writes it.
pub fn colour_of(role: Role) -> Colour {
    match role {
        Role::Parameter => VIOLET,
        Role::Gradient => ORANGE,
        Role::OptimizerState => GREEN,
        Role::Activation => BLUE,
        Role::GradientBucket => BROWN,
        Role::GatheredParameter => TEAL,
        Role::Workspace => OLIVE,
        _ => PINK,
    }
}

/// The character that stands for a role in a terminal.
pub(crate) fn letter_of(role: Role) -> char {
    match role {
        Role::Parameter => '█',
        Role::Gradient => '▓',
        Role::OptimizerState => '▒',
        Role::Activation => '░',
        Role::GradientBucket => '%',
        Role::GatheredParameter => '+',
        Role::Workspace => '=',
        _ => '#',
    }
}

/// The legend for a picture of these roles and of the cache around them.
pub(crate) fn keys_with_cache(roles: Vec<Role>) -> Vec<Key> {
    let key_of = |role: Role| Key {
        label: role.to_string(),
        letter: letter_of(role),
        fill: Fill::solid(colour_of(role)),
    };
    let mut keys: Vec<Key> = roles.into_iter().map(key_of).collect();
    keys.push(Key { label: "cached".into(), letter: CACHED_LETTER, fill: Fill::FAINT });
    keys
}
