//! What a kernel's binary tells of one of its instructions.

use doorbell::code_object::{ArgumentKind, Hidden};
use doorbell_isa as isa;

use super::facts::KernelFacts;

/// From this release on, LLVM leaves an exchange whose result is unused as it is.
const KEEPS_EXCHANGES: u32 = 17;

impl KernelFacts {
    pub(crate) fn encoded(&self, pc: u64) -> isa::Encoded {
        self.code_from(pc).and_then(|(target, code)| isa::encoded(target, code)).unwrap_or_default()
    }

    /// Whether its compiler turns an exchange whose result is unused into a store.
    pub(crate) fn hides_exchanges(&self) -> bool {
        self.code.as_ref().and_then(|it| it.0.oldest_clang()).is_some_and(|it| it < KEEPS_EXCHANGES)
    }

    /// Whether it has `printf` or `malloc`, and a compiler as old as HIP 5.2's.
    pub(crate) fn may_call_old_hip(&self) -> bool {
        let mut arguments = self.symbol.arguments.iter().flatten();
        self.hides_exchanges()
            && arguments.any(|it| it.kind == ArgumentKind::Hidden(Hidden::HostcallBuffer))
    }

    /// Whether the line table starts a row for the instruction, or for the moves and waits that prepare
    /// it. A store that replaces an exchange has none.
    pub(crate) fn has_own_place(&self, pc: u64) -> bool {
        let place = self.frames_at(pc);
        let prepares = |pc: u64, size: u64| {
            let listed =
                self.code_from(pc).and_then(|(target, code)| isa::list(target, code).next());
            let name = listed
                .filter(|it| u64::from(it.size) == size)
                .and_then(|it| it.opcode)
                .map(|it| it.mnemonic);
            name.is_some_and(|it| {
                ["s_wait", "s_nop", "v_mov_", "v_pk_mov_"].iter().any(|stem| it.starts_with(stem))
            })
        };
        let earlier = |&pc: &u64| {
            [8, 4]
                .into_iter()
                .find(|&size| prepares(pc.wrapping_sub(size), size))
                .map(|size| pc - size)
        };
        place.first().is_some_and(|it| it.column > 0)
            && std::iter::successors(Some(pc), earlier)
                .any(|pc| self.frames_at(pc.wrapping_sub(4)) != place)
    }

    /// Whether the instruction is part of the device heap's `malloc` or `free`, or is called by them.
    pub(crate) fn is_allocators(&self, site: &isa::Site) -> bool {
        let Some((object, region)) = &self.code else { return false };
        let offsets = site.callers.iter().chain([&site.pc]).filter_map(|&pc| region.offset_of(pc));
        let functions = object.functions();
        let mut holders = offsets
            .filter_map(|at| functions[..functions.partition_point(|it| it.offset <= at)].last());
        holders.any(|it| it.name.starts_with("__ockl_dm_"))
    }
}
