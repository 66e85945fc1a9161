//! The owned API's locks, views, pool, command lists, futures and services under every interleaving.

#[path = "planted/server.rs"]
mod server;

use crate::owned::forward;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use doorbell::info::{PoolKind, QueueType};
use doorbell::{
    Address, CommandList, Condition, Deadline, Device, ErrorKind, Grid, Kernel, Memory,
    QueueConfig, Result, Runtime, Signal, discovery, task, thread,
};
use doorbell_sim::model::{Model, Seeds};
use doorbell_sim::{FaultPoint, Host, Loom, Profile, Sim};

const SERVICES: &[u8] = include_bytes!("kernels/services.gfx90a.hsaco");

#[track_caller]
fn check(scenario: impl Fn(&Sim<Loom>) -> Result<()> + Send + Sync + 'static) -> u64 {
    Model::new().inside_owned_calls(true).check(scenario)
}

/// Runs `theirs` on a new thread and `ours` on this one.
fn beside(
    theirs: impl FnOnce() -> Result<()> + Send,
    ours: impl FnOnce() -> Result<()>,
) -> Result<()> {
    thread::scope(|scope| {
        let (other, ours) = (scope.spawn(theirs), ours());
        other.join().unwrap().and(ours)
    })
}

/// A kernel that adds its second argument to the word that its first points at.
fn adder<H: Host>(sim: &Sim<H>, gpu: &Device<Sim<H>>) -> Result<Kernel<Sim<H>>> {
    sim.stand_in("add", |call| {
        let (total, amount): (Address, u32) = (call.argument()?, call.argument()?);
        let old: u32 = call.load(total, 0)?;
        call.store(total, 0, old + amount)
    });
    gpu.load(&[])?.kernel("add")
}

/// Likewise, but it only stores, so the word may be unwritten.
fn setter<H: Host>(sim: &Sim<H>, gpu: &Device<Sim<H>>) -> Result<Kernel<Sim<H>>> {
    sim.stand_in("set", |call| {
        let (word, value): (Address, u32) = (call.argument()?, call.argument()?);
        call.store(word, 0, value)
    });
    gpu.load(&[])?.kernel("set")
}

/// Host memory of which the owned API knows nothing.
fn raw_word<R: Runtime>(gpu: &Device<R>) -> Result<R::Memory> {
    let runtime = gpu.runtime();
    let pool = discovery::pool(runtime, discovery::first_cpu(runtime)?.id, PoolKind::Fine)?;
    let memory = runtime.allocate(pool.id, 4)?;
    memory.allow_access(&[gpu.agent()]).map(|()| memory)
}

macro_rules! add {
    ($queue:expr, $kernel:expr, $total:expr, $amount:expr) => {
        // SAFETY: the kernel touches one element.
        unsafe { $queue.dispatch(&$kernel, Grid::linear(1), ($total, $amount as u32)) }
    };
}

#[test]
fn the_network_example_passes_when_cut_down() {
    let shape = forward::Shape { samples: 1, widths: [1, 1, 1], batches: 1 };
    let executions = check(move |sim| forward::forward(sim, shape).map(drop));
    println!("{executions} executions");
    Seeds::new(0..5)
        .inside_owned_calls(true)
        .check(move |sim| forward::forward(sim, forward::Shape { batches: 3, ..shape }).map(drop));
}

#[test]
fn a_pools_block_is_reused_only_behind_its_last_user() {
    check(|sim| {
        let gpu = Device::first(sim)?;
        let (kernel, pool, queues) =
            (setter(sim, &gpu)?, gpu.pool(), [gpu.queue(4)?, gpu.queue(4)?]);
        let mut first = pool.buffer::<u32>(&queues[0], 1)?;
        add!(queues[0], kernel, &mut first, 1)?;
        let address = first.address();
        drop(first);
        let second = pool.buffer::<u32>(&queues[0], 1)?;
        assert_eq!(second.address(), address);
        add!(queues[1], kernel, second, 1)?.wait().map(drop)
    });
}

#[test]
fn an_update_never_reaches_a_replay_that_is_under_way() {
    check(|sim| {
        let gpu = Device::first(sim)?;
        let (kernel, mut total) = (adder(sim, &gpu)?, gpu.host_buffer::<u32>(1)?);
        let mut list = CommandList::new(&gpu.queue(4)?);
        total.write(&[0])?;
        list.record(&kernel, Grid::linear(1), (&mut total, 0_u32))?;
        for amount in [1_u32, 10, 100] {
            list.update(0, &kernel, Grid::linear(1), (&mut total, amount))?;
            // SAFETY: the kernel touches one element.
            unsafe { list.replay()? };
        }
        assert_eq!(total.to_vec()?, [111]);
        Ok(())
    });
}

/// Wakes through a signal, on which the checker can see a thread block.
struct Task<S>(S);

impl<S: Signal> Wake for Task<S> {
    fn wake(self: Arc<Self>) {
        self.0.store(1, Release);
    }
}

#[test]
fn a_future_never_misses_its_wake_up() {
    check(|sim| {
        let (queue, task) = (Device::first(sim)?.queue(2)?, Arc::new(Task(sim.create_signal(0)?)));
        let waker = Waker::from(task.clone());
        // The second marker may have the first one's signal, and its handler.
        for _ in 0..2 {
            let mut future = pin!(queue.marker()?.into_future());
            loop {
                match future.as_mut().poll(&mut Context::from_waker(&waker)) {
                    Poll::Ready(result) => break result?,
                    Poll::Pending => task.0.wait(Condition::Equal, 1, Deadline::NEVER, Acquire)?,
                };
                task.0.exchange(0, Acquire);
            }
        }
        Ok(())
    });
}

/// After its doorbell, a queue's first dispatch only takes locks. So another thread can get in before
/// it returns only if those are scheduling points.
#[test]
fn two_threads_interleave_inside_one_queue() {
    let overtaken = Arc::new(AtomicBool::new(false));
    let seen = overtaken.clone();
    check(move |sim| {
        let gpu = Device::first(sim)?;
        let (kernel, queue) = (adder(sim, &gpu)?, gpu.queue(2)?);
        let mut totals = gpu.host_buffer::<u32>(2)?;
        totals.write(&[0; 2])?;
        let (low, high) = totals.split_at_mut(1)?;
        let ours = || {
            add!(queue, kernel, high, 2)?;
            let steps: Vec<_> = sim.steps().iter().map(ToString::to_string).collect();
            let since = &steps[steps.iter().rposition(|it| it.starts_with("thread 0")).unwrap()..];
            let is_overtaken = since.iter().any(|it| it.contains("claims packet 1"));
            seen.fetch_or(since[0].contains("rings queue 0 with 0") && is_overtaken, Relaxed);
            Ok(())
        };
        beside(|| add!(queue, kernel, low, 1).map(drop), ours)?;
        assert_eq!(totals.to_vec()?, [1, 2]);
        Ok(())
    });
    assert!(overtaken.load(Relaxed));
}

#[test]
fn what_one_thread_has_waited_for_another_may_reuse() {
    check(|sim| {
        let gpu = Device::first(sim)?;
        let (kernel, queue, pool) = (setter(sim, &gpu)?, gpu.queue(4)?, gpu.pool());
        let work = || add!(queue, kernel, pool.buffer::<u32>(&queue, 1)?, 1)?.wait().map(drop);
        work()?;
        beside(work, work)
    });
}

#[test]
fn an_abandoned_queue_fails_or_finishes_another_threads_work() {
    check(|sim| {
        let gpu = Device::first(sim)?;
        let (kernel, queue) = (adder(sim, &gpu)?, gpu.queue(2)?);
        let mut total = gpu.host_buffer::<u32>(1)?;
        total.write(&[0])?;
        let work = || {
            let result = add!(queue, kernel, &mut total, 1).map(drop).and_then(|()| total.to_vec());
            let result = result.map_err(|error| error.kind());
            assert!(result == Ok(vec![1]) || result == Err(ErrorKind::QueueStopped), "{result:?}");
            total.write(&[2])
        };
        beside(work, || {
            queue.abandon();
            Ok(())
        })
    });
}

#[test]
fn an_event_that_is_seen_complete_makes_untracked_results_visible() {
    for polls in [false, true] {
        check(move |sim| {
            let gpu = Device::first(sim)?;
            let (kernel, total) = (adder(sim, &gpu)?, raw_word(&gpu)?);
            let queue = gpu.queue(2)?;
            let (event, _) = add!(queue, kernel, total.address(), 1)?.into_parts();
            while polls && !event.is_complete()? {}
            if !polls {
                event.wait()?;
            }
            total.read(0, &mut [0; 4])
        });
    }
}

/// A GPU so small that the buffer for calls to the host is quick to set up.
fn small() -> Model {
    let mut profile = Profile::default();
    profile.compute_units = 1;
    Model::new().inside_owned_calls(true).sim(Sim::builder().device(profile))
}

#[test]
fn a_print_handler_runs_between_its_kernel_and_the_queues_next() {
    small().preemption_bound(1).check(|sim| {
        let gpu = Device::first(sim)?;
        let report =
            gpu.load(include_bytes!("kernels/print_buffer.hip.hsaco"))?.kernel("report")?;
        let (kernel, total, queue) = (adder(sim, &gpu)?, Arc::new(raw_word(&gpu)?), gpu.queue(4)?);
        let theirs = total.clone();
        queue.on_print(move |it| theirs.write(0, &[it.text.len() as u8, 0, 0, 0]).unwrap());
        // SAFETY: `report` touches no buffer.
        unsafe { queue.dispatch(&report, Grid::linear(1), (1, 0.0_f32))? };
        add!(queue, kernel, total.address(), 100)?.wait()?;
        let mut sum = [0];
        total.read(0, &mut sum)?;
        assert_eq!(usize::from(sum[0]), "1 is not\n".len() + 100);
        Ok(())
    });
}

#[test]
fn a_failed_assertion_has_its_text_in_every_schedule() {
    small().preemption_bound(1).check(|sim| {
        let gpu = Device::first(sim)?;
        let (queue, check) = (gpu.queue(2)?, gpu.load(SERVICES)?.kernel("check")?);
        queue.on_print(drop);
        // SAFETY: `check` touches no buffer.
        let error =
            unsafe { queue.dispatch(&check, Grid::linear(1), (10_u32,))? }.wait().unwrap_err();
        assert!(error.message().contains("check.hip:42"), "{error}");
        Ok(())
    });
}

#[test]
fn a_cooperative_launch_and_a_timed_fill_work_under_the_checker() {
    small().preemption_bound(1).check(|sim| {
        let gpu = Device::first(sim)?;
        let queue =
            gpu.queue_with(QueueConfig::new(4).queue_type(QueueType::Cooperative).timed())?;
        let (rotate, mut out) = (gpu.load(SERVICES)?.kernel("rotate")?, gpu.host_buffer::<u32>(2)?);
        let filled = queue.fill(&mut out, 9)?;
        let (grid, numbers) = (Grid::linear(2).workgroup([1]), gpu.buffer::<u32>(2)?);
        // SAFETY: `rotate` touches an element of each buffer for each work-group.
        unsafe { queue.dispatch(&rotate, grid, (numbers, &mut out))? };
        assert_eq!(out.to_vec()?, [1, 0]);
        filled.times().map(|times| assert!(times.start <= times.end))
    });
}

#[test]
fn threads_publish_in_the_order_of_their_claims() {
    check(|sim| {
        let queue = Device::first(sim)?.queue(2)?;
        beside(|| queue.marker().map(drop), || queue.marker().map(drop))?;
        let steps: Vec<_> = sim.steps().iter().map(ToString::to_string).collect();
        let place = |text| steps.iter().position(|it| it.contains(text)).unwrap();
        assert!(place("rings queue 0 with 0") < place("claims packet 1"), "{steps:#?}");
        Ok(())
    });
}

#[test]
fn two_owners_of_a_global_do_not_race() {
    Seeds::new(0..200).inside_owned_calls(true).check(|sim| {
        let gpu = Device::first(sim)?;
        let module = gpu.load(include_bytes!("kernels/basic.gfx90a.hsaco"))?;
        let set = |value: u32| {
            let mut tally = module.global("tally")?;
            tally.write(&[value])?;
            tally.to_vec().map(|it| assert!(it == [1] || it == [2], "{it:?}"))
        };
        beside(|| set(1), || set(2))
    });
}

#[test]
fn a_copy_behind_a_hung_kernel_leaks_nothing() {
    fn scenario<H: Host>(sim: &Sim<H>) -> Result<()> {
        let gpu = Device::first(sim)?.with_timeout(Duration::from_millis(200))?;
        let (queue, x, mut y) = (gpu.queue(64)?, gpu.upload(&[1_u32])?, gpu.buffer::<u32>(1)?);
        add!(queue, adder(sim, &gpu)?, gpu.host_buffer::<u32>(1)?, 1)?;
        queue.copy(&x, &mut y)?;
        y.to_vec().map(drop)
    }
    Model::new().inside_owned_calls(true).faults([FaultPoint::Hang]).check(scenario);
}

#[test]
fn tasks_await_work_and_each_other() {
    Model::new().preemption_bound(1).check(|sim| {
        let queue = Device::first(sim)?.queue(2)?;
        let marker = queue.marker()?;
        task::block_on(task::spawn(task::timeout(Duration::from_secs(1), marker)))?
    });
}

#[test]
fn a_task_times_out_only_when_it_must_or_when_time_outs_race() {
    let wait = |sim: &Sim<Loom>| {
        let queue = Device::first(sim)?.queue(2)?;
        let marker = queue.marker()?;
        task::block_on(task::timeout(Duration::from_secs(1), marker))?
    };
    let search = Model::new().racing_time_outs(true).run(wait);
    assert!(search.to_string().contains("not ready within 1s"), "{search}");
    let never = || task::timeout(Duration::from_millis(5), std::future::pending::<()>());
    let times_out =
        move || assert_eq!(task::block_on(never()).unwrap_err().kind(), ErrorKind::TimedOut);
    times_out();
    check(move |_| {
        times_out();
        Ok(())
    });
}

#[test]
fn a_waker_that_is_stored_after_the_test_is_a_deadlock_at_block_on() {
    use doorbell::sync::Mutex;
    let scenario = |tests_again: bool| {
        move |_: &Sim<Loom>| {
            let (is_done, waker) = (Mutex::new(false), Mutex::new(None::<Waker>));
            let finish = || {
                *is_done.lock().unwrap() = true;
                waker.lock().unwrap().take().into_iter().for_each(Waker::wake);
                Ok(())
            };
            let done = std::future::poll_fn(|context| {
                let was_done = *is_done.lock().unwrap();
                *waker.lock().unwrap() = Some(context.waker().clone());
                let is_ready = was_done || tests_again && *is_done.lock().unwrap();
                if is_ready { Poll::Ready(Ok(())) } else { Poll::Pending }
            });
            beside(finish, || task::block_on(done))
        }
    };
    check(scenario(true));
    let report = Model::new().run(scenario(false)).to_string();
    assert!(
        report.contains("thread-deadlock") && report.contains("task::block_on(done)"),
        "{report}"
    );
}

#[test]
fn a_tasks_panic_reaches_whoever_awaits_it_and_fails_a_search() {
    let panics = || task::spawn(async { panic!("in the task") });
    assert!(std::panic::catch_unwind(|| task::block_on(panics())).is_err());
    let search = Model::new().run(move |_| {
        drop(panics());
        Ok(())
    });
    assert!(search.to_string().contains("in the task"), "{search}");
}

#[test]
fn a_server_is_searched_without_the_owned_apis_bookkeeping() {
    let executions = |is_inside| {
        let model = Model::new().preemption_bound(1).inside_owned_calls(is_inside);
        model.check(|sim| server::serve(sim, 1, false))
    };
    assert!(2 * executions(false) < executions(true));
    let report = Model::new().run(|sim| server::serve(sim, 1, true)).to_string();
    assert!(report.contains("answered too soon") && !report.contains("src/owned"), "{report}");
}

#[test]
fn a_failure_names_the_call_that_a_fault_hit() {
    const LINE: u32 = line!() + 3;
    let search = Model::new().faults([FaultPoint::Allocation]).run(|sim| {
        let _first = Device::first(sim)?.buffer::<u32>(1)?;
        Device::first(sim)?.buffer::<u32>(1).expect("there is room");
        Ok(())
    });
    let cited = format!("fault `allocation` into the call at {}:{LINE}:", file!());
    assert!(search.to_string().contains(&cited), "{search}");
}

#[test]
fn a_command_lists_finding_cites_its_replay() {
    const LINE: u32 = line!() + 7;
    let search = Model::new().run(|sim| {
        let gpu = Device::first(sim)?;
        let (add, queue, word) = (adder(sim, &gpu)?, gpu.queue(2)?, raw_word(&gpu)?);
        let mut list = CommandList::new(&queue);
        list.record(&add, Grid::linear(1), (word.address(), 1_u32))?;
        // SAFETY: the kernel touches one word. The read below is the mistake.
        unsafe { list.replay()? };
        word.read(0, &mut [0; 4])
    });
    let report = search.to_string();
    assert!(report.contains(&format!("--> {}:{LINE}:", file!())), "{report}");
    assert!(!report.contains("command_list.rs"), "{report}");
}
