//! Shows a cell's final expression in the best form that its type has, in one compilation.
//!
//! Method lookup tries the three traits in their order here, because of how each takes `self`.

use std::any::type_name;
use std::fmt::Debug;

use oomph_diagnosis::{Rendered, Report};

use super::channel::ask;
use super::protocol::Event;

/// Shows a value without moving it. `$format` is a format string, and `debug` says that it is one
/// such as `"{:?}"`.
#[macro_export]
#[doc(hidden)]
macro_rules! __show {
    (debug $format:literal, $with_type:literal, $value:expr) => {{
        use $crate::cell::show::{AsDebug as _, AsOpaque as _, AsReport as _, NoOwnDisplay as _};
        match $value {
            ref value if $crate::cell::show::is_absent(&value.evcxr_display()) => {
                let text = |value: &dyn ::std::fmt::Debug| ::std::format!($format, value);
                let shown = $crate::cell::show::Final { value, with_type: $with_type };
                (&&shown).show_value(text);
            }
            _ => {}
        }
    }};
    ($format:literal, $with_type:literal, $value:expr) => {
        $crate::cell::show::text(::std::format!($format, $value))
    };
}
pub use __show as show;

/// What `evcxr_display` returns for a type that has no such method of its own.
pub struct Absent;

pub trait NoOwnDisplay {
    fn evcxr_display(&self) -> Absent {
        Absent
    }
}

impl<T: ?Sized> NoOwnDisplay for &T {}

pub fn is_absent<T>(_: &T) -> bool {
    is_same_type::<T, Absent>()
}

/// A cell's value can borrow, and `TypeId` knows only types that do not.
fn is_same_type<A: ?Sized, B>() -> bool {
    type_name::<A>() == type_name::<B>()
}

/// The value of a cell's final expression.
pub struct Final<'a, T: ?Sized> {
    pub value: &'a T,
    /// Whether its type is shown too.
    pub with_type: bool,
}

/// Formats a value as the user has asked for.
type Text = fn(&dyn Debug) -> String;

pub trait AsReport {
    fn show_value(self, text: Text);
}

impl<T: Report> AsReport for &&Final<'_, T> {
    fn show_value(self, _: Text) {
        report(self.value.render());
    }
}

pub trait AsDebug {
    fn show_value(&self, text: Text);
}

impl<T: Debug + ?Sized> AsDebug for &&Final<'_, T> {
    fn show_value(&self, text: Text) {
        if !is_same_type::<T, ()>() {
            labelled(self.with_type.then(type_name::<T>), text(&self.value));
        }
    }
}

pub trait AsOpaque {
    fn show_value(self, text: Text);
}

impl<T: ?Sized> AsOpaque for &Final<'_, T> {
    fn show_value(self, _: Text) {
        opaque(type_name::<T>());
    }
}

// Unlike the generic functions above, these are not compiled again in every cell.

fn report(rendered: Rendered) {
    ask(Event::Value { text: rendered.text, html: Some(rendered.html) });
}

fn labelled(type_name: Option<&str>, value: String) {
    text(type_name.map(|name| format!(": {name} = ")).unwrap_or_default() + &value);
}

fn opaque(type_name: &str) {
    // `ctx` is the crate that evcxr compiles cells as.
    text(format!("<{}, which does not implement Debug>", type_name.replace("ctx::", "")));
}

pub fn text(text: String) {
    ask(Event::Value { text, html: None });
}
