//! Runs the benchmark kernels through the owned API.

use doorbell::{Buffer, ByValue, Device, Grid, Kernel, Queue, Result, Runtime};

use super::problems::Problem;

/// A problem on a GPU.
pub struct Workload<'a, R: Runtime> {
    problem: &'a Problem,
    kernel: Kernel<R>,
    inputs: Vec<Buffer<R, u32>>,
    output: Buffer<R, u32>,
}

impl<'a, R: Runtime> Workload<'a, R> {
    pub fn new(gpu: &Device<R>, problem: &'a Problem) -> Result<Self> {
        let inputs = problem.inputs.iter().map(|input| gpu.upload(input)).collect::<Result<_>>()?;
        let path =
            format!("{}/../kernels/{}", env!("CARGO_MANIFEST_DIR"), problem.file(&gpu.info().name));
        let code = std::fs::read(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
        let kernel = gpu.load(&code)?.kernel(problem.name)?;
        Ok(Self { problem, kernel, inputs, output: gpu.upload(&problem.initial)? })
    }

    /// Runs the kernel and waits for it.
    pub fn run(&mut self, queue: &Queue<R>) -> Result<()> {
        macro_rules! run {
            ($($argument:expr),*) => {
                // SAFETY: each buffer has the size that its kernel's grid covers.
                unsafe { queue.dispatch(&self.kernel, Grid::new(self.problem.grid), (&mut self.output, $($argument),*)) }?.wait().map(drop)
            };
        }
        match (&self.inputs[..], &self.problem.scalars[..]) {
            ([], []) => run!(),
            ([], &[a, b, c]) => run!(ByValue(a), ByValue(b), ByValue(c)),
            ([x], []) => run!(x),
            ([x], &[a]) => run!(x, ByValue(a)),
            ([x], &[a, b]) => run!(x, ByValue(a), ByValue(b)),
            ([x, y], []) => run!(x, y),
            ([x, y], &[a]) => run!(x, y, ByValue(a)),
            ([x, y], &[a, b]) => run!(x, y, ByValue(a), ByValue(b)),
            ([x, y, z, w], []) => run!(x, y, z, w),
            _ => unreachable!("no problem has other arguments"),
        }
    }

    /// Checks the answer of one run, and makes ready for another.
    pub fn check(&mut self) -> Result<()> {
        assert!(
            self.problem.is_solved_by(&self.output.to_vec()?),
            "{} gave a wrong answer",
            self.problem.name
        );
        self.output.write(&self.problem.initial)?;
        self.output.to_vec().map(drop)
    }
}
