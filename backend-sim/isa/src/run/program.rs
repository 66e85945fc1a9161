//! Loaded code, decoded a block at a time as waves reach it.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rustc_hash::FxHashMap;

use super::opcodes::OpcodeSet;
use crate::arch::Target;
use crate::decode::code::{Code, CodeBytes, Landmarks};
use crate::lower::block;
use crate::lower::block::Block;
use crate::lower::builder::Variant;
use crate::lower::liveness::Liveness;
use crate::state::tuning::Tuning;

/// Instruction words covered by one page of the block table.
const PAGE_WORDS: usize = 256;

type Page = Box<[OnceLock<Arc<Block>>]>;

/// The code of one loaded image. Data may be mixed in: only what runs is decoded.
pub struct Program {
    code: Code,
    liveness: Liveness,
    pub(super) tuning: Tuning,
    /// Tells this program's blocks from another's in a [`BlockCache`].
    id: u64,
    /// For each word, the first variant decoded from there.
    pages: Box<[OnceLock<Page>]>,
    /// Further variants, which few blocks have.
    variants: Mutex<FxHashMap<(u64, Variant), Arc<Block>>>,
}

impl Program {
    /// Wraps `code`, whose first byte is at the device address `base`.
    pub fn new(target: Target, base: u64, code: Vec<u8>) -> Self {
        Self::shared(target, base, Box::new(code))
    }

    /// Like [`new`](Self::new), for bytes that something else holds.
    pub fn shared(target: Target, base: u64, code: CodeBytes) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let pages =
            (0..(*code).as_ref().len().div_ceil(4 * PAGE_WORDS)).map(|_| OnceLock::new()).collect();
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self {
            code: Code { target, base, bytes: code, landmarks: Landmarks::default() },
            liveness: Liveness::default(),
            tuning: Tuning::best(),
            id,
            pages,
            variants: Mutex::default(),
        }
    }

    /// Tells the checks more about the code.
    pub fn with_landmarks(mut self, landmarks: Landmarks) -> Self {
        self.code.landmarks = landmarks;
        self
    }

    /// Chooses the fast paths, for tests. Call it before anything runs.
    pub fn with_tuning(self, tuning: Tuning) -> Self {
        Self { tuning, ..self }
    }

    /// The instruction set.
    pub fn target(&self) -> Target {
        self.code.target
    }

    fn block(&self, pc: u64, variant: Variant) -> Option<Arc<Block>> {
        let offset = pc.wrapping_sub(self.code.base);
        if !offset.is_multiple_of(4) || self.code.at(pc).is_empty() {
            return None;
        }
        let word = offset as usize / 4;
        let page = self.pages[word / PAGE_WORDS]
            .get_or_init(|| (0..PAGE_WORDS).map(|_| OnceLock::new()).collect());
        let decode =
            || Arc::new(block::lower(&self.code, &self.liveness, self.tuning, pc, variant));
        let first = page[word % PAGE_WORDS].get_or_init(decode);
        if first.variant == variant {
            return Some(Arc::clone(first));
        }
        let mut variants = self.variants.lock().unwrap_or_else(PoisonError::into_inner);
        Some(Arc::clone(variants.entry((pc, variant)).or_insert_with(decode)))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program")
            .field("target", &self.code.target)
            .field("base", &self.code.base)
            .field("len", &self.code.at(self.code.base).len())
            .finish_non_exhaustive()
    }
}

/// The code that a kernel can reach through a function pointer, beyond its own program.
pub trait Programs {
    /// The loaded program that holds `address`.
    fn program_at(&self, _address: u64) -> Option<Arc<Program>> {
        None
    }
}

/// A dispatch's own program, and the others.
pub(crate) type Reachable<'a> = (&'a Program, &'a dyn Programs);

/// One worker's direct-mapped cache of blocks. It also notes which opcodes run, at no cost to a
/// block that is in the cache.
#[derive(Default)]
pub(crate) struct BlockCache {
    slots: Vec<Slot>,
    /// Counts `work` calls.
    call: u64,
    pub(crate) opcodes: OpcodeSet,
    pub(crate) has_new_opcodes: bool,
}

#[derive(Clone, Default)]
struct Slot {
    pc: u64,
    variant: Variant,
    program: u64,
    /// The last call that used the block.
    call: u64,
    block: Option<Arc<Block>>,
}

impl BlockCache {
    const SLOTS: usize = 2048;

    pub(crate) fn begin_call(&mut self) {
        self.slots.resize_with(Self::SLOTS, Slot::default);
        self.call += 1;
    }

    #[inline(always)]
    pub(crate) fn get(
        &mut self,
        code: &Reachable<'_>,
        pc: u64,
        variant: Variant,
    ) -> Option<&Block> {
        // A wave looks at a block before it turns to the exposed variant, so that has its own slot.
        let apart = if variant.has(Variant::EXPOSED) { Self::SLOTS / 2 } else { 0 };
        let index = ((pc >> 2) as usize ^ apart) % Self::SLOTS;
        let slot = &self.slots[index];
        if slot.pc != pc || slot.variant != variant || slot.call != self.call {
            return self.refresh(index, code, pc, variant);
        }
        self.slots[index].block.as_deref()
    }

    #[inline(never)]
    fn refresh(
        &mut self,
        index: usize,
        &(own, others): &Reachable<'_>,
        pc: u64,
        variant: Variant,
    ) -> Option<&Block> {
        let other = own.code.at(pc).is_empty().then(|| others.program_at(pc)).flatten();
        let program = other.as_deref().unwrap_or(own);
        let slot = &mut self.slots[index];
        if (slot.pc, slot.variant, slot.program) != (pc, variant, program.id)
            || slot.block.is_none()
        {
            *slot = Slot {
                pc,
                variant,
                program: program.id,
                call: 0,
                block: program.block(pc, variant),
            };
            for &id in slot.block.iter().flat_map(|block| &block.opcodes) {
                self.has_new_opcodes |= self.opcodes.insert(id);
            }
        }
        slot.call = self.call;
        slot.block.as_deref()
    }
}
