//! Loom's depth-first search, over the tree of schedules that executions have asked for.
//!
//! Loom runs five threads at most, all on one OS thread. So the scenario's threads are not its own:
//! it picks each deviation of a schedule by tossing coins, and comes back for their other sides.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use loom::sync::atomic::AtomicU8;
use rustc_hash::FxHashSet;

use super::loom_engine::{builder, on_large_stack};
use super::path::Deviation;
use crate::lock;

const COINS_AT_ONCE: usize = 16;

/// An execution on the way from the first one to the latest.
#[derive(Default)]
struct Node {
    /// The schedules with one more deviation than its own. The list only grows.
    children: Vec<Deviation>,
    known: FxHashSet<Deviation>,
    /// The child that is being searched.
    taken: Option<usize>,
}

/// The schedules that are known to come later, in their order.
pub(super) type Upcoming<'a> = &'a mut dyn Iterator<Item = Vec<Deviation>>;

/// Calls `execute` for the empty schedule, and for each that a call asks for.
pub(super) fn walk(
    execute: impl FnMut(&[Deviation], Upcoming<'_>) -> Vec<Deviation> + Send + 'static,
) {
    let state = Mutex::new((Vec::<Node>::new(), execute));
    builder().check(move || {
        on_large_stack(|| {
            let ((nodes, execute), mut coins) = (&mut *lock(&state), Coins::new());
            let mut schedule = Vec::new();
            loop {
                let depth = schedule.len();
                if depth == nodes.len() {
                    let children = execute(&schedule, &mut upcoming(nodes, &schedule));
                    nodes.push(Node::default());
                    for child in children {
                        let parent =
                            &mut nodes[schedule.partition_point(|it| it.place < child.place)];
                        parent.children.extend(parent.known.insert(child).then_some(child));
                    }
                }
                let Some(index) = coins.index_below(nodes[depth].children.len()) else { break };
                if nodes[depth].taken.replace(index) != Some(index) {
                    nodes.truncate(depth + 1);
                }
                schedule.push(nodes[depth].children[index]);
            }
            coins.finish();
        });
    });
}

/// The later siblings of each deviation of `schedule`, deepest first.
fn upcoming(nodes: &[Node], schedule: &[Deviation]) -> impl Iterator<Item = Vec<Deviation>> {
    nodes.iter().enumerate().rev().flat_map(move |(depth, node)| {
        let later = node.children.iter().skip(node.taken.map_or(0, |it| it + 1));
        later.map(move |&it| [&schedule[..depth], &[it]].concat())
    })
}

/// A coin is an atomic that two threads stored to with no order between them, so a load may return
/// either value.
struct Coins {
    unused: Rc<RefCell<Vec<AtomicU8>>>,
    other: loom::thread::Thread,
}

impl Coins {
    fn new() -> Self {
        let (unused, first) = (Rc::<RefCell<Vec<AtomicU8>>>::default(), loom::thread::current());
        let theirs = unused.clone();
        let other = loom::thread::spawn(move || {
            loop {
                loom::thread::park();
                if theirs.borrow().is_empty() {
                    return;
                }
                theirs.borrow().iter().for_each(|coin| coin.store(1, Relaxed));
                first.unpark();
            }
        });
        Self { unused, other: other.thread().clone() }
    }

    /// False at first, and true when loom comes back.
    fn toss(&mut self) -> bool {
        if self.unused.borrow().is_empty() {
            self.unused.borrow_mut().resize_with(COINS_AT_ONCE, || AtomicU8::new(0));
            self.other.unpark();
            self.unused.borrow().iter().for_each(|coin| coin.store(0, Relaxed));
            loom::thread::park();
        }
        let coin = self.unused.borrow_mut().pop();
        loom::explore();
        let side = coin.is_some_and(|coin| coin.load(Relaxed) == 1);
        loom::stop_exploring();
        side
    }

    /// Each index in turn, and then `None`. The code is Elias's gamma, whose tosses do not depend
    /// on `count`, so that may have grown when loom comes back.
    fn index_below(&mut self, count: usize) -> Option<usize> {
        let (mut first, mut width) = (0, 1);
        while first < count && self.toss() {
            (first, width) = (first + width, 2 * width);
        }
        while first < count && width > 1 {
            width /= 2;
            first += width * usize::from(self.toss());
        }
        (first < count).then_some(first)
    }

    fn finish(self) {
        self.unused.borrow_mut().clear();
        self.other.unpark();
    }
}
