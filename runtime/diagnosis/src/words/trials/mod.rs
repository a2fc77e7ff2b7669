//! What running a job on simulated cards has shown.

mod advice;
mod budget;
mod caveats;
mod code;
mod fit;
mod fix;
mod program;
mod python;
mod rust;
mod transformers;

pub use advice::Advice;
pub use fit::Fit;
pub use fix::Fix;
pub use program::*;
pub use transformers::ModelTask;
