//! The kernel's ends of the socket and the two pipes to the cell process, read as one sequence.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::SyncSender;

use oomph::cell::protocol::{Event, Request};

use super::streams::Decoder;
use super::{Message, Stream};

/// What the evaluator writes to the socket when evcxr has returned.
const EVALUATED: &str = "evaluated";
/// Text that trickles in is gathered for this long, so that a loop does not send a message a line.
const GATHER_MS: i32 = 20;
/// What a pipe holds at most, and so all that can precede an event.
const PIPE_BYTES: usize = 1 << 16;

/// The way to send to the cell process.
pub struct Channel(UnixStream);

impl Channel {
    /// Starts to deliver messages. Also returns the ends for the cell process, which the
    /// evaluator keeps open so that a restarted process can take them over.
    pub fn open(messages: SyncSender<Message>) -> io::Result<(Self, [OwnedFd; 3])> {
        let ((socket, their_socket), (stdout, their_stdout), (stderr, their_stderr)) =
            (UnixStream::pair()?, io::pipe()?, io::pipe()?);
        let pipes =
            [(stdout, Decoder::new(Stream::Stdout)), (stderr, Decoder::new(Stream::Stderr))];
        let mut pump =
            Pump { socket: socket.try_clone()?, unfinished: Vec::new(), pipes, messages };
        std::thread::spawn(move || while pump.turn().is_some() {});
        Ok((Self(socket), [their_socket.into(), their_stdout.into(), their_stderr.into()]))
    }

    pub fn send(&self, request: &Request) {
        let line = serde_json::to_string(request).expect("a request is plain data");
        // The newline in front ends anything that a killed process left half read.
        _ = (&self.0).write_all(format!("\n{line}\n").as_bytes());
    }
}

/// Makes [`Message::Evaluated`] arrive after all that the cell process has sent or printed.
pub fn announce_evaluated(their_socket: &OwnedFd) {
    let socket = their_socket.try_clone().map(UnixStream::from);
    _ = socket.and_then(|mut socket| socket.write_all(format!("\n{EVALUATED}\n").as_bytes()));
}

struct Pump {
    socket: UnixStream,
    unfinished: Vec<u8>,
    pipes: [(PipeReader, Decoder); 2],
    messages: SyncSender<Message>,
}

impl Pump {
    /// Waits for something and passes it on. `None` once the engine is gone.
    fn turn(&mut self) -> Option<()> {
        let socket = self.socket.as_raw_fd();
        readable([socket, self.pipes[0].0.as_raw_fd(), self.pipes[1].0.as_raw_fd()], -1);
        let printed = self.drain_pipes(false)?;
        if readable([socket], if printed < PIPE_BYTES / 2 { GATHER_MS } else { 0 }) {
            let mut bytes = vec![0; PIPE_BYTES];
            let count = self.socket.read(&mut bytes).ok().filter(|&count| count > 0)?;
            self.unfinished.extend(&bytes[..count]);
            // A long value is not searched from its start for each piece.
            if !bytes[..count].contains(&b'\n') {
                return Some(());
            }
        }
        while let Some(end) = self.unfinished.iter().position(|&byte| byte == b'\n') {
            let line: Vec<u8> = self.unfinished.drain(..=end).collect();
            let message = match serde_json::from_slice(&line) {
                Ok((number, event)) => Message::Event(number, event),
                Err(_) if line.trim_ascii() == EVALUATED.as_bytes() => Message::Evaluated,
                Err(_) => continue,
            };
            // The sender waits for its reply, so what is in the pipes came first.
            self.drain_pipes(matches!(
                message,
                Message::Evaluated | Message::Event(_, Event::Finished(..))
            ))?;
            self.messages.send(message).ok()?;
        }
        Some(())
    }

    fn drain_pipes(&mut self, at_end: bool) -> Option<usize> {
        let (mut bytes, mut counts) = (vec![0; PIPE_BYTES], [0; 2]);
        for ((pipe, decoder), count) in self.pipes.iter_mut().zip(&mut counts) {
            *count = match readable([pipe.as_raw_fd()], 0) {
                true => pipe.read(&mut bytes).ok().filter(|&count| count > 0)?,
                false => 0,
            };
            for output in decoder.push(&bytes[..*count], at_end) {
                self.messages.send(Message::Output(output)).ok()?;
            }
        }
        // Which of two pipes was written first is unknown, so the one that spoke last goes on first.
        // That keeps the end of a progress bar ahead of the line that follows it.
        if counts[1] > 0 {
            self.pipes.swap(0, 1);
        }
        Some(counts.iter().sum())
    }
}

/// Whether any of them can be read within so many milliseconds; -1 waits for good.
fn readable<const N: usize>(descriptors: [RawFd; N], timeout_ms: i32) -> bool {
    let mut watched = descriptors.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
    loop {
        // SAFETY: the pointer and the length are those of one array.
        match unsafe { libc::poll(watched.as_mut_ptr(), N as libc::nfds_t, timeout_ms) } {
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            ready => return ready > 0,
        }
    }
}
