//! The variables that outlive their cells. A cell takes those that it names, and puts them back.
//!
//! A generic function is compiled again in every cell, so each leaves its work to a plain one.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::BTreeMap;

use super::protocol::Failure;
use crate::Tracer;
use crate::inside::Show;

type ShowAny = Box<dyn Fn(&dyn Any, &mut Tracer)>;

thread_local! {
    static VARIABLES: RefCell<BTreeMap<String, Box<dyn Any>>> = RefCell::default();
    /// How to see into each variable. That stays while a cell has taken the variable.
    static WAYS_IN: RefCell<BTreeMap<String, ShowAny>> = RefCell::default();
}

/// Shows the variables that no running cell has taken.
pub(crate) fn show_variables(tracer: &mut Tracer) {
    VARIABLES.with_borrow(|variables| {
        for (name, value) in variables {
            WAYS_IN
                .with_borrow(|ways| tracer.named(name, &mut |tracer| ways[name](&**value, tracer)));
        }
    });
}

pub(super) fn names() -> Vec<String> {
    VARIABLES.with_borrow(|variables| variables.keys().cloned().collect())
}

/// Whether a variable can be taken as a `T`. If not, it is dropped and the cell fails.
pub fn holds<T: 'static>(name: &str) -> bool {
    holds_type(name, TypeId::of::<T>())
}

fn holds_type(name: &str, wanted: TypeId) -> bool {
    let holds = VARIABLES.with_borrow(|variables| {
        variables.get(name).is_some_and(|value| (**value).type_id() == wanted)
    });
    if !holds {
        forget(name);
        let message = format!(
            "The type of `{name}` comes from a dependency that has changed since. Make `{name}` again."
        );
        super::record(Failure::new("Error", message));
    }
    holds
}

/// Takes a variable that [`holds`] has vouched for.
pub fn take<T: 'static>(name: &str) -> T {
    *remove(name).and_then(|value| value.downcast().ok()).expect("the variable was checked")
}

fn remove(name: &str) -> Option<Box<dyn Any>> {
    VARIABLES.with_borrow_mut(|variables| variables.remove(name))
}

/// Like [`take`], but the variable also stays, in case the cell fails before it has a new value.
pub fn cloned<T: Clone + 'static>(name: &str) -> T {
    let value: T = take(name);
    store(name, Box::new(value.clone()));
    value
}

/// Keeps a variable, in place of any earlier one of that name.
pub fn put<T: 'static>(name: &str, show: Show<T>, value: T) {
    let show = move |value: &dyn Any, tracer: &mut Tracer| {
        if let Some(value) = value.downcast_ref() {
            show(value, tracer);
        }
    };
    store_with(name, Box::new(show), Box::new(value));
}

fn store_with(name: &str, show: ShowAny, value: Box<dyn Any>) {
    WAYS_IN.with_borrow_mut(|ways| ways.insert(name.to_owned(), show));
    store(name, value);
}

fn store(name: &str, value: Box<dyn Any>) {
    let _earlier = VARIABLES.with_borrow_mut(|variables| variables.insert(name.to_owned(), value));
}

/// Puts back a variable that was taken, unless the cell has made a new one of that name.
pub fn restore<T: 'static>(name: &str, value: T) {
    store_if_absent(name, Box::new(value));
}

fn store_if_absent(name: &str, value: Box<dyn Any>) {
    if !VARIABLES.with_borrow(|variables| variables.contains_key(name)) {
        store(name, value);
    }
}

/// Drops a variable, if it exists.
pub fn forget(name: &str) {
    drop(remove(name));
}
