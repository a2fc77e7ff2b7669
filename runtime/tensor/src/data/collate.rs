//! From samples to the tensors of a batch.

use std::iter;

use crate::device::Device;
use crate::tensor::{Element, Tensor};

/// A sample of which several make a batch on the current device.
pub trait Collate: Sized {
    /// A tensor, or for a tuple one for each part.
    type Batch;

    /// Puts samples together along a new first dimension.
    fn collate(samples: Vec<Self>) -> Self::Batch;
}

/// Rows as `[rows, longest]`, with `padding` after the shorter ones.
#[track_caller]
pub fn pad_sequences<T: Element>(rows: &[impl AsRef<[T]>], padding: T) -> Tensor {
    let longest = rows.iter().map(|row| row.as_ref().len()).max().unwrap_or(0);
    // The values stay an iterator, so that a simulated device never makes them.
    let values = rows.iter().flat_map(|row| {
        let row = row.as_ref();
        row.iter().copied().chain(iter::repeat_n(padding, longest - row.len()))
    });
    Tensor::upload("pad_sequences", values, &[rows.len(), longest])
}

impl<T: Element> Collate for T {
    type Batch = Tensor;

    fn collate(samples: Vec<T>) -> Tensor {
        Tensor::from_slice(&samples)
    }
}

/// Shorter rows are padded with zeros.
impl<T: Element + Default> Collate for Vec<T> {
    type Batch = Tensor;

    fn collate(samples: Vec<Self>) -> Tensor {
        pad_sequences(&samples, T::default())
    }
}

impl Collate for Tensor {
    type Batch = Self;

    fn collate(samples: Vec<Self>) -> Self {
        Self::stack(&samples, 0).to(&Device::current())
    }
}

/// Implements [`Collate`] for the tuple with these positions and types, part by part.
macro_rules! collate_tuple {
    ($($index:tt: $type:ident),*) => {
        impl<$($type: Collate),*> Collate for ($($type,)*) {
            type Batch = ($($type::Batch,)*);

            fn collate(samples: Vec<Self>) -> Self::Batch {
                let columns: ($(Vec<$type>,)*) = samples.into_iter().collect();
                ($($type::collate(columns.$index),)*)
            }
        }
    };
}

collate_tuple!(0: A, 1: B);
collate_tuple!(0: A, 1: B, 2: C);
collate_tuple!(0: A, 1: B, 2: C, 3: D);
