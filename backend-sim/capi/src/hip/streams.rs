//! Numbers for the program's streams.

use super::library::{Arguments, result};
use crate::base::hip_call::HipCall;
use crate::runtime::Runtime;

/// The number of the stream that a call names. No other argument can be a live stream's address.
pub(super) fn among(runtime: &Runtime, arguments: &Arguments) -> Option<u32> {
    let streams = &runtime.hip_tables().streams;
    arguments.iter().filter(|&&word| word != 0).find_map(|word| streams.get(word).copied())
}

pub(super) fn exit(runtime: &Runtime, call: HipCall, arguments: &Arguments) {
    if call.function.contains("StreamCreate")
        // SAFETY: these calls store the new stream through their first argument.
        && let Some(stream) = unsafe { result(arguments) }
    {
        let mut tables = runtime.hip_tables();
        tables.streams_created += 1;
        let number = tables.streams_created;
        tables.streams.insert(stream, number);
    } else if call.function == "hipStreamDestroy" {
        runtime.hip_tables().streams.remove(&arguments[0]);
    }
}
