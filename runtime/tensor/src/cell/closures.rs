//! What the generated code needs to keep a closure: questions that the compiler answers about it,
//! and access to its captures.

use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use crate::tracer::Tracer;

/// Lends captures to a call. As any closure does, this one still works after a call has panicked.
pub fn lend<T>(captures: &Mutex<T>) -> MutexGuard<'_, T> {
    captures.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Shows captures, unless a call has them.
pub fn show_unless_lent<T>(
    captures: &Mutex<T>,
    tracer: &mut Tracer,
    show: fn(&mut T, &mut Tracer),
) {
    match captures.try_lock() {
        Ok(mut captures) => show(&mut captures, tracer),
        Err(TryLockError::Poisoned(poisoned)) => show(&mut poisoned.into_inner(), tracer),
        Err(TryLockError::WouldBlock) => tracer.opaque::<T>(),
    }
}

/// A closure whose arguments and result are those of the function pointer `P`.
pub trait Signature<P> {}

/// A closure that can be called again.
pub trait Repeats<P> {}

/// A closure that a call leaves unchanged.
pub trait Reads<P> {}

macro_rules! signatures {
    ($(($($argument:ident),*))*) => {$(
        impl<T: FnOnce($($argument),*) -> R, R, $($argument),*> Signature<fn($($argument),*) -> R> for T {}
        impl<T: FnMut($($argument),*) -> R, R, $($argument),*> Repeats<fn($($argument),*) -> R> for T {}
        impl<T: Fn($($argument),*) -> R, R, $($argument),*> Reads<fn($($argument),*) -> R> for T {}
    )*};
}

signatures! {
    () (A) (A, B) (A, B, C) (A, B, C, D) (A, B, C, D, E) (A, B, C, D, E, F) (A, B, C, D, E, F, G)
    (A, B, C, D, E, F, G, H) (A, B, C, D, E, F, G, H, I) (A, B, C, D, E, F, G, H, I, J)
    (A, B, C, D, E, F, G, H, I, J, K) (A, B, C, D, E, F, G, H, I, J, K, L)
}

/// A value whose type tells the kernel a closure's signature.
pub fn signature<P>(_: &impl Signature<P>) -> Option<P> {
    None
}

/// Compiles only for an `FnMut`.
pub fn is_fn_mut<P>(_: &impl Repeats<P>) {}

/// Compiles only for an `Fn`.
pub fn is_fn<P>(_: &impl Reads<P>) {}

/// Compiles only for a closure that is `Copy`.
pub fn is_copy(_: &impl Copy) {}

/// Compiles only for a closure that is `Send`.
pub fn is_send(_: &impl Send) {}

/// Compiles only for a closure that is `Sync`.
pub fn is_sync(_: &impl Sync) {}
