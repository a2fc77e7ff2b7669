//! Which variable holds what, and what dropping it would free.

use oomph_memory::units::{MIB, counted, format_size};
use oomph_memory::{Block, DeviceState, Role};

use crate::analysis::holder::{Holder, Survey};
use crate::analysis::holdings::Holdings;
use crate::analysis::lines::{LineUse, by_line};
use crate::render::document::{Document, Table};
use crate::render::text::shortened;
use crate::words::holder::MAX_PATH_CHARS;
use crate::words::lines;
use crate::words::lines::MAX_ROWS;
use crate::words::report::Report;

/// The answer of `:who`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Who {
    /// The device's name.
    pub device: String,
    /// All that is allocated on it.
    pub allocated_bytes: u64,
    /// The variables that hold memory, the largest first.
    pub holders: Vec<Holder>,
    /// What no variable reaches, apart from cuBLAS's workspaces.
    pub unreached_bytes: u64,
    /// The lines that made it.
    pub unreached: Vec<LineUse>,
    /// What cuBLAS keeps for as long as the device exists.
    pub workspace_bytes: u64,
    /// The parts of variables that cannot be seen into, each with its type.
    pub opaque: Vec<String>,
    #[serde(skip)]
    in_detail: Option<Vec<String>>,
}

impl Who {
    /// Follows each variable to its memory.
    pub fn new(holdings: &Holdings, state: &DeviceState) -> Self {
        let Survey { holders, opaque, reached } = Survey::new(holdings, u64::MAX);
        let unreached = state.live_blocks().filter(|block| !reached.contains(&block.serial));
        let (workspaces, unreached): (Vec<&Block>, _) =
            unreached.partition(|block| block.origin.role == Role::Workspace);
        Self {
            device: state.device.clone(),
            allocated_bytes: state.stats.allocated_bytes.all.current,
            holders,
            unreached_bytes: unreached.iter().map(|block| block.size).sum(),
            unreached: by_line(unreached.into_iter()),
            workspace_bytes: workspaces.iter().map(|block| block.size).sum(),
            opaque,
            in_detail: None,
        }
    }

    /// The same report for only these variables, with their parts.
    pub fn only(mut self, variables: &[String]) -> Self {
        self.holders.retain(|holder| variables.contains(&holder.variable));
        let variable = |part: &str| part.split(['.', '[', ':']).next().map(String::from);
        self.opaque.retain(|part| variable(part).is_some_and(|name| variables.contains(&name)));
        Self { in_detail: Some(variables.to_vec()), ..self }
    }

    /// What a variable holds, if it holds any memory.
    pub fn holder(&self, variable: &str) -> Option<&Holder> {
        self.holders.iter().find(|holder| holder.variable == variable)
    }

    fn holders_table(&self) -> Table {
        let with_host = self.holders.iter().any(|holder| holder.host_bytes >= MIB);
        crate::words::holder::table(&Vec::from_iter(&self.holders), with_host)
    }

    /// The first few parts that cannot be seen into.
    fn hidden(&self) -> Option<String> {
        let some =
            self.opaque.iter().take(3).map(|part| format!("`{}`", shortened(part, MAX_PATH_CHARS)));
        some.reduce(|all, next| format!("{all}, {next}"))
    }

    fn detail(&self, variables: &[String]) -> Document {
        let Some(first) = self.holders.first() else {
            let names = variables.join("`, `");
            return Document::new(format!("No memory to speak of can be seen in `{names}`."));
        };
        let mut parts = Table::new(&["part", ">holds", ">on the host", "as"]);
        let all = Vec::from_iter(self.holders.iter().flat_map(|holder| &holder.parts));
        for part in all.iter().take(2 * MAX_ROWS) {
            let [bytes, host] = [part.bytes, part.host_bytes].map(format_size);
            parts.row([
                shortened(&part.path, MAX_PATH_CHARS),
                bytes,
                host,
                part.kind.noun().into(),
            ]);
        }
        if all.len() > 2 * MAX_ROWS {
            parts.row([counted((all.len() - 2 * MAX_ROWS) as u64, "smaller part")]);
        }
        let [holds, frees] = [first.bytes, first.freed_if_dropped].map(format_size);
        let name = &first.variable;
        Document::new(format!("`{name}` holds {holds}, and dropping it frees {frees}."))
            .table(self.holders_table())
            .table(parts)
    }
}

impl Report for Who {
    fn document(&self) -> Document {
        if let Some(variables) = &self.in_detail {
            let hidden = self
                .hidden()
                .map(|hidden| format!("It cannot see into {hidden}, which may hold more."));
            return hidden.into_iter().fold(self.detail(variables), Document::paragraph);
        }
        let [allocated, unreached, workspace] =
            [self.allocated_bytes, self.unreached_bytes, self.workspace_bytes].map(format_size);
        let size = |holder: &Holder| holder.weight.max(holder.host_freed_if_dropped);
        let largest = self.holders.first().map_or(0, size);
        // Nobody wants to be told to drop the model, while something else is nearly as large.
        let spare = self.holders.iter().find(|it| !it.is_needed && size(it) > largest / 5);
        let first = spare.or(self.holders.first());
        let first = first.filter(|first| size(first) >= self.unreached_bytes.max(1));
        let finding = match first {
            Some(first) if std::ptr::eq(first, &self.holders[0]) => first.sentence("the most"),
            Some(first) => first.sentence("the most after weights, gradients and optimizer state"),
            None if self.unreached_bytes > 0 => format!("No variable reaches {unreached} of it."),
            None if self.workspace_bytes > 0 => {
                "All of it is cuBLAS's workspace, which is made once and is no leak.".into()
            }
            None => "No variable holds memory there.".into(),
        };
        let mut document =
            Document::new(format!("{allocated} is allocated on {}. {finding}", self.device))
                .table(self.holders_table());
        if self.workspace_bytes > 0 && self.workspace_bytes < self.allocated_bytes {
            document = document.paragraph(format!("{workspace} is cuBLAS's workspace."));
        }
        if self.unreached_bytes > 0 {
            let suspects = self.hidden().map_or(
                "a static, another thread, a cycle of `Rc`s or `mem::forget`".to_owned(),
                |hidden| format!("{hidden}, which cannot be seen into"),
            );
            document = document
                .paragraph(format!("No variable reaches {unreached}. Look at {suspects}."))
                .table(lines::table("size", &self.unreached, MAX_ROWS / 2));
        }
        first.iter().fold(document, |document, first| document.paragraph(first.remedy()))
    }
}
