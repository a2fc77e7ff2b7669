//! What the operating system and the C library know about this process's memory and time.

use std::time::Duration;

use crate::cpu::{helper_clocks, kib_field};

/// The bytes that `malloc` has handed out and not got back, on all threads. Only glibc tells.
pub fn heap_bytes() -> Option<u64> {
    #[cfg(target_env = "gnu")]
    {
        // The function is looked up by name, because glibc has it only since 2.33.
        // SAFETY: the name ends with a NUL.
        let symbol = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"mallinfo2".as_ptr()) };
        if !symbol.is_null() {
            type Mallinfo = extern "C" fn() -> libc::mallinfo2;
            // SAFETY: that is the function's signature in `malloc.h`.
            let mallinfo = unsafe { std::mem::transmute::<*mut libc::c_void, Mallinfo>(symbol) };
            let statistics = mallinfo();
            let in_arenas = statistics.uordblks;
            let in_own_mappings = statistics.hblkhd;
            return Some((in_arenas + in_own_mappings) as u64);
        }
    }
    None
}

/// The bytes of the process that are in RAM, which is what `top` shows.
pub fn resident_bytes() -> Option<u64> {
    kib_field("/proc/self/status".as_ref(), "VmRSS:")
}

/// How long the process's other threads have computed, apart from those of the CPU back end.
pub fn other_threads_time() -> Duration {
    bring_clocks_up_to_date();
    let helpers: Duration = helper_clocks().into_iter().map(read_clock).sum();
    let this_thread = read_clock(libc::CLOCK_THREAD_CPUTIME_ID);
    read_clock(libc::CLOCK_PROCESS_CPUTIME_ID).saturating_sub(helpers + this_thread)
}

/// Linux adds a running thread's time to the process's clock only every few milliseconds, or when
/// that thread's own clock is read. A short leak check would miss such a thread.
fn bring_clocks_up_to_date() {
    let Ok(threads) = std::fs::read_dir("/proc/self/task") else { return };
    for thread in threads.flatten() {
        if let Ok(id) = thread.file_name().to_string_lossy().parse() {
            read_clock(clock_of_thread(id));
        }
    }
}

/// What `pthread_getcpuclockid` returns, for a thread of which only the kernel's id is known.
fn clock_of_thread(id: libc::pid_t) -> libc::clockid_t {
    const KIND_BITS: u32 = 3;
    const RUN_TIME_OF_A_THREAD: libc::clockid_t = 0b110;
    (!id << KIND_BITS) | RUN_TIME_OF_A_THREAD
}

fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call stores one `timespec`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
