//! The two ways in which a question can go unanswered.

use std::fmt;

/// Why there is no answer. A model that does not fit is an answer, and no error.
#[derive(Debug)]
pub enum Error {
    /// An option means nothing, or does not go with the model. The text is whole sentences.
    Misuse(String),
    /// The file cannot be read, or its model cannot be simulated.
    Model(anyhow::Error),
}

impl From<anyhow::Error> for Error {
    fn from(problem: anyhow::Error) -> Self {
        Self::Model(problem)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Misuse(problem) => f.write_str(problem),
            // The alternate form includes the causes.
            Self::Model(problem) => write!(f, "{problem:#}"),
        }
    }
}

impl std::error::Error for Error {}
