//! Reading and replaying snapshots that these tests write themselves.

use oomph_diagnosis::{Difference, Recorded, Report};
use oomph_memory::BlockState;
use oomph_memory::units::MIB;
use oomph_pytorch::replay::{Question, replay, what_if};
use oomph_pytorch::{Snapshot, recorded_runs};
use serde_json::{Value, json};

fn pickle(value: &Value) -> Vec<u8> {
    fn write(value: &Value, out: &mut Vec<u8>) {
        match value {
            Value::Null => out.push(b'N'),
            Value::Bool(flag) => out.push(if *flag { 0x88 } else { 0x89 }),
            Value::Number(number) => {
                out.extend([&[0x8a, 9], &number.as_u64().unwrap().to_le_bytes()[..], &[0]].concat())
            }
            Value::String(text) => {
                out.extend([&[0x8c, text.len() as u8], text.as_bytes()].concat())
            }
            Value::Array(items) => {
                out.extend(b"](");
                items.iter().for_each(|item| write(item, out));
                out.push(b'e');
            }
            Value::Object(entries) => {
                out.extend(b"}(");
                for (key, item) in entries {
                    write(&json!(key), out);
                    write(item, out);
                }
                out.push(b'u');
            }
        }
    }
    let mut out = vec![0x80, 4];
    write(value, &mut out);
    out.push(b'.');
    out
}

/// A random run that fills its card, recorded from step `first_step` on, and its peak of reserved bytes.
fn recording(options: &str, seed: u64, first_step: usize) -> (Value, u64) {
    // Real addresses are far below the simulated driver's.
    let low = |address: u64| address & ((1 << 47) - 1);
    let (mut random, mut allocator) =
        (fastrand::Rng::with_seed(seed), crate::allocator(400 * MIB, options));
    let mut live = Vec::new();
    for step in 0..300 {
        if step == first_step {
            allocator.take_trace();
            allocator.reset_peaks();
        }
        match random.u32(0..100) {
            0..55 => {
                let limit = 1 << random.u32(8..28);
                live.extend(allocator.allocate(random.u64(1..limit), random.u64(0..2)));
            }
            55..98 if !live.is_empty() => {
                allocator.free(live.swap_remove(random.usize(..live.len())).address)
            }
            _ => _ = allocator.empty_cache(),
        }
    }
    let trace = allocator.take_trace().into_iter().map(|entry| {
        json!({"action": entry.action.name(), "addr": low(entry.address), "size": entry.size, "stream": entry.stream})
    });
    let segments = allocator.segments().into_iter().map(|segment| {
        let blocks = segment.blocks.iter().map(|block| {
            let state =
                if block.state == BlockState::Free { "inactive" } else { "active_allocated" };
            json!({"size": block.size, "requested_size": block.requested_size, "state": state})
        });
        json!({
            "address": low(segment.address), "total_size": segment.size, "stream": segment.stream,
            "segment_type": if segment.is_small { "small" } else { "large" },
            "is_expandable": segment.is_expandable, "blocks": blocks.collect::<Vec<_>>(),
        })
    });
    let mut snapshot = json!({"segments": segments.collect::<Vec<_>>(), "device_traces": [trace.collect::<Vec<_>>()]});
    if options.starts_with("max_split") {
        snapshot["allocator_settings"] = json!({"max_split_size": 32 * MIB});
    }
    (snapshot, allocator.stats().reserved_bytes.all.peak)
}

#[test]
fn a_run_replays_exactly_from_its_start_and_from_its_middle() {
    for options in ["", "expandable_segments:True", "max_split_size_mb:32"] {
        for (seed, first_step) in (0..20).flat_map(|seed| [(seed, 0), (seed, 120)]) {
            let (snapshot, peak_reserved) = recording(options, seed, first_step);
            let snapshot = Snapshot::from_pickle(&pickle(&snapshot)).unwrap();
            let report = replay(&snapshot, None).unwrap();
            assert!(report.is_exact(), "`{options}`, seed {seed}, from {first_step}: {report}");
            assert_eq!(report.devices[0].peak_reserved, peak_reserved);
            let followed =
                Recorded::new(&recorded_runs(&snapshot, None)).unwrap().devices.remove(0);
            assert_eq!(
                (followed.peak_allocated, followed.peak_reserved),
                (report.devices[0].peak_allocated, peak_reserved)
            );
        }
    }
}

#[test]
fn a_block_that_pytorch_would_not_choose_is_a_miss() {
    let entry =
        |action, addr: u64, size: u64| json!({"action": action, "addr": addr, "size": size});
    let blocks = [(512, "inactive"), (512, "active_allocated"), (2 * MIB - 1024, "inactive")];
    let blocks = blocks.map(|(size, state)| json!({"size": size, "state": state}));
    let snapshot = json!({
        "segments": [{"address": 2 * MIB, "total_size": 2 * MIB, "blocks": blocks}],
        "device_traces": [[entry("segment_alloc", 2 * MIB, 2 * MIB), entry("alloc", 2 * MIB + 512, 512)]],
    });
    let report = replay(&Snapshot::from_pickle(&pickle(&snapshot)).unwrap(), None).unwrap();
    assert_eq!((report.is_exact(), report.devices[0].addresses_predicted), (false, 0));
}

#[test]
fn bad_files_are_refused_with_their_cause() {
    let whole = pickle(&recording("", 0, 280).0);
    for length in (3..whole.len()).step_by(7) {
        let problem = Snapshot::from_pickle(&whole[..length]).unwrap_err().to_string();
        assert!(problem.contains("truncated"), "{length}: {problem}");
    }
    for (bytes, cause) in [
        (&b"\x80\x04\x8c\x08builtins\x8c\x03set\x93)R."[..], "class"),
        (b"CUDA out of memory", "not a pickle"),
        (&pickle(&json!({"weights": [1]})), "not a memory snapshot"),
    ] {
        let problem = Snapshot::from_pickle(bytes).unwrap_err().to_string();
        assert!(problem.contains(cause), "{problem}");
    }
}

#[test]
fn deep_or_self_multiplying_files_are_refused() {
    let deep = [&b"\x80\x04"[..], &b"](".repeat(1 << 20)].concat();
    // One list of a thousand entries, as the trace of each of a thousand devices.
    let entry = pickle(&json!({"action": "alloc", "addr": 512, "size": 1}));
    let multiplied = [
        &b"\x80\x04}(\x8c\x08segments]\x8c\x0ddevice_traces](]\x94("[..],
        &entry[2..entry.len() - 1],
        b"\x94",
        &b"h\x01".repeat(1000),
        b"e",
        &b"h\x00".repeat(1000),
        b"eu.",
    ];
    for (bytes, cause) in [(deep, "nests deeper than 64"), (multiplied.concat(), "more records")] {
        let problem = Snapshot::from_pickle(&bytes).unwrap_err().to_string();
        assert!(problem.contains(cause), "{problem}");
    }
}

/// Whether the file was accepted.
fn read_in_every_way(bytes: &[u8], asks_what_if: bool) -> bool {
    let Ok(read) = Snapshot::from_pickle(bytes) else { return false };
    _ = replay(&read, None).map(|report| report.render());
    if let Ok(report) = Recorded::new(&recorded_runs(&read, None)) {
        _ = (report.render(), report.page().to_page(""));
        _ = Difference::new(&report, &report).map(|difference| difference.render());
    }
    for conf in [None, "expandable_segments:True".parse().ok()].into_iter().filter(|_| asks_what_if)
    {
        _ = what_if(&read, &Question { conf, ..Question::default() }).map(|report| report.render());
    }
    true
}

fn with_stacks(mut snapshot: Value) -> Value {
    let frames = [
        ("t.py", "f"),
        ("torch/optim/a.py", "step"),
        ("torch/autograd/g.py", "grad"),
        ("", "::malloc("),
    ];
    for (at, entry) in snapshot["device_traces"][0].as_array_mut().unwrap().iter_mut().enumerate() {
        let (file, name) = frames[at / 3 % 4];
        entry["frames"] = json!([{"filename": file, "line": 1 + at % 2, "name": name}]);
    }
    snapshot
}

/// `OOMPH_MUTATIONS` asks for a longer run.
fn mutations() -> usize {
    std::env::var("OOMPH_MUTATIONS").map_or(1500, |count| count.parse().unwrap())
}

#[test]
fn damaged_bytes_never_panic() {
    let mut accepted = Vec::new();
    for options in ["", "expandable_segments:True"] {
        let whole = pickle(&with_stacks(recording(options, 1, 260).0));
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..mutations() {
            let mut bytes = whole.clone();
            bytes[random.usize(..whole.len())] = random.u8(..);
            accepted.push(read_in_every_way(&bytes, round % 8 == 0));
        }
    }
    assert!(accepted.contains(&true) && accepted.contains(&false));
}

/// Replaces, repeats or removes one thing somewhere in a value.
fn mutate(value: &mut Value, random: &mut fastrand::Rng) {
    let actions = [
        "alloc",
        "free_completed",
        "segment_alloc",
        "segment_unmap",
        "segment_map",
        "oom",
        "inactive",
    ];
    match value {
        Value::Array(items) if !items.is_empty() => {
            let (at, other) = (random.usize(..items.len()), random.usize(..items.len()));
            match random.u8(..12) {
                0 => _ = items.remove(at),
                1 => items.insert(other, items[at].clone()),
                2 => items.swap(at, other),
                _ => mutate(&mut items[at], random),
            }
        }
        Value::Object(entries) => {
            let at = random.usize(..entries.len());
            mutate(entries.values_mut().nth(at).unwrap(), random);
        }
        Value::Number(number) => {
            let (old, power) = (number.as_u64().unwrap(), 1u64 << random.u32(..64));
            *value = json!(
                [power, power - 1, old.wrapping_add(power), old.wrapping_sub(power), old / 2]
                    [random.usize(..5)]
            );
        }
        Value::Bool(flag) => *flag ^= true,
        _ => *value = json!(actions[random.usize(..actions.len())]),
    }
}

#[test]
fn well_formed_nonsense_never_panics() {
    let mut accepted = Vec::new();
    for options in ["", "expandable_segments:True"] {
        let whole = with_stacks(recording(options, 1, 260).0);
        for seed in 0..mutations() {
            let (mut snapshot, mut random) = (whole.clone(), fastrand::Rng::with_seed(seed as u64));
            (0..random.u8(1..5)).for_each(|_| mutate(&mut snapshot, &mut random));
            accepted.push(read_in_every_way(&pickle(&snapshot), seed % 4 == 0));
        }
    }
    assert!(accepted.contains(&true) && accepted.contains(&false));
}
