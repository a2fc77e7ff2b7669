//! From evidence to conclusions. Everything here is data: no English, and nothing that is drawn.

pub(crate) mod breakdown;
pub(crate) mod cache_at_failure;
pub(crate) mod change;
pub(crate) mod diagnose;
pub(crate) mod evidence;
pub(crate) mod finding;
pub(crate) mod growth;
pub(crate) mod holder;
pub(crate) mod holdings;
pub(crate) mod idle;
pub(crate) mod leak;
pub(crate) mod leak_kind;
pub(crate) mod lines;
pub(crate) mod loops;
pub(crate) mod patterns;
pub(crate) mod pinned;
pub(crate) mod recorded;
pub(crate) mod remedy;
pub(crate) mod trend;
pub(crate) mod trials;
pub(crate) mod verdict;
