//! The host's side of a process, in words.

use oomph_memory::HostMemory;
use oomph_memory::units::format_size;

pub(crate) fn host_sentence(host: &HostMemory) -> String {
    let parts = [
        host.heap_bytes.map(|bytes| format!("{} of heap in use", format_size(bytes))),
        (host.tensor_bytes > 0).then(|| format!("{} of tensors", format_size(host.tensor_bytes))),
        host.resident_bytes.map(|bytes| format!("{} resident", format_size(bytes))),
    ];
    format!(
        "On the host, this process has {}.",
        Vec::from_iter(parts.into_iter().flatten()).join(", ")
    )
}
