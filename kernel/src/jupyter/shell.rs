//! The requests of the shell channel, one at a time.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::backlog::Throttle;
use super::content::{self, bundle, error_content, output_content};
use super::sockets::Sockets;
use super::wire::Request;
use crate::engine::{
    Completeness, Engine, Forms, Frontend, Interrupter, Output, Stream, completeness,
};

/// How often a wait looks up to see whether it should end.
const TICK: Duration = Duration::from_millis(50);
const SESSION: i64 = 1;

pub struct Shell {
    // The engine goes first, while the sockets still deliver.
    engine: Engine,
    sockets: Sockets,
    interrupter: Interrupter,
    /// The cells so far. Their number is the execution count.
    history: Vec<String>,
    has_shut_down: bool,
}

impl Shell {
    pub fn new(engine: Engine, sockets: Sockets, interrupter: Interrupter) -> Self {
        Self { engine, sockets, interrupter, history: Vec::new(), has_shut_down: false }
    }

    pub fn serve(mut self) {
        while !(self.has_shut_down || self.sockets.is_stopping() || self.engine.wants_to_quit()) {
            if let Ok(request) = self.sockets.requests.recv_timeout(TICK) {
                for waiting in self.handle(&request, false) {
                    self.handle(&waiting, true);
                }
            }
        }
    }

    /// Answers a request. After a failed cell it returns the requests that were waiting behind it.
    fn handle(&mut self, request: &Request, skip_cells: bool) -> Vec<Request> {
        self.sockets.iopub.clone().while_busy(request, || {
            let Some(reply) = self.answer(request, skip_cells) else { return Vec::new() };
            let stops = reply["status"] == "error"
                && request.content["stop_on_error"] != false
                && request.content["silent"] != true;
            // They are collected before the reply, so that none of them was sent in answer to it.
            let waiting = Vec::from_iter(self.sockets.requests.try_iter().take(if stops {
                usize::MAX
            } else {
                0
            }));
            self.sockets.shell.reply(request, &request.reply_kind(), &reply);
            waiting
        })
    }

    fn answer(&mut self, request: &Request, skip_cells: bool) -> Option<Value> {
        let code = request.content["code"].as_str().unwrap_or_default();
        // Jupyter counts characters, and the engine bytes.
        let cursor = request.content["cursor_pos"]
            .as_u64()
            .and_then(|at| code.char_indices().nth(at as usize));
        let cursor = cursor.map_or(code.len(), |at| at.0);
        Some(match request.kind() {
            "kernel_info_request" => content::kernel_info(),
            "execute_request" if skip_cells => {
                json!({"status": "aborted", "execution_count": self.history.len()})
            }
            "execute_request" => self.execute(request, code),
            "complete_request" => {
                let found = self.engine.complete(code, cursor);
                let [start, end] = [found.start, cursor].map(|at| code[..at].chars().count());
                json!({"status": "ok", "matches": found.candidates, "cursor_start": start, "cursor_end": end, "metadata": {}})
            }
            "inspect_request" => {
                let found = self.engine.inspect(code, cursor);
                json!({"status": "ok", "found": found.is_some(), "data": bundle(found.unwrap_or_default()), "metadata": {}})
            }
            "is_complete_request" => match completeness(code, true) {
                Completeness::Complete => json!({"status": "complete"}),
                Completeness::Incomplete(depth) => {
                    json!({"status": "incomplete", "indent": "    ".repeat(depth)})
                }
                Completeness::Invalid => json!({"status": "invalid"}),
            },
            "history_request" => {
                json!({"status": "ok", "history": history(&self.history, &request.content)})
            }
            "comm_info_request" => json!({"status": "ok", "comms": {}}),
            "comm_open" => {
                self.sockets.iopub.broadcast(
                    request,
                    "comm_close",
                    &json!({"comm_id": request.content["comm_id"], "data": {}}),
                );
                return None;
            }
            "shutdown_request" => {
                self.has_shut_down = true;
                json!({"status": "ok", "restart": request.content["restart"] == true})
            }
            _ => return None,
        })
    }

    fn execute(&mut self, request: &Request, code: &str) -> Value {
        let is_silent = request.content["silent"] == true;
        if !is_silent && request.content["store_history"] != false {
            self.history.push(code.to_owned());
        }
        let count = self.history.len() as u32;
        let mut client = Client {
            sockets: &self.sockets,
            interrupter: &self.interrupter,
            request,
            count,
            is_silent,
            knows_of_build: false,
            gauge: None,
            bar_width: 0,
            throttle: Throttle::default(),
        };
        client.publish("execute_input", &json!({"code": code, "execution_count": count}));
        let outcome = self.engine.execute(count, code, &mut client);
        client.mention_left_out();
        let mut reply = match outcome {
            Ok(()) => json!({"status": "ok", "payload": [], "user_expressions": {}}),
            Err(failure) => {
                let mut error = error_content(&failure);
                client.publish("error", &error);
                error["status"] = "error".into();
                error
            }
        };
        if self.engine.wants_to_quit() {
            reply["payload"] = json!([{"source": "ask_exit", "keepkernel": false}]);
        }
        reply["execution_count"] = count.into();
        reply
    }
}

/// The client of one running cell.
struct Client<'a> {
    sockets: &'a Sockets,
    interrupter: &'a Interrupter,
    request: &'a Request,
    count: u32,
    is_silent: bool,
    knows_of_build: bool,
    /// The display id of the gauge, while it is shown.
    gauge: Option<String>,
    /// The width of a progress bar that is being drawn.
    bar_width: usize,
    throttle: Throttle,
}

impl Client<'_> {
    fn publish(&self, kind: &str, content: &Value) {
        if !self.is_silent {
            self.sockets.iopub.broadcast(self.request, kind, content);
        }
    }

    fn mention_left_out(&mut self) {
        if let Some(notice) = self.throttle.notice() {
            let (kind, content) = output_content(Output::Text(Stream::Stderr, notice), self.count);
            self.publish(kind, &content);
        }
    }

    /// Shows the gauge once, and from then on redraws it.
    fn show_gauge(&mut self, reading: Option<Forms>) {
        let (is_shown, stays) = (self.gauge.is_some(), reading.is_some());
        if !is_shown && !stays {
            return;
        }
        if !is_shown && self.bar_width > 0 {
            // The bar goes on below the gauge, and would leave a stale copy above it.
            let blank = format!("\r{:1$}\r", "", self.bar_width);
            self.show(Output::Text(Stream::Stderr, blank));
        }
        let id = self.gauge.take().unwrap_or_else(|| format!("gauge-{:?}", SystemTime::now()));
        let (kind, mut content) = output_content(Output::Gauge(reading), self.count);
        content["transient"] = json!({"display_id": id});
        self.publish(if is_shown { "update_display_data" } else { kind }, &content);
        self.gauge = stays.then_some(id);
    }
}

impl Frontend for Client<'_> {
    fn show(&mut self, output: Output) {
        let bytes = match &output {
            Output::Text(_, text) => text.len(),
            Output::Display(forms) => forms.values().map(String::len).sum(),
            _ => 0,
        };
        if bytes > 0 {
            if !self.throttle.admits(bytes, &self.sockets.backlog, self.interrupter) {
                return;
            }
            self.mention_left_out();
        }
        match output {
            Output::Gauge(reading) => return self.show_gauge(reading),
            Output::Building(_) if std::mem::replace(&mut self.knows_of_build, true) => return,
            Output::Text(Stream::Stderr, ref text) => {
                let line = text.rsplit('\n').next().and_then(|line| line.rsplit_once('\r'));
                self.bar_width = line.map_or(0, |line| line.1.chars().count());
            }
            _ => {}
        }
        let (kind, content) = output_content(output, self.count);
        self.publish(kind, &content);
    }

    fn ask(&mut self, prompt: &str) -> Option<String> {
        if self.request.content["allow_stdin"] == false {
            return None;
        }
        // An answer to a question that was interrupted is none to this one.
        self.sockets.answers.try_iter().for_each(drop);
        self.sockets.stdin.reply(
            self.request,
            "input_request",
            &json!({"prompt": prompt, "password": false}),
        );
        while self.interrupter.count() == 0 {
            if let Ok(answer) = self.sockets.answers.recv_timeout(TICK) {
                return answer.content["value"].as_str().map(String::from);
            }
        }
        None
    }
}

/// The entries that a history request selects.
fn history(cells: &[String], request: &Value) -> Vec<Value> {
    let mut entries: Vec<(i64, &String)> = (1..).zip(cells).collect();
    match request["hist_access_type"].as_str() {
        Some("range") => {
            let lines = request["start"].as_i64().unwrap_or(0)
                ..request["stop"].as_i64().filter(|&stop| stop > 0).unwrap_or(i64::MAX);
            let is_ours = [0, SESSION].contains(&request["session"].as_i64().unwrap_or(0));
            entries.retain(|entry| is_ours && lines.contains(&entry.0));
        }
        Some("search") => {
            entries
                .retain(|entry| matches_glob(request["pattern"].as_str().unwrap_or("*"), entry.1));
            if request["unique"] == true {
                entries.retain(|entry| !cells[entry.0 as usize..].contains(entry.1));
            }
        }
        _ => {}
    }
    let skipped =
        request["n"].as_u64().map_or(0, |last| entries.len().saturating_sub(last as usize));
    let entry = |(line, code): &(i64, &String)| match request["output"] == true {
        true => json!([SESSION, line, [code, null]]),
        false => json!([SESSION, line, code]),
    };
    entries[skipped..].iter().map(entry).collect()
}

/// `*` stands for any text, and `?` for any character.
fn matches_glob(pattern: &str, text: &str) -> bool {
    let text: Vec<char> = text.chars().collect();
    // Whether the pattern so far matches the first 0, 1, 2… characters.
    let mut reached: Vec<bool> = (0..=text.len()).map(|length| length == 0).collect();
    for wanted in pattern.chars() {
        let first = reached.iter().position(|&reached| reached).unwrap_or(usize::MAX);
        let step = |length: usize| match wanted {
            '*' => length >= first,
            _ => length > 0 && reached[length - 1] && (wanted == '?' || text[length - 1] == wanted),
        };
        reached = (0..=text.len()).map(step).collect();
    }
    reached[text.len()]
}
