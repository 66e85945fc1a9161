//! The host that tries one random interleaving for each seed.

use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use super::model::{Checker, Model};
use super::{Dyn, Host, Task, sealed};

/// The host of [`Seeds`](crate::model::Seeds), which schedules threads by a seed with shuttle.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Shuttle;

impl Host for Shuttle {}

impl sealed::Sealed for Shuttle {
    #[allow(private_interfaces)]
    const SCHEDULER: Dyn = &Model::<Shuttle>(PhantomData);
}

impl Checker for Shuttle {
    fn spawn(task: Task) -> Task {
        let thread = shuttle::thread::spawn(task);
        Box::new(move || thread.join().expect("a panic ends the execution first"))
    }

    fn is_current() -> Box<dyn Fn() -> bool> {
        let id = shuttle::current::me();
        Box::new(move || shuttle::current::me() == id)
    }

    fn unparker() -> Rc<dyn Fn()> {
        let thread = shuttle::thread::current();
        Rc::new(move || thread.unpark())
    }

    fn park() {
        shuttle::thread::park();
    }

    // Shuttle has no weak memory, so a chance to switch threads is all that it needs.
    fn touch(_word: usize, _order: Ordering) {
        shuttle::thread::sleep(std::time::Duration::ZERO);
    }

    fn fence(_order: Ordering) {}
}
