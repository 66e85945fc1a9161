use std::fs;

use doorbell::code_object::CodeObject;
use serde_json::json;

use super::{DOORBELL, assert_has, json, output, refusal};

const BASIC: &[u8] = include_bytes!("../../kernels/basic.gfx90a.hsaco");

/// Runs `inspect` on a file that holds `bytes`.
fn on_file<T>(bytes: &[u8], run: fn(&[&str]) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    run(&["inspect", file.path().to_str().unwrap()])
}

#[test]
fn kernels_and_arguments_are_listed() {
    assert_has(
        &on_file(BASIC, output),
        &[
            "Kernel scale kernargs",
            "at 0 8 B buffer float* x at 8 4 B value float factor",
            "Unsupported opcodes: none",
            "gfx90a: run with --device gfx90a (or mi210, mi250x)",
        ],
    );
    let hidden = output(&["inspect", "--hidden", "kernels/basic.gfx90a.hsaco"]);
    assert_has(&hidden, &["hidden block_count_x"]);
}

#[test]
fn each_target_gets_its_devices() {
    let object = &json(&["inspect", "kernels/basic.gfx942.hsaco"])["code_objects"][0];
    assert_eq!(object["devices"], json!(["gfx942", "mi300x", "mi300a"]));
    assert_eq!(object["unsupported_opcodes"], json!([]));
    let other = output(&["inspect", "kernels/basic.gfx1100.hsaco"]);
    assert_has(&other, &["wave32", "gfx1100: run with --device gfx1100 (or rx7900xtx)"]);

    // The low byte of the ELF flags names the processor.
    let mut older = BASIC.to_vec();
    older[48] = 0x33;
    assert_has(&on_file(&older, output), &["not checked", "not simulated"]);

    // Bits 8 and 9 of the ELF flags: the code needs XNACK.
    let mut xnack = BASIC.to_vec();
    xnack[49] |= 3;
    assert_has(&on_file(&xnack, output), &["target = \"gfx90a:sramecc+:xnack+\""]);
}

#[test]
fn an_unsupported_opcode_is_found_in_its_kernel() {
    const IMAGE_GET_LOD: u64 = 0x0002_0000_f180_0f00;
    let object = CodeObject::parse(BASIC).unwrap();
    let code = object.segments().iter().find(|segment| segment.executable).unwrap();
    let start = object.kernel("scale").unwrap().entry_offset() - code.offset + code.file_offset;
    let mut bytes = BASIC.to_vec();
    bytes[start as usize..][..8].copy_from_slice(&IMAGE_GET_LOD.to_le_bytes());
    let found = &on_file(&bytes, json)["code_objects"][0]["unsupported_opcodes"];
    assert_eq!(found.as_array().unwrap().len(), 1, "{found}");
    assert_eq!((&found[0]["function"], &found[0]["count"]), (&json!("scale"), &json!(1)));
}

#[test]
fn a_hostile_kernel_name_stays_text() {
    let mut bytes = BASIC.to_vec();
    while let Some(start) = bytes.windows(8).position(|name| name == b"geometry") {
        bytes[start..][..8].copy_from_slice(b"\x1b[2J\n<\"x");
    }
    assert_has(&on_file(&bytes, output), &[r#"Kernel \u{1b}[2J\n<"x"#]);
    let kernels = &on_file(&bytes, json)["code_objects"][0]["kernels"];
    assert!(kernels.as_array().unwrap().iter().any(|kernel| kernel["name"] == "\x1b[2J\n<\"x"));
}

#[test]
fn what_holds_no_kernels_is_refused_with_the_cause() {
    assert_has(&on_file(&BASIC[..1000], refusal), &["truncated"]);
    assert_has(&on_file(b"#!/bin/sh\n", refusal), &["not a code object"]);
    assert_has(&refusal(&["inspect", "absent"]), &["absent: No such file"]);
    assert_has(&refusal(&["inspect", "."]), &["not a regular file"]);
    assert_has(&refusal(&["inspect", "/bin/sh"]), &["no compiled AMD GPU code"]);
}

#[test]
fn code_objects_are_found_inside_a_program() {
    // The self-test's kernels make doorbell itself such a program.
    assert_has(&output(&["inspect", DOORBELL]), &["gfx90a: run with", "gfx942: run with"]);
}

#[test]
fn a_large_library_is_summed_up_until_kernels_are_picked() {
    let (kernels, copies) = (CodeObject::parse(BASIC).unwrap().kernels().len(), 200);
    let library = tempfile::NamedTempFile::new().unwrap();
    fs::write(&library, [&b"!<arch>\n"[..], &BASIC.repeat(copies)].concat()).unwrap();
    let path = library.path().to_str().unwrap();
    let total = format!(
        "gfx90a: {} kernels in 200 code objects; unsupported opcodes: none",
        kernels * copies
    );
    assert_has(&output(&["inspect", path]), &[&total, "--kernel", "run with --device gfx90a"]);
    assert_eq!(output(&["inspect", path, "--kernel", "fill"]).matches("Kernel ").count(), copies);
}
