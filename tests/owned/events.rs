//! Timing and awaiting events, and mixing them with the raw layer.

use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use doorbell::ErrorKind::{DeviceLost, InvalidArgument, KernelTrap};
use doorbell::aql::BarrierPacket;
use doorbell::info::QueueType;
use doorbell::{CommandList, Deadline, Grid, Priority, QueueConfig, Runtime, Signal, launch};

use super::{Gate, dispatch, on_gpu, refused};

struct Task(mpsc::Sender<()>);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        _ = self.0.send(());
    }
}

/// Polls only when woken. `first` runs after the first poll, which must find the future pending.
fn block_on<F: IntoFuture>(future: F, first: impl FnOnce()) -> F::Output {
    let (sender, woken) = mpsc::channel();
    let waker = Waker::from(Arc::new(Task(sender)));
    let (mut future, mut context) = (pin!(future.into_future()), Context::from_waker(&waker));
    assert!(future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    assert!(future.as_mut().poll(&mut context).is_pending());
    first();
    loop {
        woken.recv_timeout(Duration::from_secs(60)).unwrap();
        if let Poll::Ready(output) = future.as_mut().poll(&mut context) {
            return output;
        }
    }
}

#[test]
fn work_can_be_awaited_as_its_signal_is_used_again() {
    on_gpu(|gpu, module| {
        let (queue, fill) = (gpu.queue(64)?, module.kernel("fill")?);
        let mut x = gpu.buffer::<u32>(1)?;
        for turn in 0..20_u32 {
            let gate = Gate::on(gpu, &queue)?;
            (x, _) = block_on(dispatch!(queue, fill, 1, (x, turn))?, || drop(gate))?;
            assert_eq!(x.to_vec()?, [turn]);
        }
        let gate = Gate::on(gpu, &queue)?;
        dispatch!(queue, module.kernel("trap")?, 1, ())?;
        refused(block_on(queue.marker()?, || drop(gate)), KernelTrap, "");
        Ok(())
    });
}

#[test]
fn awaiting_many_events_starts_no_threads_for_them() {
    on_gpu(|gpu, _| {
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let queue = gpu.queue(1024)?;
        let (_gate, before) = (Gate::on(gpu, &queue)?, threads());
        let mut futures: Vec<_> =
            (0..1000).map(|_| queue.marker().unwrap().into_future()).collect();
        for future in &mut futures {
            assert!(pin!(future).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        }
        // Other tests start some meanwhile.
        assert!(threads() < before + 500);
        Ok(())
    });
}

#[test]
fn a_timed_queue_tells_when_its_work_ran() {
    on_gpu(|gpu, module| {
        let queue = gpu.queue_with(QueueConfig::new(64).timed().priority(Priority::High))?;
        let before = queue.marker()?.times()?;
        let gate = Gate::on(gpu, &queue)?;
        let mut x = gpu.buffer::<u32>(10_000)?;
        let kernel = dispatch!(queue, module.kernel("fill")?, 10_000, (&mut x, 1_u32))?;
        std::thread::sleep(Duration::from_millis(20));
        drop(gate);
        let (kernel, after) = (kernel.event().times()?, queue.marker()?.times()?);
        assert!(kernel.start - before.end >= Duration::from_millis(20));
        assert!(kernel.start < kernel.end && kernel.end <= after.end);
        refused(gpu.queue(64)?.marker()?.times(), InvalidArgument, "`QueueConfig::timed`");
        Ok(())
    });
}

#[test]
fn the_times_of_a_fill_or_a_replay_cover_all_its_steps() {
    on_gpu(|gpu, module| {
        let (queue, other) = (gpu.queue_with(QueueConfig::new(64).timed())?, gpu.queue(64)?);
        let (fill, mut x) = (module.kernel("fill")?, gpu.buffer::<u32>(100_000)?);
        let (gate, pause) = (Gate::on(gpu, &other)?, Duration::from_millis(200));
        dispatch!(other, fill, 1, (&mut x, 1_u32))?;
        let filled = queue.fill(&mut x, 2)?;
        std::thread::sleep(pause);
        drop(gate);
        let filled = filled.times()?;
        assert!(filled.end - filled.start >= pause / 10, "{filled:?}");

        let mut list = CommandList::new(&queue);
        list.record(&fill, Grid::linear(100_000), (&mut x, 3_u32))?;
        list.record(&module.kernel("empty")?, Grid::linear(1), ())?;
        let before = queue.marker()?;
        // SAFETY: the grid is as long as the buffer.
        let replayed = unsafe { list.replay()? }.times()?;
        assert!(before.times()?.end <= replayed.start && replayed.start < replayed.end);
        Ok(())
    });
}

#[test]
fn raw_packets_and_signals_mix_with_owned_work() {
    on_gpu(|gpu, module| {
        let (first, second) = (gpu.queue(64)?, gpu.queue(64)?);
        let (mut x, done) = (gpu.buffer::<u32>(1)?, Arc::new(gpu.runtime().create_signal(1)?));
        let (filled, _) =
            dispatch!(first, module.kernel("fill")?, 1, (x.address(), 6_u32))?.into_parts();
        let barrier = BarrierPacket::and([filled.signal()], done.handle());
        // SAFETY: both signals outlive the wait below.
        unsafe { launch::submit(second.ring(), &[barrier.into()], Deadline::NEVER)? };
        dispatch!(second, module.kernel("count")?, 1, (&mut x,))?;
        gpu.event_from(done).wait()?;
        assert_eq!(x.to_vec()?, [7]);

        let failed = Arc::new(gpu.runtime().create_signal(1)?);
        failed.store(-1, Ordering::Release);
        refused(first.wait_for([&gpu.event_from(failed)]), DeviceLost, "");
        Ok(())
    });
}

#[test]
fn a_queue_takes_an_error_handler_and_not_a_single_producer() {
    on_gpu(|gpu, module| {
        let (sender, errors) = mpsc::channel();
        let queue = gpu.queue_with(QueueConfig::new(64).on_error(move |it| _ = sender.send(it)))?;
        refused(dispatch!(queue, module.kernel("trap")?, 1, ())?.wait(), KernelTrap, "");
        assert_eq!(errors.recv().unwrap().kind(), KernelTrap);
        let single = QueueConfig::new(64).queue_type(QueueType::Single);
        refused(gpu.queue_with(single), InvalidArgument, "single-producer");
        Ok(())
    });
}

#[test]
fn a_future_holds_only_its_latest_waker_and_lets_go_of_that_when_dropped() {
    on_gpu(|gpu, _| {
        let queue = gpu.queue(64)?;
        let (gate, event) = (Gate::on(gpu, &queue)?, queue.marker()?);
        let tasks = [(); 2].map(|()| Arc::new(Task(mpsc::channel().0)));
        let mut future = event.clone().into_future();
        for task in &tasks {
            let waker = Waker::from(task.clone());
            assert!(pin!(&mut future).poll(&mut Context::from_waker(&waker)).is_pending());
        }
        assert_eq!(tasks.each_ref().map(Arc::strong_count), [1, 2]);
        drop(future);
        assert_eq!(tasks.each_ref().map(Arc::strong_count), [1, 1]);
        block_on(event, || drop(gate))
    });
}

#[test]
fn work_that_a_dropped_queue_gave_up_on_tells_of_the_time_out() {
    on_gpu(|gpu, _| {
        let queue = gpu.with_timeout(Duration::from_millis(20))?.queue(64)?;
        let (_gate, event) = (Gate::on(gpu, &queue)?, queue.marker()?);
        drop(queue);
        refused(event.wait(), doorbell::ErrorKind::QueueStopped, "timed out");
        Ok(())
    });
}
