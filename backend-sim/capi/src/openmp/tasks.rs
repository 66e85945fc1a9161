//! Which of the host's variables the `nowait` constructs of LLVM's OpenMP copy, and until when.
//!
//! Only the task's own code knows them, and that runs on a helper thread. So the thread that makes a
//! task waits for it to start, and the task then waits for its variables to be watched. Neither waits
//! for the GPU. A task that must first wait for another is not watched, and the run says so.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, LazyLock, Mutex};

use doorbell_sim::internal::stream::TaskCopies;
use doorbell_sim::internal::{Site, Unchecked};
use rustix::thread::{Pid, gettid};

use crate::base::lock;
use crate::base::sites::Call;
use crate::process::{heap, host_pages};
use crate::runtime::Runtime;

/// What a construct copies from the host, and to it.
pub(super) type Copies = [Vec<Range<u64>>; 2];

/// A task's way to the thread that made it. That thread goes on if this is dropped.
struct Maker {
    thread: Pid,
    copies: Sender<Copies>,
    watched: Receiver<()>,
}

/// How many parallel regions a thread has begun and not ended, and how many task groups.
type Depth = [u32; 2];

/// A construct whose end waits only for the tasks that were made inside it.
#[derive(Clone, Copy)]
pub(super) enum Scope {
    Parallel,
    TaskGroup,
}

/// The pages that are watched for tasks.
struct Pages {
    /// What each thread has yet to wait for, and how deep in constructs it was made.
    tasks: Vec<(Pid, Arc<TaskCopies>, Depth)>,
    /// Ranges that need no watching any more.
    idle: Vec<Range<u64>>,
    /// How many threads are in a transfer. Its copy may be using the second view of a watched page,
    /// so no page is given back meanwhile.
    transfers: usize,
}

static PAGES: Mutex<Pages> =
    Mutex::new(Pages { tasks: Vec::new(), idle: Vec::new(), transfers: 0 });

/// Whether the runtime tells of its tasks.
pub(super) static ARE_FOLLOWED: AtomicBool = AtomicBool::new(false);

/// Without helper threads, a task may not start until the thread that made it waits.
static HAS_HELPERS: LazyLock<bool> = LazyLock::new(|| {
    let names = ["LIBOMP_USE_HIDDEN_HELPER_TASK", "LIBOMP_NUM_HIDDEN_HELPER_THREADS"];
    names.iter().all(|it| std::env::var_os(it).is_none())
});

thread_local! {
    /// The target task that this thread has allocated, and is about to hand to the runtime.
    static ALLOCATED: Cell<*mut c_void> = const { Cell::new(std::ptr::null_mut()) };
    static FOR_NEW_TASK: Cell<Option<Maker>> = const { Cell::new(None) };
    static HAS_PREDECESSOR: Cell<bool> = const { Cell::new(false) };
    static DEPTH: Cell<Depth> = const { Cell::new([0; 2]) };
    static HAS_TASKS: Cell<bool> = const { Cell::new(false) };
    /// For the task that this thread is running, until its construct begins.
    static MAKER: RefCell<Option<Maker>> = const { RefCell::new(None) };
}

pub(super) fn note_allocated(task: *mut c_void) {
    ALLOCATED.set(task);
}

/// Has `submit` hand `task` to the runtime.
#[inline]
pub(super) fn around_submission<T>(call: Call, task: *mut c_void, submit: impl FnOnce() -> T) -> T {
    if ALLOCATED.replace(std::ptr::null_mut()) != task || !ARE_FOLLOWED.load(Relaxed) {
        return submit();
    }
    let ((to_maker, copies), (to_task, watched)) = (mpsc::channel(), mpsc::channel());
    FOR_NEW_TASK.set(Some(Maker { thread: gettid(), copies: to_maker, watched }));
    HAS_PREDECESSOR.set(false);
    let result = submit();
    FOR_NEW_TASK.take();
    let will_start = *HAS_HELPERS && !HAS_PREDECESSOR.get();
    let copies = if will_start { copies.recv().ok() } else { copies.try_recv().ok() };
    if let Some((copies, runtime)) = copies.zip(super::checking()) {
        watch(&runtime, call.stack(), copies);
        _ = to_task.send(());
    }
    result
}

fn watch(runtime: &Runtime, site: Site, [read, written]: Copies) {
    heap::catch_up();
    let mut pages = lock(&PAGES);
    for range in read.iter().chain(&written) {
        heap::watch(range.clone());
        host_pages::adopt(runtime, range.clone(), heap::own_pages(range.clone()), false);
    }
    pages.tasks.push((
        gettid(),
        runtime.machine.streams.make_task(site, read, written),
        DEPTH.get(),
    ));
    HAS_TASKS.set(true);
}

/// A task has been made. Gives the word that the runtime keeps for it.
pub(super) fn on_create(has_dependences: bool) -> u64 {
    let Some(maker) = FOR_NEW_TASK.try_with(Cell::take).ok().flatten() else {
        if has_dependences {
            on_wait();
        }
        return 0;
    };
    Box::into_raw(Box::new(maker)) as u64
}

/// The task that is being made must wait for one that has not finished.
pub(super) fn on_dependence() {
    HAS_PREDECESSOR.set(true);
}

/// This thread leaves one task for another.
///
/// # Safety
/// Each word must be 0, or from [`on_create`] and not passed here before.
pub(super) unsafe fn on_switch(left: u64, entered: u64) {
    on_wait();
    // SAFETY: the caller's promise.
    let [_, maker] =
        [left, entered].map(|it| (it != 0).then(|| *unsafe { Box::from_raw(it as *mut Maker) }));
    _ = MAKER.try_with(|it| it.replace(maker));
}

/// A construct begins. If it is a task, `copies` is asked for its variables, or for `None` if those are not known.
pub(super) fn on_construct(copies: impl FnOnce() -> Option<Copies>) {
    let Some(maker) = MAKER.try_with(RefCell::take).ok().flatten() else { return };
    let is_watched = copies().is_some_and(|copies| {
        copies.iter().all(Vec::is_empty)
            || maker.copies.send(copies).is_ok()
                && (maker.thread == gettid() || maker.watched.recv().is_ok())
    });
    if !is_watched {
        super::checking().inspect(|it| it.machine.state.findings.give_up(Unchecked::TargetTask));
    }
}

/// This thread is at a point from which it may learn that its tasks have finished.
pub(super) fn on_wait() {
    await_inside(Scope::Parallel);
}

pub(super) fn on_scope(scope: Scope, begins: bool) {
    if !begins {
        await_inside(scope);
    }
    let mut depth = DEPTH.get();
    depth[scope as usize] =
        depth[scope as usize].saturating_add_signed(if begins { 1 } else { -1 });
    DEPTH.set(depth);
}

/// Ends the watch for this thread's tasks in its innermost construct of this kind.
fn await_inside(scope: Scope) {
    let Some(runtime) = HAS_TASKS.get().then(super::checking).flatten() else { return };
    heap::catch_up();
    let (mut pages, thread) = (lock(&PAGES), gettid());
    let is_inside = |depth: Depth| depth[scope as usize] >= DEPTH.get()[scope as usize];
    let ours = pages.tasks.extract_if(.., |it| it.0 == thread && is_inside(it.2));
    let ours = Vec::from_iter(ours.map(|it| it.1));
    HAS_TASKS.set(pages.tasks.iter().any(|it| it.0 == thread));
    runtime.machine.streams.await_tasks(&ours);
    pages.idle.extend(ours.iter().flat_map(|it| it.ranges()));
    pages.release(&runtime);
}

pub(super) fn on_transfer(runtime: &Runtime, begins: bool) {
    let mut pages = lock(&PAGES);
    pages.transfers = pages.transfers.saturating_add_signed(if begins { 1 } else { -1 });
    pages.release(runtime);
}

impl Pages {
    fn release(&mut self, runtime: &Runtime) {
        let is_needed = |pages: &Range<u64>| {
            let mut ranges = self.tasks.iter().flat_map(|it| it.1.ranges());
            ranges.any(|it| it.start < pages.end && pages.start < it.end)
        };
        if self.transfers == 0 {
            self.idle.drain(..).for_each(|it| runtime.machine.streams.release_pages(it, is_needed));
        }
    }
}
