//! Rotary positions: each pair of a head's numbers is turned by an angle that grows with the position.

use std::f64::consts::TAU;

use oomph_macros::Holds;

use super::fields::Fields;
use crate::tensor::Tensor;

const DEFAULT_BASE: f64 = 10_000.0;
// YaRN keeps the pairs that turn more often than the first of these within the original context,
// and slows those that turn less often than the second.
const YARN_FAST_TURNS: f64 = 32.0;
const YARN_SLOW_TURNS: f64 = 1.0;

#[derive(Debug, Clone, PartialEq, Holds)]
pub(super) struct Rotary {
    /// The angle by which each pair turns from one position to the next.
    frequencies: Vec<f32>,
    /// The factor of the sines and cosines.
    amplitude: f64,
}

impl Rotary {
    /// From a configuration in the form of transformers 4 or 5.
    pub(super) fn read(
        config: Fields<'_>,
        head_width: usize,
        positions: usize,
    ) -> Result<Self, String> {
        let settings = config.object("rope_scaling")?.or(config.object("rope_parameters")?);
        let settings = settings.unwrap_or(config);
        let base = settings.positive("rope_theta")?.or(config.positive("rope_theta")?);
        let base = base.unwrap_or(DEFAULT_BASE);
        let required = |name: &str| {
            settings.positive(name)?.ok_or_else(|| format!("its rope scaling lacks `{name}`"))
        };
        let original_context = settings.positive("original_max_position_embeddings")?;
        let original_context = original_context.unwrap_or(positions as f64);

        let pairs = head_width / 2;
        let plain = |pair: usize| base.powf(-(pair as f64) / pairs as f64);
        // Each kind keeps a share of a pair's frequency, and divides the rest by its factor.
        let scaled = |factor: f64, kept_share: &dyn Fn(usize) -> f64| {
            let frequency = |pair| {
                let kept = kept_share(pair).clamp(0.0, 1.0);
                (plain(pair) * (kept + (1.0 - kept) / factor)) as f32
            };
            Self { frequencies: (0..pairs).map(frequency).collect(), amplitude: 1.0 }
        };

        match settings.text("rope_type")?.or(settings.text("type")?).unwrap_or("default") {
            "default" => Ok(scaled(1.0, &|_| 1.0)),
            "linear" => Ok(scaled(required("factor")?, &|_| 0.0)),
            "llama3" => {
                let slow = required("low_freq_factor")?;
                let fast = required("high_freq_factor")?;
                let turns = |pair| original_context * plain(pair) / TAU;
                Ok(scaled(required("factor")?, &|pair| (turns(pair) - slow) / (fast - slow)))
            }
            "yarn" => {
                let factor = required("factor")?;
                let pair_with =
                    |turns: f64| pairs as f64 * (original_context / (turns * TAU)).log(base);
                let first = pair_with(settings.positive("beta_fast")?.unwrap_or(YARN_FAST_TURNS));
                let last = pair_with(settings.positive("beta_slow")?.unwrap_or(YARN_SLOW_TURNS));
                let first = first.floor().max(0.0);
                let span = (last.ceil().min(head_width as f64 - 1.0) - first).max(f64::EPSILON);
                let amplitude = settings.positive("attention_factor")?;
                let amplitude = amplitude.unwrap_or(1.0 + factor.max(1.0).ln() / 10.0);
                Ok(Self { amplitude, ..scaled(factor, &|pair| 1.0 - (pair as f64 - first) / span) })
            }
            other => Err(format!(
                "its rope scaling is {other:?}, and only linear, llama3 and yarn are built in"
            )),
        }
    }

    /// The angles of the tokens in `hidden`, of which the first has this position.
    pub(super) fn angles(&self, hidden: &Tensor, first: usize) -> Angles {
        hidden.device().scope(|| {
            let positions = Tensor::arange(first, first + hidden.size(1));
            let half = positions.unsqueeze(1).float() * Tensor::from_slice(&self.frequencies);
            let angles = Tensor::cat(&[&half, &half], -1);
            let cos = angles.cos() * self.amplitude;
            let sin = angles.sin() * self.amplitude;
            Angles { cos: cos.to_dtype(hidden.dtype()), sin: sin.to_dtype(hidden.dtype()) }
        })
    }
}

/// The cosines and sines of one pass, each `[length, head_width]`.
pub(super) struct Angles {
    cos: Tensor,
    sin: Tensor,
}

impl Angles {
    /// Turns heads of `[batch, heads, length, head_width]`.
    pub(super) fn turn(&self, heads: &Tensor) -> Tensor {
        heads * &self.cos + quarter_turn(heads) * &self.sin
    }
}

fn quarter_turn(heads: &Tensor) -> Tensor {
    let half = heads.size(-1) / 2;
    let first = heads.narrow(-1, 0, half);
    let second = heads.narrow(-1, half, half);
    Tensor::cat(&[-second, first], -1)
}
