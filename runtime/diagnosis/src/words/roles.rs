//! How each role is drawn.

use oomph_memory::Role;

use crate::render::svg::COLOURS;

pub(crate) fn colour_of(role: Role) -> &'static str {
    let [blue, orange, green, pink, violet, olive] = COLOURS;
    match role {
        Role::Parameter => violet,
        Role::Gradient => orange,
        Role::OptimizerState => green,
        Role::Activation => blue,
        Role::Workspace => olive,
        _ => pink,
    }
}

/// What stands for a role in a terminal.
pub(crate) fn letter_of(role: Role) -> char {
    match role {
        Role::Parameter => '█',
        Role::Gradient => '▓',
        Role::OptimizerState => '▒',
        Role::Activation => '░',
        Role::Workspace => '=',
        _ => '#',
    }
}
