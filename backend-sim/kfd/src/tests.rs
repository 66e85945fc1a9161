//! Drives the driver as ROCr would, and as nothing should.

mod fuzz;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use bytemuck::{Pod, Zeroable};
use doorbell_sim::internal::{Machine, start_machine};
use doorbell_sim::{Builder, Hazard};

use crate::abi::allocate::*;
use crate::abi::*;
use crate::{Driver, Errno, HostMapping, Node, Result};

/// Where the tests have the GPU map things. The host has nothing there.
const BASE: u64 = 0x10_0000_0000;

struct Rig {
    machine: Arc<Machine>,
    driver: Arc<Driver>,
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.machine.stop();
    }
}

/// The request for an argument of `size` bytes that goes in and comes out.
fn request(family: u8, number: u8, size: usize) -> u32 {
    3 << 30 | (size as u32) << 16 | u32::from(family) << 8 | u32::from(number)
}

fn address_of<T>(value: &mut T) -> u64 {
    std::ptr::from_mut(value).expose_provenance() as u64
}

impl Rig {
    fn new() -> Self {
        let machine = start_machine(Builder::default().gpus(2), None, true).unwrap();
        Self { driver: Driver::new(machine.clone(), 0), machine }
    }

    fn call<T: Pod>(&self, node: Node, number: u8, mut argument: T) -> Result<T> {
        let request = request(if node == Node::Kfd { b'K' } else { b'd' }, number, size_of::<T>());
        // SAFETY: each test's pointers are to its own variables, or to nothing.
        unsafe { self.driver.ioctl(node, request, address_of(&mut argument)) }.map(|()| argument)
    }

    fn kfd<T: Pod>(&self, number: u8, argument: T) -> Result<T> {
        self.call(Node::Kfd, number, argument)
    }

    fn allocate(&self, address: u64, flags: u32) -> Result<Allocate> {
        self.kfd(
            0x16,
            Allocate { address, size: PAGE, gpu: 1, flags: flags | WRITABLE, ..Zeroable::zeroed() },
        )
    }

    fn set_mapped(&self, number: u8, handle: u64) -> Result {
        let mut gpu = 1_u32;
        self.kfd(number, MapMemory { handle, gpus: address_of(&mut gpu), count: 1, done: 0 })
            .map(drop)
    }

    /// A view that is never unmapped.
    fn view(&self, offset: u64, size: u64) -> &'static [AtomicU64] {
        let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED);
        // SAFETY: the kernel picks the place, which then holds `size` bytes.
        unsafe {
            let start = self
                .driver
                .map(HostMapping { address: 0, size, protection, flags, offset })
                .unwrap();
            std::slice::from_raw_parts(start as *const AtomicU64, size as usize / 8)
        }
    }

    /// A page of the host's that the first GPU has at `address`.
    fn page(&self, address: u64) -> &'static [AtomicU64] {
        let made = self.allocate(address, GTT | COHERENT).unwrap();
        self.set_mapped(0x18, made.handle).unwrap();
        self.view(made.offset, PAGE)
    }

    fn event(&self, kind: u32) -> u32 {
        self.kfd(0x08, CreateEvent { kind, auto_reset: 1, ..Zeroable::zeroed() }).unwrap().id
    }

    /// What came with the event, unless the time ran out.
    fn wait(&self, id: u32, age: u64, milliseconds: u32) -> Result<Option<[u64; 4]>> {
        let mut entry = EventData { id, data: [age, 0, 0, 0], ..Zeroable::zeroed() };
        let asked = WaitEvents {
            list: address_of(&mut entry),
            count: 1,
            milliseconds,
            ..Zeroable::zeroed()
        };
        Ok((self.kfd(0x0c, asked)?.result == 0).then_some(entry.data))
    }

    /// Runs commands on a new copy ring, which is at [`BASE`] with its read pointer in its last word.
    fn submit(&self, words: &[u32]) -> &'static [AtomicU64] {
        let ring = self.page(BASE);
        let asked = CreateQueue {
            ring: BASE,
            ring_size: 2048,
            read_pointer: BASE + PAGE - 8,
            gpu: 1,
            kind: 1,
            ..Zeroable::zeroed()
        };
        let offset = self.kfd(0x02, asked).unwrap().doorbell_offset;
        for (slot, pair) in ring.iter().zip(words.chunks(2)) {
            slot.store(u64::from(pair[0]) | u64::from(*pair.get(1).unwrap_or(&0)) << 32, SeqCst);
        }
        self.view(offset - offset % PAGE, PAGE)[(offset % PAGE / 8) as usize]
            .store(size_of_val(words) as u64, SeqCst);
        ring
    }

    fn findings(&self) -> Vec<(Hazard, String)> {
        self.machine.results.findings().into_iter().map(|it| (it.hazard, it.message)).collect()
    }
}

fn halves(address: u64) -> [u32; 2] {
    bytemuck::cast(address)
}

fn copy(source: u64, destination: u64, size: u32) -> Vec<u32> {
    [&[1, size - 1, 0][..], &halves(source), &halves(destination)].concat()
}

fn await_word(word: &AtomicU64, value: u64) {
    while word.load(SeqCst) != value {
        std::thread::yield_now();
    }
}

#[test]
fn an_event_is_kept_for_one_waiter_and_ages() {
    let rig = Rig::new();
    let id = rig.event(0);
    assert_eq!(rig.wait(id, 0, 0), Ok(None));
    rig.kfd(0x0a, id).unwrap();
    assert!(rig.wait(id, 0, 0).unwrap().is_some());
    assert_eq!(rig.wait(id, 0, 0), Ok(None));
    assert_eq!(rig.wait(id, 1, 0), Ok(Some([2, 0, 0, 0])));
    assert_eq!(rig.wait(id, 2, 0), Ok(None));
    rig.kfd(0x09, id).unwrap();
    assert_eq!(rig.wait(id, 0, 0), Err(Errno::INVAL));
}

#[test]
fn a_copy_waits_for_its_poll_and_goes_through_the_page_table() {
    let (rig, [from, to]) = (Rig::new(), [BASE + 2 * PAGE, BASE + 4 * PAGE]);
    let (source, destination) = (rig.page(from), rig.page(to));
    let poll = [&[8 | 3 << 28 | 1 << 31][..], &halves(from), &[7, u32::MAX, 0]].concat();
    let ring = rig.submit(&[vec![0], poll, copy(from + 8, to, 8)].concat());
    await_word(&ring[511], 4);
    source[1].store(99, SeqCst);
    source[0].store(7, SeqCst);
    await_word(&ring[511], 56);
    assert_eq!((destination[0].load(SeqCst), destination[1].load(SeqCst)), (99, 0));
    assert_eq!(rig.findings(), []);
}

#[test]
fn a_copy_to_unmapped_memory_raises_a_page_fault() {
    let rig = Rig::new();
    let id = rig.event(8);
    rig.submit(&copy(BASE, BASE + 9 * PAGE + 8, 4));
    let fault: MemoryException = bytemuck::cast(rig.wait(id, 0, u32::MAX).unwrap().unwrap());
    assert_eq!((fault.address, fault.gpu, fault.not_present), (BASE + 9 * PAGE, 1, 1));
    assert_eq!(rig.findings().len(), 1);
}

#[test]
fn what_is_not_simulated_is_named() {
    let rig = Rig::new();
    assert_eq!(rig.kfd(0x82, 0_u64), Err(Errno::INVAL));
    assert_eq!(rig.findings(), []);
    let reset = rig.event(3);
    assert_eq!(rig.kfd(0x26, 0_u64), Err(Errno::INVAL));
    assert_eq!(rig.call(Node::Render(0), 0x44, 0_u64), Err(Errno::INVAL));
    rig.submit(&[0x0309]);
    rig.wait(reset, 0, u32::MAX).unwrap();
    let names = ["ioctl AMDKFD_IOC_DBG_TRAP", "ioctl DRM_IOCTL_AMDGPU_CS", "SDMA command 9.3"];
    assert_eq!(
        rig.findings(),
        names.map(|it| (Hazard::Unsupported, format!("the simulated driver has no {it}")))
    );
}

#[test]
fn bad_arguments_get_the_drivers_errors() {
    let rig = Rig::new();
    // SAFETY: nothing is mapped at that address.
    let outcome = unsafe { rig.driver.ioctl(Node::Kfd, request(b'K', 0x01, 8), 16) };
    assert_eq!(outcome, Err(Errno::FAULT));
    let refusal = |asked: Allocate| rig.kfd(0x16, asked).err();
    let good = rig.allocate(BASE, VRAM).unwrap();
    assert_eq!(refusal(Allocate { gpu: 3, ..good }), Some(Errno::INVAL));
    assert_eq!(refusal(Allocate { size: 1 << 50, ..good }), Some(Errno::NOMEM));
    assert_eq!(refusal(Allocate { flags: USER_POINTER, offset: PAGE, ..good }), Some(Errno::FAULT));
    let constant = b"constant".as_ptr() as u64 / PAGE * PAGE;
    assert_eq!(
        refusal(Allocate { flags: USER_POINTER | WRITABLE, offset: constant, ..good }),
        Some(Errno::FAULT)
    );
    assert_eq!(refusal(Allocate { flags: USER_POINTER, offset: constant, ..good }), None);

    assert_eq!(rig.set_mapped(0x19, good.handle), Err(Errno::INVAL));
    rig.set_mapped(0x18, good.handle).unwrap();
    assert_eq!(rig.set_mapped(0x18, rig.allocate(BASE, GTT).unwrap().handle), Err(Errno::INVAL));
    assert_eq!(rig.kfd(0x17, good.handle), Err(Errno::BUSY));
    rig.set_mapped(0x19, good.handle).unwrap();
    rig.kfd(0x17, good.handle).unwrap();
    assert_eq!(rig.kfd(0x17, good.handle), Err(Errno::INVAL));
}

#[test]
fn a_dma_buf_keeps_its_memory_until_it_is_closed() {
    let rig = Rig::new();
    let left = || rig.kfd(0x23, ValueOfGpu { gpu: 1, ..Zeroable::zeroed() }).unwrap().value;
    let (all, handle) = (left(), rig.allocate(0, VRAM).unwrap().handle);
    let file = rig.kfd(0x24, ExportBuffer { handle, flags: 0, file: -1 }).unwrap().file;
    rig.kfd(0x17, handle).unwrap();
    let import = || {
        rig.call(Node::Render(1), 0x2e, PrimeHandle { handle: 0, flags: 0, file }).unwrap().handle
    };
    let handle = import();
    assert_eq!(import(), handle);
    rig.call(Node::Render(1), 0x09, handle).unwrap();
    assert_eq!(left(), all - PAGE);
    // SAFETY: the descriptor is this test's.
    unsafe { libc::close(file) };
    assert_eq!(left(), all);
}

#[test]
fn a_gpu_reaches_only_the_pages_that_were_shared_with_it() {
    #[repr(align(4096))]
    struct Page(AtomicU64);
    static PAGES: [Page; 2] = [const { Page(AtomicU64::new(7)) }; 2];
    const ACCESS: u64 = 2;
    const NO_ACCESS: u64 = 4;
    let [first, second] = PAGES.each_ref().map(|it| it.0.as_ptr().expose_provenance() as u64);
    let rig = Rig::new();
    let svm = |start, pages, operation: u64, gpu: u64| {
        let asked = [start, pages * PAGE, 1 << 32 | operation, gpu << 32 | ACCESS];
        rig.kfd(0x20, asked).map(|it| it[3] & 0xff)
    };
    assert_eq!([svm(PAGE, 1, 0, 1), svm(first, 1, 0, 3)], [Err(Errno::FAULT), Err(Errno::INVAL)]);
    svm(first, 1, 0, 1).and(svm(second, 1, 0, 2)).unwrap();
    assert_eq!([svm(first, 1, 1, 1), svm(first, 2, 1, 1)], [Ok(ACCESS), Ok(NO_ACCESS)]);

    let (fault, result) = (rig.event(8), rig.page(BASE + PAGE));
    rig.submit(&[copy(first, BASE + PAGE, 8), copy(second, BASE + PAGE + 8, 8)].concat());
    assert_eq!(rig.wait(fault, 0, u32::MAX).unwrap().unwrap()[2], second);
    assert_eq!([0, 1].map(|it| result[it].load(SeqCst)), [7, 0]);
}
