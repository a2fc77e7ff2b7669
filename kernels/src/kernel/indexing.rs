//! What a gather and a scatter have in common.

use crate::buffer::View;
use crate::walk::Walk;

/// Pairs each of `values` with the element of `table` that its index names.
pub(crate) struct Indexing<'a> {
    /// The dimension of the table that is indexed.
    pub(crate) dim: usize,
    pub(crate) table: &'a View<'a>,
    pub(crate) index: &'a View<'a>,
    /// Whether a negative index counts from the end.
    pub(crate) from_end: bool,
    /// What a gather writes, or what a scatter reads.
    pub(crate) values: &'a View<'a>,
}

impl Indexing<'_> {
    /// A walk over the table, the indices and the values. In the table it stays at index 0.
    pub(crate) fn walk(&self) -> Walk<3> {
        let mut first_entries = self.table.layout.clone();
        first_entries.strides[self.dim] = 0;
        let layouts = [&first_entries, &self.index.layout, &self.values.layout];
        Walk::following(&self.values.layout, layouts.map(Some))
    }
}
