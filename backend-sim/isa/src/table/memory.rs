//! Scalar, LDS, flat and buffer memory instructions.

use super::Encoding::{Ds, Flat, Global, Mtbuf, Mubuf, Scratch, Smem};
use super::{Encoding, Meaning, Opcode, Rows};
use crate::exec::access::{Action, Part};
use crate::exec::atomic::Atomic::{self, *};
use crate::exec::gws::Operation;

/// What a memory instruction does. Its encoding says how the address is formed.
#[derive(Clone, Copy)]
pub(crate) enum MemoryOp {
    /// Moves this many bytes for each lane, or for the wave.
    Move(Action, u8),
    /// As `Move`, through a buffer descriptor in scalar registers.
    ScalarBuffer(Action, u8),
    /// Two LDS moves, whose offsets count this many elements.
    Pair(Action, u8, u8),
    /// An LDS move addressed by `M0` and the lane.
    ByLane(Action),
    /// A load whose result goes to LDS.
    IntoLds(Action, u8),
    /// Converts this many components from or to a buffer's format.
    Formatted {
        store: bool,
        components: u8,
        part: Option<Part>,
    },
    Swizzle,
    Permute {
        pull: bool,
    },
    /// Adds the number of active lanes to an LDS counter, or takes it away.
    Count(Atomic),
    GlobalSync(Operation),
    Time,
    Cycles,
    /// Writes back or invalidates a cache.
    Cache {
        invalidates: bool,
    },
}

const fn load(signed: bool, part: Part) -> Action {
    Action::Load { signed, part }
}

const LOAD: Action = load(false, Part::Whole);
const STORE: Action = Action::Store { part: Part::Whole };
const STORE_HIGH: Action = Action::Store { part: Part::High };

/// Whether a flat, buffer or scalar atomic returns the old value is up to a bit of its encoding.
const fn atomic(atomic: Atomic, returns: bool) -> Action {
    Action::Atomic { atomic, returns }
}

/// Numbered from 16 in the flat, global, scratch and buffer encodings alike.
const MOVES: [(&str, Action, u8); 22] = [
    ("load_ubyte", LOAD, 1),
    ("load_sbyte", load(true, Part::Whole), 1),
    ("load_ushort", LOAD, 2),
    ("load_sshort", load(true, Part::Whole), 2),
    ("load_dword", LOAD, 4),
    ("load_dwordx2", LOAD, 8),
    ("load_dwordx3", LOAD, 12),
    ("load_dwordx4", LOAD, 16),
    ("store_byte", STORE, 1),
    ("store_byte_d16_hi", STORE_HIGH, 1),
    ("store_short", STORE, 2),
    ("store_short_d16_hi", STORE_HIGH, 2),
    ("store_dword", STORE, 4),
    ("store_dwordx2", STORE, 8),
    ("store_dwordx3", STORE, 12),
    ("store_dwordx4", STORE, 16),
    ("load_ubyte_d16", load(false, Part::Low), 1),
    ("load_ubyte_d16_hi", load(false, Part::High), 1),
    ("load_sbyte_d16", load(true, Part::Low), 1),
    ("load_sbyte_d16_hi", load(true, Part::High), 1),
    ("load_short_d16", load(false, Part::Low), 2),
    ("load_short_d16_hi", load(false, Part::High), 2),
];

/// In opcode order. The 64-bit forms come 32 later.
#[rustfmt::skip]
const INTEGER_ATOMICS: [(&str, Atomic); 13] = [
    ("swap", Swap), ("cmpswap", CompareSwap), ("add", Add), ("sub", Subtract),
    ("smin", SignedMin), ("umin", Min), ("smax", SignedMax), ("umax", Max),
    ("and", And), ("or", Or), ("xor", Xor), ("inc", Increment), ("dec", Decrement),
];

impl Rows {
    fn memory(&mut self, encoding: Encoding, number: u16, name: &str, op: MemoryOp) -> &mut Opcode {
        self.add(encoding, number, name, Meaning::Memory(op))
    }

    fn integer_atomics(
        &mut self,
        encoding: Encoding,
        first: u16,
        prefix: &str,
        op: fn(Action, u8) -> MemoryOp,
    ) {
        for (number, (name, kind)) in (first..).zip(INTEGER_ATOMICS) {
            let name = format!("{prefix}_atomic_{name}");
            self.memory(encoding, number, &name, op(atomic(kind, false), 4));
            self.memory(encoding, number + 32, &format!("{name}_x2"), op(atomic(kind, false), 8));
        }
    }
}

pub(super) fn add(rows: &mut Rows) {
    scalar(rows);
    vector(rows);
    buffer(rows);
    lds_atomics(rows);
    lds(rows);
}

fn scalar(rows: &mut Rows) {
    for (i, suffix) in (0..).zip(["dword", "dwordx2", "dwordx4", "dwordx8", "dwordx16"]) {
        let bytes = 4 << i;
        for (first, verb, action, widths) in [(0, "load", LOAD, 5), (16, "store", STORE, 3)] {
            if i < widths {
                rows.memory(
                    Smem,
                    first + i,
                    &format!("s_{verb}_{suffix}"),
                    MemoryOp::Move(action, bytes),
                );
                let name = format!("s_buffer_{verb}_{suffix}");
                rows.memory(Smem, first + 8 + i, &name, MemoryOp::ScalarBuffer(action, bytes));
            }
            if i < 3 {
                rows.add(
                    Smem,
                    first + 5 + i,
                    &format!("s_scratch_{verb}_{suffix}"),
                    Meaning::Unsupported,
                );
            }
        }
    }
    rows.integer_atomics(Smem, 64, "s_buffer", MemoryOp::ScalarBuffer);
    rows.integer_atomics(Smem, 128, "s", MemoryOp::Move);
    for (number, name) in (32..).zip(["inv", "wb", "inv_vol", "wb_vol"]) {
        let op = MemoryOp::Cache { invalidates: name.starts_with("inv") };
        rows.memory(Smem, number, &format!("s_dcache_{name}"), op);
    }
    rows.memory(Smem, 36, "s_memtime", MemoryOp::Cycles);
    rows.memory(Smem, 37, "s_memrealtime", MemoryOp::Time);
    let hints = ["s_atc_probe", "s_atc_probe_buffer", "s_dcache_discard", "s_dcache_discard_x2"];
    for (number, name) in (38..).zip(hints) {
        rows.add(Smem, number, name, Meaning::Nothing);
    }
}

fn vector(rows: &mut Rows) {
    for (encoding, prefix) in
        [(Flat, "flat"), (Scratch, "scratch"), (Global, "global"), (Mubuf, "buffer")]
    {
        for (number, (name, action, bytes)) in (16..).zip(MOVES) {
            rows.memory(
                encoding,
                number,
                &format!("{prefix}_{name}"),
                MemoryOp::Move(action, bytes),
            );
            if number <= 20 && matches!(encoding, Scratch | Global) {
                let name = format!("{prefix}_{}", name.replace("load", "load_lds"));
                rows.memory(encoding, number + 22, &name, MemoryOp::IntoLds(action, bytes))
                    .gfx942();
            }
        }
        if encoding == Scratch {
            continue;
        }
        rows.integer_atomics(encoding, 64, prefix, MemoryOp::Move);
        let floats = [
            (77, "add_f32", FloatAdd, 4, encoding == Flat),
            (78, "pk_add_f16", HalfAdd, 4, encoding == Flat),
            (79, "add_f64", FloatAdd, 8, false),
            (80, "min_f64", FloatMin, 8, false),
            (81, "max_f64", FloatMax, 8, false),
            (82, "pk_add_bf16", BrainAdd, 4, true),
        ];
        for (number, name, kind, bytes, gfx942_only) in floats {
            if encoding == Mubuf && kind == BrainAdd {
                continue;
            }
            let op = MemoryOp::Move(atomic(kind, false), bytes);
            let row = rows.memory(encoding, number, &format!("{prefix}_atomic_{name}"), op);
            if gfx942_only {
                row.gfx942();
            }
        }
    }
}

fn buffer(rows: &mut Rows) {
    for number in 0..16 {
        let (components, store, halves) = (number as u8 % 4 + 1, number & 4 != 0, number & 8 != 0);
        let verb = if store { "store" } else { "load" };
        let (width, fields) = (if halves { "d16_" } else { "" }, &"xyzw"[..components.into()]);
        let name = format!("buffer_{verb}_format_{width}{fields}");
        let op = MemoryOp::Formatted { store, components, part: halves.then_some(Part::Low) };
        rows.memory(Mubuf, number, &name, op);
        rows.memory(Mtbuf, number, &format!("t{name}"), op);
    }
    let high = |store| MemoryOp::Formatted { store, components: 1, part: Some(Part::High) };
    let cache = |invalidates| MemoryOp::Cache { invalidates };
    rows.memory(Mubuf, 38, "buffer_load_format_d16_hi_x", high(false));
    rows.memory(Mubuf, 39, "buffer_store_format_d16_hi_x", high(true));
    rows.memory(Mubuf, 40, "buffer_wbl2", cache(false));
    rows.memory(Mubuf, 41, "buffer_invl2", cache(true)).gfx90a();
    rows.memory(Mubuf, 41, "buffer_inv", cache(true)).gfx942();
    rows.add(Mubuf, 61, "buffer_store_lds_dword", Meaning::Unsupported);
    rows.memory(Mubuf, 62, "buffer_wbinvl1", cache(true));
    rows.memory(Mubuf, 63, "buffer_wbinvl1_vol", cache(true));
}

fn lds_atomics(rows: &mut Rows) {
    #[rustfmt::skip]
    let atomics = [
        (0, "add", 'u', Add), (1, "sub", 'u', Subtract), (2, "rsub", 'u', SubtractFrom),
        (3, "inc", 'u', Increment), (4, "dec", 'u', Decrement),
        (5, "min", 'i', SignedMin), (6, "max", 'i', SignedMax), (7, "min", 'u', Min), (8, "max", 'u', Max),
        (9, "and", 'b', And), (10, "or", 'b', Or), (11, "xor", 'b', Xor), (12, "mskor", 'b', MaskOr),
        (16, "cmpst", 'b', CompareSwap), (17, "cmpst", 'f', FloatCompareSwap),
        (18, "min", 'f', FloatMin), (19, "max", 'f', FloatMax),
    ];
    for (wide, bits, bytes, float_add) in [(0, 32, 4, 21), (64, 64, 8, 92)] {
        let numbered =
            atomics.map(|(number, name, letter, kind)| (number + wide, name, letter, kind));
        for (number, name, letter, kind) in
            numbered.into_iter().chain([(float_add, "add", 'f', FloatAdd)])
        {
            let op = |returns| MemoryOp::Move(atomic(kind, returns), bytes);
            rows.memory(Ds, number, &format!("ds_{name}_{letter}{bits}"), op(false));
            rows.memory(Ds, number + 32, &format!("ds_{name}_rtn_{letter}{bits}"), op(true));
        }
        // Each of these is followed by its two paired forms.
        for (number, name, suffix, action) in [
            (13, "write", "", STORE),
            (45, "wrxchg", "_rtn", atomic(Swap, true)),
            (54, "read", "", LOAD),
        ] {
            let name = |pair| format!("ds_{name}{pair}{suffix}_b{bits}");
            rows.memory(Ds, number + wide, &name(""), MemoryOp::Move(action, bytes));
            rows.memory(Ds, number + wide + 1, &name("2"), MemoryOp::Pair(action, bytes, 1));
            rows.memory(Ds, number + wide + 2, &name("2st64"), MemoryOp::Pair(action, bytes, 64));
        }
    }
    for (number, name, kind) in [(23, "f16", HalfAdd), (24, "bf16", BrainAdd)] {
        let op = |returns| MemoryOp::Move(atomic(kind, returns), 4);
        rows.memory(Ds, number, &format!("ds_pk_add_{name}"), op(false)).gfx942();
        rows.memory(Ds, number + 160, &format!("ds_pk_add_rtn_{name}"), op(true)).gfx942();
    }
}

fn lds(rows: &mut Rows) {
    use MemoryOp::{ByLane, Count, GlobalSync, Move, Permute, Swizzle};
    let all = [
        (29, "ds_write_addtid_b32", ByLane(STORE)),
        (30, "ds_write_b8", Move(STORE, 1)),
        (31, "ds_write_b16", Move(STORE, 2)),
        (52, "ds_wrap_rtn_b32", Move(atomic(Wrap, true), 4)),
        (57, "ds_read_i8", Move(load(true, Part::Whole), 1)),
        (58, "ds_read_u8", Move(LOAD, 1)),
        (59, "ds_read_i16", Move(load(true, Part::Whole), 2)),
        (60, "ds_read_u16", Move(LOAD, 2)),
        (61, "ds_swizzle_b32", Swizzle),
        (62, "ds_permute_b32", Permute { pull: false }),
        (63, "ds_bpermute_b32", Permute { pull: true }),
        (84, "ds_write_b8_d16_hi", Move(STORE_HIGH, 1)),
        (85, "ds_write_b16_d16_hi", Move(STORE_HIGH, 2)),
        (86, "ds_read_u8_d16", Move(load(false, Part::Low), 1)),
        (87, "ds_read_u8_d16_hi", Move(load(false, Part::High), 1)),
        (88, "ds_read_i8_d16", Move(load(true, Part::Low), 1)),
        (89, "ds_read_i8_d16_hi", Move(load(true, Part::High), 1)),
        (90, "ds_read_u16_d16", Move(load(false, Part::Low), 2)),
        (91, "ds_read_u16_d16_hi", Move(load(false, Part::High), 2)),
        (126, "ds_condxchg32_rtn_b64", Move(atomic(SwapMarked, true), 8)),
        (152, "ds_gws_sema_release_all", GlobalSync(Operation::ReleaseAll)),
        (153, "ds_gws_init", GlobalSync(Operation::Initialise)),
        (154, "ds_gws_sema_v", GlobalSync(Operation::Release)),
        (155, "ds_gws_sema_br", GlobalSync(Operation::ReleaseMany)),
        (156, "ds_gws_sema_p", GlobalSync(Operation::Acquire)),
        (157, "ds_gws_barrier", GlobalSync(Operation::Barrier)),
        (182, "ds_read_addtid_b32", ByLane(LOAD)),
        (189, "ds_consume", Count(Subtract)),
        (190, "ds_append", Count(Add)),
        (222, "ds_write_b96", Move(STORE, 12)),
        (223, "ds_write_b128", Move(STORE, 16)),
        (254, "ds_read_b96", Move(LOAD, 12)),
        (255, "ds_read_b128", Move(LOAD, 16)),
    ];
    for (number, name, op) in all {
        rows.memory(Ds, number, name, op);
    }
    rows.add(Ds, 20, "ds_nop", Meaning::Nothing);
}
