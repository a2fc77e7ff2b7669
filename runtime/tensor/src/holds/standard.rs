//! [`Holds`] for the standard library's types, and for this library's plain ones.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet, LinkedList, VecDeque};
use std::mem::needs_drop;
use std::rc::Rc;
use std::sync::{Arc, Mutex, OnceLock, RwLock, TryLockError, TryLockResult, atomic, mpsc};

use oomph_diagnosis::Link;
use oomph_kernels::DType;
use oomph_memory::Role;

use super::Holds;
use crate::device::Device;
use crate::error::Error;
use crate::graph::HookHandle;
use crate::tensor::Tensor;
use crate::tracer::{SharedPointer, Tracer};

/// Implements [`Holds`] from a table. Each row has the generics in brackets, the types, and the
/// body of `show_holdings` as a closure of the value and the tracer.
macro_rules! holds {
    ($([$($generics:tt)*] $($type:ty),+ => |$value:pat_param, $tracer:pat_param| $body:expr;)*) => {
        $(holds!(@each [$($generics)*] [$($type),+] |$value, $tracer| $body);)*
    };
    (@each $generics:tt [$($type:ty),+] |$value:pat_param, $tracer:pat_param| $body:expr) => {
        $(holds!(@one $generics $type, |$value, $tracer| $body);)+
    };
    (@one [$($generics:tt)*] $type:ty, |$value:pat_param, $tracer:pat_param| $body:expr) => {
        impl<$($generics)*> Holds for $type {
            fn show_holdings(&self, $tracer: &mut Tracer) {
                let $value = self;
                $body
            }
        }
    };
}

holds! {
    [] Tensor => |tensor, tracer| tracer.tensor(Link::Within, tensor);

    // Collections.
    [T: Holds, const N: usize] [T; N] => |array, tracer| elements(array, 0, tracer);
    [T: Holds] [T] => |slice, tracer| elements(slice, 0, tracer);
    [T: Holds] Vec<T>, VecDeque<T>, BinaryHeap<T>
        => |list, tracer| elements(list, list.capacity(), tracer);
    [T: Holds, S] HashSet<T, S> => |set, tracer| elements(set, set.capacity(), tracer);
    [T: Holds] LinkedList<T>, BTreeSet<T> => |list, tracer| elements(list, list.len(), tracer);
    [T: Holds, D: ndarray::Dimension] ndarray::Array<T, D>
        => |array, tracer| elements(array, array.len(), tracer);
    [K: Holds, V: Holds, S] HashMap<K, V, S> => |map, tracer| entries(map, map.capacity(), tracer);
    [K: Holds, V: Holds] BTreeMap<K, V> => |map, tracer| entries(map, map.len(), tracer);

    // Values that may be absent.
    [T: Holds] Option<T> => |option, tracer| if_present(option.as_ref(), tracer);
    [T: Holds, E] Result<T, E> => |result, tracer| if_present(result.as_ref().ok(), tracer);
    [T: Holds] OnceCell<T>, OnceLock<T> => |cell, tracer| if_present(cell.get(), tracer);

    // Pointers.
    [T: Holds + ?Sized] Box<T> => |boxed, tracer| pointee(&**boxed, tracer);
    [T: Holds + ?Sized] Arc<T> => |arc, tracer| shared(&**arc, Arc::strong_count(arc), tracer);
    [T: Holds + ?Sized] Rc<T> => |rc, tracer| shared(&**rc, Rc::strong_count(rc), tracer);

    // Locks.
    [T: Holds + ?Sized] RefCell<T>
        => |cell, tracer| locked(cell.try_borrow().or(Err(TryLockError::WouldBlock)), tracer);
    [T: Holds + ?Sized] Mutex<T> => |mutex, tracer| locked(mutex.try_lock(), tracer);
    [T: Holds + ?Sized] RwLock<T> => |lock, tracer| locked(lock.try_read(), tracer);

    // Containers that cannot be looked into.
    [T] Cell<T>, mpsc::Receiver<T>, std::thread::JoinHandle<T>
        => |_, tracer| tracer.opaque::<Self>();

    // Values that own no tensor.
    [] std::path::PathBuf, std::ffi::OsString => |text, tracer| tracer.heap(text.capacity());
    [T: ?Sized] std::rc::Weak<T>, std::sync::Weak<T>, std::marker::PhantomData<T> => |_, _| ();
    [T] mpsc::Sender<T>, mpsc::SyncSender<T> => |_, _| ();
    [T] std::ops::Range<T>, std::ops::RangeInclusive<T> => |_, _| ();
    [] (), f32, f64, half::f16, half::bf16, std::cmp::Ordering => |_, _| ();
    [] std::time::Duration, std::time::Instant, std::time::SystemTime => |_, _| ();
    [] std::path::Path, std::fs::File => |_, _| ();
    [] atomic::AtomicBool, atomic::AtomicUsize, atomic::AtomicU64 => |_, _| ();
    [] DType, Device, Error, HookHandle, Role => |_, _| ();
}

/// Implements [`Holds`] for types that own nothing and can be written as the key of a map.
macro_rules! keys {
    ($($type:ty),*) => {$(
        impl Holds for $type {
            fn show_holdings(&self, _: &mut Tracer) {}

            fn as_key(&self) -> Option<String> {
                Some(format!("{self:?}"))
            }
        }
    )*};
}

keys!(bool, char, str, u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);

impl Holds for String {
    fn show_holdings(&self, tracer: &mut Tracer) {
        tracer.heap(self.capacity());
    }

    fn as_key(&self) -> Option<String> {
        self.as_str().as_key()
    }
}

/// A reference owns nothing.
impl<T: Holds + ?Sized> Holds for &T {
    fn show_holdings(&self, _: &mut Tracer) {}

    fn as_key(&self) -> Option<String> {
        (**self).as_key()
    }
}

macro_rules! tuples {
    ($(($($index:tt $type:ident),*))*) => {$(
        impl<$($type: Holds),*> Holds for ($($type,)*) {
            fn show_holdings(&self, tracer: &mut Tracer) {
                $(tracer.field(stringify!($index), &self.$index, $type::show_holdings);)*
            }
        }
    )*};
}

tuples! {
    (0 A) (0 A, 1 B) (0 A, 1 B, 2 C) (0 A, 1 B, 2 C, 3 D) (0 A, 1 B, 2 C, 3 D, 4 E)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F) (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G, 7 H)
}

/// Shows the elements of a container that has heap for `capacity` of them.
fn elements<'a, T: Holds + 'a>(
    items: impl IntoIterator<Item = &'a T>,
    capacity: usize,
    tracer: &mut Tracer,
) {
    tracer.heap(capacity.saturating_mul(size_of::<T>()));
    // Plain numbers own nothing, however many there are.
    if needs_drop::<T>() {
        for (index, element) in items.into_iter().enumerate() {
            tracer.inside(Link::Index(index), &mut |tracer| element.show_holdings(tracer));
        }
    }
}

/// Shows the entries of a map that has heap for `capacity` of them.
fn entries<'a, K: Holds + 'a, V: Holds + 'a>(
    items: impl IntoIterator<Item = (&'a K, &'a V)>,
    capacity: usize,
    tracer: &mut Tracer,
) {
    tracer.heap(capacity.saturating_mul(size_of::<(K, V)>()));
    if needs_drop::<(K, V)>() {
        for (key, value) in items {
            tracer.inside(Link::Key(key.as_key().unwrap_or("…".into())), &mut |tracer| {
                key.show_holdings(tracer);
                value.show_holdings(tracer);
            });
        }
    }
}

fn if_present<T: Holds>(value: Option<&T>, tracer: &mut Tracer) {
    if let Some(value) = value {
        value.show_holdings(tracer);
    }
}

fn shared<T: Holds + ?Sized>(value: &T, owners: usize, tracer: &mut Tracer) {
    let pointer = SharedPointer { address: std::ptr::from_ref(value).addr(), owners };
    tracer.shared(Link::Within, pointer, &mut |tracer| pointee(value, tracer));
}

fn pointee<T: Holds + ?Sized>(value: &T, tracer: &mut Tracer) {
    tracer.heap(size_of_val(value));
    value.show_holdings(tracer);
}

/// Looking never waits, since the holder of the lock may be this very thread.
fn locked<G: std::ops::Deref<Target: Holds>>(attempt: TryLockResult<G>, tracer: &mut Tracer) {
    match attempt {
        Ok(guard) => guard.show_holdings(tracer),
        Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner().show_holdings(tracer),
        Err(TryLockError::WouldBlock) => tracer.opaque::<G::Target>(),
    }
}
