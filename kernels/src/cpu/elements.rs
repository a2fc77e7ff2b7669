//! Checked access to host buffers. No kernel touches memory in any other way.

use std::cell::Cell;
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicBool, Ordering};

use half::{bf16, f16};

use super::convert::{narrow_run, widen_run};
use super::number::{Number, Stored, Truth};
use super::simd::prefetch;
use crate::buffer::{Buffer, Transfer, View};
use crate::dtype::DType;
use crate::kernel::Operand;

/// Elements are converted and computed in runs of this many, which stay in the first-level cache.
pub(super) const RUN: usize = 512;

/// While this is set, a long kernel on the host leaves off.
pub static INTERRUPTED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// While this is set, the kernels that this thread launches run to their end all the same.
    pub static MUST_FINISH: Cell<bool> = const { Cell::new(false) };
}

/// The sole right to touch one device's buffers.
pub(super) struct Access<'a> {
    owner: &'a dyn Transfer,
    _busy: MutexGuard<'a, ()>,
    /// False while a panic unwinds, which must not fail a second time,
    /// and under [`MUST_FINISH`].
    can_stop: bool,
    has_stopped: AtomicBool,
}

impl<'a> Access<'a> {
    /// `owner` has to be a back end whose buffers are host memory, and `busy` its lock.
    pub(super) fn new(owner: &'a dyn Transfer, busy: MutexGuard<'a, ()>) -> Self {
        Self {
            owner,
            _busy: busy,
            can_stop: !std::thread::panicking() && !MUST_FINISH.get(),
            has_stopped: AtomicBool::new(false),
        }
    }

    /// False after an interrupt. Only a kernel whose result is a new tensor may ask,
    /// and then leave off.
    pub(super) fn goes_on(&self) -> bool {
        let stops = self.can_stop && INTERRUPTED.load(Ordering::Relaxed);
        if stops {
            self.has_stopped.store(true, Ordering::Relaxed);
        }
        !stops
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.has_stopped.load(Ordering::Relaxed)
    }

    /// A buffer's elements. They are cells, because a result may be the very buffer of an operand.
    fn cells<'b, S: Stored>(&'b self, buffer: &'b Buffer) -> &'b [Cell<S>] {
        let start = buffer.address_on(self.owner) as *const Cell<S>;
        if start.is_null() {
            return &[];
        }
        // SAFETY: the buffer is this back end's, so it is mapped and aligned to 512 bytes for as
        // long as it is borrowed. Any bits are a valid `S`, and the lock keeps other kernels out.
        // The threads of one kernel keep to their own elements, as `threads::share` demands.
        unsafe { std::slice::from_raw_parts(start, buffer.bytes() / size_of::<S>()) }
    }

    pub(super) fn elements<'b>(&'b self, view: &'b View<'_>) -> Elements<'b> {
        match view.dtype {
            DType::Bool => Elements::Bool(self.cells(&view.buffer)),
            DType::U8 => Elements::U8(self.cells(&view.buffer)),
            DType::I64 => Elements::I64(self.cells(&view.buffer)),
            DType::F16 => Elements::F16(self.cells(&view.buffer)),
            DType::BF16 => Elements::BF16(self.cells(&view.buffer)),
            DType::F32 => Elements::F32(self.cells(&view.buffer)),
            DType::F64 => Elements::F64(self.cells(&view.buffer)),
        }
    }

    pub(super) fn write(&self, buffer: &Buffer, bytes: &[u8]) {
        let cells = &self.cells::<u8>(buffer)[..bytes.len()];
        for (cell, &byte) in cells.iter().zip(bytes) {
            cell.set(byte);
        }
    }

    pub(super) fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) {
        let cells = &self.cells::<u8>(buffer)[start..][..bytes.len()];
        for (cell, byte) in cells.iter().zip(bytes) {
            *byte = cell.get();
        }
    }
}

/// A whole buffer, whose elements are converted as they are read and written.
#[derive(Clone, Copy)]
pub(super) enum Elements<'a> {
    Bool(&'a [Cell<Truth>]),
    U8(&'a [Cell<u8>]),
    I64(&'a [Cell<i64>]),
    F16(&'a [Cell<f16>]),
    BF16(&'a [Cell<bf16>]),
    F32(&'a [Cell<f32>]),
    F64(&'a [Cell<f64>]),
}

/// A type that is both stored and computed in, so that its elements need no conversion.
pub(super) trait Direct: Number + Stored {
    /// The cells of `elements` if they have this type, and otherwise none.
    fn direct(elements: Elements<'_>) -> &[Cell<Self>];

    fn elements(cells: &[Cell<Self>]) -> Elements<'_>;
}

macro_rules! direct {
    ($type:ty, $variant:ident) => {
        impl Direct for $type {
            fn direct(elements: Elements<'_>) -> &[Cell<Self>] {
                if let Elements::$variant(cells) = elements { cells } else { &[] }
            }

            fn elements(cells: &[Cell<Self>]) -> Elements<'_> {
                Elements::$variant(cells)
            }
        }
    };
}

direct!(f32, F32);
direct!(f64, F64);

/// Repeats an expression for each stored type, so that its loops do not branch on the type.
macro_rules! each_type {
    ($elements:expr, |$cells:ident| $body:expr) => {
        each_type!($elements, $cells, $body, Bool U8 I64 F16 BF16 F32 F64)
    };
    ($elements:expr, $cells:ident, $body:expr, $($variant:ident)*) => {
        match $elements {
            $(Elements::$variant($cells) => $body,)*
        }
    };
}

pub(super) use each_type;

/// Asks for a later run. Runs are copied one operand at a time, which hides from the processor what
/// comes next.
#[inline(always)]
fn prefetch_run<S>(cells: &[Cell<S>], start: usize, length: usize) {
    const CACHE_LINE_BYTES: usize = 64;
    for place in (start..start + length).step_by(CACHE_LINE_BYTES / size_of::<S>()) {
        prefetch(cells, place);
    }
}

impl Elements<'_> {
    pub(super) fn get<T: Number>(self, place: usize) -> T {
        each_type!(self, |cells| cells[place].get().load())
    }

    pub(super) fn set<T: Number>(self, place: usize, value: T) {
        each_type!(self, |cells| cells[place].set(Stored::store(value)));
    }

    pub(super) fn add<T: Number>(self, place: usize, value: T) {
        self.set(place, self.get::<T>(place).add(value));
    }

    /// Reads a run of elements that lie `step` apart.
    pub(super) fn load<T: Number>(self, start: usize, step: usize, values: &mut [T]) {
        self.load_before(start, start + RUN, step, values);
    }

    /// Like [`Elements::load`], where a run that is needed soon starts at `later`.
    pub(super) fn load_before<T: Number>(
        self,
        start: usize,
        later: usize,
        step: usize,
        values: &mut [T],
    ) {
        if step == 0 {
            values.fill(self.get(start));
            return;
        }
        if step == 1 {
            each_type!(self, |cells| prefetch_run(cells, later, values.len()));
        }
        match (self, step, T::as_singles_mut(values)) {
            (Self::F16(cells), 1, Some(values)) => return widen_run(&cells[start..], values),
            (Self::BF16(cells), 1, Some(values)) => return widen_run(&cells[start..], values),
            _ => {}
        }
        each_type!(self, |cells| if step == 1 {
            let cells = &cells[start..][..values.len()];
            for (value, cell) in values.iter_mut().zip(cells) {
                *value = cell.get().load();
            }
        } else {
            for (index, value) in values.iter_mut().enumerate() {
                *value = cells[start + index * step].get().load();
            }
        });
    }

    /// Writes a run of elements that lie `step` apart.
    pub(super) fn store<T: Number>(self, start: usize, step: usize, values: &[T]) {
        if step == 1 {
            each_type!(self, |cells| prefetch_run(cells, start + RUN, values.len()));
        }
        match (self, step, T::as_singles(values)) {
            (Self::F16(cells), 1, Some(values)) => return narrow_run(values, &cells[start..]),
            (Self::BF16(cells), 1, Some(values)) => return narrow_run(values, &cells[start..]),
            _ => {}
        }
        each_type!(self, |cells| if step == 1 {
            let cells = &cells[start..][..values.len()];
            for (&value, cell) in values.iter().zip(cells) {
                cell.set(Stored::store(value));
            }
        } else {
            for (index, &value) in values.iter().enumerate() {
                cells[start + index * step].set(Stored::store(value));
            }
        });
    }

    /// Reads elements from any places.
    pub(super) fn gather<T: Number>(self, places: &[usize], values: &mut [T]) {
        each_type!(self, |cells| for (value, &place) in values.iter_mut().zip(places) {
            *value = cells[place].get().load();
        });
    }
}

/// One run of each of `N` operands at a time.
pub(super) struct Runs<'a, T, const N: usize> {
    /// `None` for an operand that is one number, whose run never changes.
    sources: [Option<Elements<'a>>; N],
    values: [[T; RUN]; N],
    /// What each run holds. A broadcast operand seldom moves, and is then not read again.
    loaded: [Loaded; N],
}

#[derive(Clone, Copy)]
struct Loaded {
    place: usize,
    length: usize,
}

impl<'a, T: Number, const N: usize> Runs<'a, T, N> {
    pub(super) fn new(access: &'a Access<'_>, operands: &'a [Operand<'a>]) -> Self {
        let mut runs = Self {
            sources: [None; N],
            values: [[T::ZERO; RUN]; N],
            loaded: [Loaded { place: 0, length: 0 }; N],
        };
        for (position, operand) in operands.iter().enumerate() {
            match operand {
                Operand::Scalar(value) => runs.values[position].fill(T::from_scalar(*value)),
                Operand::View(view) => runs.sources[position] = Some(access.elements(view)),
            }
        }
        runs
    }

    /// Reads `length` elements of each operand. `steps` have to be the same in each call.
    pub(super) fn load(
        &mut self,
        places: &[usize],
        steps: &[usize],
        length: usize,
    ) -> &[[T; RUN]; N] {
        for (position, source) in self.sources.iter().enumerate() {
            let Some(source) = source else { continue };
            let place = places[position];
            let loaded = &mut self.loaded[position];
            if loaded.place != place || loaded.length < length {
                *loaded = Loaded { place, length };
                source.load(place, steps[position], &mut self.values[position][..length]);
            }
        }
        &self.values
    }
}
