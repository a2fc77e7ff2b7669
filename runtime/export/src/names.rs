//! Makes the names in an untrusted archive safe to print.

/// A name is cut to so many characters, which is more than any real one has.
const LONGEST_NAME: usize = 200;

/// A name from an archive, in a form that can neither steer a terminal nor fill it.
pub fn printable(name: &str) -> String {
    name.chars().filter(|letter| !letter.is_control()).take(LONGEST_NAME).collect()
}
