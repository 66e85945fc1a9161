//! Timelines: tracks, arrows, and what a crash leaves.

use std::time::Duration;

use doorbell::{Device, Grid, Memory, Result, Runtime, discovery};
use serde_json::Value;

use crate::backend::{Backend, is_on_rocr, traced};

const CODE: &[u8] = include_bytes!("../kernels/basic.gfx90a.hsaco");

/// The slice that was open on a track when an arrow began or ended there.
#[derive(Clone, Debug)]
struct Slice {
    track: String,
    name: String,
}

#[derive(Debug, Default)]
struct Timeline {
    arrows: Vec<(Slice, Slice)>,
    closed: Vec<Slice>,
    open: Vec<Slice>,
}

impl Timeline {
    /// Reads as Perfetto does, which needs no closing bracket.
    fn read(text: &str) -> Self {
        let whole = format!("{}]", text.trim_end().trim_end_matches([']', '\n', ',']));
        let events: Vec<Value> = serde_json::from_str(&whole).unwrap();
        let mut tracks = std::collections::BTreeMap::<_, (String, Vec<Slice>, f64)>::new();
        let (mut timeline, mut starts) = (Self::default(), std::collections::BTreeMap::new());
        for event in &events {
            let text = |value: &Value| value.as_str().unwrap().to_owned();
            let (track, open, latest) =
                tracks.entry((event["pid"].as_u64(), event["tid"].as_u64())).or_default();
            let time = event["ts"].as_f64().unwrap_or(*latest);
            assert!(std::mem::replace(latest, time) <= time, "{event}");
            let here = open.last().cloned();
            match &*text(&event["ph"]) {
                "M" => *track = text(&event["args"]["name"]),
                "B" => open.push(Slice { track: track.clone(), name: text(&event["name"]) }),
                "E" => timeline.closed.push(open.pop().expect("a slice to end")),
                "s" => _ = starts.insert(text(&event["id"]), here.expect("a slice to start in")),
                "f" => timeline.arrows.push((starts[&text(&event["id"])].clone(), here.unwrap())),
                other => panic!("the phase {other}"),
            }
        }
        timeline.open = tracks.into_values().flat_map(|(_, open, _)| open).collect();
        timeline
    }

    /// Each end is the start of a track's name, and the start of a slice's.
    #[track_caller]
    fn expect_arrows(&self, from: [&str; 2], to: [&str; 2], count: usize) {
        let is = |slice: &Slice, [track, name]: [&str; 2]| {
            slice.track.starts_with(track) && slice.name.starts_with(name)
        };
        let found = self.arrows.iter().filter(|(start, end)| is(start, from) && is(end, to));
        assert_eq!(found.count(), count, "{self:#?}");
    }
}

/// Starts a kernel that runs until the host sets a flag, and then calls `meanwhile`.
fn hold_a_kernel(runtime: &Backend, meanwhile: impl FnOnce()) -> Result<()> {
    let gpu = Device::first(runtime)?;
    let pool = discovery::pool(
        runtime,
        discovery::first_cpu(runtime)?.id,
        doorbell::info::PoolKind::Fine,
    )?;
    let flag = runtime.allocate(pool.id, 4)?;
    flag.allow_access(&[gpu.agent()])?;
    flag.write(0, &[0; 4])?;
    let (queue, kernel) = (gpu.queue(64)?, gpu.load(CODE)?.kernel("wait_flag")?);
    // SAFETY: the kernel reads only the flag, which outlives it.
    let pending = unsafe { queue.dispatch(&kernel, Grid::linear(1), (flag.address(),))? };
    meanwhile();
    flag.write(0, &[1, 0, 0, 0])?;
    pending.wait().map(drop)
}

#[test]
fn arrows_lead_from_doorbell_to_dispatch_to_whoever_waits() {
    let text = traced(false, |runtime, _| {
        let gpu = Device::first(runtime)?;
        let (queues, scale) = ([gpu.queue(64)?, gpu.queue(64)?], gpu.load(CODE)?.kernel("scale")?);
        let mut x = gpu.upload(&[1.0_f32; 64])?;
        // Otherwise a queue might be the first to see the upload's signal, and get its arrow.
        assert_eq!(x.to_vec()?, [1.0; 64]);
        for queue in queues.iter().cycle().take(4) {
            // SAFETY: `scale` touches only the 64 elements of `x`.
            (x, ..) = unsafe { queue.dispatch(&scale, Grid::linear(64), (x, 2.0_f32, 64_u32))? }
                .wait()?;
        }
        assert_eq!(x.to_vec()?, [16.0; 64]);
        Ok(())
    });
    let timeline = Timeline::read(&text);
    assert!(timeline.open.is_empty(), "{timeline:#?}");
    // A driver does not see which thread submits work, or waits for it.
    let [launches, copies] = if is_on_rocr() { [0, 0] } else { [4, 3] };
    timeline.expect_arrows(["thread", "doorbell"], ["queue", "scale"], launches);
    timeline.expect_arrows(["queue", "scale"], ["thread", ""], launches);
    timeline.expect_arrows(["thread", "submit a copy"], ["copy engine", "copy"], copies);
    timeline.expect_arrows(["copy engine", "copy"], ["thread", ""], copies);
    let dispatches = timeline.closed.iter().filter(|it| it.name == "scale");
    let queues: std::collections::BTreeSet<_> = dispatches.map(|it| &it.track).collect();
    assert_eq!(queues.len(), 2, "{timeline:#?}");
}

#[test]
fn a_kernel_that_stops_its_queue_ends_there() {
    let text = traced(false, |runtime, _| {
        let gpu = Device::first(runtime)?;
        let (queue, trap) = (gpu.queue(64)?, gpu.load(CODE)?.kernel("trap")?);
        // SAFETY: it touches no memory.
        unsafe { queue.dispatch(&trap, Grid::linear(1), ())? }.wait().unwrap_err();
        Ok(())
    });
    let timeline = Timeline::read(&text);
    assert!(timeline.closed.iter().any(|it| it.name == "trap"), "{timeline:#?}");
}

#[test]
fn a_crash_leaves_a_timeline_with_the_running_kernel_open() {
    let text = traced(true, |runtime, so_far| {
        hold_a_kernel(runtime, || {
            while !so_far().contains("\"wait_flag\"") {
                std::thread::sleep(Duration::from_millis(5));
            }
            let _ = rustix::process::kill_process(
                rustix::process::getpid(),
                rustix::process::Signal::KILL,
            );
        })
    });
    let timeline = Timeline::read(&text);
    assert!(timeline.open.iter().any(|it| it.name == "wait_flag"), "{timeline:#?}");
}
