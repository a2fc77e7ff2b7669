//! What was alive, in words and tables.

use oomph_memory::Role;
use oomph_memory::units::format_size;

use crate::analysis::breakdown::{Breakdown, MODULE_ROWS};
use crate::render::document::{Document, Table};
use crate::render::text::shortened;
use crate::words::lines;

impl Breakdown {
    /// The largest part, such as `13.00 GiB of activations`.
    pub(crate) fn largest_part(&self) -> Option<String> {
        let (&role, &bytes) = self.roles.iter().max_by_key(|role| role.1)?;
        let line = self.lines.iter().find(|line| line.role == role)?;
        // "Other" says nothing, so the line has to.
        Some(if role == Role::Other || line.bytes > bytes / 2 {
            let what = if line.blocks > 1 { "tensors such as " } else { "" };
            let (size, place) = (format_size(line.bytes), lines::place(line.site.as_ref()));
            format!("{size} in {what}{}, from `{}` at {place}", line.largest, line.operation)
        } else {
            format!("{} of {role}", format_size(bytes))
        })
    }

    pub(crate) fn add_to(&self, document: Document, line_rows: usize) -> Document {
        let total = self.roles.values().sum::<u64>().max(1) as f64;
        let table = |title: &str, rows: Vec<(String, u64)>| {
            let mut table = Table::new(&[title, ">size", ">share"]);
            for (name, bytes) in rows.into_iter().filter(|row| row.1 > 0) {
                let share = bytes as f64 / total;
                let cells = [name, format_size(bytes), format!("{:.0}%", 100.0 * share)];
                table.row_with_bar(cells, share);
            }
            table
        };
        let roles = self.roles.iter().map(|(role, &bytes)| (role.to_string(), bytes));
        let modules =
            self.modules.iter().take(MODULE_ROWS).filter(|row| row.bytes as f64 >= total / 200.0);
        let modules = modules.map(|row| (shortened(&row.module, 48), row.bytes));
        document
            .side_by_side(table("role", roles.collect()), table("module", modules.collect()))
            .table(lines::table("size", &self.lines, line_rows))
    }
}
