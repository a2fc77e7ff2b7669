//! The table of `torch.cuda.memory_summary()`, in the layout that its readers know.

use oomph_memory::{MemoryStats, Stat};

const WIDTH: usize = 75;

/// The units of a kind of figure, each with the value from which the next one is used.
struct Units {
    names: &'static [&'static str],
    step: u64,
    limit: u64,
    digits: usize,
}

const BYTES: Units = Units {
    names: &["B  ", "KiB", "MiB", "GiB", "TiB", "PiB"],
    step: 1024,
    limit: 768 * 1024,
    digits: 6,
};
const COUNTS: Units =
    Units { names: &["  ", "K ", "M "], step: 1000, limit: 750 * 1000, digits: 7 };

impl Units {
    /// Prints `value` in the unit that suits `total`, so that a column's rows can be compared.
    fn format(&self, mut value: u64, mut total: u64) -> String {
        let mut unit = 0;
        while total >= self.limit && unit + 1 < self.names.len() {
            (value, total, unit) = (value / self.step, total / self.step, unit + 1);
        }
        format!("{value:>digits$} {}", self.names[unit], digits = self.digits)
    }

    fn row(&self, title: &str, stat: &Stat, total: &Stat) -> String {
        let cells = stat
            .fields()
            .into_iter()
            .zip(total.fields())
            .map(|(value, total)| self.format(value.1, total.1));
        format!(" {title:<21} | {} ", cells.collect::<Vec<_>>().join(" | "))
    }
}

pub(crate) fn render(device: &str, stats: &MemoryStats) -> String {
    let mut lines = vec![
        "=".repeat(WIDTH),
        format!("{:^WIDTH$}", format!("oomph memory summary, device {device}")),
        "-".repeat(WIDTH),
        format!(
            "{:^37}|{:^37}",
            format!("CUDA OOMs: {}", stats.num_ooms),
            format!("cudaMalloc retries: {}", stats.num_alloc_retries)
        ),
        "=".repeat(WIDTH),
        "        Metric         | Cur Usage  | Peak Usage | Tot Alloc  | Tot Freed  ".to_owned(),
    ];
    for (title, pools, units) in [
        ("Allocated memory", &stats.allocated_bytes, &BYTES),
        ("Active memory", &stats.active_bytes, &BYTES),
        ("Requested memory", &stats.requested_bytes, &BYTES),
        ("GPU reserved memory", &stats.reserved_bytes, &BYTES),
        ("Non-releasable memory", &stats.inactive_split_bytes, &BYTES),
        ("Allocations", &stats.allocation, &COUNTS),
        ("Active allocs", &stats.active, &COUNTS),
        ("GPU reserved segments", &stats.segment, &COUNTS),
        ("Non-releasable allocs", &stats.inactive_split, &COUNTS),
    ] {
        lines.push("-".repeat(WIDTH));
        lines.push(units.row(title, &pools.all, &pools.all));
        lines.push(units.row("      from large pool", &pools.large_pool, &pools.all));
        lines.push(units.row("      from small pool", &pools.small_pool, &pools.all));
    }
    for (title, stat) in [
        ("Oversize allocations", &stats.oversize_allocations),
        ("Oversize GPU segments", &stats.oversize_segments),
    ] {
        lines.push("-".repeat(WIDTH));
        lines.push(COUNTS.row(title, stat, stat));
    }
    lines.push("=".repeat(WIDTH));
    lines.iter().map(|line| format!("|{line}|")).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_takes_its_unit_from_the_total_and_truncates() {
        let mut stats = MemoryStats::default();
        let grown_to = |bytes| Stat { current: bytes, peak: bytes, allocated: bytes, freed: 0 };
        stats.allocated_bytes.large_pool = grown_to(800 << 20);
        stats.allocated_bytes.small_pool = grown_to((1 << 20) - 512);
        stats.allocated_bytes.all = grown_to((801 << 20) - 512);
        let table = render("cpu", &stats);
        assert!(
            table.contains(
                "| Allocated memory      |    800 MiB |    800 MiB |    800 MiB |      0 B   |"
            ),
            "{table}"
        );
        assert!(table.contains("|       from small pool |      0 MiB |"), "{table}");
        assert!(table.lines().all(|line| line.len() == WIDTH + 2), "{table}");
    }
}
