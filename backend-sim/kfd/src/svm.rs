//! Shared virtual memory: ranges of the process's own memory that GPUs reach at the host's addresses.
//!
//! ROCr locks memory so, and HIP keeps managed variables there. Nothing migrates, so every attribute but
//! access and coherence only reads back.

use std::ops::Range;
use std::sync::Mutex;

use doorbell_host::lock;
use doorbell_sim::internal::{PAGE, RangeAttributes, is_all_mapped};

use crate::abi::{Svm, SvmAttribute};
use crate::gpus::Gpus;
use crate::user::Call;
use crate::{Errno, Result};

const SET: u32 = 0;
const GET: u32 = 1;

/// The kinds of attribute. The value of the three for access is a GPU's id.
const PREFERRED_LOCATION: u32 = 0;
const PREFETCH_LOCATION: u32 = 1;
const ACCESS: u32 = 2;
const ACCESS_IN_PLACE: u32 = 3;
const NO_ACCESS: u32 = 4;
const SET_FLAGS: u32 = 5;
const CLEAR_FLAGS: u32 = 6;
const GRANULARITY: u32 = 7;

const HOST: u32 = 0;
const NOWHERE: u32 = u32::MAX;
const HOST_ACCESS: u32 = 1;
const COHERENT: u32 = 2;
/// As a power of two, in pages.
const DEFAULT_GRANULARITY: u32 = 9;

/// A key is a kind of attribute, with a GPU's id for access and one bit for a flag.
#[derive(Default)]
pub(crate) struct Ranges(Mutex<RangeAttributes>);

fn bits(flags: u32) -> impl Iterator<Item = u32> {
    (0..32).map(|it| 1 << it).filter(move |bit| flags & bit != 0)
}

impl Ranges {
    /// # Safety
    /// A range that GPUs are given must stay mapped while they use it.
    pub(crate) unsafe fn ioctl(&self, gpus: &Gpus, call: Call, asked: &Svm) -> Result {
        let Svm { start, size, operation, count } = *asked;
        if start == 0 || size == 0 || !(start | size).is_multiple_of(PAGE) || operation > GET {
            return Err(Errno::INVAL);
        }
        call.with_tail::<Svm, SvmAttribute>(count as usize, |attributes| {
            for &SvmAttribute { kind, value } in &*attributes {
                match (kind, value) {
                    (PREFERRED_LOCATION | PREFETCH_LOCATION, _) if operation == GET => {}
                    (PREFERRED_LOCATION, NOWHERE) | (SET_FLAGS..=GRANULARITY, _) => {}
                    (PREFERRED_LOCATION | PREFETCH_LOCATION, HOST) => {}
                    (..=NO_ACCESS, gpu) => _ = gpus.find(gpu)?,
                    _ => return Err(Errno::INVAL),
                }
            }
            let range = start..start.checked_add(size).ok_or(Errno::FAULT)?;
            if !is_all_mapped(start, size) {
                return Err(Errno::FAULT);
            }
            attributes.iter_mut().try_for_each(|attribute| match operation {
                // SAFETY: the caller's promise.
                SET => unsafe { self.set(gpus, &range, *attribute) },
                _ => {
                    self.get(gpus, &range, attribute);
                    Ok(())
                }
            })
        })
    }

    /// # Safety
    /// As for [`Ranges::ioctl`].
    unsafe fn set(&self, gpus: &Gpus, range: &Range<u64>, attribute: SvmAttribute) -> Result {
        let (SvmAttribute { kind, value }, mut all) = (attribute, lock(&self.0));
        let mut set = |kind: u32, subject: u32, value: u32| {
            all.set(range, (kind.into(), subject.into()), value.into());
        };
        match kind {
            ACCESS | ACCESS_IN_PLACE | NO_ACCESS => {
                set(ACCESS, value, kind);
                // SAFETY: the caller's promise.
                unsafe { gpus.buffers.share(gpus.find(value)?, range.clone(), kind != NO_ACCESS) };
            }
            SET_FLAGS | CLEAR_FLAGS => {
                bits(value).for_each(|bit| set(SET_FLAGS, bit, (kind == SET_FLAGS).into()));
                if value & COHERENT != 0 {
                    let size = range.end - range.start;
                    gpus.allocations.advise_grain(range.start, size, kind == CLEAR_FLAGS);
                }
            }
            _ => set(kind, 0, value),
        }
        Ok(())
    }

    /// Where the parts of a range differ, it has no location, no access, and the flags that all agree on.
    fn get(
        &self,
        gpus: &Gpus,
        range: &Range<u64>,
        SvmAttribute { kind, value }: &mut SvmAttribute,
    ) {
        let all = lock(&self.0);
        let get = |kind: u32, subject: u32, default: u32| {
            all.get(range, (kind.into(), subject.into()), default.into()).map(|it| it as u32)
        };
        match *kind {
            ACCESS | ACCESS_IN_PLACE | NO_ACCESS => {
                let default = if gpus.has_xnack() { ACCESS } else { NO_ACCESS };
                *kind = get(ACCESS, *value, default).unwrap_or(NO_ACCESS);
            }
            SET_FLAGS | CLEAR_FLAGS => {
                let state = |bit| get(SET_FLAGS, bit, (bit & (HOST_ACCESS | COHERENT) != 0).into());
                let wanted = Some((*kind == SET_FLAGS).into());
                *value = bits(u32::MAX).filter(|&bit| state(bit) == wanted).sum();
            }
            GRANULARITY => {
                *value = get(*kind, 0, DEFAULT_GRANULARITY).unwrap_or(DEFAULT_GRANULARITY);
            }
            _ => *value = get(*kind, 0, NOWHERE).unwrap_or(NOWHERE),
        }
    }
}
