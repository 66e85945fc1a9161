//! A minimal device: an address map, a loader and a launcher.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bytemuck::Pod;
use doorbell_code_object::CodeObject;
use doorbell_isa::{
    Dispatch, Launch, Level, Memory, Outcome, Program, Progress, Region, Target, Tuning, Worker,
    WrittenMap,
};

use test_support::problems::Problem;

/// Far more than any test needs: reaching it means that a kernel hangs.
const PATIENCE: u64 = 2_000;

#[derive(Default)]
pub(crate) struct Gpu {
    regions: Mutex<Vec<Region>>,
    pub interrupts: AtomicU64,
    pub watched_writes: AtomicU64,
    clock: AtomicU64,
}

impl doorbell_isa::Programs for Gpu {}

// SAFETY: each region's storage is a slice of atomics that its `keep_alive` owns.
unsafe impl Memory for Gpu {
    fn region(&self, address: u64) -> Option<Region> {
        let regions = self.regions.lock().unwrap();
        regions.iter().find(|r| address.wrapping_sub(r.start) < r.len).cloned()
    }

    fn interrupt(&self) {
        self.interrupts.fetch_add(1, Relaxed);
    }

    fn clock(&self) -> u64 {
        self.clock.fetch_add(1, Relaxed)
    }

    fn wrote_watched(&self, _: u64) {
        self.watched_writes.fetch_add(1, Relaxed);
    }
}

pub(crate) struct Module {
    pub object: CodeObject,
    pub program: Arc<Program>,
    pub base: u64,
}

impl Gpu {
    /// Maps `len` zero bytes, and lets `edit` change how.
    pub(crate) fn map(&self, len: usize, edit: impl FnOnce(&mut Region)) -> u64 {
        let storage: Arc<Vec<AtomicU64>> =
            Arc::new((0..len.div_ceil(8)).map(|_| AtomicU64::new(0)).collect());
        let mut regions = self.regions.lock().unwrap();
        let id = regions.len() as u64;
        let mut region = Region {
            // Larger regions straddle a 4 GiB boundary, which tests the carry into the high word.
            start: ((id + 2) << 33) - 4096,
            len: len as u64,
            host: storage.as_ptr().cast::<u8>().cast_mut(),
            writable: true,
            watched: false,
            tells_groups: false,
            id,
            written: None,
            heap: None,
            keep_alive: Some(storage),
        };
        edit(&mut region);
        regions.push(region);
        regions[id as usize].start
    }

    /// Device-only memory that nothing has written.
    pub(crate) fn fresh(&self, len: usize) -> u64 {
        self.map(len, |region| region.written = Some(Arc::new(WrittenMap::new(len as u64))))
    }

    pub(crate) fn upload<T: Pod>(&self, values: &[T]) -> u64 {
        let address = self.map(size_of_val(values).max(1), |_| {});
        self.write(address, values);
        address
    }

    fn host(&self, address: u64, len: usize) -> *mut u8 {
        let region = self.region(address).unwrap();
        assert!(address + len as u64 <= region.start + region.len);
        region.host.wrapping_add((address - region.start) as usize)
    }

    pub(crate) fn write<T: Pod>(&self, address: u64, values: &[T]) {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        // SAFETY: `host` checked the range, and no kernel is running.
        unsafe { self.host(address, bytes.len()).copy_from(bytes.as_ptr(), bytes.len()) }
    }

    pub(crate) fn read<T: Pod>(&self, address: u64, count: usize) -> Vec<T> {
        let mut values = vec![T::zeroed(); count];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
        // SAFETY: as in `write`.
        unsafe { self.host(address, bytes.len()).copy_to(bytes.as_mut_ptr(), bytes.len()) }
        values
    }

    pub(crate) fn load(&self, bytes: &[u8]) -> Module {
        self.load_with(bytes, Tuning::best())
    }

    pub(crate) fn load_with(&self, bytes: &[u8], tuning: Tuning) -> Module {
        self.load_as(bytes, |target, base, code| {
            Program::new(target, base, code).with_tuning(tuning)
        })
    }

    pub(crate) fn load_as(
        &self,
        bytes: &[u8],
        program: impl Fn(Target, u64, Vec<u8>) -> Program,
    ) -> Module {
        let object = CodeObject::parse(bytes).unwrap();
        let target = Target::from_name(object.target().processor()).unwrap();
        let base = self.map(object.image_size() as usize, |_| {});
        let image = object.link(base, &|_| None).unwrap();
        self.write(base, &image);
        Module { object, program: Arc::new(program(target, base, image)), base }
    }

    /// A one-dimensional launch with checks on. Each argument takes the size that the kernel's
    /// metadata gives it, or eight bytes.
    pub(crate) fn launch(
        &self,
        module: &Module,
        name: &str,
        grid: u32,
        group: u16,
        arguments: &[u64],
    ) -> Launch {
        let kernel = module.object.kernel(name).unwrap_or_else(|| panic!("no kernel {name}"));
        let mut kernargs = vec![0; (kernel.kernarg_size as usize).max(8 * arguments.len())];
        for (index, value) in arguments.iter().enumerate() {
            let declared =
                kernel.arguments.get(index).map(|a| (a.offset as usize, a.size as usize));
            let (offset, size) = declared.unwrap_or((8 * index, 8));
            kernargs[offset..offset + size].copy_from_slice(&value.to_le_bytes()[..size]);
        }
        let descriptor_address = module.base + kernel.descriptor_offset;
        Launch {
            descriptor: self.read::<[u8; 64]>(descriptor_address, 1)[0],
            descriptor_address,
            grid: [grid, 1, 1],
            workgroup: [group, 1, 1],
            group_segment_size: kernel.group_segment_size,
            private_segment_size: kernel.private_segment_size
                + if kernel.dynamic_stack { 16 << 10 } else { 0 },
            kernarg_address: self.upload(&kernargs),
            packet_address: 0,
            queue_address: 0,
            dispatch_id: 0,
            seed: 0,
            checks: true,
            is_cooperative: false,
            resident_groups: 32,
        }
    }

    /// Uploads a benchmark kernel's problem. Returns its launch, and where its output is.
    pub(crate) fn pose(&self, module: &Module, problem: &Problem) -> (Launch, u64) {
        let buffers = [&problem.initial].into_iter().chain(&problem.inputs);
        let scalars = problem.scalars.iter().map(|&it| it.into());
        let arguments = Vec::from_iter(buffers.map(|it| self.upload(it)).chain(scalars));
        let ([x, y], [width, height]) = (problem.grid, problem.workgroup());
        let (grid, workgroup) = ([x as u32, y as u32, 1], [width as u16, height as u16, 1]);
        (
            Launch { grid, workgroup, ..self.launch(module, problem.name, 1, 1, &arguments) },
            arguments[0],
        )
    }

    /// Works until the dispatch is done or only waits.
    pub(crate) fn drive(&self, dispatch: &Dispatch, worker: &mut Worker) -> Progress {
        let mut calls = (0..PATIENCE).map(|_| dispatch.work_alone(worker, self, 1 << 16));
        calls.find(|&progress| progress != Progress::Running).expect("the kernel never ends")
    }

    pub(crate) fn run(&self, module: &Module, launch: Launch) -> Outcome {
        self.run_on(&mut Worker::default(), module, launch)
    }

    fn run_on(&self, worker: &mut Worker, module: &Module, launch: Launch) -> Outcome {
        let dispatch = Dispatch::new(Arc::clone(&module.program), launch).unwrap();
        assert_eq!(self.drive(&dispatch, worker), Progress::Done, "{:x?}", dispatch.waiting_at());
        untimed(dispatch.finish())
    }

    /// Runs a launch that must neither fault nor raise a finding.
    pub(crate) fn run_clean(&self, module: &Module, launch: Launch) -> Outcome {
        self.run_clean_on(&mut Worker::default(), module, launch)
    }

    fn run_clean_on(&self, worker: &mut Worker, module: &Module, launch: Launch) -> Outcome {
        let outcome = self.run_on(worker, module, launch);
        let finding = outcome.findings.iter().find(|finding| finding.level != Level::Quiet);
        assert_eq!((&outcome.fault, finding), (&None, None));
        outcome
    }

    /// Like `run_clean`, and returns what was executed.
    pub(crate) fn opcodes_of(&self, module: &Module, launch: Launch) -> doorbell_isa::OpcodeSet {
        let mut worker = Worker::default();
        self.run_clean_on(&mut worker, module, launch);
        worker.new_opcodes().unwrap().clone()
    }
}

/// A file of the repository, by its path from this crate.
pub(crate) fn file(path: &str) -> Vec<u8> {
    let path = format!("{}/{path}", env!("CARGO_MANIFEST_DIR"));
    std::fs::read(&path).unwrap_or_else(|error| panic!("{path}: {error}"))
}

/// Each build of the handlers, and whether to run it with the checks.
pub(crate) fn paths() -> [(bool, Tuning); 3] {
    [(true, Tuning::best()), (true, Tuning::best().without_avx512()), (false, Tuning::PLAIN)]
}

/// Drops when each access ran. Slices and looks are counted by the process, and a shortcut takes fewer ticks.
pub(crate) fn untimed(mut outcome: Outcome) -> Outcome {
    for hull in outcome.footprint.iter_mut().flat_map(|it| &mut it.hulls) {
        (hull.times, hull.slices) = ([0; 2], [0; 2]);
        (hull.rounds, hull.unlisted_until) = (Vec::new(), 0);
    }
    outcome
}
