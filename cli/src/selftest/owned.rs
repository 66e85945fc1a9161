//! The owned API's views, copies, pool, command lists and events, and its services to kernels.

use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};

use doorbell::info::QueueType;
use doorbell::{
    ArgumentList, Capability, CommandList, Grid, Priority, QueueConfig, Rows, Runtime, Signal,
};

use super::fixture::{Fixture, GLANCE, PATIENCE, Stop, Verdict, ensure, same, same_elements};

/// From `kernels/services.cl`.
const SERVICES: [&[u8]; 2] = [
    include_bytes!("../../kernels/services.gfx90a.hsaco"),
    include_bytes!("../../kernels/services.gfx942.hsaco"),
];

pub(super) fn views<R: Runtime>(on: &Fixture<R>) -> Verdict {
    if on.gpu.info().queues_max < 2 {
        return Err(Stop::Skipped("the GPU has only one queue".into()));
    }
    let (fill, queues) = (on.module()?.kernel("fill")?, [on.queue()?, on.queue()?]);
    let mut x = on.gpu.zeroed::<u32>(1024)?;
    let (low, high) = x.split_at_mut(512)?;
    // SAFETY: `fill` writes an element for each work-item.
    unsafe {
        queues[0].dispatch(&fill, Grid::linear(512), (low, 1_u32))?;
        queues[1].dispatch(&fill, Grid::linear(512), (high, 2_u32))?;
        queues[0].dispatch(&fill, Grid::linear(256), (x.slice_mut(384..640)?, 3_u32))?;
    }
    same_elements("the buffer", &x.to_vec()?, &[&[1; 384][..], &[3; 256], &[2; 384]].concat())
}

pub(super) fn fills_and_rows<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let (queue, mut to) = (on.queue()?, on.gpu.buffer::<u16>(100_000)?);
    let from = on.gpu.upload(&(0..1000).collect::<Vec<u16>>())?;
    // The first pitch is whole words, as a copy engine's rectangles need, and the second is not.
    for pitch in [40, 41] {
        queue.fill(&mut to, 0xf00d)?;
        queue.copy_rows(
            &from,
            &mut to,
            Rows::new(10, 6).source_pitch(pitch).destination_pitch(8),
        )?;
        let copied = |index: usize| index < 80 && index % 8 < 6;
        let element =
            |index| if copied(index) { (index / 8 * pitch + index % 8) as u16 } else { 0xf00d };
        same_elements("the rows", &to.to_vec()?, &(0..to.len()).map(element).collect::<Vec<_>>())?;
    }
    Ok(())
}

pub(super) fn pool<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let (module, queue, pool) = (on.module()?, on.queue()?, on.gpu.pool());
    let (fill, copy, mut out) =
        (module.kernel("fill")?, module.kernel("copy")?, on.gpu.buffer(50)?);
    for turn in 0..50 {
        let mut x = pool.buffer::<u32>(&queue, 4096)?;
        // SAFETY: both kernels touch an element of each buffer for each work-item.
        unsafe {
            queue.dispatch(&fill, Grid::linear(4096), (&mut x, turn as u32))?;
            queue.dispatch(&copy, Grid::linear(1), (out.slice_mut(turn..)?, x.slice(4095..)?))?;
        }
    }
    same_elements("what each buffer held", &out.to_vec()?, &(0..50).collect::<Vec<u32>>())?;
    ensure("the pool reuses its memory", pool.reserved() < 10 * 4096 * 4)
}

pub(super) fn free_memory<R: Runtime>(on: &Fixture<R>) -> Verdict {
    match on.gpu.free_memory() {
        Err(error) if error.kind() == doorbell::ErrorKind::Unsupported => {
            Err(Stop::Skipped(error.message().into()))
        }
        free => ensure("the GPU has free memory", (1..=on.device_pool.size).contains(&free?)),
    }
}

pub(super) fn command_list<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let (scale, grid) = (on.module()?.kernel("scale")?, Grid::linear(100));
    let (mut x, mut list) = (on.gpu.upload(&[1.0_f32; 100])?, CommandList::new(&on.queue()?));
    for _ in 0..10 {
        list.record(&scale, grid, (&mut x, 2.0_f32, 100_u32))?;
    }
    for factor in [3.0_f32, 5.0] {
        list.update(4, &scale, grid, (&mut x, factor, 100_u32))?;
        // SAFETY: `scale` touches the first 100 elements.
        unsafe { list.replay()? };
    }
    same_elements("the array", &x.to_vec()?, &[512.0 * 512.0 * 15.0; 100])
}

struct Task(mpsc::Sender<()>);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        _ = self.0.send(());
    }
}

pub(super) fn events<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let queue =
        on.gpu.queue_with(QueueConfig::new(on.queue_size()).timed().priority(Priority::Low))?;
    let (gate, (sender, woken)) = (Arc::new(on.signal(1)?), mpsc::channel());
    let before = queue.marker()?.times()?;
    queue.wait_for([&on.gpu.event_from(gate.clone())])?;
    let after = queue.marker()?;
    let (waker, mut future) =
        (Waker::from(Arc::new(Task(sender))), pin!(after.clone().into_future()));
    let mut poll = || future.as_mut().poll(&mut Context::from_waker(&waker));
    let was_pending = poll().is_pending();
    std::thread::sleep(GLANCE);
    gate.store(0, Ordering::Release);
    ensure("the future waits for its work", was_pending)?;
    ensure("the task is woken", woken.recv_timeout(PATIENCE).is_ok())?;
    ensure("the future is then ready", matches!(poll(), Poll::Ready(Ok(()))))?;
    let between = after.times()?.end.saturating_sub(before.end);
    ensure("the markers' times span the wait", (GLANCE / 2..PATIENCE).contains(&between))
}

pub(super) fn globals<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let (module, mut arguments) = (on.module()?, ArgumentList::new());
    let (queue, mut tally) = (on.queue()?, module.global::<u32>("tally")?);
    tally.write(&[5])?;
    // SAFETY: both kernels touch only `tally`.
    unsafe {
        queue.dispatch(&module.kernel("bump")?, Grid::linear(100), &arguments)?;
        queue.dispatch(&module.kernel("count")?, Grid::linear(20), &*arguments.push(&mut tally))?;
    }
    same("the variable", tally.to_vec()?[0], 125)
}

pub(super) fn printing<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let (greet, queue, (sender, printed)) =
        (on.load(&SERVICES)?.kernel("greet")?, on.queue()?, mpsc::channel());
    queue.on_print(move |it| _ = sender.send(it.text));
    let grid = Grid::linear(4).workgroup([1]);
    // SAFETY: `greet` writes an element for each work-group.
    unsafe { queue.dispatch(&greet, grid, (on.gpu.buffer::<u64>(4)?,))?.wait()? };
    let mut lines: Vec<_> = printed.try_iter().collect();
    lines.sort();
    same_elements("the output", &lines, &[0, 1, 2, 3].map(|it| format!("group 0{it} says hello\n")))
}

pub(super) fn buffered_printing<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let module = on.load(&[
        include_bytes!("../../kernels/print_buffer.gfx90a.hsaco"),
        include_bytes!("../../kernels/print_buffer.gfx942.hsaco"),
    ])?;
    let (report, queue, (sender, printed)) =
        (module.kernel("report")?, on.queue()?, mpsc::channel());
    queue.on_print(move |it| _ = sender.send(it.text));
    // SAFETY: `report` touches no buffer.
    unsafe { queue.dispatch(&report, Grid::linear(1), (0, 1.5_f32))?.wait()? };
    same(
        "the first line",
        printed.try_recv().as_deref().unwrap_or(""),
        "n: 0, x:  1.50, 0% of four||\n",
    )
}

pub(super) fn device_malloc<R: Runtime>(on: &Fixture<R>) -> Verdict {
    // No result is 1, so this fails if the kernel does not run.
    let (borrow, mut out) = (on.load(&SERVICES)?.kernel("borrow")?, on.gpu.upload(&[1_u64; 3])?);
    // SAFETY: `borrow` writes three elements, and memory that it has been given.
    unsafe { on.queue()?.dispatch(&borrow, Grid::linear(1), (&mut out, 2_u64 << 20))? };
    let out = out.to_vec()?;
    let is_slab = |&slab: &u64| slab != 0 && slab % (2 << 20) == 0;
    ensure("the kernel gets slabs that are aligned to their size", out[..2].iter().all(is_slab))?;
    same_elements("the end of the heap's table", &out[2..], &[0])
}

pub(super) fn cooperative_launch<R: Runtime>(on: &Fixture<R>) -> Verdict {
    on.require(Capability::CooperativeQueues)?;
    let (rotate, groups) = (on.load(&SERVICES)?.kernel("rotate")?, on.gpu.info().compute_units);
    let queue =
        on.gpu.queue_with(QueueConfig::new(on.queue_size()).queue_type(QueueType::Cooperative))?;
    let (numbers, mut out) =
        (on.gpu.buffer::<u32>(groups as usize)?, on.gpu.buffer::<u32>(groups as usize)?);
    // SAFETY: `rotate` touches an element of each buffer for each work-group.
    unsafe { queue.dispatch(&rotate, Grid::linear(groups as usize * 256), (numbers, &mut out))? };
    same_elements(
        "each work-group's neighbour",
        &out.to_vec()?,
        &(1..groups).chain([0]).collect::<Vec<_>>(),
    )
}
