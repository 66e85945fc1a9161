//! `doorbell bandwidth`: copy rates between pools.

mod measure;
mod text;

use std::process::ExitCode;

use doorbell::{Backend, PoolId, Runtime};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use self::measure::{Endpoint, Route};
use crate::backend::{BackendOptions, Task};
use crate::failure::{Failure, Outcome};
use crate::output::{Bytes, Format, list, print_json, print_lines};

/// Measure one-way and two-way copies between every pair of pools that allows them
///
/// The data is checked for every pair and size. Exits 1 if any arrives changed.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  doorbell bandwidth --backend real
  doorbell bandwidth --gpus 2 --sizes 4KiB..1MiB --format json
  doorbell bandwidth --from 0 --to 4 --sizes 64MiB --repeats 20")]
pub(crate) struct Options {
    #[command(flatten)]
    backend: BackendOptions,

    /// Sizes to copy; A..B doubles from A to B [default: 4KiB,64KiB,1MiB, and 64MiB on hardware]
    #[arg(long, value_name = "SIZE|A..B", value_delimiter = ',', value_parser = sizes)]
    sizes: Vec<Sizes>,

    /// How many times to time each copy, after one that warms up
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    repeats: u32,

    /// Copy only from these pools, numbered as by `doorbell info`
    #[arg(long, value_name = "POOL", value_delimiter = ',')]
    from: Vec<u32>,

    /// Copy only to these pools
    #[arg(long, value_name = "POOL", value_delimiter = ',')]
    to: Vec<u32>,

    /// How to print it
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Text)]
    format: Format,
}

const MAX_SIZE: Bytes = Bytes(4 << 30);

#[derive(Clone)]
struct Sizes(Vec<Bytes>);

fn sizes(text: &str) -> Result<Sizes, String> {
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    let (first, last): (Bytes, Bytes) = (first.parse()?, last.parse()?);
    if first.0 == 0 || first > last || last > MAX_SIZE {
        return Err(format!("sizes go upwards, from 1 B to {MAX_SIZE}"));
    }
    let doubled = std::iter::successors(Some(first), |size| Some(Bytes(size.0 * 2)));
    Ok(Sizes(doubled.take_while(|&size| size < last).chain([last]).collect()))
}

/// Everything that was measured.
#[derive(Serialize)]
struct Survey {
    backend: Backend,
    /// Whether the GPU is simulated, so that the rates are those of the host's memory.
    simulated: bool,
    repeats: u32,
    pools: Vec<Endpoint>,
    copies: Vec<Measurement>,
}

#[derive(Serialize)]
struct Measurement {
    from: PoolId,
    to: PoolId,
    two_way: bool,
    bytes: Bytes,
    /// Both directions together, for a two-way copy.
    gigabytes_per_second: Statistics,
    valid: bool,
}

#[derive(Debug, PartialEq, Serialize)]
struct Statistics {
    mean: f64,
    median: f64,
    standard_deviation: f64,
}

impl Statistics {
    fn of(mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        let count = samples.len();
        let mean = samples.iter().sum::<f64>() / count as f64;
        let squares: f64 = samples.iter().map(|sample| (sample - mean).powi(2)).sum();
        Self {
            mean,
            median: f64::midpoint(samples[(count - 1) / 2], samples[count / 2]),
            standard_deviation: (squares / (count - 1).max(1) as f64).sqrt(),
        }
    }
}

pub(crate) fn run(options: &Options) -> Outcome {
    options.backend.run(options)
}

impl Task for Options {
    fn run(&self, runtime: &impl Runtime, description: &str) -> Outcome {
        let simulated = runtime.backend() != Backend::Rocr;
        let pools = Endpoint::all(runtime)?;
        let (routes, sizes) = (self.routes(runtime, &pools)?, self.sizes(simulated));

        // The bar draws only on a terminal.
        let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% {msg:24}");
        let total = routes.len() as u64 * sizes.iter().map(|size| size.0).sum::<u64>();
        let progress = ProgressBar::new(total)
            .with_style(style.expect("the template is well formed"))
            .with_finish(ProgressFinish::AndClear);
        let mut copies = Vec::new();
        for route in &routes {
            progress.set_message(format!("{} to {}", route.from.id, route.to.id));
            for &bytes in &sizes {
                copies.push(route.measure(runtime, bytes, self.repeats)?);
                progress.inc(bytes.0);
            }
        }
        drop(progress);

        let backend = runtime.backend();
        let survey = Survey { backend, simulated, repeats: self.repeats, pools, copies };
        match self.format {
            Format::Text => print_lines(text::lines(&survey, description))?,
            Format::Json => print_json(1, &survey)?,
        }
        let all_valid = survey.copies.iter().all(|copy| copy.valid);
        Ok(if all_valid { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

impl Options {
    fn sizes(&self, simulated: bool) -> Vec<Bytes> {
        let mut sizes: Vec<_> = self.sizes.iter().flat_map(|sizes| sizes.0.clone()).collect();
        if sizes.is_empty() {
            sizes.extend([4 << 10, 64 << 10, 1 << 20].map(Bytes));
            sizes.extend((!simulated).then_some(Bytes(64 << 20)));
        }
        sizes.sort();
        sizes.dedup();
        sizes
    }

    fn routes<'a>(
        &self,
        runtime: &impl Runtime,
        pools: &'a [Endpoint],
    ) -> Result<Vec<Route<'a>>, Failure> {
        let known = || pools.iter().map(|pool| pool.id.0);
        if let Some(id) = self.from.iter().chain(&self.to).find(|&&id| known().all(|it| it != id)) {
            let known = list(known());
            return Err(Failure::new(format!("pool {id} cannot hold a copy; these can: {known}")));
        }
        let among = |ids: &[u32], pool: &Endpoint| ids.is_empty() || ids.contains(&pool.id.0);
        let chosen = |from, to| among(&self.from, from) && among(&self.to, to);
        let mut routes = Vec::new();
        for two_way in [false, true] {
            for (from, to) in pools.iter().flat_map(|from| pools.iter().map(move |to| (from, to))) {
                // A two-way copy is the same from either end, so it is made once.
                let repeated = two_way && from.id > to.id && chosen(to, from);
                let route = Route { from, to, two_way };
                if chosen(from, to) && !repeated && route.is_allowed(runtime)? {
                    routes.push(route);
                }
            }
        }
        if routes.is_empty() {
            return Err(Failure::new("no copy is allowed between those pools"));
        }
        Ok(routes)
    }
}

#[cfg(test)]
mod tests {
    use super::Statistics;

    #[test]
    fn statistics_are_those_of_a_sample() {
        let of = |mean, median, standard_deviation| Statistics { mean, median, standard_deviation };
        assert_eq!(Statistics::of(vec![9.0, 1.0, 1.0, 1.0]), of(3.0, 1.0, 4.0));
        assert_eq!(Statistics::of(vec![4.0, 1.0]).median, 2.5);
        assert_eq!(Statistics::of(vec![2.0]), of(2.0, 2.0, 0.0));
    }
}
