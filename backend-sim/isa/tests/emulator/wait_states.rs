//! Missing wait states, with LLVM as the oracle: the straight-line code that it compiles is never
//! flagged, and is flagged once one of its waits is cut short.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::RangeInclusive;

use doorbell_code_object::CodeObject;
use doorbell_isa::{Listed, MissingWait, list, missing_waits};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use crate::builds::{Build, PROCESSORS, target};
use crate::tools::{code_object, run_tool};

const PRELUDE: &str = r#"
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define B(name) __builtin_amdgcn_##name
#define VECTOR(type, count) type __attribute__((ext_vector_type(count)))
#define AS(type, value) ({ union { __typeof__(+(value)) from; type to; } cast = {value}; cast.to; })
#define F(value) AS(float, value)
#define U(value) AS(uint, value)
typedef VECTOR(uint, 32) uint32; typedef VECTOR(float, 32) float32; typedef VECTOR(int, 32) int32;
"#;

/// Each `$x` is one of three vectors, and each `$s` one of two scalars.
const ANYWHERE: &[&str] = &[
    "$x = $x * 3 + $s;",
    "$x ^= $x >> 3;",
    "$x = $x < $x ? $x + 1 : $s;",
    "$x = U(F($x) / F($x));",
    "$x = U(B(rcpf)(F($x)) * F($x));",
    "$x += U(B(sqrtf)(F($x)));",
    "$x -= U(B(sinf)(F($x)));",
    "$s = B(readfirstlane)($x + 1); $x += $s;",
    "$s = B(readlane)($x, B(readfirstlane)($x));",
    "$x = p[B(readfirstlane)($x) + (ulong)id];",
    "$x += B(mov_dpp)($x + 5, 0x111, 15, 15, true);",
    "{ uint it = $x * 5; $x = B(update_dpp)(it, it, 0xB1, 15, 15, false); }",
    "((volatile __global uint4 *)p)[id] = (uint4)($x, $x, $x, $x) + 1;",
    "((__global uint4 *)p)[id + $s] = (uint4)($x) * 3; $x += 9;",
    "$x = DOT($x, $x, $x) + 1;",
    "B(s_setreg)(0x1801, $s); $s = B(s_getreg)(0x1801);",
    "$s = $s * 7 + 1; $x += $s;",
    "$x += m.s2;",
    "m.s1 = $x + 1;",
    "p[id + $s] = m.s3;",
];

/// A builtin, the types of its A and B and of its C, and the chips that have it.
const PRODUCTS: &[(&str, &str, &str, &str)] = &[
    ("mfma_f32_4x4x1f32", "float", "float4", "908 90a 942 950"),
    ("mfma_f32_16x16x4f32", "float", "float4", "908 90a 942 950"),
    ("mfma_f32_16x16x1f32", "float", "float16", "908 90a 942 950"),
    ("mfma_f32_32x32x2f32", "float", "float16", "908 90a 942 950"),
    ("mfma_f32_4x4x4f16", "half4", "float4", "908 90a 942 950"),
    ("mfma_f32_16x16x16f16", "half4", "float4", "908 90a 942 950"),
    ("mfma_f32_16x16x4f16", "half4", "float16", "908 90a 942 950"),
    ("mfma_f32_32x32x8f16", "half4", "float16", "908 90a 942 950"),
    ("mfma_f32_32x32x4f16", "half4", "float32", "908 90a 942 950"),
    ("mfma_i32_16x16x16i8", "int", "int4", "908 90a"),
    ("mfma_f32_16x16x16bf16_1k", "short4", "float4", "90a 942 950"),
    ("mfma_f64_16x16x4f64", "double", "double4", "90a 942 950"),
    ("mfma_f64_4x4x4f64", "double", "double", "90a 942 950"),
    ("mfma_i32_16x16x32_i8", "long", "int4", "942 950"),
    ("mfma_f32_32x32x16_fp8_fp8", "long", "float16", "942 950"),
    ("mfma_f32_16x16x8_xf32", "float2", "float4", "942"),
    ("mfma_f32_16x16x32_f16", "half8", "float4", "950"),
    ("mfma_i32_32x32x32_i8", "int4", "int16", "950"),
];

/// The statements that only some chips have. They share `m`, so that one's result feeds the next.
fn special_statements(build: Build) -> Vec<String> {
    let chip = &build.processor[3..];
    let keep = |c: &str, call: String| {
        format!("{{ union {{ uint32 all; {c} part; }} it = {{m}}; it.part = {call}; m = it.all; }}")
    };
    let mut statements = Vec::new();
    for (name, a, c, _) in PRODUCTS.iter().filter(|it| it.3.split(' ').any(|it| it == chip)) {
        for source in ["(uint4)($x, $x, $x, $x)", "m"] {
            let call =
                format!("B({name})(AS({a}, {source}), AS({a}, (uint4)($x)), it.part, 0, 0, 0)");
            statements.push(keep(c, call));
        }
    }
    if matches!(chip, "942" | "950") {
        let call =
            "B(smfmac_f32_16x16x32_f16)(AS(half4, m), AS(half8, (uint4)($x)), it.part, $x, 0, 0)";
        statements.push(keep("float4", call.into()));
    }
    if chip == "950" {
        statements.push("$x = B(permlane16_swap)($x + 1, $x, false, false)[1];".into());
        for formats in ["0, 4", "2, 4"] {
            let call = format!(
                "B(mfma_scale_f32_16x16x128_f8f6f4)((int8)($x), (int8)($x), it.part, {formats}, 0, $x, 0, $x)"
            );
            statements.push(keep("float4", call));
        }
    }
    if build.generation() >= 11 && build.lanes == 32 {
        let (suffix, a) = if chip == "1201" { ("_gfx12", "half8") } else { ("", "half16") };
        let product = |of: &str| {
            format!("B(wmma_f32_16x16x16_f16_w32{suffix})(AS({a}, {of}), AS({a}, m), it.part)")
        };
        statements.push(keep("float8", product(&product("m"))));
    }
    statements
}

fn source(build: Build, random: &mut ChaCha8Rng, kernels: usize) -> String {
    let special = special_statements(build);
    let dot = match build.generation() {
        ..=10 => "sdot4(a, b, c, false)",
        _ => "sudot4(true, a, true, b, c, false)",
    };
    let mut text = format!("{PRELUDE}#define DOT(a, b, c) __builtin_amdgcn_{dot}\n");
    for kernel in 0..kernels {
        write!(text, "__kernel void k{kernel}(__global uint *p, uint s0, uint s1) {{ ").unwrap();
        text += "uint id = B(workitem_id_x)(), x0 = p[id], x1 = p[id + 64], x2 = p[id + 128];\n";
        text += "uint32 m = 0; m.lo.lo = ((__global uint8 *)p)[id];\n";
        // Where paths meet, LLVM can take one product's latency for another's, and wait too little.
        let has_branches = kernel % 2 == 1;
        let one = special.choose(random).filter(|_| has_branches);
        let special = one.map_or(&special[..], std::slice::from_ref);
        for _ in 0..12 {
            let statement = match special.choose(random) {
                Some(statement) if random.random_ratio(1, 3) => statement,
                _ => *ANYWHERE.choose(random).unwrap(),
            };
            let guards = ["if ($s & 4)", "if ($x & 4)", "for (uint i = $s; i; i >>= 1)"];
            let guard =
                guards.get(random.random_range(0..10)).filter(|_| has_branches).unwrap_or(&"");
            let line = format!("{guard} {{ {statement} }}\n");
            for (position, piece) in line.split('$').enumerate() {
                if position == 0 {
                    text += piece;
                } else {
                    let number = random.random_range(0..if piece.starts_with('x') { 3 } else { 2 });
                    write!(text, "{}{number}{}", &piece[..1], &piece[1..]).unwrap();
                }
            }
        }
        text += "p[id] = x0 ^ x1 ^ x2 ^ s0 ^ s1; ((__global uint8 *)p)[id + 99] = m.lo.lo; }\n";
    }
    text
}

fn mnemonic(listed: &Listed) -> &'static str {
    listed.opcode.map_or("", |it| it.mnemonic)
}

/// The code with one wait state fewer at `wait`, or with no wait there.
fn shorten(code: &[u8], listing: &[Listed], wait: &Listed) -> Vec<u8> {
    let (mut code, at) = (code.to_vec(), wait.offset as usize);
    if mnemonic(wait) == "s_nop" && code[at] > 0 {
        code[at] -= 1;
        return code;
    }
    let moved = |offset: i64| offset - if offset > at as i64 { 4 } else { 0 };
    for branch in listing.iter().filter(|it| mnemonic(it).contains("branch")) {
        let from = branch.offset as i64;
        let to = from + 4 + 4 * i64::from(branch.word as i16);
        let field = ((moved(to) - moved(from) - 4) / 4) as i16;
        code[from as usize..][..2].copy_from_slice(&field.to_le_bytes());
    }
    code.drain(at..at + 4);
    code
}

/// Whether it is a wait, and not of a sort that LLVM also emits where the hardware needs none.
fn is_needed(build: Build, wait: &Listed, next: &Listed) -> bool {
    match mnemonic(wait) {
        // On RDNA it only aligns loops.
        "s_nop" if build.generation() >= 10 => false,
        // gfx942 forwards a carry or a mask, and AMD's hand-written kernels rely on that.
        "s_nop" => {
            !["v_addc_", "v_subb", "v_cndmask"].iter().any(|it| mnemonic(next).starts_with(it))
        }
        name => ["v_nop", "s_waitcnt_depctr", "s_wait_alu"].contains(&name),
    }
}

/// An instruction as LLVM prints it, with the scalar registers that it writes and reads.
struct Printed {
    text: String,
    writes: Vec<RangeInclusive<u32>>,
    reads: Vec<RangeInclusive<u32>>,
}

impl Printed {
    fn parse(text: &str) -> Self {
        let (name, operands) = text.split_once(' ').unwrap_or((text, ""));
        let has = |parts: &[&str]| parts.iter().any(|it| name.contains(it));
        let results = match () {
            _ if has(&["s_cmp", "s_bitcmp", "s_setreg", "v_cmpx"]) => 0,
            _ if has(&["_co_", "v_div_scale", "v_mad_u64", "v_mad_i64"]) => 2,
            _ => 1,
        };
        let scalars = |operand: &str| {
            let operand = operand.trim_matches([' ', '-', '|']);
            let numbers = if operand.starts_with("vcc") { "s[106:107]" } else { operand };
            let numbers = numbers.strip_prefix('s')?.trim_matches(['[', ']']);
            let (first, last) = numbers.split_once(':').unwrap_or((numbers, numbers));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        let operands = || operands.split(',').chain(has(&["v_div_fmas"]).then_some("vcc"));
        Self {
            text: text.into(),
            writes: operands().take(results).filter_map(scalars).collect(),
            reads: operands().skip(results).filter_map(scalars).collect(),
        }
    }
}

fn disassemble(object: &[u8], lanes: u32) -> BTreeMap<u64, Printed> {
    let size = format!("--mattr=+wavefrontsize{lanes}");
    let output = run_tool("llvm-objdump-22", &["-d", &size, "-"], object);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let line = |line: &str| {
        let (text, comment) = line.split_once("// ")?;
        let address = u64::from_str_radix(comment.split_once(':')?.0, 16).ok()?;
        Some((address, Printed::parse(text.trim())))
    };
    String::from_utf8_lossy(&output.stdout).lines().filter_map(line).collect()
}

/// Whether it is one of gfx11's waits for a former lane mask, and no read of that follows in time to need it.
///
/// By LLVM's own account the hazard takes such a read, by a vector instruction if the writer is one.
/// It waits after every write all the same, to save looking for the read.
fn is_precaution(printed: &BTreeMap<u64, Printed>, wait: u64) -> bool {
    if !["sdst(0)", "vcc(0)"].iter().any(|it| printed[&wait].text.contains(it)) {
        return false;
    }
    let writer = printed.range(..wait).next_back().unwrap().1;
    let meets = |registers: &[RangeInclusive<u32>]| {
        registers.iter().any(|it| it.clone().any(|n| writer.writes.iter().any(|w| w.contains(&n))))
    };
    for (_, next) in printed.range(wait + 1..).take(10) {
        let is_exposed = next.text.starts_with("v_")
            || writer.text.starts_with("s_") && next.text.starts_with("s_");
        if is_exposed && meets(&next.reads) && !next.text.starts_with("s_load") {
            return false;
        } else if meets(&next.writes)
            || next.text.contains("depctr")
            || next.text.contains("branch")
        {
            break;
        }
    }
    true
}

/// Compiles random kernels, and returns how many mutants they have and how many of those are named.
fn mutate(build: Build) -> [usize; 2] {
    let setting = |name, usual| std::env::var(name).map_or(usual, |it| it.parse().unwrap());
    let (seed, kernels) = (setting("WAIT_STATES_SEED", 0), setting("WAIT_STATES_KERNELS", 30));
    let source = source(build, &mut ChaCha8Rng::seed_from_u64(seed as u64), kernels);
    // With XNACK, LLVM also uses `s_nop` to end a clause that a page fault could replay.
    let xnack = if build.generation() == 9 { ":xnack-" } else { "" };
    let size = if build.lanes == 64 { "-mwavefrontsize64" } else { "-mno-wavefrontsize64" };
    let flags = [
        "-x",
        "cl",
        "-cl-std=CL2.0",
        "-O2",
        size,
        "-fno-slp-vectorize",
        "-mllvm",
        "-amdgpu-internalize-symbols",
    ];
    let object = code_object(&format!("{}{xnack}", build.processor), &flags, &source);
    let printed = (build.generation() == 11).then(|| disassemble(&object, build.lanes));
    let object = CodeObject::parse(&object).unwrap();
    let (image, target) = (object.link(0, &|_| None).unwrap(), target(build.processor));
    let (mut mutants, mut named, mut overlooked) = (0, 0, 0);
    for function in object.functions() {
        let code = &image[function.offset as usize..][..function.size as usize];
        let found = missing_waits(target, build.lanes, code);
        let listing = Vec::from_iter(list(target, code));
        // Where paths meet, LLVM can miss the shorter one.
        let jumps = |MissingWait { offsets: [to, from], .. }: &MissingWait| {
            let mut between = listing.iter().filter(|it| (from..to).contains(&&it.offset));
            to <= from || between.any(|it| mnemonic(it).contains("branch"))
        };
        assert!(found.iter().all(jumps), "{} on {build}: {found:x?}", function.name);
        if !found.is_empty() {
            overlooked += 1;
            continue;
        }
        for pair in listing.windows(2).filter(|it| is_needed(build, &it[0], &it[1])) {
            if printed
                .as_ref()
                .is_some_and(|it| is_precaution(it, function.offset + pair[0].offset))
            {
                continue;
            }
            let mutant = shorten(code, &listing, &pair[0]);
            let is_named = !missing_waits(target, build.lanes, &mutant).is_empty();
            (mutants, named) = (mutants + 1, named + usize::from(is_named));
        }
    }
    println!(
        "{build}: {named} of {mutants} mutants are named, and LLVM overlooks a path in {overlooked} of {kernels} kernels"
    );
    assert!(overlooked * 5 <= kernels, "on {build}");
    [mutants, named]
}

#[test]
#[ignore = "needs clang-22, lld-22 and llvm-22"]
fn compiled_code_is_flagged_once_it_loses_a_wait() {
    let counts = PROCESSORS.map(|it| mutate(Build::usual(it)));
    let [mutants, named] = [0, 1].map(|n| counts.iter().map(|it| it[n]).sum::<usize>());
    assert!(mutants >= 500 && named * 100 >= mutants * 95, "{named} of {mutants}");
    let [mutants, named] = mutate(Build { lanes: 64, ..Build::usual("gfx1100") });
    assert!(mutants >= 50 && named * 100 >= mutants * 95, "{named} of {mutants}");
}

/// Writing one half of a register reads the other.
#[test]
fn a_shifted_result_must_arrive_before_the_rest_of_its_register_is_written() {
    // `v_add_u16_sdwa v1, v0, v0`, with `dst_unused:UNUSED_PRESERVE`, to each half.
    let [high, low] = [[0x4C02_00F9_u32, 0x0404_1500], [0x4C02_00F9, 0x0404_1400]];
    const NOP: u32 = 0xBF80_0000;
    const END: u32 = 0xBF81_0000;
    for (processor, pad, count) in
        [("gfx942", &[][..], 1), ("gfx942", &[NOP], 0), ("gfx90a", &[], 0)]
    {
        let words = [&high, pad, &low, &[END]].concat();
        let found = missing_waits(target(processor), 64, bytemuck::cast_slice(&words));
        assert_eq!(found.len(), count, "{processor}: {found:?}");
    }
}
