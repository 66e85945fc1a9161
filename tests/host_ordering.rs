//! Small scenarios whose verdict depends on the host's memory model, on time, or on the device's
//! choices. Each wrong one has a right twin, and both checkers must tell them apart.

use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use doorbell::Condition::Equal;
use doorbell::sync::{Arc, Condvar, Mutex};
use doorbell::{Deadline, Device, Grid, Memory, Result, Ring, Runtime, Signal, SignalOp, thread};
use doorbell_sim::model::{Failure, Model, Search, Seeds};
use doorbell_sim::{FaultPoint, Hazard, Host, Severity, Sim};
use test_support::*;

/// The searches of both checkers, with the same options.
macro_rules! searches {
    ($scenario:expr $(, $option:ident($value:expr))*) => {
        [
            Model::new()$(.$option($value))*.run($scenario),
            Seeds::new(0..300)$(.$option($value))*.run($scenario),
        ]
    };
}

#[track_caller]
fn passes(searches: [Search; 2]) {
    for search in searches {
        assert!(search.passed() && search.warnings.is_empty(), "{search}\n{:?}", search.warnings);
    }
}

/// The first error is `hazard`, or with `None` the scenario's own.
#[track_caller]
fn fails(searches: [Search; 2], hazard: Option<Hazard>) -> [Failure; 2] {
    searches.map(|search| {
        assert_eq!(search.failure.as_ref().map(Failure::hazard), Some(hazard), "{search}");
        search.failure.unwrap()
    })
}

fn nap<H: Host>(sim: &Sim<H>) -> Result<()> {
    let outcome = sim.create_signal(1)?.wait(Equal, 0, Duration::from_millis(1).into(), Relaxed);
    assert!(outcome.is_err());
    Ok(())
}

fn lost_update<H: Host>(sim: &Sim<H>) -> Result<()> {
    fn bump(memory: &impl Memory) -> Result<()> {
        let mut value = [0];
        memory.read(0, &mut value)?;
        memory.write(0, &[value[0] + 1])
    }
    let ours = Arc::new(host_memory(sim, 4)?);
    let theirs = ours.clone();
    let other = sim.spawn(move |_| bump(&*theirs));
    bump(&*ours)?;
    other.join()
}

#[test]
fn a_race_between_spawned_threads_is_an_error_unless_turned_off() {
    for search in searches!(lost_update, host_races(false)) {
        let first = &search.warnings[0];
        assert!(search.passed(), "{search}");
        assert_eq!((first.hazard, first.severity), (Hazard::HostRace, Severity::Warning));
    }
    for failure in fails(searches!(lost_update), Some(Hazard::HostRace)) {
        let labels = &failure.findings[0].labels[..2];
        let lines: Vec<_> = labels.iter().map(|it| it.location().unwrap()).collect();
        assert!(lines.iter().all(|it| it.file.as_deref() == Some(file!())), "{failure}");
        assert_ne!(lines[0].line, lines[1].line, "{failure}");
    }
}

/// One thread waits for a kernel and raises a flag. Another, asleep on that, reads the result.
fn hand_off<H: Host>(sim: &Sim<H>, store: Ordering, load: Ordering) -> Result<()> {
    sim.stand_in("write", |call| {
        let x = call.argument()?;
        call.store(x, 0, 7_u32)
    });
    let gpu = Device::first(sim)?;
    let (queue, write) = (gpu.queue(2)?, gpu.load(&[])?.kernel("write")?);
    let (out, flag) = (host_memory(sim, 4)?, Arc::new(sim.create_signal(0)?));
    let (address, theirs) = (out.address(), flag.clone());
    let reader = sim.spawn(move |_| {
        theirs.wait(Equal, 1, Deadline::NEVER, load)?;
        out.read(0, &mut [0; 4])
    });
    nap(sim)?;
    // SAFETY: the kernel writes the four bytes of `out`.
    unsafe { queue.dispatch(&write, Grid::linear(1), (address,))? }.wait()?;
    flag.store(1, store);
    reader.join()
}

#[test]
fn waking_a_wait_orders_nothing() {
    passes(searches!(|sim| hand_off(sim, Release, Acquire)));
    for (store, load) in [(Relaxed, Relaxed), (Release, Relaxed), (Relaxed, Acquire)] {
        fails(searches!(move |sim| hand_off(sim, store, load)), Some(Hazard::MissingDependency));
    }
}

/// Data goes behind a flag, which a third thread moves on by `relay` before the reader sees it.
fn relayed<H: Host>(sim: &Sim<H>, others: usize, relay: fn(&dyn Signal)) -> Result<()> {
    let shared = Arc::new((host_memory(sim, 4)?, sim.create_signal(0)?));
    let (first, second) = (shared.clone(), shared.clone());
    let crowd = Arc::new((0..others).map(|_| sim.create_signal(0)).collect::<Result<Vec<_>>>()?);
    let theirs = crowd.clone();
    let writer = sim.spawn(move |_| first.0.write(0, &[1]).map(|()| first.1.store(1, Release)));
    let relayer = sim.spawn(move |_| {
        second.1.wait(Equal, 1, Deadline::NEVER, Relaxed).map(|_| relay(&second.1))
    });
    shared.1.wait(Equal, 2, Deadline::NEVER, Acquire)?;
    theirs.iter().for_each(|signal| _ = signal.load(Acquire));
    shared.0.read(0, &mut [0])?;
    writer.join().and(relayer.join())
}

#[test]
fn only_a_read_modify_write_continues_a_release_sequence() {
    passes(searches!(|sim| relayed(sim, 0, |flag| flag.update(SignalOp::Add, 1, Relaxed))));
    for others in [0, 200] {
        let stored = searches!(move |sim| relayed(sim, others, |flag| flag.store(2, Relaxed)));
        fails(stored, Some(Hazard::HostRace));
    }
}

/// One thread re-arms a completion signal, and hands it to another through a std mutex.
fn handed_over_unseen<H: Host>(sim: &Sim<H>) -> Result<()> {
    let (ring, done) = (Arc::new(sim.create_ring(GPU, 4)?), Arc::new(sim.create_signal(0)?));
    let slot = Arc::new(std::sync::Mutex::new(None));
    let (their_ring, their_slot) = (ring.clone(), slot.clone());
    let other = sim.spawn(move |_| {
        submit(&*their_ring, marker(NONE, NONE))?;
        let handed = their_slot.lock().unwrap().take();
        handed.map_or(Ok(()), |done: Arc<_>| {
            wait(&*done).map(|()| assert_eq!(Signal::load(&*done, Relaxed), 0))
        })
    });
    done.store(1, Relaxed);
    submit(&*ring, marker(NONE, done.handle()))?;
    *slot.lock().unwrap() = Some(done.clone());
    other.join()?;
    drain(sim, &*ring)
}

#[test]
fn a_std_mutex_may_hand_over_a_signal_unless_host_races_are_errors() {
    passes(searches!(handed_over_unseen, host_races(false)));
    let strict = Model::new().run(handed_over_unseen);
    assert!(strict.failure.is_some(), "{strict}");
}

fn store_buffering<H: Host>(sim: &Sim<H>, store: Ordering, load: Ordering) -> Result<()> {
    let ours = Arc::new([sim.create_signal(0)?, sim.create_signal(0)?]);
    let theirs = ours.clone();
    let other = sim.spawn(move |_| {
        theirs[1].store(1, store);
        theirs[0].load(load)
    });
    ours[0].store(1, store);
    assert_ne!((ours[1].load(load), other.join()), (0, 0), "both stores were missed");
    Ok(())
}

#[test]
fn stores_are_buffered_unless_sequentially_consistent() {
    passes(searches!(|sim| store_buffering(sim, SeqCst, SeqCst)));
    for failure in fails(searches!(|sim| store_buffering(sim, Release, Acquire)), None) {
        assert!(failure.to_string().contains("both stores were missed"), "{failure}");
    }
}

#[test]
fn a_time_out_fires_beside_a_thread_in_looms_own_channel() {
    Model::new().check(|sim| {
        let (sender, receiver) = loom::sync::mpsc::channel();
        let worker = sim.spawn(move |_| receiver.recv().unwrap());
        nap(sim)?;
        sender.send(()).unwrap();
        worker.join();
        Ok(())
    });
}

/// Frees a completion signal after a wait that may have run out of time.
fn impatient<H: Host>(sim: &Sim<H>, waits_again: bool) -> Result<()> {
    let (ring, done) = (sim.create_ring(GPU, 2)?, sim.create_signal(1)?);
    submit(&ring, marker(NONE, done.handle()))?;
    if done.wait(Equal, 0, Duration::from_secs(1).into(), Acquire).is_err() && waits_again {
        wait(&done)?;
    }
    drop(done);
    Ok(())
}

#[test]
fn a_time_out_races_with_progress_only_when_asked_to() {
    passes(searches!(|sim| impatient(sim, false)));
    passes(searches!(|sim| impatient(sim, true), racing_time_outs(true)));
    let raced = searches!(|sim| impatient(sim, false), racing_time_outs(true));
    for failure in fails(raced, Some(Hazard::SignalDestroyedInFlight)) {
        assert!(failure.to_string().contains("times out"), "{failure}");
    }
}

#[test]
fn a_poll_that_fails_is_also_tried_later() {
    let searches = searches!(|sim| {
        let (ring, done) = (sim.create_ring(GPU, 2)?, sim.create_signal(1)?);
        submit(&ring, marker(NONE, done.handle()))?;
        assert!(done.wait(Equal, 0, Duration::ZERO.into(), Acquire).is_err(), "too quick");
        wait(&done)
    });
    fails(searches, None);
}

/// Takes the end of a later packet on another queue for the end of an earlier one.
fn overtaken<H: Host>(sim: &Sim<H>, is_chained: bool) -> Result<()> {
    let [first, second] = [sim.create_ring(GPU, 4)?, sim.create_ring(GPU, 4)?];
    let [early, middle, late] = [(); 3].map(|()| sim.create_signal(1).unwrap());
    submit(&first, marker(NONE, early.handle()))?;
    submit(&second, marker(NONE, middle.handle()))?;
    wait(&middle)?;
    submit(&second, marker(if is_chained { early.handle() } else { NONE }, late.handle()))?;
    wait(&late)?;
    assert_eq!(early.load(Acquire), 0, "the first queue was overtaken");
    Ok(())
}

#[test]
fn one_queue_may_fall_far_behind_another() {
    passes(searches!(|sim| overtaken(sim, true)));
    fails(searches!(|sim| overtaken(sim, false)), None);
}

#[test]
fn the_read_index_may_move_before_the_kernel_runs() {
    let searches = searches!(|sim| {
        let ran = Arc::new(std::sync::atomic::AtomicBool::new(false));
        let theirs = ran.clone();
        sim.stand_in("note", move |_| {
            theirs.store(true, SeqCst);
            Ok(())
        });
        let (code, ring) = (sim.load(GPU, &[])?, sim.create_ring(GPU, 2)?);
        let launch =
            Launch::new(sim, &doorbell::Executable::kernel(&code, "note")?, Grid::linear(1), &[])?;
        submit(&ring, launch.packet)?;
        ring.wait_for_space(2, Deadline::NEVER, Acquire)?;
        assert!(ran.load(SeqCst), "the slot came back first");
        wait(&launch.done)
    });
    fails(searches, None);
}

fn two_signals<H: Host>(sim: &Sim<H>, is_careful: bool) -> Result<()> {
    let mut first = std::mem::ManuallyDrop::new(Some(sim.create_signal(0)?));
    let second = sim.create_signal(0);
    if second.is_ok() || is_careful {
        first.take();
    }
    second.map(drop)
}

#[test]
fn faults_are_branches_of_the_search() {
    passes(searches!(|sim| two_signals(sim, false)));
    passes(searches!(|sim| two_signals(sim, true), faults([FaultPoint::Signal])));
    let leaky = searches!(|sim| two_signals(sim, false), faults([FaultPoint::Signal]));
    for failure in fails(leaky, Some(Hazard::Leak)) {
        assert_eq!(failure.faults, [FaultPoint::Signal]);
    }
}

fn two_locks<H: Host>(_: &Sim<H>, is_inverted: bool) -> Result<()> {
    let locks = [Mutex::new(()), Mutex::new(())];
    let take = |first: usize| {
        let _outer = locks[first].lock().unwrap();
        let _inner = locks[1 - first].lock().unwrap();
    };
    thread::scope(|scope| {
        scope.spawn(|| take(usize::from(is_inverted)));
        take(0);
    });
    Ok(())
}

#[test]
fn a_lock_inversion_names_both_threads_and_their_lines() {
    passes(searches!(|sim| two_locks(sim, false)));
    for failure in fails(searches!(|sim| two_locks(sim, true)), Some(Hazard::ThreadDeadlock)) {
        let finding = &failure.findings[0];
        let holders = ["which thread 0 holds", "which thread 1 holds"];
        assert!(holders.iter().all(|it| finding.message.contains(it)), "{failure}");
        let shown = ["let _outer =", "let _inner ="];
        assert!(shown.iter().all(|it| finding.to_string().contains(it)), "{failure}");
    }
}

fn notified<H: Host>(_: &Sim<H>, tests_first: bool) -> Result<()> {
    let (is_ready, changed) = (Mutex::new(false), Condvar::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            *is_ready.lock().unwrap() = true;
            changed.notify_one();
        });
        let mut guard = is_ready.lock().unwrap();
        let mut must_wait = !tests_first;
        while std::mem::take(&mut must_wait) || !*guard {
            guard = changed.wait(guard).unwrap();
        }
    });
    Ok(())
}

#[test]
fn a_lost_wake_up_names_the_notification() {
    passes(searches!(|sim| notified(sim, true)));
    for failure in fails(searches!(|sim| notified(sim, false)), Some(Hazard::ThreadDeadlock)) {
        let text = failure.findings[0].to_string();
        assert!(text.contains("when nobody was waiting") && !text.contains("signal"), "{failure}");
    }
}

#[test]
fn the_printed_interleaving_leaves_out_what_does_not_matter() {
    let search = Model::new().run(|sim| {
        let queue = Device::first(sim)?.queue(2)?;
        (0..6).try_for_each(|_| queue.synchronize().and_then(|()| queue.marker().map(drop)))?;
        queue.synchronize()?;
        two_locks(sim, true)
    });
    let failure = search.failure.unwrap();
    let (short, whole) = (failure.to_string(), format!("{failure:#}"));
    assert!(short.contains("other steps") && !short.contains("rings queue"), "{short}");
    assert!(short.contains("locks mutex") && whole.contains("rings queue"), "{whole}");
}

/// Each owner writes its own word, and the last one reads both.
fn last_owner_reads<H: Host>(sim: &Sim<H>, by_destructor: bool) -> Result<()> {
    struct Words<M: Memory>(M);
    impl<M: Memory> Drop for Words<M> {
        fn drop(&mut self) {
            let mut both = [0; 16];
            self.0.read(0, &mut both).unwrap();
            assert_eq!(both, [1; 16]);
        }
    }
    let use_and_return = move |words: Arc<Words<_>>, offset| {
        Memory::write(&words.0, offset, &[1; 8])?;
        if by_destructor {
            drop(words)
        } else {
            drop(Arc::into_inner(words))
        }
        Ok(())
    };
    let ours = Arc::new(Words(host_memory(sim, 16)?));
    let theirs = ours.clone();
    // A switch point, so that either thread may be the last.
    let (other, _) =
        (thread::spawn(move || use_and_return(theirs, 8)), thread::sleep(Duration::ZERO));
    use_and_return(ours, 0).and(other.join().unwrap())
}

/// Two threads use a block, and whichever lets go last returns it to a pool for a third.
fn lease_returns_to_pool<H: Host>(sim: &Sim<H>, is_returned_early: bool) -> Result<()> {
    struct Lease(doorbell::sync::mpsc::Sender<()>);
    impl Drop for Lease {
        fn drop(&mut self) {
            _ = self.0.send(());
        }
    }
    let (block, (give_back, pool)) = (&host_memory(sim, 8)?, doorbell::sync::mpsc::channel());
    let lease = Arc::new(Lease(give_back));
    thread::scope(|scope| {
        for lease in [lease.clone(), lease] {
            scope.spawn(move || {
                let _lease = (!is_returned_early).then_some(lease);
                block.read(0, &mut [0; 8]).unwrap();
            });
        }
        pool.recv().unwrap();
        block.write(0, &[1; 8])
    })
}

#[test]
fn what_the_last_owner_of_an_arc_does_is_no_error_but_a_race_beside_it_is() {
    let all = [
        searches!(|sim| last_owner_reads(sim, true)),
        searches!(|sim| last_owner_reads(sim, false)),
        searches!(|sim| lease_returns_to_pool(sim, false)),
    ];
    for search in all.into_iter().flatten() {
        assert!(search.passed(), "{search}");
        assert!(search.to_string().contains("last owner of an `Arc`"), "{search}");
    }
    fails(searches!(|sim| lease_returns_to_pool(sim, true)), Some(Hazard::HostRace));
}

#[test]
fn a_time_out_orders_nothing() {
    fn read_after_a_nap<H: Host>(sim: &Sim<H>) -> Result<()> {
        let word = host_memory(sim, 4)?;
        thread::scope(|scope| {
            scope.spawn(|| word.write(0, &[1]));
            nap(sim).and_then(|()| word.read(0, &mut [0]))
        })
    }
    fails(searches!(read_after_a_nap), Some(Hazard::HostRace));
}

#[test]
fn a_race_is_confirmed_by_every_single_seed_and_at_bound_zero() {
    for seed in 0..20 {
        let failure = Seeds::new(seed..seed + 1).run(lost_update).failure;
        assert_eq!(failure.and_then(|it| it.hazard()), Some(Hazard::HostRace), "seed {seed}");
    }
    let failure = Model::new().preemption_bound(0).run(lost_update).failure;
    assert_eq!(failure.and_then(|it| it.hazard()), Some(Hazard::HostRace));
}

#[test]
fn a_signal_that_a_thread_local_keeps_is_no_leak_but_a_forgotten_one_is() {
    thread_local!(static CACHE: std::cell::Cell<Option<Box<dyn Send>>> = const { std::cell::Cell::new(None) });
    passes(searches!(|sim| sim.create_signal(0).map(|it| CACHE.set(Some(Box::new(it))))));
    let [model, seeds] = searches!(|sim| sim.create_signal(0).map(std::mem::forget));
    assert!(!model.passed() && !seeds.passed());
}

#[test]
fn a_pass_says_what_it_could_not_see() {
    for search in searches!(nap) {
        assert!(search.to_string().contains("passed\nnot seen: the locks"), "{search}");
    }
}
