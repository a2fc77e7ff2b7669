//! The private socket to the kernel.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use super::protocol::{Command, Event, Reply, Request};
use crate::dispatch::INTERRUPTED;
use crate::tensor::lock;

/// How soon text without a final newline is shown.
const FLUSH_EVERY: Duration = Duration::from_millis(100);

static CHANNEL: OnceLock<Mutex<Channel>> = OnceLock::new();

struct Channel {
    socket: UnixStream,
    replies: mpsc::Receiver<Reply>,
    /// The number of the last event. It starts from the process's id, so that a reply to a killed
    /// predecessor matches nothing.
    last_number: u64,
}

/// Starts the threads that listen to the kernel and that flush standard output.
pub(super) fn open(socket: UnixStream, on_command: fn(Command)) {
    let requests = BufReader::new(socket.try_clone().expect("the socket is open"));
    let (reply_sender, replies) = mpsc::channel();
    let last_number = u64::from(std::process::id()) << u32::BITS;
    CHANNEL.get_or_init(|| Mutex::new(Channel { socket, replies, last_number }));

    thread::spawn(move || {
        listen(requests, &reply_sender, on_command);
        // The kernel is gone, and a running cell must not outlive it.
        std::process::exit(0);
    });
    thread::spawn(|| {
        while std::io::stdout().flush().is_ok() {
            thread::sleep(FLUSH_EVERY);
        }
    });
}

/// Handles the kernel's requests until it closes the socket.
fn listen(requests: impl BufRead, replies: &mpsc::Sender<Reply>, on_command: fn(Command)) {
    for line in requests.lines().map_while(Result::ok) {
        match serde_json::from_str(&line) {
            Ok(Request::Reply(reply)) => replies.send(reply).expect("the receiver is a static"),
            Ok(Request::Interrupt) => INTERRUPTED.store(true, Ordering::Relaxed),
            Ok(Request::Command(command)) => on_command(command),
            // A predecessor that was killed can have left half a line.
            Err(_) => {}
        }
    }
}

/// Sends an event and waits for the reply. `None` if the kernel declines, or there is none.
pub(super) fn ask(event: Event) -> Option<String> {
    // The event follows what was printed before it, if standard output still works.
    _ = std::io::stdout().flush();
    let mut channel = lock(CHANNEL.get()?);
    channel.last_number += 1;
    let number = channel.last_number;
    let line = serde_json::to_string(&(number, event)).ok()? + "\n";
    channel.socket.write_all(line.as_bytes()).ok()?;
    channel.replies.iter().find(|reply| reply.event_number == number)?.text
}
