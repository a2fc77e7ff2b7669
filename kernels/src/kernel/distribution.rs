//! Random numbers that come from a counter, so that every back end draws the same ones.

use crate::coded::coded_enum;

/// SplitMix64's published step between states.
pub(crate) const SPLITMIX_STEP: u64 = 0x9e37_79b9_7f4a_7c15;
/// The multiplier of the first of its two rounds of mixing.
pub(crate) const SPLITMIX_FIRST_FACTOR: u64 = 0xbf58_476d_1ce4_e5b9;
/// The multiplier of the second round.
pub(crate) const SPLITMIX_SECOND_FACTOR: u64 = 0x94d0_49bb_1331_11eb;

coded_enum! {
    /// What a random fill draws from.
    #[derive(Debug, Clone, Copy, PartialEq)]
    pub enum Distribution {
        /// Evenly from the first bound up to, but without, the second.
        Uniform(f64, f64),
        /// From a normal distribution with this mean and standard deviation.
        Normal(f64, f64),
        /// 1 with this probability, and else 0.
        Bernoulli(f64),
        /// Whole numbers from the first bound up to, but without, the second.
        Integer(i64, i64),
    }
}

impl Distribution {
    /// One output of SplitMix64, whose outputs can be computed in any order.
    pub fn bits(state: u64, position: u64) -> u64 {
        let mut bits = Self::advance(state, position + 1);
        bits = (bits ^ (bits >> 30)).wrapping_mul(SPLITMIX_FIRST_FACTOR);
        bits = (bits ^ (bits >> 27)).wrapping_mul(SPLITMIX_SECOND_FACTOR);
        bits ^ (bits >> 31)
    }

    /// The generator's state after `count` elements were drawn.
    pub fn advance(state: u64, count: u64) -> u64 {
        state.wrapping_add(count.wrapping_mul(SPLITMIX_STEP))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_generator_gives_the_published_outputs_of_splitmix64() {
        assert_eq!(Distribution::bits(0, 0), 0xe220_a839_7b1d_cdaf);
        assert_eq!(Distribution::bits(0, 1), 0x6e78_9e6a_a1b9_65f4);
    }
}
