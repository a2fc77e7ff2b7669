//! Host memory as a source of segments.

use std::fs;
use std::path::Path;

use oomph_memory::{DriverMemory, SegmentSource};

/// Maps segments from the operating system, so that releasing one really shrinks the process.
pub(super) struct HostMemory {
    pub(super) capacity: u64,
}

/// Maps anonymous memory, at `address` if that is not 0.
fn map(address: u64, size: u64, protection: libc::c_int) -> Option<u64> {
    let placement = if address == 0 { 0 } else { libc::MAP_FIXED };
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | placement;
    // SAFETY: a fixed address is always part of a range that this source reserved, and the
    // allocator changes only pages that hold no live block.
    let start = unsafe { libc::mmap(address as *mut _, size as usize, protection, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        return None;
    }
    // SAFETY: advice changes no contents. Large pages spare kernels most look-ups in the page table.
    unsafe { libc::madvise(start, size as usize, libc::MADV_HUGEPAGE) };
    Some(start as u64)
}

impl SegmentSource for HostMemory {
    fn allocate(&mut self, size: u64) -> Option<u64> {
        map(0, size, libc::PROT_READ | libc::PROT_WRITE)
    }

    fn release(&mut self, address: u64, size: u64) {
        // SAFETY: the allocator returns only whole mappings of this source with no live block.
        unsafe { libc::munmap(address as *mut _, size as usize) };
    }

    fn reserve_range(&mut self, size: u64) -> Option<u64> {
        map(0, size, libc::PROT_NONE)
    }

    fn release_range(&mut self, address: u64, size: u64) {
        self.release(address, size);
    }

    fn map(&mut self, address: u64, size: u64, _: u64) -> bool {
        map(address, size, libc::PROT_READ | libc::PROT_WRITE).is_some()
    }

    fn unmap(&mut self, address: u64, size: u64) {
        map(address, size, libc::PROT_NONE);
    }

    fn memory(&self) -> DriverMemory {
        DriverMemory { capacity: self.capacity, free: self.capacity }
    }
}

/// The bytes that this process can take before the system would kill it.
pub(super) fn available() -> u64 {
    let meminfo = field(Path::new("/proc/meminfo"), "MemAvailable:").map(|kib| kib * 1024);
    let machine = meminfo.unwrap_or_else(|| {
        // SAFETY: `sysconf` only reads a setting.
        unsafe {
            libc::sysconf(libc::_SC_PHYS_PAGES) as u64 * libc::sysconf(libc::_SC_PAGESIZE) as u64
        }
    });
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let root = Path::new("/sys/fs/cgroup");
    let own = root.join(own);
    let unified = own.ancestors().filter_map(|group| room(group, "memory.max", "anon"));
    let legacy = room(&root.join("memory"), "memory.limit_in_bytes", "total_rss");
    unified.chain(legacy).fold(machine, u64::min)
}

/// What a container's limit leaves. Cached files do not count, since the system gives them up.
fn room(group: &Path, limit: &str, used: &str) -> Option<u64> {
    let limit: u64 = fs::read_to_string(group.join(limit)).ok()?.trim().parse().ok()?;
    Some(limit.saturating_sub(field(&group.join("memory.stat"), used).unwrap_or(0)))
}

/// The number after a name in one of the system's files.
pub(crate) fn field(file: &Path, name: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.split_whitespace().skip_while(|word| *word != name).nth(1)?.parse().ok()
}
