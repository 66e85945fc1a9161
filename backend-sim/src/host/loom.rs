//! The host that tries every interleaving.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU8;

use super::model::{Checker, Model, STACK_BYTES};
use super::{Dyn, Host, Stamp, Task, sealed};

/// Words past this many share atomics, which only adds ordering.
const TWINS: usize = 96;

/// The host of [`Model`](crate::model::Model), which explores interleavings with loom.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Loom;

impl Host for Loom {}

impl sealed::Sealed for Loom {
    #[allow(private_interfaces)]
    const SCHEDULER: Dyn = &Model::<Loom>(PhantomData);
}

#[derive(Default)]
struct Objects {
    /// Made before any thread starts: loom counts creation as a write that users must follow.
    twins: Vec<Rc<AtomicU8>>,
    /// The word that each twin stands for.
    words: Vec<usize>,
    stamps: Vec<UnsafeCell<()>>,
}

thread_local!(static OBJECTS: RefCell<Objects> = RefCell::default());

impl Loom {
    /// Starts an execution.
    pub(crate) fn begin() {
        super::model::begin();
        let twins = (0..TWINS).map(|_| Rc::new(AtomicU8::new(0))).collect();
        // Stamp 0, the default, is the start of the execution.
        OBJECTS.set(Objects { twins, words: Vec::new(), stamps: vec![UnsafeCell::new(())] });
    }
}

impl Checker for Loom {
    fn spawn(task: Task) -> Task {
        // Loom counts its stacks in words.
        let builder = loom::thread::Builder::new().stack_size(STACK_BYTES / size_of::<usize>());
        let thread = builder.spawn(task).expect("loom's spawn does not fail");
        Box::new(move || thread.join().expect("a panic ends the execution first"))
    }

    fn is_current() -> Box<dyn Fn() -> bool> {
        let id = loom::thread::current().id();
        Box::new(move || loom::thread::current().id() == id)
    }

    fn unparker() -> Rc<dyn Fn()> {
        let thread = loom::thread::current();
        Rc::new(move || thread.unpark())
    }

    fn park() {
        loom::thread::park();
    }

    fn touch(word: usize, order: Ordering) {
        let twin = OBJECTS.with_borrow_mut(|Objects { twins, words, .. }| {
            let index = words.iter().position(|&known| known == word).unwrap_or_else(|| {
                words.push(word);
                words.len() - 1
            });
            twins[index % TWINS].clone()
        });
        // Loom mishandles plain loads and stores that race with read-modify-writes, and these
        // always see the newest value, as the real word does.
        twin.fetch_add(0, order);
    }

    fn fence(order: Ordering) {
        loom::sync::atomic::fence(order);
    }

    fn stamp() -> Stamp {
        OBJECTS.with_borrow_mut(|objects| {
            let cell = UnsafeCell::new(());
            cell.with_mut(|_| ());
            objects.stamps.push(cell);
            Stamp(objects.stamps.len() as u32 - 1)
        })
    }

    // Loom refuses a read of a cell that is not ordered after its write.
    fn is_past(stamp: Stamp) -> bool {
        let read = || OBJECTS.with_borrow(|objects| objects.stamps[stamp.0 as usize].with(|_| ()));
        crate::model::succeeds(read)
    }
}
