//! The decoder against `llvm-mc`, on every opcode number of every family.

use std::collections::BTreeMap;

use doorbell_isa::{Target, list, opcodes};

use crate::tools::run_tool;

/// Each family's fixed bits, its opcode field's position and width, and the numbers to try.
const FAMILIES: [(&str, u32, u32, u32, u32); 17] = [
    ("SOP2", 0x8000_0000, 23, 7, 96),
    ("SOPK", 0xB000_0000, 23, 5, 29),
    ("SOP1", 0xBE80_0000, 8, 8, 256),
    ("SOPC", 0xBF00_0000, 16, 7, 128),
    ("SOPP", 0xBF80_0000, 16, 7, 128),
    ("SMEM", 0xC000_0000, 18, 8, 256),
    ("VOP2", 0x0000_0000, 25, 6, 62),
    ("VOP1", 0x7E00_0000, 9, 8, 256),
    ("VOPC", 0x7C00_0000, 17, 8, 256),
    ("VOP3", 0xD000_0000, 16, 10, 896),
    ("VOP3P", 0xD380_0000, 16, 7, 128),
    ("DS", 0xD800_0000, 17, 8, 256),
    ("FLAT", 0xDC00_0000, 18, 7, 128),
    ("SCRATCH", 0xDC00_4000, 18, 7, 128),
    ("GLOBAL", 0xDC00_8000, 18, 7, 128),
    ("MUBUF", 0xE000_0000, 18, 7, 128),
    ("MTBUF", 0xE800_0000, 15, 4, 16),
];

/// An opcode's first word, and the bits of it that are left for operands.
pub(crate) fn first_word(family: &str, number: u32) -> (u32, u32) {
    let &(_, fixed, shift, width, _) = FAMILIES.iter().find(|entry| entry.0 == family).unwrap();
    let free = match family {
        "SOP1" | "VOP1" => ((1 << 23) - 1) & !(((1 << width) - 1) << shift),
        "FLAT" | "SCRATCH" | "GLOBAL" => 0x0203_3FFF,
        _ => (1 << shift) - 1,
    };
    (fixed | number << shift, free)
}

/// Operand fields to try. LLVM wants those that an opcode does not use to be zero.
fn operands(family: &str) -> Vec<[u32; 2]> {
    let sources = |a: u32, b: u32, c: u32| a | b << 9 | c << 18;
    match family {
        "SOP2" => vec![[0x4_0C08, 0], [0x0C08, 0]],
        "SOPK" => vec![[0x4_0001, 0], [1, 5]],
        "SOP1" => vec![[0x4_0008, 0], [8, 0], [0x4_0000, 0]],
        "SOPC" => vec![[0x0C08, 0]],
        "SOPP" => vec![[0, 0]],
        "SMEM" => vec![[0x2_0404, 0], [0x400, 0], [0, 0], [0x2_0004, 0]],
        "VOP2" => vec![[0x8_1908, 5]],
        "VOP1" => vec![[0x8_0108, 0], [0, 0]],
        "VOPC" => vec![[0x1908, 0]],
        "VOP3" => [
            (264, 268, 272),
            (264, 268, 0),
            (264, 12, 0),
            (8, 12, 0),
            (264, 0, 0),
            (264, 268, 8),
            (0, 0, 0),
        ]
        .map(|(a, b, c)| [if a == 0 { 0 } else { 4 }, sources(a, b, c)])
        .into(),
        "VOP3P" => [(264, 268, 320), (264, 268, 0), (264, 0, 0)]
            .map(|(a, b, c)| [0x4020, sources(a, b, c) | 3 << 27])
            .into(),
        "DS" => (0..32)
            .map(|used: u32| {
                [(used >> 4) << 16, (0..4).map(|n| (used >> n & 1) << (8 * n + 3)).sum()]
            })
            .collect(),
        "FLAT" => vec![[0, 0x0400_0802]],
        "SCRATCH" => vec![[0, 0x0404_0802]],
        "GLOBAL" => vec![[0, 0x047F_0802]],
        _ => vec![[0x1000, 0x0301_0802], [0, 0], [0x1_0000, 0]],
    }
}

/// The mnemonic and length that LLVM gives each probe that it accepts, by first word.
fn disassemble(target: Target, probes: &[[u32; 2]]) -> BTreeMap<u32, (String, u32)> {
    let line = |bytes: &[u8]| {
        format!("[{}]\n", bytes.iter().map(|byte| format!("{byte:#x} ")).collect::<String>())
    };
    let input: String = probes.iter().map(|probe| line(bytemuck::cast_slice(probe))).collect();
    let arguments = ["-arch=amdgcn", &format!("-mcpu={target}"), "-disassemble", "-show-encoding"];
    let listing =
        String::from_utf8(run_tool("llvm-mc-19", &arguments, input.as_bytes()).stdout).unwrap();
    let parse = |line: &str| {
        let (text, bytes) = line.split_once("; encoding: [")?;
        let bytes = bytes
            .trim_end_matches(']')
            .split(',')
            .map(|byte| u8::from_str_radix(&byte[2..], 16).unwrap());
        let bytes: Vec<u8> = bytes.collect();
        let name =
            text.split_whitespace().next()?.trim_end_matches("_e32").trim_end_matches("_e64");
        Some((u32::from_le_bytes(*bytes.first_chunk()?), (name.to_owned(), bytes.len() as u32)))
    };
    listing.lines().filter_map(parse).collect()
}

#[test]
#[ignore = "needs llvm-mc-19"]
fn the_decoder_agrees_with_llvm() {
    let mut disagreements = Vec::new();
    for target in Target::ALL {
        let mut confirmed = 0;
        for (family, _, shift, width, count) in FAMILIES {
            let with = |number, [low, high]: [u32; 2]| [first_word(family, number).0 | low, high];
            let probes: Vec<_> = (0..count)
                .flat_map(|n| operands(family).into_iter().map(move |fields| with(n, fields)))
                .collect();
            // A short instruction's spare word disassembles too, as a VOP2 one with no destination.
            let theirs: BTreeMap<_, _> = disassemble(target, &probes)
                .into_iter()
                .filter(|&(word, _)| word > 5)
                .map(|(word, found)| (word >> shift & ((1 << width) - 1), found))
                .collect();
            for number in 0..count {
                let probe = with(number, operands(family)[0]);
                let listed = list(target, bytemuck::cast_slice(&probe)).next().unwrap();
                let ours = listed.opcode.map(|opcode| (opcode.mnemonic.to_owned(), listed.size));
                if ours.as_ref() != theirs.get(&number) {
                    disagreements.push(format!(
                        "{target} {family} {number}: {ours:?}, not {:?}",
                        theirs.get(&number)
                    ));
                }
                confirmed +=
                    usize::from(listed.opcode.is_some_and(|opcode| opcode.family == family));
            }
        }
        assert_eq!(confirmed, opcodes(target).count());
    }
    assert!(disagreements.is_empty(), "{disagreements:#?}");
}

#[test]
fn the_documented_coverage_is_true() {
    let count = |target, family: Option<&str>| {
        let all =
            || opcodes(target).filter(|opcode| family.is_none_or(|name| name == opcode.family));
        format!("{} / {}", all().filter(|opcode| opcode.implemented).count(), all().count())
    };
    let mut table = String::from("| Family | gfx90a | gfx942 |\n|---|---|---|\n");
    for family in FAMILIES.map(|family| Some(family.0)).into_iter().chain([None]) {
        let [old, new] = Target::ALL.map(|target| count(target, family));
        table += &format!("| {} | {old} | {new} |\n", family.unwrap_or("All"));
    }
    let page = String::from_utf8(crate::gpu::file("../../docs/compatibility.md")).unwrap();
    assert!(page.contains(&table), "docs/compatibility.md should hold:\n{table}");
}
