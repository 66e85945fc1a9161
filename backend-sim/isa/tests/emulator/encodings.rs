//! The decoder against `llvm-mc`, on every opcode number of every encoding.

use std::collections::{BTreeMap, BTreeSet};

use doorbell_isa::{Target, list, opcodes, vector_operands};

use crate::builds::{PROCESSORS, generation, target};
use crate::tools::run_tool;

/// Where an encoding keeps its opcode.
#[derive(Clone, Copy)]
pub(crate) struct Encoding {
    pub name: &'static str,
    /// The bits of the first word that tell it from the other encodings, and their value.
    mask: u32,
    fixed: u32,
    shift: u32,
    /// The numbers that belong to it.
    count: u32,
}

pub(crate) fn encodings(generation: u32) -> Vec<Encoding> {
    const SIX: u32 = 0xFC00_0000;
    const NINE: u32 = 0xFF80_0000;
    let mut all = vec![
        ("SOP2", 0xC000_0000, 0x8000_0000, 23, 96),
        ("SOPK", 0xF000_0000, 0xB000_0000, 23, 29),
        ("SOP1", NINE, 0xBE80_0000, 8, 256),
        ("SOPC", NINE, 0xBF00_0000, 16, 128),
        ("SOPP", NINE, 0xBF80_0000, 16, 128),
        ("VOP2", 0x8000_0000, 0, 25, 62),
        ("VOP1", 0xFE00_0000, 0x7E00_0000, 9, 256),
        ("VOPC", 0xFE00_0000, 0x7C00_0000, 17, 256),
    ];
    all.extend(match generation {
        9 => [
            ("VOP3", SIX, 0xD000_0000, 16, 896),
            ("VOP3P", NINE, 0xD380_0000, 16, 128),
            ("DS", SIX, 0xD800_0000, 17, 256),
        ],
        _ => [
            ("VOP3", SIX, 0xD400_0000, 16, 1024),
            ("VOP3P", NINE, 0xCC00_0000, 16, 128),
            ("DS", SIX, 0xD800_0000, 18, 256),
        ],
    });
    all.extend(match generation {
        9 => [
            ("SMEM", SIX, 0xC000_0000, 18, 256),
            ("MUBUF", SIX, 0xE000_0000, 18, 128),
            ("MTBUF", SIX, 0xE800_0000, 15, 16),
        ],
        10 | 11 => [
            ("SMEM", SIX, 0xF400_0000, 18, 256),
            ("MUBUF", SIX, 0xE000_0000, 18, 256),
            ("MTBUF", SIX, 0xE800_0000, 26 - generation, 16),
        ],
        _ => [
            ("SMEM", SIX, 0xF400_0000, 13, 64),
            ("MUBUF", SIX | 1 << 21, 0xC400_0000, 14, 128),
            ("MTBUF", SIX | 15 << 18, 0xC420_0000, 14, 16),
        ],
    });
    all.extend((0..).zip(["FLAT", "SCRATCH", "GLOBAL"]).map(|(segment, name)| match generation {
        9 | 10 => (name, SIX | 3 << 14, 0xDC00_0000 | segment << 14, 18, 128),
        11 => (name, SIX | 3 << 16, 0xDC00_0000 | segment << 16, 18, 128),
        _ => (name, SIX | 3 << 24, 0xEC00_0000 | segment << 24, 14, 256),
    }));
    // The second half, whose numbers include those of the first.
    all.extend((generation >= 11).then_some(("VOPD", SIX, 0xC800_0000, 17, 32)));
    let encoding = |(name, mask, fixed, shift, count)| Encoding { name, mask, fixed, shift, count };
    all.into_iter().map(encoding).collect()
}

impl Encoding {
    /// Only some image opcodes are known, so these are not among [`encodings`].
    pub(crate) fn of_image(generation: u32, mnemonic: &str) -> Self {
        let has_sampler = mnemonic.contains("sample") || mnemonic.contains("gather");
        let (mask, fixed, shift, count) = match generation {
            9 | 10 => (0xFC00_0001, 0xF000_0000, 18, 128),
            11 => (0xFC00_0000, 0xF000_0000, 18, 256),
            _ => (0xFC00_0000, if has_sampler { 0xE400_0000 } else { 0xD000_0000 }, 14, 256),
        };
        Self { name: "MIMG", mask, fixed, shift, count }
    }

    /// An instruction with this opcode, and with those bits of `operands` that are left.
    pub(crate) fn with(self, number: u32, operands: u128) -> u128 {
        // gfx10 keeps the top bit of a typed buffer opcode in the second word.
        let spread = |number: u32| match (self.name, self.shift) {
            ("MTBUF", 16) => u128::from(number & 7) << 16 | u128::from(number >> 3) << 53,
            _ => u128::from(number) << self.shift,
        };
        let taken = u128::from(self.mask) | spread(self.count.next_power_of_two() - 1);
        u128::from(self.fixed) | spread(number) | operands & !taken
    }

    /// Operand fields to try. LLVM wants those that an opcode does not use to be zero.
    fn probes(self, generation: u32) -> Vec<[u32; 3]> {
        let sources = |(a, b, c): (u32, u32, u32)| a | b << 9 | c << 18;
        let (null, dpp) = (if generation == 10 { 0x7D } else { 0x7C }, 0xFF00_E408);
        match (self.name, generation) {
            ("SOP2", _) => vec![[0x4_0C08, 5, 0], [0x0C08, 5, 0], [0x4_FF08, 999, 0]],
            ("SOPK", _) => vec![[0x4_0001, 5, 0], [1, 5, 0]],
            ("SOP1", _) => {
                vec![[0x4_0008, 0, 0], [8, 0, 0], [0x4_0000, 0, 0], [0x7D, 0, 0], [0x4_007D, 0, 0]]
            }
            ("SOPC", _) => vec![[0x0C08, 0, 0], [0x0CFF, 999, 0]],
            ("SOPP", _) => vec![[0; 3]],
            ("SMEM", 9) => vec![[0x2_0404, 0, 0], [0x400, 0, 0], [0; 3], [0x2_0004, 0, 0]],
            ("SMEM", _) => vec![[0x404, null << 25, 0], [0x400, 0, 0], [0; 3], [4, null << 25, 0]],
            ("VOP2", _) => vec![[0x8_1908, 5, 0], [0x8_18FF, 999, 0], [0x8_18FA, dpp, 0]],
            ("VOP1", _) => vec![[0x8_0108, 0, 0], [0; 3], [0x8_00FA, dpp, 0]],
            ("VOPC", _) => vec![[0x1908, 0, 0], [0x18FF, 999, 0]],
            ("VOP3", _) => {
                let mut all = vec![
                    (264, 268, 272),
                    (264, 268, 0),
                    (264, 12, 0),
                    (8, 12, 0),
                    (8, 0, 0),
                    (264, 0, 0),
                    (264, 268, 8),
                    (264, 12, 8),
                ];
                all.extend((generation > 9).then_some((255, 268, 0)));
                all.extend((generation > 10).then_some((250, 268, 0)));
                // From gfx10 on, `v_cmpx` names EXEC.
                let others = [[0x7E, sources(all[1]), 0], [0; 3]];
                all.into_iter().map(|fields| [4, sources(fields), dpp]).chain(others).collect()
            }
            ("VOP3P", _) => [(264, 272, 320), (264, 272, 0), (264, 0, 0)]
                .into_iter()
                .flat_map(|fields| [0x4020, 0x20].map(|low| [low, sources(fields) | 3 << 27, 0]))
                .collect(),
            // The first half is `v_dual_mov_b32`, and so is a second half with no second source.
            ("VOPD", _) => {
                vec![[8 << 22 | 0x108, 0x0404_0709, 5], [8 << 22 | 0x108, 0x0404_0109, 5]]
            }
            ("DS", _) => (0..32)
                .map(|used: u32| {
                    let global_share = (used >> 4) << (self.shift - 1);
                    [global_share, (0..4).map(|n| (used >> n & 1) << (8 * n + 3)).sum(), 0]
                })
                .collect(),
            ("FLAT" | "SCRATCH" | "GLOBAL", 12) => [null, 4]
                .into_iter()
                .flat_map(|base| [[base, 0x0400_0004, 2], [base, 0x0410_0004, 2], [base, 0, 0]])
                .collect(),
            ("FLAT" | "SCRATCH" | "GLOBAL", _) => {
                let returns = if generation == 11 { 1 << 14 } else { 1 << 16 };
                let each_policy =
                    |base: u32| [0, returns].map(|low| [low, 0x0400_0802 | base << 16, 0]);
                [0, 4, 0x7F, null].into_iter().flat_map(each_policy).collect()
            }
            (_, 12) => vec![[3, 0x4080_0808, 2], [3, 0x4090_0808, 2]],
            _ => vec![[0x1000, 0x0301_0802, 0], [0; 3], [0x1_0000, 0, 0], [0x4000, 0x0301_0802, 0]],
        }
    }
}

/// An instruction as LLVM shows it.
struct Shown {
    /// Of a dual instruction, this is the second.
    mnemonic: String,
    size: u32,
    /// None, if the probe has an operand that the opcode cannot take.
    vector_operands: Option<BTreeSet<String>>,
}

/// Each probe that LLVM accepts, by position.
fn disassemble(processor: &str, probes: &[u128]) -> BTreeMap<usize, Shown> {
    let block = |bytes: &[u8]| {
        format!("[{}]\n", bytes.iter().map(|byte| format!("{byte:#x} ")).collect::<String>())
    };
    // `s_movk_i32 s99, POSITION` goes before each probe, whose spare words may disassemble too.
    let marked = |(position, probe): (u32, &u128)| {
        block(&(0xB063_0000 | position).to_le_bytes()) + &block(&probe.to_le_bytes()[..12])
    };
    let input: String = (0..).zip(probes).map(marked).collect();
    // Its warnings of the probes that it refuses take most of its time if they are read.
    let command = format!(
        "llvm-mc-22 -triple=amdgcn -mcpu={processor} {} -disassemble -show-encoding 2>&-",
        if generation(processor) > 10 { "-mattr=+real-true16" } else { "" }
    );
    let listing = run_tool("sh", &["-c", &command], input.as_bytes()).stdout;
    let (mut found, mut markers, mut awaited) = (BTreeMap::new(), 0, None);
    for line in String::from_utf8(listing).unwrap().lines() {
        let Some((text, bytes)) = line.split_once("; encoding: [") else { continue };
        if text.trim_start().starts_with("s_movk_i32 s99,") {
            (awaited, markers) = (Some(markers), markers + 1);
        } else if let Some(position) = awaited.take() {
            let name = text.rsplit("::").next().unwrap().split_whitespace().next().unwrap();
            let name =
                ["_dpp", "_e32", "_e64"].iter().fold(name, |name, s| name.trim_end_matches(s));
            let is_vector = |word: &&str| {
                let number = word.strip_prefix(['v', 'a']).unwrap_or_default();
                number.starts_with(|c: char| c == '[' || c.is_ascii_digit())
            };
            let words = text.split([' ', ',', '|', '-', '(', ')']);
            let vector_operands = (!text.contains("/*") && !text.contains("invalid"))
                .then(|| words.filter(is_vector).map(str::to_owned).collect());
            let size = bytes.split(',').count() as u32;
            found.insert(position, Shown { mnemonic: name.into(), size, vector_operands });
        }
    }
    assert_eq!(markers, probes.len(), "llvm-mc stopped early");
    found
}

/// Each register that these operands cover, with the half if they name one.
fn registers(operands: &BTreeSet<String>, halves: bool) -> BTreeSet<String> {
    let each = |operand: &String| {
        let (kind, rest) = operand.split_at(1);
        let numbers: Vec<u32> = rest.split(['[', ':', ']', '.']).flat_map(str::parse).collect();
        let half = rest.find('.').filter(|_| halves).map_or("", |at| &rest[at..]);
        Vec::from_iter(
            (numbers[0]..=numbers[numbers.len() - 1]).map(|n| format!("{kind}{n}{half}")),
        )
    };
    operands.iter().flat_map(each).collect()
}

/// How our reading of `code` differs from LLVM's, if it does.
fn difference(target: Target, code: &[u8], theirs: Option<&Shown>) -> Option<String> {
    let listed = list(target, code).next().unwrap();
    let ours = listed.second.or(listed.opcode).map(|opcode| (opcode.mnemonic, listed.size));
    // LLVM counts no literal in a field that cannot take one.
    let size = |shown: &Shown| {
        if shown.vector_operands.is_some() && !shown.mnemonic.starts_with("v_interp") {
            shown.size
        } else {
            listed.size
        }
    };
    let expected = theirs.map(|shown| (shown.mnemonic.as_str(), size(shown)));
    if ours != expected {
        // LLVM 19 has these, so code that it assembled may too.
        let is_older =
            target.name() == "gfx942" && ours.is_some_and(|it| it.0.starts_with("buffer_wbinvl1"));
        return (!is_older).then(|| format!("{ours:?}, not {expected:?}"));
    }
    let (theirs, operands) = (theirs?, vector_operands(target, code)?);
    let (name, expected) = (&theirs.mnemonic, theirs.vector_operands.as_ref()?);
    // These use other registers than they name, or only one of a pair.
    if ["v_movrel", "v_swap_b16", "v_pk_fma_f32", "v_pk_mov"].iter().any(|it| name.starts_with(it))
    {
        return None;
    }
    let halves = expected.iter().any(|operand| operand.contains('.'));
    (registers(&operands, halves) != registers(expected, halves))
        .then(|| format!("{name} uses {operands:?}, not {expected:?}"))
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn the_decoder_agrees_with_llvm() {
    let mut disagreements = Vec::new();
    for processor in PROCESSORS {
        let (target, generation, mut confirmed) = (target(processor), generation(processor), 0);
        for encoding in encodings(generation) {
            let fields = encoding.probes(generation);
            let pack = |&[a, b, c]: &[u32; 3]| bytemuck::cast([a, b, c, 0]);
            let probes: Vec<u128> = (0..encoding.count)
                .flat_map(|number| fields.iter().map(move |it| encoding.with(number, pack(it))))
                .collect();
            let theirs = disassemble(processor, &probes);
            for (number, first) in (0..probes.len()).step_by(fields.len()).enumerate() {
                let mut accepted: Vec<_> =
                    theirs.range(first..first + fields.len()).map(|it| *it.0).collect();
                if accepted.is_empty() {
                    accepted.push(first);
                }
                let listed = list(target, &probes[accepted[0]].to_le_bytes()).next().unwrap();
                confirmed +=
                    usize::from(listed.opcode.is_some_and(|it| it.family == encoding.name));
                let differs =
                    |at: usize| difference(target, &probes[at].to_le_bytes(), theirs.get(&at));
                if let Some(difference) = accepted.into_iter().find_map(differs) {
                    disagreements
                        .push(format!("{processor} {} {number}: {difference}", encoding.name));
                }
            }
        }
        if confirmed != opcodes(target).filter(|it| it.family != "MIMG").count() {
            disagreements.push(format!("{processor}: only {confirmed} opcodes were reached"));
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

/// Only the image instructions that compute kernels use are known, so LLVM assembles each of those.
#[test]
#[ignore = "needs llvm-mc-22"]
fn image_instructions_decode_as_llvm_encodes_them() {
    for processor in PROCESSORS {
        let (target, generation) = (target(processor), generation(processor));
        let names = opcodes(target).filter(|it| it.family == "MIMG").map(|it| it.mnemonic);
        let names = Vec::from_iter(names);
        assert_eq!(names.is_empty(), !target.has_images());
        for name in names {
            let (count, coordinates) = match name {
                "image_get_resinfo" => (1, 0..0),
                "image_sample_d" => (6, 4..6),
                "image_sample_d_g16" => (4, 2..4),
                _ => (2 + usize::from(name.ends_with("_mip") || name.ends_with("_l")), 0..2),
            };
            // Addresses need not be neighbours on RDNA, except for the last few.
            let step = if generation == 9 || count > 4 { 1 } else { 3 };
            let numbers = Vec::from_iter((0..count).map(|index| format!("v{}", 20 + step * index)));
            let addresses = match generation {
                _ if count == 1 => "v20".into(),
                12 if count > 4 => "[v20, v21, v22, v[23:25]]".into(),
                _ if step == 1 => format!("v[20:{}]", 19 + count),
                _ => format!("[{}]", numbers.join(", ")),
            };
            let (data, mask) = if name.contains("gather") { ("v[4:7]", 1) } else { ("v[4:5]", 5) };
            let sampler = if name.contains("sample") || mask == 1 { ", s[16:19]" } else { "" };
            let shape = if generation == 9 { "" } else { "dim:SQ_RSRC_IMG_2D" };
            let text = format!("{name} {data}, {addresses}, s[8:15]{sampler} dmask:{mask} {shape}");
            let arguments = ["-triple=amdgcn", &format!("-mcpu={processor}"), "-show-encoding"];
            let listing =
                String::from_utf8(run_tool("llvm-mc-22", &arguments, text.as_bytes()).stdout)
                    .unwrap();
            let bytes = listing.split_once("encoding: [").expect(&text).1.split([',', ']']);
            let code = Vec::from_iter(
                bytes.filter_map(|it| u8::from_str_radix(it.strip_prefix("0x")?, 16).ok()),
            );

            let listed = list(target, &code).next().unwrap();
            assert_eq!((listed.opcode.unwrap().mnemonic, listed.size as usize), (name, code.len()));
            let operands = vector_operands(target, &code).expect(&text);
            let expected =
                BTreeSet::from_iter(numbers[coordinates].iter().cloned().chain([data.into()]));
            assert!(
                operands == expected || generation == 9 && operands.contains(data),
                "{text}: {operands:?}"
            );
        }
    }
}

#[test]
fn the_documented_coverage_is_true() {
    let kinds: [(&str, &[&str]); 4] = [
        ("Scalar", &["SOP2", "SOPK", "SOP1", "SOPC", "SOPP"]),
        ("Vector", &["VOP2", "VOP1", "VOPC", "VOP3", "VOPD"]),
        ("Packed and matrix", &["VOP3P"]),
        ("Memory", &["SMEM", "DS", "FLAT", "SCRATCH", "GLOBAL", "MUBUF", "MTBUF"]),
    ];
    let headings = kinds.map(|kind| kind.0).join(" | ");
    let mut table = format!("| Target | {headings} | All |\n|---|---|---|---|---|---|\n");
    for processor in PROCESSORS {
        let count = |families: Option<&[&str]>| {
            let all = opcodes(target(processor)).filter(|it| it.family != "MIMG");
            let all: Vec<_> =
                all.filter(|it| families.is_none_or(|f| f.contains(&it.family))).collect();
            format!("{} / {}", all.iter().filter(|opcode| opcode.implemented).count(), all.len())
        };
        let cells = kinds.map(|kind| count(Some(kind.1))).join(" | ");
        table += &format!("| {processor} | {cells} | {} |\n", count(None));
    }
    let page = String::from_utf8(crate::gpu::file("../../docs/instructions.md")).unwrap();
    assert!(page.contains(&table), "docs/instructions.md should hold:\n{table}");
}
