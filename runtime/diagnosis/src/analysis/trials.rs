//! What running a job under remedies has shown, as data.

/// The name of the fix that is made of others.
pub const COMBINATION: &str = "best combination";
