//! From PyTorch's dictionaries, in every layout that it has written, to recordings.
//!
//! The file is not trusted. Every figure is checked here, so that later sums cannot overflow.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use oomph_memory::sizes::SizeClass;
use oomph_memory::{
    Action, Block, BlockState, DeviceRecording, DriverMemory, InvalidInput, PoolKey, RecordedUsage,
    Segment, SegmentKind, TraceEntry,
};

use crate::snapshot::stack::Stacks;
use crate::snapshot::tree::Value;

/// No real address comes near this.
const MAX_ADDRESS: u64 = 1 << 62;
/// No device holds this much.
const MAX_SIZE: u64 = 1 << 46;
/// The limit on all sizes in a file together.
const MAX_TOTAL: u64 = 1 << 62;
/// The limit on segments, blocks and trace entries together, which is several times a long run's.
const MAX_RECORDS: usize = 1 << 26;
/// Even a reference to an earlier record takes so many bytes of the file.
const LEAST_RECORD_BYTES: usize = 2;
/// No machine has more GPUs.
const MAX_DEVICES: usize = 256;

/// The devices that hold memory or have a trace, in the snapshot of a file of `file_size` bytes.
pub(super) fn devices(
    snapshot: Value<'_>,
    file_size: usize,
) -> Result<Vec<DeviceRecording>, InvalidInput> {
    // `torch.cuda.memory_snapshot()` gives the bare list of segments.
    let Some(segments) = snapshot.get("segments").unwrap_or(snapshot).as_list() else {
        return Err(InvalidInput::new("it is not a memory snapshot: it has no list of `segments`"));
    };
    let mut reader = Reader {
        records_left: MAX_RECORDS.min(file_size / LEAST_RECORD_BYTES),
        bytes_left: MAX_TOTAL,
        stacks: Stacks::default(),
    };

    let mut devices: BTreeMap<u64, DeviceRecording> = BTreeMap::new();
    for segment in segments {
        let device = segment.number("device").unwrap_or(0);
        devices.entry(device).or_default().segments.push(reader.segment(segment)?);
    }
    for (device, trace) in (0..).zip(snapshot.items("device_traces")) {
        let trace = reader.trace(trace)?;
        if !trace.is_empty() {
            devices.entry(device).or_default().trace = trace;
        }
    }
    if devices.len() > MAX_DEVICES {
        return Err(InvalidInput::new(format!("it has over {MAX_DEVICES} devices")));
    }

    for (&device, recording) in &mut devices {
        recording.device = device;
        recording.segments.sort_by_key(|segment| segment.address);
        recording.driver = driver_memory(snapshot, device);
    }
    Ok(devices.into_values().collect())
}

/// The time of the last request that failed on any device.
pub(super) fn last_failure_us(snapshot: Value<'_>) -> Option<u64> {
    let traces = snapshot.items("device_traces").take(MAX_DEVICES).filter_map(Value::as_list);
    let failures = traces.flatten().filter(|entry| entry.text("action") == b"oom");
    failures.filter_map(|entry| entry.number("time_us")).max()
}

/// A device's card, which only oomph's own snapshots record. Several are listed under `devices`.
fn driver_memory(snapshot: Value<'_>, device: u64) -> Option<DriverMemory> {
    let ours = snapshot.get("oomph")?;
    let mut listed = ours.items("devices").take(MAX_DEVICES);
    let card = listed.find(|card| card.number("device") == Some(device)).unwrap_or(ours);
    let capacity = card.number("capacity")?.min(MAX_ADDRESS);
    Some(DriverMemory { capacity, free: card.number("free")?.min(capacity) })
}

/// What became of an allocation's values, which only `oomph python` records.
fn usage(allocation: Value<'_>) -> Option<RecordedUsage> {
    let ours = allocation.get("oomph")?;
    Some(RecordedUsage {
        last_after: ours.number("last_use_after")?.try_into().ok()?,
        awaited_backward: ours.flag("awaited_backward"),
    })
}

/// How many blocks earlier an allocation's inputs were made, which only a cell's snapshot records.
fn input_ages(allocation: Value<'_>) -> [Option<NonZeroU32>; 3] {
    let mut ages = allocation.get("oomph").into_iter().flat_map(|ours| ours.items("input_ages"));
    std::array::from_fn(|_| NonZeroU32::new(ages.next()?.as_u64()?.try_into().ok()?))
}

/// The dictionary of a segment, a block or a trace entry.
#[derive(Clone, Copy)]
struct Record<'a> {
    value: Value<'a>,
    /// What an error calls it.
    noun: &'static str,
}

impl Record<'_> {
    /// The number under `key`, which must be there and be `possible`.
    #[inline]
    fn figure(self, key: &str, possible: RangeInclusive<u64>) -> Result<u64, InvalidInput> {
        match self.value.number(key) {
            Some(figure) if possible.contains(&figure) => Ok(figure),
            _ => Err(InvalidInput::new(format!(
                "it is not a whole memory snapshot: {} has no possible `{key}`",
                self.noun
            ))),
        }
    }

    fn stream(self) -> u64 {
        self.value.number("stream").unwrap_or(0)
    }
}

struct Reader<'a> {
    /// Without this budget, lists that are referred to again and again could multiply a small file.
    records_left: usize,
    /// What is left of [`MAX_TOTAL`].
    bytes_left: u64,
    stacks: Stacks<'a>,
}

impl<'a> Reader<'a> {
    /// Counts a record against the budget.
    fn record(&mut self, value: Value<'a>, noun: &'static str) -> Result<Record<'a>, InvalidInput> {
        if self.records_left == 0 {
            return Err(InvalidInput::new("it has more records than a real snapshot of its size"));
        }
        self.records_left -= 1;
        Ok(Record { value, noun })
    }

    /// Reads a size, and counts it against the budget.
    fn size(&mut self, record: Record<'_>, key: &str) -> Result<u64, InvalidInput> {
        let size = record.figure(key, 1..=MAX_SIZE.min(self.bytes_left))?;
        self.bytes_left -= size;
        Ok(size)
    }

    fn segment(&mut self, value: Value<'a>) -> Result<Segment, InvalidInput> {
        let record = self.record(value, "a segment")?;
        let address = record.figure("address", 0..=MAX_ADDRESS)?;
        let size = self.size(record, "total_size")?;
        let is_expandable = value.flag("is_expandable");
        let kind = if is_expandable { SegmentKind::Expandable } else { SegmentKind::Fixed };
        let mut segment = Segment::new(address, size, pool_of(record, size), kind);

        // Older files have no addresses of blocks, so those always come from the sizes.
        let mut next_address = address;
        for block in value.items("blocks") {
            let block = self.block(block, next_address, segment.end() - next_address)?;
            next_address = block.end();
            segment.blocks.push(block);
        }
        segment.add_free_blocks();
        Ok(segment)
    }

    /// Reads the block at `address`, which has `room` bytes up to its segment's end.
    fn block(&mut self, value: Value<'a>, address: u64, room: u64) -> Result<Block, InvalidInput> {
        let size = self.record(value, "a block")?.figure("size", 1..=room)?;
        let state = match value.text("state") {
            b"inactive" => return Ok(Block::new(address, size, 0, BlockState::Free)),
            b"active_pending_free" | b"active_awaiting_free" => BlockState::AwaitingFree,
            _ => BlockState::Allocated,
        };
        // Older files keep a block's request and stack in a list named `history`.
        let history = value.items("history").next();
        let requested = value.number("requested_size").or_else(|| history?.number("real_size"));
        let mut block = Block::new(address, size, requested.unwrap_or(size).clamp(1, size), state);
        if let Some(stack) = self.stacks.of(value).or_else(|| self.stacks.of(history?)) {
            block.origin = stack.origin.clone();
        }
        Ok(block)
    }

    fn trace(&mut self, value: Value<'a>) -> Result<Vec<TraceEntry>, InvalidInput> {
        let Some(entries) = value.as_list() else { return Ok(Vec::new()) };
        let mut trace = Vec::with_capacity(entries.len().min(self.records_left));
        for entry in entries {
            if let Some(entry) = self.trace_entry(entry)? {
                trace.push(entry);
            }
        }
        Ok(trace)
    }

    /// Returns `None` for an entry that does not change memory, such as `snapshot`.
    fn trace_entry(&mut self, value: Value<'a>) -> Result<Option<TraceEntry>, InvalidInput> {
        let record = self.record(value, "a trace entry")?;
        let Some(action) = Action::from_name(value.text("action")) else { return Ok(None) };
        if value.number("size") == Some(0) {
            return Ok(None);
        }
        if action == Action::Oom {
            return self.failure(record).map(Some);
        }

        let address = record.figure("addr", 0..=MAX_ADDRESS)?;
        let size = self.size(record, "size")?;
        let mut entry = TraceEntry::new(action, address, size, record.stream());
        if action == Action::Alloc {
            entry.stack = self.stacks.of(value);
            if entry.stack.as_ref().is_some_and(|stack| stack.origin.is_exact()) {
                entry.usage = usage(value);
                entry.input_ages = input_ages(value);
            }
        } else if action.is_release() {
            entry.in_retry = self.stacks.of(value).is_some_and(|stack| stack.in_request);
        }
        Ok(Some(entry))
    }

    /// A failed request has no address, and may ask for more than any device has.
    fn failure(&mut self, record: Record<'a>) -> Result<TraceEntry, InvalidInput> {
        let size = record.figure("size", 1..=MAX_ADDRESS)?;
        let mut entry = TraceEntry::new(Action::Oom, 0, size, record.stream());
        entry.stack = self.stacks.of(record.value);
        entry.device_free = record.value.number("device_free").map(|free| free.min(MAX_SIZE));
        Ok(entry)
    }
}

fn pool_of(segment: Record<'_>, size: u64) -> PoolKey {
    let id_part = |index| {
        let part = segment.value.items("segment_pool_id").nth(index);
        part.and_then(Value::as_u64).unwrap_or(0)
    };
    let size_class = match segment.value.text("segment_type") {
        b"" => SizeClass::of_segment(size),
        b"small" => SizeClass::Small,
        _ => SizeClass::Large,
    };
    PoolKey { id: (id_part(0), id_part(1)), size_class, stream: segment.stream() }
}
