//! One evaluator with its cell process: sends it work, and relays what happens meanwhile.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use oomph::cell::protocol::{Command, Event, Request, State};

use super::channel::Channel;
use super::evaluator::{Answer, Evaluation, Evaluator, Question, Trouble};
use super::{Failure, Frontend, Interrupter, Message, Output, Stream, forms};

/// How often a wait looks for an interrupt.
const TICK: Duration = Duration::from_millis(20);
/// How long an interrupted cell may go on before the user is told how to end it.
const PATIENCE: Duration = Duration::from_secs(2);
/// A cell that floods its output waits once the front end is this many messages behind.
const BACKLOG: usize = 16;

pub struct Session {
    channel: Channel,
    messages: Receiver<Message>,
    evaluator: Evaluator,
    interrupter: Interrupter,
    is_ready: bool,
}

/// Where the events of one piece of work go.
pub struct Audience<'a> {
    pub frontend: &'a mut dyn Frontend,
    /// Whether reports are printed as JSON.
    pub json: bool,
    /// Whether a final expression is the cell's result, rather than one display among others.
    pub is_last: bool,
}

/// How a cell or a command ended, as the cell process saw it.
pub type Ending = (Option<Failure>, State);

impl Session {
    pub fn start(interrupter: Interrupter) -> Result<Self, Failure> {
        let (sender, messages) = mpsc::sync_channel(BACKLOG);
        let cannot_start =
            |error| Failure::new("Toolchain", format!("evcxr could not start: {error}"));
        let (channel, ends) = Channel::open(sender.clone()).map_err(cannot_start)?;
        let evaluator = Evaluator::start(ends, sender).map_err(cannot_start)?;
        Ok(Self { channel, messages, evaluator, interrupter, is_ready: false })
    }

    /// Waits until the cell process exists. False if the user interrupts the wait.
    pub fn wait_until_started(&mut self, frontend: &mut dyn Frontend) -> Result<bool, Failure> {
        while !self.is_ready {
            match self.messages.recv_timeout(TICK) {
                Ok(Message::CannotStart(problem)) => {
                    return Err(Failure::new("Toolchain", problem));
                }
                Ok(Message::Evaluated) => self.is_ready = true,
                Ok(Message::Output(output @ Output::Building(_))) => frontend.show(output),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Failure::new("Toolchain", "evcxr could not start."));
                }
                _ if self.interrupter.count() > 0 => return Ok(false),
                _ => {}
            }
        }
        Ok(true)
    }

    /// The id of the cell process while it lives.
    pub fn process_id(&self) -> Option<u32> {
        self.evaluator.cell_process()
    }

    /// Whether evcxr has died since it started.
    pub fn has_ended(&self) -> bool {
        self.is_ready && self.evaluator.has_ended()
    }

    /// Has evcxr evaluate something. The ending is `None` unless a cell ran to its end.
    pub fn evaluate(
        &self,
        code: String,
        audience: &mut Audience<'_>,
    ) -> (Evaluation, Option<Ending>) {
        let answer = self.evaluator.evaluate(code);
        let ending = self.relay(audience, false);
        if let Ok(Answer::Evaluation(evaluation)) = answer.recv() {
            return (evaluation, ending);
        }
        let (diagnostics, source) = Default::default();
        (Evaluation { result: Err(Trouble::EvaluatorEnded), diagnostics, source }, None)
    }

    /// Asks rust-analyzer, and waits unless the user interrupts.
    pub fn analyse(&self, question: Question) -> Answer {
        let answer = self.evaluator.analyse(question);
        loop {
            match answer.recv_timeout(TICK) {
                Err(RecvTimeoutError::Timeout) if self.interrupter.count() == 0 => {}
                answer => return answer.unwrap_or(Answer::Unknown),
            }
        }
    }

    /// Has the cell process answer a command. `None` if it died instead.
    pub fn command(&self, command: Command, audience: &mut Audience<'_>) -> Option<Ending> {
        self.channel.send(&Request::Command(command));
        self.relay(audience, true)
    }

    fn relay(&self, audience: &mut Audience<'_>, is_command: bool) -> Option<Ending> {
        let ending = self.relay_events(audience, is_command);
        audience.frontend.show(Output::Gauge(None));
        ending
    }

    fn relay_events(&self, audience: &mut Audience<'_>, is_command: bool) -> Option<Ending> {
        let (mut ending, mut is_running, mut is_quiet) = (None, is_command, false);
        let (mut interrupts_seen, mut advice_due) = (self.interrupter.count(), None);
        loop {
            let message = self.messages.recv_timeout(TICK);
            let interrupts = self.interrupter.count();
            if is_running && interrupts > interrupts_seen {
                self.channel.send(&Request::Interrupt);
                advice_due = Some(Instant::now() + PATIENCE);
                if interrupts > 1 {
                    self.evaluator.kill_cell_process();
                }
            } else if interrupts > 0 && !is_running && ending.is_none() {
                // At every tick, since evcxr may answer one compiler's end by starting the next.
                self.evaluator.kill_tools();
            }
            interrupts_seen = interrupts;
            if advice_due.take_if(|due| *due < Instant::now()).is_some() && is_running {
                let advice = "The cell stops at its next tensor operation. Interrupt again to kill it, which loses all variables.\n";
                audience.frontend.show(Output::Text(Stream::Stderr, advice.into()));
            }
            match message {
                Ok(Message::Output(_)) if is_quiet => {}
                Ok(Message::Output(output)) => audience.frontend.show(output),
                Ok(Message::Event(number, event)) => {
                    let mut reply = Some(String::new());
                    match event {
                        Event::Starting if interrupts > 0 => reply = None,
                        Event::Starting => is_running = true,
                        Event::Finished(failure, state) => {
                            (ending, is_running) = (Some((failure, state)), false)
                        }
                        Event::Input(prompt) => {
                            reply = audience.frontend.ask(&prompt);
                            if self.interrupter.count() > interrupts {
                                self.channel.send(&Request::Interrupt);
                            }
                        }
                        Event::Quiet(quiet) => is_quiet = quiet,
                        Event::Gauge(text, html) => {
                            audience.frontend.show(Output::Gauge(Some(forms(text, Some(html)))))
                        }
                        Event::Report(_) if is_quiet => {}
                        Event::Report(report) => audience.report(report),
                        Event::Value(text, html) if audience.is_last => {
                            audience.frontend.show(Output::Result(forms(text, html)))
                        }
                        Event::Value(text, html) => {
                            audience.frontend.show(Output::Display(forms(text, html)))
                        }
                    }
                    self.channel.send(&Request::Reply(number, reply));
                    if is_command && ending.is_some() {
                        return ending;
                    }
                }
                Err(RecvTimeoutError::Timeout) if is_command && self.process_id().is_none() => {
                    return None;
                }
                Ok(Message::Evaluated) | Err(RecvTimeoutError::Disconnected) => return ending,
                Ok(Message::CannotStart(_)) | Err(RecvTimeoutError::Timeout) => {}
            }
        }
    }
}

impl Audience<'_> {
    /// Shows a report in the form that was asked for.
    pub fn report(&mut self, report: oomph::report::Rendered) {
        self.frontend.show(match self.json {
            true => Output::Text(Stream::Stdout, report.json + "\n"),
            false => Output::Display(forms(report.text, Some(report.html))),
        });
    }
}
