//! A holder in words.

use oomph_memory::units::format_size;

use crate::analysis::holder::Holder;
use crate::analysis::leak_kind::LeakKind;
use crate::render::document::Table;
use crate::render::text::shortened;
use crate::words::lines;
use crate::words::lines::MAX_ROWS;

pub(crate) const MAX_PATH_CHARS: usize = 96;

impl Holder {
    /// What to type to get its memory back.
    pub(crate) fn remedy(&self) -> String {
        let Self { variable, path, .. } = self;
        let all = std::iter::once(variable).chain(&self.shared_with);
        let is_mostly_shared = self.freed_if_dropped < self.weight / 2;
        let names = Vec::from_iter(all.take(if is_mostly_shared { 4 } else { 1 }).cloned());
        let drop = format!("`:del {}`", names.join(" "));
        match self.kind {
            LeakKind::Graph if path.contains("→ retained graph") => format!(
                "Backward was told to retain this graph. Call plain `backward()` in the last pass, or type {drop}."
            ),
            LeakKind::Graph if path.contains("→ graph") => format!(
                "Keep `.detach()` or `.item()` of a result, or compute it under `no_grad`. {drop} frees its graph now."
            ),
            LeakKind::View => format!(
                "A view keeps its whole storage alive, so keep `.copy()` of it. {drop} frees it now."
            ),
            _ if self.is_needed => format!(
                "Training needs that. `:who {variable}` lists its parts, and `:peak` what comes on top."
            ),
            _ => {
                format!("If you are done with it, type {drop}. `:who {variable}` lists its parts.")
            }
        }
    }

    /// `rank` says where it stands, such as "the most".
    pub(crate) fn sentence(&self, rank: &str) -> String {
        let Self { variable, weight, freed_if_dropped: freed, .. } = self;
        if self.host_freed_if_dropped > *weight {
            let host = format_size(self.host_freed_if_dropped);
            return format!("`{variable}` holds {rank}: dropping it frees {host} on the host.");
        }
        let how = match self.kind {
            LeakKind::Graph if self.path.contains("graph") => ", through its graph",
            LeakKind::View => ", through a view of a larger tensor",
            _ => "",
        };
        let others = match &self.shared_with[..self.shared_with.len().min(3)] {
            [] => "something else".into(),
            others => format!("`{}`", others.join("`, `")),
        };
        let effect = match [*weight, *freed].map(format_size) {
            [_, frees] if *freed >= weight / 2 => format!("dropping it frees {frees}"),
            [holds, frees] => {
                format!("{holds}, but it shares that with {others}, so dropping it frees {frees}")
            }
        };
        format!("`{variable}` holds {rank}{how}: {effect}.")
    }
}

/// The largest holders, and one row for the rest.
pub(crate) fn table(holders: &[&Holder], with_host: bool) -> Table {
    let mut titles = vec!["variable", ">holds", ">dropping frees", "path to its largest part"];
    titles.splice(3..3, with_host.then_some(">on the host"));
    let mut table = Table::new(&titles);
    let (shown, rest) = holders.split_at(holders.len().min(MAX_ROWS));
    for holder in shown {
        let mut cells = vec![shortened(&holder.variable, 32)];
        cells.extend([holder.bytes, holder.freed_if_dropped].map(format_size));
        cells.extend(with_host.then(|| format_size(holder.host_bytes)));
        let mut path = shortened(&holder.path.replace('`', ""), MAX_PATH_CHARS);
        if let Some(operation) = holder.operation.filter(|_| !holder.path.contains("saved by")) {
            path += &format!(", from {operation} at {}", lines::place(holder.site.as_ref()));
        }
        if holder.other_devices_bytes > 0 {
            path += &format!(" ({} on other devices)", format_size(holder.other_devices_bytes));
        }
        table.row([cells, vec![path]].concat());
    }
    if !rest.is_empty() {
        let freed = format_size(rest.iter().map(|holder| holder.freed_if_dropped).sum());
        table.row([format!("{} more", rest.len()), String::new(), freed]);
    }
    table
}
