//! The benchmark kernels' problems, with inputs and answers computed on the host.

/// One chip for each instruction set, gfx90a first. The kernels of [`MAIN`] are built for each.
pub const PROCESSORS: [&str; 9] =
    ["gfx90a", "gfx942", "gfx906", "gfx908", "gfx950", "gfx1030", "gfx1100", "gfx1151", "gfx1201"];
/// The kernels of `bench.cl`.
pub const MAIN: [&str; 5] = ["saxpy", "sgemm", "reduce", "mandel", "histogram"];
/// The kernels of `wide.cl` that may be profiled to tune the emulator.
#[rustfmt::skip]
pub const TUNED: [&str; 18] = [
    "add_bytes", "scale_shorts", "half_axpy", "relu", "add_fours", "hash64", "interleave", "stencil",
    "transpose", "scan", "dot_product", "softmax", "spmv", "gather", "scatter", "matmul", "mfma", "roots",
];
/// The rest of `wide.cl`. Never profile these: they show whether a gain carries over to other kernels.
#[rustfmt::skip]
pub const HELD_OUT: [&str; 9] = [
    "threshold", "half_pairs", "swish", "add_doubles", "add_bias", "blur", "naive_transpose", "layer_norm",
    "embedding",
];
const GROUP: usize = 256;
const MANDEL_LIMIT: u32 = 256;

/// Every kernel's name.
pub fn names() -> impl Iterator<Item = &'static str> {
    MAIN.into_iter().chain(TUNED).chain(HELD_OUT)
}

/// A kernel's problem. Its arguments are the output, the inputs and the scalars, in that order.
pub struct Problem {
    pub name: &'static str,
    pub grid: [usize; 2],
    pub inputs: Vec<Vec<u32>>,
    pub scalars: Vec<u32>,
    pub initial: Vec<u32>,
    expected: Vec<u32>,
    /// The output is floats from functions that devices round differently.
    is_approximate: bool,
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

/// The bits of a whole number below 2048 in half precision.
fn half(value: u32) -> u16 {
    if value == 0 { 0 } else { (((value as f32).to_bits() >> 13) - (112 << 10)) as u16 }
}

fn packed<T: bytemuck::Pod>(values: impl IntoIterator<Item = T>) -> Vec<u32> {
    bytemuck::pod_collect_to_vec(&Vec::from_iter(values))
}

impl Problem {
    /// Arrays are `16 * side * side` long, where `side` is a power of two from 32. Images have as many
    /// cells, apart from `mandel`'s, which like the matrices is `side` wide.
    pub fn new(name: &'static str, side: usize) -> Self {
        Self::element_wise(name, side * side * 16)
            .or_else(|| Self::indexed(name, 4 * side))
            .or_else(|| Self::folding(name, side * side * 16))
            .or_else(|| Self::arithmetic(name, side))
            .unwrap_or_else(|| panic!("there is no benchmark kernel {name}"))
    }

    fn exact(
        name: &'static str,
        grid: [usize; 2],
        inputs: Vec<Vec<u32>>,
        scalars: &[usize],
        expected: Vec<u32>,
    ) -> Self {
        let (scalars, initial) =
            (scalars.iter().map(|&it| it as u32).collect(), vec![0; expected.len()]);
        Self { name, grid, inputs, scalars, initial, expected, is_approximate: false }
    }

    fn element_wise(name: &'static str, items: usize) -> Option<Self> {
        /// Applies `apply` to `count` elements of each of `K` inputs, which `make` draws.
        fn map<T: bytemuck::Pod, const K: usize>(
            count: usize,
            make: impl Fn(u32) -> T,
            apply: impl Fn([u32; K]) -> T,
        ) -> (Vec<Vec<u32>>, Vec<u32>) {
            let drawn = |index: usize| std::array::from_fn(|input| word(input * count + index));
            let input = |input: usize| packed((0..count).map(|index| make(drawn(index)[input])));
            ((0..K).map(input).collect(), packed((0..count).map(|index| apply(drawn(index)))))
        }
        let (small, real) = (|word: u32| word >> 28, |word: u32| (word >> 28) as f32);
        let (halved, long) =
            (|word| half(small(word)), |word: u32| u64::from(word) * 0x1_0000_0003);
        let (inputs, expected) = match name {
            "saxpy" => {
                let (mut inputs, expected) = map(items, real, |[x, y]| 3.0 * real(x) + real(y));
                let (initial, scalars) = (inputs.remove(1), bits([3.0]));
                return Some(Self {
                    initial,
                    scalars,
                    ..Self::exact(name, [items, 1], inputs, &[], expected)
                });
            }
            "add_bytes" => map(items, |it| it as u8, |[a, b]| (a as u8).saturating_add(b as u8)),
            "threshold" => {
                map(items, |it| it as u8, |[a]| if a as u8 > 100 { !a as u8 } else { 0 })
            }
            "scale_shorts" => {
                map(items, |it| it as i16, |[a]| ((i32::from(a as i16) * 3) >> 2) as i16)
            }
            "half_axpy" => map(items, halved, |[x, y]| half(3 * small(x) + small(y))),
            "half_pairs" => map(2 * items, halved, |[x, y]| half(small(x) * small(y) + 1)),
            "relu" => map(items, real, |[x]| (real(x) - 7.0).max(0.0)),
            "swish" => map(items, real, |[x]| real(x) / (1.0 + (-real(x)).exp())),
            "add_doubles" => map(items, f64::from, |[a, b]| 2.0 * f64::from(a) + f64::from(b)),
            "add_fours" => map(4 * items, real, |[a, b]| real(a) + real(b)),
            "hash64" => map(items, long, |[z]| {
                let z = (long(z) ^ long(z) >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
                let z = (z ^ z >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
                z ^ z >> 31
            }),
            _ => return None,
        };
        let problem = Self::exact(name, [items, 1], inputs, &[items], expected);
        Some(Self { is_approximate: name == "swish", ..problem })
    }

    /// Kernels that fetch each result's operands from elsewhere, in `n * n` words.
    fn indexed(name: &'static str, n: usize) -> Option<Self> {
        const CHANNELS: usize = 8;
        let (items, pixels) = (n * n, n * n / CHANNELS / 4);
        let (line, square) = ([items, 1], [n, n]);
        let each = |value: &dyn Fn(usize) -> u32| (0..items).map(value).collect::<Vec<_>>();
        let real = |index: usize| (word(index) >> 28) as f32;
        let (words, reals) = (|| each(&word), || bits(floats(0, items)));
        Some(match name {
            "interleave" => {
                let plane = |i: usize| i / CHANNELS / pixels * CHANNELS + i % CHANNELS;
                let expected = each(&|i| word(plane(i) * pixels + i / CHANNELS % pixels));
                Self::exact(name, line, vec![words()], &[CHANNELS, pixels], expected)
            }
            "add_bias" => {
                let expected = each(&|i| (real(i) + real(items + i / pixels % CHANNELS)).to_bits());
                let inputs = vec![reals(), bits(floats(items, CHANNELS))];
                Self::exact(name, line, inputs, &[CHANNELS, pixels], expected)
            }
            "stencil" => {
                let is_inner = |i: usize| [i % n, i / n].iter().all(|it| (1..n - 1).contains(it));
                let sum = |i: usize| {
                    real(i - 1) + real(i + 1) + real(i - n) + real(i + n) - 4.0 * real(i)
                };
                let expected = each(&|i| if is_inner(i) { sum(i).to_bits() } else { 0 });
                Self::exact(name, square, vec![reals()], &[n], expected)
            }
            "blur" => {
                let near = |at: usize, step: usize| (at + step).clamp(1, n) - 1;
                let cell = |i: usize, k: usize| real(near(i / n, k / 3) * n + near(i % n, k % 3));
                let expected = each(&|i| (0..9).map(|k| cell(i, k)).sum::<f32>().to_bits());
                Self::exact(name, square, vec![reals()], &[n], expected)
            }
            "transpose" | "naive_transpose" => {
                Self::exact(name, square, vec![words()], &[n], each(&|i| word(i % n * n + i / n)))
            }
            "embedding" => {
                let token = |row: usize| word(row) as usize % (items / 32);
                let tokens = (0..items / 32).map(|row| token(row) as u32).collect();
                let expected = each(&|i| word(token(i / 32) * 32 + i % 32));
                Self::exact(name, line, vec![words(), tokens], &[], expected)
            }
            "gather" => {
                let expected = each(&|i| word(word(i) as usize % items));
                Self::exact(name, line, vec![words()], &[items], expected)
            }
            "scatter" => {
                let mut expected = vec![0; items];
                (0..items).for_each(|it| expected[it * 2_654_435_761 % items] = word(it));
                Self::exact(name, line, vec![words()], &[items], expected)
            }
            "spmv" => {
                // Rows hold from 1 to 16 values.
                let (rows, mut starts) = (items / 8, vec![0]);
                (0..rows).for_each(|row| starts.push(starts[row] + 1 + (word(row) >> 28)));
                let (count, column) = (starts[rows] as usize, |at: usize| word(at) as usize % rows);
                let term = |at: u32| real(at as usize) * real(items + column(at as usize));
                let expected = bits(starts.windows(2).map(|it| (it[0]..it[1]).map(term).sum()));
                let columns = (0..count).map(|at| column(at) as u32).collect();
                let inputs =
                    vec![starts, columns, bits(floats(0, count)), bits(floats(items, rows))];
                Self::exact(name, [rows, 1], inputs, &[], expected)
            }
            _ => return None,
        })
    }

    /// Kernels whose work-items combine their values.
    fn folding(name: &'static str, items: usize) -> Option<Self> {
        const ROW: usize = 4 * GROUP;
        let (line, words) = ([items, 1], || (0..items).map(word).collect::<Vec<_>>());
        let sum = |words: &[u32]| words.iter().fold(0_u32, |sum, &it| sum.wrapping_add(it));
        let by_row = |width: usize, apply: &dyn Fn(&[f32]) -> Vec<f32>| {
            (vec![bits(floats(0, items))], bits(floats(0, items).chunks(width).flat_map(apply)))
        };
        Some(match name {
            "reduce" => Self::exact(
                name,
                line,
                vec![words()],
                &[],
                words().chunks(GROUP).map(sum).collect(),
            ),
            "histogram" => {
                let mut bins = vec![0; GROUP];
                words().iter().for_each(|&it| bins[it as usize >> 24] += 1);
                Self::exact(name, line, vec![words()], &[], bins)
            }
            "scan" => {
                let mut sums = words();
                for index in (0..items).filter(|index| index % GROUP != 0) {
                    sums[index] = sums[index].wrapping_add(sums[index - 1]);
                }
                Self::exact(name, line, vec![words()], &[], sums)
            }
            "dot_product" => {
                let (stride, others) = (items / 16, Vec::from_iter((items..2 * items).map(word)));
                let products = Vec::from_iter((0..items).map(|i| word(i).wrapping_mul(others[i])));
                Self::exact(
                    name,
                    [stride, 1],
                    vec![words(), others],
                    &[items, stride],
                    vec![sum(&products)],
                )
            }
            "softmax" => {
                let (inputs, expected) = by_row(GROUP, &|row| {
                    let total: f32 = row.iter().map(|x| x.exp()).sum();
                    row.iter().map(|x| x.exp() / total).collect()
                });
                Self { is_approximate: true, ..Self::exact(name, line, inputs, &[], expected) }
            }
            "layer_norm" => {
                let (inputs, expected) = by_row(ROW, &|row| {
                    let mean = row.iter().sum::<f32>() / ROW as f32;
                    let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f32>() / ROW as f32;
                    row.iter().map(|x| (x - mean) / variance.sqrt() + 4.0).collect()
                });
                Self {
                    is_approximate: true,
                    ..Self::exact(name, [items / 4, 1], inputs, &[ROW], expected)
                }
            }
            _ => return None,
        })
    }

    fn arithmetic(name: &'static str, side: usize) -> Option<Self> {
        let cells = side * side;
        Some(match name {
            "sgemm" | "matmul" | "mfma" => {
                let (a, b) = (floats(0, cells), floats(16 * cells, cells));
                let cell = |at: usize| {
                    (0..side).map(|k| a[at / side * side + k] * b[k * side + at % side]).sum()
                };
                let expected = bits((0..cells).map(cell));
                let grid = if name == "mfma" { [cells / 4, 1] } else { [side; 2] };
                Self::exact(name, grid, vec![bits(a), bits(b)], &[side], expected)
            }
            "mandel" => {
                let step = 3.0 / side as f32;
                let cell = |at: usize| {
                    escape_time((at % side) as f32 * step - 2.0, (at / side) as f32 * step - 1.5)
                };
                let scalars = [side, step.to_bits() as usize, MANDEL_LIMIT as usize];
                Self::exact(name, [side; 2], Vec::new(), &scalars, (0..cells).map(cell).collect())
            }
            "roots" => {
                Self::exact(name, [cells, 1], Vec::new(), &[], (0..cells).map(roots).collect())
            }
            _ => return None,
        })
    }

    /// `mandel` on a single work-group, for a long time.
    pub fn one_group() -> Self {
        const LIMIT: u32 = 500_000;
        // On this coarse grid, a point that has not escaped early never does.
        let cell =
            |at: usize| escape_time((at % 16) as f32 * 0.5 - 2.0, (at / 16) as f32 * 0.5 - 1.5);
        let expected = (0..GROUP).map(cell).map(|it| if it == MANDEL_LIMIT { LIMIT } else { it });
        let scalars = vec![16, 0.5_f32.to_bits(), LIMIT];
        Self { scalars, expected: expected.collect(), ..Self::new("mandel", 16) }
    }

    pub fn workgroup(&self) -> [usize; 2] {
        if self.grid[1] == 1 { [GROUP, 1] } else { [16, 16] }
    }

    /// Whether this is the answer.
    pub fn is_solved_by(&self, output: &[u32]) -> bool {
        let is_close = |(&got, &wanted): (&u32, &u32)| {
            let [got, wanted] = [got, wanted].map(f32::from_bits);
            (got - wanted).abs() <= 1e-4 * wanted.abs()
        };
        output == self.expected
            || self.is_approximate
                && output.len() == self.expected.len()
                && output.iter().zip(&self.expected).all(is_close)
    }

    /// Its code object's name in `tests/kernels`. A sibling of one of the [`PROCESSORS`] gets its
    /// family's generic code.
    pub fn file(&self, processor: &str) -> String {
        let processor = match &processor[..5] {
            _ if PROCESSORS.contains(&processor) => processor,
            "gfx10" => "gfx10-3-generic",
            "gfx11" => "gfx11-generic",
            _ => "gfx12-generic",
        };
        let source = if MAIN.contains(&self.name) { "bench" } else { "wide" };
        format!("{source}.{processor}.hsaco")
    }
}
