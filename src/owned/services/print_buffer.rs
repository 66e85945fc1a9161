//! The `printf` of OpenCL, and of HIP under `-mprintf-kind=buffered`.
//!
//! A kernel appends records to a buffer, and their formats are in its code object's metadata. The
//! host prints them when the kernel has ended, while a barrier holds back the rest of the queue.

use std::sync::Arc;

use super::format::{self, Message};
use super::output::{Output, Printed};
use crate::owned::allocation::Allocation;
use crate::owned::context::Context;
use crate::{Address, Memory, Result, Runtime};

/// OpenCL's least. What does not fit is not printed.
const SIZE: usize = 1 << 20;
/// Two words come first: the bytes that the records take, and the buffer's size.
const HEADER: usize = 8;

/// The buffer of one queue, for the kernels of one code object.
pub(super) struct PrintBuffer<R: Runtime> {
    pub(super) formats: Arc<[String]>,
    memory: Arc<Allocation<R>>,
}

impl<R: Runtime> PrintBuffer<R> {
    #[track_caller]
    pub(super) fn new(context: &Context<R>, formats: Arc<[String]>) -> Result<Self> {
        let buffer = Self { formats, memory: context.allocate(context.host_memory, SIZE)? };
        buffer.clear(SIZE - HEADER)?;
        Ok(buffer)
    }

    pub(super) fn address(&self) -> Address {
        self.memory.address
    }

    /// Prints and removes every record. No kernel may be using the buffer.
    pub(super) fn flush(&self, output: &Output) -> Result<()> {
        let mut used = [0; 4];
        self.memory().read(0, &mut used)?;
        let mut records = vec![0; (u32::from_le_bytes(used) as usize).min(SIZE - HEADER)];
        self.memory().read(HEADER, &mut records)?;
        let mut rest = &records[..];
        while let Some(printed) = self.take_record(&mut rest) {
            output.print(printed);
        }
        self.clear(records.len())
    }

    /// Records must start from zeros, since OpenCL leaves out the end of some strings.
    #[track_caller]
    fn clear(&self, used: usize) -> Result<()> {
        let mut bytes = vec![0; HEADER + used];
        bytes[4..HEADER].copy_from_slice(&(SIZE as u32).to_le_bytes());
        self.memory().write(0, &bytes)
    }

    fn memory(&self) -> &R::Memory {
        self.memory.on_host().expect("the buffer is on the host")
    }

    /// `None` at the end, or at a record that makes no sense.
    fn take_record(&self, rest: &mut &[u8]) -> Option<Printed> {
        let first = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
        let find = |start: String| self.formats.iter().find_map(|it| it.strip_prefix(&start));
        if !self.formats.iter().all(|entry| entry.starts_with("0:0:")) {
            // OpenCL's first word is an id, and its entry is `id:count:size:...:size:format`.
            let (count, entry) = find(format!("{first}:"))?.split_once(':')?;
            let mut fields = entry.splitn(count.parse::<usize>().ok()?.checked_add(1)?, ':');
            let sizes = fields.by_ref().take(count.parse().ok()?);
            let values = sizes.map(|size| rest.split_off(..size.parse().ok()?));
            let values = values.collect::<Option<Vec<_>>>()?;
            let text = format::format(unescape(fields.next()?).as_bytes(), Message::Apart(&values));
            return Some(Printed::new(&text, false));
        }
        // HIP's is the record's size, above a bit for a constant format and one for stderr. A
        // constant format is given by its hash, and its entry is `0:0:hash,format`.
        let mut message = Message::Packed(rest.split_off(..(first as usize >> 2).checked_sub(4)?)?);
        let format = match first & 2 {
            0 => message.string()?,
            _ => find(format!("0:0:{:x},", message.word()?))?.as_bytes(),
        };
        Some(Printed::new(&format::format(format, message), first & 1 == 1))
    }
}

fn unescape(format: &str) -> String {
    let escapes = [
        ("72", ":"),
        ("a", "\x07"),
        ("b", "\x08"),
        ("f", "\x0c"),
        ("n", "\n"),
        ("r", "\r"),
        ("v", "\x0b"),
    ];
    escapes.iter().fold(format.into(), |text, (code, it)| text.replace(&format!("\\{code}"), it))
}
