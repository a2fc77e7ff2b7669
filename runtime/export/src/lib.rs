//! Says whether a model from `torch.export` trains on a card, by running it on a simulated one.
//!
//! ```no_run
//! use oomph_export::{Cards, Options, fit};
//!
//! let options = Options { cards: Cards::One("t4".into()), ..Options::default() };
//! let answer = fit("model.pt2".as_ref(), &options)?;
//! println!("{} parameters", answer.parameters);
//! # Ok::<(), oomph_export::Error>(())
//! ```
//!
//! The work goes through these modules in order:
//!
//! 1. `archive` reads the file's JSON into the types of `schema`.
//! 2. `lower` turns that graph into a `program`: a flat list of steps over numbered tensors.
//! 3. `forward` runs a program, with each of ATen's `operations` in terms of the runtime's.
//! 4. `training` puts a loss and an optimizer around it, which makes it a job.
//! 5. `simulate` hands that job to the same trials as a cell's `:fit` and `:advise`.
//! 6. `assess` gathers the results in an `answer`, which is plain data, and `words` writes it out.
//!
//! For a Hugging Face `config.json`, `language` makes the job from the runtime's own decoder, in
//! place of the first three.

#![forbid(unsafe_code)]

mod adagrad;
mod answer;
mod archive;
mod assess;
mod batch;
mod call;
mod cards;
mod caveats;
mod error;
mod expression;
mod forward;
mod language;
mod lower;
mod names;
mod operations;
mod options;
mod origin;
mod program;
mod schema;
mod simulate;
mod ties;
mod training;
mod words;

pub use answer::{CardResults, Caveat, InputTensor, LanguageSetup, ModelFit, OnCard, Tie};
pub use assess::fit;
pub use error::Error;
pub use options::{
    Cards, InputSize, LanguageOptions, Loss, Optimizer, Options, Precision, Quantize, Settings,
    Weights,
};
