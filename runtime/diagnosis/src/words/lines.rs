//! Lines of the user's code, in phrases and tables.

use oomph_memory::units::{format_size, grouped};
use oomph_memory::{Origin, Phase, Role, Site};

use crate::analysis::lines::LineUse;
use crate::render::document::Table;
use crate::render::text::shortened;

/// More rows than this would not fit a screen.
pub(crate) const MAX_ROWS: usize = 8;
const MAX_PATH_BYTES: usize = 36;
const MAX_CODE_CHARS: usize = 48;

/// A line's text, or the function that it is in.
pub(crate) fn reminder(site: Option<&Site>) -> String {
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
pub(crate) fn request_phrase(origin: &Origin) -> String {
    let module = origin.module.as_ref().map(|module| format!(" in `{module}`")).unwrap_or_default();
    let phase = during(origin.phase);
    let (operation, tensor, at) = (origin.operation, origin.tensor(), place(origin.site.as_ref()));
    format!("`{operation}`{module} asked for a tensor of {tensor}{phase}, at {at}")
}

/// The largest groups, and one row for the rest. `amount` is the title of the column of bytes.
pub(crate) fn table(amount: &str, lines: &[LineUse], rows: usize) -> Table {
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

/// The end of a clause that says in which part of a step something happened.
pub(crate) fn during(phase: Phase) -> &'static str {
    match phase {
        Phase::Backward => ", during backward",
        Phase::Optimizer => ", during the optimizer's step",
        _ => "",
    }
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
