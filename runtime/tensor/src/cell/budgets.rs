//! The budgets that `:budget` has set, which last from one cell to the next.

use std::sync::Mutex;

use oomph_memory::units::{format_size, parse_size};

use crate::budget::{self, Budget};
use crate::context::Restore;
use crate::device::Device;
use crate::error::{Error, ErrorKind};
use crate::interceptor::Stack;
use crate::tensor::lock;

/// At most one for each device.
static STANDING: Mutex<Vec<Budget>> = Mutex::new(Vec::new());

/// Has the cell thread keep to them, until the guard is dropped. With none, it costs a cell nothing.
pub(super) fn enforce() -> Option<Restore<Stack>> {
    let has_any = !lock(&STANDING).is_empty();
    has_any.then(budget::enforce).flatten()
}

/// Replaces the current device's budget with a size, with `card` or with `off`. After an error the
/// old one is still in force.
pub(super) fn choose(choice: &str) -> Result<(), Error> {
    let device = Device::current();
    let room = budget::room_on(&device);
    let bytes = match choice {
        "off" => None,
        "card" => Some(room),
        size => Some(parse_size(size).map_err(|_| {
            let message = format!(
                "`:budget` takes a size such as `7GiB`, `card` or `off`, and not `{size}`."
            );
            Error::new(ErrorKind::InvalidInput, message)
        })?),
    };
    if bytes.is_some_and(|bytes| bytes > room) {
        eprintln!(
            "Note: {device} has only {} for tensors, so that is the limit.",
            format_size(room)
        );
    }

    let new = bytes.map(|bytes| Budget::start(&device, bytes)).transpose()?;
    let mut standing = lock(&STANDING);
    standing.retain(|old| *old.device() != device);
    standing.extend(new);
    Ok(())
}
