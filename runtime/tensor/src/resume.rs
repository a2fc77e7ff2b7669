//! Saving all that a run needs to go on, and loading it again.
//!
//! An error of type `String` here is the end of a sentence about the file or the state.

use std::path::Path;

use crate::device::Device;
use crate::error::{self, Error, ErrorKind, Handler, fail};
use crate::nn::{self, Module, StateDict};
use crate::tensor::{Element, Tensor};
use crate::{context, random};

/// The name under which a state says what it is of.
const KIND: &str = "kind";
const TRAINING_RUN: &str = "training run";

/// Something other than a model whose state can be saved: an optimizer, a scheduler, a
/// [`GradScaler`](crate::optim::GradScaler) or a [`DataLoader`](crate::data::DataLoader).
pub trait Stateful {
    /// Its state. Large tensors share its memory, and numbers are tensors on the host.
    fn state_dict(&self) -> StateDict;

    /// Takes on a state. Its tensors may be on any device, so they have to be copied.
    #[track_caller]
    fn load_state_dict(&mut self, state: &StateDict);

    /// Says why a state does not suit it, such as "it lacks `lr`". A file is checked with this before
    /// anything is loaded.
    fn check_state_dict(&self, _state: &StateDict) -> Result<(), String> {
        Ok(())
    }

    /// Writes its state as a safetensors file.
    #[track_caller]
    fn save_state(&self, path: impl AsRef<Path>)
    where
        Self: Sized,
    {
        nn::save(&self.state_dict(), path);
    }

    /// Loads a file that [`Stateful::save_state`] wrote.
    #[track_caller]
    fn load_state(&mut self, path: impl AsRef<Path>)
    where
        Self: Sized,
    {
        let state = read_onto_host(path.as_ref());
        if let Err(problem) = self.check_state_dict(&state) {
            fail!(File, "load_state", "cannot use {}: {problem}", path.as_ref().display());
        }
        self.load_state_dict(&state);
    }
}

impl<S: Stateful + ?Sized> Stateful for Box<S> {
    fn state_dict(&self) -> StateDict {
        S::state_dict(self)
    }

    fn load_state_dict(&mut self, state: &StateDict) {
        S::load_state_dict(self, state);
    }

    fn check_state_dict(&self, state: &StateDict) -> Result<(), String> {
        S::check_state_dict(self, state)
    }
}

/// Writes a model, the state of `parts` and this thread's random numbers as one safetensors file.
/// An earlier file stays whole until the new one is.
#[track_caller]
pub fn save_training(
    path: impl AsRef<Path>,
    model: &(impl Module + ?Sized),
    parts: &[&dyn Stateful],
) {
    save_run(path.as_ref(), model.state_dict(), parts);
}

#[track_caller]
fn save_run(path: &Path, model: StateDict, parts: &[&dyn Stateful]) {
    let mut run = StateWriter::new(TRAINING_RUN);
    run.count("rng_state", random::state());
    run.count("parts", parts.len() as u64);
    run.nest("model", model);
    for (position, part) in parts.iter().enumerate() {
        run.nest(&format!("parts.{position}"), part.state_dict());
    }
    nn::save(&run.finish(), path);
}

/// Loads a file of [`save_training`] into the same kinds of parts, in the same order. The run then
/// goes on as if it had never stopped. Nothing is changed unless the whole file matches.
#[track_caller]
pub fn load_training(
    path: impl AsRef<Path>,
    model: &(impl Module + ?Sized),
    parts: &mut [&mut dyn Stateful],
) {
    let path = path.as_ref();
    let run = read_onto_host(path);
    if let Err(problem) = load_run(&run, &|weights| model.load_state_dict(weights), parts) {
        fail!(File, "load_training", "cannot use {}: {problem}", path.display());
    }
}

#[track_caller]
fn load_run(
    run: &StateDict,
    load_model: &dyn Fn(&StateDict),
    parts: &mut [&mut dyn Stateful],
) -> Result<(), String> {
    let run = StateReader::new(run, TRAINING_RUN)?;
    let rng_state = run.bits("rng_state")?;
    let saved_parts = run.count("parts")?;
    if saved_parts != parts.len() as u64 {
        let given = parts.len();
        return Err(format!("its parts besides the model number {saved_parts}, and not {given}"));
    }
    let states: Vec<_> =
        (0..parts.len()).map(|position| run.nested(&format!("parts.{position}"))).collect();
    for (position, (part, state)) in parts.iter().zip(&states).enumerate() {
        part.check_state_dict(state).map_err(|problem| format!("in part {position}, {problem}"))?;
    }

    // The model checks its own names and shapes before it changes.
    if let Err(payload) = error::attempt(Handler::ReadsAll, || load_model(&run.nested("model"))) {
        return Err(mismatch_of_model(payload));
    }
    for (part, state) in parts.iter_mut().zip(&states) {
        part.load_state_dict(state);
    }
    random::manual_seed(rng_state);
    Ok(())
}

/// The problem in a model's refusal of some weights. Any other failure goes on unwinding.
fn mismatch_of_model(payload: Box<dyn std::any::Any + Send>) -> String {
    let error =
        payload.downcast::<Error>().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    match error.message().and_then(|message| message.split_once(": ")) {
        Some((_, problem)) if error.kind() == ErrorKind::InvalidInput => {
            problem.trim_end_matches('.').to_owned()
        }
        _ => error.raise(),
    }
}

#[track_caller]
fn read_onto_host(path: &Path) -> StateDict {
    context::note_caller();
    Device::cpu().scope(|| nn::load(path))
}

/// Unwraps what was read from a state for `load_state_dict`.
#[track_caller]
pub(crate) fn or_refuse<T>(read: Result<T, String>) -> T {
    match read {
        Ok(value) => value,
        Err(problem) => fail!(InvalidInput, "load_state_dict", "cannot use this state: {problem}"),
    }
}

/// A state in the making.
pub(crate) struct StateWriter(StateDict);

impl StateWriter {
    pub(crate) fn new(kind: &str) -> Self {
        let mut writer = Self(StateDict::new());
        writer.values(KIND, kind.as_bytes());
        writer
    }

    /// Numbers go to the real host, since a simulated device would not keep them.
    pub(crate) fn values<T: Element>(&mut self, name: &str, values: &[T]) {
        let _plain = context::plain();
        self.0.insert(name.to_owned(), Device::cpu().scope(|| Tensor::from_slice(values)));
    }

    pub(crate) fn number(&mut self, name: &str, value: f64) {
        self.values(name, &[value]);
    }

    pub(crate) fn count(&mut self, name: &str, value: u64) {
        self.values(name, &[value.cast_signed()]);
    }

    pub(crate) fn tensor(&mut self, name: String, tensor: &Tensor) {
        self.0.insert(name, tensor.detach());
    }

    fn nest(&mut self, prefix: &str, state: StateDict) {
        self.0.extend(state.into_iter().map(|(name, tensor)| (format!("{prefix}.{name}"), tensor)));
    }

    pub(crate) fn finish(self) -> StateDict {
        self.0
    }
}

/// A state that is known to be of the right kind.
pub(crate) struct StateReader<'a>(&'a StateDict);

impl<'a> StateReader<'a> {
    pub(crate) fn new(state: &'a StateDict, kind: &str) -> Result<Self, String> {
        let reader = Self(state);
        if !reader.has(KIND) {
            return Err(format!(
                "it is not the saved state of any {kind}. A model's weights load with `load_weights`"
            ));
        }
        let found = reader.values::<u8>(KIND)?;
        if found != kind.as_bytes() {
            let found = String::from_utf8_lossy(&found);
            return Err(format!("it was saved from `{found:.60}`, and not from `{kind}`"));
        }
        Ok(reader)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(crate) fn has_any_under(&self, prefix: &str) -> bool {
        self.0.range(prefix.to_owned()..).next().is_some_and(|(name, _)| name.starts_with(prefix))
    }

    pub(crate) fn tensor(&self, name: &str) -> Result<&'a Tensor, String> {
        self.0.get(name).ok_or_else(|| format!("it lacks `{name}`"))
    }

    pub(crate) fn values<T: Element>(&self, name: &str) -> Result<Vec<T>, String> {
        let tensor = self.tensor(name)?;
        if tensor.device().is_simulated() {
            return Err(format!(
                "`{name}` is on a simulated device, and has no value. Use `load_state`"
            ));
        }
        if tensor.dtype() != T::DTYPE {
            return Err(format!("`{name}` is {}, and not {}", tensor.dtype(), T::DTYPE));
        }
        Ok(tensor.to_vec())
    }

    fn single<T: Element>(&self, name: &str) -> Result<T, String> {
        match self.values(name)?[..] {
            [value] => Ok(value),
            ref values => Err(format!("`{name}` has {} values, and not one", values.len())),
        }
    }

    pub(crate) fn number(&self, name: &str) -> Result<f64, String> {
        self.single(name)
    }

    pub(crate) fn count(&self, name: &str) -> Result<u64, String> {
        let count: i64 = self.single(name)?;
        count.try_into().map_err(|_| format!("`{name}` is {count}, which is no count"))
    }

    /// What was written as a count, and may use all 64 bits.
    pub(crate) fn bits(&self, name: &str) -> Result<u64, String> {
        self.single(name).map(i64::cast_unsigned)
    }

    fn nested(&self, prefix: &str) -> StateDict {
        let prefix = format!("{prefix}.");
        let own = |(name, tensor): (&String, &Tensor)| {
            Some((name.strip_prefix(&prefix)?.to_owned(), tensor.clone()))
        };
        self.0.iter().filter_map(own).collect()
    }
}
