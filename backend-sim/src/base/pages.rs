//! Raw memory: the one module that maps pages and follows pointers into them.

use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use doorbell::Permission;
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

/// The size of a page, for the host and for GPUs.
pub const PAGE: u64 = 4096;
const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const LAZY: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

/// A mapping that only clients dereference, so it may have any protection. It is unmapped on drop.
#[derive(Debug)]
pub(crate) struct Window {
    address: u64,
    size: u64,
    /// Somebody else unmaps it.
    is_borrowed: bool,
}

/// A mapping that is readable and writable for all its life, and committed as it is touched.
#[derive(Debug)]
pub(crate) struct Pages(Window);

fn pointer(address: u64) -> *mut c_void {
    std::ptr::with_exposed_provenance_mut(address as usize)
}

/// Whether the process has anything mapped at `address`.
pub(crate) fn is_mapped(address: u64) -> bool {
    is_all_mapped(address & !(PAGE - 1), 1)
}

/// The same for `size` bytes from the start of a page.
pub fn is_all_mapped(address: u64, size: u64) -> bool {
    // SAFETY: an asynchronous sync changes nothing, and fails on a page that is not mapped.
    unsafe { mm::msync(pointer(address), size as usize, mm::MsyncFlags::ASYNC).is_ok() }
}

/// # Safety
/// Nothing of the simulator's may touch these whole pages in a way that `permission` forbids.
pub(crate) unsafe fn protect(addresses: Range<u64>, permission: Permission) -> io::Result<()> {
    let flags = match permission {
        Permission::None => mm::MprotectFlags::empty(),
        Permission::Read => mm::MprotectFlags::READ,
        _ => mm::MprotectFlags::READ | mm::MprotectFlags::WRITE,
    };
    // SAFETY: the caller's promise.
    Ok(unsafe {
        mm::mprotect(pointer(addresses.start), (addresses.end - addresses.start) as usize, flags)
    }?)
}

/// Has the system forget which pages of a mapping are in use. They come back as they are touched.
///
/// # Safety
/// The mapping must be shared, or its contents are lost.
pub(crate) unsafe fn unmap_shared_contents(Range { start, end }: Range<u64>) {
    // SAFETY: the caller's promise.
    let _ = unsafe { mm::madvise(pointer(start), (end - start) as usize, Advice::LinuxDontNeed) };
}

impl Window {
    /// Moves it to `address`, in one step, in place of what is there. It then belongs to that one's owner.
    ///
    /// # Safety
    /// Whatever uses the pages there must be able to use these instead.
    pub(crate) unsafe fn replace(self, address: u64) -> io::Result<()> {
        let (size, flags) = (self.size as usize, mm::MremapFlags::MAYMOVE);
        // SAFETY: the source is our own mapping, and the caller vouches for the destination.
        unsafe { mm::mremap_fixed(pointer(self.address), size, size, flags, pointer(address))? };
        std::mem::forget(self);
        Ok(())
    }

    /// Addresses that fault when touched, at `hint` if that is free.
    pub(crate) fn inaccessible(hint: u64, size: u64) -> io::Result<Self> {
        Self::anonymous(hint, size, ProtFlags::empty(), LAZY)
    }

    /// A view of a file from [`Pages::in_file`], in which stores fault.
    pub(crate) fn read_only(file: &OwnedFd, size: u64) -> io::Result<Self> {
        Self::of_file(file, size, ProtFlags::READ)
    }

    fn anonymous(hint: u64, size: u64, protection: ProtFlags, flags: MapFlags) -> io::Result<Self> {
        // SAFETY: without `FIXED`, the kernel picks addresses that nothing else uses.
        let start = unsafe { mm::mmap_anonymous(pointer(hint), size as usize, protection, flags)? };
        Ok(Self { address: start.expose_provenance() as u64, size, is_borrowed: false })
    }

    fn of_file(file: &OwnedFd, size: u64, protection: ProtFlags) -> io::Result<Self> {
        // SAFETY: without `FIXED`, the kernel picks addresses that nothing else uses.
        let start =
            unsafe { mm::mmap(pointer(0), size as usize, protection, MapFlags::SHARED, file, 0)? };
        Ok(Self { address: start.expose_provenance() as u64, size, is_borrowed: false })
    }

    fn contains(&self, address: u64, size: u64) -> bool {
        let offset = address.checked_sub(self.address);
        offset.and_then(|offset| offset.checked_add(size)).is_some_and(|end| end <= self.size)
    }

    /// Replaces a part with a view of `file`, or with nothing again.
    pub(crate) fn overlay(
        &self,
        address: u64,
        size: u64,
        file: Option<(&OwnedFd, bool)>,
    ) -> io::Result<()> {
        assert!(self.contains(address, size));
        let (at, size) = (pointer(address), size as usize);
        // SAFETY: the range is inside our own mapping, of which no `Bytes` is made.
        unsafe {
            match file {
                Some((file, writable)) => {
                    let protection = if writable { READ_WRITE } else { ProtFlags::READ };
                    mm::mmap(at, size, protection, MapFlags::SHARED | MapFlags::FIXED, file, 0)?
                }
                None => mm::mmap_anonymous(at, size, ProtFlags::empty(), LAZY | MapFlags::FIXED)?,
            };
        }
        Ok(())
    }

    pub(crate) fn address(&self) -> u64 {
        self.address
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if !self.is_borrowed {
            // SAFETY: the mapping is ours, and every `Bytes` of it has ended with its borrow of `Pages`.
            let _ = unsafe { mm::munmap(pointer(self.address), self.size as usize) };
        }
    }
}

impl Pages {
    /// Zeroed memory.
    pub(crate) fn zeroed(size: u64) -> io::Result<Self> {
        Window::anonymous(0, size, READ_WRITE, LAZY).map(Self)
    }

    /// Zeroed memory that can have further views.
    pub(crate) fn shared(size: u64) -> io::Result<Self> {
        Window::anonymous(0, size, READ_WRITE, MapFlags::SHARED | MapFlags::NORESERVE).map(Self)
    }

    /// Part of somebody else's mapping.
    ///
    /// # Safety
    /// It must be readable and writable whenever its bytes are used.
    pub(crate) unsafe fn borrowed(address: u64, size: u64) -> Self {
        Self(Window { address, size, is_borrowed: true })
    }

    /// Zeroed memory, and a second view of it.
    pub(crate) fn with_window(size: u64) -> io::Result<(Self, Window)> {
        let Self(first) = Self::shared(size)?;
        // SAFETY: it was just mapped so.
        let second = unsafe { Self::view_of(first.address..first.address + size)? };
        Ok((Self(first), second.0))
    }

    /// A second view of a shared mapping.
    ///
    /// # Safety
    /// The mapping must be readable and writable.
    pub(crate) unsafe fn view_of(Range { start, end }: Range<u64>) -> io::Result<Self> {
        let size = end - start;
        // SAFETY: the kernel picks the place. Remapping none of a shared mapping only duplicates it.
        let view =
            unsafe { mm::mremap(pointer(start), 0, size as usize, mm::MremapFlags::MAYMOVE)? };
        Ok(Self(Window { address: view.expose_provenance() as u64, size, is_borrowed: false }))
    }

    /// # Safety
    /// As for [`Window::replace`].
    pub(crate) unsafe fn replace(self, address: u64) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.replace(address) }
    }

    /// Zeroed memory, and its file, which can be mapped again and can never shrink.
    pub(crate) fn in_file(size: u64) -> io::Result<(Self, OwnedFd)> {
        let file = fs::memfd_create("doorbell", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, size)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
        Ok((Self(Window::of_file(&file, size, READ_WRITE)?), file))
    }

    /// Asks for huge pages, or for none. It is only advice, so a refusal is ignored.
    pub(crate) fn huge(self, wanted: bool) -> Self {
        let advice = if wanted { Advice::LinuxHugepage } else { Advice::LinuxNoHugepage };
        // SAFETY: the range is our own mapping, and this advice leaves its contents alone.
        let _ = unsafe { mm::madvise(pointer(self.address()), self.size() as usize, advice) };
        self
    }

    pub(crate) fn address(&self) -> u64 {
        self.0.address
    }

    pub(crate) fn size(&self) -> u64 {
        self.0.size
    }

    pub(crate) fn bytes(&self) -> Bytes<'_> {
        // SAFETY: the mapping lasts for the borrow, and nothing can change its protection.
        unsafe { Bytes::new(self.address(), self.size()) }
    }
}

/// Readable and writable memory that clients and kernels may change at any moment.
///
/// No reference other than to an atomic is ever made to it. As with any memory shared with a
/// device, a copy that races with a write gets a mixture of old and new bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bytes<'a> {
    address: u64,
    size: u64,
    owner: std::marker::PhantomData<&'a ()>,
}

macro_rules! atomics {
    ($($name:ident: $atomic:ty),*) => {$(
        #[inline]
        pub(crate) fn $name(self, offset: u64) -> &'a $atomic {
            let size = size_of::<$atomic>() as u64;
            let word = self.slice(offset, size);
            assert!(word.address.is_multiple_of(size));
            // SAFETY: the word is in bounds and aligned, and the memory lasts for `'a`.
            unsafe { <$atomic>::from_ptr(pointer(word.address).cast()) }
        }
    )*};
}

impl<'a> Bytes<'a> {
    /// # Safety
    /// The range must stay valid for `'a`, for whichever of reads and writes are made of it.
    pub(crate) unsafe fn new(address: u64, size: u64) -> Self {
        Self { address, size, owner: std::marker::PhantomData }
    }

    pub(crate) fn address(self) -> u64 {
        self.address
    }

    pub(crate) fn size(self) -> u64 {
        self.size
    }

    pub(crate) fn pointer(self) -> *mut u8 {
        pointer(self.address).cast()
    }

    /// Panics if the part is out of bounds: callers check what comes from clients first.
    #[inline]
    pub(crate) fn slice(self, offset: u64, size: u64) -> Self {
        assert!(offset <= self.size && size <= self.size - offset);
        Self { address: self.address + offset, size, ..self }
    }

    atomics!(u32_at: AtomicU32, u64_at: AtomicU64);

    #[inline]
    pub(crate) fn read(self, offset: u64, to: &mut [u8]) {
        let from = self.slice(offset, to.len() as u64);
        // SAFETY: the source is in bounds, and `to` is a slice of the same length.
        unsafe { doorbell_isa::racy_copy(from.pointer(), to.as_mut_ptr(), to.len()) }
    }

    #[inline]
    pub(crate) fn write(self, offset: u64, from: &[u8]) {
        let to = self.slice(offset, from.len() as u64);
        // SAFETY: the destination is in bounds, and `from` is a slice of the same length.
        unsafe { doorbell_isa::racy_copy(from.as_ptr(), to.pointer(), from.len()) }
    }

    /// Reads whole aligned words, so that it may race with any other access of this kind.
    #[inline]
    pub(crate) fn load_words(self, offset: u64, to: &mut [u32]) {
        let words = to.iter_mut().zip((offset..).step_by(4));
        words.for_each(|(word, at)| *word = self.u32_at(at).load(Relaxed));
    }

    /// The counterpart of [`Bytes::load_words`].
    #[inline]
    pub(crate) fn store_words(self, offset: u64, from: &[u32]) {
        let words = from.iter().zip((offset..).step_by(4));
        words.for_each(|(&word, at)| self.u32_at(at).store(word, Relaxed));
    }

    /// Asks for the first byte's cache line ahead of its use.
    #[inline]
    pub(crate) fn prefetch(self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch has no effect that a program can see, and x86-64 always has SSE.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(self.pointer().cast());
        }
    }

    pub(crate) fn copy_from(self, from: Bytes<'_>) {
        assert_eq!(self.size, from.size);
        // SAFETY: both are valid for this size, and `copy` allows overlap.
        unsafe { doorbell_isa::racy_copy(from.pointer(), self.pointer(), self.size as usize) }
    }

    /// Copies whole pages to fresh ones, and leaves those uncommitted that would get only zeros.
    pub(crate) fn copy_to_zeroed(self, from: Bytes<'_>) {
        let mut page = [0; PAGE as usize];
        for offset in (0..self.size).step_by(page.len()) {
            from.read(offset, &mut page);
            if page != [0; PAGE as usize] {
                self.write(offset, &page);
            }
        }
    }

    /// Repeats `pattern` from the first byte to the last.
    pub(crate) fn fill(self, pattern: [u8; 4]) {
        let block: [u8; 1024] = std::array::from_fn(|index| pattern[index % 4]);
        for offset in (0..self.size).step_by(block.len()) {
            self.write(offset, &block[..(self.size - offset).min(1024) as usize]);
        }
    }

    /// Gives whole pages of [`Pages::shared`] back to the system. They read as zeros in every view.
    pub(crate) fn discard_shared(self) {
        // SAFETY: the range stays valid, and nothing relies on its contents.
        let _ =
            unsafe { mm::madvise(pointer(self.address), self.size as usize, Advice::LinuxRemove) };
    }

    /// Gives whole private pages back to the system. They stay mapped, and read as zeros.
    pub(crate) fn discard(self) {
        // SAFETY: the range stays valid, and nothing relies on its contents.
        let _ = unsafe {
            mm::madvise(pointer(self.address), self.size as usize, Advice::LinuxDontNeed)
        };
    }
}
