//! What holds after any sequence of calls, under any options.

use oomph_memory::units::MIB;
use oomph_memory::{Allocator, BlockState, Capped, Segment};

const CAPACITY: u64 = 600 * MIB;
const OPTIONS: [&str; 8] = [
    "",
    "expandable_segments:True",
    "max_split_size_mb:32",
    "roundup_power2_divisions:4",
    "per_process_memory_fraction:0.7,garbage_collection_threshold:0.5",
    "expandable_segments:True,max_split_size_mb:32,per_process_memory_fraction:0.9",
    "backend:exact",
    "backend:none",
];

/// A block that the test has allocated and not freed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LiveBlock {
    address: u64,
    size: u64,
    requested: u64,
}

/// Blocks cover their segments without gaps or overlaps, and free neighbours are merged.
fn check_layout(segments: &[Segment]) {
    let mut end = 0;
    for segment in segments {
        assert!(segment.address >= end, "segments overlap");
        end = segment.address;
        for block in &segment.blocks {
            assert_eq!(block.address, end, "blocks overlap or leave a gap");
            end += block.size;
        }
        assert_eq!(end, segment.end());
        for pair in segment.blocks.windows(2) {
            let are_both_free = pair.iter().all(|block| block.state == BlockState::Free);
            assert!(!are_both_free, "free neighbours did not merge");
        }
    }
}

/// The allocator's layout and counters agree with the blocks that the test holds.
fn check(allocator: &Allocator<Capped>, live: &[LiveBlock]) {
    let segments = allocator.segments();
    check_layout(&segments);

    let mut expected = live.to_vec();
    expected.sort_unstable();
    let occupied = segments.iter().flat_map(Segment::occupied).map(|block| LiveBlock {
        address: block.address,
        size: block.size,
        requested: block.requested_size,
    });
    assert_eq!(occupied.collect::<Vec<_>>(), expected);

    let reserved: u64 = segments.iter().map(|segment| segment.size).sum();
    let allocated: u64 = live.iter().map(|block| block.size).sum();
    let requested: u64 = live.iter().map(|block| block.requested).sum();
    let split =
        segments.iter().filter(|segment| !segment.is_expandable && segment.blocks.len() > 1);
    let inactive_split: u64 = split.map(Segment::cached_bytes).sum();

    let stats = allocator.stats();
    assert_eq!(stats.reserved_bytes.all.current, reserved);
    assert_eq!(allocator.driver_memory().free + reserved, CAPACITY);
    assert_eq!(stats.allocated_bytes.all.current, allocated);
    assert_eq!(stats.requested_bytes.all.current, requested);
    assert_eq!(stats.inactive_split_bytes.all.current, inactive_split);
}

/// Makes random calls, checks the allocator after each, and then frees everything.
fn check_random_run(options: &str, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut allocator = crate::allocator(CAPACITY, options);
    let changes_options = seed % 2 == 1;
    let mut live = Vec::new();
    for _ in 0..600 {
        // The ranges are percentages. Requests outnumber frees, so that the card fills.
        match random.u32(0..100) {
            0..55 => {
                let limit = 1 << random.u32(8..29);
                let requested = random.u64(1..limit);
                let stream = random.u64(0..2);
                if let Ok(block) = allocator.allocate(requested, stream) {
                    assert!(block.size >= requested && block.address % 512 == 0);
                    live.push(LiveBlock { address: block.address, size: block.size, requested });
                }
            }
            55..97 if !live.is_empty() => {
                let block = live.swap_remove(random.usize(..live.len()));
                allocator.free(block.address);
            }
            97 if changes_options => {
                allocator.configure(random.choice(OPTIONS).unwrap().parse().unwrap());
            }
            _ => {
                allocator.empty_cache();
            }
        }
        check(&allocator, &live);
    }
    assert!(allocator.stats().num_ooms > 0, "the run never filled the card");

    for block in live {
        allocator.free(block.address);
    }
    allocator.empty_cache();
    check(&allocator, &[]);
    for (key, value) in allocator.stats().to_map() {
        assert!(!key.ends_with(".current") || value == 0, "{key} is {value}");
    }
}

#[test]
fn blocks_never_overlap_bytes_add_up_and_nothing_is_left() {
    for options in OPTIONS {
        for seed in 0..6 {
            println!("`{options}`, seed {seed}");
            check_random_run(options, seed);
        }
    }
}
