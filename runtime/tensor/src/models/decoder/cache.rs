//! The keys and values of the tokens that a decoder has seen.

use std::cell::RefCell;

use oomph_macros::Holds;

use crate::error::fail;
use crate::tensor::Tensor;

/// Of `[batch, heads, length, head_width]`.
const LENGTH_DIM: isize = 2;

/// What a [`Decoder`](super::Decoder) keeps of earlier tokens, so that it need not read them again.
#[derive(Debug, Holds)]
pub struct KvCache {
    layers: Vec<RefCell<LayerCache>>,
    /// The tokens that a static cache has room for.
    capacity: Option<usize>,
    tokens: usize,
}

impl KvCache {
    /// A cache that is copied into a longer one for each new token: transformers' `DynamicCache`.
    pub fn growing() -> Self {
        Self { layers: Vec::new(), capacity: None, tokens: 0 }
    }

    /// A cache that takes the room for so many tokens at its first use, and is then written in
    /// place: transformers' `StaticCache`.
    pub fn with_capacity(tokens: usize) -> Self {
        Self { capacity: Some(tokens), ..Self::growing() }
    }

    /// The number of tokens that it has seen.
    pub fn tokens(&self) -> usize {
        self.tokens
    }

    /// Gets ready for more tokens, in a model whose layers have these windows.
    pub(super) fn prepare(&mut self, windows: &[Option<usize>], new_tokens: usize) {
        let total = self.tokens + new_tokens;
        if let Some(capacity) = self.capacity.filter(|&capacity| capacity < total) {
            fail!(InvalidShape, "KvCache", "has room for {capacity} tokens, and not for {total}");
        }
        if self.layers.is_empty() {
            let layer = |&window| LayerCache {
                keys: None,
                values: None,
                window,
                capacity: self.capacity,
                tokens: 0,
            };
            self.layers = windows.iter().map(layer).map(RefCell::new).collect();
        }
        let is_in_step = |layer: &RefCell<LayerCache>| layer.borrow().tokens == self.tokens;
        if self.layers.len() != windows.len() || !self.layers.iter().all(is_in_step) {
            fail!(InvalidInput, "KvCache", "is of another model, or of a pass that failed");
        }
    }

    pub(super) fn layer(&self, index: usize) -> &RefCell<LayerCache> {
        &self.layers[index]
    }

    pub(super) fn advance(&mut self, new_tokens: usize) {
        self.tokens += new_tokens;
    }
}

/// How many of so many earlier tokens the next one sees.
pub(super) fn visible(earlier: usize, window: Option<usize>) -> usize {
    window.map_or(earlier, |window| earlier.min(window - 1))
}

#[derive(Debug, Holds)]
pub(super) struct LayerCache {
    keys: Option<Tensor>,
    values: Option<Tensor>,
    window: Option<usize>,
    capacity: Option<usize>,
    tokens: usize,
}

impl LayerCache {
    /// Takes in the keys and values of new tokens, and gives all that their queries can see.
    pub(super) fn update(&mut self, keys: &Tensor, values: &Tensor) -> (Tensor, Tensor) {
        let earlier = self.tokens;
        self.tokens += keys.size(LENGTH_DIM);
        let before = visible(earlier, self.window);
        let after = visible(self.tokens, self.window);
        let append = |kept: &mut Option<Tensor>, new: &Tensor| match self.capacity {
            None => append_by_copy(kept, new, after),
            Some(capacity) => {
                let room =
                    kept.get_or_insert_with(|| room_for(new, visible(capacity, self.window)));
                append_in_place(room, new, before, after)
            }
        };
        (append(&mut self.keys, keys), append(&mut self.values, values))
    }
}

fn last(tokens: &Tensor, count: usize) -> Tensor {
    tokens.narrow(LENGTH_DIM, tokens.size(LENGTH_DIM) - count, count)
}

/// As in transformers, what a window keeps is a view. So all of a long prompt stays in memory until
/// the next token.
fn append_by_copy(kept: &mut Option<Tensor>, new: &Tensor, after: usize) -> Tensor {
    let parts: Vec<&Tensor> = kept.iter().chain([new]).collect();
    let all = Tensor::cat(&parts, LENGTH_DIM);
    *kept = Some(last(&all, after));
    all
}

fn room_for(new: &Tensor, tokens: usize) -> Tensor {
    let shape = [new.size(0), new.size(1), tokens, new.size(-1)];
    new.device().scope(|| Tensor::zeros_of(shape, new.dtype()))
}

/// `room` starts with `before` tokens, and then with `after`.
fn append_in_place(room: &Tensor, new: &Tensor, before: usize, after: usize) -> Tensor {
    let count = new.size(LENGTH_DIM);
    if before + count == after {
        room.narrow(LENGTH_DIM, before, count).copy_(new);
        return room.narrow(LENGTH_DIM, 0, after);
    }
    let all = Tensor::cat(&[&room.narrow(LENGTH_DIM, 0, before), new], LENGTH_DIM);
    room.narrow(LENGTH_DIM, 0, after).copy_(last(&all, after));
    all
}
