//! The comment that ends each generated line about a variable, such as `/*oomph take model*/`.
//!
//! The compiler quotes the lines that it complains about, so a tag tells which variable an error
//! concerns and what the line did with it.

/// How every tag starts, and every marker of a copied line too.
pub(super) const OPENING: &str = "/*oomph ";

/// What a generated line does.
#[derive(Clone, Copy)]
pub(super) enum Role {
    /// Hands an old variable to the cell.
    Take,
    /// Shows a variable to a leak check.
    Show,
    /// Starts the statement whose index is the subject.
    Begin,
    /// Fails if a `cfg` attribute turns off the statement whose index is the subject.
    Condition,
    /// Opens the closure around the statement whose index is the subject.
    Catch,
    /// Hands the variables of a statement to those after it.
    Yield,
    /// Stores or drops a new variable.
    Keep,
    /// Makes the compiler name the signature of a closure.
    Signature,
    /// Fails if a closure lacks an ability.
    Ask,
    /// Gives a borrowed variable back.
    Restore,
    /// Makes a trial compilation fail on purpose.
    Trial,
    /// Opens or closes a part of the cell's body.
    Frame,
}

impl Role {
    fn word(self) -> &'static str {
        match self {
            Self::Take => "take",
            Self::Show => "show",
            Self::Begin => "begin",
            Self::Condition => "condition",
            Self::Catch => "catch",
            Self::Yield => "yield",
            Self::Keep => "keep",
            Self::Signature => "signature",
            Self::Ask => "ask",
            Self::Restore => "restore",
            Self::Trial => "trial",
            Self::Frame => "frame",
        }
    }

    /// A whole line of generated code, with its tag.
    pub(super) fn line(self, subject: &str, code: &str) -> String {
        format!("{code} {OPENING}{} {subject}*/\n", self.word())
    }

    /// The subject of a line's tag, if the tag has this role.
    pub(super) fn subject_of(self, line: &str) -> Option<&str> {
        let (role, subject) = role_and_subject(line)?;
        (role == self.word()).then_some(subject)
    }
}

/// Whether a line ends with a tag of any role.
pub(super) fn is_tagged(line: &str) -> bool {
    role_and_subject(line).is_some()
}

fn role_and_subject(line: &str) -> Option<(&str, &str)> {
    let (_, tag) = line.strip_suffix("*/")?.rsplit_once(OPENING)?;
    tag.split_once(' ')
}
