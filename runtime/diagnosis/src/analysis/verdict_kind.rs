//! The causes that a failure can have.

/// Why a request failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// One request is too large for even an empty card.
    RequestExceedsCard,
    /// `per_process_memory_fraction` forbids the request.
    Limit,
    /// Earlier steps have left tensors behind.
    Growth,
    /// Enough memory is cached, but in pieces.
    Fragmentation,
    /// Memory outside the allocator is in the way: other processes, or libraries.
    OtherProcesses,
    /// Live tensors fill the card.
    LiveTensors,
    /// The host's memory ran out, and not the GPU's. Only a pasted message and a real run have this.
    HostMemory,
    /// The figures are too few, or do not explain the failure.
    NotEnoughInformation,
    /// The error is not for lack of memory. Only a pasted message has this.
    NotMemory,
}
