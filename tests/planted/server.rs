//! A small server on the owned API: two clients share a queue, and a reaper answers them.

use doorbell::sync::mpsc;
use doorbell::{Address, Device, Event, Grid, Result, thread};
use doorbell_sim::{Host, Sim};

/// Each client makes one request of so many `kernels`. A reaper that `is_hasty` does not wait.
pub(crate) fn serve<H: Host>(sim: &Sim<H>, kernels: u32, is_hasty: bool) -> Result<()> {
    sim.stand_in("add", |call| {
        let (total, amount): (Address, u32) = (call.argument()?, call.argument()?);
        let old: u32 = call.load(total, 0)?;
        call.store(total, 0, old + amount)
    });
    let gpu = &Device::first(sim)?;
    let (add, queue) = (&gpu.load(&[])?.kernel("add")?, &gpu.queue(8)?);
    let (requests, received) = mpsc::channel::<(Event<Sim<H>>, mpsc::Sender<()>)>();
    let client = |amount: u32, requests: mpsc::Sender<_>| {
        let (mut total, mut last) = (gpu.host_buffer::<u32>(1)?, None);
        total.write(&[0])?;
        for _ in 0..kernels {
            // SAFETY: the kernel touches one element.
            last = Some(
                unsafe { queue.dispatch(add, Grid::linear(1), (&mut total, amount))? }
                    .into_parts()
                    .0,
            );
        }
        let (last, (answer, answered)) = (last.expect("a request has a kernel"), mpsc::channel());
        requests.send((last.clone(), answer)).expect("the reaper is running");
        answered.recv().expect("the reaper answers");
        assert!(last.is_complete()?, "the request was answered too soon");
        assert_eq!(total.to_vec()?, [kernels * amount]);
        Ok(())
    };
    thread::scope(|scope| {
        let clients = [(1, requests.clone()), (2, requests)]
            .map(|(amount, it)| scope.spawn(move || client(amount, it)));
        for (event, answer) in received {
            if !is_hasty {
                event.wait()?;
            }
            answer.send(()).expect("the client is waiting");
        }
        clients.into_iter().try_for_each(|it| it.join().unwrap())
    })
}
