//! Continuing texts, one token at a time.

use oomph_macros::Holds;

use super::{Decoder, KvCache};
use crate::context::{self, no_grad};
use crate::error::fail;
use crate::tensor::Tensor;

/// How texts are continued: `GenerateOptions::new(64).static_cache(true)`.
#[derive(Debug, Clone, PartialEq, Holds)]
pub struct GenerateOptions {
    new_tokens: usize,
    static_cache: bool,
    temperature: f64,
    stop_token: Option<i64>,
}

impl GenerateOptions {
    /// So many tokens, each the likeliest, with a growing cache.
    pub fn new(new_tokens: usize) -> Self {
        Self { new_tokens, static_cache: false, temperature: 0.0, stop_token: None }
    }

    /// Chooses a cache that takes its whole room at the start.
    pub fn static_cache(self, static_cache: bool) -> Self {
        Self { static_cache, ..self }
    }

    /// Draws each token at random, from the logits divided by this. 0 takes the likeliest.
    pub fn temperature(self, temperature: f64) -> Self {
        Self { temperature, ..self }
    }

    /// Ends once every text has this token. Those that have it earlier repeat it. A simulated
    /// device has no values, so there the texts get their full length.
    pub fn stop_at(self, token: i64) -> Self {
        Self { stop_token: Some(token), ..self }
    }

    /// The next token of each text, as `[batch, 1]`.
    fn choose(&self, logits: &Tensor) -> Tensor {
        let mut scores = logits.float();
        if self.temperature > 0.0 {
            // The largest score under Gumbel's noise is a draw from the softmax.
            let uniform = scores.zeros_like().uniform_(0.0, 1.0);
            scores = scores / self.temperature - uniform.log_().neg_().log_();
        }
        scores.argmax(-1).unsqueeze(1)
    }
}

impl Decoder {
    /// Continues prompts of `[batch, length]`, and gives them with their new tokens. It records no
    /// graph.
    #[track_caller]
    pub fn generate(&self, prompts: &Tensor, options: GenerateOptions) -> Tensor {
        context::note_caller();
        super::check_ids(prompts);
        if options.temperature.is_nan() || options.temperature < 0.0 {
            fail!(InvalidInput, "generate", "needs a temperature of at least 0");
        }
        let mut cache = if options.static_cache {
            // The last token is never read.
            KvCache::with_capacity((prompts.size(1) - 1).saturating_add(options.new_tokens))
        } else {
            KvCache::growing()
        };

        let mut texts = prompts.clone();
        let mut unread = prompts.clone();
        let mut has_ended: Option<Tensor> = None;
        no_grad(|| {
            for _ in 0..options.new_tokens {
                unread = options.choose(&self.next_logits(&unread, &mut cache));
                if let Some(stop) = options.stop_token {
                    if let Some(has_ended) = &has_ended {
                        unread = unread.masked_fill(has_ended, stop);
                    }
                    has_ended = Some(unread.eq(stop));
                }
                texts = Tensor::cat(&[&texts, &unread], 1);
                let has_values = !texts.device().is_simulated();
                if has_values && has_ended.as_ref().is_some_and(|ended| ended.all().item() != 0.0) {
                    break;
                }
            }
        });
        texts
    }
}
