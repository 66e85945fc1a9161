//! Copies and fills, as the host asks for them. The copy engine runs the asynchronous ones.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use doorbell::{Address, AgentId, Error, ErrorKind, Result, SignalHandle, Status, Transfer};

use super::raw::Bytes;
use super::topology::CPU;
use super::{Allocation, Machine, Site, invalid};
use crate::FaultPoint;
use crate::check::explain;
use crate::observe::Event;

/// The rows and planes of a rectangular copy. Each row is the transfer's `size` long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rows {
    /// How many rows, and how many planes of them.
    pub count: [u32; 2],
    /// The source's bytes from row to row, and from plane to plane.
    pub source_pitch: [u64; 2],
    /// The same for the destination.
    pub destination_pitch: [u64; 2],
}

/// An asynchronous copy.
#[derive(Clone, Debug)]
pub struct CopyRequest {
    /// Its ends.
    pub transfer: Transfer,
    /// `None` for a linear copy.
    pub rows: Option<Rows>,
    /// Copies that name one engine of one GPU run in order.
    pub engine: Option<u32>,
    /// Signals that must be seen at 0 first.
    pub dependencies: Vec<SignalHandle>,
    /// Decremented at the end.
    pub completion: SignalHandle,
}

/// A copy that was accepted.
#[derive(Debug)]
pub(crate) struct Copy {
    pub(crate) number: u64,
    /// The GPU that does it, or the CPU.
    pub(crate) agent: AgentId,
    pub(crate) request: CopyRequest,
    pub(crate) site: Site,
}

impl Copy {
    /// The source and destination of each row.
    pub(crate) fn rows(&self) -> impl Iterator<Item = (Address, Address)> {
        let Transfer { source, destination, .. } = self.request.transfer;
        let rows = self.request.rows.unwrap_or(Rows {
            count: [1, 1],
            source_pitch: [0; 2],
            destination_pitch: [0; 2],
        });
        let cells = (0..rows.count[1].into())
            .flat_map(move |z: u64| (0..rows.count[0].into()).map(move |y: u64| (y, z)));
        cells.map(move |(y, z)| {
            let step =
                |pitch: [u64; 2]| y.wrapping_mul(pitch[0]).wrapping_add(z.wrapping_mul(pitch[1]));
            (
                source.offset(step(rows.source_pitch)),
                destination.offset(step(rows.destination_pitch)),
            )
        })
    }
}

impl fmt::Display for Copy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "copy {}", self.number)
    }
}

/// A run of bytes in one allocation, or with none in plain host memory.
#[derive(Clone)]
pub(crate) struct Piece {
    pub(crate) allocation: Option<Arc<Allocation>>,
    /// From the allocation's start, or else from address 0.
    pub(crate) offset: u64,
    pub(crate) size: u64,
}

impl Piece {
    fn bytes(&self, size: u64) -> Bytes<'_> {
        match &self.allocation {
            Some(allocation) => allocation.contents().slice(self.offset, size),
            // SAFETY: pieces with no allocation are made only for callers that vouch for them.
            None => unsafe { Bytes::new(self.offset, size) },
        }
    }

    /// Copies `size` bytes from the start of `from`, and with them whether they were ever written.
    pub(crate) fn copy_from(&self, from: &Self, size: u64) {
        self.bytes(size).copy_from(from.bytes(size));
        let written = |piece: &Self| piece.allocation.as_ref().and_then(|it| it.written.clone());
        match (written(self), written(from)) {
            (Some(ours), Some(theirs)) => ours.copy_from(self.offset, &theirs, from.offset, size),
            (Some(ours), None) => ours.mark(self.offset..self.offset + size),
            (None, _) => {}
        }
    }
}

impl Machine {
    /// As much of a range as lies in the allocation or locked range that holds its start.
    pub(crate) fn piece(&self, address: Address, size: u64) -> Option<Piece> {
        let (allocation, start) = match self.find(address) {
            Some(found) => (found.clone(), found.address.0),
            None => self.find_lock(address.0).map(|lock| (lock.clone(), lock.host_address()))?,
        };
        let offset = address.0 - start;
        Some(Piece {
            size: size.min(allocation.size - offset),
            allocation: Some(allocation),
            offset,
        })
    }

    /// A piece for the CPU, to which plain host memory is open too. Freed memory and the gaps
    /// around allocations are not.
    pub(crate) fn host_piece(&self, address: Address, size: u64) -> Option<Piece> {
        let plain = Piece { allocation: None, offset: address.0, size };
        self.piece(address, size).or_else(|| self.is_plain_host_memory(address.0).then_some(plain))
    }

    /// Starts a copy, which must be between memory that the runtime knows.
    pub(crate) fn copy(&self, request: CopyRequest, site: Site) -> Result<()> {
        const OPERATION: &str = "copy";
        let Transfer { source, source_agent, destination, destination_agent, size, .. } =
            request.transfer;
        if source.is_null() || destination.is_null() || request.completion.is_null() {
            return Err(invalid(OPERATION, "an address or the completion signal is null"));
        }
        self.check_alive(source_agent, OPERATION)?;
        self.check_alive(destination_agent, OPERATION)?;
        for &signal in request.dependencies.iter().chain([&request.completion]) {
            self.signal(signal, site)?;
        }
        if size == 0 || request.rows.is_some_and(|rows| rows.count.contains(&0)) {
            return Ok(());
        }
        if self.injector.strikes(FaultPoint::Copy) {
            return Err(Error::new(
                ErrorKind::OutOfResources,
                OPERATION,
                "the copy engine refused (injected)",
            ));
        }
        let agent = if source_agent == CPU { destination_agent } else { source_agent };
        let copy =
            Arc::new(Copy { number: self.copies.fetch_add(1, SeqCst) + 1, agent, request, site });
        self.emit(site, Event::CopySubmitted(&copy));
        self.send_copy(copy);
        Ok(())
    }

    /// Starts a copy as `hsa_amd_memory_async_copy` does.
    ///
    /// # Safety
    /// If both agents are the CPU, an end that the runtime does not know must be valid host memory
    /// until the copy completes.
    pub unsafe fn async_copy(&self, request: CopyRequest, site: Site) -> Result<()> {
        self.copy(request, site)
    }

    /// Copies now, between any mix of memory, as `hsa_memory_copy` does.
    ///
    /// # Safety
    /// An end that the runtime does not know must be valid host memory.
    pub unsafe fn blocking_copy(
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
            let from = self.blocking_piece(source.offset(done), size - done, false, site)?;
            let to = self.blocking_piece(destination.offset(done), from.size, true, site)?;
            for (piece, write) in [(&from, false), (&to, true)] {
                self.emit_host_access(piece, to.size, write, site);
            }
            to.copy_from(&from, to.size);
            done += to.size;
        }
        self.kick();
        Ok(())
    }

    fn blocking_piece(
        &self,
        address: Address,
        size: u64,
        write: bool,
        site: Site,
    ) -> Result<Piece> {
        self.host_piece(address, size).ok_or_else(|| {
            let finding = explain::bad_copy(self, "a blocking copy", CPU, address.0, write, site);
            let error =
                invalid("copy", finding.message.clone()).with_status(Status::INVALID_ALLOCATION);
            self.report(finding);
            error
        })
    }

    fn emit_host_access(&self, piece: &Piece, size: u64, write: bool, site: Site) {
        if let Some(allocation) = &piece.allocation {
            self.emit(
                site,
                Event::HostAccess { allocation, offsets: piece.offset..piece.offset + size, write },
            );
        }
    }

    /// Sets `count` 32-bit words now, as `hsa_amd_memory_fill` does.
    pub fn fill(&self, address: Address, value: u32, count: u64, site: Site) -> Result<()> {
        const OPERATION: &str = "fill memory";
        if address.is_null() || !address.0.is_multiple_of(4) {
            return Err(invalid(OPERATION, format!("{address} is null or misaligned")));
        }
        let size = count.saturating_mul(4);
        if size == 0 {
            return Ok(());
        }
        let piece =
            self.piece(address, size).filter(|piece| piece.size == size).ok_or_else(|| {
                invalid(
                    OPERATION,
                    format!("{size} bytes at {address} are not inside one allocation"),
                )
                .with_status(Status::INVALID_ALLOCATION)
            })?;
        self.emit_host_access(&piece, size, true, site);
        piece.bytes(size).fill(value.to_le_bytes());
        piece.allocation.inspect(|it| it.mark_written(piece.offset..piece.offset + size));
        self.kick();
        Ok(())
    }
}
