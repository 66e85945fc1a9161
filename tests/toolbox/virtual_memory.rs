//! Reservations, backings and mappings.

use doorbell::info::PoolKind;
use doorbell::{
    Address, Device, ErrorKind, Grid, Memory, Permission, PoolId, Reservation, Result, Runtime,
    Status, discovery,
};

use crate::backend::{Backend, IS_SIMULATOR, Setup, is_on_rocr, scenario};

const PAGE: usize = 4096;
const CODE: &[u8] = include_bytes!("../kernels/basic.gfx90a.hsaco");

fn start(runtime: &Backend) -> Result<(Device<Backend>, PoolId)> {
    let gpu = Device::first(runtime)?;
    let pool = discovery::pool(runtime, gpu.agent(), PoolKind::Coarse)?.id;
    Ok((gpu, pool))
}

fn fill(gpu: &Device<Backend>, address: Address, words: usize, value: u32) -> Result<()> {
    let (queue, fill) = (gpu.queue(64)?, gpu.load(CODE)?.kernel("fill")?);
    // SAFETY: the GPU is simulated, and stops a kernel that touches what it may not.
    unsafe { queue.dispatch(&fill, Grid::linear(words), (address, value))? }.wait().map(drop)
}

fn peek(gpu: &Device<Backend>, address: Address) -> Result<u32> {
    let (queue, peek, out) = (gpu.queue(64)?, gpu.load(CODE)?.kernel("peek")?, gpu.buffer(1)?);
    // SAFETY: as in `fill`.
    let (out, _) = unsafe { queue.dispatch(&peek, Grid::linear(1), (out, address))? }.wait()?;
    Ok(out.to_vec()?[0])
}

#[test]
fn aliases_show_the_same_bytes_and_outlive_their_handles() {
    scenario(Setup::default(), |runtime| {
        let (gpu, pool) = start(runtime)?;
        let (range, backing) = (runtime.reserve(4 * PAGE)?, runtime.create_backing(pool, PAGE)?);
        let (first, second) =
            (runtime.map(&range, 0, &backing)?, runtime.map(&range, 2 * PAGE, &backing)?);
        assert_eq!(
            (second.address(), second.size()),
            (range.address().offset(2 * PAGE as u64), PAGE)
        );
        drop((range, backing));
        first.set_access(gpu.agent(), Permission::ReadWrite)?;
        second.set_access(gpu.agent(), Permission::Read)?;
        fill(&gpu, first.address(), PAGE / 4, 7)?;
        drop(first);
        assert_eq!(peek(&gpu, second.address().offset(PAGE as u64 - 4))?, 7);
        Ok(())
    });
}

#[test]
fn a_kernel_spans_adjoining_mappings_and_contents_survive_a_move() {
    scenario(Setup::default(), |runtime| {
        let (gpu, pool) = start(runtime)?;
        let range = runtime.reserve(3 * PAGE)?;
        let backings = [runtime.create_backing(pool, PAGE)?, runtime.create_backing(pool, PAGE)?];
        let map = |page: usize, backing| {
            let mapping = runtime.map(&range, page * PAGE, backing)?;
            mapping.allow_access(&[gpu.agent()]).map(|()| mapping)
        };
        let mappings = (map(0, &backings[0])?, map(1, &backings[1])?);
        fill(&gpu, range.address(), PAGE / 4 + 1, 9)?;
        drop(mappings);
        let moved = map(0, &backings[1])?;
        assert_eq!(peek(&gpu, moved.address())?, 9);
        Ok(())
    });
}

#[test]
fn the_host_has_the_access_that_it_is_given() {
    // The real backend refuses such an access itself, so the simulator under it sees none.
    let findings: &[_] =
        if IS_SIMULATOR { &[("host-access-to-device-memory", "no such access"); 3] } else { &[] };
    scenario(Setup { profile: "large_bar = true", findings, ..Setup::default() }, |runtime| {
        let ((gpu, pool), cpu) = (start(runtime)?, discovery::first_cpu(runtime)?.id);
        let mapping =
            runtime.map(&runtime.reserve(PAGE)?, 0, &runtime.create_backing(pool, PAGE)?)?;
        let denied =
            |result: Result<()>| assert_eq!(result.unwrap_err().kind(), ErrorKind::AccessDenied);
        let mut word = [0; 4];
        denied(mapping.read(0, &mut word));
        mapping.set_access(cpu, Permission::ReadWrite)?;
        mapping.write(8, &5_u32.to_le_bytes())?;
        mapping.set_access(cpu, Permission::Read)?;
        denied(mapping.write(8, &word));
        mapping.read(8, &mut word)?;
        mapping.set_access(gpu.agent(), Permission::Read)?;
        assert_eq!((word, peek(&gpu, mapping.address().offset(8))?), ([5, 0, 0, 0], 5));
        mapping.set_access(cpu, Permission::None)?;
        denied(mapping.read(0, &mut word));
        Ok(())
    });
}

#[test]
fn bad_requests_get_the_statuses_of_rocr() {
    scenario(Setup::default(), |runtime| {
        let (gpu, pool) = start(runtime)?;
        let host =
            discovery::pool(runtime, discovery::first_cpu(runtime)?.id, PoolKind::Coarse)?.id;
        let group = discovery::pool(runtime, gpu.agent(), PoolKind::Group)?.id;
        let (range, backing) =
            (runtime.reserve(3 * PAGE)?, runtime.create_backing(pool, 2 * PAGE)?);
        let mapping = runtime.map(&range, 0, &backing)?;
        let create = |pool, size| runtime.create_backing(pool, size).err();
        let map = |offset| runtime.map(&range, offset, &backing).err();
        let stranger = doorbell::AgentId(99);
        let cases = [
            (runtime.reserve(0).err(), Status::INVALID_ARGUMENT),
            (runtime.reserve(1 << 62).err(), Status::OUT_OF_RESOURCES),
            (create(pool, 0), Status::INVALID_ARGUMENT),
            (create(pool, PAGE + 1), Status::INVALID_ARGUMENT),
            (create(host, PAGE), Status::INVALID_ARGUMENT),
            (create(group, PAGE), Status::INVALID_ALLOCATION),
            (create(pool, 1 << 50), Status::INVALID_ALLOCATION),
            (map(PAGE), Status::INVALID_ARGUMENT),
            (map(2 * PAGE), Status::INVALID_ARGUMENT),
            (map(usize::MAX - PAGE + 1), Status::INVALID_ARGUMENT),
            (mapping.set_access(stranger, Permission::Read).err(), Status::INVALID_AGENT),
        ];
        for (index, (error, status)) in cases.into_iter().enumerate() {
            assert_eq!(
                error.as_ref().map(|it| it.status()),
                Some(status),
                "case {index}: {error:?}"
            );
        }
        Ok(())
    });
}

/// A kernel writes to a reservation, which has or had a mapping with this permission.
fn fault(findings: &'static [(&str, &str)], permission: Option<Permission>, unmap: bool) {
    // ROCr gives a GPU every right to a mapping, whatever was asked. A driver is not told of reservations.
    let findings: &[_] = match (is_on_rocr(), permission, unmap) {
        (false, ..) => findings,
        (true, None, _) => &[("missing-allow-access", "")],
        (true, _, true) => &[("memory-freed-in-flight", "")],
        (true, _, false) => &[],
    };
    scenario(Setup { findings, ..Setup::default() }, |runtime| {
        let (gpu, pool) = start(runtime)?;
        let (range, backing) = (runtime.reserve(PAGE)?, runtime.create_backing(pool, PAGE)?);
        let mut mapping = None;
        if let Some(permission) = permission {
            mapping
                .insert(runtime.map(&range, 0, &backing)?)
                .set_access(gpu.agent(), permission)?;
        }
        mapping.take_if(|_| unmap);
        let failure = fill(&gpu, range.address(), 1, 0).err().map(|it| it.kind());
        assert_eq!(failure, findings.first().map(|_| ErrorKind::MemoryFault));
        Ok(())
    });
}

#[test]
fn a_store_to_a_read_only_mapping_is_explained() {
    fault(&[("missing-allow-access", "read-only")], Some(Permission::Read), false);
}

#[test]
fn a_store_to_a_mapping_with_no_access_is_explained() {
    fault(&[("missing-allow-access", "not granted")], Some(Permission::None), false);
}

#[test]
fn a_store_to_addresses_that_are_only_reserved_is_explained() {
    fault(&[("kernel-out-of-bounds", "nothing is mapped")], None, false);
}

#[test]
fn a_store_after_unmapping_is_explained() {
    fault(&[("memory-freed-in-flight", "unmapped here")], Some(Permission::ReadWrite), true);
}
