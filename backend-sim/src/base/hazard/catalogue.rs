//! Each hazard's name, meaning, effect and cure, written once.

macro_rules! hazards {
    ($($variant:ident = $name:literal {
        what: $what:literal, hardware: $hardware:literal, fix: $fix:literal,
    })*) => {
        /// A kind of mistake. It prints and parses as its stable name, such as `ring-overrun`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Hazard {
            $(#[doc = $what] $variant,)*
        }

        impl Hazard {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The stable name, which findings, reports and suppressions use.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// What the mistake is.
            pub fn description(self) -> &'static str {
                match self { $(Self::$variant => $what,)* }
            }

            /// What a real GPU would do.
            pub fn on_hardware(self) -> &'static str {
                match self { $(Self::$variant => $hardware,)* }
            }

            /// The usual fix.
            pub fn fix(self) -> &'static str {
                match self { $(Self::$variant => $fix,)* }
            }
        }
    };
}

hazards! {
    MissingDependency = "missing-dependency" {
        what: "Two operations touch the same memory, one writes it, and nothing orders them.",
        hardware: "Either may run first, so the data is silently wrong, usually only under load.",
        fix: "Make the later operation depend on the earlier one's completion signal, or \
            wait for that signal before submitting it.",
    }
    GridLimits = "grid-limits" {
        what: "A dispatch has a grid or work-group that the agent or the kernel does not \
            allow.",
        hardware: "The queue reports an error, or runs only part of the grid or none of it.",
        fix: "Compute sizes in 64 bits, keep every extent above zero and within the limits, \
            and set unused dimensions to 1.",
    }
    FenceScopeTooWeak = "fence-scope-too-weak" {
        what: "A read is ordered after a write, but the fences between them do not reach from \
            the writer to the reader.",
        hardware: "The reader may get stale data from a cache, with no fault.",
        fix: "Release after the write and acquire before the read, at system scope when the \
            host, a copy or another GPU is one side.",
    }
    HeaderBeforeBody = "header-before-body" {
        what: "A packet's body changed after its header made it valid.",
        hardware: "The processor may run the packet with the fields of the slot's last use, and \
            then hangs or faults.",
        fix: "Write the body first, and publish header and setup last with one 32-bit \
            release store.",
    }
    SlotHeaderZeroed = "slot-header-zeroed" {
        what: "A claimed slot's header was cleared, and type 0 means a vendor packet, not an \
            empty slot.",
        hardware: "The processor sometimes reads the zero, reports an invalid packet and stops \
            the queue.",
        fix: "Leave the first four bytes alone until you publish the packet. Clear only \
            bytes 4 to 63.",
    }
    KernelOutOfBounds = "kernel-out-of-bounds" {
        what: "A kernel touched an address outside the allocation, variable, array or heap \
            block that it meant.",
        hardware: "It faults if the page is unmapped. Otherwise it silently reads or corrupts a \
            neighbour.",
        fix: "Guard the access with the element count, and check the size of the allocation.",
    }
    RingOverrun = "ring-overrun" {
        what: "A slot was written before the processor had released the packet in it.",
        hardware: "Packets are lost or run twice, and the program usually hangs.",
        fix: "Before writing packet N, wait until N is below the read index plus the queue's \
            size.",
    }
    BarrierBitMissing = "barrier-bit-missing" {
        what: "Two packets of one queue conflict, and no barrier bit keeps them apart.",
        hardware: "The kernels overlap, and the later one reads half-written data once they are \
            large enough.",
        fix: "Set the barrier bit in the later packet's header.",
    }
    WaitNeverSatisfied = "wait-never-satisfied" {
        what: "Something waits on a signal that nothing will change.",
        hardware: "The program hangs while the GPU is idle.",
        fix: "Check that the work which completes the signal was accepted, and that the \
            signal's initial value counts that work.",
    }
    MissingAllowAccess = "missing-allow-access" {
        what: "A GPU touched memory that it was never granted.",
        hardware: "A page fault aborts the process, unless a granted neighbour hides it.",
        fix: "Call hsa_amd_agents_allow_access with every agent that uses the memory, since \
            each call replaces the list. Lock heap memory first.",
    }
    LdsRace = "lds-race" {
        what: "Two work-items of a work-group touch the same group memory, one writes it, and \
            no barrier orders them.",
        hardware: "Results are wrong now and then, depending on timing and the compiler.",
        fix: "Put a work-group barrier (__syncthreads) between the two accesses, or make \
            both atomic.",
    }
    MissingWaitcnt = "missing-waitcnt" {
        what: "An instruction uses the destination of a load that no s_waitcnt has retired.",
        hardware: "The instruction sometimes sees the old value.",
        fix: "Add an s_waitcnt that covers the load. Scalar loads need lgkmcnt(0).",
    }
    DoorbellBehind = "doorbell-behind" {
        what: "A published packet lies beyond the highest id that was rung.",
        hardware: "The packet waits until some unrelated submission rings the doorbell.",
        fix: "After publishing, ring the doorbell with the id of the last packet.",
    }
    ImplicitKernargsUnset = "implicit-kernargs-unset" {
        what: "A kernel's hidden arguments are missing, unwritten or at odds with its packet.",
        hardware: "The kernel sees sizes of zero or junk offsets. Freshly zeroed pages can hide \
            it.",
        fix: "Allocate the kernel's whole kernarg segment, and fill every hidden argument \
            that its metadata lists.",
    }
    SignalDestroyedInFlight = "signal-destroyed-in-flight" {
        what: "A signal was destroyed while work still needed it, or was used afterwards.",
        hardware: "Another signal that reuses the storage is changed, or the queue faults or \
            hangs.",
        fix: "Wait for all work that completes or depends on the signal before destroying \
            it.",
    }
    SignalReusedInFlight = "signal-reused-in-flight" {
        what: "A signal was re-armed while unfinished work still depended on its old value.",
        hardware: "The consumer misses the zero, and hangs or waits for the wrong work.",
        fix: "Re-arm a signal only once its consumers have finished too, or take a fresh \
            one.",
    }
    BarrierDeadlock = "barrier-deadlock" {
        what: "Packets or copies wait for each other in a cycle.",
        hardware: "The queues hang for good, with no error.",
        fix: "Submit each producer ahead of the packet that waits for it, or on a queue that \
            the wait does not block. A copy that waits also blocks later copies on its ring.",
    }
    KernargReusedInFlight = "kernarg-reused-in-flight" {
        what: "Kernel arguments were changed or freed before their dispatch completed.",
        hardware: "Waves that start late read another launch's arguments.",
        fix: "Recycle kernarg memory after the completion signal. The read index does not \
            mean completion.",
    }
    KernargLayout = "kernarg-layout" {
        what: "The kernarg block is null or misaligned, or its fields are not where the \
            kernel reads them.",
        hardware: "The kernel reads shifted arguments, and faults or computes wrong results.",
        fix: "Align the block to at least 16 bytes, and place each argument at the offset in \
            the kernel's metadata.",
    }
    ExecutableDestroyedInFlight = "executable-destroyed-in-flight" {
        what: "An executable was destroyed while a dispatch still pointed into it.",
        hardware: "Fetching instructions faults, or runs whatever was loaded there next.",
        fix: "Keep the executable until every dispatch of its kernels has completed.",
    }
    PrivateSegmentTooSmall = "private-segment-too-small" {
        what: "A dispatch has less scratch than its kernel uses.",
        hardware: "Work-items overwrite each other's stacks, unless rounding hides it.",
        fix: "Set the packet's private size to at least the kernel's, and add room if the \
            kernel has a dynamic stack.",
    }
    DivergentBarrier = "divergent-barrier" {
        what: "The waves of a work-group do not all reach the same barrier.",
        hardware: "The barrier counts only live waves and lets them through, so data is wrong \
            more often than the kernel hangs.",
        fix: "Move the barrier out of the branch, and do not return before it.",
    }
    UninitialisedRead = "uninitialised-read" {
        what: "A kernel used a value from memory that nothing had written, or from a lane that \
            was not running.",
        hardware: "The value is usually zero, and sometimes what an earlier kernel left.",
        fix: "Write the memory before it is read, including the cells of work-items that are \
            out of range.",
    }
    DeviceKernargNotFlushed = "device-kernarg-not-flushed" {
        what: "The host wrote kernel arguments in device memory and rang with no flush.",
        hardware: "The kernel sometimes reads the previous arguments.",
        fix: "Fence and read back the last byte, or flush the HDP, before ringing the \
            doorbell.",
    }
    MemoryFreedInFlight = "memory-freed-in-flight" {
        what: "Memory was freed, unlocked or withdrawn while work still used it.",
        hardware: "The work faults, or corrupts whatever takes the memory's place.",
        fix: "Wait for the completion of all work that uses the memory before releasing it.",
    }
    SlotNeverPublished = "slot-never-published" {
        what: "A slot was claimed and never given a valid header.",
        hardware: "The queue stalls at that slot, with every packet behind it.",
        fix: "Do whatever can fail before claiming a slot, or publish an empty barrier \
            packet on the error path.",
    }
    DoorbellAhead = "doorbell-ahead" {
        what: "The doorbell was rung for a packet that had not been claimed or published.",
        hardware: "The packet goes unnoticed, or the read index overshoots the write index.",
        fix: "Claim, write and publish the packet, and then ring with its id, which is below \
            the write index.",
    }
    HeaderStoreNotAtomic = "header-store-not-atomic" {
        what: "A header was published with no release ordering, or before its setup field.",
        hardware: "It works on x86. On weaker hosts or write-combined rings, the processor sees a \
            torn packet.",
        fix: "Store header and setup together, with one 32-bit atomic release store.",
    }
    HostAccessToDeviceMemory = "host-access-to-device-memory" {
        what: "The host touched device memory that the CPU was not granted.",
        hardware: "The process crashes on machines with a small BAR, and works on others.",
        fix: "Copy the data through host memory, or check the pool's access and grant it to \
            the CPU.",
    }
    GroupSegmentTooSmall = "group-segment-too-small" {
        what: "A dispatch has less group memory than its kernel uses, or asks for more than \
            the agent has.",
        hardware: "Reads past the end give zero and writes vanish. Too large a request stops the \
            queue.",
        fix: "Set the packet's group size to the kernel's static size plus the dynamic part, \
            within the agent's limit.",
    }
    TeardownInFlight = "teardown-in-flight" {
        what: "The runtime was shut down with work unfinished, or a queue was used after its \
            destruction.",
        hardware: "The process hangs or crashes as it exits.",
        fix: "Wait for queues and copies, destroy the queues, and shut down last.",
    }
    SingleQueueManyProducers = "single-queue-many-producers" {
        what: "A single-producer queue had overlapping submissions, or a doorbell value that \
            went down.",
        hardware: "HSA leaves it undefined, though AMD GPUs mostly tolerate it.",
        fix: "Create the queue as MULTI, or hold one lock from claim to doorbell.",
    }
    IntraWaveSpin = "intra-wave-spin" {
        what: "A wave spins on memory that only its own idle lanes, or a work-group that \
            cannot start, would write.",
        hardware: "The kernel hangs, often only in optimised builds.",
        fix: "Do not let lanes of one wave wait for each other. Between work-groups, use a \
            cooperative launch.",
    }
    KernargWrongPool = "kernarg-wrong-pool" {
        what: "A packet's kernel arguments lie in memory that the GPU cannot read.",
        hardware: "The first load of an argument faults.",
        fix: "Allocate kernel arguments from the kernarg pool, and grant the GPU access.",
    }
    MalformedPacket = "malformed-packet" {
        what: "A packet has a type, fence scope, kernel object or signal that does not exist.",
        hardware: "The queue stops with an error, or the GPU faults.",
        fix: "Initialise every field, and check the status of the calls that gave the kernel \
            object and the signals.",
    }
    GlobalRace = "global-race" {
        what: "Two work-items of one dispatch touch the same global memory, one writes it, and \
            no barrier, or fence and flag, orders them.",
        hardware: "Results are wrong, depending on how many waves run at once.",
        fix: "Use atomics, give each work-item its own element, or hand the data over with \
            release and acquire.",
    }
    Leak = "leak" {
        what: "A queue, signal, allocation or executable was never released.",
        hardware: "A long-running process runs out of them.",
        fix: "Release it on every path, error paths included.",
    }
    Unsupported = "unsupported" {
        what: "The program needs something that the simulator lacks. This is a gap in \
            doorbell, and no mistake in the program.",
        hardware: "The program may well be correct, and run.",
        fix: "Avoid the feature in simulated tests, and report this message to the doorbell \
            project.",
    }
    PartialWorkGroup = "partial-work-group" {
        what: "A kernel that was compiled for whole work-groups, as HIP's are, reads its grid's \
            size and gets a partial work-group. This is a warning.",
        hardware: "The kernel miscounts its work-items, so a grid-stride loop skips or repeats \
            elements.",
        fix: "Round the grid up to a multiple of the work-group, as `Grid::whole_workgroups` \
            does, and guard the kernel with the element count.",
    }
    TooManyDependencies = "too-many-dependencies" {
        what: "An asynchronous copy was given more than five dependencies.",
        hardware: "ROCr writes them past the end of an array on its stack, so the process crashes \
            or the copy starts early.",
        fix: "Leave out signals that have completed, or gather the rest with barrier packets and \
            depend on their completion.",
    }
    UseAfterFork = "use-after-fork" {
        what: "A forked child gave work to the runtime that its parent had started.",
        hardware: "Queues and GPU memory are not inherited, so the child crashes or hangs.",
        fix: "Fork before the first GPU call, or have the child call exec. In Python, use the \
            spawn start method.",
    }
    HostRace = "host-race" {
        what: "Two host threads touch the same memory, one writes it, and nothing orders \
            them.",
        hardware: "Updates are lost, or a kernel gets a mixture of two threads' data.",
        fix: "Give each thread its own bytes, or hand them over through a lock, a channel, or a \
            Release that an Acquire loads.",
    }
    ThreadDeadlock = "thread-deadlock" {
        what: "Host threads wait for locks, notifications or messages that can never come.",
        hardware: "The program hangs, often only under load.",
        fix: "Take locks in one order, hold none while waiting for another thread, and test a \
            condition under its mutex before every wait.",
    }
    HostAccessInFlight = "host-access-in-flight" {
        what: "The host loads or stores pinned or managed memory that a kernel or copy, which it \
            has not waited for, also uses.",
        hardware: "The host gets old data, or the GPU gets new data too soon, depending on timing.",
        fix: "Wait for the work before touching its memory, or give the host a second buffer.",
    }
    UnreadError = "unread-error" {
        what: "A HIP launch, copy or free failed, and the program never looked at the error.",
        hardware: "The same call fails, and the program goes on with work left undone.",
        fix: "Check what each call returns, and call hipGetLastError straight after a launch.",
    }
    ThreadSanitizer = "thread-sanitizer" {
        what: "ThreadSanitizer made a report in a process that uses the GPU. Kernels and copies \
            appear in it as threads.",
        hardware: "The result depends on timing.",
        fix: "Read its report, which is printed in full. If one side is GPU work, wait for that work \
            before the host touches its memory.",
    }
    UninitialisedDownload = "uninitialised-download" {
        what: "A copy to the host includes device memory that nothing had written, and that does \
            not look like a struct's padding.",
        hardware: "The host gets zeros or an earlier owner's data, which is harmless unless it is used.",
        fix: "Check that the grid covers every element, and that the kernel's inputs were uploaded. \
            If the rest is not needed, copy only what was written.",
    }
    UsedAfterDestroy = "used-after-destroy" {
        what: "A HIP stream or event is used after it was destroyed, or HIP has taken a second free \
            of the same memory.",
        hardware: "HIP 5 and 6 refuse some such handles. HIP 7 reads the freed object, and may crash. \
            A second free releases memory that a graph or a command still holds.",
        fix: "Destroy a stream or an event after its last use, and drop every copy of its handle.",
    }
    EscapedCapture = "escaped-capture" {
        what: "During a capture, the capturing thread gave work to a stream outside it, and that \
            work writes memory which the graph uses.",
        hardware: "The work runs once, at once. The graph is replayed without it.",
        fix: "Pass the capturing stream to everything that the capture calls.",
    }
    KernelTrap = "kernel-trap" {
        what: "A kernel stopped at a failed assertion, an abort, a trap or an instruction that the \
            GPU refuses.",
        hardware: "The queue stops. The runtime aborts the process, or fails every later call.",
        fix: "Fix the condition that the assertion states. If a test means to trap, suppress this \
            finding for its kernel.",
    }
    ProcessCrashed = "process-crashed" {
        what: "A process that used the GPU crashed, and the command that started it exited with 0 \
            all the same.",
        hardware: "The same process crashes, and its work is left undone.",
        fix: "Run that process under a debugger, and have its parent check its status. If a test \
            means to crash, suppress this finding.",
    }
    MissingWaitStates = "missing-wait-states" {
        what: "An instruction follows too soon on one whose registers it shares, where the hardware \
            does not wait by itself.",
        hardware: "The instruction sees a register's old value, or spoils one that is still needed.",
        fix: "Add the s_nop or the wait that the finding names. A compiler adds none inside inline \
            assembly, and few around it.",
    }
    CopyOutOfBounds = "copy-out-of-bounds" {
        what: "A copy, or an OpenMP map, starts in a block of the host's heap and runs past its \
            end.",
        hardware: "An upload takes in a neighbour's bytes, and a download corrupts the heap.",
        fix: "Check the size of the copy or the array section against the size that was \
            allocated, in bytes or in elements.",
    }
    ResultDropped = "result-dropped" {
        what: "An OpenMP target region wrote a mapped variable, and nothing copied that back or \
            read it. This is a warning.",
        hardware: "The host goes on with its old values.",
        fix: "Map the variable with from or tofrom, or add a target update from that covers all \
            of the result.",
    }
    WrongMemoryGrain = "wrong-memory-grain" {
        what: "A running kernel shares a flag or data with the host or another GPU through \
            coarse-grained memory, or uses a hardware floating-point atomic on fine-grained memory.",
        hardware: "The other side may never see the write. The floating-point atomic does nothing.",
        fix: "Share through fine-grained memory, as from hipHostMalloc or hipExtMallocWithFlags. \
            Keep the targets of unsafe atomics in coarse-grained memory.",
    }
}
