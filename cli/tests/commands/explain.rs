use doorbell_sim::Hazard;

use super::{assert_has, output, refusal};

#[test]
fn every_kind_has_its_entry_and_two_different_examples() {
    let list = output(&["explain"]);
    for hazard in Hazard::ALL {
        assert_has(&list, &[hazard.name()]);
        let text = output(&["explain", hazard.name()]);
        assert_has(&text, &[hazard.description(), hazard.on_hardware(), hazard.fix()]);
        let examples = text.split_once("Wrong:").and_then(|it| it.1.split_once("Right:"));
        let (wrong, right) = examples.unwrap_or_else(|| panic!("{hazard} has no example"));
        assert!(wrong.trim() != right.trim() && wrong.len().min(right.len()) > 20, "{text}");
    }
}

#[test]
fn a_kind_may_be_pasted_from_a_finding_and_a_misspelt_one_gets_the_nearest() {
    assert_eq!(output(&["explain", "error[LDS_race]:"]), output(&["explain", "lds-race"]));
    assert_has(&refusal(&["explain", "lds-rase"]), &["`lds-race`"]);
}
