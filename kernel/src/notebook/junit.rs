//! The results as JUnit XML: a suite for each notebook, and a case for each cell.

use std::io::Result;
use std::time::Duration;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::testing::{Case, Problem, Verdict};

/// A notebook's path, and its cases.
pub type Suite = (String, Vec<Case>);

type Xml = Writer<Vec<u8>>;

/// The whole file.
pub fn report(suites: &[Suite]) -> Result<Vec<u8>> {
    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let all_cases = Vec::from_iter(suites.iter().flat_map(|suite| &suite.1));
    element(&mut xml, "testsuites", &totals("oomph", &all_cases)).write_inner_content(|xml| {
        for (path, cases) in suites {
            element(xml, "testsuite", &totals(path, &Vec::from_iter(cases)))
                .write_inner_content(|xml| cases.iter().try_for_each(|it| case(xml, path, it)))?;
        }
        Ok(())
    })?;
    let mut bytes = xml.into_inner();
    bytes.push(b'\n');
    Ok(bytes)
}

fn totals(name: &str, cases: &[&Case]) -> [(&'static str, String); 6] {
    let count =
        |is_one: fn(&Verdict) -> bool| cases.iter().filter(|case| is_one(&case.verdict)).count();
    [
        ("name", name.to_owned()),
        ("tests", cases.len().to_string()),
        ("failures", count(|verdict| matches!(verdict, Verdict::Failed(_))).to_string()),
        ("errors", count(|verdict| matches!(verdict, Verdict::Broken(_))).to_string()),
        ("skipped", count(|verdict| matches!(verdict, Verdict::Skipped(_))).to_string()),
        ("time", seconds(cases.iter().map(|case| case.took).sum())),
    ]
}

fn case(xml: &mut Xml, path: &str, case: &Case) -> Result<()> {
    let attributes = [
        ("name", case.name.clone()),
        ("classname", path.to_owned()),
        ("file", path.to_owned()),
        ("time", seconds(case.took)),
    ];
    let contents = |xml: &mut Xml| {
        match &case.verdict {
            Verdict::Passed => {}
            Verdict::Skipped(why) => {
                element(xml, "skipped", &[("message", (*why).to_owned())]).write_empty()?;
            }
            Verdict::Failed(found) => problem(xml, "failure", found)?,
            Verdict::Broken(found) => problem(xml, "error", found)?,
        }
        if !case.shown.is_empty() {
            let shown = legal(&case.shown);
            element(xml, "system-out", &[]).write_text_content(BytesText::new(&shown))?;
        }
        Ok(())
    };
    element(xml, "testcase", &attributes).write_inner_content(contents).map(drop)
}

fn problem(xml: &mut Xml, tag: &str, problem: &Problem) -> Result<()> {
    let attributes = [("type", problem.kind.clone()), ("message", problem.summary.clone())];
    let details = legal(&problem.details);
    element(xml, tag, &attributes).write_text_content(BytesText::new(&details)).map(drop)
}

fn element<'a>(
    xml: &'a mut Xml,
    tag: &'a str,
    attributes: &[(&str, String)],
) -> quick_xml::ElementWriter<'a, Vec<u8>> {
    attributes.iter().fold(xml.create_element(tag), |element, (key, value)| {
        element.with_attribute((*key, legal(value).as_str()))
    })
}

fn seconds(time: Duration) -> String {
    format!("{:.3}", time.as_secs_f64())
}

/// Spells out the characters that XML cannot hold even as references.
fn legal(text: &str) -> String {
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
