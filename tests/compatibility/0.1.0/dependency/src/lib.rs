//! A crate for `:dep` that needs no network.
