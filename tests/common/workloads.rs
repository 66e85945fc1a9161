//! The benchmark kernels, with inputs and answers computed on the host.

use doorbell::{Buffer, Device, Grid, Kernel, Queue, Result, Runtime};

pub(crate) const NAMES: [&str; 5] = ["saxpy", "sgemm", "reduce", "mandel", "histogram"];
const GROUP: usize = 256;
const MANDEL_LIMIT: u32 = 256;

/// One kernel on `side * side * 16` items, or for the two-dimensional ones `side * side`.
pub(crate) struct Workload<R: Runtime> {
    name: &'static str,
    side: usize,
    kernel: Kernel<R>,
    inputs: Vec<Buffer<R, u32>>,
    output: Buffer<R, u32>,
    initial: Vec<u32>,
    expected: Vec<u32>,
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

impl<R: Runtime> Workload<R> {
    pub(crate) fn new(
        gpu: &Device<R>,
        code: &[u8],
        name: &'static str,
        side: usize,
    ) -> Result<Self> {
        let (cells, items) = (side * side, side * side * 16);
        let words = || (0..items).map(word).collect::<Vec<_>>();
        let (inputs, initial, expected) = match name {
            "saxpy" => {
                let (x, y) = (floats(0, items), floats(items, items));
                let expected = bits(x.iter().zip(&y).map(|(x, y)| 3.0 * x + y));
                (vec![bits(x)], Some(bits(y)), expected)
            }
            "sgemm" => {
                let (a, b) = (floats(0, cells), floats(items, cells));
                let cell = |at: usize| {
                    (0..side).map(|k| a[at / side * side + k] * b[k * side + at % side]).sum()
                };
                let expected = bits((0..cells).map(cell));
                (vec![bits(a), bits(b)], None, expected)
            }
            "reduce" => {
                let sum = |group: &[u32]| group.iter().fold(0_u32, |sum, &it| sum.wrapping_add(it));
                (vec![words()], None, words().chunks(GROUP).map(sum).collect())
            }
            "mandel" => {
                let step = 3.0 / side as f32;
                let cell = |at: usize| {
                    escape_time((at % side) as f32 * step - 2.0, (at / side) as f32 * step - 1.5)
                };
                (Vec::new(), None, (0..cells).map(cell).collect())
            }
            _ => {
                let mut bins = vec![0; GROUP];
                words().iter().for_each(|&it| bins[it as usize >> 24] += 1);
                (vec![words()], None, bins)
            }
        };
        let initial = initial.unwrap_or_else(|| vec![0; expected.len()]);
        let inputs = inputs.iter().map(|input| gpu.upload(input)).collect::<Result<_>>()?;
        let (kernel, output) = (gpu.load(code)?.kernel(name)?, gpu.upload(&initial)?);
        Ok(Self { name, side, kernel, inputs, output, initial, expected })
    }

    /// Runs the kernel and waits for it.
    pub(crate) fn run(&mut self, queue: &Queue<R>) -> Result<()> {
        let Self { kernel, inputs, output, side, .. } = self;
        let (line, square, n) =
            (Grid::linear(*side * *side * 16), Grid::new([*side, *side]), *side as u32);
        // SAFETY: each buffer has the size that its kernel's grid covers.
        let done = unsafe {
            match self.name {
                "saxpy" => {
                    queue.dispatch(kernel, line, (output, &inputs[0], 3.0_f32))?.into_parts().0
                }
                "sgemm" => {
                    queue
                        .dispatch(kernel, square, (output, &inputs[0], &inputs[1], n))?
                        .into_parts()
                        .0
                }
                "mandel" => {
                    queue
                        .dispatch(kernel, square, (output, n, 3.0 / n as f32, MANDEL_LIMIT))?
                        .into_parts()
                        .0
                }
                _ => queue.dispatch(kernel, line, (output, &inputs[0]))?.into_parts().0,
            }
        };
        done.wait()
    }

    /// Checks the answer of one run, and makes ready for another.
    pub(crate) fn check(&mut self) -> Result<()> {
        assert!(self.output.to_vec()? == self.expected, "{} gave a wrong answer", self.name);
        self.output.write(&self.initial)?;
        self.output.to_vec().map(drop)
    }
}
