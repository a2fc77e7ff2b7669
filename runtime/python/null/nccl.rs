//! NCCL. Every rank is taken to hold what this one holds, so a collective is a local copy.
//!
//! No call waits for another rank. `oomph.ranks` hands over the values that steer a program.

use std::ffi::c_int;

use crate::abi::{Address, Out, OutArray, SUCCESS, Status, Unused};
use crate::calls;
use crate::transfers::copy;

export! {
    unique_id => ncclGetUniqueId;
    join => ncclCommInitRank, ncclCommInitRankConfig;
    join_by_several_ids => ncclCommInitRankScalable;
    join_all => ncclCommInitAll;
    split => ncclCommSplit;
    count => ncclCommCount;
    rank => ncclCommUserRank;
    pending_error => ncclCommGetAsyncError;
    mirror => ncclAllReduce, ncclAllReduceConfig, ncclReduceScatter, ncclReduceScatterConfig;
    reduce => ncclReduce, ncclReduceConfig;
    all_gather => ncclAllGather, ncclAllGatherConfig;
    broadcast => ncclBroadcast, ncclBroadcastConfig;
    broadcast_in_place => ncclBcast;
}

/// `ncclUniqueId`.
#[repr(C)]
struct UniqueId([usize; 16]);

/// One rank's end of a group. It is never freed, since PyTorch's watchdog may outlive it.
struct Communicator {
    ranks: c_int,
    rank: c_int,
}

impl Communicator {
    fn new(ranks: c_int, rank: c_int) -> Box<Self> {
        Box::new(Self { ranks, rank })
    }
}

/// `count` elements of an `ncclDataType_t`.
fn bytes_of(count: usize, data_type: c_int) -> usize {
    const INT32: c_int = 2;
    const UINT32: c_int = 3;
    const INT64: c_int = 4;
    const UINT64: c_int = 5;
    const FLOAT16: c_int = 6;
    const FLOAT32: c_int = 7;
    const FLOAT64: c_int = 8;
    const BFLOAT16: c_int = 9;
    match data_type {
        INT64 | UINT64 | FLOAT64 => count * 8,
        INT32 | UINT32 | FLOAT32 => count * 4,
        FLOAT16 | BFLOAT16 => count * 2,
        _ => count,
    }
}

extern "C" fn unique_id(id: Out<UniqueId>) -> Status {
    id.give(UniqueId([0; 16]))
}

extern "C" fn join(out: Out<Box<Communicator>>, ranks: c_int, _: UniqueId, rank: c_int) -> Status {
    join_by_several_ids(out, ranks, rank)
}

extern "C" fn join_by_several_ids(
    out: Out<Box<Communicator>>,
    ranks: c_int,
    rank: c_int,
) -> Status {
    if ranks > 1 {
        // NCCL's buffers for the other ranks are not counted.
        calls::record(c"ncclCommInitRank");
    }
    out.give(Communicator::new(ranks, rank))
}

extern "C" fn join_all(out: OutArray<Box<Communicator>>, ranks: c_int) -> Status {
    calls::record(c"ncclCommInitAll");
    out.fill(ranks, (0..ranks).map(|rank| Communicator::new(ranks, rank)));
    SUCCESS
}

/// Who else chose the colour is not known, so a rank is alone in its subgroup. PyTorch gives its
/// number there as the key.
extern "C" fn split(
    parent: &Communicator,
    colour: c_int,
    key: c_int,
    out: Out<Option<Box<Communicator>>>,
) -> Status {
    if parent.ranks > 1 {
        calls::record(c"ncclCommSplit");
    }
    out.give((colour >= 0).then(|| Communicator::new(1, key)))
}

extern "C" fn count(communicator: &Communicator, ranks: Out<c_int>) -> Status {
    ranks.give(communicator.ranks)
}

extern "C" fn rank(communicator: &Communicator, rank: Out<c_int>) -> Status {
    rank.give(communicator.rank)
}

extern "C" fn pending_error(_communicator: Unused, error: Out<Status>) -> Status {
    error.give(SUCCESS)
}

extern "C" fn mirror(from: Address, to: Address, count: usize, data_type: c_int) -> Status {
    copy(to, from, bytes_of(count, data_type))
}

extern "C" fn reduce(
    from: Address,
    to: Address,
    count: usize,
    data_type: c_int,
    _operation: Unused,
    root: c_int,
    communicator: &Communicator,
) -> Status {
    if communicator.rank == root { mirror(from, to, count, data_type) } else { SUCCESS }
}

extern "C" fn all_gather(
    from: Address,
    to: Address,
    count: usize,
    data_type: c_int,
    communicator: &Communicator,
) -> Status {
    let bytes = bytes_of(count, data_type);
    for rank in 0..communicator.ranks as usize {
        copy(to + rank * bytes, from, bytes);
    }
    SUCCESS
}

extern "C" fn broadcast(
    from: Address,
    to: Address,
    count: usize,
    data_type: c_int,
    root: c_int,
    communicator: &Communicator,
) -> Status {
    if communicator.rank == root { mirror(from, to, count, data_type) } else { SUCCESS }
}

extern "C" fn broadcast_in_place(
    buffer: Address,
    count: usize,
    data_type: c_int,
    root: c_int,
    communicator: &Communicator,
) -> Status {
    broadcast(buffer, buffer, count, data_type, root, communicator)
}
