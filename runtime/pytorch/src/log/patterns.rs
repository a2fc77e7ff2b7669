//! The wordings of failures. All but `KILLED_LINE` are matched against squeezed text, which has no
//! spaces and no capitals.

use std::sync::LazyLock;

use oomph_diagnosis::Framework;
use regex::Regex;

use crate::log::pasted::pattern;

/// In the patterns below, `#` stands for a size.
const SIZE: &str = r"((?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+|,\d\d?)?)(bytes?|[kmgtpe]i?b|b)";

macro_rules! patterns {
    ($($name:ident = $source:literal;)*) => {
        $(pub(super) static $name: LazyLock<Regex> = LazyLock::new(|| pattern(&$source.replace('#', SIZE)));)*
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

/// The words that tell a message's framework. The first that is found decides.
pub(super) const FRAMEWORKS: [(&str, Framework); 13] = [
    ("defaultcpuallocator", Framework::PytorchCpu),
    ("mpsbackend", Framework::PytorchMps),
    ("hipoutofmemory", Framework::PytorchHip),
    ("npuoutofmemory", Framework::PytorchNpu),
    ("xpuoutofmemory", Framework::PytorchXpu),
    ("cudaoutofmemory", Framework::PytorchCuda),
    ("resource_exhausted:", Framework::Jax),
    ("oomwhenallocating", Framework::Tensorflow),
    ("dmlc::error", Framework::Mxnet),
    ("drivererror(", Framework::Candle),
    ("cudaerror:", Framework::PytorchCuda),
    ("cudaruntimeerror", Framework::PytorchCuda),
    ("wouldexceedallowedmemory", Framework::PytorchCuda),
];
