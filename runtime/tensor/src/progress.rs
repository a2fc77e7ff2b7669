//! Progress bars. A bar redraws its line with a carriage return,
//! which terminals and Jupyter both know.

use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle, TermLike};

use crate::front_end;
use crate::tensor::lock;
use crate::{context, dispatch};

/// A line of this width does not wrap in a terminal of 80 columns, where it could not be redrawn.
const WIDTH: u16 = 79;

/// Each draw is a message to a notebook's front end, so a fast loop must not draw for every item.
const DRAWS_PER_SECOND: u8 = 5;

const TEMPLATE_WITH_LENGTH: &str = "{bar:24} {pos}/{len} [{elapsed} gone, {eta} left] {wide_msg}";
const TEMPLATE_WITHOUT_LENGTH: &str = "{pos} [{elapsed} gone] {wide_msg}";

/// Shows a bar on standard error while the items are gone through:
/// `for batch in progress(&loader)`.
pub fn progress<I: IntoIterator>(items: I) -> Progress<I::IntoIter> {
    let items = items.into_iter();
    let length = match items.size_hint() {
        (least, Some(most)) if least == most => Some(most as u64),
        _ => None,
    };
    Progress { items, bar: new_bar(length), has_item_in_work: false }
}

fn new_bar(length: Option<u64>) -> ProgressBar {
    let line = Line {
        is_live: front_end::is_attached() || io::stderr().is_terminal(),
        text: Mutex::default(),
    };
    let target = ProgressDrawTarget::term_like_with_hz(Box::new(line), DRAWS_PER_SECOND);

    let template = if length.is_some() { TEMPLATE_WITH_LENGTH } else { TEMPLATE_WITHOUT_LENGTH };
    let style = ProgressStyle::with_template(template).expect("the template is valid");

    // An abandoned bar stays where it was, so a loop that ends early shows how far it came.
    ProgressBar::with_draw_target(length, target)
        .with_style(style)
        .with_finish(ProgressFinish::Abandon)
}

/// The iterator that [`progress`] returns. Its line stays when it is dropped.
pub struct Progress<I> {
    items: I,
    bar: ProgressBar,
    /// Whether the loop has an item that the bar has not counted yet.
    has_item_in_work: bool,
}

impl<I> Progress<I> {
    /// Shows some text after the bar, such as the latest loss. To call this in the loop, write it
    /// as `while let Some(item) = bar.next()`.
    pub fn set_message(&self, message: impl Into<String>) {
        // A line break would take the cursor off the line that is redrawn.
        self.bar.set_message(message.into().replace(char::is_control, " "));
    }

    /// Like [`Progress::set_message`], before the loop.
    pub fn with_message(self, message: impl Into<String>) -> Self {
        self.set_message(message);
        self
    }
}

impl<I: Iterator> Iterator for Progress<I> {
    type Item = I::Item;

    #[track_caller]
    fn next(&mut self) -> Option<I::Item> {
        context::note_caller();
        dispatch::check_interrupt();

        // An item is done when the next one is asked for.
        let finished = u64::from(self.has_item_in_work);
        self.bar.inc(finished);
        let item = self.items.next();
        self.has_item_in_work = item.is_some();
        item
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.items.size_hint()
    }
}

/// One line of standard error, as the terminal that a bar draws on.
#[derive(Debug)]
struct Line {
    /// Whether someone watches the line change.
    /// If not, as in a log, only its final state is written.
    is_live: bool,
    text: Mutex<String>,
}

impl Drop for Line {
    fn drop(&mut self) {
        let text = lock(&self.text);
        let unwritten = if self.is_live { "" } else { text.trim() };
        // A closed standard error is no reason to stop the program.
        writeln!(io::stderr(), "{unwritten}").ok();
    }
}

/// Jupyter does not know the codes that move a cursor, so every move does nothing.
impl TermLike for Line {
    fn move_cursor_up(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_down(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_left(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_right(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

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
