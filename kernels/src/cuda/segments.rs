//! The driver as the allocator's source of segments.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::sys;
use oomph_memory::units::MIB;
use oomph_memory::{DriverMemory, SegmentSource};

use super::gpu::Gpu;
use crate::error::BackendError;

/// The alignment that mapping pages into a range needs.
const RANGE_ALIGNMENT: usize = 2 * MIB as usize;

/// Why the driver last failed to give memory, if that was not for lack of it. The allocator knows
/// only refusals, so the back end reports such a failure at its next wait.
#[derive(Clone, Default)]
pub(super) struct LastFailure(Arc<Mutex<Option<BackendError>>>);

impl LastFailure {
    pub(super) fn take(&self) -> Option<BackendError> {
        self.replace(None)
    }

    fn replace(&self, failure: Option<BackendError>) -> Option<BackendError> {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut kept, failure)
    }
}

pub(super) struct Segments {
    gpu: &'static Gpu,
    last_failure: LastFailure,
    /// The size of each mapped page, by address. A page can only be unmapped whole.
    pages: BTreeMap<u64, u64>,
}

impl Segments {
    pub(super) fn new(gpu: &'static Gpu, last_failure: LastFailure) -> Self {
        Self { gpu, last_failure, pages: BTreeMap::new() }
    }

    /// What the driver gave. A failure other than a lack of memory is kept for the next wait.
    fn granted<T>(&self, outcome: Result<T, BackendError>) -> Option<T> {
        let failure = outcome.as_ref().err().filter(|error| **error != BackendError::DriverMemory);
        self.last_failure.replace(failure.cloned());
        outcome.ok()
    }

    fn map_page(&mut self, address: u64, size: u64) -> Result<(), BackendError> {
        let context = &self.gpu.context;
        let location = sys::CUmemLocation {
            type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            id: context.device,
        };
        // SAFETY: zeros are valid in every field, and mean "no special use".
        let mut properties: sys::CUmemAllocationProp = unsafe { std::mem::zeroed() };
        properties.type_ = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location = location;
        let access = sys::CUmemAccessDesc {
            location,
            flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };

        let mut handle = 0;
        let length = size as usize;
        // SAFETY: the pointers are to locals, and the address lies unmapped in a range of ours.
        unsafe {
            context.call(|| sys::cuMemCreate(&mut handle, length, &properties, 0))?;
            let mapped = context.call(|| sys::cuMemMap(address, length, 0, handle, 0));
            // From here on the mapping alone keeps the memory.
            context.call(|| sys::cuMemRelease(handle)).ok();
            mapped?;
            self.pages.insert(address, size);
            context.call(|| sys::cuMemSetAccess(address, length, &access, 1))
        }
    }
}

// Giving memory back fails only after a fatal error, which the next call reports.
impl SegmentSource for Segments {
    fn allocate(&mut self, size: u64) -> Option<u64> {
        // An atomic sum of 16 bits touches the whole word around them.
        self.granted(self.gpu.context.allocate(size.next_multiple_of(size_of::<u32>() as u64)))
    }

    fn release(&mut self, address: u64, _: u64) {
        self.gpu.context.free(address);
    }

    fn reserve_range(&mut self, size: u64) -> Option<u64> {
        let mut address = 0;
        // SAFETY: the call stores one address, aligned as mapping needs.
        let reserve = || unsafe {
            sys::cuMemAddressReserve(&mut address, size as usize, RANGE_ALIGNMENT, 0, 0)
        };
        self.granted(self.gpu.context.call(reserve)).map(|()| address)
    }

    fn release_range(&mut self, address: u64, size: u64) {
        // SAFETY: the allocator gives back a whole range with nothing mapped.
        self.gpu.context.call(|| unsafe { sys::cuMemAddressFree(address, size as usize) }).ok();
    }

    fn map(&mut self, address: u64, size: u64, page: u64) -> bool {
        // Asking first spares a huge request from taking the whole card page by page.
        if size > self.memory().free {
            return false;
        }
        let mut starts = (address..address + size).step_by(page as usize);
        let outcome = starts.try_for_each(|start| self.map_page(start, page));
        let granted = self.granted(outcome).is_some();
        if !granted {
            self.unmap(address, size);
        }
        granted
    }

    fn unmap(&mut self, address: u64, size: u64) {
        // Unlike freeing, unmapping does not wait for kernels that still use the memory.
        self.gpu.context.synchronize().ok();
        for (start, size) in self.pages.extract_if(address..address + size, |_, _| true) {
            // SAFETY: this is exactly one mapping, which holds no live block.
            self.gpu.context.call(|| unsafe { sys::cuMemUnmap(start, size as usize) }).ok();
        }
    }

    fn memory(&self) -> DriverMemory {
        // A driver that does not answer has nothing to give.
        let mut free = 0;
        let mut total = self.gpu.info.capacity as usize;
        // SAFETY: the call stores two numbers.
        self.gpu.context.call(|| unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) }).ok();
        DriverMemory { capacity: total as u64, free: free as u64 }
    }
}
