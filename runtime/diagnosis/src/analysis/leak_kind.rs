//! The ways in which a holder keeps memory.

/// The way in which memory is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LeakKind {
    /// By a tensor that keeps its graph alive.
    Graph,
    /// By tensors with no graph.
    Collection,
    /// By a view that pins a much larger storage.
    View,
    /// By nothing that a variable reaches.
    Unreachable,
    /// As ordinary heap memory of the host.
    HostHeap,
}
