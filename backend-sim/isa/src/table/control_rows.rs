//! Branches, waits, barriers, messages and hardware registers.

use super::operation::{Awaited, Control, Meaning, Rows};
use crate::instruction::registers::{EXEC, SCC, VCC};
use crate::state::op::plain;

pub(super) fn add(rows: &mut Rows) {
    use Control::*;
    macro_rules! branch {
        ($register:expr, |$wave:ident| $taken:expr) => {
            Branch(
                Some($register),
                plain!(|$wave, op| if $taken {
                    $wave.pc = op.immediate
                }),
            )
        };
    }
    let controls = [
        ("s_branch", Branch(None, plain!(|w, op| w.pc = op.immediate))),
        ("s_cbranch_scc0", branch!(SCC, |w| !w.scc())),
        ("s_cbranch_scc1", branch!(SCC, |w| w.scc())),
        ("s_cbranch_vccz", branch!(VCC, |w| w.vcc() == 0)),
        ("s_cbranch_vccnz", branch!(VCC, |w| w.vcc() != 0)),
        ("s_cbranch_execz", branch!(EXEC, |w| w.exec() == 0)),
        ("s_cbranch_execnz", branch!(EXEC, |w| w.exec() != 0)),
        ("s_call_b64", Call),
        ("s_getpc_b64", GetPc),
        ("s_setpc_b64", SetPc),
        ("s_swappc_b64", SwapPc),
        ("s_endpgm", End),
        ("s_trap", Trap),
        ("s_sethalt", Halt),
        ("s_sleep", Sleep),
        ("s_barrier", Barrier),
        ("s_barrier_signal", SignalBarrier { tells_first: false }),
        ("s_barrier_signal_isfirst", SignalBarrier { tells_first: true }),
        ("s_barrier_wait", AwaitBarrier),
        ("s_waitcnt", WaitFor(Awaited::Fields)),
        ("s_wait_idle", WaitFor(Awaited::Everything)),
        ("s_waitcnt_lgkmcnt", WaitFor(Awaited::ScalarsAndLds)),
        ("s_wait_kmcnt", WaitFor(Awaited::Scalars)),
        ("s_wait_dscnt", WaitFor(Awaited::Lds)),
        ("s_wait_loadcnt", WaitFor(Awaited::Loads)),
        ("s_wait_storecnt", WaitFor(Awaited::Stores)),
        ("s_wait_loadcnt_dscnt", WaitFor(Awaited::LoadsAndLds)),
        ("s_wait_storecnt_dscnt", WaitFor(Awaited::StoresAndLds)),
        ("s_sendmsg", Message),
        ("s_sendmsg_rtn_b32", Query { words: 1 }),
        ("s_sendmsg_rtn_b64", Query { words: 2 }),
        ("s_getreg_b32", GetRegister),
        ("s_setreg_b32", SetRegister { literal: false }),
        ("s_setreg_imm32_b32", SetRegister { literal: true }),
        ("s_round_mode", SetMode { lowest: 0 }),
        ("s_denorm_mode", SetMode { lowest: 4 }),
        ("s_movrels_b32", MoveRelative { source: true, words: 1 }),
        ("s_movrels_b64", MoveRelative { source: true, words: 2 }),
        ("s_movreld_b32", MoveRelative { source: false, words: 1 }),
        ("s_movreld_b64", MoveRelative { source: false, words: 2 }),
        ("s_setvskip", SkipVector),
        ("s_set_gpr_idx_on", IndexingOn),
        ("s_set_gpr_idx_off", IndexingOff),
        ("s_set_gpr_idx_mode", IndexingMode),
    ];
    for (name, control) in controls {
        rows.add(name, Meaning::Control(control));
    }
}
