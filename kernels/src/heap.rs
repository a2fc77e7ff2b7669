//! What the operating system and the C library know about this process's memory.

use std::time::Duration;

/// The bytes that `malloc` has handed out and not got back, on all threads. Only glibc tells.
pub fn heap_bytes() -> Option<u64> {
    #[cfg(target_env = "gnu")]
    {
        // Looked up by name, because glibc has it only since 2.33.
        // SAFETY: the name ends with a NUL.
        let symbol = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"mallinfo2".as_ptr()) };
        if !symbol.is_null() {
            type Statistics = extern "C" fn() -> libc::mallinfo2;
            // SAFETY: that is the function's signature in `malloc.h`.
            let statistics =
                unsafe { std::mem::transmute::<*mut libc::c_void, Statistics>(symbol) }();
            return Some((statistics.uordblks + statistics.hblkhd) as u64);
        }
    }
    None
}

/// The bytes of the process that are in RAM, which is what `top` shows.
pub fn resident_bytes() -> Option<u64> {
    crate::cpu::field("/proc/self/status".as_ref(), "VmRSS:").map(|kib| kib * 1024)
}

/// How long the process's other threads have computed, apart from those of the CPU back end.
pub fn other_threads_time() -> Duration {
    let read = |clock| {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: it stores one `timespec`.
        unsafe { libc::clock_gettime(clock, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    };
    let ours = crate::cpu::helper_clocks().into_iter().chain([libc::CLOCK_THREAD_CPUTIME_ID]);
    let ours: Duration = ours.map(read).sum();
    read(libc::CLOCK_PROCESS_CPUTIME_ID).saturating_sub(ours)
}
