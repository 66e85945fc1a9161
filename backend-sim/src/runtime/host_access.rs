//! What the host does to memory by a call, which unlike a plain load or store can be seen.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, SeqCst};

use doorbell::{Address, Error, ErrorKind, Result, Status};

use crate::base::{CPU, Site, invalid};
use crate::device::Link;
use crate::device::download;
use crate::event::Event;
use crate::sink::Origin;
use crate::state::{Allocation, Piece, explain};

/// Reads, writes, fills and copies on the calling thread.
pub struct HostAccess {
    pub(super) link: Arc<Link>,
}

impl HostAccess {
    /// Checks a read or write by the Rust API, and then has `touch` do it.
    pub(crate) fn access(
        &self,
        allocation: &Allocation,
        offset: u64,
        size: u64,
        write: bool,
        site: Site,
        touch: impl FnOnce(),
    ) -> Result<()> {
        self.check(allocation, offset, size, write, site)?;
        if size == 0 {
            return Ok(());
        }
        if allocation.owner != CPU {
            allocation.unflushed.store(write, SeqCst);
        }
        self.tell(allocation, offset, size, write, site);
        touch();
        if write {
            allocation.mark_written(offset..offset + size);
            self.link.alarm.wake_spinning_kernels();
        }
        Ok(())
    }

    /// Loads a word with acquire ordering, and in the same step releases any `new` value into it.
    /// An atomic access races with nothing, so no check is told of it.
    pub(crate) fn exchange(
        &self,
        allocation: &Allocation,
        offset: u64,
        new: Option<u64>,
        site: Site,
    ) -> Result<u64> {
        self.check(allocation, offset, 8, new.is_some(), site)?;
        if !(allocation.host_address + offset).is_multiple_of(8) {
            let why = format!("byte {offset} of {allocation} is not aligned to 8");
            return Err(invalid("use a word atomically", why));
        }
        let word = self.link.state.host.word(allocation.contents().u64_at(offset));
        let Some(new) = new else {
            // A kernel's stores are outside the model, which could not tell an older value as stale.
            return Ok(word.load_newest(Acquire));
        };
        let (old, _) = word.update(AcqRel, |_| Some(new));
        allocation.mark_written(offset..offset + 8);
        self.link.alarm.wake_spinning_kernels();
        Ok(old)
    }

    fn check(
        &self,
        allocation: &Allocation,
        offset: u64,
        size: u64,
        write: bool,
        site: Site,
    ) -> Result<()> {
        let (state, operation) =
            (&*self.link.state, if write { "write memory" } else { "read memory" });
        if offset.checked_add(size).is_none_or(|end| end > allocation.size) {
            return Err(invalid(
                operation,
                format!("{size} bytes at offset {offset} pass the end of {allocation}"),
            ));
        } else if !allocation.allows(CPU, write) {
            state
                .findings
                .report_if_checking(|| explain::host_touch(state, allocation, offset, site));
            return Err(Error::new(
                ErrorKind::AccessDenied,
                operation,
                format!("the CPU has no access to {allocation}"),
            ));
        }
        Ok(())
    }

    fn tell(&self, allocation: &Allocation, offset: u64, size: u64, write: bool, site: Site) {
        let (region, offsets) = (allocation.region, offset..offset + size);
        self.link.sink.emit(Origin::Call(site), || Event::HostAccess { region, offsets, write });
    }

    /// Says whether a plain access of instrumented code is to the simulator's memory. The
    /// checks are told of one to an allocation of the program's.
    pub fn note(&self, bytes: std::ops::Range<u64>, write: bool, site: &dyn Fn() -> Site) -> bool {
        let Some(found) = self.link.state.memory.find(Address(bytes.start)) else { return false };
        let offset = bytes.start - found.address.0;
        if found.pool.is_some() && found.address.0 == found.host_address {
            self.tell(
                &found,
                offset,
                (bytes.end - bytes.start).min(found.size.saturating_sub(offset)),
                write,
                site(),
            );
        }
        true
    }

    /// Reports the host's fault at `address` if it is in device memory, and says whether it is.
    pub fn explain_fault(&self, address: Address, site: Site) -> bool {
        let state = &*self.link.state;
        let found = state.memory.find(address).filter(|it| it.address.0 != it.host_address);
        found
            .map(|it| {
                state.findings.report(explain::host_touch(
                    state,
                    &it,
                    address.0 - it.address.0,
                    site,
                ))
            })
            .is_some()
    }

    /// Copies now, between any mix of memory, as `hsa_memory_copy` does.
    ///
    /// # Safety
    /// An end that the runtime does not know must be valid host memory.
    pub unsafe fn copy(
        &self,
        destination: Address,
        source: Address,
        size: u64,
        site: Site,
    ) -> Result<()> {
        if source.is_null() || destination.is_null() {
            return Err(invalid("copy", "an address is null"));
        }
        let mut done = 0;
        while done < size {
            // SAFETY: both pieces lie within the ends that the caller vouches for.
            let (from, to) = unsafe {
                let from = self.blocking_piece(source.offset(done), size - done, false, site)?;
                let to = self.blocking_piece(destination.offset(done), from.size(), true, site)?;
                (from, to)
            };
            for (piece, write) in [(&from, false), (&to, true)] {
                piece
                    .allocation()
                    .iter()
                    .for_each(|it| self.tell(it, piece.offset(), to.size(), write, site));
            }
            let findings = &self.link.state.findings;
            if let Some(mut finding) = download::check_copy(findings, &from, &to) {
                finding.labels.insert(0, findings.label("the copy was made here", site));
                findings.report(finding);
            }
            to.copy_from(&from, to.size());
            done += to.size();
        }
        self.link.alarm.wake();
        Ok(())
    }

    /// # Safety
    /// As for [`HostAccess::copy`], for this range.
    unsafe fn blocking_piece(
        &self,
        address: Address,
        size: u64,
        write: bool,
        site: Site,
    ) -> Result<Piece> {
        // SAFETY: the caller's promise.
        unsafe { self.link.state.host_piece(address, size) }.ok_or_else(|| {
            let finding =
                explain::bad_copy(&self.link.state, "a blocking copy", CPU, address.0, write, site);
            let error =
                invalid("copy", finding.message.clone()).with_status(Status::INVALID_ALLOCATION);
            self.link.state.findings.report(finding);
            error
        })
    }

    /// Sets `count` 32-bit words now, as `hsa_amd_memory_fill` does.
    ///
    /// # Safety
    /// No other thread of the host may touch those bytes meanwhile.
    pub unsafe fn fill(&self, address: Address, value: u32, count: u64, site: Site) -> Result<()> {
        const OPERATION: &str = "fill memory";
        if address.is_null() || !address.0.is_multiple_of(4) {
            return Err(invalid(OPERATION, format!("{address} is null or misaligned")));
        }
        let size = count.saturating_mul(4);
        if size == 0 {
            return Ok(());
        }
        let piece = self
            .link
            .state
            .memory
            .piece(address, size)
            .filter(|piece| piece.size() == size)
            .ok_or_else(|| {
                invalid(
                    OPERATION,
                    format!("{size} bytes at {address} are not inside one allocation"),
                )
                .with_status(Status::INVALID_ALLOCATION)
            })?;
        piece.allocation().iter().for_each(|it| self.tell(it, piece.offset(), size, true, site));
        piece.open(size).bytes().fill(value.to_le_bytes());
        piece.allocation().inspect(|it| it.mark_written(piece.offset()..piece.offset() + size));
        self.link.alarm.wake();
        Ok(())
    }
}
