//! A reaper thread that can miss its waiter, which is rare on OS threads and certain under the checker.

use doorbell::sync::{Condvar, Mutex};
use doorbell::{Device, Result, Runtime, thread};
use doorbell_sim::Hazard;
use doorbell_sim::model::Model;

fn wait_through_a_reaper(runtime: &impl Runtime) -> Result<()> {
    let queue = Device::first(runtime)?.queue(2)?;
    let (is_idle, changed) = (Mutex::new(false), Condvar::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            queue.synchronize().unwrap();
            *is_idle.lock().unwrap() = true;
            changed.notify_all();
        });
        while !*is_idle.lock().unwrap() {
            drop(changed.wait(is_idle.lock().unwrap()));
        }
    });
    Ok(())
}

fn main() {
    let search = Model::new().run(wait_through_a_reaper);
    println!("{search}");
    assert_eq!(search.failure.and_then(|it| it.hazard()), Some(Hazard::ThreadDeadlock));
}

#[cfg(test)]
use test_support::manual;

#[test]
fn the_manual_shows_this_output() {
    let search = Model::new().run(wait_through_a_reaper).to_string();
    manual::assert_blocks_are_from(include_str!("../docs/model-checking.md"), "console", &search);
}
