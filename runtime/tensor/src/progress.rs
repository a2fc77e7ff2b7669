//! Progress bars. A bar redraws its line with a carriage return, which terminals and Jupyter both know.

use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle, TermLike};

use crate::tensor::lock;

const WIDTH: u16 = 79;
const DRAWS_PER_SECOND: u8 = 5;

/// Shows a bar on standard error while the items are gone through: `for batch in progress(&loader)`.
pub fn progress<I: IntoIterator>(items: I) -> Progress<I::IntoIter> {
    let items = items.into_iter();
    let (length, template) = match items.size_hint() {
        (least, Some(most)) if least == most => {
            (Some(most as u64), "{bar:24} {pos}/{len} [{elapsed} gone, {eta} left] {wide_msg}")
        }
        _ => (None, "{pos} [{elapsed} gone] {wide_msg}"),
    };
    let line = Line {
        is_live: crate::context::is_in_cells() || io::stderr().is_terminal(),
        text: Mutex::default(),
    };
    let bar = ProgressBar::with_draw_target(
        length,
        ProgressDrawTarget::term_like_with_hz(Box::new(line), DRAWS_PER_SECOND),
    );
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    Progress {
        items,
        bar: bar.with_style(style).with_finish(ProgressFinish::Abandon),
        is_started: false,
    }
}

/// The iterator that [`progress`] returns. Its line stays when it is dropped.
pub struct Progress<I> {
    items: I,
    bar: ProgressBar,
    is_started: bool,
}

impl<I> Progress<I> {
    /// Shows some text after the bar, such as the latest loss. To call this in the loop, write it as
    /// `while let Some(item) = bar.next()`.
    pub fn set_message(&self, message: impl Into<String>) {
        self.bar.set_message(message.into().replace(char::is_control, " "));
    }

    /// The same, before the loop.
    pub fn with_message(self, message: impl Into<String>) -> Self {
        self.set_message(message);
        self
    }
}

impl<I: Iterator> Iterator for Progress<I> {
    type Item = I::Item;

    #[track_caller]
    fn next(&mut self) -> Option<I::Item> {
        crate::context::note_caller();
        crate::dispatch::check_interrupt();
        // An item is done when the next one is asked for.
        self.bar.inc(self.is_started.into());
        let item = self.items.next();
        self.is_started = item.is_some();
        item
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.items.size_hint()
    }
}

/// One line of standard error. A log gets only its final state.
#[derive(Debug)]
struct Line {
    is_live: bool,
    text: Mutex<String>,
}

impl Drop for Line {
    fn drop(&mut self) {
        let text = lock(&self.text);
        _ = writeln!(io::stderr(), "{}", if self.is_live { "" } else { text.trim() });
    }
}

macro_rules! stays_in_place {
    ($($move:ident)*) => {$(
        fn $move(&self, _: usize) -> io::Result<()> {
            Ok(())
        }
    )*};
}

impl TermLike for Line {
    stays_in_place!(move_cursor_up move_cursor_down move_cursor_left move_cursor_right);

    fn width(&self) -> u16 {
        WIDTH
    }

    fn write_line(&self, text: &str) -> io::Result<()> {
        self.write_str(text)
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        lock(&self.text).push_str(text);
        Ok(())
    }

    fn clear_line(&self) -> io::Result<()> {
        lock(&self.text).clear();
        Ok(())
    }

    fn flush(&self) -> io::Result<()> {
        if self.is_live {
            io::stderr().write_all(format!("\r{}", lock(&self.text)).as_bytes())
        } else {
            Ok(())
        }
    }
}
