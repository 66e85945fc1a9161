//! Memory instructions. One row serves every encoding, since that only says how an address is formed.

use Atomic::*;

use super::operation::{Meaning, MemoryOp, Rows};
use crate::arch::Scope;
use crate::exec::gws::GlobalSync;
use crate::instruction::atomic::Atomic;
use crate::instruction::image::ImageOp;
use crate::instruction::transfer::{Action, Part};

const fn load(signed: bool, part: Part) -> Action {
    Action::Load { signed, part }
}

const LOAD: Action = load(false, Part::Whole);
const STORE: Action = Action::Store { part: Part::Whole };
const STORE_HIGH: Action = Action::Store { part: Part::High };

#[rustfmt::skip]
const MOVES: [(&str, Action, u8); 24] = [
    ("load_u8", LOAD, 1), ("load_i8", load(true, Part::Whole), 1),
    ("load_u16", LOAD, 2), ("load_i16", load(true, Part::Whole), 2),
    ("load_b32", LOAD, 4), ("load_b64", LOAD, 8), ("load_b96", LOAD, 12), ("load_b128", LOAD, 16),
    ("load_b256", LOAD, 32), ("load_b512", LOAD, 64),
    ("load_d16_u8", load(false, Part::Low), 1), ("load_d16_hi_u8", load(false, Part::High), 1),
    ("load_d16_i8", load(true, Part::Low), 1), ("load_d16_hi_i8", load(true, Part::High), 1),
    ("load_d16_b16", load(false, Part::Low), 2), ("load_d16_hi_b16", load(false, Part::High), 2),
    ("store_b8", STORE, 1), ("store_b16", STORE, 2),
    ("store_b32", STORE, 4), ("store_b64", STORE, 8), ("store_b96", STORE, 12), ("store_b128", STORE, 16),
    ("store_d16_hi_b8", STORE_HIGH, 1), ("store_d16_hi_b16", STORE_HIGH, 2),
];

/// Each name is completed by the width, 32 or 64.
#[rustfmt::skip]
const ATOMICS: [(&str, Atomic); 23] = [
    ("swap_b", Swap), ("cmpswap_b", CompareSwap), ("condxchg32_b", SwapMarked),
    ("add_u", Add), ("sub_u", Subtract), ("rsub_u", SubtractFrom),
    ("sub_clamp_u", SaturatingSubtract), ("cond_sub_u", ConditionalSubtract), ("wrap_b", Wrap),
    ("inc_u", Increment), ("dec_u", Decrement),
    ("min_i", SignedMin), ("min_u", Min), ("max_i", SignedMax), ("max_u", Max),
    ("and_b", And), ("or_b", Or), ("xor_b", Xor), ("mskor_b", MaskOr),
    ("cmpswap_f", FloatCompareSwap), ("add_f", FloatAdd), ("min_f", FloatMin), ("max_f", FloatMax),
];

pub(super) fn add(rows: &mut Rows) {
    let mut add = |name: &str, op: MemoryOp| {
        rows.add(name, Meaning::Memory(op));
    };
    add("image_load", MemoryOp::Image(ImageOp::Load));
    add("image_store", MemoryOp::Image(ImageOp::Store));
    add("image_get_resinfo", MemoryOp::Image(ImageOp::Measure));
    add("image_sample", MemoryOp::Image(ImageOp::Sample));
    add("image_sample_d", MemoryOp::Image(ImageOp::SampleWithSlopes));
    add("image_sample_d_g16", MemoryOp::Image(ImageOp::SampleWithShortSlopes));
    add("image_gather4_lz", MemoryOp::Image(ImageOp::Gather));
    for (name, action, bytes) in MOVES {
        add(name, MemoryOp::Move(action, bytes));
        add(&format!("buffer_{name}"), MemoryOp::ScalarBuffer(action, bytes));
        if !matches!(action, Action::Store { .. }) {
            add(&format!("{name}_lds"), MemoryOp::IntoLds(action, bytes));
        }
    }

    let sized = ATOMICS.into_iter().flat_map(|(name, atomic)| {
        [4, 8].map(|bytes| (format!("{name}{}", 8 * bytes), atomic, bytes))
    });
    let packed = [("pk_add_f16".into(), HalfAdd, 4), ("pk_add_bf16".into(), BrainAdd, 4)];
    for (name, atomic, bytes) in sized.chain(packed) {
        // Only LDS has opcodes that return. Elsewhere that is up to a bit of the encoding.
        let action = |returns| Action::Atomic { atomic, returns };
        add(&format!("atomic_{name}"), MemoryOp::Move(action(false), bytes));
        add(&format!("atomic_{name}_rtn"), MemoryOp::Move(action(true), bytes));
        add(&format!("buffer_atomic_{name}"), MemoryOp::ScalarBuffer(action(false), bytes));
    }

    let exchange = Action::Atomic { atomic: Swap, returns: true };
    for (verb, action) in [("load", LOAD), ("store", STORE), ("storexchg", exchange)] {
        for bytes in [4, 8] {
            add(&format!("{verb}_2addr_b{}", 8 * bytes), MemoryOp::Pair(action, bytes, 1));
            add(
                &format!("{verb}_2addr_stride64_b{}", 8 * bytes),
                MemoryOp::Pair(action, bytes, 64),
            );
        }
    }

    for (verb, store) in [("load", false), ("store", true)] {
        let formatted = |components, part| MemoryOp::Formatted { store, components, part };
        for (components, fields) in (1..).zip(["x", "xy", "xyz", "xyzw"]) {
            add(&format!("{verb}_format_{fields}"), formatted(components, None));
            add(&format!("{verb}_format_d16_{fields}"), formatted(components, Some(Part::Low)));
        }
        add(&format!("{verb}_format_d16_hi_x"), formatted(1, Some(Part::High)));
    }

    let others = [
        ("load_addtid_b32", MemoryOp::ByLane(LOAD)),
        ("store_addtid_b32", MemoryOp::ByLane(STORE)),
        ("ds_read_b64_tr_b16", MemoryOp::Transposed { bits: 16, bytes: 8 }),
        ("ds_read_b64_tr_b8", MemoryOp::Transposed { bits: 8, bytes: 8 }),
        ("ds_read_b64_tr_b4", MemoryOp::Transposed { bits: 4, bytes: 8 }),
        ("ds_read_b96_tr_b6", MemoryOp::Transposed { bits: 6, bytes: 12 }),
        ("global_load_tr_b128", MemoryOp::Transposed { bits: 16, bytes: 16 }),
        ("global_load_tr_b64", MemoryOp::Transposed { bits: 8, bytes: 8 }),
        ("ds_swizzle_b32", MemoryOp::Swizzle),
        ("ds_permute_b32", MemoryOp::Push),
        ("ds_bpermute_b32", MemoryOp::Pull { fetches_inactive: false }),
        ("ds_bpermute_fi_b32", MemoryOp::Pull { fetches_inactive: true }),
        ("ds_append", MemoryOp::Count(Add)),
        ("ds_consume", MemoryOp::Count(Subtract)),
        ("ds_gws_init", MemoryOp::GlobalSync(GlobalSync::Initialise)),
        ("ds_gws_barrier", MemoryOp::GlobalSync(GlobalSync::Barrier)),
        ("ds_gws_sema_p", MemoryOp::GlobalSync(GlobalSync::Acquire)),
        ("ds_gws_sema_v", MemoryOp::GlobalSync(GlobalSync::Release)),
        ("ds_gws_sema_br", MemoryOp::GlobalSync(GlobalSync::ReleaseMany)),
        ("ds_gws_sema_release_all", MemoryOp::GlobalSync(GlobalSync::ReleaseAll)),
        ("s_memtime", MemoryOp::Cycles),
        ("s_memrealtime", MemoryOp::Time),
    ];
    others.into_iter().for_each(|(name, op)| add(name, op));

    for (name, scope, invalidates, writes_back) in [
        ("invalidate", None, true, false),
        ("invalidate_group", Some(Scope::Group), true, false),
        ("invalidate_agent", Some(Scope::Agent), true, false),
        ("invalidate_system", Some(Scope::System), true, false),
        ("write_back", None, false, true),
        ("write_back_and_invalidate", None, true, true),
    ] {
        add(name, MemoryOp::Cache { scope, invalidates, writes_back });
    }
}
