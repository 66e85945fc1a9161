//! Random assembly of loads, stores, waits and branches, in which the shortcuts must change nothing.

use std::fmt::Write;

use doorbell_isa::{Dispatch, FindingKind, Launch, Outcome, Progress, Tuning, Worker};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::builds::Build;
use crate::gpu::{Gpu, untimed};

const KERNELS: usize = 150;
const BYTES: usize = 16 << 10;
/// The suffixes of a global load, a global store, an LDS load and an LDS store, and their bytes.
#[rustfmt::skip]
const MOVES: [([&str; 4], u32); 10] = [
    (["ubyte", "byte", "u8", "b8"], 1),
    (["sbyte", "byte_d16_hi", "i8", "b8_d16_hi"], 1),
    (["ushort", "short", "u16", "b16"], 2),
    (["sshort", "short_d16_hi", "i16", "b16_d16_hi"], 2),
    (["short_d16_hi", "short", "u16_d16", "b16"], 2),
    (["dword", "dword", "b32", "b32"], 4),
    (["dword", "dword", "b32", "b32"], 4),
    (["dwordx2", "dwordx2", "b64", "b64"], 8),
    (["dwordx3", "dwordx3", "b96", "b96"], 12),
    (["dwordx4", "dwordx4", "b128", "b128"], 16),
];

/// Leaves in `v21` each lane's offset, for elements of `bytes`. `v20` holds the work-item's number.
fn addresses(random: &mut ChaCha8Rng, bytes: u32) -> String {
    let element = match random.random_range(0..8) {
        // Rows of 16, rows that share an address, and no pattern.
        0 => "v_and_b32 v21, 0xF0, v20\nv_add_nc_u32 v21, v21, v20",
        1 => "v_lshrrev_b32 v21, 3, v20",
        2 => "v_mul_u32_u24 v21, 149, v20\nv_and_b32 v21, 0xFF, v21",
        _ => "v_mov_b32 v21, v20",
    };
    format!("{element}\nv_mul_u32_u24 v21, {bytes}, v21")
}

/// Values are in `v0` to `v15` and `s20` to `s27`, and the buffer's address in `s[30:31]`.
fn body(random: &mut ChaCha8Rng, lanes: u32) -> String {
    let (mut text, care) = (String::new(), random.random_range(0.6..1.0_f64).sqrt());
    for step in 0..random.random_range(3..14) {
        let (&(names, bytes), first) =
            (MOVES.choose(random).unwrap(), 4 * random.random_range(0..4));
        let data = match bytes {
            ..=4 => format!("v{first}"),
            _ => format!("v[{first}:{}]", first + bytes / 4 - 1),
        };
        let offset = [0, 0, 1024, 1024, 1, 4].choose(random).unwrap()
            * if bytes > 8 { 1 } else { bytes.min(2) };
        let ([a, b], scalar) =
            ([(); 2].map(|()| random.random_range(0..16)), random.random_range(20..28));
        let choice = random.random_range(0..14);
        let line = match choice {
            0..=2 => {
                format!("global_load_{} {data}, v21, s[30:31] offset:{}", names[0], offset % 2048)
            }
            3 => {
                format!("global_store_{} v21, {data}, s[30:31] offset:{}", names[1], offset % 2048)
            }
            4 | 5 => format!("ds_read_{} {data}, v21 offset:{offset}", names[2]),
            6 => format!("ds_write_{} v21, {data} offset:{offset}", names[3]),
            7 => format!("s_load_dword s{scalar}, s[30:31], {}", 4 * a),
            8 | 9 => format!("v_xor_b32 v{a}, s{scalar}, v{b}"),
            10 => format!("v_mov_b32 v{a}, s{scalar}\nv_xor_b32 v{b}, 7, v{a}"),
            11 => format!("s_cbranch_scc0 .L%=_{step}\n.L%=_{step}:"),
            12 => "s_barrier".to_owned(),
            _ => {
                let masks =
                    [!0, !0, 1, !0 << 5, !0 >> 40, 0xFFFE_FFFE_FFFE_FFFE, random.random::<u64>()];
                let mask = masks.choose(random).unwrap();
                let high = if lanes == 64 { mask >> 32 } else { 0 };
                format!("s_mov_b32 exec_lo, {}\ns_mov_b32 exec_hi, {high}", *mask as u32)
            }
        };
        if choice <= 6 {
            writeln!(text, "{}", addresses(random, bytes)).unwrap();
        }
        writeln!(text, "{line}").unwrap();
        let [vector, other] = [(); 2].map(|()| random.random_range(0..3));
        if random.random_bool(0.3) {
            writeln!(text, "s_cbranch_scc1 .Lb%=_{step}\n.Lb%=_{step}:").unwrap();
        }
        match random.random_range(0..4) {
            _ if choice <= 7 && random.random_bool(care * care) => writeln!(text, "s_waitcnt 0"),
            0 => writeln!(text, "s_waitcnt vmcnt({vector})"),
            1 => writeln!(text, "s_waitcnt lgkmcnt({other})"),
            _ => Ok(()),
        }
        .unwrap();
    }
    text
}

/// Each kernel starts its values from its work-item's number, and ends by storing them.
fn source(build: Build) -> String {
    let mut random = ChaCha8Rng::seed_from_u64(build.lanes.into());
    let each = |line: fn(u32) -> String| String::from_iter((0..16).map(line));
    let start = each(|n| {
        format!("v_mul_u32_u24 v{n}, {}, v20\ns_mov_b32 s{}, {n}\n", 0x1_0307 * (n + 1), 20 + n % 8)
    });
    let end = each(|n| format!("global_store_dword v21, v{n}, s[28:29] offset:{}\n", 4 * n));
    let changed = each(|n| format!("\"v{n}\", \"s{}\", ", 20 + n % 8));
    let kernels = (0..KERNELS).map(|index| {
        let body = body(&mut random, build.lanes);
        let all = if build.lanes == 64 { "s_mov_b64 exec, -1" } else { "s_mov_b32 exec_lo, -1" };
        let text = format!("{start}{body}s_waitcnt 0\n{all}\nv_lshlrev_b32 v21, 6, v20\n{end}");
        let text = if build.generation() == 9 { text.replace("_nc_", "_") } else { text };
        format!(
            "__attribute__((amdgpu_kernel)) void k{index}(int *out, int *buffer) {{
                int id = __builtin_amdgcn_workgroup_id_x() * 128 + __builtin_amdgcn_workitem_id_x();
                __asm volatile({text:?} :: \"{{v20}}\"(id), \"{{s[28:29]}}\"(out), \"{{s[30:31]}}\"(buffer)
                    : {changed} \"v21\", \"memory\");
            }}\n"
        )
    });
    kernels.collect()
}

fn run(object: &[u8], index: usize, tuning: Tuning) -> (Outcome, [Vec<u32>; 2]) {
    let gpu = Gpu::default();
    let module = gpu.load_with(object, tuning);
    let words = Vec::from_iter((0..BYTES as u32 / 4).map(|it| it.wrapping_mul(2_654_435_761)));
    let buffer = if index.is_multiple_of(4) { gpu.fresh(BYTES) } else { gpu.upload(&words) };
    let out = gpu.upload(&words);
    let launch = gpu.launch(&module, &format!("k{index}"), 256, 128, &[out, buffer]);
    let launch = Launch { seed: index as u64, group_segment_size: 5000, ..launch };
    let dispatch = Dispatch::new(module.program.clone(), launch).unwrap();
    assert_eq!(dispatch.work_alone(&mut Worker::default(), &gpu, 1 << 20), Progress::Done);
    (untimed(dispatch.finish()), [out, buffer].map(|it| gpu.read(it, BYTES / 4)))
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn random_moves_and_waits_give_the_same_values_and_findings_on_every_path() {
    for build in ["gfx90a", "gfx1030"].map(Build::usual) {
        let object = build.compile(&["-x", "c", "-fvisibility=protected"], &source(build));
        let mut premature = 0;
        for index in 0..KERNELS {
            let (plain, values) = run(&object, index, Tuning::PLAIN);
            assert_eq!(plain.fault, None);
            for tuning in [Tuning::best(), Tuning::best().without_avx512()] {
                let (fast, fast_values) = run(&object, index, tuning);
                assert_eq!(format!("{fast:#x?}"), format!("{plain:#x?}"), "k{index} on {build}");
                assert!(fast_values == values, "k{index} on {build}");
            }
            premature +=
                usize::from(plain.findings.iter().any(|it| it.kind == FindingKind::MissingWaitcnt));
        }
        assert!((KERNELS / 10..KERNELS * 9 / 10).contains(&premature), "{premature} lacked a wait");
    }
}
