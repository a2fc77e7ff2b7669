//! The lines of the remedies that leave the form of a training step as it is.

use oomph_memory::Site;

use super::prescription::{Writer, argument_named};
use crate::analysis::program::Repair;
use crate::analysis::trials::survey::{Handle, Library, Model, Span};
use crate::words::trials::python;

const NO_GRAD: &str = "with torch.no_grad():";
const CHECKPOINT: &str = "torch.utils.checkpoint.checkpoint";
const NOT_REENTRANT: &str = r#"{"use_reentrant": False}"#;
/// The arguments of PyTorch's Adam that choose its implementation. bitsandbytes knows none of them.
const IMPLEMENTATION_ARGUMENTS: [&str; 3] = ["fused", "foreach", "capturable"];

impl Writer<'_> {
    pub fn stop_idle_graphs(&mut self) {
        for statement in &self.survey.idle_calls {
            self.wrap_in_torch(statement, NO_GRAD);
        }
    }

    /// Moves statements under a header that names `torch`.
    pub fn wrap_in_torch(&mut self, statements: &Span, header: &str) {
        let draft = self.at(statements);
        draft.import(statements, "torch");
        draft.wrap(statements, header);
    }

    pub fn fuse_optimizers(&mut self) {
        let survey = self.survey;
        for optimizer in survey.optimizers.iter().filter(|each| each.can_be_leaner()) {
            let made = &optimizer.made;
            if let Some(trainer) = survey.chooser_of(optimizer)
                && made.class_name == "AdamW"
            {
                self.set_keyword(&trainer.made, "optim", r#""adamw_torch_fused""#);
            } else if optimizer.takes_fused {
                self.set_keyword(made, "fused", "True");
                if made.call.as_ref().is_some_and(|call| argument_named(call, "foreach").is_some())
                {
                    self.set_keyword(made, "foreach", "None");
                }
            } else {
                self.set_keyword(made, "foreach", "False");
            }
        }
    }

    pub fn use_eight_bits(&mut self) {
        let survey = self.survey;
        for adam in survey.optimizers.iter().filter(|each| each.has_eight_bit_twin()) {
            if let Some(trainer) = survey.chooser_of(adam) {
                self.set_keyword(&trainer.made, "optim", r#""adamw_bnb_8bit""#);
            } else if let Some(call) = &adam.made.call {
                let twin = format!("bitsandbytes.optim.{}8bit", adam.made.class_name);
                let draft = self.at(&call.whole);
                draft.import(&call.whole, "bitsandbytes");
                draft.replace(call.function.start..call.function.end, &twin);
                for name in IMPLEMENTATION_ARGUMENTS {
                    self.remove_keyword(call, name);
                }
            }
        }
    }

    pub fn place_checkpoints(&mut self) {
        let survey = self.survey;
        let Some(model) = &survey.model else { return };
        if let Some(trainer) = survey.trainer_of(Library::Transformers)
            && model.own_switch.is_some()
        {
            self.set_keyword(&trainer.made, "gradient_checkpointing", "True");
            if trainer.is_reentrant {
                self.set_keyword(&trainer.made, "gradient_checkpointing_kwargs", NOT_REENTRANT);
            }
        } else if let Some(handle) = &model.handle {
            let code = if let Some(switch) = &model.own_switch {
                format!("{}.{switch}({NOT_REENTRANT})", handle.expression)
            } else {
                self.checkpoints_around_blocks(model, handle)
            };
            let draft = self.at(&handle.statement);
            if handle.is_after {
                draft.add_after(&handle.statement, &code);
            } else {
                draft.add_before(&handle.statement, &code);
            }
        }
    }

    fn checkpoints_around_blocks(&mut self, model: &Model, handle: &Handle) -> String {
        let draft = self.at(&handle.statement);
        for module in ["torch.utils.checkpoint", "functools"] {
            draft.import(&handle.statement, module);
        }
        let names: Vec<String> = model.blocks.iter().map(|path| format!("model.{path}")).collect();
        let mut names: Vec<&str> = names.iter().map(String::as_str).collect();
        if model.every == 1 {
            let block = draft.unused_name(&["block", "repeated_block"]);
            // The lines may run in each epoch. With the class's method, checkpoints never nest.
            let forward = match model.has_patched_forward {
                true => format!("{block}.forward"),
                false => format!("type({block}).forward, {block}"),
            };
            let body = format!(
                "{block}.forward = functools.partial({CHECKPOINT}, {forward}, use_reentrant=False)"
            );
            return python::loop_over(&handle.expression, &block, &names, &body);
        }
        names.iter_mut().for_each(|name| *name = name.trim_end_matches(".*"));
        let function = draft.unused_name(&["in_runs"]);
        let stack = draft.unused_name(&["layers", "stack"]);
        let body = format!("{stack}.forward = functools.partial({function}, {stack})");
        let definition = python::in_runs(&function, CHECKPOINT, model.every);
        format!("{definition}\n{}", python::loop_over(&handle.expression, &stack, &names, &body))
    }

    pub fn release(&mut self, repairs: &[Repair]) {
        let survey = self.survey;
        for repair in repairs {
            if let Some(trainer) = survey.trainer.as_ref().filter(|_| survey.gathers_logits(repair))
            {
                self.set_keyword(&trainer.made, "eval_accumulation_steps", 1);
            } else if let Some((site, code)) = repair.site.as_ref().zip(repair.statement.as_ref()) {
                match &repair.replaces {
                    Some(old) => self.replace_statement(site, old, code),
                    None => self.cut_state(site, repair.holder.as_deref(), code),
                }
            }
        }
    }

    fn replace_statement(&mut self, site: &Site, old: &str, code: &str) {
        let Some(line) = self.line_at(site) else { return };
        if let Some(column) = self.survey.text_of(&line).find(old) {
            let start = line.start + column;
            self.at(&line).replace(start..start + old.len(), code);
        }
    }

    /// Adds the `code` that cuts the graph of a state which is stored at `site`.
    fn cut_state(&mut self, site: &Site, holder: Option<&str>, code: &str) {
        let Some(line) = self.line_at(site) else { return };
        let survey = self.survey;
        let file = &survey.files[&line.path];
        // The loss may need a state's graph, so it is cut only after backward.
        let mut passes = survey.backward_passes.iter().flatten().map(|pass| &pass.statement);

        if let Some(outside) = holder.and_then(|holder| seen_from_outside(code, holder))
            && let Some(last) = passes.clone().next_back()
        {
            let class = file.statements.iter().find(|each| each.end > line.start);
            let is_in_class = |pass: &&Span| class.is_some_and(|class| class.contains(pass));
            return match passes.rfind(is_in_class) {
                Some(own) => self.at(own).add_after(own, code),
                None => self.at(last).add_after(last, &outside),
            };
        }
        let later = passes.find(|pass| pass.path == line.path && pass.start >= line.start);
        let starts_here = |each: &&Span| (line.start..line.end).contains(&each.start);
        let statement = later.or(file.long_assignments.iter().find(starts_here)).unwrap_or(&line);
        self.at(statement).add_after(statement, code);
    }

    fn line_at(&mut self, site: &Site) -> Option<Span> {
        let Site::Frame { path, line, .. } = site else { return None };
        let (start, text) = self.file(path)?.line_numbered(*line as usize)?;
        Some(Span { path: path.to_string(), start, end: start + text.len() })
    }
}

/// An assignment to a field of `self`, in the terms of its holder, such as `main():model.state`.
fn seen_from_outside(assignment: &str, holder: &str) -> Option<String> {
    let (target, _) = assignment.split_once(" = ")?;
    let field = target.strip_prefix("self").filter(|field| field.starts_with('.'))?;
    let (owner, _) = holder.rsplit("():").next()?.rsplit_once(field)?;
    Some(assignment.replace(target, &format!("{owner}{field}")))
}
