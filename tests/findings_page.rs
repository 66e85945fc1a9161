//! Keeps the reference page of findings in step with the simulator's catalogue.

use doorbell_sim::Hazard;

#[test]
fn the_page_has_each_hazard_in_the_words_of_its_findings() {
    let mut entries = include_str!("../docs/findings.md").split("\n## `").skip(1);
    for &hazard in Hazard::ALL {
        let (what, hardware, fix) = (hazard.description(), hazard.on_hardware(), hazard.fix());
        let expected =
            format!("{hazard}`\n\n{what}\n\n- **On hardware:** {hardware}\n- **Fix:** {fix}\n");
        let entry = entries.next().unwrap_or_default();
        assert!(entry.starts_with(&expected), "docs/findings.md should have:\n## `{expected}");
        assert_eq!(hazard.name().to_uppercase().parse::<Hazard>().unwrap(), hazard);
    }
    assert_eq!(entries.next(), None);
}
