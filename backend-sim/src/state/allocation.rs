//! One range of addresses that GPUs can be given.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Deref, Range};
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use doorbell::{Address, AgentId, Permission, PoolId};
use doorbell_isa::{HeapBlocks, WrittenMap};

use super::arena::Block;
use super::host_pages::{HostPages, Reach};
use crate::base::pages::{Bytes, PAGE, Pages, Window};
use crate::base::{CPU, Label, Site, bit};
use crate::event::{AllocationKind, Region};

/// Device memory with no address.
#[derive(Debug)]
pub struct Backing {
    /// Its name in the C API. It is never zero.
    pub handle: u64,
    /// Where it came from.
    pub pool: PoolId,
    /// Whether it was asked for as pinned.
    pub pinned: bool,
    pub(crate) owner: AgentId,
    pub(crate) contents: Pages,
    /// All its mappings share this.
    pub(crate) written: Option<Arc<WrittenMap>>,
    /// Gone once it is released, since quarantined mappings outlast it.
    pub(crate) file: Mutex<Option<OwnedFd>>,
    pub(crate) made_at: Site,
}

/// What keeps an allocation's addresses and contents valid.
pub(crate) enum Storage {
    Block(Block),
    Pages(Arc<Pages>),
    Mapping(Arc<Backing>),
    /// A variable of finalized HSAIL, whose address is good on the host too.
    Native {
        _library: Arc<dyn Any + Send + Sync>,
    },
    /// The program's own memory, which GPUs reach at the host's address.
    InPlace,
    /// Part of a driver's buffer, whose contents are at `host`. With no keeper, they are the program's own.
    Buffer {
        host: u64,
        _keeper: Option<Arc<dyn Any + Send + Sync>>,
    },
    /// Only what the process has mapped may be touched.
    Pageable,
    Locked {
        host: u64,
        addresses: Window,
        _owner: Option<Vec<u8>>,
    },
}

/// Memory with an address. Whoever holds one can touch its contents safely, even after it is freed,
/// unless those are the program's own.
pub struct Allocation {
    pub(crate) region: Region,
    /// The pool that it came from, if any.
    pub pool: Option<PoolId>,
    /// For `hsa_amd_pointer_info_set_userdata`.
    pub user_data: AtomicU64,
    /// One bit for each agent.
    readers: AtomicU64,
    writers: AtomicU64,
    /// How many locks of a range have yet to be undone.
    pub(super) locks: AtomicU64,
    /// Only for device memory. Call [`Allocation::note_host_touches`] before relying on it.
    pub(crate) written: Option<Arc<WrittenMap>>,
    /// For memory that the device heap may be in.
    pub(crate) heap: Option<Arc<HeapBlocks>>,
    /// The host wrote this device memory over the bus, and has not read it back.
    pub(crate) unflushed: AtomicBool,
    /// Where each block that a sub-allocator has declared starts and ends.
    pub(crate) blocks: Mutex<BTreeMap<u64, u64>>,
    /// One of those has been released, so queued work may have yet to write where a new one lies.
    pub(crate) has_released_block: AtomicBool,
    /// The host addresses that advice has made coarse-grained, or not. A later entry holds over an earlier.
    advice: Mutex<Vec<(Range<u64>, bool)>>,
    /// Where the junk results that it holds were first computed, and from what.
    pub(crate) junk_from: Mutex<Vec<Label>>,
    pub(crate) freed_at: OnceLock<Site>,
    pub(crate) storage: Storage,
    /// Present if its contents are a C program's own, whose pages may be closed.
    pub(crate) host_pages: Option<Arc<HostPages>>,
}

/// Some of an allocation's contents, which can be touched while this lives.
pub(crate) struct Opened<'a> {
    bytes: Bytes<'a>,
    pub(crate) reach: Option<Reach>,
}

impl Opened<'_> {
    pub(crate) fn bytes(&self) -> Bytes<'_> {
        self.bytes
    }
}

impl Deref for Allocation {
    type Target = Region;

    fn deref(&self) -> &Region {
        &self.region
    }
}

impl Allocation {
    /// With no number yet, and open to its owner alone.
    pub(crate) fn new(
        kind: AllocationKind,
        address: u64,
        size: u64,
        owner: AgentId,
        storage: Storage,
        made_at: Site,
    ) -> Self {
        let host_address = match &storage {
            Storage::Block(block) => block.contents().address(),
            Storage::Pages(pages) => pages.address(),
            Storage::Mapping(backing) => backing.contents.address(),
            Storage::Native { .. } | Storage::InPlace | Storage::Pageable => address,
            Storage::Locked { host, .. } | Storage::Buffer { host, .. } => *host,
        };
        let address = Address(address);
        Self {
            region: Region {
                number: 0,
                kind,
                address,
                host_address,
                size,
                owner,
                coarse: true,
                uncached: false,
                is_watched: false,
                made_at,
            },
            pool: None,
            user_data: AtomicU64::new(0),
            readers: AtomicU64::new(bit(owner)),
            writers: AtomicU64::new(bit(owner)),
            locks: AtomicU64::new(1),
            written: None,
            heap: None,
            unflushed: AtomicBool::new(false),
            blocks: Mutex::default(),
            has_released_block: AtomicBool::new(false),
            advice: Mutex::default(),
            junk_from: Mutex::default(),
            freed_at: OnceLock::new(),
            storage,
            host_pages: None,
        }
    }

    /// Use [`Allocation::open`] for what may be a C program's own memory.
    pub(crate) fn contents(&self) -> Bytes<'_> {
        let all = match &self.storage {
            Storage::Block(block) => block.contents(),
            Storage::Pages(pages) => pages.bytes(),
            Storage::Mapping(backing) => backing.contents.bytes(),
            // SAFETY: the variable is in the library, which stays open.
            Storage::Native { .. } => unsafe { Bytes::new(self.address.0, self.size) },
            // SAFETY: only parts that were just found to be mapped are touched. The program asked for
            // unified memory, and so must keep them mapped while its work uses them.
            Storage::Pageable => unsafe { Bytes::new(0, self.size) },
            // SAFETY: we own the memory, or its locker promised that it stays valid while in use.
            Storage::Locked { .. } | Storage::InPlace | Storage::Buffer { .. } => unsafe {
                Bytes::new(self.host_address, self.size)
            },
        };
        all.slice(0, self.size)
    }

    /// Whether `address` is in the gap that is kept after it.
    pub(crate) fn is_followed_by(&self, address: u64) -> bool {
        let room = match &self.storage {
            Storage::Block(block) => block.contents().size(),
            Storage::Locked { addresses, .. } => {
                addresses.address() + addresses.size() - self.address.0
            }
            Storage::Pages(_)
            | Storage::Mapping(_)
            | Storage::Native { .. }
            | Storage::InPlace
            | Storage::Buffer { .. }
            | Storage::Pageable => 0,
        };
        (self.size..room).contains(&address.wrapping_sub(self.address.0))
    }

    /// What an agent may do with it.
    pub fn permission(&self, agent: AgentId) -> Permission {
        let has = |set: &AtomicU64| set.load(SeqCst) & bit(agent) != 0;
        match (has(&self.readers), has(&self.writers)) {
            (true, true) => Permission::ReadWrite,
            (true, false) => Permission::Read,
            (false, true) => Permission::Write,
            (false, false) => Permission::None,
        }
    }

    /// As on hardware, permission to write is permission to read too.
    pub(crate) fn allows(&self, agent: AgentId, write: bool) -> bool {
        let readers = if write { 0 } else { self.readers.load(SeqCst) };
        (readers | self.writers.load(SeqCst)) & bit(agent) != 0
    }

    /// Returns the agents that had access and now have none.
    pub(crate) fn grant_only(&self, agents: u64) -> u64 {
        (self.readers.swap(agents, SeqCst) | self.writers.swap(agents, SeqCst)) & !agents
    }

    /// Sets what each of a set of agents may do, and leaves the others as they are.
    pub(crate) fn permit(&self, agents: u64, permission: Permission) {
        for (set, mask) in [(&self.readers, 1), (&self.writers, 2)] {
            match permission as u8 & mask {
                0 => set.fetch_and(!agents, SeqCst),
                _ => set.fetch_or(agents, SeqCst),
            };
        }
    }

    pub(crate) fn open(&self, offset: u64, size: u64) -> Opened<'_> {
        let bytes = self.contents().slice(offset, size);
        let reach =
            self.host_pages.as_ref().map(|it| it.reach(bytes.address()..bytes.address() + size));
        // SAFETY: a reach is to the same contents, and keeps them open.
        let bytes = reach.as_ref().map_or(bytes, |it| unsafe { Bytes::new(it.address, size) });
        Opened { bytes, reach }
    }

    pub(crate) fn advise(&self, range: Range<u64>, is_coarse: bool) {
        let mut advice = doorbell_host::lock(&self.advice);
        advice.retain(|(old, _)| old.start < range.start || range.end < old.end);
        advice.push((range, is_coarse));
    }

    /// Its region, which is coarse-grained if advice has made all these addresses of a GPU's so.
    pub(crate) fn region_at(&self, ranges: &[Range<u64>]) -> Region {
        if self.owner != CPU {
            return self.region;
        }
        let advice = doorbell_host::lock(&self.advice);
        let is_advised = |range: &Range<u64>| {
            let Range { start, end } = self.in_program(range);
            [start, end - 1].iter().all(|at| {
                advice.iter().rfind(|it| it.0.contains(at)).map_or(self.coarse, |it| it.1)
            })
        };
        Region {
            coarse: if advice.is_empty() { self.coarse } else { ranges.iter().all(is_advised) },
            ..self.region
        }
    }

    pub(crate) fn is_freed(&self) -> bool {
        self.freed_at.get().is_some()
    }

    /// Counts as written each page at these offsets that the host has touched through a large BAR.
    pub(crate) fn note_host_touches(&self, offsets: Range<u64>) {
        if let (Some(written), Some(block)) = (&self.written, self.behind_large_bar())
            && !written.is_written(offsets.clone())
        {
            block.each_touched(offsets, |pages| written.mark(pages));
        }
    }

    /// Whether the host has touched the page at `offset` through a large BAR.
    pub(crate) fn host_has_touched(&self, offset: u64) -> bool {
        let mut is_touched = false;
        if let Some(block) = self.behind_large_bar() {
            block.each_touched(offset..offset + 1, |_| is_touched = true);
        }
        is_touched
    }

    fn behind_large_bar(&self) -> Option<&Block> {
        let Storage::Block(block) = &self.storage else { return None };
        self.written.as_ref()?.has_outside_writer().then_some(block)
    }

    /// Whether a GPU maps the page of `address` in order to reach this.
    pub(crate) fn shares_page_with(&self, address: u64) -> bool {
        let Address(start) = self.address;
        (start / PAGE..(start + self.size).div_ceil(PAGE)).contains(&(address / PAGE))
    }

    pub(crate) fn mark_written(&self, offsets: Range<u64>) {
        if let Some(written) = &self.written {
            written.mark(offsets);
        }
    }
}

impl fmt::Display for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.region, f)
    }
}

impl fmt::Debug for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} at {}", self.address)
    }
}

/// A run of bytes in one allocation, or with none in plain host memory.
#[derive(Clone)]
pub(crate) struct Piece {
    allocation: Option<Arc<Allocation>>,
    offset: u64,
    size: u64,
}

impl Piece {
    /// As many of `size` bytes at `offset` as the allocation has.
    pub(super) fn of(allocation: Arc<Allocation>, offset: u64, size: u64) -> Self {
        let size = size.min(allocation.size.saturating_sub(offset));
        Self { allocation: Some(allocation), offset, size }
    }

    /// # Safety
    /// The range must be valid for the reads and writes that are made of the piece and its clones.
    pub(super) unsafe fn plain(address: Address, size: u64) -> Self {
        Self { allocation: None, offset: address.0, size }
    }

    pub(crate) fn allocation(&self) -> Option<&Arc<Allocation>> {
        self.allocation.as_ref()
    }

    /// From the allocation's start, or else from address 0.
    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    /// Its first `size` bytes.
    pub(crate) fn open(&self, size: u64) -> Opened<'_> {
        assert!(size <= self.size);
        match &self.allocation {
            Some(allocation) => allocation.open(self.offset, size),
            // SAFETY: the caller of `Piece::plain` vouched for the range.
            None => Opened { bytes: unsafe { Bytes::new(self.offset, size) }, reach: None },
        }
    }

    /// Copies `size` bytes from the start of `from`, and with them whether they were ever written.
    pub(crate) fn copy_from(&self, from: &Self, size: u64) {
        self.copy_on_threads(from, size, 1);
    }

    /// Like [`copy_from`](Self::copy_from), and shares a large copy among up to `threads`.
    pub(crate) fn copy_on_threads(&self, from: &Self, size: u64, threads: u32) {
        const LEAST_SHARE: u64 = 4 << 20;
        let [to, source] = [self, from].map(|it| it.open(size));
        from.allocation.iter().for_each(|it| it.note_host_touches(from.offset..from.offset + size));
        let id = |piece: &Self| piece.allocation.as_ref().map(|it| it.number);
        let share = size.div_ceil((size / LEAST_SHARE).clamp(1, threads.into()));
        let copy_part = |start, size| {
            to.bytes().slice(start, size).copy_from(source.bytes().slice(start, size))
        };
        let copy = |start: u64| copy_part(start, share.min(size - start));
        if share == size || id(self) == id(from) {
            copy_part(0, size);
        } else {
            std::thread::scope(|scope| {
                for start in (share..size).step_by(share as usize) {
                    if std::thread::Builder::new().spawn_scoped(scope, move || copy(start)).is_err()
                    {
                        copy(start);
                    }
                }
                copy(0);
            });
        }
        let written = |piece: &Self| piece.allocation.as_ref().and_then(|it| it.written.clone());
        match (written(self), written(from)) {
            (Some(ours), Some(theirs)) => {
                ours.copy_from(self.offset, &theirs, from.offset, size);
                if let Some((to, from)) = self.allocation.as_ref().zip(from.allocation.as_ref())
                    && ours.first_result(self.offset..self.offset + size).is_some()
                {
                    let labels = doorbell_host::lock(&from.junk_from).clone();
                    *doorbell_host::lock(&to.junk_from) = labels;
                }
            }
            (Some(ours), None) => ours.mark(self.offset..self.offset + size),
            (None, _) => {}
        }
    }
}
