//! Mistakes between the host's own threads, found with no model checker.

use doorbell::sync::{Mutex, mpsc};
use doorbell::{Memory, thread};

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
        // The checks cannot see std's channel, so it only makes the bug's order certain.
        let ((tell, told), (whisper, whispered)) = (mpsc::channel(), std::sync::mpsc::channel());
        thread::scope(|scope| {
            let out = &out;
            let reader = scope.spawn(move || {
                if bug { whispered.recv().unwrap() } else { told.recv().unwrap() };
                out.read(0, &mut [0; 4])
            });
            submit(&bench.ring, launch.packet)?;
            wait(&launch.done)?;
            _ = (tell.send(()), whisper.send(()));
            reader.join().unwrap()
        })
    }
}
