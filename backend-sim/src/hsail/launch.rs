//! Runs the work-groups of a native kernel in turn, with a fiber for each work-item that waits.

use std::cell::{Cell, RefCell};
use std::ptr;
use std::sync::Arc;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use doorbell::aql::KernelDispatchPacket;
use doorbell::{Error, ErrorKind, Result};
use rustc_hash::FxHashMap;

use super::memory::{Request, Translations};
use crate::base::out_of_resources;
use crate::base::pages::{Bytes, Pages};
use crate::device::Invocation;

const OPERATION: &str = "run a kernel";
const STACK_SIZE: usize = 1 << 20;
/// The least that each work-item has for `alloca`.
const MIN_ALLOCA_ROOM: u64 = 16 << 10;
/// Follows group and private memory, whose bounds are not checked, so that a slip harms nothing.
const SLACK: u64 = 1 << 20;

/// Takes the arguments, the work-item, group memory, an offset in it, and private memory.
pub(super) type Body = unsafe extern "C" fn(*const u8, *mut Item, *mut u8, u32, *mut u8);

/// A kernel of a library.
pub(super) struct Kernel {
    pub(super) body: Body,
    /// Whether `body` loops over a work-group. With barriers, it is one work-item.
    pub(super) whole_group: bool,
    pub(super) group_offset: u32,
    pub(super) _library: Arc<dyn Send + Sync>,
}

/// What compiled code and GCC's runtime read of a work-item, and then what only we do.
#[repr(C)]
pub(super) struct Item {
    id: [u32; 3],
    group_id: [u32; 3],
    full_size: [u32; 3],
    current_size: [u32; 3],
    launch: *const LaunchData,
    group: *const GroupData,
    /// The private offsets that are free for `alloca`.
    free: std::ops::Range<u32>,
    frames: Vec<u32>,
}

/// Laid out as GCC's runtime has it.
#[repr(C)]
struct LaunchData {
    packet: *const KernelDispatchPacket,
    packet_id: u64,
    unused: [u64; 10],
    group_memory: *mut u8,
    kernargs: *const u8,
}

/// Laid out as GCC's runtime has it.
#[repr(C)]
struct GroupData {
    unused: [u64; 2],
    group_memory: *mut u8,
    group_offset: u32,
    private_memory: *mut u8,
    private_size: u32,
}

/// Why a work-item stopped before its end.
#[derive(Clone, Copy, PartialEq)]
enum Pause {
    Barrier,
    /// Until this fbarrier is past this round.
    Fbarrier(u32, u64),
    /// For good. [`Dispatch::failure`] says why.
    Failed,
}

#[derive(Default)]
struct Fbarrier {
    members: u32,
    arrived: u32,
    round: u64,
}

/// What the builtins share during one dispatch.
struct Dispatch<'a, 'b> {
    call: &'a mut Invocation<'b>,
    translations: Translations,
    fbarriers: FxHashMap<u32, Fbarrier>,
    failure: Option<Error>,
}

thread_local! {
    /// The `RefCell<Dispatch>` of this thread, which runs only the one.
    static DISPATCH: Cell<*const ()> = const { Cell::new(ptr::null()) };
    /// Of the fiber that is running.
    static YIELDER: Cell<*const Yielder<(), Pause>> = const { Cell::new(ptr::null()) };
}

/// A work-item, or a work-group that needs no barrier.
struct Fiber(Option<Coroutine<(), Pause, ()>>);

impl Drop for Fiber {
    fn drop(&mut self) {
        if let Some(coroutine) = &mut self.0 {
            // SAFETY: a paused fiber holds frames of compiled code and of `pause`, which own nothing.
            unsafe { coroutine.force_reset() };
        }
    }
}

fn trap(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::KernelTrap, OPERATION, message)
}

/// Every index below `extents`, with x changing fastest.
fn indices([x, y, z]: [u32; 3]) -> impl Iterator<Item = [u32; 3]> {
    (0..z).flat_map(move |k| (0..y).flat_map(move |j| (0..x).map(move |i| [i, j, k])))
}

/// Runs a dispatch to its end. `private_room` is what each work-item needs for variables.
pub(super) fn run(kernel: &Kernel, private_room: u64, call: &mut Invocation<'_>) -> Result<()> {
    let mut packet = *call.packet();
    for axis in usize::from(packet.setup & 3)..3 {
        (packet.grid_size[axis], packet.workgroup_size[axis]) = (1, 1);
    }
    let (grid, full_size) = (packet.grid_size, packet.workgroup_size.map(u32::from));
    let items = u64::from(full_size.iter().product::<u32>());
    let alloca_room = MIN_ALLOCA_ROOM.max(packet.private_segment_size.into());
    let private_size = (private_room + alloca_room) * items;
    let group_size = packet.group_segment_size.max(call.attempt.kernel.symbol.group_segment_size);
    let refused = |error| out_of_resources(OPERATION, &error);
    let memory = |size: u64| Pages::zeroed(size + SLACK).map_err(refused);
    let (group_memory, private_memory) = (memory(group_size.into())?, memory(private_size)?);
    let kernargs = memory(call.attempt.kernel.symbol.kernarg_size.into())?;
    kernargs.bytes().write(0, &read_kernargs(call)?);

    let group = GroupData {
        unused: [0; 2],
        group_memory: group_memory.bytes().pointer(),
        group_offset: kernel.group_offset,
        private_memory: private_memory.bytes().pointer(),
        private_size: private_size as u32,
    };
    let launch = LaunchData {
        packet: &packet,
        packet_id: call.packet_id(),
        unused: [0; 10],
        group_memory: group.group_memory,
        kernargs: kernargs.bytes().pointer(),
    };
    let (translations, fbarriers) = Default::default();
    let dispatch = RefCell::new(Dispatch { call, translations, fbarriers, failure: None });
    DISPATCH.set(ptr::from_ref(&dispatch).cast());
    let mut stacks = Vec::new();
    let groups = [0, 1, 2].map(|axis| grid[axis].div_ceil(full_size[axis]));
    let outcome = indices(groups).try_for_each(|group_id| {
        let current_size =
            [0, 1, 2].map(|it| full_size[it].min(grid[it] - group_id[it] * full_size[it]));
        let ids = indices(if kernel.whole_group { [1; 3] } else { current_size });
        let item = |(id, number): ([u32; 3], u64)| {
            let start = (private_room * items + alloca_room * number) as u32;
            let (free, frames) = (start..start + alloca_room as u32, Vec::new());
            Item {
                id,
                group_id,
                full_size,
                current_size,
                launch: &launch,
                group: &group,
                free,
                frames,
            }
        };
        let mut items: Vec<_> = ids.zip(0..).map(item).collect();
        run_group(kernel.body, &mut items, &dispatch, &mut stacks)
    });
    DISPATCH.set(ptr::null());
    let Dispatch { call, mut translations, .. } = dispatch.into_inner();
    translations.announce(call);
    outcome
}

/// The full profile lets them be anywhere in the process.
fn read_kernargs(call: &mut Invocation<'_>) -> Result<Vec<u8>> {
    let arguments = call.attempt.kernel.symbol.arguments.iter().flatten();
    let size = arguments.map(|it| it.offset + it.size).max().unwrap_or(0);
    let (state, address) = (&call.attempt.link.state, call.packet().kernarg_address);
    let plain = |address| {
        state.memory.find(doorbell::Address(address)).is_none()
            && state.is_plain_host_memory(address)
    };
    if size > 0 && plain(address.0) && plain(address.0 + u64::from(size) - 1) {
        let mut bytes = vec![0; size as usize];
        // SAFETY: both ends are mapped, and whoever dispatches promises the arguments between them.
        unsafe { Bytes::new(address.0, size.into()) }.read(0, &mut bytes);
        return Ok(bytes);
    }
    call.read(address, size as usize)
}

fn run_group(
    body: Body,
    items: &mut [Item],
    dispatch: &RefCell<Dispatch<'_, '_>>,
    stacks: &mut Vec<DefaultStack>,
) -> Result<()> {
    dispatch.borrow_mut().fbarriers.clear();
    let mut paused = Vec::new();
    let resume = |mut fiber: Fiber, paused: &mut Vec<_>, stacks: &mut Vec<_>| {
        match fiber.0.as_mut().map(|coroutine| coroutine.resume(())) {
            Some(CoroutineResult::Yield(pause)) => paused.push((fiber, pause)),
            _ => stacks.extend(fiber.0.take().map(Coroutine::into_stack)),
        }
        dispatch.borrow_mut().failure.take().map_or(Ok(()), Err)
    };
    for item in items.iter_mut().map(ptr::from_mut) {
        let stack = stacks.pop().map_or_else(|| DefaultStack::new(STACK_SIZE), Ok);
        let stack = stack.map_err(|error| out_of_resources(OPERATION, &error))?;
        let coroutine = Coroutine::with_stack(stack, move |yielder, ()| {
            YIELDER.set(yielder);
            // SAFETY: the item and all that it points to outlive the fiber, and are what the body
            // was compiled to take. What the kernel does besides is its dispatcher's promise.
            unsafe {
                let (kernargs, group) = ((*(*item).launch).kernargs, &*(*item).group);
                body(kernargs, item, group.group_memory, group.group_offset, group.private_memory);
            }
        });
        resume(Fiber(Some(coroutine)), &mut paused, stacks)?;
    }
    while !paused.is_empty() {
        // As on a GPU, a barrier does not wait for work-items that have ended.
        let all_at_barrier = paused.iter().all(|(_, pause)| *pause == Pause::Barrier);
        let ready = |(_, pause): &mut (Fiber, Pause)| match *pause {
            Pause::Fbarrier(id, round) => {
                dispatch.borrow().fbarriers.get(&id).is_none_or(|it| it.round != round)
            }
            Pause::Barrier | Pause::Failed => all_at_barrier,
        };
        let released: Vec<_> = paused.extract_if(.., ready).collect();
        if released.is_empty() {
            return Err(trap("every work-item waits at a barrier that the others never reach"));
        }
        released.into_iter().try_for_each(|(fiber, _)| resume(fiber, &mut paused, stacks))?;
    }
    Ok(())
}

/// Our function for `__hsail_{name}`, if GCC's will not do.
pub(super) fn builtin(name: &str) -> Option<*const ()> {
    Some(match name {
        "addqueuewriteindex" => translate as *const (),
        "barrier" => barrier as *const (),
        "initfbar" | "releasefbar" => reset_fbarrier as *const (),
        "joinfbar" => change_fbarrier::<1, 0> as *const (),
        "leavefbar" => change_fbarrier::<-1, 0> as *const (),
        "arrivefbar" => change_fbarrier::<0, 1> as *const (),
        "waitfbar" => wait_fbarrier as *const (),
        "alloca" => alloca as *const (),
        "alloca_push_frame" => push_frame as *const (),
        "alloca_pop_frame" => pop_frame as *const (),
        "debugtrap" => debug_trap as *const (),
        _ => return None,
    })
}

/// Runs the working part of a builtin. If that fails, the work-item never goes on.
fn with_dispatch<T: Copy>(action: impl FnOnce(&mut Dispatch<'_, '_>) -> Result<T>) -> T {
    // SAFETY: builtins are called only from fibers, while `run` has its dispatch here.
    let dispatch = unsafe { &*DISPATCH.get().cast::<RefCell<Dispatch<'_, '_>>>() };
    let outcome = action(&mut dispatch.borrow_mut());
    outcome.unwrap_or_else(|error| {
        dispatch.borrow_mut().failure = Some(error);
        loop {
            pause(Pause::Failed);
        }
    })
}

fn pause(why: Pause) {
    let yielder = YIELDER.get();
    // SAFETY: each fiber puts its own yielder there whenever it starts to run.
    unsafe { &*yielder }.suspend(why);
    YIELDER.set(yielder);
}

extern "C" fn translate(address: u64, request: u64) -> u64 {
    with_dispatch(|it| it.translations.translate(it.call, address, Request::from_bits(request)))
}

extern "C" fn barrier() {
    pause(Pause::Barrier);
}

extern "C" fn reset_fbarrier(id: u32) {
    with_dispatch(|it| Ok(_ = it.fbarriers.remove(&id)));
}

/// Returns the round that it was in.
extern "C" fn change_fbarrier<const JOINED: i32, const ARRIVED: u32>(id: u32) -> u64 {
    with_dispatch(|dispatch| {
        let it = dispatch.fbarriers.entry(id).or_default();
        let round = it.round;
        (it.members, it.arrived) = (it.members.saturating_add_signed(JOINED), it.arrived + ARRIVED);
        if it.arrived >= it.members {
            (it.arrived, it.round) = (0, round + 1);
        }
        Ok(round)
    })
}

extern "C" fn wait_fbarrier(id: u32) {
    pause(Pause::Fbarrier(id, change_fbarrier::<0, 1>(id)));
}

extern "C" fn alloca(size: u32, alignment: u32, item: &mut Item) -> u32 {
    with_dispatch(|_| {
        let start = item.free.start.next_multiple_of(alignment.max(1));
        let end = start.checked_add(size).filter(|&end| end <= item.free.end);
        item.free.start = end
            .ok_or_else(|| trap(format!("`alloca` of {size} bytes is past its private segment")))?;
        Ok(start)
    })
}

extern "C" fn push_frame(item: &mut Item) {
    item.frames.push(item.free.start);
}

extern "C" fn pop_frame(item: &mut Item) {
    item.free.start = item.frames.pop().unwrap_or(item.free.start);
}

extern "C" fn debug_trap(code: u32) {
    with_dispatch(|_| Err(trap(format!("it reached `debugtrap {code}`"))))
}
