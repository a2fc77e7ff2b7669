//! Finds messages, and reads each figure by the words beside it, whatever their order.

use std::sync::LazyLock;

use oomph_memory::report::{Message, Sign};
use regex::Regex;

use super::pasted::{by_writer, pattern, squeezed};

/// No message is longer, without its spaces.
const MESSAGE_CHARS: usize = 900;
/// A heading and its request are at most this far apart.
const HEADING_CHARS: usize = 160;
/// A log can repeat its error without end.
const MOST_MESSAGES: usize = 256;

/// In the patterns below, `#` stands for a size.
const SIZE: &str = r"((?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+|,\d\d?)?)(bytes?|[kmgtpe]i?b|b)";

macro_rules! patterns {
    ($($name:ident = $source:literal;)*) => {
        $(static $name: LazyLock<Regex> = LazyLock::new(|| pattern(&$source.replace('#', SIZE)));)*
    };
}

patterns! {
    HEADING = r"(?:cuda|hip|npu|xpu|musa|mpsbackend)outofmemory|wouldexceedallowedmemory|defaultcpuallocator|oomwhenallocating|resource_exhausted:";
    REQUESTED = r"(?:tried|trying|attempted|failed|unable)toallocate(?:requestfor)?#|allocating#|requested:#";
    CAPACITY = r"#totalcapacity|totalcapaci?ty(?:of|:)#|devicelimit:#|maxallowed:#";
    ALLOCATED = r"#(?:alreadyallocated|isallocatedby)|(?:currently|mps)allocated:#";
    FREE = r"#(?:is)?free[^(]|#(?:is)?free$|free\(accordingto\w+\):#";
    CACHED = r"#(?:cached|isreservedby\w+?butunallocated)";
    RESERVED = r"#reservedintotal";
    ALLOWED = r"#allowed|suppliedmemoryfraction\):#";
    PROCESS = r"process\d+has#";
    OTHER_ALLOCATIONS = r"otherallocations:#";
    GPU = r"(?:[gnx]pu|ondevice):?(\d{1,3})(?:;|has|would)";
    SHAPE = r"shape\[([\d,]+)\]andtype(float|half|bfloat16|double|int64|int32|u?int8|bool)";
    BARE = r"outofmemory|out_of_memory|oomwhen|_status_alloc_failed|cudaerrormemoryallocation";
    SHARED_MEMORY = r"buserror.{0,60}sharedmemory|insufficientsharedmemory|unabletoallocatesharedmemory|unabletowritetofile</torch_";
    WORKER_DIED = r"dataloaderworker\(pid.{0,60}?(?:signal:killed|exitedunexpectedly)";
    KILLED = r"oom[-_]?kill|outofmemory:kill|exit(?:ed)?(?:with)?code:?(?:137|-9)|signal9\(sigkill\)|signals\.sigkill|usingallavailableram";
    KILLED_LINE = r"(?m)^\s*Killed(?:: 9)?\s*$|\d+ +[Kk]illed\s|zsh: killed|[\]\s]Killed\s*\z";
}

const FRAMEWORKS: [(&str, &str); 13] = [
    ("defaultcpuallocator", "pytorch-cpu"),
    ("mpsbackend", "pytorch-mps"),
    ("hipoutofmemory", "pytorch-hip"),
    ("npuoutofmemory", "pytorch-npu"),
    ("xpuoutofmemory", "pytorch-xpu"),
    ("cudaoutofmemory", "pytorch-cuda"),
    ("resource_exhausted:", "jax"),
    ("oomwhenallocating", "tensorflow"),
    ("dmlc::error", "mxnet"),
    ("drivererror(", "candle"),
    ("cudaerror:", "pytorch-cuda"),
    ("cudaruntimeerror", "pytorch-cuda"),
    ("wouldexceedallowedmemory", "pytorch-cuda"),
];

/// Each size that a pattern finds. Units are binary, even `GB`.
fn sizes<'a>(pattern: &'a Regex, text: &'a str) -> impl Iterator<Item = u64> + 'a {
    pattern.captures_iter(text).filter_map(|found| {
        let mut parts = found.iter().skip(1).flatten().map(|part| part.as_str());
        let (number, unit) = (parts.next()?, parts.next()?);
        let has_decimal_comma = number.rfind(',').is_some_and(|at| number.len() - at <= 3);
        let number: f64 =
            number.replace(',', if has_decimal_comma { "." } else { "" }).parse().ok()?;
        let power = "bkmgtpe".find(&unit[..1])? as i32;
        // Sums of these must not overflow.
        Some(((number * 1024f64.powi(power)) as u64).min(1 << 60))
    })
}

/// The bytes of a tensor that TensorFlow gives by its shape.
fn bytes_of_shape(text: &str) -> Option<u64> {
    let (_, [shape, element]) = SHAPE.captures(text)?.extract();
    let bytes = match element {
        "double" | "int64" => 8u64,
        "float" | "int32" => 4,
        "half" | "bfloat16" => 2,
        _ => 1,
    };
    let all = shape.split(',').try_fold(bytes, |all, size| all.checked_mul(size.parse().ok()?));
    all.map(|all| all.min(1 << 60))
}

fn read(text: &str) -> Message {
    let (size, mut message) = (|pattern: &Regex| sizes(pattern, text).next(), Message::default());
    message.framework = FRAMEWORKS.iter().find(|known| text.contains(known.0)).map(|known| known.1);
    message.framework = message.framework.or(text.contains("foranarraywith").then_some("numpy"));
    message.gpu = GPU.captures(text).and_then(|found| found[1].parse().ok());
    message.sign = text.contains("morethan1eb").then_some(Sign::Exabyte);
    message.requested = size(&REQUESTED).or_else(|| bytes_of_shape(text));
    (message.capacity, message.allocated, message.free) =
        (size(&CAPACITY), size(&ALLOCATED), size(&FREE));
    let (allocated, cached, reserved) = (message.allocated, size(&CACHED), size(&RESERVED));
    message.reserved = reserved.or_else(|| Some(allocated? + cached?));
    message.reserved_unallocated = cached.or_else(|| Some(reserved?.saturating_sub(allocated?)));
    // Where there is no limit or no figure, PyTorch prints the largest number that it has.
    let is_possible = |bytes: &u64| message.capacity.is_none_or(|capacity| *bytes <= capacity);
    message.allowed = size(&ALLOWED).filter(is_possible);
    let processes = Vec::from_iter(sizes(&PROCESS, text).filter(is_possible));
    // In a container, the message knows its own process only by a foreign number.
    let own = processes.iter().filter(|&&bytes| Some(bytes) >= message.reserved).min();
    let own = own.filter(|_| !text.contains("thisprocess")).unwrap_or(&0);
    let others = processes.iter().fold(0u64, |all, bytes| all.saturating_add(*bytes)) - own;
    message.other_processes =
        (!processes.is_empty()).then_some(others).or(size(&OTHER_ALLOCATIONS));
    message
}

/// Cuts text where a message starts: at a heading, or at a request that has none.
fn cut(text: &str) -> Vec<&str> {
    let mut starts =
        Vec::from_iter(HEADING.find_iter(text).take(MOST_MESSAGES).map(|it| it.start()));
    let mut last_request = None;
    for request in REQUESTED.find_iter(text).take(MOST_MESSAGES).map(|it| it.start()) {
        let heading = starts.iter().copied().filter(|&start| start < request).max();
        if !heading
            .is_some_and(|start| request - start <= HEADING_CHARS && Some(start) > last_request)
        {
            starts.push(request);
        }
        last_request = Some(request);
    }
    starts.sort_unstable();
    let ends = starts.iter().skip(1).copied().chain([text.len()]);
    starts
        .iter()
        .zip(ends)
        .map(|(&start, end)| &text[start..end.min(start + MESSAGE_CHARS)])
        .collect()
}

/// The distinct messages in pasted text. Those with figures explain any that have none.
pub(super) fn messages(text: &str) -> Vec<Message> {
    let (texts, mut messages) = (by_writer(text), Vec::new());
    let squeezed = Vec::from_iter(texts.iter().map(|text| squeezed(text)));
    for message in squeezed.iter().flat_map(|text| cut(text)).take(MOST_MESSAGES).map(read) {
        let says_something = message.requested.is_some() || message.sign.is_some();
        if says_something && !messages.contains(&message) {
            messages.push(message);
        }
    }
    let has = |pattern: &Regex| squeezed.iter().any(|text| pattern.is_match(text));
    let is_killed = has(&KILLED) || texts.iter().any(|text| KILLED_LINE.is_match(text));
    let signs = [
        (has(&SHARED_MEMORY), Sign::SharedMemory),
        (has(&WORKER_DIED), Sign::WorkerDied),
        (is_killed, Sign::Killed),
    ];
    let sign = signs.into_iter().find(|sign| sign.0).map(|sign| sign.1);
    if messages.is_empty() && (sign.is_some() || has(&BARE)) {
        let mut bare = Message::default();
        let framework =
            FRAMEWORKS.iter().find(|known| squeezed.iter().any(|text| text.contains(known.0)));
        bare.framework = framework.map(|known| known.1);
        // A launcher kills the other ranks once one has run out of its GPU.
        bare.sign = sign.filter(|_| bare.framework.is_none());
        messages.push(bare);
    }
    messages
}
