//! Each bug that is planted in the launch layer fails both searches, with a message that leads to it.

use doorbell_sim::model::{Model, Search, Seeds};

const CODE: &[u8] = include_bytes!("../kernels/basic.gfx90a.hsaco");

/// The text of each line of the copy `name` that `message` points to.
fn lines_cited(message: &str, name: &str) -> Vec<String> {
    let folder = format!("{}/{name}/", env!("OUT_DIR"));
    let line = |place: &str| {
        let (file, rest) = place.split_once(':')?;
        let number: usize = rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
        let source = std::fs::read_to_string(format!("{folder}{file}")).ok()?;
        source.lines().nth(number - 1).map(str::to_owned)
    };
    message.split(&format!("/{name}/")).filter_map(line).collect()
}

#[track_caller]
fn assert_leads(search: &Search, name: &str, verdicts: &[&str], line: &str) {
    let message = search.to_string();
    println!("{}", message.replace(env!("OUT_DIR"), ""));
    assert!(search.failure.is_some(), "the bug was missed");
    let heading = message.lines().nth(2).unwrap();
    assert!(verdicts.iter().any(|it| heading.contains(it)), "it should say one of {verdicts:?}");
    assert!(lines_cited(&message, name).iter().any(|it| it.contains(line)), "it omits `{line}`");
}

/// For each bug: the scenario, what the failure's first line says, and a line that it must cite.
macro_rules! bugs {
    ($($name:ident: $scenario:ident($($argument:expr),*), $($verdict:literal)|+, $line:literal;)*) => {$(
        include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".rs"));

        #[test]
        fn $name() {
            let (model, seeds) = (Model::new(), Seeds::new(0..5000));
            let may_race = stringify!($name).contains("time_out");
            for search in [
                model.racing_time_outs(may_race).run(|it| $name::scenarios::$scenario(it $(, $argument)*)),
                seeds.racing_time_outs(may_race).run(|it| $name::scenarios::$scenario(it $(, $argument)*)),
            ] {
                assert_leads(&search, stringify!($name), &[$($verdict),+], $line);
            }
        }
    )*};
}

bugs! {
    block_reused_early: free_in_flight(), "missing-dependency", "self.runtime.allocate(";
    kernarg_slot_reused_early: shared_stream(1, 1), "kernarg-reused-in-flight", "kernargs.write(offset";
    signal_reused_early: crossing(2), "signal-reused-in-flight", "silent_store(1";
    signal_not_rearmed: polling(), "panicked" | "missing-dependency", "done.wait(";
    lost_wake_up: two_producers(), "thread-deadlock", "self.changed.notify_all()";
    wake_up_of_only_one: shared_stream(2, 1), "thread-deadlock", "self.changed.notify_one()";
    wait_with_no_loop: two_producers(), "panicked" | "missing-dependency", "self.wait_for(|_|";
    lock_inversion: crossing(4), "thread-deadlock", "streams[first].turn()";
    relaxed_flag: polling(), "missing-dependency", "Relaxed) > number";
    relaxed_completion_wait: polling(), "missing-dependency", "done.wait(";
    slot_leaked_by_time_out: impatience(), "thread-deadlock", "self.wait_for(has_slot";
    signal_leaked_by_time_out: impatience(), "thread-deadlock", "self.wait_for(has_slot";
    reapers_time_out_taken_for_completion: polling(), "panicked" | "missing-dependency", "done.wait(";
    waiters_time_out_taken_for_completion: impatience(), "panicked" | "missing-dependency", ".or(Ok(()))";
    queued_out_of_order: shared_stream(2, 1), "panicked" | "missing-dependency", "turn.take_slot()";
    streams_not_ordered: across_streams(), "missing-dependency", "launch::submit(";
    reaper_never_stopped: polling(), "thread-deadlock", "jobs.recv()";
}
