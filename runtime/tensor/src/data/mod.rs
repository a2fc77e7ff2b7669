//! Data sets, and batches of them. Samples stay on the host until their batch is made.
//!
//! ```
//! use oomph::prelude::*;
//!
//! // Each sample is the ids of a text, and a label.
//! let texts: Vec<(Vec<i64>, i64)> =
//!     vec![(vec![4, 7], 0), (vec![5; 9], 1), (vec![3], 0), (vec![2; 8], 1)];
//! let lengths: Vec<_> = texts.iter().map(|(ids, _label)| ids.len()).collect();
//! let loader = data::DataLoader::new(texts, 2).bucket_by(lengths);
//!
//! let shapes: Vec<_> = loader.iter().map(|(ids, _labels)| ids.shape().to_vec()).collect();
//! assert_eq!(shapes, [[2, 2], [2, 9]]);
//! ```

mod collate;
mod decode;
mod epoch;
mod folder;
mod image;
mod loader;
mod workers;

pub use collate::{Collate, pad_sequences};
pub use folder::ImageFolder;
pub use image::Image;
pub use loader::{Batches, DataLoader, Dataset};
pub use workers::{WorkerBatches, WorkerLoader};
