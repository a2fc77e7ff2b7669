//! Autocast and accumulation, which both rewrite the statements of a training step.

use super::prescription::Writer;
use crate::analysis::trials::survey::{Backward, Library, Loss, Span, Trainer};
use crate::analysis::trials::{Change, HalfPrecision, ProgramChange};

/// What the user's own step is to get.
#[derive(Default)]
struct Step {
    /// The header of the block that computes the loss.
    autocast: Option<String>,
    /// The name of a new `GradScaler`.
    scaler: Option<String>,
    accumulated_batches: Option<usize>,
}

impl Writer<'_> {
    pub fn rewrite_step(&mut self, changes: &[Change]) {
        let survey = self.survey;
        let mut step = Step::default();
        for change in changes {
            match *change {
                Change::Autocast { half, .. } => match &survey.trainer {
                    Some(trainer) => self.set_precision(trainer, half),
                    None => self.plan_autocast(half, &mut step),
                },
                Change::OfProgram(ProgramChange::Accumulation { batches, .. }) => {
                    match survey.owner_of_loop() {
                        Some(trainer) => self.set_accumulation(trainer, batches),
                        None => step.accumulated_batches = Some(batches),
                    }
                }
                _ => {}
            }
        }

        if let Some(header) = step.autocast.as_ref().filter(|_| !survey.trains()) {
            survey.calls.iter().for_each(|statement| self.wrap_in_torch(statement, header));
        }
        for backward in survey.backward_passes.iter().flatten() {
            self.rewrite_backward(backward, &step);
        }
        if let Some(scaler) = &step.scaler {
            self.unscale_updates(scaler);
        }
        if let Some(batches) = step.accumulated_batches {
            self.delay_update(batches);
        }
    }

    fn set_precision(&mut self, trainer: &Trainer, half: HalfPrecision) {
        let (name, value) = match (trainer.library, half) {
            (Library::Transformers, HalfPrecision::F16) => ("fp16", "True"),
            (Library::Transformers, HalfPrecision::BF16) => ("bf16", "True"),
            (Library::Lightning, HalfPrecision::F16) => ("precision", r#""16-mixed""#),
            (Library::Lightning, HalfPrecision::BF16) => ("precision", r#""bf16-mixed""#),
            (Library::Accelerate, HalfPrecision::F16) => ("mixed_precision", r#""fp16""#),
            (Library::Accelerate, HalfPrecision::BF16) => ("mixed_precision", r#""bf16""#),
        };
        self.set_keyword(&trainer.made, name, value);
    }

    fn set_accumulation(&mut self, trainer: &Trainer, batches: usize) {
        let name = match trainer.library {
            Library::Lightning => "accumulate_grad_batches",
            Library::Transformers | Library::Accelerate => "gradient_accumulation_steps",
        };
        self.set_keyword(&trainer.made, name, batches * trainer.accumulated_batches);
    }

    fn plan_autocast(&mut self, half: HalfPrecision, step: &mut Step) {
        step.autocast = Some(format!(r#"with torch.autocast("cuda", torch.{}):"#, half.in_torch()));
        let statements = self.survey.backward_passes.iter().flatten().map(|pass| &pass.statement);
        if let Some(first) = statements.min_by_key(|statement| statement.start)
            && half == HalfPrecision::F16
        {
            let draft = self.at(first);
            let scaler = draft.unused_name(&["scaler", "grad_scaler"]);
            draft.define(first, &format!("{scaler} = torch.amp.GradScaler()"));
            step.scaler = Some(scaler);
        }
    }

    fn rewrite_backward(&mut self, backward: &Backward, step: &Step) {
        let survey = self.survey;
        let Backward { statement, loss, forward } = backward;
        let computed_there = loss.as_ref().filter(|loss| !loss.is_name);
        if let Some((header, loss)) = step.autocast.as_ref().zip(computed_there) {
            // Backward has to run outside the block, so the loss gets a statement of its own.
            let expression = &loss.expression;
            let before = Span { end: expression.start, ..statement.clone() };
            let after = Span { start: expression.end, ..statement.clone() };
            let draft = self.at(statement);
            let name = draft.unused_name(&["loss", "training_loss"]);
            let value = survey.text_of(expression);
            let value = if value.contains('\n') { format!("({value})") } else { value.into() };
            draft.replace_verbatim(statement.start..statement.end, format!("{name} = {value}"));
            let scaled = step.scaled(&name, &Loss { needs_parentheses: false, ..loss.clone() });
            let call = [survey.text_of(&before), &scaled, survey.text_of(&after)].concat();
            draft.add_after(statement, &call);
            let start = forward.as_ref().unwrap_or(statement).start;
            return self.wrap_in_torch(&Span { start, ..statement.clone() }, header);
        }
        if let Some((header, forward)) = step.autocast.as_ref().zip(forward.as_ref()) {
            self.wrap_in_torch(forward, header);
        }
        if let Some(loss @ Loss { expression, .. }) = loss {
            let old = survey.text_of(expression);
            let new = step.scaled(old, loss);
            if new != old {
                self.at(statement).replace_verbatim(expression.start..expression.end, new);
            }
        }
    }

    fn unscale_updates(&mut self, scaler: &str) {
        let survey = self.survey;
        for update in survey.updates.iter().flatten() {
            let optimizer = survey.text_of(&update.optimizer);
            let Span { start, end, .. } = update.statement;
            let draft = self.at(&update.statement);
            let mut code = format!("{scaler}.step({optimizer})");
            // The scale has to stay until each optimizer has taken it out of its gradients.
            if update.is_last {
                code += &format!("\n{scaler}.update()");
            }
            draft.replace(start..end, &code);
            if let Some(Span { start, .. }) = update.clipping {
                draft.replace(start..start, &format!("{scaler}.unscale_({optimizer})\n"));
            }
        }
    }

    fn delay_update(&mut self, batches: usize) {
        let survey = self.survey;
        let Some(accumulation) = &survey.accumulation else { return };
        let update = &accumulation.update;
        let draft = self.at(update);
        let counter = draft.unused_name(&["batch_numbers"]);
        draft.import(update, "itertools");
        draft.define(update, &format!("{counter} = itertools.count(1)"));
        draft.wrap(update, &format!("if next({counter}) % {batches} == 0:"));
        for stray in &accumulation.strays {
            let line_break = format!("\n{}", draft.indentation_at(stray));
            draft.remove(stray);
            draft.append_to(update, &survey.text_of(stray).replace(&line_break, "\n"));
        }
        self.prescription.batches_of_an_update = Some(batches);
    }
}

impl Step {
    /// What backward starts from, given the text of the loss.
    fn scaled(&self, text: &str, loss: &Loss) -> String {
        let share = self.accumulated_batches.map(|batches| match loss.needs_parentheses {
            true => format!("({text}) / {batches}"),
            false => format!("{text} / {batches}"),
        });
        match (&self.scaler, share) {
            (Some(scaler), share) => {
                format!("{scaler}.scale({})", share.as_deref().unwrap_or(text))
            }
            (None, Some(share)) if loss.is_receiver => format!("({share})"),
            (None, share) => share.unwrap_or_else(|| text.into()),
        }
    }
}
