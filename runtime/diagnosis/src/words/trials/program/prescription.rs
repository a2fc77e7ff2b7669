//! Remedies in a Python program's own terms. A trial runs exactly what a report prints.

use std::collections::BTreeMap;

use serde::Serialize;

use super::patch::{Draft, Edit};
use crate::analysis::trials::survey::{Argument, Call, Library, Made, Span, Survey};
use crate::analysis::trials::{AllocatorOption, Change, ProgramChange};
use crate::words::trials::python;

/// All that some remedies change about a program.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Prescription {
    /// Its changed lines.
    pub edits: Vec<Edit>,
    /// Arguments of library classes that none of its lines calls.
    pub keywords: Vec<Keyword>,
    /// The allocator's option.
    #[serde(skip)]
    pub allocator: Option<AllocatorOption>,
    /// The value of `{batch}`.
    #[serde(skip)]
    pub batch_argument: Option<usize>,
    /// How many turns the user's own loop now takes for each update.
    #[serde(skip)]
    pub(super) batches_of_an_update: Option<usize>,
}

/// An argument for each object of a class.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Keyword {
    module: String,
    class_name: String,
    name: &'static str,
    /// A Python literal.
    value: String,
    #[serde(skip)]
    site: Option<(String, u32)>,
}

/// A prescription that is being written. `remedies` and `step` have a method for each remedy.
pub(super) struct Writer<'a> {
    pub survey: &'a Survey,
    drafts: BTreeMap<&'a str, Draft<'a>>,
    pub prescription: Prescription,
}

impl Prescription {
    /// Writes changes that [`Survey::candidates`] has found no obstacle to.
    pub fn new(survey: &Survey, changes: &[Change]) -> Self {
        let drafts = survey.files.iter().map(|(path, file)| (path.as_str(), Draft::new(file)));
        let mut writer = Writer { survey, drafts: drafts.collect(), prescription: Self::default() };
        for change in changes {
            match change {
                Change::LeanOptimizer(_) => writer.fuse_optimizers(),
                Change::Checkpoints(_) => writer.place_checkpoints(),
                Change::NoGrad { .. } => writer.stop_idle_graphs(),
                Change::Allocator(option) => writer.prescription.allocator = Some(*option),
                Change::OfProgram(ProgramChange::EightBitOptimizer) => writer.use_eight_bits(),
                Change::OfProgram(ProgramChange::Release(repairs)) => writer.release(repairs),
                Change::SmallerArgument { to, .. }
                | Change::OfProgram(ProgramChange::Accumulation { to, .. }) => {
                    writer.set_batch(*to)
                }
                Change::Autocast { .. }
                | Change::FreeGradients
                | Change::Budget { .. }
                | Change::OfModel(_) => {}
            }
        }
        writer.rewrite_step(changes);

        let edits = writer.drafts.iter().flat_map(|(path, draft)| draft.edits(path));
        Self { edits: edits.collect(), ..writer.prescription }
    }

    /// The code to paste, in pieces that each start with a comment on where they go.
    pub fn lines(&self) -> Vec<String> {
        let mut pieces = Vec::new();
        if let Some(option) = self.allocator {
            let setting = option.setting();
            pieces.push(format!("# In the shell:\nexport PYTORCH_CUDA_ALLOC_CONF={setting}"));
        }
        if let Some(batch) = self.batch_argument {
            pieces.push(python::comment(&format!("On the command line, {batch} for {{batch}}.")));
        }
        for Keyword { class_name, name, value, site, .. } in &self.keywords {
            let origin = site.as_ref().map(|(path, line)| format!(" that {path}:{line} makes"));
            let heading = format!("For the {class_name}{}:", origin.unwrap_or_default());
            pieces.push(format!("{}\n{name}={value}", python::comment(&heading)));
        }
        pieces.extend(self.edits.iter().map(in_words));
        if let Some(batches) = self.batches_of_an_update {
            pieces.push(format!(
                "# An update now takes {batches} batches. Adjust anything that counts them as updates,\n\
                 # such as `range(steps)` or a scheduler's `len(loader)`."
            ));
        }
        pieces
    }
}

fn in_words(edit: &Edit) -> String {
    let Edit { path, line, removed, added } = edit;
    let lines = match removed.len() {
        0 | 1 => format!("line {line}"),
        count => format!("lines {line} to {}", line + count - 1),
    };
    let heading = if added.is_empty() {
        format!("{path}, remove {lines}: {}", removed[0].trim())
    } else if removed.is_empty() {
        format!("{path}, before {lines}:")
    } else {
        format!("{path}, in place of {lines}:")
    };
    [&[python::comment(&heading)], &added[..]].concat().join("\n")
}

impl<'a> Writer<'a> {
    /// The draft of the file that a span is in.
    pub fn at(&mut self, span: &Span) -> &mut Draft<'a> {
        self.file(&span.path).expect("a survey has each file that it points into")
    }

    pub fn file(&mut self, path: &str) -> Option<&mut Draft<'a>> {
        self.drafts.get_mut(path)
    }

    /// Gives a constructor an argument: in the user's own call, or else wherever it is called.
    pub fn set_keyword(&mut self, made: &Made, name: &'static str, value: impl ToString) {
        let value = value.to_string();
        let Made { module, class_name, site, call } = made.clone();
        match (&call, call.as_ref().and_then(|call| argument_named(call, name))) {
            (_, Some(Argument { value: old, .. })) => {
                self.at(old).replace(old.start..old.end, &value);
            }
            (Some(call), None) if !call.has_spread => self.add_argument(call, name, &value),
            _ => {
                self.prescription.keywords.push(Keyword { module, class_name, name, value, site });
            }
        }
    }

    fn add_argument(&mut self, call: &Call, name: &str, value: &str) {
        let text = self.survey.text_of(&call.whole);
        let inside = text.strip_suffix(')').unwrap_or(text).trim_end();
        let draft = self.at(&call.whole);
        let Some(last) = call.arguments.last() else {
            let end = call.whole.end - 1;
            let is_taken = draft.has_text_added_at(end);
            let separator = if is_taken { ", " } else { "" };
            return draft.replace(end..end, &format!("{separator}{name}={value}"));
        };
        if last.whole.end == call.whole.end {
            // A lone generator shares the call's parentheses, and now needs its own.
            draft.replace(last.whole.start..last.whole.start, "(");
            draft.replace(last.whole.end..last.whole.end, &format!(", {name}={value})"));
        } else if draft.starts_its_line(&last.whole) && last.keyword.is_some() {
            let indentation = draft.indentation_at(&last.whole);
            let addition = format!("{name}={value},\n{indentation}");
            draft.replace_verbatim(last.whole.start..last.whole.start, addition);
        } else {
            // An argument in parentheses ends later than its span does.
            let after_last = inside.get(last.whole.end - call.whole.start..).unwrap_or_default();
            let code = after_last.split(['#', ',']).next().unwrap_or_default();
            let end = last.whole.end + code.trim_end().len();
            draft.replace(end..end, &format!(", {name}={value}"));
        }
    }

    /// Takes an argument out of a call that has another before it.
    pub fn remove_keyword(&mut self, call: &Call, name: &str) {
        for pair in call.arguments.windows(2) {
            if pair[1].keyword.as_deref() == Some(name) {
                let Span { path, start, end } = pair[1].whole.clone();
                let between = Span { path, start: pair[0].whole.end, end: start };
                let comma = self.survey.text_of(&between).find(',').unwrap_or(0);
                self.at(&call.whole).replace(between.start + comma..end, "");
            }
        }
    }

    fn set_batch(&mut self, size: usize) {
        let survey = self.survey;
        if survey.batch_argument.is_some() {
            self.prescription.batch_argument = Some(size);
            return;
        }
        let Some(batch) = &survey.batch else { return };
        let trainer = survey.trainer_of(Library::Transformers).filter(|_| batch.places.is_empty());
        if let Some(trainer) = trainer {
            let name = match batch.is_for_training {
                true => "per_device_train_batch_size",
                false => "per_device_eval_batch_size",
            };
            self.set_keyword(&trainer.made, name, size);
        }
        for place in &batch.places {
            self.at(place).replace(place.start..place.end, &size.to_string());
        }
    }
}

pub(super) fn argument_named<'a>(call: &'a Call, name: &str) -> Option<&'a Argument> {
    call.arguments.iter().find(|argument| argument.keyword.as_deref() == Some(name))
}
