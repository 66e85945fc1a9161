//! The benchmark kernels, with inputs and answers computed on the host.

use doorbell::{Buffer, ByValue, Device, Grid, Kernel, Queue, Result, Runtime};

/// One chip for each instruction set, gfx90a first. The kernels of [`MAIN`] are built for each.
pub(crate) const PROCESSORS: [&str; 9] =
    ["gfx90a", "gfx942", "gfx906", "gfx908", "gfx950", "gfx1030", "gfx1100", "gfx1151", "gfx1201"];
/// The kernels of `bench.cl`.
pub(crate) const MAIN: [&str; 5] = ["saxpy", "sgemm", "reduce", "mandel", "histogram"];
/// The kernels of `extra.cl`.
pub(crate) const EXTRA: [&str; 4] = ["mfma", "roots", "gather", "scatter"];
const GROUP: usize = 256;
const MANDEL_LIMIT: u32 = 256;

/// A kernel's problem. Its arguments are the output, the inputs and the scalars, in that order.
pub(crate) struct Problem {
    pub(crate) name: &'static str,
    pub(crate) grid: [usize; 2],
    pub(crate) inputs: Vec<Vec<u32>>,
    pub(crate) scalars: Vec<u32>,
    pub(crate) initial: Vec<u32>,
    pub(crate) expected: Vec<u32>,
}

fn word(index: usize) -> u32 {
    let mixed = (index as u32).wrapping_mul(2_654_435_761);
    (mixed ^ mixed >> 15).wrapping_mul(2_246_822_519)
}

/// Small integers, so that every sum is exact.
fn floats(from: usize, count: usize) -> Vec<f32> {
    (from..from + count).map(|index| (word(index) >> 28) as f32).collect()
}

fn bits(values: impl IntoIterator<Item = f32>) -> Vec<u32> {
    values.into_iter().map(f32::to_bits).collect()
}

fn escape_time(cr: f32, ci: f32) -> u32 {
    let (mut zr, mut zi, mut steps) = (0.0_f32, 0.0_f32, 0);
    while steps < MANDEL_LIMIT && zr * zr + zi * zi <= 4.0 {
        (zr, zi, steps) = (zr * zr - zi * zi + cr, 2.0 * zr * zi + ci, steps + 1);
    }
    steps
}

fn roots(index: usize) -> u32 {
    let (mut x, mut sum) = (index as f64 + 1.0, 0.0);
    for _ in 0..32 {
        sum += x.sqrt() / (x + 0.5);
        x = x * 1.25 + 1.0;
    }
    f64::to_bits(sum) as u32
}

impl Problem {
    /// Matrices and images are `side` wide, a power of two from 32, and arrays `16 * side * side` long.
    pub(crate) fn new(name: &'static str, side: usize) -> Self {
        let (cells, items) = (side * side, side * side * 16);
        let words = || (0..items).map(word).collect::<Vec<_>>();
        let mut initial = None;
        let (grid, inputs, scalars, expected) = match name {
            "saxpy" => {
                let (x, y) = (floats(0, items), floats(items, items));
                let expected = bits(x.iter().zip(&y).map(|(x, y)| 3.0 * x + y));
                initial = Some(bits(y));
                ([items, 1], vec![bits(x)], bits([3.0]), expected)
            }
            "sgemm" | "mfma" => {
                let (a, b) = (floats(0, cells), floats(items, cells));
                let cell = |at: usize| {
                    (0..side).map(|k| a[at / side * side + k] * b[k * side + at % side]).sum()
                };
                let (expected, grid) = (
                    bits((0..cells).map(cell)),
                    if name == "mfma" { [cells / 4, 1] } else { [side; 2] },
                );
                (grid, vec![bits(a), bits(b)], vec![side as u32], expected)
            }
            "reduce" => {
                let sum = |group: &[u32]| group.iter().fold(0_u32, |sum, &it| sum.wrapping_add(it));
                ([items, 1], vec![words()], Vec::new(), words().chunks(GROUP).map(sum).collect())
            }
            "mandel" => {
                let step = 3.0 / side as f32;
                let cell = |at: usize| {
                    escape_time((at % side) as f32 * step - 2.0, (at / side) as f32 * step - 1.5)
                };
                (
                    [side; 2],
                    Vec::new(),
                    vec![side as u32, step.to_bits(), MANDEL_LIMIT],
                    (0..cells).map(cell).collect(),
                )
            }
            "histogram" => {
                let mut bins = vec![0; GROUP];
                words().iter().for_each(|&it| bins[it as usize >> 24] += 1);
                ([items, 1], vec![words()], Vec::new(), bins)
            }
            "roots" => ([cells, 1], Vec::new(), Vec::new(), (0..cells).map(roots).collect()),
            "gather" => {
                let expected = (0..items).map(|index| word(word(index) as usize % items)).collect();
                ([items, 1], vec![words()], vec![items as u32], expected)
            }
            "scatter" => {
                let mut expected = vec![0; items];
                (0..items).for_each(|it| expected[it * 2_654_435_761 % items] = word(it));
                ([items, 1], vec![words()], vec![items as u32], expected)
            }
            _ => panic!("there is no benchmark kernel {name}"),
        };
        Self {
            name,
            grid,
            inputs,
            scalars,
            initial: initial.unwrap_or_else(|| vec![0; expected.len()]),
            expected,
        }
    }

    /// `mandel` on a single work-group, for a long time.
    pub(crate) fn one_group() -> Self {
        const LIMIT: u32 = 500_000;
        // On this coarse grid, a point that has not escaped early never does.
        let cell =
            |at: usize| escape_time((at % 16) as f32 * 0.5 - 2.0, (at / 16) as f32 * 0.5 - 1.5);
        let expected = (0..GROUP).map(cell).map(|it| if it == MANDEL_LIMIT { LIMIT } else { it });
        let scalars = vec![16, 0.5_f32.to_bits(), LIMIT];
        Self { scalars, expected: expected.collect(), ..Self::new("mandel", 16) }
    }

    /// A sibling of one of the [`PROCESSORS`] gets its family's generic code.
    fn code(&self, processor: &str) -> Vec<u8> {
        let processor = match &processor[..5] {
            _ if PROCESSORS.contains(&processor) => processor,
            "gfx10" => "gfx10-3-generic",
            "gfx11" => "gfx11-generic",
            _ => "gfx12-generic",
        };
        let source = if MAIN.contains(&self.name) { "bench" } else { "extra" };
        let path =
            format!("{}/tests/kernels/{source}.{processor}.hsaco", env!("CARGO_MANIFEST_DIR"));
        std::fs::read(&path).unwrap_or_else(|error| panic!("{path}: {error}"))
    }
}

/// A problem on a GPU.
pub(crate) struct Workload<'a, R: Runtime> {
    problem: &'a Problem,
    kernel: Kernel<R>,
    inputs: Vec<Buffer<R, u32>>,
    output: Buffer<R, u32>,
}

impl<'a, R: Runtime> Workload<'a, R> {
    pub(crate) fn new(gpu: &Device<R>, problem: &'a Problem) -> Result<Self> {
        let inputs = problem.inputs.iter().map(|input| gpu.upload(input)).collect::<Result<_>>()?;
        let kernel = gpu.load(&problem.code(&gpu.info().name))?.kernel(problem.name)?;
        Ok(Self { problem, kernel, inputs, output: gpu.upload(&problem.initial)? })
    }

    /// Runs the kernel and waits for it.
    pub(crate) fn run(&mut self, queue: &Queue<R>) -> Result<()> {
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
            ([x, y], &[a]) => run!(x, y, ByValue(a)),
            _ => unreachable!("no problem has other arguments"),
        }
    }

    /// Checks the answer of one run, and makes ready for another.
    pub(crate) fn check(&mut self) -> Result<()> {
        assert!(
            self.output.to_vec()? == self.problem.expected,
            "{} gave a wrong answer",
            self.problem.name
        );
        self.output.write(&self.problem.initial)?;
        self.output.to_vec().map(drop)
    }
}
