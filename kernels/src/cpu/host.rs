//! Host memory as a source of segments.

use std::fs;
use std::path::Path;

use oomph_memory::{DriverMemory, SegmentSource};

/// Maps segments from the operating system, so that releasing one really shrinks the process.
pub(super) struct HostMemory {
    pub(super) capacity: u64,
}

/// The address that leaves the choice to the system.
const ANYWHERE: u64 = 0;
const USABLE: libc::c_int = libc::PROT_READ | libc::PROT_WRITE;
const ONLY_RESERVED: libc::c_int = libc::PROT_NONE;

/// Maps anonymous memory, in place of whatever is at `address`.
fn map(address: u64, size: u64, protection: libc::c_int) -> Option<u64> {
    let placement = if address == ANYWHERE { 0 } else { libc::MAP_FIXED };
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | placement;
    // SAFETY: a fixed address is always part of a range that this source reserved, and the
    // allocator changes only pages that hold no live block.
    let start = unsafe { libc::mmap(address as *mut _, size as usize, protection, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        return None;
    }
    // SAFETY: advice changes no contents.
    // Large pages spare kernels most look-ups in the page table.
    unsafe { libc::madvise(start, size as usize, libc::MADV_HUGEPAGE) };
    Some(start as u64)
}

impl SegmentSource for HostMemory {
    fn allocate(&mut self, size: u64) -> Option<u64> {
        map(ANYWHERE, size, USABLE)
    }

    fn release(&mut self, address: u64, size: u64) {
        // SAFETY: the allocator returns only whole mappings of this source with no live block.
        unsafe { libc::munmap(address as *mut _, size as usize) };
    }

    fn reserve_range(&mut self, size: u64) -> Option<u64> {
        map(ANYWHERE, size, ONLY_RESERVED)
    }

    fn release_range(&mut self, address: u64, size: u64) {
        self.release(address, size);
    }

    fn map(&mut self, address: u64, size: u64, _: u64) -> bool {
        map(address, size, USABLE).is_some()
    }

    fn unmap(&mut self, address: u64, size: u64) {
        map(address, size, ONLY_RESERVED);
    }

    fn memory(&self) -> DriverMemory {
        DriverMemory { capacity: self.capacity, free: self.capacity }
    }
}

/// The bytes that this process can take before the system would kill it.
pub(super) fn available() -> u64 {
    let on_machine =
        kib_field(Path::new("/proc/meminfo"), "MemAvailable:").unwrap_or_else(physical_bytes);
    room_in_control_groups().into_iter().fold(on_machine, u64::min)
}

fn physical_bytes() -> u64 {
    // SAFETY: `sysconf` only reads a setting.
    unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) as u64 * libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// What each limit of a container leaves, under either version of Linux's control groups.
fn room_in_control_groups() -> Vec<u64> {
    let root = Path::new("/sys/fs/cgroup");
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own_group = memberships.lines().find_map(|line| line.strip_prefix("0::/"));
    let own_group = root.join(own_group.unwrap_or_default());

    let version_2 = own_group.ancestors().filter_map(|group| room(group, "memory.max", "anon"));
    let version_1 = room(&root.join("memory"), "memory.limit_in_bytes", "total_rss");
    version_2.chain(version_1).collect()
}

/// What a group's limit leaves. Cached files do not count, since the system gives them up.
fn room(group: &Path, limit_file: &str, used_field: &str) -> Option<u64> {
    let limit: u64 = fs::read_to_string(group.join(limit_file)).ok()?.trim().parse().ok()?;
    let used = field(&group.join("memory.stat"), used_field).unwrap_or(0);
    Some(limit.saturating_sub(used))
}

/// The number after a name in one of the system's files.
fn field(file: &Path, name: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.split_whitespace().skip_while(|word| *word != name).nth(1)?.parse().ok()
}

/// The bytes of a field that counts in KiB.
pub(crate) fn kib_field(file: &Path, name: &str) -> Option<u64> {
    field(file, name).map(|kib| kib * 1024)
}
