//! Output for a terminal, or for a pipe.

use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::OnceLock;
use std::time::Duration;

use indicatif::ProgressBar;

use crate::engine::{Failure, Frontend, Output, Stream};

/// Says why the first start is slow.
pub const BUILDING: &str =
    "Building the tensor runtime for cells. This happens once, and takes a minute or two.";

/// The first failure to write to standard output.
static LOST_OUTPUT: OnceLock<std::io::Error> = OnceLock::new();

/// Prints a line. A reader that has gone away, as `head` does, is no error.
pub fn print_line(text: &str) {
    print(&format!("{text}\n"));
}

fn print(text: &str) {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => _ = LOST_OUTPUT.set(error),
        _ => {}
    }
}

/// Prints to standard error. Unlike `eprint!`, it does not panic if that is closed.
pub fn print_error(text: &str) {
    _ = std::io::stderr().write_all(text.as_bytes());
}

/// Fails if something that was printed is lost, as on a full disk.
pub fn check_output() -> anyhow::Result<()> {
    LOST_OUTPUT.get().map_or(Ok(()), |error| anyhow::bail!("cannot write the output: {error}"))
}

/// A failure as every front end words it.
pub fn describe(failure: &Failure) -> String {
    match failure.kind.as_str() {
        "CompileError" => failure.message.clone(),
        kind => format!("{kind}: {}", failure.message),
    }
}

/// Shows on standard error that the runtime is being built, until it is dropped.
pub struct BuildProgress(ProgressBar);

impl BuildProgress {
    /// Starts one in `slot` if need be, and names the crate that is being compiled.
    pub fn update(slot: &mut Option<Self>, package: String) {
        let progress = slot.get_or_insert_with(|| {
            print_error(&format!("{BUILDING}\n"));
            let bar = ProgressBar::new_spinner();
            bar.enable_steady_tick(Duration::from_millis(100));
            Self(bar)
        });
        progress.0.set_message(package);
    }
}

impl Drop for BuildProgress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// Prints what one cell shows.
#[derive(Default)]
pub struct Printer {
    building: Option<BuildProgress>,
    is_mid_line: bool,
    /// Whether standard error is in the middle of a line, as under a progress bar.
    has_bar: bool,
    has_gauge: bool,
}

impl Printer {
    /// Prints a cell's failure, and leaves the cursor at the start of a line.
    pub fn finish(mut self, outcome: &Result<(), Failure>) {
        self.start_line();
        if let Err(failure) = outcome {
            print_error(&format!("{}\n", describe(failure)));
        }
    }

    /// Draws the gauge on a line that nothing else is using.
    fn draw_gauge(&mut self, text: &str) {
        let can_draw = std::io::stderr().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        if can_draw && !self.is_mid_line && !self.has_bar {
            // Wrapping is off meanwhile, since a second line could not be erased.
            print_error(&format!("\r\x1b[?7l{text}\x1b[?7h"));
            self.has_gauge = true;
        }
    }

    fn erase_gauge(&mut self) {
        if std::mem::take(&mut self.has_gauge) {
            print_error("\r\x1b[K");
        }
    }

    fn start_line(&mut self) {
        self.erase_gauge();
        self.building = None;
        if std::mem::take(&mut self.is_mid_line) {
            print_line("");
        }
    }
}

impl Frontend for Printer {
    fn show(&mut self, output: Output) {
        self.erase_gauge();
        match output {
            Output::Gauge(forms) => {
                forms.iter().for_each(|forms| self.draw_gauge(&forms["text/plain"]))
            }
            Output::Building(package) => BuildProgress::update(&mut self.building, package),
            Output::Text(Stream::Stderr, text) => {
                (self.building, self.has_bar) = (None, !text.ends_with('\n'));
                print_error(&text);
            }
            Output::Text(Stream::Stdout, text) => {
                (self.building, self.is_mid_line) = (None, !text.ends_with('\n'));
                print(&text);
            }
            Output::Display(forms) | Output::Result(forms) => {
                self.start_line();
                match forms.get("text/plain") {
                    Some(text) => print_line(text.trim_end()),
                    None => {
                        print_line(&format!("<{}>", Vec::from_iter(forms.into_keys()).join(", ")))
                    }
                }
            }
        }
    }

    fn ask(&mut self, prompt: &str) -> Option<String> {
        self.start_line();
        if std::io::stdin().is_terminal() {
            return rustyline::DefaultEditor::new().ok()?.readline(prompt).ok();
        }
        std::io::stdin().lines().next()?.ok()
    }
}
