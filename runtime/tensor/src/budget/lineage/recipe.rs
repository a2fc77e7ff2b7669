//! How the results of a step are made again.

use std::sync::Arc;

use oomph_kernels::{Buffer, DType, Layout};
use rustc_hash::FxHashMap;

use super::ValueId;
use crate::device::Device;
use crate::replay::Replay;
use crate::tensor::Tensor;

/// An operation, with its inputs as views of values. It holds no tensor.
pub(in crate::budget) struct Recipe {
    pub(in crate::budget) replay: Replay,
    pub(in crate::budget) inputs: Vec<Input>,
    /// The values of the inputs, each once, in the order in which they first come.
    pub(in crate::budget) values: Vec<ValueId>,
    /// For each input, the place of its value among those.
    places: Vec<usize>,
}

pub(in crate::budget) struct Input {
    pub(in crate::budget) value: ValueId,
    pub(in crate::budget) dtype: DType,
    pub(in crate::budget) layout: Layout,
}

impl Recipe {
    pub(in crate::budget) fn new(replay: Replay, inputs: Vec<Input>) -> Self {
        let mut values = Vec::new();
        let mut known = FxHashMap::default();
        let mut place_of = |input: &Input| {
            *known.entry(input.value).or_insert_with(|| {
                values.push(input.value);
                values.len() - 1
            })
        };
        let places = inputs.iter().map(&mut place_of).collect();
        Self { replay, inputs, values, places }
    }

    /// The inputs, given the block of each of [`Self::values`]. Views of one value share a storage,
    /// as they did, since an operation in place looks for overlaps.
    pub(in crate::budget) fn tensors(
        &self,
        device: &Device,
        blocks: Vec<Arc<Buffer>>,
    ) -> Vec<Tensor> {
        let mut first_views: Vec<Option<Tensor>> = vec![None; blocks.len()];
        let view = |(Input { dtype, layout, .. }, &place): (&Input, &usize)| {
            if let Some(first) = &first_views[place] {
                return first.alias(layout.clone());
            }
            let tensor = Tensor::around(blocks[place].clone(), device, layout.clone(), *dtype);
            first_views[place].insert(tensor).clone()
        };
        self.inputs.iter().zip(&self.places).map(view).collect()
    }
}
