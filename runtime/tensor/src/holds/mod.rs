//! How `who!` and leak checks see from a variable to its tensors.

mod closures;
mod standard;
mod watch;

pub(crate) use closures::show_captures;
pub use closures::traced;
use oomph_diagnosis::{Holdings, Link};
pub(crate) use watch::Watch;

use crate::device::Device;
use crate::tracer::Tracer;
use crate::{front_end, interceptor};

/// A value that can show what it owns.
///
/// Tensors, modules, optimizers and the standard containers have it, and so has every struct and
/// enum that a cell defines. In a Cargo project, write `#[derive(oomph::Holds)]`.
pub trait Holds {
    /// Shows each part that it owns, once. What it only borrows is not its to show.
    fn show_holdings(&self, tracer: &mut Tracer);

    /// The text that stands for the value in a path, where it is the key of a map.
    #[doc(hidden)]
    fn as_key(&self) -> Option<String> {
        None
    }
}

impl Tracer {
    /// Shows a part that the value owns, under a name.
    pub fn part(&mut self, name: impl Into<String>, part: &(impl Holds + ?Sized)) {
        self.inside(Link::Field(name.into().into()), &mut |tracer| part.show_holdings(tracer));
    }
}

/// Copies the references, as seen from a device: of what `show` shows, of the front end's
/// variables, and of the tensors that are being watched.
pub(crate) fn trace(device: &Device, show: impl FnOnce(&mut Tracer)) -> Holdings {
    let mut tracer = Tracer::new(device);
    let watch = interceptor::find::<Watch>().unwrap_or_default();
    watch.for_each_survivor(|tensor| tracer.expect_survivor(&tensor));

    show(&mut tracer);
    if let Some(front_end) = front_end::attached() {
        front_end.show_variables(&mut tracer);
    }
    watch.for_each_survivor(|tensor| tracer.survivor(tensor));
    tracer.finish()
}
