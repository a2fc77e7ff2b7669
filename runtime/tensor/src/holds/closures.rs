//! The way into a closure that a cell has kept. Rust shows no closure's captures, so the kernel
//! generates code that does, and this finds that code by the address of the closure's box.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Weak;

use crate::tracer::{Show, Tracer};

thread_local! {
    /// Cells make their closures on the thread that also looks at their variables.
    static TRACED: RefCell<BTreeMap<usize, Rc<dyn Captures>>> = RefCell::default();
}

/// What a closure owns, seen without keeping it alive.
trait Captures {
    /// Once it is not, another box can have the closure's address.
    fn is_alive(&self) -> bool;
    fn show(&self, tracer: &mut Tracer);
}

impl<T> Captures for (Weak<T>, Show<T>) {
    fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }

    fn show(&self, tracer: &mut Tracer) {
        let (captures, show) = self;
        if let Some(captures) = captures.upgrade() {
            show(&captures, tracer);
        }
    }
}

/// Notes how to see into a closure, which has to be the only owner of its `captures`.
pub fn traced<F: ?Sized, T: 'static>(closure: Box<F>, captures: Weak<T>, show: Show<T>) -> Box<F> {
    register(address_of(&*closure), Rc::new((captures, show)));
    closure
}

fn register(address: usize, captures: Rc<dyn Captures>) {
    TRACED.with_borrow_mut(|traced| {
        traced.retain(|_, earlier| earlier.is_alive());
        traced.insert(address, captures);
    });
}

/// Shows what the value in a box has captured. Returns false unless it is a [`traced`] closure.
pub(crate) fn show_captures<F: ?Sized>(boxed: &F, tracer: &mut Tracer) -> bool {
    show_at(address_of(boxed), tracer)
}

fn show_at(address: usize, tracer: &mut Tracer) -> bool {
    let captures = TRACED.with_borrow(|traced| traced.get(&address).cloned());
    let Some(captures) = captures.filter(|captures| captures.is_alive()) else { return false };
    captures.show(tracer);
    true
}

fn address_of<F: ?Sized>(value: &F) -> usize {
    std::ptr::from_ref(value).addr()
}
