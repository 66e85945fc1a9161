//! What clang's output says about itself.

use doorbell_code_object::{ArgumentKind, CodeObject, Error, Hidden, SymbolKind, Target, demangle};

fn object(path: &str) -> CodeObject {
    let path = format!("{}/{path}.hsaco", env!("CARGO_MANIFEST_DIR"));
    CodeObject::parse(&std::fs::read(path).unwrap()).unwrap()
}

fn kernels(name: &str) -> CodeObject {
    object(&format!("../tests/kernels/{name}"))
}

#[test]
fn every_target_and_version_is_read() {
    for (file, target, version, wavefront) in [
        ("basic.gfx90a.v4", "gfx90a", 4, 64),
        ("basic.gfx90a", "gfx90a", 5, 64),
        ("basic.gfx90a.v6", "gfx90a", 6, 64),
        ("basic.gfx942", "gfx942", 5, 64),
        ("basic.gfx1100", "gfx1100", 5, 32),
    ] {
        let object = kernels(file);
        assert_eq!(object.target().to_string(), target);
        assert_eq!(object.version(), version);
        assert_eq!(object.kernels().len(), 16);
        for kernel in object.kernels() {
            assert!(kernel.has_metadata, "{}", kernel.name);
            assert_eq!(kernel.wavefront_size, wavefront);
            let code = object.functions().iter().find(|f| f.name == kernel.name).unwrap();
            assert_eq!(kernel.entry_offset(), code.offset);
        }
    }
}

#[test]
fn explicit_arguments_have_their_layout_and_names() {
    let object = kernels("basic.gfx90a");
    let mixed = object.kernel("mixed").unwrap();
    let layout: Vec<_> = mixed.arguments.iter().map(|a| (a.offset, a.size)).collect();
    assert_eq!(layout, [(0, 8), (8, 1), (10, 2), (16, 8), (24, 4)]);
    assert_eq!((mixed.kernarg_size, mixed.kernarg_alignment), (28, 8));
    assert_eq!(mixed.arguments[0].kind, ArgumentKind::Buffer);
    assert_eq!(mixed.arguments[4].kind, ArgumentKind::Value);
    assert_eq!(mixed.arguments[4].name.as_deref(), Some("d"));
    assert_eq!(mixed.arguments[4].type_name.as_deref(), Some("float"));

    let tile = &object.kernel("reverse").unwrap().arguments[1];
    assert_eq!((&tile.kind, tile.pointee_alignment), (&ArgumentKind::DynamicShared, Some(4)));
    assert!(object.kernel("mixed.kd").is_none());
}

#[test]
fn hidden_arguments_sit_where_the_abi_puts_them() {
    let offset = |file, wanted| {
        let object = kernels(file);
        let mut arguments = object.kernel("hidden").unwrap().arguments.iter();
        assert!(arguments.clone().all(|a| a.kind != ArgumentKind::Hidden(Hidden::Unknown)));
        arguments.find(|a| a.kind == ArgumentKind::Hidden(wanted)).map(|a| a.offset - 16)
    };
    assert_eq!(offset("basic.gfx90a", Hidden::BlockCount(2)), Some(8));
    assert_eq!(offset("basic.gfx90a", Hidden::GroupSize(1)), Some(14));
    assert_eq!(offset("basic.gfx90a", Hidden::Remainder(0)), Some(18));
    assert_eq!(offset("basic.gfx90a", Hidden::GridDims), Some(64));
    assert_eq!(offset("basic.gfx90a.v4", Hidden::GlobalOffset(1)), Some(8));
    assert_eq!(offset("basic.gfx90a.v4", Hidden::GridDims), None);
}

#[test]
fn launch_requirements_are_read() {
    let bench = kernels("bench.gfx90a");
    let sgemm = bench.kernel("sgemm").unwrap();
    assert_eq!(sgemm.required_workgroup_size, Some([16, 16, 1]));
    assert_eq!((sgemm.max_workgroup_size, sgemm.group_segment_size), (256, 2048));
    assert!(sgemm.uniform_workgroups);

    let basic = kernels("basic.gfx90a");
    let stack = basic.kernel("stack").unwrap();
    assert!(stack.private_segment_size >= 256);
    assert!(!stack.uniform_workgroups && !stack.dynamic_stack);
}

#[test]
fn a_kernel_without_metadata_is_known_by_its_descriptor() {
    let mut bytes = kernels("basic.gfx90a").bytes().to_vec();
    let owner = bytes.windows(7).position(|w| w == b"AMDGPU\0").unwrap();
    bytes[owner] = b'X';
    let object = CodeObject::parse(&bytes).unwrap();
    let scale = object.kernel("scale").unwrap();
    assert!(!scale.has_metadata && scale.arguments.is_empty());
    assert_eq!(scale.kernarg_size, 16);
}

#[test]
fn a_processor_newer_than_the_table_is_named_by_the_metadata() {
    let mut bytes = kernels("basic.gfx1100").bytes().to_vec();
    bytes[48] = 0xf0;
    assert_eq!(CodeObject::parse(&bytes).unwrap().target().processor(), "gfx1100");
}

#[test]
fn linking_applies_relocations_and_zero_fills() {
    const BASE: u64 = 0x7000_0000_0000;
    let object = object("tests/fixtures/linked.gfx90a");
    let image = object.link(BASE, &|name| (name == "outside").then_some(0x1000)).unwrap();
    assert_eq!(image.len() as u64, object.image_size());

    let variable = |name| {
        let symbol = object.symbols().iter().find(|s| s.name == name).unwrap();
        assert_eq!(symbol.kind, SymbolKind::Variable);
        &image[symbol.offset as usize..][..symbol.size as usize]
    };
    let pointer = |i: usize| u64::from_le_bytes(variable("pointers").as_chunks().0[i]);
    assert_eq!(pointer(0), 0x1004);
    assert_eq!(image[(pointer(1) - BASE) as usize], 7);
    assert_eq!(variable("zeroes"), [0; 4 * 4096]);
    assert!(object.symbols().iter().all(|s| s.name != "hidden_cell"));

    assert_eq!(object.link(BASE, &|_| None), Err(Error::UndefinedSymbol("outside".into())));
}

#[test]
fn instructions_are_located_through_inlined_calls() {
    let object = kernels("basic.gfx90a");
    let fill = object.functions().iter().find(|f| f.name == "fill").unwrap();
    let source = include_str!("../../tests/kernels/basic.cl");
    let line = source.lines().position(|l| l.starts_with("KERNEL fill")).unwrap() as u32 + 1;

    let offsets = (fill.offset..fill.offset + fill.size).step_by(4);
    let frames = offsets.map(|o| object.locate(o)).find(|f| f.len() == 3).unwrap();
    let names: Vec<_> = frames.iter().map(|f| f.function.as_deref().unwrap()).collect();
    assert_eq!(names, ["group_size", "global_id", "fill"]);
    assert!(
        frames[2].to_string().starts_with(&format!("fill at basic.cl:{line}:")),
        "{}",
        frames[2]
    );
    assert_eq!(object.locate(u64::MAX), []);
}

#[test]
fn without_debug_information_the_function_is_still_named() {
    let object = object("tests/fixtures/linked.gfx90a");
    let frames = object.locate(object.kernels()[0].entry_offset() + 4);
    assert_eq!(frames.iter().map(ToString::to_string).collect::<Vec<_>>(), ["follow"]);
}

#[test]
fn code_runs_on_its_processor_or_family_when_features_agree() {
    for (code, agent, runs) in [
        ("gfx90a", "amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-", true),
        ("gfx90a:xnack-", "gfx90a:sramecc+:xnack-", true),
        ("gfx90a:xnack+", "gfx90a:sramecc+:xnack-", false),
        ("gfx90a:sramecc-", "gfx90a:sramecc+:xnack-", false),
        ("gfx942", "gfx90a:sramecc+:xnack-", false),
        ("gfx9-generic", "gfx90a:sramecc+:xnack-", false),
        ("gfx9-4-generic", "gfx942:sramecc+:xnack-", true),
        ("gfx11-generic", "gfx1151", true),
    ] {
        let code: Target = code.parse().unwrap();
        assert_eq!(code.runs_on(&agent.parse().unwrap()), runs, "{code} on {agent}");
    }
}

#[test]
fn target_names_are_checked_and_made_canonical() {
    let target: Target = "GFX90A:xnack-:sramecc+".parse().unwrap();
    assert_eq!(target.to_string(), "gfx90a:sramecc+:xnack-");
    for bad in ["", "gfx", "sm_80", "gfx90a:", "gfx90a:xnack", "gfx90a:xnack+:xnack-", "gfx9 0"] {
        assert_eq!(bad.parse::<Target>(), Err(Error::InvalidTarget(bad.into())));
    }
}

#[test]
fn only_mangled_names_are_demangled() {
    assert_eq!(demangle("_Z3addPfi.kd"), "add(float*, int)");
    assert_eq!(demangle("f"), "f");
    assert_eq!(demangle("_Z9short"), "_Z9short");
}
