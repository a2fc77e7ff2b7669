//! From samples to the tensors of a batch.

use super::Image;
use crate::error::fail;
use crate::{DType, Device, Element, Tensor};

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
    let shape = [rows.len(), longest];
    let padded = rows.iter().flat_map(|row| {
        row.as_ref().iter().copied().chain(std::iter::repeat(padding)).take(longest)
    });
    Tensor::upload("pad_sequences", padded, &shape)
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

/// Pixels stay `u8`, as `[batch, 3, height, width]`.
impl Collate for Image {
    type Batch = Tensor;

    fn collate(samples: Vec<Self>) -> Tensor {
        let [height, width] = samples.first().map_or([0; 2], Self::size);
        if let Some(other) = samples.iter().find(|image| image.size() != [height, width]) {
            fail!(
                InvalidShape,
                "collate",
                "needs images of one size, not {:?} and {:?}. Give them one with `resize`",
                [height, width],
                other.size()
            );
        }
        let mut bytes = Vec::with_capacity(samples.len() * 3 * height * width);
        for (image, channel) in
            samples.iter().flat_map(|image| (0..3).map(move |channel| (image, channel)))
        {
            bytes.extend(image.pixels().as_chunks::<3>().0.iter().map(|pixel| pixel[channel]));
        }
        Tensor::from_bytes("collate", bytes, &[samples.len(), 3, height, width], DType::U8)
    }
}

macro_rules! tuples {
    ($(($($index:tt $type:ident),*))*) => {$(
        impl<$($type: Collate),*> Collate for ($($type,)*) {
            type Batch = ($($type::Batch,)*);

            fn collate(samples: Vec<Self>) -> Self::Batch {
                let parts: ($(Vec<$type>,)*) = samples.into_iter().collect();
                ($($type::collate(parts.$index),)*)
            }
        }
    )*};
}

tuples!((0 A, 1 B) (0 A, 1 B, 2 C) (0 A, 1 B, 2 C, 3 D));
