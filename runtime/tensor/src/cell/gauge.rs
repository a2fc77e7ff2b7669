//! Tells the kernel how full the device is while a long cell works on it.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use oomph_diagnosis::gauge;

use super::channel::ask;
use super::protocol::Event;
use crate::Device;
use crate::tensor::lock;

/// A cell is long after this.
const DELAY: Duration = Duration::from_secs(2);
const EVERY: Duration = Duration::from_millis(250);

/// When the running cell started. A reading is sent under this lock, so none follows a cell's end.
static STARTED: Mutex<Option<Instant>> = Mutex::new(None);

pub(super) fn set_running(is_running: bool) {
    *lock(&STARTED) = is_running.then(Instant::now);
}

/// Never returns.
pub(super) fn watch() {
    let mut last_activity = None;
    loop {
        std::thread::sleep(EVERY);
        let started = lock(&STARTED);
        let Some(device) = started.and_then(|_| Device::chosen()) else { continue };
        let stats = device.stats();
        let activity = Some(stats.allocation.all);
        let has_changed = std::mem::replace(&mut last_activity, activity) != activity;
        if has_changed && started.is_some_and(|started| started.elapsed() > DELAY) {
            let (text, html) = gauge(&device.to_string(), &stats, device.driver_memory());
            ask(Event::Gauge(text, html));
        }
    }
}
