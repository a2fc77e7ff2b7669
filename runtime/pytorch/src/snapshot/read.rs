//! From PyTorch's pickled dictionaries, in every layout that it has written, to a [`Snapshot`].

use std::collections::BTreeMap;

use oomph_memory::units::MIB;
use oomph_memory::{
    Action, Block, BlockState, DeviceRecording, DriverMemory, InvalidInput, PoolKey, Segment,
    TraceEntry,
};

use crate::snapshot::Snapshot;
use crate::snapshot::pickle::{Pickle, Value};
use crate::snapshot::stack::Stacks;

/// No real address comes near this, so sums of checked figures cannot overflow.
const MAX_ADDRESS: u64 = 1 << 62;
/// No device holds this much.
const MAX_SIZE: u64 = 1 << 46;
/// All sizes in a file together, so that no sum of them overflows.
const MAX_TOTAL: u64 = 1 << 62;
const MAX_RECORDS: usize = 1 << 26;
const MAX_DEVICES: usize = 256;

impl Snapshot {
    /// Reads a snapshot pickle. Nothing in it is executed, and one that names a class is refused.
    pub fn from_pickle(bytes: &[u8]) -> Result<Self, InvalidInput> {
        let pickle = Pickle::parse(bytes)?;
        let root = pickle.root();
        // `torch.cuda.memory_snapshot()` gives the bare list of segments.
        let segments = root.get("segments").unwrap_or(root).as_list().ok_or_else(|| {
            InvalidInput::new(
                "it is a pickle, but not a memory snapshot: it has no list of `segments`",
            )
        })?;
        let stacks = Stacks::default();
        let records_left = MAX_RECORDS.min(bytes.len() / 2);
        let mut reader = Reader { records_left, bytes_left: MAX_TOTAL, stacks };
        let mut devices = BTreeMap::<u64, DeviceRecording>::new();
        for segment in segments {
            let device = segment.number("device").unwrap_or(0);
            devices.entry(device).or_default().segments.push(reader.segment(segment)?);
        }
        for (device, trace) in (0..).zip(root.items("device_traces")) {
            let Some(listed) = trace.as_list() else { continue };
            let mut entries = Vec::with_capacity(listed.len().min(reader.records_left));
            for entry in listed {
                entries.extend(reader.trace_entry(entry)?);
            }
            if !entries.is_empty() {
                devices.entry(device).or_default().trace = entries;
            }
        }
        if devices.len() > MAX_DEVICES {
            return Err(InvalidInput::new(format!("it has over {MAX_DEVICES} devices")));
        }
        let ours = root.get("oomph");
        for (&device, recording) in &mut devices {
            recording.device = device;
            recording.segments.sort_by_key(|segment| segment.address);
            recording.driver = ours.and_then(|ours| {
                let capacity = ours.number("capacity")?.min(MAX_ADDRESS);
                Some(DriverMemory { capacity, free: ours.number("free")?.min(capacity) })
            });
        }
        let settings = match ours.and_then(|ours| ours.get("options")?.as_str()) {
            Some(options) => options.into_owned(),
            None => root.get("allocator_settings").map(settings).unwrap_or_default(),
        };
        Ok(Self { devices: devices.into_values().collect(), settings })
    }
}

struct Reader<'a> {
    /// Lists that are referred to again and again could otherwise multiply a small file.
    records_left: usize,
    bytes_left: u64,
    stacks: Stacks<'a>,
}

impl<'a> Reader<'a> {
    fn count_record(&mut self) -> Result<(), InvalidInput> {
        let left = self.records_left.checked_sub(1);
        self.records_left = left.ok_or_else(|| {
            InvalidInput::new("it has more records than a real snapshot of its size")
        })?;
        Ok(())
    }

    fn size(&mut self, record: Value<'_>, kind: &str, key: &str) -> Result<u64, InvalidInput> {
        let size = figure(record, kind, key, MAX_SIZE.min(self.bytes_left))?;
        self.bytes_left -= size;
        Ok(size)
    }

    fn segment(&mut self, value: Value<'a>) -> Result<Segment, InvalidInput> {
        self.count_record()?;
        let address = figure(value, "a segment", "address", MAX_ADDRESS)?;
        let size = self.size(value, "a segment", "total_size")?;
        let mut pool_id = value.items("segment_pool_id").map(|part| part.as_u64().unwrap_or(0));
        let pool = PoolKey {
            private: (pool_id.next().unwrap_or(0), pool_id.next().unwrap_or(0)),
            small: match value.text("segment_type") {
                b"" => size == 2 * MIB,
                kind => kind == b"small",
            },
            stream: stream(value),
        };
        let mut segment = Segment::new(address, size, pool, flag(value, "is_expandable"));
        // Older files have no block addresses, so they always come from the sizes.
        let mut offset = 0;
        for block in value.items("blocks") {
            self.count_record()?;
            let block_size = figure(block, "a block", "size", size - offset)?;
            let state = match block.text("state") {
                b"inactive" => BlockState::Free,
                b"active_pending_free" | b"active_awaiting_free" => BlockState::AwaitingFree,
                _ => BlockState::Allocated,
            };
            let mut read = Block::new(address + offset, block_size, 0, state);
            if state != BlockState::Free {
                let history = block.items("history").next();
                let requested =
                    block.number("requested_size").or_else(|| history?.number("real_size"));
                read.requested_size = requested.unwrap_or(block_size).clamp(1, block_size);
                if let Some(stack) = self.stacks.of(block).or_else(|| self.stacks.of(history?)) {
                    read.origin = stack.origin.clone();
                }
            }
            segment.blocks.push(read);
            offset += block_size;
        }
        segment.add_free_blocks();
        Ok(segment)
    }

    /// `None` is an entry that does not change memory, such as `snapshot`.
    fn trace_entry(&mut self, value: Value<'a>) -> Result<Option<TraceEntry>, InvalidInput> {
        self.count_record()?;
        let name = value.text("action");
        let Some(&(action, _)) = Action::NAMES.iter().find(|known| known.1.as_bytes() == name)
        else {
            return Ok(None);
        };
        if value.number("size") == Some(0) {
            return Ok(None);
        }
        let kind = "a trace entry";
        let (address, size) = match action {
            Action::Oom => (0, figure(value, kind, "size", MAX_ADDRESS)?),
            _ => (figure(value, kind, "addr", MAX_ADDRESS)?, self.size(value, kind, "size")?),
        };
        let mut entry = TraceEntry::new(action, address, size, stream(value));
        match action {
            Action::Alloc => entry.stack = self.stacks.of(value),
            Action::Oom => {
                entry.stack = self.stacks.of(value);
                entry.device_free = value.number("device_free").map(|free| free.min(MAX_SIZE));
            }
            _ if action.is_release() => {
                entry.in_retry = self.stacks.of(value).is_some_and(|stack| stack.in_request);
            }
            _ => {}
        }
        Ok(Some(entry))
    }
}

fn figure(record: Value<'_>, kind: &str, key: &str, max: u64) -> Result<u64, InvalidInput> {
    let value =
        record.number(key).filter(|&value| value <= max && (value > 0 || key.starts_with("addr")));
    value.ok_or_else(|| {
        InvalidInput::new(format!(
            "it is not a whole memory snapshot: {kind} has no possible `{key}`"
        ))
    })
}

fn stream(record: Value<'_>) -> u64 {
    record.number("stream").unwrap_or(0)
}

fn flag(record: Value<'_>, key: &str) -> bool {
    record.number(key) == Some(1)
}

/// The options that affect placement. The recorded values outrank the recorded variable, which
/// holds only the latest of several calls that set options.
fn settings(recorded: Value<'_>) -> String {
    let variable = ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"]
        .into_iter()
        .find_map(|key| recorded.get(key)?.as_str());
    let mut options: Vec<String> = (variable.as_deref().unwrap_or_default().split(','))
        .map(|option| option.trim().to_owned())
        .filter(|option| {
            option.starts_with("large_segment_size_mb")
                || option.starts_with("max_non_split_rounding_mb")
        })
        .collect();
    if flag(recorded, "expandable_segments") {
        options.push("expandable_segments:True".into());
    }
    if let Some(size) = recorded.number("max_split_size").filter(|&size| size < MAX_SIZE) {
        options.push(format!("max_split_size_mb:{}", size / MIB));
    }
    if let Some(threshold) =
        recorded.get("garbage_collection_threshold").and_then(Value::as_f64).filter(|&t| t > 0.0)
    {
        options.push(format!("garbage_collection_threshold:{threshold}"));
    }
    let divisions: Vec<(u64, u64)> = (0..16)
        .filter_map(|power| {
            let count = recorded.get("roundup_power2_divisions")?.get(&(1 << power).to_string())?;
            Some((1 << power, count.as_u64()?))
        })
        .collect();
    if divisions.iter().any(|&(_, count)| count > 1) {
        let entries: Vec<_> =
            divisions.iter().map(|(size, count)| format!("{size}:{count}")).collect();
        options.push(format!("roundup_power2_divisions:[{}]", entries.join(",")));
    }
    options.join(",")
}
