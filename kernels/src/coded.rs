//! Enums that the CUDA kernels need too. `cuda/generated.rs` declares them for CUDA.

/// An enum whose variants are numbered in the order of their declaration.
pub(crate) trait Coded: Copy {
    /// The enum's name.
    const NAME: &str;
    /// The variants' names, each at the position of its code.
    const VARIANTS: &[&str];

    /// The number of this value's variant.
    fn code(self) -> u64;
}

/// Declares an enum as it is written, and implements [`Coded`] for it.
macro_rules! coded_enum {
    (
        $(#[$attribute:meta])*
        pub enum $name:ident {
            $(
                $(#[$variant_attribute:meta])*
                $variant:ident $(($($unnamed:tt)*))? $({ $($named:tt)* })?,
            )*
        }
    ) => {
        $(#[$attribute])*
        pub enum $name {
            $(
                $(#[$variant_attribute])*
                $variant $(($($unnamed)*))? $({ $($named)* })?,
            )*
        }

        impl $crate::coded::Coded for $name {
            const NAME: &str = stringify!($name);
            const VARIANTS: &[&str] = &[$(stringify!($variant)),*];

            fn code(self) -> u64 {
                // Only an enum without fields can be cast to a number.
                enum Position {
                    $($variant),*
                }
                match self {
                    $(Self::$variant { .. } => Position::$variant as u64),*
                }
            }
        }
    };
}
pub(crate) use coded_enum;
