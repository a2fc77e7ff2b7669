//! [`Holds`] for the standard library's types, and for this library's plain ones.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet, LinkedList, VecDeque};
use std::mem::needs_drop;
use std::rc::Rc;
use std::sync::{Arc, Mutex, OnceLock, RwLock, TryLockError, TryLockResult, atomic, mpsc};

use oomph_diagnosis::Link;

use super::{Holds, Tracer, identity};
use crate::Tensor;
use crate::nn::{Forward, Module};
use crate::optim::Optimizer;

/// Implements it with the body of `show_holdings`, in which the two names are the value and the tracer.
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
    [] dyn Module, dyn Module + Send + Sync => |module, tracer| module.show_module(tracer);
    [I: ?Sized, O] dyn Forward<I, O>, dyn Forward<I, O> + Send + Sync => |module, tracer| module.show_module(tracer);
    [] dyn Optimizer, dyn Optimizer + Send => |optimizer, tracer| optimizer.show_optimizer(tracer);
    [T: Holds, const N: usize] [T; N] => |all, tracer| elements(all, 0, tracer);
    [T: Holds] [T] => |all, tracer| elements(all, 0, tracer);
    [T: Holds] Vec<T>, VecDeque<T>, BinaryHeap<T> => |all, tracer| elements(all, all.capacity(), tracer);
    [T: Holds, S] HashSet<T, S> => |all, tracer| elements(all, all.capacity(), tracer);
    [T: Holds] LinkedList<T>, BTreeSet<T> => |all, tracer| elements(all, all.len(), tracer);
    [T: Holds, D: ndarray::Dimension] ndarray::Array<T, D> => |all, tracer| elements(all, all.len(), tracer);
    [K: Holds, V: Holds, S] HashMap<K, V, S> => |map, tracer| entries(map, map.capacity(), tracer);
    [K: Holds, V: Holds] BTreeMap<K, V> => |map, tracer| entries(map, map.len(), tracer);
    [T: Holds] Option<T> => |option, tracer| option.iter().for_each(|it| it.show_holdings(tracer));
    [T: Holds, E] Result<T, E> => |result, tracer| result.iter().for_each(|it| it.show_holdings(tracer));
    [T: Holds] OnceCell<T>, OnceLock<T> => |cell, tracer| cell.get().into_iter().for_each(|it| it.show_holdings(tracer));
    [T: Holds + ?Sized] Box<T> => |boxed, tracer| pointee(&**boxed, tracer);
    [T: Holds + ?Sized] Arc<T> => |arc, tracer| tracer.shared(Link::Within, identity(arc), &mut |tracer| pointee(&**arc, tracer));
    [T: Holds + ?Sized] Rc<T> => |rc, tracer| {
        let at = (Rc::as_ptr(rc).addr(), Rc::strong_count(rc));
        tracer.shared(Link::Within, at, &mut |tracer| pointee(&**rc, tracer));
    };
    [T: Holds + ?Sized] RefCell<T> => |cell, tracer| locked(cell.try_borrow().or(Err(TryLockError::WouldBlock)), tracer);
    [T: Holds + ?Sized] Mutex<T> => |mutex, tracer| locked(mutex.try_lock(), tracer);
    [T: Holds + ?Sized] RwLock<T> => |lock, tracer| locked(lock.try_read(), tracer);
    [T] Cell<T>, mpsc::Receiver<T>, std::thread::JoinHandle<T> => |_, tracer| tracer.opaque::<Self>();
    [] std::path::PathBuf, std::ffi::OsString => |text, tracer| tracer.heap(text.capacity());
    [T: ?Sized] std::rc::Weak<T>, std::sync::Weak<T>, std::marker::PhantomData<T> => |_, _| ();
    [T] mpsc::Sender<T>, mpsc::SyncSender<T>, std::ops::Range<T>, std::ops::RangeInclusive<T> => |_, _| ();
    [] (), f32, f64, half::f16, half::bf16, std::time::Duration, std::time::Instant, std::time::SystemTime,
        std::path::Path, std::cmp::Ordering, std::fs::File, atomic::AtomicBool, atomic::AtomicUsize, atomic::AtomicU64, crate::DType, crate::Device,
        crate::Error, crate::Role, crate::nn::Mode => |_, _| ();
}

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

/// `room` is how many of them the container has heap for.
fn elements<'a, T: Holds + 'a>(
    all: impl IntoIterator<Item = &'a T>,
    room: usize,
    tracer: &mut Tracer,
) {
    tracer.heap(room.saturating_mul(size_of::<T>()));
    // Plain numbers own nothing, however many there are.
    if needs_drop::<T>() {
        for (index, element) in all.into_iter().enumerate() {
            tracer.inside(Link::Index(index), &mut |tracer| element.show_holdings(tracer));
        }
    }
}

fn entries<'a, K: Holds + 'a, V: Holds + 'a>(
    all: impl IntoIterator<Item = (&'a K, &'a V)>,
    room: usize,
    tracer: &mut Tracer,
) {
    tracer.heap(room.saturating_mul(size_of::<(K, V)>()));
    if needs_drop::<(K, V)>() {
        for (key, value) in all {
            tracer.inside(Link::Key(key.as_key().unwrap_or("…".into())), &mut |tracer| {
                key.show_holdings(tracer);
                value.show_holdings(tracer);
            });
        }
    }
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
