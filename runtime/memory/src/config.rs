//! The allocator's options, in the syntax of `PYTORCH_CUDA_ALLOC_CONF`.

use std::fmt;
use std::str::FromStr;

use crate::invalid::InvalidInput;
use crate::suggest::nearest;
use crate::units::MIB;

/// Power-of-two intervals from 1 MiB to 64 GiB, each with its own rounding.
const INTERVALS: usize = 16;
const DEFAULT_LARGE_SEGMENT: u64 = 20 * MIB;
pub(crate) const MIN_BLOCK: u64 = 512;

const KEYS: [&str; 8] = [
    "backend",
    "expandable_segments",
    "max_split_size_mb",
    "max_non_split_rounding_mb",
    "roundup_power2_divisions",
    "per_process_memory_fraction",
    "garbage_collection_threshold",
    "large_segment_size_mb",
];

/// PyTorch's options that have no effect on where blocks go.
const INERT_KEYS: [&str; 7] = [
    "release_lock_on_cudamalloc",
    "graph_capture_record_stream_reuse",
    "pinned_use_cuda_host_register",
    "pinned_num_register_threads",
    "pinned_use_background_threads",
    "pinned_reserve_segment_size_mb",
    "pinned_max_round_threshold_mb",
];

/// What the allocator does with a freed block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Policy {
    /// `backend:native`: PyTorch's, which splits and merges cached blocks.
    #[default]
    Native,
    /// `backend:exact`: MXNet's, which reuses a block only for a request of the same size.
    Exact,
    /// `backend:none`: every block goes straight back to the driver.
    None,
}

/// Which of two free blocks of the same size is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum TieBreak {
    /// The lowest address, as in PyTorch up to 2025.
    #[default]
    Address,
    /// The oldest segment and then the lowest address, as in PyTorch from 2026.
    Age,
}

/// A checked set of options. Parse one from text such as `expandable_segments:True`.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct AllocatorConfig {
    #[doc(hidden)]
    pub policy: Policy,
    pub(crate) tie_break: TieBreak,
    #[doc(hidden)]
    pub expandable: bool,
    #[doc(hidden)]
    pub max_split_size: Option<u64>,
    #[doc(hidden)]
    pub fraction: Option<f64>,
    pub(crate) gc_threshold: Option<f64>,
    max_non_split_rounding: Option<u64>,
    large_segment: Option<u64>,
    divisions: [u64; INTERVALS],
}

impl AllocatorConfig {
    /// The options in the first of PyTorch's environment variables that is set.
    pub fn from_env() -> Result<Self, InvalidInput> {
        ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF"]
            .into_iter()
            .find_map(|name| {
                let parsed = std::env::var(name).ok()?.parse();
                Some(parsed.map_err(|error| InvalidInput::new(format!("In {name}: {error}"))))
            })
            .unwrap_or_else(|| Ok(Self::default()))
    }

    /// The same options with another order among equal blocks.
    pub fn with_tie_break(self, tie_break: TieBreak) -> Self {
        Self { tie_break, ..self }
    }

    /// What happens to freed blocks.
    pub fn policy(&self) -> Policy {
        self.policy
    }

    /// The value of `PYTORCH_CUDA_ALLOC_CONF`, which is empty for the defaults.
    #[doc(hidden)]
    pub fn for_pytorch(&self) -> String {
        self.to_string().trim_start_matches("backend:native").trim_start_matches(',').to_owned()
    }

    #[doc(hidden)]
    pub fn large_segment(&self) -> u64 {
        self.large_segment.unwrap_or(DEFAULT_LARGE_SEGMENT)
    }

    /// What `per_process_memory_fraction` allows of a card, if it sets a limit.
    #[doc(hidden)]
    pub fn allowed_of(&self, capacity: u64) -> Option<u64> {
        let fraction = self.fraction.filter(|&fraction| fraction < 1.0)?;
        Some((fraction * capacity as f64) as u64)
    }

    pub(crate) fn max_non_split_rounding(&self) -> u64 {
        self.max_non_split_rounding.unwrap_or(self.large_segment())
    }

    #[doc(hidden)]
    pub fn is_oversize(&self, size: u64) -> bool {
        self.max_split_size.is_some_and(|limit| size >= limit)
    }

    /// The size of the block that serves a request.
    #[doc(hidden)]
    pub fn round(&self, requested: u64) -> u64 {
        if self.policy == Policy::None {
            // With no padding, a memory checker sees an overrun of a single element.
            return requested;
        }
        let size = requested.max(MIN_BLOCK);
        let divisions = self.divisions[interval_of(size)];
        let step = if divisions > 1 && size > MIN_BLOCK.saturating_mul(divisions) {
            (1 << size.ilog2()) / divisions
        } else {
            MIN_BLOCK
        };
        size.next_multiple_of(step)
    }

    /// What the driver is asked for when no cached block fits a rounded request.
    #[doc(hidden)]
    pub fn segment_size(&self, size: u64) -> u64 {
        match size {
            _ if self.policy != Policy::Native => size,
            _ if size <= MIB => 2 * MIB,
            _ if size < 10 * MIB => self.large_segment(),
            _ => size.next_multiple_of(2 * MIB),
        }
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let megabytes = || match value.parse::<u32>() {
            Ok(count) => Ok(Some(u64::from(count) * MIB)),
            Err(_) => Err("takes a whole number of MiB".to_owned()),
        };
        let number = |valid: fn(f64) -> bool, range: &str| match value.parse::<f64>() {
            Ok(number) if valid(number) => Ok(Some(number)),
            _ => Err(format!("takes a number {range}")),
        };
        match key {
            "backend" => {
                self.policy = match value {
                    "native" => Policy::Native,
                    "exact" => Policy::Exact,
                    "none" => Policy::None,
                    "cudaMallocAsync" => return Err("selects the driver's own allocator, which oomph does not model. It takes `native`, `exact` or `none`".into()),
                    _ => return Err("takes `native`, `exact` or `none`".into()),
                }
            }
            "expandable_segments" => {
                let flag = value.to_ascii_lowercase().parse();
                self.expandable = flag.map_err(|_| "takes `True` or `False`")?;
            }
            "max_split_size_mb" => self.max_split_size = megabytes()?,
            "max_non_split_rounding_mb" => self.max_non_split_rounding = megabytes()?,
            "large_segment_size_mb" => self.large_segment = megabytes()?,
            "roundup_power2_divisions" => {
                self.divisions = parse_divisions(value)
                    .ok_or("takes a power of two, or a list of them such as `[256:1,512:2,>:4]`")?;
            }
            "per_process_memory_fraction" => {
                self.fraction = number(|f| (0.0..=1.0).contains(&f), "from 0 to 1")?;
            }
            "garbage_collection_threshold" => {
                self.gc_threshold = number(|t| t > 0.0 && t < 1.0, "above 0 and below 1")?;
            }
            _ => {}
        }
        Ok(())
    }

    fn check_sizes(&self) -> Result<(), InvalidInput> {
        let least = self.large_segment();
        if least <= 10 * MIB {
            return Err(InvalidInput::new("`large_segment_size_mb` must be above 10."));
        }
        if self.expandable && !least.is_multiple_of(2 * MIB) {
            return Err(InvalidInput::new(
                "`large_segment_size_mb` must be even for expandable segments, which a GPU maps in units of 2 MiB.",
            ));
        }
        for (key, size) in [
            ("max_split_size_mb", self.max_split_size),
            ("max_non_split_rounding_mb", self.max_non_split_rounding),
        ] {
            if size.is_some_and(|size| size < least) {
                return Err(InvalidInput::new(format!(
                    "`{key}` must be at least {}.",
                    least / MIB
                )));
            }
        }
        Ok(())
    }
}

fn interval_of(size: u64) -> usize {
    (size.ilog2().saturating_sub(MIB.ilog2()) as usize).min(INTERVALS - 1)
}

fn parse_divisions(value: &str) -> Option<[u64; INTERVALS]> {
    let power =
        |text: &str| text.parse::<u32>().ok().filter(|n| n.is_power_of_two()).map(u64::from);
    let Some(list) = value.strip_prefix('[') else {
        return Some([power(value)?; INTERVALS]);
    };
    let mut divisions = [0; INTERVALS];
    let mut next = 0;
    for entry in list.strip_suffix(']')?.split(',') {
        let (bound, count) = entry.split_once(':')?;
        let count = if count == "0" { 0 } else { power(count)? };
        if bound == ">" {
            divisions[next..].fill(count);
        } else {
            let interval = interval_of(power(bound)? * MIB);
            // The first entry also covers every smaller size.
            let from = if next == 0 { 0 } else { interval };
            divisions[from..=interval].fill(count);
            next = interval + 1;
        }
    }
    Some(divisions)
}

impl FromStr for AllocatorConfig {
    type Err = InvalidInput;

    fn from_str(text: &str) -> Result<Self, InvalidInput> {
        let text: String = text.split_whitespace().collect();
        let mut config = Self::default();
        let mut in_list = false;
        let options = text.trim_matches(['"', '\'']).split(|c| {
            in_list = c == '[' || (in_list && c != ']');
            c == ',' && !in_list
        });
        for option in options.filter(|option| !option.is_empty()) {
            let (key, value) = option.split_once([':', '=']).unwrap_or((option, ""));
            if !KEYS.contains(&key) && !INERT_KEYS.contains(&key) && !key.starts_with("pinned_") {
                let hint = nearest(key, KEYS).map(|key| format!(" Did you mean `{key}`?"));
                return Err(InvalidInput::new(format!(
                    "The allocator has no option `{key}`.{} Its options are {}.",
                    hint.unwrap_or_default(),
                    KEYS.join(", ")
                )));
            }
            config.set(key, value).map_err(|problem| {
                InvalidInput::new(format!("`{option}` cannot be used: `{key}` {problem}."))
            })?;
        }
        config.check_sizes()?;
        Ok(config)
    }
}

impl fmt::Display for AllocatorConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.policy {
            Policy::Native => "backend:native",
            Policy::Exact => "backend:exact",
            Policy::None => "backend:none",
        })?;
        if self.expandable {
            f.write_str(",expandable_segments:True")?;
        }
        for (key, value) in [
            ("large_segment_size_mb", self.large_segment.map(|size| (size / MIB) as f64)),
            ("max_split_size_mb", self.max_split_size.map(|size| (size / MIB) as f64)),
            (
                "max_non_split_rounding_mb",
                self.max_non_split_rounding.map(|size| (size / MIB) as f64),
            ),
            ("per_process_memory_fraction", self.fraction),
            ("garbage_collection_threshold", self.gc_threshold),
        ] {
            if let Some(value) = value {
                write!(f, ",{key}:{value}")?;
            }
        }
        match self.divisions {
            all if all == [0; INTERVALS] => Ok(()),
            all if all == [all[0]; INTERVALS] => write!(f, ",roundup_power2_divisions:{}", all[0]),
            all => {
                let entries: Vec<_> =
                    (0..INTERVALS).map(|i| format!("{}:{}", 1 << i, all[i])).collect();
                write!(f, ",roundup_power2_divisions:[{}]", entries.join(","))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(text: &str) -> AllocatorConfig {
        text.parse().unwrap()
    }

    #[test]
    fn divisions_round_to_a_share_of_the_power_of_two_below() {
        let four = config("roundup_power2_divisions:4");
        assert_eq!(four.round(1200), 1536);
        assert_eq!(four.round(1200 * MIB), 1280 * MIB);
        assert_eq!(four.round(1024 * MIB), 1024 * MIB);
        let list = config("roundup_power2_divisions:[256:1, 512:2, >:4]");
        assert_eq!(list.round(300 * MIB + 1), 300 * MIB + 512);
        assert_eq!(list.round(600 * MIB), 768 * MIB);
        assert_eq!(list.round(1100 * MIB), 1280 * MIB);
    }

    #[test]
    fn printed_options_parse_back() {
        for text in [
            "",
            "backend:exact",
            "expandable_segments:True,max_split_size_mb:128,pinned_num_register_threads:8",
            "roundup_power2_divisions:[256:1,512:2,>:4],large_segment_size_mb:12",
            "per_process_memory_fraction:0.5,garbage_collection_threshold:0.8",
        ] {
            assert_eq!(config(&config(text).to_string()), config(text));
        }
    }

    #[test]
    fn bad_options_name_the_cause() {
        for (text, cause) in [
            ("expandable_segment:True", "Did you mean `expandable_segments`?"),
            ("expandable_segments", "`True` or `False`"),
            ("max_split_size_mb:19", "at least 20"),
            ("large_segment_size_mb:10", "above 10"),
            ("garbage_collection_threshold:1", "below 1"),
            ("per_process_memory_fraction:nan", "from 0 to 1"),
            ("roundup_power2_divisions:3", "power of two"),
            ("roundup_power2_divisions:[256:1", "power of two"),
            ("backend:cudaMallocAsync", "does not model"),
        ] {
            let message = text.parse::<AllocatorConfig>().unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
