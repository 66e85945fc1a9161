//! How findings print and fold, and the report files that hold them.

use doorbell_sim::internal::is_repeat;
use doorbell_sim::report::{Format, Report};
use doorbell_sim::{Finding, Frame, Hazard, Label, Severity};
use serde_json::Value;

const SAMPLE: &str = include_str!("formats/report.v1.json");
const HOSTILE: &str = "k<\"a\" & 'b'>]]></failure>\x1b[2J\0\r\n\u{202e}\u{ffff}[x](y){0}";

fn sample() -> Report {
    Report::from_json(SAMPLE).unwrap()
}

fn frame(file: &str, line: u32, column: u32) -> Frame {
    Frame::new(Some("main".into()), Some(file.into()), line, column)
}

#[test]
fn a_finding_shows_the_users_source_line_and_both_sides() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("launch.c");
    std::fs::write(&path, "claim();\r\n  ring[id] = packet;\r\n").unwrap();
    let path = path.to_str().unwrap();
    let mut finding = Finding::new(Hazard::RingOverrun, Severity::Error, "packet 64 came early");
    finding.labels = vec![
        Label::new(
            "written here",
            vec![frame("/usr/include/string.h", 7, 0), frame(path, 2, 3), frame("main.c", 5, 1)],
        ),
        Label::new("published here", vec![frame("gone.c", 9, 1)]),
    ];
    (finding.notes, finding.count) = (vec!["the read index is 0".into()], 3);
    let expected = "\
error[ring-overrun]: packet 64 came early
 --> launch.c:2:3
  |
2 |   ring[id] = packet;
  |   ^^^^ written here
  |
  = note: called from main at main.c:5:1
note: published here
 --> gone.c:9:1
  = note: the read index is 0
  = note: this happened 3 times
  = note: on hardware: packets are lost or run twice, and the program usually hangs
  = help: before writing packet N, wait until N is below the read index plus the queue's size";
    assert_eq!(finding.to_string().replace(path, "launch.c"), expected);
}

#[test]
fn any_line_and_column_can_be_printed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, b"\t\xc3\xa9\x1b[2J\xff x\n\n").unwrap();
    for (line, column) in (0..5).flat_map(|line| (0..24).map(move |column| (line, column))) {
        let mut finding = Finding::new(Hazard::Leak, Severity::Warning, "a signal leaked");
        let place = frame(file.path().to_str().unwrap(), line, column);
        finding.labels.push(Label::new("made here", vec![place]));
        let text = finding.to_string();
        assert!(text.starts_with("warning[leak]: ") && text.contains("made here"), "{text}");
        assert!(!text.contains('\x1b'));
    }
}

#[test]
fn repeats_differ_only_in_numbers() {
    let said = |message| Finding::new(Hazard::Unsupported, Severity::Error, message);
    assert!(is_repeat(&said("4 bytes at 0x7f00 (-8)"), &said("16 bytes at 0xabc (3)")));
    assert!(!is_repeat(&said("v_dot2_f32"), &said("v_dot4_f32")));
    assert!(!is_repeat(&said("a read"), &said("a write")));
    let mut placed = said("a read");
    placed.labels.push(Label::new("by lane 1", vec![frame("a.c", 1, 1)]));
    let mut again = placed.clone();
    again.labels[0].text = "by lane 2".into();
    assert!(is_repeat(&placed, &again));
    again.labels[0].frames[0].line = 2;
    assert!(!is_repeat(&placed, &again));
}

#[test]
fn a_version_1_report_opens_and_is_written_back_whole() {
    let report = sample();
    assert_eq!(
        report.findings.iter().map(Finding::is_error).collect::<Vec<_>>(),
        [true, false, false]
    );
    let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    assert_eq!(json(&report.render(Format::Json)), json(SAMPLE));
}

#[test]
fn what_is_no_report_of_a_known_version_is_refused() {
    let complaint = |text| Report::from_json(text).unwrap_err().message().to_owned();
    assert!(complaint(r#"{"findings": 1, "version": 2}"#).contains("version 2 is newer"));
    assert!(complaint("{}").contains("version"));
    assert!(complaint(&SAMPLE[..200]).contains("EOF"));
}

#[test]
fn merging_adds_counts_and_folds_findings() {
    let (mut report, mut child) = (sample(), sample());
    child.findings[1].hazard = Hazard::DoorbellBehind;
    child.instructions.exact.insert("s_nop".into());
    report.merge(child);
    assert_eq!(report.findings.iter().map(|it| it.count).collect::<Vec<_>>(), [6, 1, 2, 1]);
    assert_eq!((report.suppressed, report.copies, report.dispatches["blur"]), (4, 4, 2));
    assert_eq!(report.instructions.exact.len(), 3);
}

#[test]
fn junit_fails_on_errors_and_passes_on_warnings() {
    let text = sample().render(Format::Junit);
    let document = roxmltree::Document::parse(&text).unwrap();
    let cases = document.descendants().filter(|node| node.has_tag_name("testcase"));
    let verdicts: Vec<_> =
        cases.map(|it| it.first_element_child().unwrap().tag_name().name()).collect();
    assert_eq!(verdicts, ["failure", "failure", "system-out", "error"]);
    let totals = ["tests", "failures", "errors"].map(|it| document.root_element().attribute(it));
    assert_eq!(totals, [Some("4"), Some("2"), Some("1")]);
}

#[test]
fn sarif_points_at_the_users_line_and_the_other_side() {
    let log: Value = serde_json::from_str(&sample().render(Format::Sarif)).unwrap();
    let result = &log["runs"][0]["results"][0];
    assert_eq!((&result["ruleId"], &result["occurrenceCount"]), (&"lds-race".into(), &3.into()));
    let place = &result["locations"][0]["physicalLocation"];
    assert_eq!(place["artifactLocation"]["uri"], "my%20src/r%C3%A9duire.hip");
    assert_eq!(place["region"], serde_json::json!({ "startLine": 12, "startColumn": 9 }));
    let other = &result["relatedLocations"][1]["physicalLocation"];
    assert_eq!(other["region"], serde_json::json!({ "startLine": 10 }));
    assert_eq!(log["runs"][0]["tool"]["driver"]["rules"].as_array().unwrap().len(), 3);
}

#[test]
fn sarif_meets_the_requirements_of_github() {
    let mut report = Report::new();
    (report.command, report.exit_status) = (vec!["./build/my test".into()], Some(66));
    let places = [
        vec![],
        vec![Frame::new(Some("kernel".into()), None, 0, 0)],
        vec![frame("src/a.hip", 0, 7)],
        vec![frame("build/../src/./a.hip", 3, 0)],
        vec![frame("", 0, 0)],
    ];
    for (&hazard, frames) in Hazard::ALL.iter().zip(places.iter().cycle()) {
        let mut finding = Finding::new(hazard, Severity::Error, "wrong");
        finding.labels = vec![Label::new("here", frames.clone()); 101];
        report.add(finding);
    }
    let run = |report: &Report| {
        serde_json::from_str::<Value>(&report.render(Format::Sarif)).unwrap()["runs"][0].take()
    };
    let log = run(&report);
    let program = ("build/my%20test", 1);
    let wanted = [program, program, ("src/a.hip", 1), ("src/a.hip", 3), (".", 1)];
    for (result, (uri, line)) in log["results"].as_array().unwrap().iter().zip(wanted) {
        let place = serde_json::json!({
            "artifactLocation": { "uri": uri }, "region": { "startLine": line },
        });
        assert_eq!(result["locations"][0]["physicalLocation"], place);
        let related = result["relatedLocations"].as_array().unwrap();
        assert!(related.len() <= 100 && related.iter().all(|it| it["physicalLocation"] == place));
    }
    for rule in log["tool"]["driver"]["rules"].as_array().unwrap() {
        for part in ["shortDescription", "fullDescription", "help"] {
            assert!((1..=1000).contains(&rule[part]["text"].as_str().unwrap().len()), "{rule}");
        }
    }
    assert_eq!(log["invocations"][0]["executionSuccessful"], true);

    let warning = Finding::new(Hazard::LdsRace, Severity::Warning, "suspect");
    report.findings = vec![warning; 25_000];
    report.findings.push(Finding::new(Hazard::Leak, Severity::Error, "wrong"));
    report.exit_status = Some(125);
    let log = run(&report);
    assert_eq!(log["results"].as_array().unwrap().len(), 25_000);
    assert_eq!(log["results"][0]["ruleId"], "leak");
    assert_eq!(log["invocations"][0]["executionSuccessful"], false);
}

#[test]
fn hostile_names_stay_text_in_every_format() {
    let mut finding = Finding::new(Hazard::LdsRace, Severity::Error, HOSTILE);
    let place = Frame::new(Some(HOSTILE.into()), Some(HOSTILE.into()), 1, 1);
    finding.labels = vec![Label::new(HOSTILE, vec![place; 2]); 2];
    (finding.kernel, finding.notes) = (Some(HOSTILE.into()), vec![HOSTILE.into()]);
    assert!(!finding.to_string().contains(['\x1b', '\0', '\r', '\u{202e}']));

    let mut report = Report::new();
    (report.command, report.device) = (vec![HOSTILE.into()], Some(HOSTILE.into()));
    report.add(finding);
    assert_eq!(Report::from_json(&report.render(Format::Json)).unwrap(), report);

    let junit = report.render(Format::Junit);
    let document = roxmltree::Document::parse(&junit).unwrap();
    let failure = document.descendants().find(|node| node.has_tag_name("failure")).unwrap();
    assert_eq!(failure.attribute("message"), Some(&*doorbell_sim::internal::printable(HOSTILE)));

    let log: Value = serde_json::from_str(&report.render(Format::Sarif)).unwrap();
    let message = log["runs"][0]["results"][0]["message"]["text"].as_str().unwrap();
    assert!(message.ends_with("[x] (y){{0}}"), "{message}");
}

#[test]
fn the_files_name_picks_the_format() {
    let folder = tempfile::tempdir().unwrap();
    for (name, format) in [
        ("a.JSON", Format::Json),
        ("new folder/a.xml", Format::Junit),
        ("a.sarif", Format::Sarif),
        ("a.sarif.json", Format::Sarif),
    ] {
        let path = folder.path().join(name);
        sample().write(&path).unwrap();
        assert_eq!(std::fs::read_to_string(path).unwrap(), sample().render(format));
    }
    assert!(Format::of("a.txt").unwrap_err().message().contains(".json, .xml (JUnit) or .sarif"));
}
