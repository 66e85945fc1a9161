//! Which findings a suppression file hides.

use doorbell_sim::{Finding, Frame, Hazard, Label, Severity, Suppressions};

const SAMPLE: &str = include_str!("formats/suppressions.v1.toml");

fn finding(hazard: Hazard, kernel: &str, function: &str, file: &str) -> Finding {
    let mut finding = Finding::new(hazard, Severity::Error, "it happened");
    finding.kernel = Some(kernel.into());
    let frame = Frame::new(Some(function.into()), Some(file.into()), 1, 1);
    finding.labels = vec![Label::new("first", vec![]), Label::new("second", vec![frame])];
    finding
}

#[test]
fn a_version_1_file_hides_what_meets_all_conditions_of_a_rule() {
    use Hazard::{GlobalRace, LdsRace, Leak};
    let suppressions = Suppressions::from_toml(SAMPLE).unwrap();
    for (hidden, hazard, kernel, function, file) in [
        (true, LdsRace, "stats::histogram(int*)", "f", "a.hip"),
        (true, LdsRace, "void stats::histogram<pair<int, int>>(void (*)(int))", "f", "a.hip"),
        (false, LdsRace, "stats::histogram2(int*)", "f", "a.hip"),
        (false, GlobalRace, "stats::histogram(int*)", "f", "a.hip"),
        (true, GlobalRace, "k", "f", "/src/third_party/fft/radix.hip"),
        (false, GlobalRace, "k", "f", "/src/not_third_party/radix.hip"),
        (false, GlobalRace, "k", "f", "third_party/radix.hip.h"),
        (true, Leak, "k", "Cache::fill2(int) const", "a.cpp"),
        (false, Leak, "k", "Cache::fill(int)", "a.cpp"),
    ] {
        let finding = finding(hazard, kernel, function, file);
        assert_eq!(suppressions.matches(&finding), hidden, "{finding:?}");
        assert!(!Suppressions::default().matches(&finding));
    }
    assert!(!suppressions.matches(&Finding::new(LdsRace, Severity::Error, "in no kernel")));
}

#[test]
fn the_way_a_file_was_saved_makes_no_difference() {
    let text = format!("\u{feff}{SAMPLE}").replace('\n', "\r\n").replace("lds-race", "LDS_Race");
    let text = text.replacen("[[suppress]]", "[[Suppress]]", 1).replace("reason", "Reason");
    let file = tempfile::NamedTempFile::new().unwrap();
    let bytes: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(&file, bytes).unwrap();
    assert_eq!(Suppressions::load(&file).unwrap(), Suppressions::from_toml(SAMPLE).unwrap());
}

#[test]
fn each_mistake_is_named_with_its_line() {
    for (body, expected) in [
        (
            "hazard = 'lds-rase'",
            "line 3: unknown hazard `lds-rase`; the nearest valid name is `lds-race`",
        ),
        ("kernal = 'k'", "line 3: unknown key `kernal`; the nearest valid name is `kernel`"),
        ("kernel = ''", "line 3: `kernel` is empty"),
        ("kernel = 'k'", "line 2: a suppression needs a `reason`"),
        (
            "reason = 'all'",
            "line 2: a suppression needs a `hazard`, `kernel`, `file` or `function`",
        ),
    ] {
        let error = Suppressions::from_toml(&format!("version = 1\n[[suppress]]\n{body}"));
        assert_eq!(error.unwrap_err().message(), expected);
    }
    assert!(Suppressions::from_toml("version = 2").unwrap_err().message().contains("is newer"));
}
