//! The rows of the table that maps ATen's names to operations.

use oomph::Tensor;

use crate::call::Call;

/// An operation, and the names that it goes by.
pub struct Row {
    /// Separated by spaces. A name without an overload, such as `add`, stands for all overloads.
    pub names: &'static str,
    body: Body,
}

enum Body {
    One(fn(&Call<'_>) -> Tensor),
    Several(fn(&Call<'_>) -> Vec<Tensor>),
}

/// An operation with one result.
pub const fn one(names: &'static str, body: fn(&Call<'_>) -> Tensor) -> Row {
    Row { names, body: Body::One(body) }
}

/// An operation with any number of results. It may leave out the last, which then must not be read.
pub const fn several(names: &'static str, body: fn(&Call<'_>) -> Vec<Tensor>) -> Row {
    Row { names, body: Body::Several(body) }
}

impl Row {
    pub fn run(&self, call: &Call<'_>) -> Vec<Tensor> {
        match self.body {
            Body::One(body) => vec![body(call)],
            Body::Several(body) => body(call),
        }
    }
}
