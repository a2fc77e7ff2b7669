//! Each verdict in a sentence. The verdict is the same for every source, but what can be said about
//! it is not: a live failure knows its tensor, and a snapshot may not know its card.

use oomph_memory::units::{counted, format_size};

use crate::analysis::cache_at_failure::{CacheAtFailure, CacheOwner};
use crate::analysis::evidence::{Figures, Request};
use crate::analysis::growth::Growth;
use crate::analysis::verdict::{Verdict, room};

/// A failure ends its step, so nothing shows what the step would have asked for next.
pub(crate) const REST_IS_UNKNOWN: &str =
    "What the rest of the step needs is unknown, so it may not fit even without fragmentation.";

/// A size that the verdict has already found among the figures.
fn size(bytes: Option<u64>) -> String {
    format_size(bytes.unwrap_or(0))
}

/// The cause of a failure in a cell or a Cargo project.
pub(crate) fn of_live_failure(
    verdict: Verdict,
    figures: &Figures,
    request: &Request,
    growth: Option<&Growth>,
) -> String {
    let requested = format_size(request.bytes);
    let room_bytes = room(figures).unwrap_or(0);
    let room = format_size(room_bytes);
    let tensor = if request.origin.is_exact() { request.origin.tensor() } else { "it".into() };
    match (verdict, growth) {
        (Verdict::RequestExceedsCard, _) if request.bytes > room_bytes => format!(
            "The cause is one oversized request: {tensor} needs {requested}, and even an empty card has {room}."
        ),
        (Verdict::RequestExceedsCard, _) => format!(
            "The cause is one oversized request: {tensor} needs a segment of {}, and even an empty card has {room}.",
            size(figures.tried)
        ),
        (Verdict::Limit, _) if figures.free < figures.tried => format!(
            "The cause is `per_process_memory_fraction`: only {} is allowed. Raising it is not enough, since only {} is free for {requested}.",
            size(figures.allowed),
            size(figures.free)
        ),
        (Verdict::Limit, _) => format!(
            "The cause is `per_process_memory_fraction`: the card has room, but only {} is allowed.",
            size(figures.allowed)
        ),
        (Verdict::Growth, Some(growth)) => format!(
            "The cause is growth over steps: {} left {} behind, {} each.",
            counted(growth.steps, "earlier step"),
            format_size(growth.bytes),
            format_size(growth.bytes / growth.steps)
        ),
        (Verdict::Fragmentation, _) => format!(
            "The cause is fragmentation: {} is cached, but live tensors cut it into pieces, and none holds {requested}.",
            size(figures.cached)
        ),
        (Verdict::OtherProcesses, _) => format!(
            "The cause is memory outside the allocator: other processes and libraries hold {}.",
            size(figures.outside())
        ),
        (Verdict::LiveTensors | Verdict::Growth, _) => format!(
            "The cause is live tensors: they hold {} of {room}, and {requested} more does not fit.",
            size(figures.allocated)
        ),
        (Verdict::HostMemory | Verdict::NotEnoughInformation | Verdict::NotMemory, _) => format!(
            "The figures do not explain this: the system refused {requested} with {} free. Look for a limit such as `ulimit -v`, or a process that has ended since.",
            size(figures.free)
        ),
    }
}

/// The cause of the failure in a pasted message, as its figures show it.
pub(crate) fn of_message(verdict: Verdict, figures: &Figures) -> String {
    let tried = size(figures.tried);
    let capacity = size(figures.capacity.or(figures.obtainable()));
    match verdict {
        _ if figures.is_absurd() => {
            "One request is for a petabyte or more, so a size is wrong: negative, overflowed or never set.".into()
        }
        Verdict::RequestExceedsCard if figures.capacity.is_none() => format!(
            "One tensor of {tried} is larger than all that the process could get, which was {capacity}."
        ),
        Verdict::RequestExceedsCard if figures.tried > figures.capacity => {
            format!("One tensor of {tried} is larger than the whole card, which has {capacity}.")
        }
        Verdict::RequestExceedsCard => format!(
            "One tensor of {tried} does not fit even on an empty card: the driver's context leaves {} of its {capacity}.",
            size(room(figures))
        ),
        Verdict::Limit => format!(
            "A memory fraction allows this process only {} of the card's {capacity}, and that is used up.",
            size(figures.allowed)
        ),
        Verdict::Fragmentation => format!(
            "The cache is fragmented: it has {}, but in pieces, and none holds {tried}.",
            size(figures.cached)
        ),
        Verdict::OtherProcesses => format!(
            "{} of the card's {capacity} is held outside PyTorch's allocator, by other processes or libraries.",
            size(figures.outside())
        ),
        Verdict::Growth if figures.allocated.is_none() => "Tensors have piled up.".into(),
        Verdict::Growth => format!(
            "Tensors have piled up: they hold {} of {capacity}, and a request for {tried} failed.",
            size(figures.allocated)
        ),
        Verdict::LiveTensors if figures.capacity.is_some() && figures.allocated > figures.capacity => format!(
            "Live tensors hold {}, which is more than the card's {capacity}. So they had spilled into the host's RAM before a request for {tried} failed.",
            size(figures.allocated)
        ),
        Verdict::LiveTensors if figures.allocated < figures.tried => format!(
            "Live tensors hold {} of {capacity}, and a request of {tried} does not fit beside them.",
            size(figures.allocated)
        ),
        Verdict::LiveTensors => format!(
            "Live tensors fill the card: they hold {} of {capacity}, and {tried} more does not fit.",
            size(figures.allocated)
        ),
        Verdict::HostMemory | Verdict::NotEnoughInformation | Verdict::NotMemory => of_too_few_figures(figures),
    }
}

fn of_too_few_figures(figures: &Figures) -> String {
    let tried = size(figures.tried);
    if figures.tried.is_none() {
        "The GPU ran out of memory. The message has no figures, so it cannot tell why.".into()
    } else if figures.free > figures.tried {
        format!(
            "The figures do not explain this: {} was free, and the request was for {tried}. Look for a memory fraction that this version does not print, a process that has ended since, or on Windows a full page file.",
            size(figures.free)
        )
    } else {
        format!(
            "The GPU had no room for a request of {tried}. The message says too little to tell why."
        )
    }
}

/// The cause of a failure in a snapshot.
pub(crate) fn of_recorded_failure(
    verdict: Verdict,
    figures: &Figures,
    cache: &CacheAtFailure,
) -> String {
    let obtainable = size(figures.obtainable());
    match verdict {
        Verdict::RequestExceedsCard if figures.capacity.is_some() => {
            "That one tensor is larger than the whole card.".into()
        }
        Verdict::RequestExceedsCard => format!(
            "That one tensor is larger than all that the process could get, which was {obtainable}. If the card has far more, other processes held it."
        ),
        Verdict::Limit if figures.free < figures.tried => format!(
            "A memory fraction allowed only {}, and the card had only {} free.",
            size(figures.allowed),
            size(figures.free)
        ),
        Verdict::Limit => {
            format!(
                "The card still had {} free, so a memory fraction was used up.",
                size(figures.free)
            )
        }
        Verdict::Growth => "Tensors had piled up.".into(),
        Verdict::Fragmentation => of_recorded_cache(figures, cache),
        Verdict::OtherProcesses => format!(
            "{} of the card was held outside PyTorch's allocator, by other processes or libraries.",
            size(figures.outside())
        ),
        Verdict::LiveTensors => format!(
            "Live tensors held {} of the {obtainable} that the process could get.",
            size(figures.allocated)
        ),
        Verdict::HostMemory | Verdict::NotEnoughInformation | Verdict::NotMemory => {
            format!("The figures do not explain that, since {} was free.", size(figures.free))
        }
    }
}

fn of_recorded_cache(figures: &Figures, cache: &CacheAtFailure) -> String {
    let cached = size(figures.cached);
    let Some((owner, bytes)) = cache.main_owner() else {
        return format!(
            "The cache was fragmented: it had {cached}, but in pieces that live tensors pinned. {REST_IS_UNKNOWN}"
        );
    };
    let owner = match owner {
        CacheOwner::Graphs => "CUDA graphs",
        CacheOwner::OtherStreams => "other streams",
    };
    format!(
        "The cache had {cached}, but {} of it was for {owner}, and of no use to this request.",
        format_size(bytes)
    )
}
