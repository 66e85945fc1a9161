//! Just enough OpenCL to time the benchmark kernels on a peer. It frees only buffers.

use std::ffi::{CString, c_void};
use std::ptr::{null, null_mut};

use libloading::Library;

use crate::{best, processor_time};
use test_support::problems::Problem;

type Handle = *mut c_void;
const NOTHING: *const c_void = null();

/// Calls a function of the library, whose signature is taken from the arguments' types.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*) -> $result:ty) => {{
        // SAFETY: each use gives OpenCL 1.2's signature, and pointers that are valid for the call.
        unsafe { $library.get::<unsafe extern "C" fn($($type),*) -> $result>(stringify!($name)).unwrap()($($argument),*) }
    }};
    ($library:expr, $name:ident($($arguments:tt)*)) => {
        assert_eq!(call!($library, $name($($arguments)*) -> i32), 0, stringify!($name))
    };
}

pub(crate) struct Peer {
    library: Library,
    context: Handle,
    queue: Handle,
    program: Handle,
}

type Enqueue = unsafe extern "C" fn(
    Handle,
    Handle,
    u32,
    *const usize,
    *const usize,
    *const usize,
    u32,
    *const c_void,
    *const c_void,
) -> i32;

impl Peer {
    pub(crate) fn open(path: &str) -> Self {
        // SAFETY: an OpenCL library's initialisers are sound to run.
        let library = unsafe { Library::new(path) }
            .unwrap_or_else(|error| panic!("{path}: {error}; see benches/run"));
        let (mut platform, mut device): (Handle, Handle) = (null_mut(), null_mut());
        call!(library, clGetPlatformIDs(1 => u32, &raw mut platform => *mut Handle, NOTHING => _));
        call!(library, clGetDeviceIDs(platform => Handle, u32::MAX.into() => u64, 1 => u32, &raw mut device => *mut Handle, NOTHING => _));
        let context = call!(library, clCreateContext(NOTHING => _, 1 => u32, &raw const device => *const Handle, NOTHING => _, NOTHING => _, NOTHING => _) -> Handle);
        let queue = call!(library, clCreateCommandQueue(context => Handle, device => Handle, 0 => u64, NOTHING => _) -> Handle);
        let sources = [
            include_str!("../../tests/kernels/ids.h"),
            include_str!("../../tests/kernels/bench.cl"),
            include_str!("../../tests/kernels/wide.cl"),
        ];
        let source = CString::new(sources.concat().replace("#include \"ids.h\"", "")).unwrap();
        let text = source.as_ptr();
        let program = call!(library, clCreateProgramWithSource(context => Handle, 1 => u32, &raw const text => *const *const _, NOTHING => _, NOTHING => _) -> Handle);
        call!(library, clBuildProgram(program => Handle, 0 => u32, NOTHING => _, NOTHING => _, NOTHING => _, NOTHING => _));
        Self { library, context, queue, program }
    }

    fn kernel(&self, name: &str) -> Handle {
        let name = CString::new(name).unwrap();
        call!(self.library, clCreateKernel(self.program => Handle, name.as_ptr() => *const _, NOTHING => _) -> Handle)
    }

    /// Enqueues `kernel` `count` times, and waits after every `batch`.
    fn launcher(
        &self,
        kernel: Handle,
        grid: [usize; 2],
        group: [usize; 2],
    ) -> impl Fn(usize, usize) {
        // SAFETY: these are OpenCL 1.2's signatures.
        let (enqueue, finish) = unsafe {
            (
                *self.library.get::<Enqueue>("clEnqueueNDRangeKernel").unwrap(),
                *self.library.get::<unsafe extern "C" fn(Handle) -> i32>("clFinish").unwrap(),
            )
        };
        move |count, batch| {
            for number in 1..=count {
                // SAFETY: the kernel's arguments are set, and its buffers fit the grid.
                unsafe {
                    assert_eq!(
                        enqueue(
                            self.queue,
                            kernel,
                            2,
                            null(),
                            grid.as_ptr(),
                            group.as_ptr(),
                            0,
                            NOTHING,
                            NOTHING
                        ),
                        0
                    );
                    assert!(number % batch != 0 || finish(self.queue) == 0);
                }
            }
        }
    }

    /// The least seconds of processor time of `repeats` checked runs.
    pub(crate) fn time(&self, problem: &Problem, repeats: usize) -> f64 {
        const COPY_HOST_POINTER: u64 = 1 << 5;
        let (library, kernel) = (&self.library, self.kernel(problem.name));
        let buffer = |words: &Vec<u32>| call!(library, clCreateBuffer(self.context => Handle, COPY_HOST_POINTER => u64, words.len() * 4 => usize, words.as_ptr() => *const u32, NOTHING => _) -> Handle);
        let buffers: Vec<_> =
            [&problem.initial].into_iter().chain(&problem.inputs).map(buffer).collect();
        let arguments = buffers
            .iter()
            .map(|it| (8, (&raw const *it).cast()))
            .chain(problem.scalars.iter().map(|it| (4, (&raw const *it).cast())));
        for (index, (size, value)) in (0..).zip(arguments) {
            call!(library, clSetKernelArg(kernel => Handle, index => u32, size => usize, value => *const c_void));
        }
        let launch = self.launcher(kernel, problem.grid, problem.workgroup());
        let (mut output, size) = (problem.initial.clone(), problem.initial.len() * 4);
        let run = |_| {
            call!(library, clEnqueueWriteBuffer(self.queue => Handle, buffers[0] => Handle, 1 => u32, 0 => usize, size => usize, problem.initial.as_ptr() => *const u32, 0 => u32, NOTHING => _, NOTHING => _));
            let time = processor_time(|| launch(1, 1));
            call!(library, clEnqueueReadBuffer(self.queue => Handle, buffers[0] => Handle, 1 => u32, 0 => usize, size => usize, output.as_mut_ptr() => *mut u32, 0 => u32, NOTHING => _, NOTHING => _));
            assert!(
                problem.is_solved_by(&output),
                "the peer's {} gave a wrong answer",
                problem.name
            );
            time
        };
        let least = (0..repeats).map(run).fold(f64::INFINITY, f64::min);
        for buffer in buffers {
            call!(library, clReleaseMemObject(buffer => Handle));
        }
        least
    }

    /// Seconds for each empty dispatch: the round trip, and back to back.
    pub(crate) fn dispatch(&self) -> [f64; 2] {
        const COUNT: usize = 2000;
        let launch = self.launcher(self.kernel("empty"), [1, 1], [1, 1]);
        [1, COUNT].map(|batch| best(50, || launch(COUNT, batch)) / COUNT as f64)
    }
}
