//! The commands about variables. The kernel answers evcxr's too, since evcxr sees no variable.

use oomph::cell::protocol::Command;
use oomph::report::{Document, Table};

use super::invocation::{Invocation, Outcome};
use crate::codegen::Fate;

pub fn delete(call: &mut Invocation<'_, '_>) -> Outcome {
    let names = call.variable_names()?;
    call.ask_runtime(Command::Delete(names.clone()))?;
    for name in &names {
        call.runner.variables.remove(name, Fate::DroppedBy(call.name));
    }
    Ok(())
}

pub fn list(call: &mut Invocation<'_, '_>) -> Outcome {
    let variables = &call.runner.variables;
    let document = if variables.is_empty() {
        Document::default().paragraph("There are no variables.")
    } else {
        let mut table = Table::new(&["variable", "type"]);
        for (name, type_name) in variables.types() {
            table.row([name.to_owned(), type_name.to_owned()]);
        }
        Document::default().table(table)
    };
    call.audience.show_document(&document);
    Ok(())
}

pub fn show_type(call: &mut Invocation<'_, '_>) -> Outcome {
    let names = call.variable_names()?;
    let types: Vec<_> =
        names.iter().filter_map(|name| call.runner.variables.type_of(name)).collect();
    call.audience.show_document(&Document::default().verbatim(types.join("\n")));
    Ok(())
}
