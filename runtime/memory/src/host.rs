//! The host's side of a process.

/// What a process holds on the host. A figure is `None` where the system does not tell.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct HostMemory {
    /// The heap in use: vectors, images, graphs and all else that is no tensor.
    #[serde(rename = "host_heap_bytes")]
    pub heap_bytes: Option<u64>,
    /// What is in RAM, as `top` shows it. That includes code, and memory that was freed and kept.
    #[serde(rename = "host_resident_bytes")]
    pub resident_bytes: Option<u64>,
    /// Tensors on the host of the current device, when that is another device.
    #[serde(rename = "host_tensor_bytes")]
    pub tensor_bytes: u64,
}

impl HostMemory {
    /// The heap and the tensors together.
    pub fn in_use(&self) -> u64 {
        self.heap_bytes.unwrap_or(0) + self.tensor_bytes
    }
}
