//! From a list of frames to the user's line, the operation and the role of a block.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, PoisonError};

use oomph_memory::{Origin, Phase, Role, Stack};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::snapshot::frame::{Activity, Frame, Owner, printable};
use crate::snapshot::pickle::Value;

/// Deeper than Python's own limit on recursion.
const MAX_FRAMES: usize = 4096;
/// Names are kept for good, so a file cannot add many, or long ones.
const MAX_NAMES: usize = 1 << 14;
const MAX_NAME_CHARS: usize = 48;
const MAX_DIMENSIONS: usize = 64;

/// An origin's names are `'static`, since a live device's are constants.
fn keep_name(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    let name = String::from_iter(name.chars().take(MAX_NAME_CHARS));
    match names.get(&*name) {
        Some(known) => known,
        None if names.len() == MAX_NAMES => "",
        None => {
            let kept: &str = name.leak();
            names.insert(kept);
            kept
        }
    }
}

/// A frame's file, line and function.
type Written<'a> = (&'a [u8], u32, &'a [u8]);

/// Reads each frame and each stack once, however often a file refers to it.
#[derive(Default)]
pub(super) struct Stacks<'a> {
    /// Each with the facts that our own snapshots add.
    frames: Vec<(Frame, Option<Origin>)>,
    /// Places among the frames, by a value's identity and by what it says. `None` says nothing.
    known_frames: FxHashMap<u32, Option<u32>>,
    equal_frames: FxHashMap<Written<'a>, Option<u32>>,
    /// The same two for stacks.
    known: FxHashMap<(u32, u32), Arc<Stack>>,
    equal: FxHashMap<Vec<u32>, Arc<Stack>>,
}

impl<'a> Stacks<'a> {
    /// The stack of a block or of a trace entry, if it has a list of frames.
    pub fn of(&mut self, record: Value<'a>) -> Option<Arc<Stack>> {
        let list = record.get("frames")?;
        let content = list.content()?;
        if let Some(known) = self.known.get(&content) {
            return Some(known.clone());
        }
        let places =
            Vec::from_iter(list.as_list()?.take(MAX_FRAMES).filter_map(|frame| self.frame(frame)));
        let stack =
            self.equal.get(&places).cloned().unwrap_or_else(|| Arc::new(self.read_stack(&places)));
        self.equal.insert(places, stack.clone());
        self.known.insert(content, stack.clone());
        Some(stack)
    }

    fn frame(&mut self, value: Value<'a>) -> Option<u32> {
        *self.known_frames.entry(value.identity()).or_insert_with(|| {
            let line = value.number("line").and_then(|line| line.try_into().ok()).unwrap_or(0);
            let key = (value.text("filename"), line, value.text("name"));
            *self.equal_frames.entry(key).or_insert_with(|| {
                let (frame, ours) =
                    (Frame::new(key.0, line, key.2), value.get("oomph").map(our_origin));
                (frame.matters() || ours.is_some()).then(|| {
                    self.frames.push((frame, ours));
                    self.frames.len() as u32 - 1
                })
            })
        })
    }

    /// The frames come innermost first.
    fn read_stack(&self, places: &[u32]) -> Stack {
        let frames = Vec::from_iter(places.iter().map(|&place| &self.frames[place as usize].0));
        let first_of = |owner| frames.iter().position(|frame| frame.owner == owner);
        let line =
            first_of(Owner::User).or(first_of(Owner::Package)).or(first_of(Owner::Framework));
        let site = line.map(|at| frames[at].site.clone());
        let inside = &frames[..line.unwrap_or(frames.len())];
        let activities = || frames.iter().filter_map(|frame| frame.activity);
        let does = |wanted| activities().any(|activity| activity == wanted);
        let innermost = activities().find(|&activity| activity != Activity::Request);
        let (role, phase) = match innermost {
            Some(Activity::Workspace) => (Role::Workspace, Phase::Forward),
            Some(Activity::Weights) => (Role::Parameter, Phase::Forward),
            Some(Activity::ModuleCall | Activity::Layers) => (Role::Activation, Phase::Forward),
            Some(Activity::BackwardCall | Activity::Backward) => (Role::Gradient, Phase::Backward),
            Some(Activity::Optimizer) => (Role::OptimizerState, Phase::Optimizer),
            _ => (Role::Other, Phase::Forward),
        };
        let ours = places.first().and_then(|&place| self.frames[place as usize].1.clone());
        let mut origin = ours.unwrap_or_else(|| {
            let mut guessed = Origin::default();
            guessed.role = role;
            // A checkpoint runs modules again during backward.
            guessed.phase = if does(Activity::Backward) { Phase::Backward } else { phase };
            guessed.operation = keep_name(operation(&frames));
            guessed.module = inside.iter().find_map(|frame| frame.in_package.clone());
            guessed
        });
        let in_module = |frame: &&Frame| frame.activity == Some(Activity::ModuleCall);
        let outer = frames.iter().rposition(in_module).map_or(0, |at| at + 1);
        let can_start_round = !does(Activity::Layers)
            && site.is_some()
            && matches!(
                (origin.role, origin.phase),
                (Role::Activation | Role::Other, Phase::Forward)
            );
        origin.site = site;
        Stack {
            origin: Arc::new(origin),
            has_users_line: first_of(Owner::User).is_some(),
            is_empty: frames.is_empty(),
            in_request: does(Activity::Request),
            starts_backward: innermost == Some(Activity::BackwardCall) && !does(Activity::Backward),
            path: FxBuildHasher.hash_one(places),
            outer_path: can_start_round.then(|| FxBuildHasher.hash_one(&places[outer..])),
        }
    }
}

/// What Python called last: the outermost native operation, or else the innermost function.
fn operation<'a>(frames: &[&'a Frame]) -> &'a str {
    let native = frames.iter().take_while(|frame| frame.owner == Owner::Native).count();
    let outermost = frames[..native].iter().rev().chain(frames.get(native));
    outermost.filter_map(|frame| frame.operation.as_deref()).next().unwrap_or_default()
}

/// What our own snapshots add to their innermost frame.
fn our_origin(facts: Value<'_>) -> Origin {
    let text = |key| printable(facts.text(key));
    let is = |key, name: serde_json::Value| name == *text(key);
    let phases = [Phase::Backward, Phase::Optimizer];
    let shape = facts.items("shape").take(MAX_DIMENSIONS).filter_map(Value::as_u64);
    let mut origin = Origin::default();
    origin.shape = shape.map(|length| length as usize).collect();
    origin.dtype = keep_name(&text("dtype"));
    origin.role = Role::ALL
        .iter()
        .copied()
        .find(|role| is("role", serde_json::json!(role)))
        .unwrap_or_default();
    origin.operation = keep_name(&text("operation"));
    origin.phase =
        phases.into_iter().find(|phase| is("phase", serde_json::json!(phase))).unwrap_or_default();
    origin.module = Some(text("module")).filter(|module| !module.is_empty()).map(Arc::from);
    origin
}
