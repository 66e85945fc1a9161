//! Doorbell beside PoCL, Oclgrind and crossbeam, as ratios from one run. `benches/run` starts it.

mod clock;
#[path = "../../backend-sim/isa/tests/emulator/gpu.rs"]
#[expect(dead_code, reason = "the emulator's tests use the rest")]
mod gpu;
mod hip;
mod opencl;
mod waits;

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use clock::{processor_time, simulated_by};
use doorbell::launch::ToKernarg;
use doorbell::{CommandList, Device, Executable, Grid, Memory, Result, Runtime, Signal};
use doorbell_sim::{Checks, Profile, Sim};
use opencl::Peer;
use test_support::problems::{HELD_OUT, MAIN, PROCESSORS, Problem, TUNED};
use test_support::workloads::Workload;
use test_support::{BASIC, GPU, Launch, submit, wait};

const POCL: &str = "libOpenCL.so.1";
const OCLGRIND: &str = "/usr/lib/oclgrind/liboclgrind-rt.so";
const SIDE: usize = 256;
/// Both sides take turns, so that a busy spell of the machine cannot fall on one alone.
const ROUNDS: usize = 8;

/// The least of each figure over the rounds.
fn in_turns<const N: usize>(mut round: impl FnMut() -> Result<[f64; N]>) -> Result<[f64; N]> {
    (0..ROUNDS).try_fold([f64::INFINITY; N], |least, _| {
        round().map(|times| std::array::from_fn(|index| least[index].min(times[index])))
    })
}

/// The least seconds of `repeats` runs.
fn best(repeats: usize, mut run: impl FnMut()) -> f64 {
    let timed = |_| {
        let start = Instant::now();
        run();
        start.elapsed().as_secs_f64()
    };
    (0..repeats).map(timed).fold(f64::INFINITY, f64::min)
}

fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}

/// Processor time, with one worker thread.
fn simulated_on(device: &str, problem: &Problem, checks: Checks) -> Result<f64> {
    let sim = Sim::builder().device(Profile::load(device)?).checks(checks).threads(1);
    simulated_by(sim, problem, |run| processor_time(run))
}

fn simulated(problem: &Problem, checks: Checks) -> Result<f64> {
    simulated_on(PROCESSORS[0], problem, checks)
}

/// The wave-instructions that a problem takes. Only the emulator's own interface counts them.
fn instructions(device: &str, problem: &Problem) -> f64 {
    let gpu = gpu::Gpu::default();
    let module = gpu.load(&gpu::file(&format!("tests/kernels/{}", problem.file(device))));
    gpu.run_clean(&module, gpu.pose(&module, problem).0).instructions as f64
}

/// Runs the kernels that the command line names again and again, with nothing else, for a profiler.
/// The command line may also name a target, and say `off` for no checks.
fn profile() -> Result<()> {
    let is_named = |name: &&str| std::env::args().any(|it| it == *name);
    let device = PROCESSORS.into_iter().find(is_named).unwrap_or(PROCESSORS[0]);
    let checks = if is_named(&"off") { Checks::Off } else { Checks::All };
    for problem in MAIN.into_iter().chain(TUNED).filter(is_named).map(|it| Problem::new(it, SIDE)) {
        let sim =
            Sim::builder().device(Profile::load(device)?).checks(checks).threads(1).build()?;
        let gpu = Device::first(&sim)?;
        let (queue, mut workload) = (gpu.queue(64)?, Workload::new(&gpu, &problem)?);
        let times = (0..40).map(|_| processor_time(|| workload.run(&queue).unwrap()));
        println!("{}: {:.2} ms", problem.name, times.fold(f64::INFINITY, f64::min) * 1e3);
    }
    Ok(())
}

fn kernels() -> Result<()> {
    let pocl = Peer::open(POCL);
    println!(
        "Processor time in ms, its ratio to PoCL's, and millions of wave-instructions a second"
    );
    println!("{:<20}{:>8}{:>24}{:>24}", "kernel", "PoCL", "checks off", "all checks");
    let row = |name: &str, [peer, off, all, instructions]: [f64; 4]| {
        let [off, all] = [off, all].map(|time| {
            format!("{:>9.2}{:>7.2}x{:>7.0}", time * 1e3, time / peer, instructions / time / 1e6)
        });
        println!("{name:<20}{:>8.2}{off}{all}", peer * 1e3);
    };
    let mean = |name: &str, rows: &[[f64; 4]]| {
        let column = |column: usize| Vec::from_iter(rows.iter().map(|row| row[column]));
        row(name, [0, 1, 2, 3].map(|it| geometric_mean(&column(it))));
    };
    let mut rows = Vec::new();
    for (set, names) in [("five", &MAIN[..]), ("tuned", &TUNED), ("held out", &HELD_OUT)] {
        for problem in names.iter().map(|name| Problem::new(name, SIDE)) {
            let (ours, count) =
                (|checks| simulated(&problem, checks), instructions(PROCESSORS[0], &problem));
            rows.push(in_turns(|| {
                Ok([pocl.time(&problem, 4), ours(Checks::Off)?, ours(Checks::All)?, count])
            })?);
            row(problem.name, rows[rows.len() - 1]);
        }
        mean(&format!("= mean, {set}"), &rows[rows.len() - names.len()..]);
    }
    mean("= mean, wide set", &rows[MAIN.len()..]);
    let checked = |[peer, _, all, _]: &[f64; 4]| all / peer;
    let worst = rows.into_iter().max_by(|a, b| checked(a).total_cmp(&checked(b)));
    row("= worst", worst.unwrap());
    Ok(())
}

/// The speed-up on two worker threads, in elapsed time, so it needs an idle machine.
fn threads() -> Result<()> {
    for problem in MAIN.map(|name| Problem::new(name, SIDE)) {
        let time = |checks, threads| {
            simulated_by(Sim::builder().checks(checks).threads(threads), &problem, |run| {
                best(1, run)
            })
        };
        let speed_up = |checks| {
            in_turns(|| Ok([time(checks, 1)?, time(checks, 2)?])).map(|[one, two]| one / two)
        };
        let (off, all) = (speed_up(Checks::Off)?, speed_up(Checks::All)?);
        println!("{}: {off:.2}x with checks off, {all:.2}x with all", problem.name);
    }
    Ok(())
}

/// Each target's time over gfx90a's, and its millions of wave-instructions a second.
fn targets() -> Result<()> {
    let headings: String = PROCESSORS[1..].iter().map(|name| format!("{name:>9}")).collect();
    println!("{:<16}{headings}", "kernel, checks");
    for (checks, level) in [(Checks::Off, "off"), (Checks::All, "all")] {
        let (mut ratios, mut rates) = (Vec::new(), Vec::new());
        let print = |name: &str, figures: &[f64], (digits, unit): (usize, char)| {
            let each = figures[1..].iter().map(|it| format!("{it:>8.digits$}{unit}"));
            println!("{:<16}{}", format!("{name}, {level}"), String::from_iter(each));
        };
        for problem in MAIN.map(|name| Problem::new(name, SIDE)) {
            let times = in_turns(|| {
                let mut times = [0.0; PROCESSORS.len()];
                for (time, device) in times.iter_mut().zip(PROCESSORS) {
                    *time = simulated_on(device, &problem, checks)?;
                }
                Ok(times)
            })?;
            ratios.push(times.map(|time| time / times[0]));
            rates.push(std::array::from_fn(|n| {
                instructions(PROCESSORS[n], &problem) / times[n] / 1e6
            }));
            print(problem.name, &ratios[ratios.len() - 1], (2, 'x'));
        }
        for (name, rows, form) in [("= mean", ratios, (2, 'x')), ("= rate", rates, (0, 'M'))] {
            let mean =
                |column: usize| geometric_mean(&Vec::from_iter(rows.iter().map(|it| it[column])));
            print(name, &Vec::from_iter((0..PROCESSORS.len()).map(mean)), form);
        }
    }
    Ok(())
}

/// `cargo test` in a new crate that depends on doorbell and sets no profile, against this build.
fn unoptimised() -> Result<()> {
    let (root, folder) = (env!("CARGO_MANIFEST_DIR"), command().with_file_name("bench-user"));
    let manifest = format!(
        r#"[package]
name = "user"
edition = "2024"

[lib]
path = "{root}/benches/peers/user.rs"
doctest = false

[dependencies]
doorbell.path = "{root}"
doorbell-sim.path = "{root}/backend-sim"
libc = "0.2"
test-support.path = "{root}/tests/support"

[workspace]
"#
    );
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    std::fs::copy(format!("{root}/Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["test", "--quiet", "--", "--nocapture"]).current_dir(folder);
    let output = cargo.env_remove("CARGO_TARGET_DIR").stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success());
    let text = String::from_utf8_lossy(&output.stdout);
    for problem in MAIN.map(|name| Problem::new(name, SIDE)) {
        let theirs = text.lines().find_map(|line| line.strip_prefix(problem.name)).unwrap();
        let theirs: f64 = theirs.trim().parse().unwrap();
        let [ours] = in_turns(|| Ok([simulated(&problem, Checks::All)?]))?;
        println!(
            "{}: {:.1} ms, {:.2}x a release build's time",
            problem.name,
            theirs * 1e3,
            theirs / ours
        );
    }
    Ok(())
}

fn oclgrind() -> Result<()> {
    let (peer, problems) = (Peer::open(OCLGRIND), MAIN.map(|name| Problem::new(name, SIDE)));
    let theirs = geometric_mean(&problems.each_ref().map(|problem| peer.time(problem, 2)));
    let ours = geometric_mean(
        &problems.iter().map(|it| simulated(it, Checks::All)).collect::<Result<Vec<_>>>()?,
    );
    println!(
        "Oclgrind with --data-races: {:.0} ms, {:.0}x doorbell's time with all checks",
        theirs * 1e3,
        theirs / ours
    );
    Ok(())
}

fn command() -> PathBuf {
    std::env::current_exe().unwrap().parent().unwrap().with_file_name("doorbell")
}

fn crossbeam() -> f64 {
    const COUNT: u64 = 1_000_000;
    let run = || {
        let (sender, receiver) = crossbeam_channel::bounded::<[u64; 8]>(4096);
        let consumer =
            std::thread::spawn(move || receiver.iter().map(|packet| packet[7]).sum::<u64>());
        (0..COUNT).for_each(|_| sender.send([1; 8]).unwrap());
        drop(sender);
        assert_eq!(consumer.join().unwrap(), COUNT);
    };
    best(10, run) / COUNT as f64
}

fn dispatch() -> Result<()> {
    let (root, program) = (env!("CARGO_MANIFEST_DIR"), command().with_file_name("bench-dispatch"));
    let source = format!("{root}/benches/peers/dispatch.c");
    assert!(
        Command::new("cc")
            .args(["-O2", &source, "-lhsa-runtime64", "-o"])
            .arg(&program)
            .status()
            .unwrap()
            .success()
    );
    let ours = |checks| {
        let mut run = Command::new(command());
        run.args(["run", "--checks", checks, "--"]).arg(&program);
        let output = run.arg(format!("{root}/tests/kernels/basic.gfx90a.hsaco")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8_lossy(&output.stdout);
        let mut times = text.lines().map(|line| line.parse::<f64>().unwrap());
        [(); 2].map(|()| times.next().unwrap())
    };
    let (pocl, channel) = (Peer::open(POCL), crossbeam() * 1e9);
    let [trip, rate, times @ ..] = in_turns::<6>(|| {
        let times = [pocl.dispatch().map(|it| it * 1e9), ours("off"), ours("all")];
        Ok(bytemuck::cast(times))
    })?;
    println!(
        "empty dispatch, PoCL: round trip {trip:.0} ns, back to back {rate:.0} ns; crossbeam channel {channel:.0} ns"
    );
    for (checks, times) in ["off", "all"].into_iter().zip(times.chunks(2)) {
        println!(
            "C library, checks {checks}: round trip {:.0} ns ({:.2}x PoCL), back to back {:.0} ns ({:.2}x PoCL, {:.1}x crossbeam)",
            times[0],
            times[0] / trip,
            times[1],
            times[1] / rate,
            times[1] / channel
        );
    }
    Ok(())
}

/// The same kernel and arguments by the owned API, and by hand with a ring of kernarg blocks.
fn owned() -> Result<()> {
    const COUNT: usize = 2000;
    let sim = Sim::builder().checks(Checks::Off).build()?;
    let gpu = Device::first(&sim)?;
    let (queue, count, mut total) =
        (gpu.queue(4096)?, gpu.load(BASIC)?.kernel("count")?, gpu.upload(&[0_u32])?);
    let (ring, code, raw_total) =
        (sim.create_ring(GPU, 4096)?, sim.load(GPU, BASIC)?, test_support::host_memory(&sim, 4)?);
    let template = Launch::new(
        &sim,
        &code.kernel("count")?,
        Grid::linear(1),
        &[raw_total.address().to_kernarg()],
    )?;
    let kernargs = test_support::host_memory(&sim, COUNT * 64)?;
    for (label, batch) in [("round trip", 1), ("back to back", COUNT)] {
        let mut owned = || {
            for number in 1..=COUNT {
                // SAFETY: the kernel adds to one word.
                let pending =
                    unsafe { queue.dispatch(&count, Grid::linear(1), (&mut total,)) }.unwrap();
                if number % batch == 0 {
                    pending.wait().unwrap();
                }
            }
        };
        let mut raw = || {
            for number in 0..COUNT {
                if number % batch == 0 {
                    template.done.silent_store(batch as i64, Relaxed);
                }
                let mut packet = template.packet;
                kernargs.write(number * 64, &template.bytes).unwrap();
                packet.kernarg_address = kernargs.address().offset(number as u64 * 64);
                submit(&ring, packet).unwrap();
                if (number + 1) % batch == 0 {
                    wait(&template.done).unwrap();
                }
            }
        };
        let [owned, raw] = in_turns(|| Ok([best(20, &mut owned), best(20, &mut raw)]))?;
        let [owned_ns, raw_ns] = [owned, raw].map(|time| time * 1e9 / COUNT as f64);
        println!(
            "owned API, {label}: {owned_ns:.0} ns, {:.2}x hand-written launches at {raw_ns:.0} ns",
            owned / raw
        );
    }
    let launched = (2 * ROUNDS * 20 * COUNT) as u32;
    assert_eq!((total.to_vec()?[0], test_support::word(&raw_total, 0)?), (launched, launched));
    Ok(())
}

/// A list of dispatches replayed, against the same dispatches one by one. Each has its own view of
/// one buffer, and one is updated before each replay.
fn command_list() -> Result<()> {
    const COUNT: usize = 1000;
    const TURNS: usize = 200;
    let sim = Sim::builder().checks(Checks::Off).build()?;
    let gpu = Device::first(&sim)?;
    let (queue, count, one) =
        (gpu.queue(4096)?, gpu.load(BASIC)?.kernel("count")?, Grid::linear(1));
    let (mut totals, mut list) = (gpu.zeroed::<u32>(COUNT)?, CommandList::new(&queue));
    for index in 0..COUNT {
        list.record(&count, one, (totals.slice_mut(index..=index)?,))?;
    }
    // The time that submitting takes, and that it takes with the wait.
    let mut time = |replay: bool| -> Result<[f64; 2]> {
        let start = Instant::now();
        if replay {
            list.update(0, &count, one, (totals.slice_mut(..1)?,))?;
            // SAFETY: the kernel adds to one word.
            unsafe { list.replay()? };
        } else {
            for index in 0..COUNT {
                // SAFETY: as above.
                unsafe { queue.dispatch(&count, one, (totals.slice_mut(index..=index)?,))? };
            }
        }
        let submitted = start.elapsed();
        queue.synchronize()?;
        Ok([submitted, start.elapsed()].map(|time| time.as_secs_f64() * 1e9 / COUNT as f64))
    };
    let mut least = [[f64::MAX; 2]; 2];
    for turn in 0..2 * TURNS {
        let times = time(turn % 2 == 1)?;
        least[turn % 2] = [0, 1].map(|part| times[part].min(least[turn % 2][part]));
    }
    for (part, label) in ["to submit", "to submit and run"].into_iter().enumerate() {
        let [singly, listed] = least.map(|times| times[part]);
        println!(
            "a replayed list, {label}: {listed:.0} ns for each dispatch, {:.1}x as fast as one by one at {singly:.0} ns",
            singly / listed
        );
    }
    assert_eq!(totals.to_vec()?, [2 * TURNS as u32; COUNT]);
    Ok(())
}

fn start_up() -> Result<()> {
    let sim = best(200, || drop(Device::first(&Sim::new()).unwrap().queue(64).unwrap()));
    println!("making and dropping a Sim with one queue: {:.2} ms", sim * 1e3);
    let time = |command: &mut Command| {
        best(30, || assert!(command.stderr(Stdio::null()).status().unwrap().success()))
    };
    let (bare, wrapped) = (
        time(&mut Command::new("true")),
        time(Command::new(command()).args(["run", "--", "true"])),
    );
    println!("doorbell run -- true: {:.1} ms more than the bare command", (wrapped - bare) * 1e3);
    Ok(())
}

fn main() -> Result<()> {
    test_support::run_sections(&[
        ("kernels", kernels),
        ("profile", profile),
        ("threads", threads),
        ("targets", targets),
        ("dispatch", dispatch),
        ("hip", hip::calls),
        ("double-buffer", hip::double_buffer),
        ("sort", hip::sort),
        ("buffers", waits::buffers),
        ("waits", waits::commands),
        ("unoptimised", unoptimised),
        ("owned", owned),
        ("list", command_list),
        ("start-up", start_up),
        ("oclgrind", oclgrind),
    ])
}
