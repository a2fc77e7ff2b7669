//! The table of `torch.cuda.memory_summary()`, in the layout that its readers know.

use oomph_memory::{MemoryStats, Stat};

/// The characters between the table's two borders.
const WIDTH: usize = 75;
const HALF_WIDTH: usize = WIDTH / 2;
const TITLE_WIDTH: usize = 21;
const HEADER: &str = "        Metric         | Cur Usage  | Peak Usage | Tot Alloc  | Tot Freed  ";

/// How one kind of figure is printed. The values are PyTorch's.
struct Units {
    /// From the smallest unit to the largest, padded to one length.
    names: &'static [&'static str],
    /// How many of one unit make the next.
    factor: u64,
    /// A figure is printed in the next unit from this value on.
    next_unit_from: u64,
    /// The width of the number in front of the unit.
    digits: usize,
}

const BYTES: Units = Units {
    names: &["B  ", "KiB", "MiB", "GiB", "TiB", "PiB"],
    factor: 1024,
    next_unit_from: 768 * 1024,
    digits: 6,
};
const COUNTS: Units =
    Units { names: &["  ", "K ", "M "], factor: 1000, next_unit_from: 750 * 1000, digits: 7 };

impl Units {
    /// Prints `value` in the unit that suits `total`, so that a column's rows can be compared.
    fn cell(&self, mut value: u64, mut total: u64) -> String {
        let mut unit = 0;
        while total >= self.next_unit_from && unit + 1 < self.names.len() {
            value /= self.factor;
            total /= self.factor;
            unit += 1;
        }
        format!("{value:>digits$} {}", self.names[unit], digits = self.digits)
    }

    fn row(&self, title: &str, stat: &Stat, total: &Stat) -> String {
        let cells = [
            self.cell(stat.current, total.current),
            self.cell(stat.peak, total.peak),
            self.cell(stat.allocated, total.allocated),
            self.cell(stat.freed, total.freed),
        ];
        format!(" {title:<TITLE_WIDTH$} | {} ", cells.join(" | "))
    }
}

/// The whole table, with its borders.
pub(crate) fn render(device: &str, stats: &MemoryStats) -> String {
    let mut lines = heading(device, stats);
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

    let bordered: Vec<String> = lines.iter().map(|line| format!("|{line}|")).collect();
    bordered.join("\n")
}

fn heading(device: &str, stats: &MemoryStats) -> Vec<String> {
    let title = format!("oomph memory summary, device {device}");
    let failures = format!("CUDA OOMs: {}", stats.num_ooms);
    let retries = format!("cudaMalloc retries: {}", stats.num_alloc_retries);
    vec![
        "=".repeat(WIDTH),
        format!("{title:^WIDTH$}"),
        "-".repeat(WIDTH),
        format!("{failures:^HALF_WIDTH$}|{retries:^HALF_WIDTH$}"),
        "=".repeat(WIDTH),
        HEADER.to_owned(),
    ]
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
