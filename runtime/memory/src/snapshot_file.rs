//! From one device's recording to a pickle in PyTorch's layout.

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use crate::config::AllocatorConfig;
use crate::origin::{Origin, Site};
use crate::segment::{BlockState, Segment};
use crate::state::DeviceRecording;
use crate::trace::{Action, TraceEntry};

/// The version of what we add under the keys `oomph`.
const VERSION: u64 = 1;
/// PyTorch's viewer counts in doubles, and a simulated card's addresses lie far above their range.
const EXACT_IN_VIEWER: u64 = 1 << 53;
const LOWEST_ADDRESS: u64 = 1 << 40;

/// What the memo has, so that each is written once.
#[derive(PartialEq, Eq, Hash)]
enum Shared<'a> {
    Text(&'static str),
    Frames(&'a Origin),
}

#[derive(Default)]
struct Writer<'a> {
    bytes: Vec<u8>,
    memo: FxHashMap<Shared<'a>, u32>,
    address_shift: u64,
}

impl<'a> Writer<'a> {
    fn value(&mut self, value: &Value) {
        match value {
            Value::Null => self.bytes.push(b'N'),
            Value::Bool(flag) => self.bytes.push(if *flag { 0x88 } else { 0x89 }),
            Value::Number(number) => match (number.as_i64(), number.as_f64()) {
                (Some(whole), _) => self.integer(whole),
                (_, real) => {
                    self.bytes.push(b'G');
                    self.bytes.extend(real.unwrap_or_default().to_be_bytes());
                }
            },
            Value::String(text) => self.text(text),
            Value::Array(items) => self.list(items, Self::value),
            Value::Object(entries) => self.dict(|writer| {
                for (key, item) in entries {
                    writer.text(key);
                    writer.value(item);
                }
            }),
        }
    }

    fn integer(&mut self, value: i64) {
        match i32::try_from(value) {
            Ok(short) => self.bytes.extend([b'J'].into_iter().chain(short.to_le_bytes())),
            Err(_) => self.bytes.extend([0x8a, 8].into_iter().chain(value.to_le_bytes())),
        }
    }

    fn text(&mut self, text: &str) {
        self.bytes.push(b'X');
        self.bytes.extend((text.len() as u32).to_le_bytes());
        self.bytes.extend(text.as_bytes());
    }

    fn list<T>(&mut self, items: impl IntoIterator<Item = T>, mut write: impl FnMut(&mut Self, T)) {
        self.bytes.extend(b"](");
        items.into_iter().for_each(|item| write(self, item));
        self.bytes.push(b'e');
    }

    fn dict(&mut self, write: impl FnOnce(&mut Self)) {
        self.bytes.extend(b"}(");
        write(self);
        self.bytes.push(b'u');
    }

    fn shared(&mut self, what: Shared<'a>, write: impl FnOnce(&mut Self)) {
        match self.memo.get(&what) {
            Some(&place @ ..256) => self.bytes.extend([b'h', place as u8]),
            Some(place) => self.bytes.extend([b'j'].into_iter().chain(place.to_le_bytes())),
            None => {
                write(self);
                self.bytes.push(0x94); // MEMOIZE
                self.memo.insert(what, self.memo.len() as u32);
            }
        }
    }

    fn word(&mut self, word: &'static str) -> &mut Self {
        self.shared(Shared::Text(word), |writer| writer.text(word));
        self
    }

    fn figures<const N: usize>(&mut self, figures: [(&'static str, u64); N]) {
        figures.into_iter().for_each(|(key, figure)| self.word(key).integer(figure as i64));
    }

    fn frames(&mut self, origin: Option<&'a Origin>) {
        self.word("frames");
        match origin {
            Some(origin) => {
                self.shared(Shared::Frames(origin), |writer| writer.value(&frames(origin)))
            }
            None => self.bytes.push(b']'),
        }
    }

    fn segment(&mut self, segment: &'a Segment) {
        let allocated = segment.occupied().map(|block| block.size).sum();
        self.figures([
            ("device", 0),
            ("address", segment.address - self.address_shift),
            ("total_size", segment.size),
            ("allocated_size", allocated),
            ("active_size", allocated),
            ("requested_size", segment.occupied().map(|block| block.requested_size).sum()),
            ("stream", segment.stream),
        ]);
        self.word("segment_type").word(if segment.is_small { "small" } else { "large" });
        self.word("segment_pool_id").bytes.extend(b"K\0K\0\x86"); // The tuple (0, 0)
        self.word("is_expandable").value(&segment.is_expandable.into());
        self.frames(None);
        self.word("blocks").list(&segment.blocks, |writer, block| {
            writer.dict(|writer| {
                let (address, is_free) =
                    (block.address - writer.address_shift, block.state == BlockState::Free);
                writer.figures([
                    ("address", address),
                    ("size", block.size),
                    ("requested_size", block.requested_size),
                ]);
                writer.word("state").word(if is_free { "inactive" } else { "active_allocated" });
                writer.frames((!is_free).then_some(&block.origin));
            })
        });
    }

    fn entry(&mut self, entry: &'a TraceEntry) {
        self.word("action").word(entry.action.name());
        let place = match entry.action {
            Action::Oom => ("device_free", entry.device_free.unwrap_or(0)),
            _ => ("addr", entry.address - self.address_shift),
        };
        self.figures([place, ("size", entry.size), ("stream", entry.stream)]);
        if entry.in_retry {
            // This is how a reader tells a retry from `empty_cache`.
            let frame = json!({"filename": "oomph", "line": 0, "name": "Allocator::malloc()"});
            return self.word("frames").value(&json!([frame]));
        }
        self.frames(entry.stack.as_ref().map(|stack| &*stack.origin));
    }
}

/// The operation and then the user's line. A viewer shows the names, and we read the facts back.
fn frames(origin: &Origin) -> Value {
    let Origin { shape, dtype, role, operation, phase, module, site, .. } = origin;
    let within = module.as_ref().map(|module| format!(" in {module}")).unwrap_or_default();
    let name = format!("{operation}{within}: {}, {role}, {phase:?}", origin.tensor());
    let facts = json!({"shape": shape, "dtype": dtype, "role": role, "operation": operation, "phase": phase, "module": module});
    let line = site.as_ref().map(|site| match site {
        Site::File { path, line } => json!({"filename": path, "line": line, "name": ""}),
        Site::Frame { path, line, function } => {
            json!({"filename": path, "line": line, "name": function})
        }
        Site::Cell { cell, line, code } => {
            json!({"filename": format!("cell {cell}"), "line": line, "name": code})
        }
    });
    let operation = json!({"filename": "oomph", "line": 0, "name": name, "oomph": facts});
    [operation].into_iter().chain(line).collect()
}

impl DeviceRecording {
    /// A snapshot with this as device 0, which ran under these options.
    pub fn to_pickle(&self, config: &AllocatorConfig) -> Vec<u8> {
        let in_trace = self.trace.iter().filter(|entry| entry.action != Action::Oom);
        let addresses =
            in_trace.map(|entry| entry.address).chain(self.segments.iter().map(|it| it.address));
        let lowest = addresses.min().filter(|&lowest| lowest >= EXACT_IN_VIEWER);
        let address_shift = lowest.map_or(0, |lowest| lowest - LOWEST_ADDRESS);
        let mut writer = Writer { bytes: vec![0x80, 4], address_shift, ..Writer::default() };
        writer.dict(|writer| {
            writer.word("segments").list(&self.segments, |writer, it| writer.dict(|writer| writer.segment(it)));
            writer.word("device_traces").list([&self.trace], |writer, trace| {
                writer.list(trace, |writer, entry| writer.dict(|writer| writer.entry(entry)))
            });
            writer.word("allocator_settings").value(&json!({
                "PYTORCH_CUDA_ALLOC_CONF": config.for_pytorch(),
                "expandable_segments": config.expandable,
                "max_split_size": config.max_split_size.map_or(-1, |size| size as i64),
            }));
            writer.word("external_annotations").value(&json!([]));
            let (capacity, free) = self.driver.map(|driver| (driver.capacity, driver.free)).unzip();
            let options = config.to_string();
            writer.word("oomph").value(&json!({"version": VERSION, "options": options, "capacity": capacity, "free": free}));
        });
        writer.bytes.push(b'.');
        writer.bytes
    }
}
