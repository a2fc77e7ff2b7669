//! What holds after any sequence of calls, under any options.

use oomph_memory::BlockState;
use oomph_memory::units::MIB;
use oomph_memory::{Allocation, Allocator, Capped};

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

fn check(allocator: &Allocator<Capped>, live: &[(Allocation, u64)]) {
    let (segments, stats) = (allocator.segments(), allocator.stats());
    let mut end = 0;
    for segment in &segments {
        assert!(segment.address >= end, "segments overlap");
        end = segment.address;
        for block in &segment.blocks {
            assert_eq!(block.address, end, "blocks overlap or leave a gap");
            end += block.size;
        }
        assert_eq!(end, segment.address + segment.size);
        let both_free =
            |pair: &[oomph_memory::Block]| pair.iter().all(|block| block.state == BlockState::Free);
        assert!(!segment.blocks.windows(2).any(both_free), "free neighbours did not merge");
    }
    let mut expected: Vec<_> =
        live.iter().map(|(block, request)| (block.address, block.size, *request)).collect();
    expected.sort_unstable();
    let occupied = segments.iter().flat_map(|segment| segment.occupied());
    assert_eq!(
        occupied.map(|block| (block.address, block.size, block.requested_size)).collect::<Vec<_>>(),
        expected
    );

    let reserved: u64 = segments.iter().map(|segment| segment.size).sum();
    assert_eq!(stats.reserved_bytes.all.current, reserved);
    assert_eq!(allocator.driver_memory().free + reserved, CAPACITY);
    assert_eq!(stats.allocated_bytes.all.current, live.iter().map(|live| live.0.size).sum::<u64>());
    assert_eq!(stats.requested_bytes.all.current, live.iter().map(|live| live.1).sum::<u64>());
    let split =
        segments.iter().filter(|segment| !segment.is_expandable && segment.blocks.len() > 1);
    let pinned =
        split.flat_map(|segment| &segment.blocks).filter(|block| block.state == BlockState::Free);
    assert_eq!(stats.inactive_split_bytes.all.current, pinned.map(|block| block.size).sum::<u64>());
}

#[test]
fn blocks_never_overlap_bytes_add_up_and_nothing_is_left() {
    for (options, seed) in
        OPTIONS.iter().flat_map(|options| (0..6).map(move |seed| (options, seed)))
    {
        println!("`{options}`, seed {seed}");
        let (mut random, mut allocator) =
            (fastrand::Rng::with_seed(seed), crate::allocator(CAPACITY, options));
        let mut live = Vec::new();
        for _ in 0..600 {
            match random.u32(0..100) {
                0..55 => {
                    let limit = 1 << random.u32(8..29);
                    let request = random.u64(1..limit);
                    if let Ok(block) = allocator.allocate(request, random.u64(0..2)) {
                        assert!(block.size >= request && block.address % 512 == 0);
                        live.push((block, request));
                    }
                }
                55..97 if !live.is_empty() => {
                    allocator.free(live.swap_remove(random.usize(..live.len())).0.address)
                }
                // Half of the runs change their options midway.
                97 if seed % 2 == 1 => {
                    allocator.configure(random.choice(OPTIONS).unwrap().parse().unwrap())
                }
                _ => _ = allocator.empty_cache(),
            }
            check(&allocator, &live);
        }
        assert!(allocator.stats().num_ooms > 0, "the run never filled the card");
        live.drain(..).for_each(|live| allocator.free(live.0.address));
        allocator.empty_cache();
        check(&allocator, &live);
        let mut current =
            allocator.stats().to_map().into_iter().filter(|stat| stat.0.ends_with(".current"));
        assert_eq!(current.find(|stat| stat.1 != 0), None);
    }
}
