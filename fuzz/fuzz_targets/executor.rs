//! Any bytes as a launch and its machine code, for any target. The fast paths must agree with the
//! plain ones.
#![no_main]

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use doorbell_isa::{Dispatch, Launch, Memory, Program, Region, Target, Tuning, Worker, WrittenMap};
use libfuzzer_sys::arbitrary::{Result, Unstructured};

const CODE: u64 = 0x10_0000;
/// `s_endpgm` up to gfx10, and then that of later chips.
const END: [u8; 8] = 0xBFB0_0000_BF81_0000_u64.to_le_bytes();
const WORDS: usize = 512;
/// Short of the storage, so that a write past the end shows with no sanitizer.
const LENGTH: u64 = 8 * WORDS as u64 - 11;
const PATTERN: u64 = 0xA5A5_A5A5_0000_1004;
const BUDGET: u64 = 300;

/// Writable memory at address 0, where empty registers point, and read-only memory after it.
struct Gpu([Box<[AtomicU64; WORDS]>; 2], Arc<WrittenMap>);

impl doorbell_isa::Programs for Gpu {}

// SAFETY: each region lies within atomics that the `Gpu` owns.
unsafe impl Memory for Gpu {
    fn region(&self, address: u64) -> Option<Region> {
        let id = address / (8 * WORDS as u64);
        Some(Region {
            start: id * 8 * WORDS as u64,
            len: LENGTH,
            host: self.0.get(id as usize)?.as_ptr().cast::<u8>().cast_mut(),
            writable: id == 0,
            watched: false,
            tells_groups: false,
            id,
            written: (id == 0).then(|| self.1.clone()),
            heap: None,
            keep_alive: None,
        })
    }

    fn interrupt(&self) {}

    fn clock(&self) -> u64 {
        0
    }

    fn wrote_watched(&self, _: u64) {}
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = run(Unstructured::new(bytes));
});

fn launch(input: &mut Unstructured<'_>) -> Result<Launch> {
    let mut descriptor = [0_u32; 16];
    (descriptor[2], descriptor[4]) = (input.arbitrary::<u8>()?.into(), CODE as u32);
    // Zeros in the input give a plain kernel that takes its arguments' address.
    for (word, plain) in descriptor[11..15].iter_mut().zip([0, 0xAF0 << 12, 2 << 1, 1 << 3]) {
        *word = plain ^ input.arbitrary::<u32>()?;
    }
    let [x, y, z, width, height, depth] = input.arbitrary::<[u8; 6]>()?;
    Ok(Launch {
        descriptor: bytemuck::cast(descriptor),
        descriptor_address: 0,
        grid: [x ^ 70, y ^ 1, z ^ 1].map(u32::from),
        workgroup: [width ^ 66, height ^ 1, depth ^ 1].map(u16::from),
        group_segment_size: (input.arbitrary::<u16>()? ^ 1001).into(),
        private_segment_size: (input.arbitrary::<u8>()? ^ 70).into(),
        kernarg_address: 0,
        packet_address: 8 * WORDS as u64,
        queue_address: 8 * WORDS as u64,
        dispatch_id: 0,
        seed: 0,
        checks: input.arbitrary()?,
        is_cooperative: false,
        resident_groups: 2,
    })
}

fn run(mut input: Unstructured<'_>) -> Result<()> {
    let (launch, choices) = (launch(&mut input)?, input.arbitrary::<u8>()?);
    let target = Target::ALL[usize::from(choices >> 2) % Target::ALL.len()];
    let code = [input.take_rest(), &END].concat();
    assert!(doorbell_isa::list(target, &code).all(|instruction| instruction.size > 0));
    doorbell_isa::Scanner::new(target).unsupported_opcodes(&code);

    let [fast, plain] = [Tuning::best(), Tuning::PLAIN].map(|tuning| {
        let program = Program::new(target, CODE, code.clone()).with_tuning(tuning);
        Dispatch::new(Arc::new(program), launch.clone()).ok().map(execute)
    });
    assert_eq!(fast, plain);
    Ok(())
}

/// Returns the findings' kinds and the footprint.
fn execute(dispatch: Dispatch) -> String {
    let storage = [(); 2].map(|()| Box::new([const { AtomicU64::new(PATTERN) }; WORDS]));
    let gpu = Gpu(storage, Arc::new(WrittenMap::new(LENGTH)));
    dispatch.work(&mut Worker::default(), &gpu, BUDGET);
    dispatch.waiting_at();
    dispatch.stalls();
    let outcome = dispatch.finish();

    let [writable, read_only] = &gpu.0;
    assert_eq!(writable[WORDS - 2].load(Relaxed) >> 40, PATTERN >> 40);
    assert!(read_only.iter().chain(writable.last()).all(|word| word.load(Relaxed) == PATTERN));
    let kinds = Vec::from_iter(outcome.findings.iter().map(|it| (it.kind, it.level, it.count)));
    format!("{kinds:?} {:?}", outcome.footprint)
}
