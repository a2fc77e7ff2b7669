//! A convolutional text classifier.

use crate::nn::{Conv2d, Dropout, Embedding, Forward, Linear, Module};
use crate::{Tensor, context};

/// Embeds each word in 300 numbers, slides 100 filters each of heights 2, 3 and 4 over the text, and
/// classifies each filter's strongest response. It goes from ids `[tokens, batch]` to scores
/// `[batch, classes]`.
#[derive(Debug, Clone, Module, crate::Holds)]
pub struct TextCnn {
    embedding: Embedding,
    filters: [Conv2d; 3],
    dropout: Dropout,
    classes: Linear,
    merged: bool,
}

impl TextCnn {
    /// A model for ids below `words`.
    #[track_caller]
    pub fn new(words: usize, classes: usize) -> Self {
        context::note_caller();
        Self {
            embedding: Embedding::new(words, 300),
            filters: [2, 3, 4].map(|height| Conv2d::new(1, 100, [height, 300])),
            dropout: Dropout::new(0.2),
            classes: Linear::new(300, classes),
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
        let embedded = self.embedding.forward(&ids.t()).unsqueeze(1);
        let responses =
            self.filters.iter().map(|filter| filter.forward(&embedded).relu().squeeze(3));
        let pool = |responses: Tensor| responses.max_pool1d(responses.size(2)).squeeze(2);
        let strongest: Vec<_> = match self.merged {
            true => responses.map(pool).collect(),
            false => Vec::from_iter(responses).into_iter().map(pool).collect(),
        };
        let features = self.dropout.forward(&Tensor::cat(&strongest, 1));
        self.classes.forward(&features)
    }
}
