//! What the kernel says of a thread.

use std::time::Duration;

use rustix::process::Pid;

/// Whether a thread is asleep, and the processor time that it has had.
pub(super) fn state_of(thread: Option<Pid>) -> Option<(bool, Duration)> {
    let path = format!("/proc/self/task/{}/stat", thread?.as_raw_nonzero());
    let stat = std::fs::read_to_string(path).ok()?;
    let fields = Vec::from_iter(stat.rsplit_once(')')?.1.split_whitespace());
    let ticks: u64 = fields.get(11..13)?.iter().filter_map(|it| it.parse::<u64>().ok()).sum();
    let millis = 1000 * ticks / rustix::param::clock_ticks_per_second();
    Some((fields[0] == "S", Duration::from_millis(millis)))
}

/// Whether the process has a thread that is neither among `known` nor a helper of doorbell's.
pub(super) fn has_other_threads(known: &[i32]) -> bool {
    let mut tasks = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    tasks.any(|task| {
        let id = task.file_name().to_str().and_then(|it| it.parse().ok());
        let name = || std::fs::read_to_string(task.path().join("comm"));
        id.is_some_and(|it| !known.contains(&it))
            && name().is_ok_and(|it| !it.starts_with("doorbell-"))
    })
}
