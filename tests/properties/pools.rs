//! A pool gives out exactly what it has, and allocations keep to themselves.

use doorbell::info::PoolKind;
use doorbell::{ErrorKind, Memory, Runtime, discovery};
use doorbell_sim::{Profile, Sim};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::check;

const CAPACITY: u64 = 1 << 21;

#[derive(Clone, Debug)]
enum Request {
    Allocate { on_gpu: bool, size: u64 },
    Free(Index),
}

fn requests() -> impl Strategy<Value = Request> {
    let size =
        prop_oneof![0..3_u64, 4095..4098_u64, 1..CAPACITY / 2, CAPACITY - 4097..CAPACITY + 2];
    prop_oneof![
        2 => (any::<bool>(), size).prop_map(|(on_gpu, size)| Request::Allocate { on_gpu, size }),
        1 => any::<Index>().prop_map(Request::Free),
    ]
}

#[test]
fn pools_account_for_every_granule() {
    check(64, vec(requests(), 0..40), |requests| {
        let mut profile = Profile::default();
        (profile.device_memory, profile.host_memory) = (CAPACITY, CAPACITY);
        let sim = Sim::builder().device(profile).build()?;
        let pools = [
            discovery::pool(&sim, discovery::first_cpu(&sim)?.id, PoolKind::Fine)?,
            discovery::pool(&sim, discovery::first_gpu(&sim)?.id, PoolKind::Coarse)?,
        ];
        let mut live: Vec<(usize, <Sim as Runtime>::Memory)> = Vec::new();
        for request in requests {
            match request {
                Request::Free(index) if !live.is_empty() => {
                    drop(live.remove(index.index(live.len())))
                }
                Request::Free(_) => {}
                Request::Allocate { on_gpu, size } => {
                    let (owner, pool) = (usize::from(on_gpu), &pools[usize::from(on_gpu)]);
                    let taken = live.iter().filter(|it| it.0 == owner).map(|it| it.1.size() as u64);
                    let used: u64 =
                        taken.chain([size]).map(|it| it.next_multiple_of(pool.granule)).sum();
                    let expected = match size {
                        0 => Some(ErrorKind::InvalidArgument),
                        _ => (used > CAPACITY).then_some(ErrorKind::OutOfMemory),
                    };
                    let result = sim.allocate(pool.id, size as usize);
                    prop_assert_eq!(result.as_ref().err().map(|it| it.kind()), expected);
                    let Ok(new) = result else { continue };
                    let start = new.address().0;
                    prop_assert_eq!((new.size() as u64, start % pool.alignment), (size, 0));
                    // A gap, so that a stray access hits no neighbour.
                    let apart = live.iter().all(|(_, old)| {
                        old.address().0 > start + size
                            || start > old.address().0 + old.size() as u64
                    });
                    prop_assert!(apart);
                    live.push((owner, new));
                }
            }
            prop_assert_eq!(sim.live_resources().len(), live.len());
        }
        live.clear();
        for pool in pools {
            sim.allocate(pool.id, CAPACITY as usize)?;
        }
        Ok(())
    });
}
