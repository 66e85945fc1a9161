//! Mistakes between the host's own threads, found with no model checker.

use std::time::Duration;

use doorbell::sync::{Mutex, mpsc};
use doorbell::{Memory, Result, thread};
use doorbell_sim::{Finding, Sim};

use test_support::*;

twins! {
    two_threads_write_one_buffer: HostRace => |sim, bug| {
        let (memory, turn) = (host_memory(sim, 4)?, Mutex::new(()));
        let write = || {
            let _turn = (!bug).then(|| turn.lock().unwrap());
            memory.write(0, &[1])
        };
        thread::scope(|scope| [scope.spawn(write), scope.spawn(write)].map(|it| it.join().unwrap()))
            .into_iter()
            .collect()
    }

    one_thread_waits_and_another_reads: MissingDependency => |sim, bug| {
        let (bench, out) = (super::Bench::new(sim)?, host_memory(sim, 4)?);
        let launch = bench.launch("fill", 1, &[&out.address(), &7_u32])?;
        let (tell, told) = mpsc::channel();
        thread::scope(|scope| {
            let out = &out;
            let reader = scope.spawn(move || {
                if bug { thread::sleep(Duration::from_millis(20)) } else { told.recv().unwrap() };
                out.read(0, &mut [0; 4])
            });
            submit(&bench.ring, launch.packet)?;
            wait(&launch.done)?;
            _ = tell.send(());
            reader.join().unwrap()
        })
    }
}

#[test]
fn a_hand_over_that_is_not_seen_is_no_error() -> Result<()> {
    let sim = Sim::new();
    let (bench, out) = (super::Bench::new(&sim)?, host_memory(&sim, 8)?);
    let launch = bench.launch("fill", 1, &[&out.address(), &7_u32])?;
    let (tell, told) = std::sync::mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(|| {
            let waited = submit(&bench.ring, launch.packet).and_then(|_| wait(&launch.done));
            tell.send(waited.and_then(|()| out.write(4, &[1])))
        });
        told.recv().unwrap()?;
        out.read(0, &mut [0; 8])
    })?;
    let findings = sim.take_findings();
    assert!(!findings.is_empty() && !findings.iter().any(Finding::is_error), "{findings:#?}");
    Ok(())
}
