//! Random ioctls and random ring contents. The driver may refuse anything, and must survive all of it.
//!
//! Wholly random arguments would seldom pass the first check. So each call starts as a valid one, of
//! which a few words are replaced. Set `PROPTEST_CASES` to search for longer.

use std::sync::atomic::AtomicU32;

use proptest::prelude::*;

use super::*;

/// No word that is drawn is the address of anything of the process's, but for the first.
fn word(scratch: u64) -> impl Strategy<Value = u64> + Clone {
    let edges =
        [u64::MAX, 1 << 63, 1 << 47, u32::MAX.into(), 1 << 31, PAGE, 2 * PAGE, 1 << 40, 2 << 40];
    prop_oneof![
        (0..64_u64).prop_map(move |it| scratch + it * 64),
        0..20_u64,
        (0..64_u32).prop_map(|it| 1 << it),
        proptest::sample::select(edges.to_vec()),
        // Handles, and pairs of small fields.
        (0..4_u64, 0..8_u64).prop_map(|(high, low)| high << 32 | low),
        (0..4 * PAGE).prop_map(|it| BASE + it),
        (0..64_u64).prop_map(|it| BASE + it * 256),
        any::<u64>().prop_map(|it| it | 1 << 63),
    ]
}

/// A node, an ioctl's number, and an argument with which it can succeed.
fn valid_calls(scratch: u64) -> Vec<(Node, u8, Vec<u64>)> {
    let (handle, writable) = (1 << 32 | 3, u64::from(WRITABLE));
    let allocate = |flags: u32| {
        (0x16, vec![BASE + 3 * PAGE, PAGE, 0, scratch, (writable | u64::from(flags)) << 32 | 1])
    };
    let queue = |kind: u64| {
        (
            0x02,
            vec![
                BASE,
                BASE + PAGE + 56,
                BASE + PAGE + 128,
                0,
                1 << 32 | 1024,
                100 << 32 | kind,
                0,
                0,
                0,
                scratch,
            ],
        )
    };
    let mut kfd =
        vec![allocate(VRAM), allocate(GTT), allocate(USER_POINTER), queue(1), queue(2), queue(2)];
    kfd.extend([0x17, 0x24, 0x08].map(|number| (number, vec![handle])));
    kfd.extend([0x18, 0x18, 0x19].map(|number| (number, vec![handle, scratch, 1])));
    kfd.extend([
        (0x0c, vec![scratch, 1]),
        (0x14, vec![scratch, 2]),
        (0x20, vec![scratch, PAGE, 2 << 32, 1 << 32 | 2, 2 << 32 | 6]),
        (0x20, vec![scratch, PAGE, 2 << 32 | 1, 1 << 32 | 2, 5]),
        (0x1a, vec![32 << 32, scratch]),
        (0x07, vec![BASE, 1024 << 32, 100]),
    ]);
    kfd.extend((0..0x28).map(|number| (number, vec![0])));
    let render = [0x00, 0x09, 0x2d, 0x2e, 0x41, 0x46, 0x48, 0x50].map(|number| (number, vec![4]));
    let render = render.into_iter().chain([(0x45, vec![scratch, 0x16 << 32 | 64])]);
    let kfd = kfd.into_iter().map(|it| (Node::Kfd, it.0, it.1));
    kfd.chain(render.map(|it| (Node::Render(0), it.0, it.1))).collect()
}

#[derive(Clone, Debug)]
enum Step {
    Call((Node, u8, Vec<u64>), Vec<(usize, u64)>),
    /// Writes words at this index of the pages that hold the rings, and of the queue's descriptor.
    Write(usize, Vec<u64>),
    Ring(usize, u64),
}

fn step(scratch: u64) -> impl Strategy<Value = Step> {
    // The first word of an AQL packet or of an SDMA command.
    let header =
        (0..18_u64, prop_oneof![0..5_u64, any::<u64>()]).prop_map(|(kind, rest)| kind | rest << 8);
    let words = proptest::collection::vec(prop_oneof![header, word(BASE)], 1..9);
    let changes = proptest::collection::vec((0..8_usize, word(scratch)), 0..3);
    prop_oneof![
        3 => (proptest::sample::select(valid_calls(scratch)), changes).prop_map(|(call, changes)| Step::Call(call, changes)),
        2 => (prop_oneof![0..16_usize, 512..540_usize], words).prop_map(|(index, words)| Step::Write(index, words)),
        1 => (0..3_usize, word(0)).prop_map(|(index, value)| Step::Ring(index, value)),
    ]
}

#[test]
fn nothing_crashes_the_driver_or_the_device() {
    static PANICS: AtomicU32 = AtomicU32::new(0);
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let is_devices =
            std::thread::current().name().is_some_and(|it| it.starts_with("doorbell-"));
        PANICS.fetch_add(is_devices.into(), SeqCst);
        usual(panic)
    }));
    // Pages that the driver may write to and pin. It refuses to go past their end, where nothing is mapped.
    let scratch = 0x20_0000_0000;
    let (protection, flags) = (
        libc::PROT_READ | libc::PROT_WRITE,
        libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE,
    );
    // SAFETY: it replaces nothing.
    let mapped = unsafe { libc::mmap(scratch as _, 4 * PAGE as usize, protection, flags, -1, 0) };
    assert_eq!(mapped as u64, scratch);

    proptest!(|(steps in proptest::collection::vec(step(scratch), 1..40))| {
        let rig = Rig::new();
        let pages = [BASE, BASE + PAGE].map(|it| rig.page(it));
        let queue = CreateQueue { ring: BASE, ring_size: 1024, read_pointer: BASE + PAGE - 8, gpu: 1, kind: 1, ..Zeroable::zeroed() };
        let doorbells = rig.view(rig.kfd(0x02, queue).unwrap().doorbell_offset, PAGE);
        for step in steps {
            match step {
                Step::Call((node, number, start), changes) => {
                    let mut argument = [0_u64; 64];
                    argument[..start.len()].copy_from_slice(&start);
                    changes.into_iter().for_each(|(index, word)| argument[index] = word);
                    // A wait must not be long.
                    argument[2] &= if (node, number) == (Node::Kfd, 0x0c) { 1 } else { u64::MAX };
                    // SAFETY: it is mapped, and the device uses only atomics there. This is a GPU's id.
                    unsafe { AtomicU64::from_ptr(scratch as _) }.store(1, SeqCst);
                    let _ = rig.call(node, number, argument);
                }
                Step::Write(index, words) => {
                    let slots = pages.iter().flat_map(|it| it.iter()).skip(index);
                    slots.zip(words).for_each(|(slot, word)| slot.store(word, SeqCst));
                }
                Step::Ring(index, value) => {
                    doorbells[index].store(value, SeqCst);
                    // That gives the device a chance to look, and no verdict depends on it.
                    rig.machine.buffers.wake_device();
                    std::thread::sleep(std::time::Duration::from_micros(100));
                }
            }
        }
        prop_assert_eq!(rig.kfd(0x01, [0_u32; 2]), Ok([1, 16]));
        drop(rig);
        prop_assert_eq!(PANICS.load(SeqCst), 0);
    });
}
