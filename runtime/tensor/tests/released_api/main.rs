//! Programs that were written for a release still compile and run.
//!
//! Each `v…` module names all that one release documented. A failure here means that a change would
//! break users' code: mend the runtime, and leave these files as they are.

/// Compiles only if a type has these traits. Generic parameters and clauses go first, in brackets.
macro_rules! implements {
    (for [$($parameters:tt)*] where [$($clauses:tt)*] $subject:ty: $($traits:tt)+) => {
        const _: () = {
            fn check<$($parameters)*>(this: Box<$subject>) -> Box<impl ?Sized + $($traits)+>
            where
                $($clauses)*
            {
                this
            }
        };
    };
    (for [$($parameters:tt)*] $subject:ty: $($traits:tt)+) => {
        implements!(for [$($parameters)*] where [] $subject: $($traits)+);
    };
    ($subject:ty: $($traits:tt)+) => {
        implements!(for [] $subject: $($traits)+);
    };
}

mod user_code_v0_1_0;
// Nothing calls a recorded module, and it is not written to be elegant.
#[allow(dead_code, unused_imports, clippy::all)]
mod v0_1_0;
