//! Tells the kernel how full the device is while a long cell works on it.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use oomph_diagnosis::Gauge;

use super::channel::ask;
use super::protocol::Event;
use crate::device::Device;
use crate::tensor::lock;

/// A quicker cell gets no gauge.
const DELAY: Duration = Duration::from_secs(2);
/// The time between two readings.
const INTERVAL: Duration = Duration::from_millis(250);

/// When the running cell started. A reading is sent under this lock, so none follows a cell's end.
static STARTED: Mutex<Option<Instant>> = Mutex::new(None);

pub(super) fn start() {
    *lock(&STARTED) = Some(Instant::now());
}

pub(super) fn stop() {
    *lock(&STARTED) = None;
}

/// Sends a reading whenever a long cell has allocated or freed something. It never returns.
pub(super) fn watch() {
    let mut last_activity = None;
    loop {
        std::thread::sleep(INTERVAL);
        let started = lock(&STARTED);
        let Some(start) = *started else { continue };
        let Some(device) = Device::chosen() else { continue };

        let stats = device.stats();
        let activity = Some(stats.allocation.all);
        if activity != last_activity && start.elapsed() > DELAY {
            let gauge = Gauge::new(&device.to_string(), &stats, device.driver_memory());
            ask(Event::Gauge(gauge));
        }
        last_activity = activity;
    }
}
