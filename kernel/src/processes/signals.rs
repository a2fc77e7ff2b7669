//! Lets signals reach a program as if this process did not stand between it and their sender.
//!
//! A signal for this process alone has to be passed on. But a terminal and torchrun signal a whole
//! group, and Slurm every process of a job. The program then has its own, and a second one would
//! run its handler twice. A witness tells the cases apart: it is a process that nobody means.

use std::fs;
use std::mem::MaybeUninit;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitStatus};
use std::ptr::null_mut;
use std::time::Duration;

use libc::{c_int, pid_t, sigset_t};

const RELAYED: [c_int; 9] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGTERM,
    libc::SIGURG,
    libc::SIGXCPU,
];
/// A sender that goes through all processes has reached the witness by then.
const WAIT_FOR_WITNESS: Duration = Duration::from_millis(100);
/// Shells report a death by a signal as its number plus this.
const CODE_OF_SIGNALS: c_int = 128;

/// Takes this process's signals. It has to be made before any thread is.
pub struct Relay {
    relayed: sigset_t,
    blocked_before: sigset_t,
    witness: Witness,
    /// The signals that a witness has had and this process has yet to take, a bit for each.
    witnessed: u64,
}

impl Relay {
    pub fn begin() -> Self {
        let relayed = set_of(&RELAYED);
        let mut blocked_before = set_of(&[]);
        // SAFETY: both sets are initialised, and outlive the call.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &relayed, &mut blocked_before) };
        Self { relayed, blocked_before, witness: Witness::start(), witnessed: 0 }
    }

    /// Has a program start with the signals that this process was started with.
    pub fn hand_down(&self, command: &mut Command) {
        let blocked = self.blocked_before;
        let restore = move || {
            // SAFETY: the set is initialised, and outlives the call.
            unsafe { libc::sigprocmask(libc::SIG_SETMASK, &blocked, null_mut()) };
            Ok(())
        };
        // SAFETY: `sigprocmask` may be called between `fork` and `exec`.
        unsafe { command.pre_exec(restore) };
    }

    /// Waits for a signal, for less than a second, and sees to it that a child gets it once.
    pub fn pass_on_to(&mut self, child: u32, wait: Duration) {
        let timeout = libc::timespec { tv_sec: 0, tv_nsec: wait.subsec_nanos().into() };
        let mut details = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: all three outlive the call, and zeros are a valid `siginfo_t`.
        let (signal, details) = unsafe {
            (
                libc::sigtimedwait(&self.relayed, details.as_mut_ptr(), &timeout),
                details.assume_init(),
            )
        };
        if signal <= 0 {
            return;
        }
        std::thread::sleep(WAIT_FOR_WITNESS);
        // A witness cannot forget a signal, so a new one takes over.
        self.witnessed |= std::mem::replace(&mut self.witness, Witness::start()).signals();
        let bit = 1 << (signal - 1);
        // Two quick presses of Ctrl-C are one signal to the witness.
        let is_of_keyboard =
            details.si_code == libc::SI_KERNEL && [libc::SIGINT, libc::SIGQUIT].contains(&signal);
        if self.witnessed & bit == 0 && !is_of_keyboard {
            // SAFETY: a signal touches none of this process's memory.
            unsafe { libc::kill(child as pid_t, signal) };
        }
        self.witnessed &= !bit;
    }
}

/// A fork of this process, in which the signals stay blocked and so are on show.
struct Witness(Option<pid_t>);

impl Witness {
    fn start() -> Self {
        let parent = process::id() as pid_t;
        // SAFETY: the fork makes only system calls, so it needs no lock that another thread held.
        unsafe {
            match libc::fork() {
                0 => {
                    libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
                    // `pkill oomph` does not mean the program, so it must not find the witness.
                    libc::prctl(libc::PR_SET_NAME, c"signal witness".as_ptr());
                    while libc::getppid() == parent {
                        libc::pause();
                    }
                    libc::_exit(0)
                }
                id => Self((id > 0).then_some(id)),
            }
        }
    }

    fn signals(&self) -> u64 {
        let read = |id: pid_t| {
            let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
            let bits = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"))?;
            u64::from_str_radix(bits.trim(), 16).ok()
        };
        self.0.and_then(read).unwrap_or(0)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if let Some(id) = self.0 {
            // SAFETY: the id is that of a child which nobody has waited for.
            unsafe {
                libc::kill(id, libc::SIGKILL);
                libc::waitpid(id, null_mut(), 0);
            }
        }
    }
}

/// Sends Ctrl-C to the group that a process leads.
pub fn interrupt_group(leader: u32) {
    // SAFETY: a signal touches none of this process's memory.
    unsafe { libc::killpg(leader as pid_t, libc::SIGINT) };
}

/// Ends this process as a program has ended: with its exit code, or by its signal.
pub fn end_like(status: ExitStatus) -> ! {
    let Some(signal) = status.signal() else { process::exit(status.code().unwrap_or(1)) };
    let no_core = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the arguments outlive the calls, and no handler is installed.
    unsafe {
        // Our core would take the place of the program's.
        libc::setrlimit(libc::RLIMIT_CORE, &no_core);
        libc::signal(signal, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set_of(&[signal]), null_mut());
        libc::raise(signal);
    }
    // The first process of a container cannot be ended by its own signal.
    process::exit(CODE_OF_SIGNALS + signal)
}

fn set_of(signals: &[c_int]) -> sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for &signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}
