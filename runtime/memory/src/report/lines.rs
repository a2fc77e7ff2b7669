//! Blocks grouped by the line and the operation that made them.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::Table;
use crate::snapshot::Block;
use crate::units::{format_size, grouped};
use crate::{Origin, Phase, Role, Site};

/// More rows than this would not fit a screen.
pub(super) const MAX_ROWS: usize = 8;
const MAX_PATH_BYTES: usize = 36;
const MAX_CODE_CHARS: usize = 48;

/// The live blocks that one operation on one line made.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct LineUse {
    /// The line, where it is known.
    pub site: Option<Site>,
    /// The operation.
    pub operation: &'static str,
    /// What the blocks are used for.
    pub role: Role,
    /// The type and shape of the largest tensor among them, or its size where those are unknown.
    pub largest: String,
    /// The number of blocks.
    pub blocks: u64,
    /// Their bytes, padding included.
    pub bytes: u64,
}

pub(super) type LineKey = (Option<Site>, &'static str, Role);

impl LineUse {
    pub(super) fn key(&self) -> LineKey {
        (self.site.clone(), self.operation, self.role)
    }
}

/// Groups blocks, the most bytes first.
pub(super) fn by_line<'a>(blocks: impl Iterator<Item = &'a Block>) -> Vec<LineUse> {
    let mut groups = FxHashMap::<_, (&Block, u64, u64)>::default();
    for block in blocks {
        let key = (block.origin.site.as_ref(), block.origin.operation, block.origin.role);
        let (largest, count, bytes) = groups.entry(key).or_insert((block, 0, 0));
        if block.requested_size > largest.requested_size {
            *largest = block;
        }
        *count += 1;
        *bytes += block.size;
    }
    let mut lines: Vec<_> = (groups.into_iter())
        .map(|((site, operation, role), (largest, blocks, bytes))| LineUse {
            site: site.cloned(),
            operation,
            role,
            largest: largest.tensor(),
            blocks,
            bytes,
        })
        .collect();
    lines.sort_by_cached_key(|line| (Reverse(line.bytes), line.key()));
    lines
}

pub(crate) fn place(site: Option<&Site>) -> String {
    match site {
        // The end of a path tells files apart.
        Some(Site::Frame { path, line, .. }) if path.len() > MAX_PATH_BYTES => {
            let mut folders = path.match_indices(['/', '\\']).map(|found| &path[found.0..]);
            let end =
                folders.clone().find(|end| end.len() < MAX_PATH_BYTES).or(folders.next_back());
            format!(
                "{}:{line}",
                shortened(&end.map_or(path.to_string(), |end| format!("…{end}")), MAX_CODE_CHARS)
            )
        }
        Some(site) => site.to_string(),
        None => "an unknown line".to_owned(),
    }
}

/// A line's text, or the function that it is in.
pub(super) fn reminder(site: Option<&Site>) -> String {
    let text = match site {
        Some(Site::Frame { function, .. }) if function.is_empty() || &**function == "<module>" => {
            String::new()
        }
        Some(Site::Frame { path, function, .. }) if path.starts_with("cell ") => {
            function.to_string()
        }
        Some(Site::Frame { function, .. }) => format!("in {function}"),
        site => site.and_then(Site::code).unwrap_or_default().into(),
    };
    shortened(&text, MAX_CODE_CHARS)
}

/// A request in words, such as "`relu` in `Net.0` asked for a tensor of f32 [4], at cell 2, line 1".
pub(super) fn request_phrase(origin: &Origin) -> String {
    let module = origin.module.as_ref().map(|module| format!(" in `{module}`")).unwrap_or_default();
    let phase = match origin.phase {
        Phase::Forward => "",
        Phase::Backward => ", during backward",
        Phase::Optimizer => ", during the optimizer's step",
    };
    let (operation, tensor, at) = (origin.operation, origin.tensor(), place(origin.site.as_ref()));
    format!("`{operation}`{module} asked for a tensor of {tensor}{phase}, at {at}")
}

/// A user's text on one line of a table.
pub(super) fn shortened(text: &str, chars: usize) -> String {
    let text = text.replace(char::is_control, " ");
    match text.char_indices().nth(chars) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text,
    }
}

/// The largest groups, and one row for the rest. `amount` is the title of the column of bytes.
pub(super) fn table(amount: &str, lines: &[LineUse], rows: usize) -> Table {
    let mut table =
        Table::new(&[&format!(">{amount}"), ">tensors", "operation", "largest", "made at", "code"]);
    let (shown, rest) = lines.split_at(lines.len().min(rows));
    for line in shown {
        let (bytes, blocks) = (format_size(line.bytes), grouped(line.blocks));
        table.row([
            bytes,
            blocks,
            if line.role == Role::Workspace {
                line.role.to_string()
            } else {
                line.operation.to_owned()
            },
            line.largest.clone(),
            place(line.site.as_ref()),
            reminder(line.site.as_ref()),
        ]);
    }
    if !rest.is_empty() {
        let bytes = format_size(rest.iter().map(|line| line.bytes).sum());
        table.row([
            bytes,
            grouped(rest.iter().map(|line| line.blocks).sum()),
            "all others".to_owned(),
        ]);
    }
    table
}
