//! The notebooks that come with the program.

use std::io::{self, ErrorKind, Write};
use std::path::Path;

use super::save::{NEW_FILE_MODE, temporary_file_beside};

/// All examples, in the order of their names. The build script writes the list.
pub const ALL: &[Example] = include!(concat!(env!("OUT_DIR"), "/examples.rs"));

/// One notebook.
pub struct Example {
    pub file_name: &'static str,
    text: &'static str,
}

/// What came of writing an example.
pub enum Delivery {
    Written,
    AlreadyThere,
    /// Something else has the example's name, and was left alone.
    Differs,
}

impl Example {
    /// Writes the whole file or none of it, and never over anything.
    pub fn write(&self, path: &Path) -> io::Result<Delivery> {
        if path.symlink_metadata().is_err() {
            let mut file = temporary_file_beside(path, NEW_FILE_MODE)?;
            file.write_all(self.text.as_bytes())?;
            match file.persist_noclobber(path) {
                Ok(_) => return Ok(Delivery::Written),
                Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => {}
                Err(failure) => return Err(failure.error),
            }
        }
        let is_same = std::fs::read(path).is_ok_and(|found| found == self.text.as_bytes());
        Ok(if is_same { Delivery::AlreadyThere } else { Delivery::Differs })
    }
}
