//! The rings of the copy engines. Their commands run strictly in order.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use doorbell::{Address, AgentId, Transfer};
use doorbell_sim::Hazard;
use doorbell_sim::internal::{Place, Rows, timestamp};

use crate::events::Events;
use crate::gpus::Gpus;
use crate::memory::Shared;

#[derive(Debug, PartialEq)]
enum Command {
    /// Padding, or a flush of a cache. The simulator's memory is always coherent.
    Nothing,
    /// One that is not simulated.
    Unknown,
    Copy {
        source: u64,
        destination: u64,
        size: u64,
        rows: Option<Rows>,
    },
    Fill {
        address: u64,
        size: u64,
        word: u32,
    },
    Store {
        address: u64,
        word: u32,
    },
    Add {
        address: u64,
        change: u64,
    },
    Timestamp {
        address: u64,
    },
    Interrupt,
    /// Waits until the masked word compares with `reference` by the function of this number.
    Poll {
        address: u64,
        mask: u32,
        function: u32,
        reference: u32,
    },
}

/// The command that starts at `word(0)` and its length in words.
fn decode(word: impl Fn(u64) -> u32, generation: u32) -> (Command, u64) {
    let bits = |index, first: u32, count: u32| u64::from(word(index)) >> first & ((1 << count) - 1);
    let pair = |index| u64::from(word(index + 1)) << 32 | u64::from(word(index));
    let address = pair(1);
    match (bits(0, 0, 8), bits(0, 8, 8)) {
        (0, _) => (Command::Nothing, 1 + bits(0, 16, 14)),
        (1, 0) => (
            Command::Copy {
                source: pair(3),
                destination: pair(5),
                size: bits(1, 0, 30) + 1,
                rows: None,
            },
            7,
        ),
        (1, 4) => {
            // Widths in bits: of x and y, of z, of a pitch, and of a slice. All count elements.
            let (xy, z, pitch, slice) =
                if generation >= 12 { (16, 14, 16, 32) } else { (14, 11, 19, 28) };
            let element = bits(0, 29, 3);
            let end = |at| {
                let pitches = [bits(at + 3, 32 - pitch, pitch), bits(at + 4, 0, slice)]
                    .map(|it| (it + 1) << element);
                let offset = (bits(at + 2, 0, xy) << element)
                    + bits(at + 2, 16, xy) * pitches[0]
                    + bits(at + 3, 0, z) * pitches[1];
                (pair(at).wrapping_add(offset), pitches)
            };
            let ((source, source_pitch), (destination, destination_pitch)) = (end(1), end(6));
            let count = [bits(11, 16, xy), bits(12, 0, z)].map(|it| it as u32 + 1);
            let rows = Some(Rows { count, source_pitch, destination_pitch });
            (
                Command::Copy { source, destination, size: (bits(11, 0, xy) + 1) << element, rows },
                13,
            )
        }
        (5, 0) => (Command::Store { address: address & !3, word: word(3) }, 4),
        (6, 0) => (Command::Interrupt, 2),
        // A poll of a register is how ROCr flushes the host's data path.
        (8, 0) if bits(0, 31, 1) == 0 => (Command::Nothing, 6),
        (8, 0) => {
            let (function, reference) = (bits(0, 28, 3) as u32, word(3));
            (Command::Poll { address: address & !3, mask: word(4), function, reference }, 6)
        }
        (10, 0) if bits(0, 25, 7) == 47 => {
            (Command::Add { address: address & !7, change: pair(3) }, 8)
        }
        (11, 0) if bits(0, 30, 2) == 2 => {
            (Command::Fill { address, size: (bits(4, 0, 22) & !3) + 4, word: word(3) }, 5)
        }
        (13, 2) => (Command::Timestamp { address: address & !7 }, 3),
        (17, 1) => (Command::Nothing, 5),
        _ => (Command::Unknown, 0),
    }
}

fn holds(function: u32, value: u32, reference: u32) -> bool {
    match function {
        1 => value < reference,
        2 => value <= reference,
        3 => value == reference,
        4 => value != reference,
        5 => value >= reference,
        6 => value > reference,
        _ => true,
    }
}

pub(crate) struct Ring {
    pub(crate) gpu: AgentId,
    /// 9 for gfx90a, and 12 for gfx1201.
    pub(crate) generation: u32,
    pub(crate) commands: Place,
    /// In bytes, a power of two.
    pub(crate) size: u64,
    /// Both pointers count bytes, and never wrap.
    pub(crate) read_pointer: Place,
    /// The doorbell, at this offset, holds the write pointer.
    pub(crate) doorbell: (Arc<Shared>, u64),
    pub(crate) position: u64,
    pub(crate) has_failed: bool,
}

impl Ring {
    fn word(&self, index: u64) -> u32 {
        self.commands.u32(self.position.wrapping_add(index * 4) % self.size).load(SeqCst)
    }

    /// The next command and its length in words, unless there is none or it must wait.
    fn next(&self, gpus: &Gpus) -> Option<(Command, u64)> {
        let unread =
            self.doorbell.0.buffer.u64(self.doorbell.1).load(SeqCst).wrapping_sub(self.position);
        // A write pointer that is behind, or more than a lap ahead, gives nothing to run.
        if self.has_failed || !(1..=self.size).contains(&unread) {
            return None;
        }
        let next = decode(|it| self.word(it), self.generation);
        let Command::Poll { address, mask, function, reference } = next.0 else {
            return Some(next);
        };
        let place = gpus.buffers.place(Some(self.gpu), address, 4, false);
        place
            .is_none_or(|it| holds(function, it.u32(0).load(SeqCst) & mask, reference))
            .then_some(next)
    }

    /// Whether [`Ring::step`] would get anywhere.
    pub(crate) fn is_ready(&self, gpus: &Gpus) -> bool {
        self.next(gpus).is_some()
    }

    /// Runs commands up to the end of one copy, so that other work gets its turn. Says whether any ran.
    pub(crate) fn step(&mut self, gpus: &Gpus, events: &Events) -> bool {
        let start = self.position;
        while let Some((command, words)) = self.next(gpus) {
            if command == Command::Unknown {
                let [operation, variant, ..] = self.word(0).to_le_bytes();
                gpus.unsupported(format_args!("SDMA command {operation}.{variant}"));
                // A real engine hangs on a command that it does not know, and the driver resets the GPU.
                events.gpu_reset(self.gpu);
                self.has_failed = true;
                return true;
            }
            if let Err((address, read_only)) = self.run(gpus, events, &command) {
                events.page_fault(self.gpu, address, read_only);
                self.has_failed = true;
                return true;
            }
            self.position = self.position.wrapping_add(words * 4);
            self.read_pointer.u64(0).store(self.position, SeqCst);
            if matches!(command, Command::Copy { .. }) {
                break;
            }
        }
        self.position != start
    }

    /// Fails with the address of a page fault, and whether that was readable.
    fn run(&self, gpus: &Gpus, events: &Events, command: &Command) -> Result<(), (u64, bool)> {
        let gpu = self.gpu;
        let place = |address: u64, size, write| {
            gpus.buffers.place(Some(gpu), address, size, write).ok_or_else(|| {
                let message = format!(
                    "a copy engine of {gpu} was told to use {}, which is not mapped for that",
                    Address(address)
                );
                gpus.report(Hazard::MalformedPacket, message);
                (address, false)
            })
        };
        match *command {
            Command::Nothing | Command::Unknown => {}
            Command::Copy { source, destination, size, rows } => {
                let transfer = Transfer::new(
                    (Address(source), gpu),
                    (Address(destination), gpu),
                    size as usize,
                );
                if let Some(fault) = gpus.copies.run_now(gpu, transfer, rows) {
                    return Err((fault.address.0, fault.read_only));
                }
            }
            Command::Fill { address, size, word } => {
                place(address, size, true)?.fill(word.to_le_bytes())
            }
            Command::Store { address, word } => place(address, 4, true)?.u32(0).store(word, SeqCst),
            Command::Add { address, change } => {
                _ = place(address, 8, true)?.u64(0).fetch_add(change, SeqCst)
            }
            Command::Timestamp { address } => {
                place(address, 8, true)?.u64(0).store(timestamp(), SeqCst)
            }
            // ROCr has written the mailbox of the event by the command before.
            Command::Interrupt => events.read_mailboxes(),
            Command::Poll { address, .. } => _ = place(address, 4, false)?,
        }
        Ok(())
    }
}
