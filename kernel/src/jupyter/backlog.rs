//! Counts what is published and not yet on the wire, which ZeroMQ would queue without a limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use zeromq::ZmqMessage;

use crate::engine::Interrupter;

/// A cell waits with its output while this much is queued.
const LIMIT: usize = 16 << 20;
/// What each cell may show in any case, so that one frozen client does not silence the others.
const ALLOWANCE: usize = 1 << 20;
/// A client that takes nothing for this long is not waited for.
const PATIENCE: Duration = Duration::from_secs(5);

/// The bytes that some client has yet to take.
#[derive(Clone, Default)]
pub struct Backlog(Arc<AtomicUsize>);

/// A frame that leaves the backlog when the last client's copy of it is dropped.
struct Counted(Bytes, Backlog);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.1.0.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}

impl Backlog {
    /// The same message, counted for as long as it exists.
    pub fn count(&self, message: ZmqMessage) -> ZmqMessage {
        let frames = message.into_vec().into_iter().map(|frame| {
            self.0.fetch_add(frame.len(), Ordering::Relaxed);
            Bytes::from_owner(Counted(frame, self.clone()))
        });
        Vec::from_iter(frames).try_into().expect("there are frames")
    }

    fn is_full(&self) -> bool {
        self.0.load(Ordering::Relaxed) > LIMIT
    }
}

/// Holds one cell's output back to the pace of the clients.
#[derive(Default)]
pub struct Throttle {
    admitted: usize,
    left_out: usize,
}

impl Throttle {
    /// Whether so many bytes may be published. It waits for a slow client, but not for a frozen one.
    pub fn admits(&mut self, bytes: usize, backlog: &Backlog, interrupter: &Interrupter) -> bool {
        let deadline = Instant::now() + PATIENCE;
        while self.admitted > ALLOWANCE && backlog.is_full() {
            if self.left_out > 0 || interrupter.count() > 0 || Instant::now() > deadline {
                self.left_out += bytes;
                return false;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        self.admitted += bytes;
        true
    }

    /// What to tell the user, if output was left out since the last call.
    pub fn notice(&mut self) -> Option<String> {
        let bytes = Some(std::mem::take(&mut self.left_out)).filter(|&bytes| bytes > 0)?;
        Some(format!(
            "\n{bytes} bytes of output were left out, because a client did not take them.\n"
        ))
    }
}
