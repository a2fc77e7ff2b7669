//! The tensor: a typed, strided view of shared storage.

mod convert;
mod form;
mod moves;
mod print;
mod storage;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

pub use convert::Element;
use form::{Form, Forms};
use oomph_kernels::{Buffer, DType, Layout, MAX_RANK, View};
use oomph_memory::Origin;
use storage::Storage;
pub(crate) use storage::{Custodian, Reclaim, WeakStorage, next_storage_serial};

use crate::device::Device;
use crate::error::fail;
use crate::graph::History;
use crate::interceptor::{self, Event};
use crate::tracer::Tracer;

/// An array on a device. A clone is another handle to the same tensor, as a second name is in
/// Python; [`Tensor::copy`] makes a new one.
#[derive(Clone)]
pub struct Tensor(Arc<Shared>);

/// What the clones of a tensor share.
struct Shared {
    /// Only [`Tensor::convert_in_place`] replaces the storage and the form.
    storage: Mutex<Arc<Storage>>,
    forms: Forms,
    is_view: bool,
    history: Mutex<History>,
}

/// Knows of a tensor without keeping it alive.
pub(crate) struct WeakTensor(Weak<Shared>);

impl WeakTensor {
    pub(crate) fn upgrade(&self) -> Option<Tensor> {
        self.0.upgrade().map(Tensor)
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}

/// Locks a mutex even if it is poisoned. Errors unwind through locks, and leave no contents half
/// changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Refuses a shape whose size in bytes could not even be written down.
pub(crate) fn check_shape(operation: &str, shape: &[usize], dtype: DType) {
    if shape.len() > MAX_RANK {
        let rank = shape.len();
        fail!(InvalidShape, operation, "would make {rank} dimensions, and the limit is {MAX_RANK}");
    }
    let bytes = shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size.max(1)));
    if bytes.is_none_or(|bytes| bytes > isize::MAX as usize) {
        fail!(
            InvalidShape,
            operation,
            "cannot make {dtype} {shape:?}: its size in bytes overflows"
        );
    }
}

impl Tensor {
    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.layout().shape
    }

    /// The size of one dimension. Here and everywhere, -1 is the last.
    #[track_caller]
    pub fn size(&self, dim: isize) -> usize {
        self.shape()[self.axis("size", dim)]
    }

    /// The number of dimensions.
    pub fn dim(&self) -> usize {
        self.layout().rank()
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        self.layout().numel()
    }

    /// The bytes of its elements. A view can keep more than that alive.
    pub fn nbytes(&self) -> usize {
        self.numel() * self.dtype().size()
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.0.forms.current().dtype
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.0.forms.current().device
    }

    /// The distance between neighbours in each dimension, in elements.
    pub fn stride(&self) -> &[usize] {
        &self.layout().strides
    }

    /// Whether its elements are in row-major order without gaps.
    pub fn is_contiguous(&self) -> bool {
        self.layout().is_contiguous()
    }

    /// Whether both are views of one block of memory.
    pub fn shares_storage(&self, other: &Self) -> bool {
        self.storage_serial() == other.storage_serial()
    }

    /// The one place where tensors get memory.
    pub(crate) fn allocate(
        device: &Device,
        layout: Layout,
        dtype: DType,
        mut origin: Origin,
    ) -> Self {
        check_shape(origin.operation, &layout.shape, dtype);
        origin.shape = layout.shape.to_vec();
        origin.dtype = dtype.name();
        let buffer = device.allocate(layout.span() * dtype.size(), origin);
        Self::around(Arc::new(buffer), device, layout, dtype)
    }

    /// A tensor with a new storage, around a block that the device has handed out.
    pub(crate) fn around(
        block: Arc<Buffer>,
        device: &Device,
        layout: Layout,
        dtype: DType,
    ) -> Self {
        let is_view = false;
        Self::new(Storage::new(block), Form { device: device.clone(), layout, dtype }, is_view)
    }

    fn new(storage: Arc<Storage>, form: Form, is_view: bool) -> Self {
        let tensor = Self(Arc::new(Shared {
            storage: Mutex::new(storage),
            forms: Forms::new(form),
            is_view,
            history: Mutex::default(),
        }));
        interceptor::notify(Event::TensorMade(&tensor));
        tensor
    }

    /// Other elements of the same storage, with no history.
    pub(crate) fn alias(&self, layout: Layout) -> Self {
        let storage = self.storage().clone();
        let is_view = true;
        let form = Form { device: self.device().clone(), layout, dtype: self.dtype() };
        Self::new(storage, form, is_view)
    }

    fn storage(&self) -> MutexGuard<'_, Arc<Storage>> {
        lock(&self.0.storage)
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.0.forms.current().layout
    }

    pub(crate) fn history(&self) -> MutexGuard<'_, History> {
        lock(&self.0.history)
    }

    /// Its elements, for a kernel.
    pub(crate) fn elements(&self) -> View<'_> {
        self.elements_as(self.layout().clone())
    }

    pub(crate) fn elements_as(&self, layout: Layout) -> View<'_> {
        View::sharing(self.buffer(), self.dtype(), layout)
    }

    /// Its type, shape and device, for an error.
    pub(crate) fn kind(&self) -> String {
        format!("{} {:?} on {}", self.dtype(), self.shape(), self.device())
    }

    /// The same for all clones of a tensor, while one of them lives.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn downgrade(&self) -> WeakTensor {
        WeakTensor(Arc::downgrade(&self.0))
    }

    /// How many clones of it exist.
    pub(crate) fn owners(&self) -> usize {
        Arc::strong_count(&self.0)
    }

    /// The bytes of its storage that it can see. An expanded tensor sees some many times.
    pub(crate) fn bytes_in_view(&self) -> usize {
        self.numel().min(self.layout().span()) * self.dtype().size()
    }

    pub(crate) fn show_parts(&self, tracer: &mut Tracer) {
        tracer.heap(size_of::<Shared>());
        self.show_storage(tracer);
        self.history().show_parts(tracer);
    }

    pub(crate) fn is_view(&self) -> bool {
        self.0.is_view
    }

    /// Whether nothing else can see its storage.
    pub(crate) fn is_sole_owner(&self) -> bool {
        Arc::strong_count(&self.0) == 1 && Arc::strong_count(&self.storage()) == 1
    }

    /// Resolves a dimension that may count from the end.
    #[track_caller]
    pub(crate) fn axis(&self, operation: &str, dim: isize) -> usize {
        match position(dim, self.dim()) {
            Some(axis) => axis,
            None => {
                fail!(InvalidIndex, operation, "found no dimension {dim} in {:?}", self.shape())
            }
        }
    }
}

/// Resolves an index among `count` that may count from the end.
pub(crate) fn position(index: isize, count: usize) -> Option<usize> {
    let resolved = if index < 0 { count.checked_add_signed(index) } else { Some(index as usize) };
    resolved.filter(|&resolved| resolved < count)
}
