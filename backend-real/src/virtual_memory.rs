//! Reservations, backings and the mappings that join them.

use std::sync::Arc;
use std::{fmt, ptr};

use doorbell::{Address, Error, ErrorKind, Permission, PoolId, Reservation, Result};
use hsa_sys::*;

use crate::lock::Mutex;
use crate::session::{Session, check_allocation, invalid};

/// The functions, which a library has all of or none.
#[derive(Clone, Copy)]
pub(crate) struct Api {
    reserve: unsafe extern "C" fn(*mut *mut c_void, usize, u64, u64) -> hsa_status_t,
    free: unsafe extern "C" fn(*mut c_void, usize) -> hsa_status_t,
    create:
        unsafe extern "C" fn(hsa_amd_memory_pool_t, usize, u32, u64, *mut Handle) -> hsa_status_t,
    release: unsafe extern "C" fn(Handle) -> hsa_status_t,
    map: unsafe extern "C" fn(*mut c_void, usize, usize, Handle, u64) -> hsa_status_t,
    unmap: unsafe extern "C" fn(*mut c_void, usize) -> hsa_status_t,
    set_access: unsafe extern "C" fn(*mut c_void, usize, *const Grant, usize) -> hsa_status_t,
}

type Handle = hsa_amd_vmem_alloc_handle_t;
type Grant = hsa_amd_memory_access_desc_t;

impl Api {
    #[track_caller]
    pub(crate) fn of(session: &Session) -> Result<Self> {
        let hsa = &session.hsa;
        let find = || {
            Some(Self {
                reserve: hsa.hsa_amd_vmem_address_reserve?,
                free: hsa.hsa_amd_vmem_address_free?,
                create: hsa.hsa_amd_vmem_handle_create?,
                release: hsa.hsa_amd_vmem_handle_release?,
                map: hsa.hsa_amd_vmem_map?,
                unmap: hsa.hsa_amd_vmem_unmap?,
                set_access: hsa.hsa_amd_vmem_set_access?,
            })
        };
        let supported =
            session.system_attribute::<u8>(HSA_AMD_SYSTEM_INFO_VIRTUAL_MEM_API_SUPPORTED);
        let reason = match (find(), supported) {
            (Some(api), Ok(1..)) => return Ok(api),
            (Some(_), _) => "the driver does not support virtual memory",
            (None, _) => "this ROCr is too old to have virtual memory",
        };
        Err(Error::new(ErrorKind::Unsupported, "use virtual memory", reason))
    }
}

/// A [`Reservation`] of ROCr's.
pub struct RocrReservation(Arc<Range>);

struct Range {
    session: &'static Session,
    api: Api,
    address: Address,
    size: usize,
}

impl RocrReservation {
    #[track_caller]
    pub(crate) fn new(session: &'static Session, size: usize) -> Result<Self> {
        let api = Api::of(session)?;
        let mut pointer = ptr::null_mut();
        // SAFETY: `pointer` is writable.
        session.check("reserve addresses", unsafe { (api.reserve)(&mut pointer, size, 0, 0) })?;
        Ok(Self(Arc::new(Range { session, api, address: Address(pointer as u64), size })))
    }
}

impl Reservation for RocrReservation {
    fn address(&self) -> Address {
        self.0.address
    }

    fn size(&self) -> usize {
        self.0.size
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and each mapping in it kept it alive.
        unsafe { (self.api.free)(self.address.0 as *mut c_void, self.size) };
    }
}

/// Device memory of ROCr's that has no address until it is mapped.
pub struct RocrBacking(Arc<Backing>);

pub(crate) struct Backing {
    session: &'static Session,
    api: Api,
    handle: Handle,
    pub(crate) pool: PoolId,
    pub(crate) size: usize,
    /// Keeps host threads from racing through two mappings.
    pub(crate) host_access: Mutex<()>,
}

impl RocrBacking {
    #[track_caller]
    pub(crate) fn new(session: &'static Session, pool: PoolId, size: usize) -> Result<Self> {
        const CREATE: &str = "create backing memory";
        let (api, raw) = (Api::of(session)?, session.pool(CREATE, pool)?);
        let granule = session.pool_info(pool)?.granule;
        if session.agent(CREATE, raw.owner)?.is_cpu() {
            return Err(invalid(CREATE, format!("{pool} is not a GPU's")));
        }
        if granule != 0 && !(size as u64).is_multiple_of(granule) {
            return Err(invalid(
                CREATE,
                format!("{size} bytes is not a multiple of the granule, {granule}"),
            ));
        }
        let mut handle = Handle::default();
        // SAFETY: pools live as long as the session, and `handle` is writable.
        let status = unsafe { (api.create)(raw.raw, size, MEMORY_TYPE_PINNED, 0, &mut handle) };
        check_allocation(session, CREATE, status, pool, size)?;
        Ok(Self(Arc::new(Backing {
            session,
            api,
            handle,
            pool,
            size,
            host_access: Mutex::default(),
        })))
    }
}

impl Drop for Backing {
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        unsafe { (self.api.release)(self.handle) };
    }
}

pub(crate) struct Mapping {
    pub(crate) address: Address,
    pub(crate) backing: Arc<Backing>,
    _range: Arc<Range>,
}

#[track_caller]
pub(crate) fn map(
    session: &'static Session,
    RocrReservation(range): &RocrReservation,
    offset: usize,
    RocrBacking(backing): &RocrBacking,
) -> Result<Mapping> {
    const MAP: &str = "map memory";
    session.owns(MAP, range.session)?;
    session.owns(MAP, backing.session)?;
    let size = backing.size;
    // ROCr would accept an address that happens to lie in another reservation.
    if offset.checked_add(size).is_none_or(|end| end > range.size) {
        let message = format!(
            "{size} bytes at offset {offset} pass the reservation's size of {}",
            range.size
        );
        return Err(invalid(MAP, message));
    }
    let address = range.address.offset(offset as u64);
    // SAFETY: the range and the handle are alive, and ROCr refuses to map over a mapping.
    session.check(MAP, unsafe {
        (range.api.map)(address.0 as *mut c_void, size, 0, backing.handle, 0)
    })?;
    Ok(Mapping { address, backing: backing.clone(), _range: range.clone() })
}

impl Mapping {
    pub(crate) fn set_access(&self, agent: hsa_agent_t, permission: Permission) -> hsa_status_t {
        let grant = Grant { permissions: permission as u32, agent_handle: agent };
        // SAFETY: this is one whole live mapping, and permissions have HSA's numbers.
        unsafe {
            (self.backing.api.set_access)(
                self.address.0 as *mut c_void,
                self.backing.size,
                &grant,
                1,
            )
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours.
        unsafe { (self.backing.api.unmap)(self.address.0 as *mut c_void, self.backing.size) };
    }
}

impl fmt::Debug for RocrReservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RocrReservation")
            .field("address", &self.0.address)
            .field("size", &self.0.size)
            .finish()
    }
}

impl fmt::Debug for RocrBacking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RocrBacking")
            .field("pool", &self.0.pool)
            .field("size", &self.0.size)
            .finish()
    }
}
