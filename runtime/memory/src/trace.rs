//! The events of an allocator, in the terms of PyTorch's traces.

use std::sync::Arc;

use crate::origin::Origin;

/// One event in an allocator's history.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TraceEntry {
    /// What happened.
    pub action: Action,
    /// The block's or the segment's address; 0 for a failure.
    pub address: u64,
    /// The bytes requested for a block, or the size of a segment.
    pub size: u64,
    /// The stream.
    pub stream: u64,
    /// Whether a release is known to come from a request's retry rather than from `empty_cache`.
    pub in_retry: bool,
    /// What the driver had left when a request failed, where that is known.
    pub device_free: Option<u64>,
    /// Who made a request, where that is known.
    pub stack: Option<Arc<Stack>>,
}

impl TraceEntry {
    /// An event of which nothing more is known.
    pub fn new(action: Action, address: u64, size: u64, stream: u64) -> Self {
        Self { action, address, size, stream, in_retry: false, device_free: None, stack: None }
    }
}

/// The kinds of [`TraceEntry`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// A block was handed out.
    Alloc,
    /// Its owner freed it.
    FreeRequested,
    /// It became reusable.
    FreeCompleted,
    /// The driver granted a segment.
    SegmentAlloc,
    /// A segment went back to the driver.
    SegmentFree,
    /// Pages of an expandable range were mapped.
    SegmentMap,
    /// Pages of an expandable range were unmapped.
    SegmentUnmap,
    /// A request failed.
    Oom,
}

impl Action {
    /// Each action with PyTorch's name for it.
    pub const NAMES: [(Action, &str); 8] = [
        (Action::Alloc, "alloc"),
        (Action::FreeRequested, "free_requested"),
        (Action::FreeCompleted, "free_completed"),
        (Action::SegmentAlloc, "segment_alloc"),
        (Action::SegmentFree, "segment_free"),
        (Action::SegmentMap, "segment_map"),
        (Action::SegmentUnmap, "segment_unmap"),
        (Action::Oom, "oom"),
    ];

    /// PyTorch's name for it.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    /// Whether the driver granted memory.
    pub fn is_growth(self) -> bool {
        matches!(self, Action::SegmentAlloc | Action::SegmentMap)
    }

    /// Whether it is a grant, a release or a failure.
    pub fn is_drivers(self) -> bool {
        self.is_growth() || self.is_release() || self == Action::Oom
    }

    /// Whether memory went back to the driver.
    pub fn is_release(self) -> bool {
        matches!(self, Action::SegmentFree | Action::SegmentUnmap)
    }
}

/// What one stack says. Equal stacks share one.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Stack {
    /// The line, the operation and the role that it suggests.
    pub origin: Arc<Origin>,
    /// Whether the origin's line is the user's own.
    pub has_users_line: bool,
    /// Whether it has no frame, like that of a thread without Python where C++ is not recorded.
    pub is_empty: bool,
    /// Whether the allocator was serving a request.
    pub in_request: bool,
    /// Whether this is the first gradient of a call of `backward()`.
    pub starts_backward: bool,
    /// Tells apart the paths by which the program got here.
    pub path: u64,
    /// The same, up to the first call of a module. `None` where only layers can have led here.
    pub outer_path: Option<u64>,
}

impl Stack {
    /// The stack of a live request, whose origin is known.
    pub fn of(origin: Arc<Origin>) -> Self {
        Self { origin, ..Self::default() }
    }
}
