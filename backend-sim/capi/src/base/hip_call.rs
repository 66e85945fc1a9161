//! The call of HIP's that a thread is inside.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use doorbell_sim::internal::WorkName;

/// One call that the program made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct HipCall {
    pub(crate) function: &'static str,
    /// The stream among its arguments. They count from 1, in order of creation.
    pub(crate) stream: Option<u32>,
}

thread_local!(static CURRENT: Cell<Option<HipCall>> = const { Cell::new(None) });

/// Whether the program has given HIP a function to call. Until then no graph can hold one.
static HAS_CALLBACKS: AtomicBool = AtomicBool::new(false);

impl HipCall {
    #[inline]
    pub(crate) fn current() -> Option<Self> {
        CURRENT.get()
    }

    pub(crate) fn set_current(call: Option<Self>) {
        CURRENT.set(call);
        let gives_function = |HipCall { function, .. }| {
            ["HostNode", "HostFunc", "AddCallback", "hipGraphAddNode"]
                .iter()
                .any(|it| function.contains(it))
        };
        if !HAS_CALLBACKS.load(Relaxed) && call.is_some_and(gives_function) {
            HAS_CALLBACKS.store(true, Relaxed);
        }
    }

    /// Whether the program asks how far the GPU has come, and is told without waiting.
    pub(crate) fn is_query(self) -> bool {
        ["hipStreamQuery", "hipEventQuery", "hipEventElapsedTime"]
            .iter()
            .any(|it| self.function.starts_with(it))
    }

    pub(crate) fn is_wait(self) -> bool {
        self.function.contains("Synchronize")
    }

    pub(crate) fn waits_for_device(self) -> bool {
        ["hipDeviceSynchronize", "hipCtxSynchronize", "hipDeviceReset", "hipFree", "hipHostFree"]
            .contains(&self.function)
    }

    /// Whether it runs kernels of the program's own.
    pub(crate) fn is_launch(self) -> bool {
        self.function.contains("Launch") && !self.function.starts_with("hipLaunchHostFunc")
    }

    pub(crate) fn moves_memory(self) -> bool {
        self.function.contains("Memcpy") || self.function.starts_with("hipMemset")
    }

    /// Whether handlers that it sets may run a function of the program's.
    pub(crate) fn may_call_back(self) -> bool {
        let calls = ["hipStreamAddCallback", "hipLaunchHostFunc", "hipGraphLaunch"];
        HAS_CALLBACKS.load(Relaxed) && calls.iter().any(|it| self.function.starts_with(it))
    }

    /// Whether host memory that it allocates is the program's, and not HIP's own.
    pub(crate) fn allocates_host_memory(self) -> bool {
        ["hipHostMalloc", "hipHostAlloc", "hipMallocHost", "hipMemAllocHost", "hipMallocManaged"]
            .contains(&self.function)
    }

    pub(crate) fn work_name(self) -> WorkName {
        let function = self.function;
        let place = match self.stream {
            Some(number) => format!("on stream {number}"),
            None if self.is_launch() || function.contains("Async") => {
                "on the default stream".to_owned()
            }
            None => return WorkName::Call(function.to_owned()),
        };
        match function {
            _ if function.starts_with("hipGraphLaunch") => {
                WorkName::Place(format!("in a graph {place}"))
            }
            _ if self.is_launch() => WorkName::Place(place),
            "hipFreeAsync" => WorkName::Free(format!("{function} {place}")),
            _ => WorkName::Call(format!("{function} {place}")),
        }
    }
}
