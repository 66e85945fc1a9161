//! Each kind of finding, as a buggy program and its legal twin, through the Rust API.

use std::time::Duration;

use doorbell::{Result, Runtime};
use doorbell_sim::{Builder, Finding, Hazard, Sim};

type Ring = <Sim as Runtime>::Ring;
type Launch = test_support::Launch<Sim>;

fn findings(
    builder: &Builder,
    seed: u64,
    scenario: impl Fn(&Sim) -> Result<()>,
) -> (Result<()>, Vec<Finding>) {
    let sim = builder.clone().seed(seed).hang_timeout(Duration::from_millis(150)).build().unwrap();
    (scenario(&sim), sim.finish())
}

/// Whatever the seed, the bug is the first thing found, with a line of ours, and the twin is quiet.
fn check(hazard: Hazard, builder: &Builder, scenario: fn(&Sim, bool) -> Result<()>) {
    for seed in 0..3 {
        let (_, found) = findings(builder, seed, |sim| scenario(sim, true));
        assert_eq!(found.first().map(|it| it.hazard), Some(hazard), "{found:#?}");
        assert!(found[0].is_error(), "{}", found[0]);
        assert!(found[0].to_string().contains("tests/"), "{}", found[0]);
        let (result, found) = findings(builder, seed, |sim| scenario(sim, false));
        assert!(found.is_empty(), "{}", found[0]);
        result.unwrap();
    }
}

/// Makes a test of each scenario, and lists their kinds in `KINDS`.
macro_rules! twins {
    ($($name:ident: $hazard:ident $(on $builder:expr)? => |$sim:ident, $bug:ident| $body:block)*) => {
        pub(super) const KINDS: &[doorbell_sim::Hazard] = &[$(doorbell_sim::Hazard::$hazard),*];
        $(
            #[test]
            fn $name() {
                let builder = [doorbell_sim::Sim::builder() $(, $builder)?].into_iter().last().unwrap();
                super::check(doorbell_sim::Hazard::$hazard, &builder, |$sim, $bug| $body);
            }
        )*
    };
}

mod copy_rings;
mod downloads;
mod hangs;
mod kernels;
mod lifetime;
mod order;
mod packets;
mod partial_groups;
mod protocol;
mod threads;

/// Kinds that only the C library reports. Their twins are in `tests/programs/catalogue`, or in
/// `tests/clients`.
const C_ONLY: &[Hazard] = &[
    Hazard::TooManyDependencies,
    Hazard::UseAfterFork,
    Hazard::HostAccessInFlight,
    Hazard::UnreadError,
    Hazard::UsedAfterDestroy,
    Hazard::EscapedCapture,
    Hazard::ThreadSanitizer,
    Hazard::KernelTrap,
    Hazard::ProcessCrashed,
    Hazard::ResultDropped,
    Hazard::CopyOutOfBounds,
];

#[test]
fn every_kind_has_a_twin() {
    let covered = [
        hangs::KINDS,
        kernels::KINDS,
        lifetime::KINDS,
        order::KINDS,
        packets::KINDS,
        protocol::KINDS,
        threads::KINDS,
        // Only a model checker can prove it, so its twins are in `tests/host_ordering.rs`.
        &[Hazard::ThreadDeadlock],
        // Never an error, so its twins are in `partial_groups`.
        &[Hazard::PartialWorkGroup],
        // Nor is this, whose twins are in `downloads`.
        &[Hazard::UninitialisedDownload],
        C_ONLY,
    ]
    .concat();
    let missing: Vec<_> = Hazard::ALL.iter().filter(|hazard| !covered.contains(hazard)).collect();
    assert_eq!(missing, [&Hazard::Unsupported]);
}

#[test]
fn what_is_not_simulated_is_told_apart_from_a_bug() -> Result<()> {
    let sim = Sim::new();
    let ring = sim.create_ring(test_support::GPU, 64)?;
    let mut pm4 = test_support::marker(test_support::NONE, test_support::NONE)
        .with_header(doorbell::aql::Header(0));
    pm4.setup = 1;
    test_support::submit(&ring, pm4)?;
    assert_eq!(stopped(&ring).unwrap_err().kind(), doorbell::ErrorKind::Unsupported);
    let found = sim.take_findings();
    assert!(found[0].hazard == Hazard::Unsupported && !found[0].is_error());
    Ok(())
}

/// Returns once `ring` has run everything, or with the error that stopped it.
fn stopped(ring: &Ring) -> Result<()> {
    use doorbell::Ring;
    let order = std::sync::atomic::Ordering::Acquire;
    ring.wait_for_space(ring.write_index(order) + ring.size() - 1, doorbell::Deadline::NEVER, order)
}

/// Runs a launch that may stop its queue.
fn attempt(ring: &Ring, launch: &Launch) -> Result<()> {
    test_support::submit(ring, launch.packet)?;
    stopped(ring)?;
    test_support::wait(&launch.done)
}

/// A queue, and a way to make launches of the kernels in `basic.cl`.
struct Bench<'a> {
    sim: &'a Sim,
    ring: Ring,
    code: <Sim as Runtime>::Executable,
}

impl<'a> Bench<'a> {
    fn new(sim: &'a Sim) -> Result<Self> {
        Ok(Self {
            sim,
            ring: sim.create_ring(test_support::GPU, 64)?,
            code: sim.load(test_support::GPU, test_support::BASIC)?,
        })
    }

    #[track_caller]
    fn launch(
        &self,
        kernel: &str,
        items: usize,
        arguments: &[&dyn doorbell::launch::ToKernarg],
    ) -> Result<Launch> {
        let arguments: Vec<_> = arguments.iter().map(|it| it.to_kernarg()).collect();
        let kernel = doorbell::Executable::kernel(&self.code, kernel)?;
        Launch::new(self.sim, &kernel, doorbell::Grid::linear(items), &arguments)
    }
}
