//! The host's side of a process, in words.

use oomph_memory::HostMemory;
use oomph_memory::units::format_size;

/// Lists those of the host's figures that are known.
pub(crate) fn host_sentence(host: &HostMemory) -> String {
    let mut figures = Vec::new();
    if let Some(bytes) = host.heap_bytes {
        figures.push(format!("{} of heap in use", format_size(bytes)));
    }
    if host.tensor_bytes > 0 {
        figures.push(format!("{} of tensors", format_size(host.tensor_bytes)));
    }
    if let Some(bytes) = host.resident_bytes {
        figures.push(format!("{} resident", format_size(bytes)));
    }
    format!("On the host, this process has {}.", figures.join(", "))
}
