//! The client of one running cell, as the engine's front end.

use std::time::SystemTime;

use serde_json::{Value, json};

use super::backlog::Throttle;
use super::content::OutputMessage;
use super::sockets::Sockets;
use super::wire::Request;
use crate::build_progress::{BuildProgress, Style};
use crate::engine::{BuildStatus, Forms, Frontend, HTML, Interrupter, Output, PLAIN_TEXT, Stream};

const UPDATE_DISPLAY: &str = "update_display_data";

pub struct Client<'a> {
    sockets: &'a Sockets,
    interrupter: &'a Interrupter,
    request: &'a Request,
    execution_count: u32,
    throttle: Throttle,
    build: BuildProgress,
    /// The display id of the gauge, while it is shown.
    gauge_id: Option<String>,
    /// The width of a progress bar that the cell is drawing, or 0.
    bar_width: usize,
}

impl<'a> Client<'a> {
    pub fn new(
        sockets: &'a Sockets,
        interrupter: &'a Interrupter,
        request: &'a Request,
        execution_count: u32,
    ) -> Self {
        Self {
            sockets,
            interrupter,
            request,
            execution_count,
            throttle: Throttle::default(),
            build: BuildProgress::new(Style::Redraw),
            gauge_id: None,
            bar_width: 0,
        }
    }

    /// Publishes a message about the cell, unless the cell is to run silently.
    pub fn publish(&self, message_type: &str, content: &Value) {
        if !self.request.is_set("silent") {
            self.sockets.iopub.publish(self.request, message_type, content);
        }
    }

    /// Publishes what is still owed when the cell has ended.
    pub fn finish(&mut self) {
        let line_end = self.build.end_line();
        self.notify(line_end.to_owned());
        self.mention_left_out();
    }

    fn publish_output(&self, output: Output) {
        let message = OutputMessage::new(output, self.execution_count);
        self.publish(message.kind.name(), &message.content);
    }

    /// Prints the kernel's own text, which no throttle holds back.
    fn notify(&self, text: String) {
        if !text.is_empty() {
            self.publish_output(Output::Text(Stream::Stderr, text));
        }
    }

    fn mention_left_out(&mut self) {
        if let Some(notice) = self.throttle.take_notice() {
            self.notify(notice);
        }
    }

    /// A display that a later message with the same id can replace.
    fn gauge_message(&self, reading: Forms, id: &str) -> OutputMessage {
        let mut message = OutputMessage::new(Output::Display(reading), self.execution_count);
        message.content["transient"] = json!({"display_id": id});
        message
    }
}

impl Frontend for Client<'_> {
    fn show(&mut self, output: Output) {
        let throttled_bytes = match &output {
            Output::Text(_, text) => text.len(),
            Output::Display(forms) => forms.values().map(String::len).sum(),
            // A cell has only one result, which cannot flood anybody.
            Output::Result(_) => 0,
        };
        if throttled_bytes > 0 {
            if !self.throttle.admits(throttled_bytes, &self.sockets.iopub.backlog, self.interrupter)
            {
                return;
            }
            self.mention_left_out();
        }
        if let Output::Text(Stream::Stderr, text) = &output {
            self.bar_width = width_of_redrawn_line(text);
        }
        self.publish_output(output);
    }

    fn show_gauge(&mut self, reading: Forms) {
        if let Some(id) = &self.gauge_id {
            self.publish(UPDATE_DISPLAY, &self.gauge_message(reading, id).content);
            return;
        }
        if self.bar_width > 0 {
            // The bar goes on below the gauge, and would leave a stale copy above it.
            let blank = " ".repeat(self.bar_width);
            self.show(Output::Text(Stream::Stderr, format!("\r{blank}\r")));
        }
        let id = format!("gauge-{:?}", SystemTime::now());
        let message = self.gauge_message(reading, &id);
        self.publish(message.kind.name(), &message.content);
        self.gauge_id = Some(id);
    }

    /// Jupyter cannot remove a display, so the gauge becomes an empty one.
    fn hide_gauge(&mut self) {
        if let Some(id) = self.gauge_id.take() {
            let empty =
                Forms::from([PLAIN_TEXT, HTML].map(|mime| (mime.to_owned(), String::new())));
            self.publish(UPDATE_DISPLAY, &self.gauge_message(empty, &id).content);
        }
    }

    fn show_build(&mut self, status: BuildStatus) {
        let text = self.build.update(status);
        self.notify(text);
    }

    fn ask(&mut self, prompt: &str) -> Option<String> {
        if self.request.is_cleared("allow_stdin") {
            return None;
        }
        let stdin = &self.sockets.stdin;
        // An answer to a question that was interrupted is none to this one.
        stdin.take_waiting();
        stdin.outlet.send(
            self.request,
            "input_request",
            &json!({"prompt": prompt, "password": false}),
        );
        while !self.interrupter.is_interrupted() {
            if let Some(answer) = stdin.poll() {
                return answer.content["value"].as_str().map(String::from);
            }
        }
        None
    }
}

/// The width of the text's last line if that was drawn after a carriage return, or else 0.
fn width_of_redrawn_line(text: &str) -> usize {
    let last_line = text.rsplit('\n').next().unwrap_or_default();
    last_line.rsplit_once('\r').map_or(0, |(_, drawn)| drawn.chars().count())
}
