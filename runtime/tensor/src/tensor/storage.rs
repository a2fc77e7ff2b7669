//! The memory that the views of a tensor share, and who looks after it.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use oomph_diagnosis::Link;
use oomph_kernels::Buffer;
use oomph_memory::{Role, Site};

use super::{Tensor, lock};
use crate::context;
use crate::graph::describe;
use crate::tracer::{SharedPointer, Tracer};

/// Looks after the block of a storage, and may free it for as long as nothing else holds it.
///
/// It outlives the scope of any interceptor, and is called on whichever thread uses the tensor. No
/// lock of the core's is held then, but for that of a leaf's history.
pub(crate) trait Custodian: Any + Send + Sync {
    /// Called when the values are needed. It may run operations to bring them back.
    fn block(&self) -> Arc<Buffer>;

    /// The block, unless the values would have to be brought back.
    fn block_if_present(&self) -> Option<Arc<Buffer>>;

    /// Called before the values change or get a lasting role. The storage takes the block back.
    fn give_back(&self, reason: Reclaim) -> Arc<Buffer>;

    /// Called when a report asks what a tensor holds. It takes the place of the storage there.
    fn show(&self, tensor: &Tensor, tracer: &mut Tracer);
}

/// Why a storage needs its block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reclaim {
    /// The values are about to be overwritten. The custodian is dropped.
    ForChange,
    /// The block must stay from now on, as a parameter's does. So does the custodian.
    ForGood,
}

/// What the views of a tensor share.
pub(super) struct Storage {
    memory: Mutex<Memory>,
    /// Counts changes in place, so that backward notices if a saved value is gone.
    pub(super) version: AtomicU64,
    last_change: Mutex<Option<Change>>,
    serial: u64,
}

#[derive(Clone)]
enum Memory {
    Own(Arc<Buffer>),
    Entrusted(Arc<dyn Custodian>),
}

impl Memory {
    fn into_block_if_present(self) -> Option<Arc<Buffer>> {
        match self {
            Self::Own(block) => Some(block),
            Self::Entrusted(custodian) => custodian.block_if_present(),
        }
    }
}

/// A change in place.
struct Change {
    operation: &'static str,
    site: Option<Site>,
}

static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);

/// The serial number of the next storage.
pub(crate) fn next_storage_serial() -> u64 {
    NEXT_SERIAL.load(Ordering::Relaxed)
}

impl Storage {
    pub(super) fn new(block: Arc<Buffer>) -> Arc<Self> {
        Arc::new(Self {
            memory: Mutex::new(Memory::Own(block)),
            version: 0.into(),
            last_change: Mutex::default(),
            serial: NEXT_SERIAL.fetch_add(1, Ordering::Relaxed),
        })
    }

    fn memory(&self) -> Memory {
        lock(&self.memory).clone()
    }
}

impl Drop for Storage {
    /// A block that unwinding or the library's own code frees was not kept too long by the user.
    fn drop(&mut self) {
        let is_in_library = context::try_read(|context| context.is_in_library) == Some(true);
        if (std::thread::panicking() || is_in_library)
            && let Ok(Memory::Own(block)) = self.memory.get_mut()
        {
            block.forget_use();
        }
    }
}

/// Knows of a storage without keeping it alive. It outlasts the view that it was taken from.
pub(crate) struct WeakStorage {
    storage: Weak<Storage>,
    serial: u64,
}

impl WeakStorage {
    pub(crate) fn serial(&self) -> u64 {
        self.serial
    }

    /// How many tensors share the storage.
    pub(crate) fn owners(&self) -> usize {
        self.storage.strong_count()
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.owners() > 0
    }

    /// Gives the block a role, if it is alive and has none yet.
    pub(crate) fn set_role_if_other(&self, role: Role) {
        if let Some(storage) = self.storage.upgrade()
            && let Some(buffer) = storage.memory().into_block_if_present()
            && buffer.block().is_some_and(|block| block.origin.role == Role::Other)
        {
            buffer.set_role(role);
        }
    }
}

impl Tensor {
    fn memory(&self) -> Memory {
        self.storage().memory()
    }

    /// The block with its values. It cannot be freed while the result is held.
    pub(crate) fn buffer(&self) -> Arc<Buffer> {
        match self.memory() {
            Memory::Own(block) => block,
            Memory::Entrusted(custodian) => custodian.block(),
        }
    }

    /// The same for code that only observes, and so must not have values brought back.
    pub(crate) fn buffer_if_present(&self) -> Option<Arc<Buffer>> {
        self.memory().into_block_if_present()
    }

    pub(crate) fn custodian(&self) -> Option<Arc<dyn Custodian>> {
        match self.memory() {
            Memory::Own(_) => None,
            Memory::Entrusted(custodian) => Some(custodian),
        }
    }

    /// Leaves its block to a custodian that has it already, unless another has come first. Returns
    /// the one that looks after it.
    pub(crate) fn entrust(&self, custodian: Arc<dyn Custodian>) -> Arc<dyn Custodian> {
        let storage = self.storage();
        let mut memory = lock(&storage.memory);
        if let Memory::Entrusted(first) = &*memory {
            return first.clone();
        }
        *memory = Memory::Entrusted(custodian.clone());
        custodian
    }

    /// Has to come before any write into a storage that the running operation has not made. The
    /// dispatcher calls it for the first input of an operation in place.
    pub(crate) fn prepare_change(&self) {
        if let Some(custodian) = self.custodian() {
            let block = custodian.give_back(Reclaim::ForChange);
            *lock(&self.storage().memory) = Memory::Own(block);
        }
    }

    pub(crate) fn set_role(&self, role: Role) {
        let block = match self.custodian() {
            Some(custodian) if Role::NEEDED.contains(&role) => {
                custodian.give_back(Reclaim::ForGood)
            }
            _ => self.buffer(),
        };
        block.set_role(role);
    }

    /// How often its storage was changed in place.
    pub(crate) fn version(&self) -> u64 {
        self.storage().version.load(Ordering::Relaxed)
    }

    pub(crate) fn count_change(&self, operation: &'static str) {
        let storage = self.storage();
        storage.version.fetch_add(1, Ordering::Relaxed);
        *lock(&storage.last_change) = Some(Change { operation, site: context::site() });
    }

    /// The operation and the line that last changed it in place, for an error.
    pub(crate) fn last_change(&self) -> Option<String> {
        let storage = self.storage();
        let last_change = lock(&storage.last_change);
        last_change.as_ref().map(|change| describe(change.operation, change.site.as_ref()))
    }

    pub(crate) fn weak_storage(&self) -> WeakStorage {
        let storage = self.storage();
        WeakStorage { storage: Arc::downgrade(&storage), serial: storage.serial }
    }

    /// A number that no other storage ever has.
    pub(crate) fn storage_serial(&self) -> u64 {
        self.storage().serial
    }

    pub(super) fn show_storage(&self, tracer: &mut Tracer) {
        let pointer = SharedPointer::of(&self.storage());
        match self.memory() {
            Memory::Own(block) => tracer.block(Link::Within, pointer, self.device(), &block),
            Memory::Entrusted(custodian) => custodian.show(self, tracer),
        }
    }
}
