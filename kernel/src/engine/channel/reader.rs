//! The thread that reads the socket and the pipes, and keeps events in order with printed text.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use oomph::cell::protocol::Event;

use super::decoder::{Decoder, Unfinished};
use super::ends::EVALUATED;
use crate::engine::output::{Output, Stream};

/// Text that trickles in is gathered for this long, so that a loop does not send a message a line.
const GATHERING: Duration = Duration::from_millis(20);
/// What a pipe holds at most, and so all that can precede an event.
const PIPE_BYTES: usize = 1 << 16;

/// What reaches a session from its processes, in order.
pub enum Message {
    CannotStart(String),
    Output(Output),
    /// The cell process waits for a reply with this number.
    Event {
        number: u64,
        event: Event,
    },
    /// evcxr has returned from an evaluation.
    Evaluated,
}

impl Message {
    /// `None` for a line that is empty, or that a killed process left half written.
    fn parse(line: &[u8]) -> Option<Self> {
        if line.trim_ascii() == EVALUATED.as_bytes() {
            return Some(Self::Evaluated);
        }
        let (number, event) = serde_json::from_slice(line).ok()?;
        Some(Self::Event { number, event })
    }

    fn ends_cell(&self) -> bool {
        matches!(self, Self::Evaluated | Self::Event { event: Event::Finished { .. }, .. })
    }
}

struct Pipe {
    reader: PipeReader,
    decoder: Decoder,
}

pub struct Reader {
    socket: UnixStream,
    /// What was read from the socket and not passed on yet.
    received: Vec<u8>,
    /// The pipe that is read first comes first.
    pipes: [Pipe; 2],
    messages: SyncSender<Message>,
}

impl Reader {
    pub fn new(
        socket: UnixStream,
        stdout: PipeReader,
        stderr: PipeReader,
        messages: SyncSender<Message>,
    ) -> Self {
        let pipes = [
            Pipe { reader: stdout, decoder: Decoder::new(Stream::Stdout) },
            Pipe { reader: stderr, decoder: Decoder::new(Stream::Stderr) },
        ];
        Self { socket, received: Vec::new(), pipes, messages }
    }

    /// Passes messages on until either side has gone.
    pub fn run(mut self) {
        while self.pass_on_next().is_ok() {}
    }

    fn pass_on_next(&mut self) -> io::Result<()> {
        let socket = self.socket.as_raw_fd();
        let [first, second] = &self.pipes;
        wait_readable([socket, first.reader.as_raw_fd(), second.reader.as_raw_fd()], None);

        let printed = self.drain_pipes(Unfinished::HoldBack)?;
        let is_flood = printed >= PIPE_BYTES / 2;
        let wait = if is_flood { Duration::ZERO } else { GATHERING };
        if !wait_readable([socket], Some(wait)) {
            return Ok(());
        }

        let bytes = read_some(&mut self.socket)?;
        self.received.extend(&bytes);
        // This spares a long value from being searched from its start for each piece.
        if bytes.contains(&b'\n') {
            self.pass_on_lines()?;
        }
        Ok(())
    }

    fn pass_on_lines(&mut self) -> io::Result<()> {
        while let Some(end) = self.received.iter().position(|&byte| byte == b'\n') {
            let line: Vec<u8> = self.received.drain(..=end).collect();
            let Some(message) = Message::parse(&line) else { continue };
            // The sender waits for its reply, so what is in the pipes came first.
            let unfinished =
                if message.ends_cell() { Unfinished::Flush } else { Unfinished::HoldBack };
            self.drain_pipes(unfinished)?;
            self.send(message)?;
        }
        Ok(())
    }

    /// Passes on what has been printed, and returns the number of its bytes.
    fn drain_pipes(&mut self, unfinished: Unfinished) -> io::Result<usize> {
        let from_first = self.drain_pipe(0, unfinished)?;
        let from_second = self.drain_pipe(1, unfinished)?;
        // Which of two pipes was written first is unknown, so the one that spoke last goes on
        // first. That keeps the end of a progress bar ahead of the line that follows it.
        if from_second > 0 {
            self.pipes.swap(0, 1);
        }
        Ok(from_first + from_second)
    }

    fn drain_pipe(&mut self, index: usize, unfinished: Unfinished) -> io::Result<usize> {
        let Pipe { reader, decoder } = &mut self.pipes[index];
        let has_bytes = wait_readable([reader.as_raw_fd()], Some(Duration::ZERO));
        let bytes = if has_bytes { read_some(reader)? } else { Vec::new() };
        for output in decoder.push(&bytes, unfinished) {
            self.send(Message::Output(output))?;
        }
        Ok(bytes.len())
    }

    fn send(&self, message: Message) -> io::Result<()> {
        self.messages.send(message).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

/// Reads once. The end of the input is an error.
fn read_some(source: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; PIPE_BYTES];
    let count = source.read(&mut bytes)?;
    if count == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    bytes.truncate(count);
    Ok(bytes)
}

/// Waits until any descriptor can be read. Returns false if the time is up first.
fn wait_readable<const N: usize>(descriptors: [RawFd; N], timeout: Option<Duration>) -> bool {
    const FOREVER: i32 = -1;
    let timeout_ms = timeout.map_or(FOREVER, |timeout| timeout.as_millis() as i32);
    let mut watched = descriptors.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
    loop {
        // SAFETY: the pointer and the length are those of one array.
        match unsafe { libc::poll(watched.as_mut_ptr(), N as libc::nfds_t, timeout_ms) } {
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            ready => return ready > 0,
        }
    }
}
