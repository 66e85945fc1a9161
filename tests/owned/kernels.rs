//! Arguments built at run time, metadata, globals, occupancy and command lists.

use doorbell::ErrorKind::{
    InvalidArgument, InvalidGrid, KernelTrap, SymbolNotFound, WrongArguments,
};
use doorbell::code_object::ArgumentKind;
use doorbell::{ArgumentList, CommandList, Grid};

use super::{Gate, SERVICES, dispatch, on_gpu, refused};

#[test]
fn a_launch_can_be_built_from_a_kernels_metadata() {
    on_gpu(|gpu, module| {
        let kernels = module.kernels()?;
        assert!(kernels.iter().any(|it| it.symbol().name == "scale"));
        let mixed = kernels.into_iter().find(|it| it.symbol().name == "mixed").unwrap();
        let (queue, mut out, mut list) =
            (gpu.queue(64)?, gpu.buffer::<u64>(4)?, ArgumentList::new());
        for argument in mixed.symbol().arguments.iter().flatten() {
            match argument.kind {
                ArgumentKind::Buffer => list.push(&mut out),
                ArgumentKind::Value => list.push_bytes(&[1; 8][..argument.size as usize]),
                _ => continue,
            };
        }
        dispatch!(queue, mixed, 1, &list)?;
        assert_eq!(out.to_vec()?, [1, 0x0101, 0x0101_0101_0101_0101, 0x0101_0101]);
        refused(
            dispatch!(queue, mixed, 1, &*list.push(0_u8)),
            WrongArguments,
            "5 arguments, not 6",
        );
        list.clear();
        list.push(&mut out).push_bytes(&[0; 3]);
        refused(dispatch!(queue, module.kernel("fill")?, 1, &list), WrongArguments, "of 3 bytes");
        Ok(())
    });
}

#[test]
fn a_global_is_ordered_with_its_modules_kernels() {
    on_gpu(|gpu, module| {
        let (bump, queues) = (module.kernel("bump")?, [gpu.queue(64)?, gpu.queue(64)?]);
        dispatch!(queues[0], bump, 1000, ())?;
        let mut tally = module.global::<u32>("tally")?;
        assert_eq!(tally.to_vec()?, [1000]);
        tally.write(&[5])?;
        // A kernel that is held back on one queue does not hold up the other.
        let gate = Gate::on(gpu, &queues[0])?;
        dispatch!(queues[0], bump, 10, ())?;
        dispatch!(queues[1], bump, 100, ())?.wait()?;
        drop(gate);
        assert_eq!(tally.to_vec()?, [115]);

        refused(queues[0].copy(&module.global("tally")?, &mut tally), InvalidArgument, "overlap");
        refused(module.global::<u64>("tally"), InvalidArgument, "4 bytes are no whole number");
        refused(module.global::<u32>("absent"), SymbolNotFound, "absent");
        dispatch!(queues[0], module.kernel("trap")?, 1, ())?;
        refused(tally.to_vec(), KernelTrap, "");
        tally.write(&[1])?;
        dispatch!(queues[1], bump, 1, ())?;
        assert_eq!(tally.to_vec()?, [2]);
        Ok(())
    });
}

#[test]
fn occupancy_follows_waves_group_memory_and_registers() {
    on_gpu(|gpu, module| {
        let groups = |items| Grid::linear(1 << 20).workgroup([items]);
        let empty = module.kernel("empty")?;
        assert_eq!(
            [64, 256, 1024].map(|items| empty.occupancy(groups(items)).unwrap()),
            [32, 8, 2]
        );
        assert_eq!(empty.occupancy(groups(64).group_memory(20_000))?, 3);
        refused(empty.occupancy(groups(2048)), InvalidGrid, "exceeds");
        // LLVM says the same of these two: 3 and 7 waves on each of four SIMDs.
        let hungry = gpu.load(SERVICES)?;
        assert_eq!(hungry.kernel("many_vector_registers")?.occupancy(groups(64))?, 12);
        assert_eq!(hungry.kernel("many_scalar_registers")?.occupancy(groups(64))?, 28);
        Ok(())
    });
}

#[test]
fn replays_under_way_keep_the_arguments_that_they_had() {
    on_gpu(|gpu, module| {
        let (queue, scale, one) = (gpu.queue(64)?, module.kernel("scale")?, Grid::linear(1));
        let (mut x, mut list) = (gpu.upload(&[1.0_f32])?, CommandList::new(&queue));
        let gate = Gate::on(gpu, &queue)?;
        list.record(&scale, one, (&mut x, 2.0_f32, 1_u32))?;
        let step = list.record(&scale, one, (&mut x, 0.0_f32, 1_u32))?;
        for factor in [3.0_f32, 5.0, 7.0] {
            list.update(step, &scale, one, (&mut x, factor, 1_u32))?;
            // SAFETY: `scale` touches one element.
            unsafe { list.replay()? };
        }
        refused(list.update(2, &scale, one, ()), InvalidArgument, "none at 2");
        refused(list.update(0, &scale, one, (&mut x,)), WrongArguments, "takes 3");
        refused(
            list.record(&scale, Grid::linear(0), (&mut x, 1.0_f32, 1_u32)),
            InvalidGrid,
            "zero",
        );
        // SAFETY: as above.
        unsafe { list.replay()? };
        drop((gate, scale, list));
        assert_eq!(x.to_vec()?, [16.0 * 3.0 * 5.0 * 7.0 * 7.0]);
        Ok(())
    });
}

#[test]
fn a_list_may_be_empty_or_longer_than_its_queue() {
    on_gpu(|gpu, module| {
        let (count, mut total) = (module.kernel("count")?, gpu.zeroed::<u32>(1)?);
        let mut list = CommandList::new(&gpu.queue(64)?);
        // SAFETY: `count` touches one element.
        let replay = |list: &mut CommandList<_>| unsafe { list.replay() };
        replay(&mut list)?.wait()?;
        for _ in 0..150 {
            list.record(&count, Grid::linear(1), (&mut total,))?;
        }
        replay(&mut list)?;
        assert_eq!(total.to_vec()?, [150]);
        dispatch!(gpu.queue(64)?, count, 1000, (&mut total,))?;
        replay(&mut list)?;
        assert_eq!(total.to_vec()?, [1300]);
        Ok(())
    });
}
