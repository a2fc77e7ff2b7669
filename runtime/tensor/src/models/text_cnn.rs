//! A convolutional text classifier.

use oomph_macros::Holds;

use crate::context;
use crate::nn::{Conv2d, Dropout, Embedding, Forward, Linear, Module};
use crate::tensor::Tensor;

/// The numbers for each word. A filter is as wide, so it slides only along the text.
const EMBEDDING_WIDTH: usize = 300;

/// How many words in a row a filter reads.
const FILTER_HEIGHTS: [usize; 3] = [2, 3, 4];

const FILTERS_PER_HEIGHT: usize = 100;

/// The probability of dropout before the classifier.
const DROPOUT: f64 = 0.2;

/// Embeds each word in 300 numbers, slides 100 filters each of heights 2, 3 and 4 over the text,
/// and classifies each filter's strongest response.
/// It goes from ids `[tokens, batch]` to scores `[batch, classes]`.
#[derive(Debug, Clone, Module, Holds)]
pub struct TextCnn {
    embedding: Embedding,
    filters: [Conv2d; FILTER_HEIGHTS.len()],
    dropout: Dropout,
    classes: Linear,
    merged: bool,
}

impl TextCnn {
    /// A model for ids below `words`.
    #[track_caller]
    pub fn new(words: usize, classes: usize) -> Self {
        context::note_caller();
        let filters_of = |height| Conv2d::new(1, FILTERS_PER_HEIGHT, [height, EMBEDDING_WIDTH]);
        Self {
            embedding: Embedding::new(words, EMBEDDING_WIDTH),
            filters: FILTER_HEIGHTS.map(filters_of),
            dropout: Dropout::new(DROPOUT),
            classes: Linear::new(FILTER_HEIGHTS.len() * FILTERS_PER_HEIGHT, classes),
            merged: false,
        }
    }

    /// Pools each height's responses before the next convolution, rather than after all three.
    pub fn merged(self, merged: bool) -> Self {
        Self { merged, ..self }
    }
}

impl Forward for TextCnn {
    fn compute(&self, ids: &Tensor) -> Tensor {
        // Each text becomes an image of one channel: `[batch, 1, tokens, width]`.
        let embedded = self.embedding.forward(&ids.t()).unsqueeze(1);
        let respond = |filters: &Conv2d| filters.forward(&embedded).relu().squeeze(3);

        let strongest: Vec<_> = if self.merged {
            self.filters.iter().map(|filters| strongest_of(respond(filters))).collect()
        } else {
            // The responses of all heights are alive at once here, which is what merging avoids.
            let responses: Vec<_> = self.filters.iter().map(respond).collect();
            responses.into_iter().map(strongest_of).collect()
        };

        let features = self.dropout.forward(&Tensor::cat(&strongest, 1));
        self.classes.forward(&features)
    }
}

/// From `[batch, filters, positions]` to each filter's largest response, `[batch, filters]`.
fn strongest_of(responses: Tensor) -> Tensor {
    let positions = responses.size(2);
    responses.max_pool1d(positions).squeeze(2)
}
