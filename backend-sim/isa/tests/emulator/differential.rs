//! Random C functions, compiled for the host and for the device, must agree on every bit.
//!
//! Other seeds can fail through no fault of the emulator: at `-O0`, LLVM sometimes reloads
//! spilled registers before it restores `EXEC`.

use std::fmt::Write;

use doorbell_isa::{Launch, OpcodeSet};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::builds::{Build, each};
use crate::gpu::Gpu;
use crate::tools::{clang, run_tool};

const FUNCTIONS: usize = 10;
const INPUTS: usize = 4;
/// One for each statement.
const OUTPUTS: usize = 24;
const ITEMS: usize = 200;

/// Each type, with the unsigned one of its size.
#[rustfmt::skip]
const TYPES: [(&str, &str); 16] = [
    ("u8", "u8"), ("i8", "u8"), ("u16", "u16"), ("i16", "u16"), ("u32", "u32"), ("i32", "u32"),
    ("u64", "u64"), ("i64", "u64"), ("f16", "u16"), ("f32", "u32"), ("f64", "u64"),
    ("u16x2", "u32"), ("i16x2", "u32"), ("u8x4", "u32"), ("f16x2", "u32"), ("f32x2", "u64"),
];

// In these `@` is the type, `#` the unsigned type of its size, `K` a constant, and `A`, `B` and
// `C` are operands. `A | ~B` is left out because LLVM 19 loses its high word when `B` is narrow.
#[rustfmt::skip]
const INTEGER: &[&str] = &[
    "(#)A + (#)B", "(#)A - (#)B", "(u64)A * (u64)B", "(u64)A * (u64)B + (u64)C", "A & B", "A | B", "A ^ B ^ C",
    "A & B | C", "A & B | ~A & C", "(u64)A << (#)B % (8 * sizeof(@))", "A >> (#)B % (8 * sizeof(@))",
    "((u64)A << K % 8) + (u64)B", "A >> K % 7 & 0x1F", "B > 0 ? A / B : C", "B > 0 ? A % B : C",
    "A / (K % 100 + 3)", "A < B ? A : B", "A > B ? (A > C ? A : C) : B", "A < 3 ? 3 : A > 90 ? 90 : A",
    "(A <= B) + 2 * (B != C)", "A > B ? (#)A - (#)B : (#)B - (#)A", "__builtin_popcountl((#)A)",
    "A ? __builtin_clzl((#)A) : 64", "A ? __builtin_ctzl(A) : 64", "__builtin_bitreverse32(A)",
    "__builtin_bswap64(A)", "__builtin_rotateleft32(A, B)", "(__int128)A * (i64)B >> 64",
    "(u64)(u32)A * (u32)B >> 32", "(i64)(i32)A * (i32)B + (i32)C", "(u32)(A & 0xFFFFFF) * (u16)B + (u32)C",
    "A & 0xFF00 | B & 0xFF | (u32)C << 24", "({ @ r; __builtin_add_overflow(A, B, &r) ? C : r; })",
    "({ @ t[8] = {A, B, C, 1, B, 2, A, 3}; t[C & 7] = 9; t[A & 7]; })",
    "({ u64 s = A; for (u32 i = 0; i < (B & 7); i++) { if (s & 1) s = 3 * s + 1; else if (s & 2) break; else s /= 2; } s; })",
    "(#)A + (#)K", "A & K",
];
#[rustfmt::skip]
const FLOAT: &[&str] = &[
    "A + B", "A - B", "A * B", "-A * B", "A / B", "(@)1 / A", "A * (@)0.5", "A + (@)(K % 1000)",
    "__builtin_elementwise_abs(A) - B", "__builtin_elementwise_floor(A)", "__builtin_elementwise_ceil(A)",
    "__builtin_elementwise_trunc(A)", "__builtin_elementwise_rint(A)", "__builtin_elementwise_round(A)",
    "__builtin_elementwise_sqrt(A)", "__builtin_elementwise_min(A, B) + (@)0",
    "__builtin_elementwise_max(__builtin_elementwise_max(A, B), C) + (@)0",
    "__builtin_elementwise_copysign(A, B)", "A < B ? B : C", "!(A >= B) ? -A : C", "A == B || A > C ? A : B",
    "__builtin_isnormal(A) ? B : C", "__builtin_isinf(A) ? B : C",
];
/// The host has no fused half-precision operation to compare with.
const WIDE_FLOAT: &[&str] = &[
    "__builtin_elementwise_fma(A, B, C)",
    "__builtin_elementwise_fma(-A, B, (@)3.25)",
    "sizeof(@) == 4 ? __builtin_ldexpf(A, (i8)in[1] * 2) : __builtin_ldexp(A, (i8)in[1] * 9)",
];
#[rustfmt::skip]
const INTEGER_VECTOR: &[&str] = &[
    "__builtin_elementwise_add_sat(A, B)", "__builtin_elementwise_sub_sat(A, B)", "A >> (B & (@)7)",
    "__builtin_elementwise_min(A, B)", "__builtin_elementwise_max(A, (@)9)", "(A & (@)63) * (B & (@)3) + (C & (@)15)",
    "(@)(A.y) ^ B",
];
const FLOAT_VECTOR: &[&str] = &[
    "A + B.yx",
    "A.xx * -B",
    "A - (@)2",
    "A * (@){4, 0}",
    "A + (@){1, 0}",
    "(@){A.y, B.x}",
    "A / B",
];

fn bits(name: &str) -> u32 {
    name[1..].parse().unwrap()
}

/// An earlier value, converted or reinterpreted as `kind`.
fn operand(random: &mut ChaCha8Rng, kinds: &[usize], kind: usize) -> String {
    let (name, unsigned) = TYPES[kind];
    if kinds.is_empty() || random.random_ratio(1, 3) {
        let raw = format!("AS({name}, {unsigned}, in[{}])", random.random_range(0..INPUTS));
        return without_nan(name, &raw);
    }
    let index = random.random_range(0..kinds.len());
    let from = TYPES[kinds[index]].0;
    match (from.starts_with('f'), name.starts_with('f')) {
        _ if from == name => format!("v{index}"),
        _ if from.contains('x') || name.contains('x') => {
            without_nan(name, &format!("AS({name}, {unsigned}, b{index})"))
        }
        (true, false) => {
            let value = if name.starts_with('u') {
                format!("__builtin_elementwise_abs(v{index})")
            } else {
                format!("v{index}")
            };
            format!("TO_INTEGER({name}, {value}, 0x1p{})", bits(name) - 1)
        }
        // Going to half precision through single rounds twice, so both sides must do it.
        _ if name == "f16" => format!("(f16)({{ volatile f32 single = v{index}; single; }})"),
        _ => format!("({name})v{index}"),
    }
}

fn without_nan(name: &str, value: &str) -> String {
    match name.split_once('x') {
        _ if !name.starts_with('f') => value.to_owned(),
        Some((element, _)) => {
            format!("({name}){{NO_NAN({element}, {value}.x), NO_NAN({element}, {value}.y)}}")
        }
        None => format!("NO_NAN({name}, {value})"),
    }
}

fn function(random: &mut ChaCha8Rng, number: usize) -> String {
    let mut text = format!("FUNCTION({number}) {{\n");
    let mut kinds = Vec::new();
    for index in 0..OUTPUTS {
        let kind = random.random_range(0..TYPES.len());
        let (name, unsigned) = TYPES[kind];
        let forms = match name {
            "f16x2" | "f32x2" => FLOAT_VECTOR,
            "f32" | "f64" if random.random_ratio(1, 6) => WIDE_FLOAT,
            "f16" | "f32" | "f64" => FLOAT,
            _ if name.contains('x') => INTEGER_VECTOR,
            _ => INTEGER,
        };
        let constant = format!("{}u", random.random::<u32>() >> random.random_range(0..32));
        let form = forms[random.random_range(0..forms.len())]
            .replace('@', name)
            .replace('#', unsigned)
            .replace('K', &constant);
        let [a, b, c] = [(); 3].map(|()| operand(random, &kinds, kind));
        let (value, result) = (format!("v{index}"), without_nan(name, "R"));
        writeln!(text, "{name} {value}; {{ {name} A = {a}, B = {b}, C = {c}, R = {form}; {value} = {result}; }}").unwrap();
        writeln!(text, "u64 b{index} = out[{index}] = AS({unsigned}, {name}, {value});").unwrap();
        kinds.push(kind);
    }
    text + "}\n"
}

fn input(random: &mut ChaCha8Rng) -> u64 {
    let mut half = || match random.random_range(0..8) {
        0 => 0,
        1 => random.random_range(0..100),
        2 => !random.random_range(0..100),
        3 => random.random::<u32>() & 0x801F_83FF,
        4 => random.random::<u32>() | 0x7F00_7800,
        5 => random.random::<u32>() & 0x81FF_8FFF | 0x4000_4000,
        _ => random.random(),
    };
    u64::from(half()) << 32 | u64::from(half())
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn host_and_device_agree() {
    each(Build::all(), compare);
}

fn compare(build: Build) {
    let round: u64 = std::env::var("DOORBELL_FUZZ_SEED").map_or(1, |seed| seed.parse().unwrap());
    // The chips share most of their operations, so each build gets functions of its own.
    let seed = 100 * round + Build::all().position(|other| other == build).unwrap() as u64;
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut source =
        format!("enum {{ INPUTS = {INPUTS}, OUTPUTS = {OUTPUTS}, ITEMS = {ITEMS} }};\n");
    source += include_str!("../kernels/differential.h");
    let functions: Vec<_> = (0..FUNCTIONS).map(|number| function(&mut random, number)).collect();
    source += &functions.concat();
    let inputs: Vec<u64> = (0..ITEMS * INPUTS).map(|_| input(&mut random)).collect();

    let flags = ["-x", "c", "-ffp-contract=off", "-fno-math-errno"];
    let directory = tempfile::tempdir().unwrap();
    let host = directory.path().join("host");
    let main =
        format!("MAIN({})", (0..FUNCTIONS).map(|n| format!("function{n},")).collect::<String>());
    clang(&[&flags[..], &["-Wl,--no-as-needed", "-lm"]].concat(), &(source.clone() + &main), &host);
    let answers: Vec<u64> = bytemuck::pod_collect_to_vec(
        &run_tool(host.to_str().unwrap(), &[], bytemuck::cast_slice(&inputs)).stdout,
    );
    assert_eq!(answers.len(), FUNCTIONS * ITEMS * OUTPUTS);

    let (mut executed, mut wrong) = (OpcodeSet::default(), Vec::new());
    // Unoptimised, LLVM 22 copies only half of some registers once it names their halves.
    let whole = ["-Xclang", "-target-feature", "-Xclang", "-real-true16"];
    let flags = [&flags[..], if build.optimised { &[] } else { &whole }].concat();
    let gpu = Gpu::default();
    let module = gpu.load(&build.compile(&flags, &source));
    let (input, output) = (gpu.upload(&inputs), gpu.upload(&[0u64; ITEMS * OUTPUTS]));
    for (number, answers) in answers.chunks(ITEMS * OUTPUTS).enumerate() {
        for (kernel, items, group) in [("varying", ITEMS, ITEMS), ("uniform", 8, 1)] {
            let launch = gpu.launch(
                &module,
                &format!("{kernel}{number}"),
                items as u32,
                group as u16,
                &[input, output],
            );
            executed.union(&gpu.opcodes_of(&module, Launch { seed, ..launch }));
            let results = gpu.read::<u64>(output, items * OUTPUTS);
            if let Some(at) = (0..results.len()).find(|&at| results[at] != answers[at]) {
                let statement = functions[number].lines().nth(1 + 2 * (at % OUTPUTS)).unwrap();
                let (got, want, inputs) =
                    (results[at], answers[at], &inputs[at / OUTPUTS * INPUTS..][..INPUTS]);
                wrong.push(format!("{build} {kernel}{number}: {got:#x}, not {want:#x}, for {inputs:x?} in {statement}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(executed.iter().count() > 120, "{executed:?}");
}
