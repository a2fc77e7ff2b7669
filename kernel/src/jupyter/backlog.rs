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
/// How often a waiting cell looks at the backlog.
const TICK: Duration = Duration::from_millis(5);

/// The bytes that some client has yet to take.
#[derive(Clone, Default)]
pub struct Backlog {
    bytes: Arc<AtomicUsize>,
}

impl Backlog {
    /// The same message, counted for as long as it exists.
    pub fn count(&self, message: ZmqMessage) -> ZmqMessage {
        let mut frames = Vec::new();
        for frame in message.into_vec() {
            self.bytes.fetch_add(frame.len(), Ordering::Relaxed);
            frames.push(Bytes::from_owner(CountedFrame { frame, backlog: self.clone() }));
        }
        frames.try_into().expect("there are frames")
    }

    fn is_full(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) > LIMIT
    }
}

/// A frame that leaves the backlog when the last client's copy of it is dropped.
struct CountedFrame {
    frame: Bytes,
    backlog: Backlog,
}

impl AsRef<[u8]> for CountedFrame {
    fn as_ref(&self) -> &[u8] {
        &self.frame
    }
}

impl Drop for CountedFrame {
    fn drop(&mut self) {
        self.backlog.bytes.fetch_sub(self.frame.len(), Ordering::Relaxed);
    }
}

/// Holds one cell's output back to the pace of the clients.
#[derive(Default)]
pub struct Throttle {
    admitted_bytes: usize,
    /// What was refused since the last notice.
    left_out_bytes: usize,
}

impl Throttle {
    /// Whether so many bytes may be published.
    /// It waits for a slow client, but not for a frozen one.
    pub fn admits(&mut self, bytes: usize, backlog: &Backlog, interrupter: &Interrupter) -> bool {
        let deadline = Instant::now() + PATIENCE;
        while self.admitted_bytes > ALLOWANCE && backlog.is_full() {
            let is_frozen = self.left_out_bytes > 0 || Instant::now() > deadline;
            if is_frozen || interrupter.is_interrupted() {
                self.left_out_bytes += bytes;
                return false;
            }
            std::thread::sleep(TICK);
        }
        self.admitted_bytes += bytes;
        true
    }

    /// What to tell the user, if output was left out since the last call.
    pub fn take_notice(&mut self) -> Option<String> {
        let bytes = std::mem::take(&mut self.left_out_bytes);
        if bytes == 0 {
            return None;
        }
        Some(format!(
            "\n{bytes} bytes of output were left out, because a client did not take them.\n"
        ))
    }
}
