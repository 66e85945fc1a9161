//! Tells which test a finding came from: by its call stacks, or by the command that ctest started.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};

use doorbell_sim::internal::source_lines;
use doorbell_sim::{Finding, Frame};
use serde::Deserialize;

/// Parts of the names that GoogleTest and Catch2 give the function that holds a test's body.
const BODIES: [&str; 4] = ["TestBody", "C_A_T_C_H_T_E_", "CATCH2_INTERNAL_TE", "CATCH_INTERNAL_TE"];
/// Rust's test harness calls each test from a function with this name.
const HARNESS: &str = "__rust_begin_short_backtrace";

#[derive(Deserialize)]
struct CtestList {
    tests: Vec<CtestTest>,
}

#[derive(Deserialize)]
struct CtestTest {
    name: String,
    #[serde(default)]
    command: Vec<String>,
}

pub(super) struct TestNames {
    /// The run's command.
    command: Vec<OsString>,
    ctest: OnceCell<Vec<CtestTest>>,
}

impl TestNames {
    pub(super) fn new(command: &[OsString]) -> Self {
        Self { command: command.to_vec(), ctest: OnceCell::new() }
    }

    /// `process` is the command line of the process that made the finding.
    pub(super) fn of(&self, finding: &Finding, process: &[String]) -> Option<String> {
        let mut stacks = finding.labels.iter().map(|label| &label.frames[..]);
        let by_frames = stacks.find_map(|frames| cpp_test(frames).or_else(|| rust_test(frames)));
        // One program may hold many tests, so its own name for one says more than ctest's.
        by_frames.or_else(|| self.ctest_test(process))
    }

    fn ctest_test(&self, process: &[String]) -> Option<String> {
        let tests = self.ctest.get_or_init(|| self.ask_ctest().unwrap_or_default());
        // An interpreter's name comes before a script's.
        let is_its =
            |test: &&CtestTest| !test.command.is_empty() && process.ends_with(&test.command);
        let names = Vec::from_iter(tests.iter().filter(is_its).map(|test| &*test.name));
        (!names.is_empty()).then(|| names.join(" or "))
    }

    fn ask_ctest(&self) -> Option<Vec<CtestTest>> {
        let (program, arguments) = self.command.split_first()?;
        Path::new(program).file_name().filter(|&name| name == "ctest")?;
        // Others of ctest's options would have it build, run a script or overwrite a log.
        let places = arguments.windows(2).filter(|pair| {
            ["--test-dir", "--preset", "-C", "--build-config"]
                .iter()
                .any(|option| pair[0] == *option)
        });
        let mut ctest = Command::new(program);
        ctest.args(places.flatten()).arg("--show-only=json-v1").stdin(Stdio::null());
        let list: CtestList = serde_json::from_slice(&ctest.output().ok()?.stdout).ok()?;
        Some(list.tests)
    }
}

fn cpp_test(frames: &[Frame]) -> Option<String> {
    let is_body = |frame: &&Frame| {
        let name = frame.function.as_deref().unwrap_or_default();
        // A template that is given a lambda of the test's has that name among its arguments.
        let is_outside_arguments =
            |before: &str| before.matches('<').count() == before.matches('>').count();
        BODIES.iter().any(|part| name.split_once(part).is_some_and(|it| is_outside_arguments(it.0)))
    };
    let body = frames.iter().find(is_body)?;
    let from_source = || {
        let lines = source_lines(body.file.as_ref()?)?;
        let above = (0..lines.len().min(body.line as usize)).rev();
        // The name may be on the line after the macro's.
        above.map(|at| lines[at..lines.len().min(at + 3)].concat()).find_map(|it| declared(&it))
    };
    let from_class = || {
        let (class, _) = body.function.as_ref()?.split_once("_Test")?;
        Some(class.rsplit("::").next()?.replacen('_', ".", 1))
    };
    from_source().or_else(from_class)
}

/// The name in `TEST_F(Suite, Name)`, `TEST_CASE("name")` and their kin, if the text starts with one.
fn declared(text: &str) -> Option<String> {
    const GOOGLE: [&str; 5] = ["TEST", "TEST_F", "TEST_P", "TYPED_TEST", "TYPED_TEST_P"];
    let (name, arguments) = text.split_once('(')?;
    let name = name.trim();
    if GOOGLE.contains(&name) {
        let (suite, test) = arguments.split_once(')')?.0.split_once(',')?;
        Some(format!("{}.{}", suite.trim(), test.trim()))
    } else if name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
        && (name.contains("TEST_CASE") || name.contains("SCENARIO"))
    {
        arguments.split('"').nth(1).map(Into::into)
    } else {
        None
    }
}

fn rust_test(frames: &[Frame]) -> Option<String> {
    let is_harness = |frame: &Frame| {
        let in_library = frame.file.as_ref().is_some_and(|it| it.contains("library/test/"));
        let name = frame.function.as_deref().unwrap_or_default();
        name.contains(HARNESS) && (in_library || name.starts_with("test::"))
    };
    let inside = &frames[..frames.iter().position(is_harness)?];
    let names = inside.iter().rev().filter_map(|frame| frame.function.as_deref());
    let mut names = names.filter(|name| !name.contains("call_once") && !name.starts_with('{'));
    let path = names.next()?.split("::{").next()?;
    // The harness leaves out the crate's name.
    Some(path.split_once("::").map_or(path, |(_, rest)| rest).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_declare_a_test_gives_its_name() {
        for (text, name) in [
            ("TEST(my_suite, adds_up) {", Some("my_suite.adds_up")),
            ("  TYPED_TEST (Sorts,   Keys)", Some("Sorts.Keys")),
            ("TEST_CASE(\"adds (twice)\", \"[gpu]\") {", Some("adds (twice)")),
            ("TEST_CASE_METHOD(Fixture, \"copies\")", Some("copies")),
            ("  EXPECT_EQ(a, b);", None),
            ("  SECTION(\"inner\") {", None),
        ] {
            assert_eq!(declared(text).as_deref(), name, "{text}");
        }
    }
}
