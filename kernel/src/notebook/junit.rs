//! The results as JUnit XML: a suite for each notebook, and a case for each cell.

use std::io::Result;
use std::time::Duration;

use quick_xml::events::{BytesDecl, BytesText, Event};
use quick_xml::{ElementWriter, Writer};

use super::case::{Case, CaseResult, Problem, Suite};

const INDENT: usize = 2;

type Xml = Writer<Vec<u8>>;

/// The whole file.
pub fn report(suites: &[Suite]) -> Result<Vec<u8>> {
    let mut xml = Writer::new_with_indent(Vec::new(), ' ', INDENT);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let totals = Totals::of(suites.iter().flat_map(|suite| &suite.cases));
    totals
        .element(&mut xml, "testsuites", "oomph")
        .write_inner_content(|xml| suites.iter().try_for_each(|suite| write_suite(xml, suite)))?;
    let mut bytes = xml.into_inner();
    bytes.push(b'\n');
    Ok(bytes)
}

#[derive(Default)]
struct Totals {
    tests: usize,
    failures: usize,
    errors: usize,
    skipped: usize,
    time: Duration,
}

impl Totals {
    fn of<'a>(cases: impl IntoIterator<Item = &'a Case>) -> Self {
        let mut totals = Self::default();
        for case in cases {
            totals.tests += 1;
            totals.time += case.duration;
            match case.result {
                CaseResult::Passed => {}
                CaseResult::Failed(_) => totals.failures += 1,
                CaseResult::Broken(_) => totals.errors += 1,
                CaseResult::Skipped { .. } => totals.skipped += 1,
            }
        }
        totals
    }

    fn element<'a>(
        &self,
        xml: &'a mut Xml,
        tag: &'a str,
        name: &str,
    ) -> ElementWriter<'a, Vec<u8>> {
        let attributes = [
            ("name", name),
            ("tests", &self.tests.to_string()),
            ("failures", &self.failures.to_string()),
            ("errors", &self.errors.to_string()),
            ("skipped", &self.skipped.to_string()),
            ("time", &seconds(self.time)),
        ];
        element(xml, tag, &attributes)
    }
}

fn write_suite(xml: &mut Xml, suite: &Suite) -> Result<()> {
    Totals::of(&suite.cases).element(xml, "testsuite", &suite.name).write_inner_content(|xml| {
        suite.cases.iter().try_for_each(|case| write_case(xml, &suite.name, case))
    })?;
    Ok(())
}

fn write_case(xml: &mut Xml, notebook: &str, case: &Case) -> Result<()> {
    let attributes = [
        ("name", case.name.as_str()),
        ("classname", notebook),
        ("file", notebook),
        ("time", &seconds(case.duration)),
    ];
    element(xml, "testcase", &attributes).write_inner_content(|xml| {
        match &case.result {
            CaseResult::Passed => {}
            CaseResult::Skipped { reason } => {
                element(xml, "skipped", &[("message", reason)]).write_empty()?;
            }
            CaseResult::Failed(problem) => write_problem(xml, "failure", problem)?,
            CaseResult::Broken(problem) => write_problem(xml, "error", problem)?,
        }
        if !case.output.is_empty() {
            write_text(element(xml, "system-out", &[]), &case.output)?;
        }
        Ok(())
    })?;
    Ok(())
}

fn write_problem(xml: &mut Xml, tag: &str, problem: &Problem) -> Result<()> {
    let attributes = [("type", problem.kind.name()), ("message", &problem.summary)];
    write_text(element(xml, tag, &attributes), &problem.details)
}

fn write_text(element: ElementWriter<'_, Vec<u8>>, text: &str) -> Result<()> {
    element.write_text_content(BytesText::new(&legal_in_xml(text)))?;
    Ok(())
}

fn element<'a>(
    xml: &'a mut Xml,
    tag: &'a str,
    attributes: &[(&str, &str)],
) -> ElementWriter<'a, Vec<u8>> {
    let mut element = xml.create_element(tag);
    for (key, value) in attributes {
        element = element.with_attribute((*key, legal_in_xml(value).as_str()));
    }
    element
}

fn seconds(time: Duration) -> String {
    format!("{:.3}", time.as_secs_f64())
}

/// Spells out the characters that XML cannot hold even as references.
fn legal_in_xml(text: &str) -> String {
    let mut legal = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\t' | '\n' | '\r' => legal.push(character),
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => legal.extend(character.escape_unicode()),
            _ => legal.push(character),
        }
    }
    legal
}
