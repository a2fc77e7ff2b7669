//! What Tab offers within a command. The table says what each command takes.

use std::path::Path;

use oomph::{AllocatorConfig, Card};

use super::table::{self, ArgumentKind, Command};
use crate::engine::flag::FlagValue;
use crate::engine::runner::Runner;

const DEVICE_KINDS: [&str; 3] = ["cpu", "cuda", "sim"];
/// The words that some option of the allocator takes. Its parser knows which.
const ALLOCATOR_VALUES: [&str; 5] = ["True", "False", "native", "exact", "none"];
const QUOTES: [char; 2] = ['\'', '"'];

/// What could replace the end of a line.
#[derive(Default)]
pub struct Offer {
    /// How many bytes it replaces.
    pub replaced: usize,
    pub candidates: Vec<String>,
}

impl Offer {
    /// The candidates that go on from what was `typed`.
    pub fn among(typed: &str, candidates: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut candidates: Vec<String> = candidates.into_iter().map(Into::into).collect();
        candidates.retain(|candidate| candidate.starts_with(typed));
        Self { replaced: typed.len(), candidates }
    }
}

/// Completes the last word of a command, which may be empty.
pub fn complete(runner: &Runner, line: &str) -> Offer {
    let (words, typed) = split(line);
    let Some((name, arguments)) = words.split_first() else {
        return Offer::among(typed, table::names());
    };
    let Some(command) = table::find(name) else { return Offer::default() };
    let flags = command.flags(&runner.settings);
    let value_of = |word: &str| flags.iter().find(|flag| flag.name == word)?.value.as_ref();

    let mut operands = Vec::new();
    let mut awaited = None;
    for word in arguments {
        if awaited.take().is_some() {
            continue;
        }
        if word.starts_with('-') {
            awaited = value_of(word);
        } else {
            operands.push(*word);
        }
    }
    if command.argument_kind == ArgumentKind::Program && !operands.is_empty() {
        // All that follows is the program's own.
        return files(typed);
    }
    if let Some(value) = awaited {
        return flag_values(value, typed);
    }
    if let Some((flag, typed)) = typed.split_once('=')
        && let Some(value) = value_of(flag)
    {
        return flag_values(value, typed);
    }

    let offer = next_operands(runner, command, &operands, typed);
    if typed.starts_with('-') || (typed.is_empty() && offer.candidates.is_empty()) {
        let unused = flags.iter().filter(|flag| !arguments.contains(&flag.name.as_str()));
        return Offer::among(typed, unused.map(|flag| &flag.name));
    }
    offer
}

/// The finished words of a line, and the one that is being typed. Quotes hold a word together.
fn split(line: &str) -> (Vec<&str>, &str) {
    let mut open_quote = None;
    let is_separator = |character: char| {
        if open_quote == Some(character) {
            open_quote = None;
        } else if open_quote.is_none() && QUOTES.contains(&character) {
            open_quote = Some(character);
        }
        open_quote.is_none() && character.is_whitespace()
    };
    let mut words: Vec<_> = line.split(is_separator).collect();
    let typed = words.pop().unwrap_or_default();
    words.retain(|word| !word.is_empty());
    (words, typed)
}

fn next_operands(runner: &Runner, command: &Command, earlier: &[&str], typed: &str) -> Offer {
    match (command.argument_kind, earlier) {
        (ArgumentKind::Variables, _) => {
            let (listed, typed) = typed.rsplit_once(',').unwrap_or(("", typed));
            let named: Vec<_> =
                earlier.iter().chain([&listed]).flat_map(|word| word.split(',')).collect();
            Offer::among(typed, runner.variables.names().filter(|name| !named.contains(name)))
        }
        (ArgumentKind::Device, []) => Offer::among(typed, DEVICE_KINDS),
        (ArgumentKind::Device, [_kind]) => cards(typed),
        (ArgumentKind::AllocatorOptions, _) => allocator_options(typed),
        (ArgumentKind::Budget, []) => Offer::among(typed, ["card", "off"]),
        (ArgumentKind::CommandName, []) if typed.starts_with(':') => {
            Offer::among(typed, table::names())
        }
        (ArgumentKind::CommandName, []) => {
            Offer::among(typed, table::names().map(|name| &name[1..]))
        }
        (ArgumentKind::Files | ArgumentKind::Program, _) => files(typed),
        (ArgumentKind::Block, []) if command.is_on_command_line => files(typed),
        _ => Offer::default(),
    }
}

fn flag_values(value: &FlagValue, typed: &str) -> Offer {
    match value {
        FlagValue::Card => cards(typed),
        FlagValue::AllocatorOptions => allocator_options(typed),
        FlagValue::File => files(typed),
        FlagValue::OneOf(words) => Offer::among(typed, words),
        FlagValue::Other(_) => Offer::default(),
    }
}

fn cards(typed: &str) -> Offer {
    Offer::among(typed, Card::all().map(|card| card.name))
}

/// Completes the last of some options such as `backend:native,max_split_size_mb:128`.
fn allocator_options(typed: &str) -> Offer {
    let option = typed.rsplit([',', '\'', '"']).next().unwrap_or_default();
    let Some((key, value)) = option.split_once(':') else {
        return Offer::among(option, AllocatorConfig::KEYS.map(|key| format!("{key}:")));
    };
    let is_valid = |value: &&str| format!("{key}:{value}").parse::<AllocatorConfig>().is_ok();
    Offer::among(value, ALLOCATOR_VALUES.into_iter().filter(is_valid))
}

/// The files and folders whose paths start so. Hidden ones have to be asked for.
fn files(typed: &str) -> Offer {
    let quote = typed.chars().next().filter(|first| QUOTES.contains(first));
    let path = typed.trim_matches(QUOTES);
    let (folder, start) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));

    let mut candidates = Vec::new();
    for entry in Path::new(".").join(folder).read_dir().into_iter().flatten().flatten() {
        let Ok(name) = entry.file_name().into_string() else { continue };
        if name.starts_with(start) && (start.starts_with('.') || !name.starts_with('.')) {
            candidates.push(written(&format!("{folder}{name}"), entry.path().is_dir(), quote));
        }
    }
    Offer { replaced: typed.len(), candidates }
}

/// A path as a command reads it. A folder's quote stays open, since the path goes on.
fn written(path: &str, is_folder: bool, typed_quote: Option<char>) -> String {
    let is_plain = |character: char| character.is_alphanumeric() || "/._-+,=@:".contains(character);
    let quote = match typed_quote {
        None if path.chars().all(is_plain) => "",
        _ if path.contains('\'') => "\"",
        Some('"') => "\"",
        _ => "'",
    };
    let end = if is_folder { "/" } else { quote };
    format!("{quote}{path}{end}")
}
