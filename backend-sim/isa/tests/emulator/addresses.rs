//! Random programs that make addresses as compilers do, with other instructions in between that
//! read and overwrite their registers. The shortcuts put that arithmetic off and `Tuning::PLAIN`
//! does not, so the two must agree on every value, fault, finding and byte of the footprint.

use std::sync::Arc;

use doorbell_isa::{
    Dispatch, Launch, OpcodeInfo, Program, Progress, Target, Tuning, Worker, opcodes,
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::builds::{generation, target};
use crate::gpu::{Gpu, untimed};
use crate::hostile::{encode, rounds};

const CODE: u64 = 0x1000;
const BYTES: usize = 32 << 10;
/// The programs compute in the vector registers below this one, which holds the work-item's number.
const ITEM: u32 = 24;
// Operands. `s[0:1]` and `s[2:3]` point into the buffer, and `s[4:5]` into the one for results.
const SAVED: u32 = 8;
const COUNTER: u32 = 10;
const VCC: u32 = 106;
const EXEC: u32 = 126;

fn v(register: u32) -> u32 {
    256 + register
}

fn int(value: i32) -> u32 {
    (if value < 0 { 192 - value } else { 128 + value }) as u32
}

type Instruction = Vec<u32>;

struct Writer {
    target: Target,
    opcodes: Vec<OpcodeInfo>,
    is_narrow: bool,
    random: ChaCha8Rng,
}

impl Writer {
    /// `names` are what the chips call it.
    fn find(&self, names: &str) -> Option<OpcodeInfo> {
        let is_it = |it: &&OpcodeInfo| names.split(' ').any(|name| name == it.mnemonic);
        self.opcodes.iter().filter(is_it).min_by_key(|it| it.family == "VOP3").copied()
    }

    fn alu(&self, names: &str, dst: u32, sources: &[u32]) -> Instruction {
        let opcode = self.find(names).expect(names);
        let [a, b, c] = [0, 1, 2].map(|n| u128::from(sources.get(n).copied().unwrap_or(0)));
        let (dst, mask) = (u128::from(dst), if names.contains("_co_") { VCC << 8 } else { 0 });
        let fields = match opcode.family {
            "VOP1" => a | dst << 17,
            "VOP2" | "VOPC" => a | (b & 255) << 9 | dst << 17,
            "VOP3" => dst | u128::from(mask) | a << 32 | b << 41 | c << 50,
            "SOPP" => a,
            _ => a | b << 8 | dst << 16,
        };
        encode(self.target, opcode, fields)
    }

    /// A scalar instruction on lane masks.
    fn masks(&self, name: &str, dst: u32, sources: &[u32]) -> Instruction {
        self.alu(&format!("{name}_b{}", if self.is_narrow { 32 } else { 64 }), dst, sources)
    }

    fn access(
        &self,
        names: &str,
        address: u32,
        base: Option<u32>,
        value: u32,
        offset: u32,
    ) -> Instruction {
        let off = [0x7F, 0x7D, 0x7C][generation(self.target.name()) as usize - 9];
        let value = u128::from(value) << if names.contains("load") { 56 } else { 40 };
        let fields =
            u128::from(offset) | u128::from(address) << 32 | u128::from(base.unwrap_or(off)) << 48;
        encode(self.target, self.find(names).expect(names), fields | value)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.random_range(0..choices.len())]
    }

    fn register(&mut self) -> u32 {
        self.random.random_range(0..ITEM)
    }

    /// Leaves an index in `dst`.
    fn index(&mut self, dst: u32) -> Vec<Instruction> {
        let (item, add) = (v(ITEM), "v_add_u32 v_add_nc_u32");
        let mut steps = match self.random.random_range(0..7) {
            0 => vec![self.alu("v_mul_u32_u24", dst, &[int(3), item])],
            1 => vec![self.alu("v_lshrrev_b32", dst, &[int(3), item])],
            2 => vec![self.alu("v_xor_b32", dst, &[int(21), item])],
            // Rows of eight.
            3 => vec![
                self.alu("v_and_b32", dst, &[int(-8), item]),
                self.alu(add, dst, &[v(dst), item]),
            ],
            4 => vec![self.alu(add, dst, &[COUNTER, item])],
            _ => vec![self.alu("v_mov_b32", dst, &[item])],
        };
        if self.random.random_ratio(1, 4) {
            let distance = self.pick(&[-3, 1, 64]);
            steps.push(self.alu(add, dst, &[int(distance), v(dst)]));
        }
        steps
    }

    /// One access, and the arithmetic of its address.
    fn idiom(&mut self) -> Vec<Instruction> {
        let [index, other, value] = [(); 3].map(|()| self.register() & !1);
        let [shifted, sum] = [(); 2].map(|()| self.pick(&[index, other]));
        let (size, shift) =
            self.pick(&[(0, 0), (1, 1), (2, 2), (2, 2), (2, 2), (2, 3), (3, 3), (4, 4)]);
        let (base, spare) = (self.pick(&[0, 2]), self.register());
        let mut steps = self.index(index);
        steps.push(match self.random.random_range(0..3) {
            0 => self.alu("v_mov_b32", index + 1, &[int(0)]),
            _ => self.alu("v_ashrrev_i32", index + 1, &[int(31), v(index)]),
        });
        if self.find("v_lshl_add_u64").is_some() && self.random.random() {
            steps.push(self.alu("v_lshl_add_u64", sum, &[v(index), int(shift), base]));
        } else {
            steps.push(self.alu("v_lshlrev_b64", shifted, &[int(shift), v(index)]));
            steps.push(self.alu("v_mov_b32", spare, &[base + 1]));
            steps.push(self.alu("v_add_co_u32", sum, &[base, v(shifted)]));
            let sources = self.pick(&[[v(spare), v(shifted + 1)], [v(shifted + 1), v(spare)]]);
            steps.push(self.alu("v_addc_co_u32 v_add_co_ci_u32", sum + 1, &sources));
        }
        let loads = ["ubyte u8", "sshort i16", "dword b32", "dwordx2 b64", "dwordx4 b128"];
        let stores = ["byte b8", "short b16", "dword b32", "dwordx2 b64", "dwordx4 b128"];
        for _ in 0..self.pick(&[1, 1, 2]) {
            let (verb, names) = self.pick(&[("load", loads), ("load", loads), ("store", stores)]);
            let names =
                Vec::from_iter(names[size].split(' ').map(|it| format!("global_{verb}_{it}")));
            let offset = self.pick(&[0, 0, 16, 1024]);
            steps.push(self.access(&names.join(" "), sum, None, value.min(ITEM - 4), offset));
            if self.random.random_ratio(9, 10) {
                steps.push(self.alu("s_waitcnt", 0, &[]));
            }
        }
        steps
    }

    fn noise(&mut self) -> Instruction {
        let [a, b, c] = [(); 3].map(|()| self.register());
        match self.random.random_range(0..8) {
            0 => self.alu("v_mov_b32", a, &[v(b)]),
            1 => self.alu("v_cndmask_b32", a, &[v(b), v(c)]),
            2 => self.alu("v_readlane_b32", 12, &[v(b), int(5)]),
            3 => self.alu("v_mov_b32", a, &[12]),
            4 => self.alu("s_add_u32", 2, &[2, int(16)]),
            5 => self.alu("s_xor_b32", 12, &[12, VCC]),
            _ => self.alu("v_xor_b32", a, &[v(b), v(c)]),
        }
    }

    /// A few idioms, woven together and with noise. Part may be masked, skipped or repeated.
    fn passage(&mut self) -> Vec<u32> {
        let mut steps = self.idiom();
        for _ in 0..self.pick(&[0, 0, 1, 2]) {
            let mut at = self.random.random_range(steps.len() / 2..=steps.len());
            for step in self.idiom() {
                steps.insert(at, step);
                at = self.random.random_range(at + 1..=steps.len().min(at + 2));
            }
        }
        for _ in 0..self.pick(&[0, 1, 3]) {
            let (at, noise) = (self.random.random_range(0..=steps.len()), self.noise());
            steps.insert(at, noise);
        }
        let (head, tail) = steps.split_at(self.random.random_range(0..steps.len()));
        let (head, tail) = (head.concat(), tail.concat());
        let words = |count: usize| count as u16 as u32;
        match self.random.random_range(0..6) {
            0 | 1 => {
                let limit = self.pick(&[0, 5, 20, 63]);
                let test = self.alu("v_cmp_gt_u32", 0, &[int(limit), v(ITEM)]);
                let narrow = self.masks("s_and_saveexec", SAVED, &[VCC]);
                let skip = self.alu("s_cbranch_execz", 0, &[words(tail.len())]);
                let widen = self.masks("s_or", EXEC, &[EXEC, SAVED]);
                match self.random.random() {
                    true => [head, test, narrow, skip, tail, widen].concat(),
                    false => [test, narrow, head, tail, widen].concat(),
                }
            }
            kind @ (2 | 3) => {
                let start = self.alu("s_mov_b32", COUNTER, &[int(0)]);
                let (head, mut tail) =
                    if kind == 2 { (head, tail) } else { (vec![], [head, tail].concat()) };
                let step = self.pick(&[1, 8]);
                tail.extend(self.alu("s_add_u32", COUNTER, &[COUNTER, int(step)]));
                tail.extend(self.alu("s_cmp_lt_u32", 0, &[COUNTER, int(5 * step)]));
                let back = self.alu("s_cbranch_scc1", 0, &[words(!tail.len())]);
                [start, head, tail, back].concat()
            }
            _ => [head, tail].concat(),
        }
    }

    /// Only some registers are stored at the end, so that the others are dead.
    fn program(&mut self) -> Vec<u32> {
        let mut code = vec![self.alu("v_mov_b32", ITEM, &[v(0)])];
        code.extend((1..ITEM).map(|it| self.alu("v_mul_u32_u24", it, &[int(it as i32), v(ITEM)])));
        code.push(self.alu("s_mov_b64", 2, &[0]));
        code.extend([VCC, VCC + 1, COUNTER, 12].map(|it| self.alu("s_mov_b32", it, &[int(0)])));
        for _ in 0..self.random.random_range(1..4) {
            code.push(self.passage());
        }
        code.push(self.alu("v_mul_u32_u24", ITEM, &[int(32), v(ITEM)]));
        code.push(self.alu("s_waitcnt", 0, &[]));
        for word in 0..self.pick(&[0, 2, 8]) {
            let register = self.register();
            code.push(self.access(
                "global_store_dword global_store_b32",
                ITEM,
                Some(4),
                register,
                4 * word,
            ));
        }
        code.push(self.alu("s_endpgm", 0, &[]));
        code.concat()
    }
}

/// The outcome and the memory, and whether there was a fault.
fn run(writer: &Writer, code: &[u32], seed: u64, tuning: Tuning) -> (String, bool) {
    let gpu = Gpu::default();
    // A wave that loads from unwritten memory leaves its block there.
    let buffer = if seed.is_multiple_of(3) { gpu.fresh(BYTES) } else { gpu.map(BYTES, |_| {}) };
    gpu.write(buffer, &Vec::from_iter((0..BYTES as u32 / 4).map(|it| it * 7 % 200)));
    let results = gpu.map(BYTES, |_| {});
    let mut descriptor = [0_u32; 16];
    (descriptor[4], descriptor[12], descriptor[13]) = (CODE as u32, 0xAF0 << 12 | 4, 6 << 1);
    descriptor[14] = 0b1110 | u32::from(writer.is_narrow) << 10;
    let launch = Launch {
        descriptor: bytemuck::cast(descriptor),
        descriptor_address: 0,
        grid: [384, 1, 1],
        workgroup: [128, 1, 1],
        group_segment_size: 0,
        private_segment_size: 0,
        // The addresses from here cross a multiple of 4 GiB, so carries matter.
        packet_address: buffer + [3840, 8192][seed as usize / 3 % 2],
        queue_address: 0,
        kernarg_address: results,
        dispatch_id: 0,
        seed,
        checks: !seed.is_multiple_of(7),
        is_cooperative: false,
        resident_groups: 2,
    };
    let program = Program::new(writer.target, CODE, bytemuck::cast_slice(code).to_vec());
    let dispatch = Dispatch::new(Arc::new(program.with_tuning(tuning)), launch).unwrap();
    assert_eq!(dispatch.work_alone(&mut Worker::default(), &gpu, 1 << 20), Progress::Done);
    let outcome = untimed(dispatch.finish());
    let memory = [buffer, results].map(|it| gpu.read::<u32>(it, BYTES / 4));
    let digest = memory
        .concat()
        .iter()
        .fold(0_u64, |sum, &it| (sum ^ u64::from(it)).wrapping_mul(0x100_0000_01B3));
    (format!("{digest:x} {outcome:x?}"), outcome.fault.is_some())
}

#[test]
fn putting_off_address_arithmetic_changes_nothing() {
    let programs = 300 * rounds();
    let chips = [("gfx90a", false), ("gfx942", false), ("gfx1030", false), ("gfx1100", true)];
    for (name, is_narrow) in chips {
        let (target, random) = (target(name), ChaCha8Rng::seed_from_u64(0));
        let mut writer = Writer { target, opcodes: opcodes(target).collect(), is_narrow, random };
        let mut faults = 0;
        for seed in 0..programs {
            writer.random = ChaCha8Rng::seed_from_u64(seed);
            let code = writer.program();
            let best = if seed.is_multiple_of(5) {
                Tuning::best().without_avx512()
            } else {
                Tuning::best()
            };
            let [fast, plain] = [best, Tuning::PLAIN].map(|it| run(&writer, &code, seed, it));
            assert_eq!(fast.0, plain.0, "{name}, seed {seed}: {code:x?}");
            faults += u64::from(plain.1);
        }
        // A fault names its address, so those programs test something too.
        assert!((1..programs * 3 / 4).contains(&faults), "{name}: {faults} faulted");
    }
}
