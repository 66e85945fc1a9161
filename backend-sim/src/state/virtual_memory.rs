//! Reservations, backings and mappings.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use doorbell::Address;
use doorbell_host::lock;

use super::allocation::{Allocation, Backing};
use crate::base::Site;
use crate::base::pages::Window;

pub(crate) struct Reservation {
    pub(crate) size: u64,
    pub(crate) pages: Window,
    pub(crate) made_at: Site,
}

/// A backing, with how many handles and mappings keep it.
pub(crate) struct Counted {
    pub(crate) backing: Arc<Backing>,
    pub(crate) handles: u32,
    pub(crate) mappings: u32,
}

/// Addresses and backing that are managed apart.
#[derive(Default)]
pub struct VirtualMemory(Mutex<Tables>);

#[derive(Default)]
pub(crate) struct Tables {
    pub(crate) reservations: BTreeMap<u64, Reservation>,
    pub(crate) backings: BTreeMap<u64, Counted>,
    pub(crate) mappings: BTreeMap<u64, Arc<Allocation>>,
    pub(crate) numbered: u64,
}

impl Tables {
    /// The reservation that holds all of this range.
    pub(crate) fn reservation(&self, address: Address, size: u64) -> Option<&Reservation> {
        let (start, reservation) = self.reservations.range(..=address.0).next_back()?;
        (size > 0 && (address.0 - start).checked_add(size)? <= reservation.size)
            .then_some(reservation)
    }

    /// The adjoining mappings that make up exactly this range.
    pub(crate) fn run(&self, address: Address, size: u64) -> Option<Vec<Arc<Allocation>>> {
        let (mut run, mut covered) = (Vec::new(), 0);
        while covered < size {
            let next = self.mappings.get(&address.offset(covered).0);
            let mapping = next.filter(|it| it.size <= size - covered)?;
            covered += mapping.size;
            run.push(mapping.clone());
        }
        Some(run)
    }
}

impl VirtualMemory {
    pub(crate) fn tables(&self) -> MutexGuard<'_, Tables> {
        lock(&self.0)
    }

    /// The start and size of the reservation that holds `address`.
    pub fn find_reservation(&self, address: Address) -> Option<(Address, u64)> {
        let state = self.tables();
        let (&start, reservation) = state.reservations.range(..=address.0).next_back()?;
        (address.0 - start < reservation.size).then_some((Address(start), reservation.size))
    }

    /// The reservations and backings that are still held.
    pub(crate) fn live(&self) -> Vec<(String, Site)> {
        let state = self.tables();
        let reservations = state
            .reservations
            .values()
            .map(|it| (format!("a reservation of {} bytes", it.size), it.made_at));
        let backings = state.backings.values().map(|Counted { backing, .. }| {
            (
                format!("backing {} ({} bytes)", backing.handle, backing.contents.size()),
                backing.made_at,
            )
        });
        reservations.chain(backings).collect()
    }
}
