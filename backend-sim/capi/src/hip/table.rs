//! What each of HIP's calls means. `check/streams` in the simulator says what each meaning orders.
//!
//! `a[n]` is word `n` of the record that HIP gives its tracer, which `hip_prof_str.h` lays out. A call
//! that is not here, such as a wait for an external semaphore, is reported as unchecked.

use doorbell_sim::internal::stream::{self, Comparison, Value};

use super::meaning::End::Object;
use super::meaning::Meaning::*;
use super::meaning::{
    Arguments, Blocking, End, GraphCall, Handle, Meaning, Memory, Node, Pointer, Transfer, Work,
    batched_values,
};

pub(super) type Row = fn(Arguments<'_>) -> Meaning;

/// The row of the function with this name.
pub(super) fn row(name: &str) -> Option<Row> {
    let has_it = |names: &str| names.split_whitespace().any(|it| it == name);
    let meaningless = || has_it(include_str!("meaningless.txt")).then_some((|_| Nothing) as Row);
    TABLE.iter().find(|it| has_it(it.0)).map(|it| it.1).or_else(meaningless)
}

#[rustfmt::skip]
const TABLE: &[(&str, Row)] = &[
    // Launches
    ("hipLaunchKernel hipLaunchCooperativeKernel", |a| kernel(a[7])),
    ("hipModuleLaunchKernel hipModuleLaunchCooperativeKernel", |a| kernel(a[5])),
    ("hipLaunchKernelExC hipDrvLaunchKernelEx", |a| kernel(Pointer(a[0]).word(4))),
    ("hipExtLaunchKernel", |a| timed_kernel(a[7], [a[8], a[9]], a[10])),
    ("hipExtModuleLaunchKernel", |a| timed_kernel(a[5], [a[10], a[11]], a[12])),
    ("hipHccModuleLaunchKernel", |a| timed_kernel(a[5], [a[10], a[11]], 0)),
    ("hipLaunchCooperativeKernelMultiDevice hipExtLaunchMultiKernelMultiDevice", |a| on_devices(a, 6)),
    ("hipModuleLaunchCooperativeKernelMultiDevice", |a| on_devices(a, 5)),
    ("hipConfigureCall", |a| Configure(Handle(a[4]))),
    ("hipLaunchByPtr", |_| LaunchConfigured),
    ("hipStreamAddCallback hipLaunchHostFunc", |a| on(a[0], Work::Callback)),

    // Copies
    ("hipMemcpy hipMemcpyHtoD hipMemcpyDtoH hipMemcpyDtoD", |a| blocking(linear(a[0], a[1], a[2]))),
    ("hipMemcpyWithStream", |a| on(a[4], Work::Transfer(linear(a[0], a[1], a[2]), Blocking::Sync))),
    ("hipMemcpyAsync", |a| queued(a[4], linear(a[0], a[1], a[2]))),
    ("hipMemcpyHtoDAsync hipMemcpyDtoHAsync hipMemcpyDtoDAsync", |a| queued(a[3], linear(a[0], a[1], a[2]))),
    ("hipMemcpyPeer", |a| peer(linear(a[0], a[2], a[4]), a[1])),
    ("hipMemcpyPeerAsync", |a| queued(a[5], linear(a[0], a[2], a[4]))),
    ("hipMemcpyToSymbol", |a| blocking(to_object(a[1], a[2]))),
    ("hipMemcpyToSymbolAsync", |a| queued(a[5], to_object(a[1], a[2]))),
    ("hipMemcpyFromSymbol", |a| blocking(from_object(a[0], a[2]))),
    ("hipMemcpyFromSymbolAsync", |a| queued(a[5], from_object(a[0], a[2]))),
    ("hipMemcpy2D", |a| blocking(copy_2d(a))),
    ("hipMemcpy2DAsync", |a| queued(a[7], copy_2d(a))),
    ("hipMemcpy3D", |a| blocking(Transfer::copy_3d(Pointer(a[0]), false))),
    ("hipMemcpy3DAsync", |a| queued(a[21], Transfer::copy_3d(Pointer(a[0]), false))),
    ("hipMemcpy3DPeer", |a| peer(Transfer::copy_3d(Pointer(a[0]), true), Pointer(a[0]).word(17))),
    ("hipMemcpy3DPeerAsync", |a| queued(a[22], Transfer::copy_3d(Pointer(a[0]), true))),
    ("hipMemcpyParam2D hipDrvMemcpy2DUnaligned", |a| blocking(Transfer::driver_2d(a, Pointer(a[0])))),
    ("hipMemcpyParam2DAsync", |a| queued(a[17], Transfer::driver_2d(a, Pointer(a[0])))),
    ("hipDrvMemcpy3D", |a| blocking(Transfer::driver_3d(a, Pointer(a[0])))),
    ("hipDrvMemcpy3DAsync", |a| queued(a[if a.is_before_6 { 17 } else { 24 }], Transfer::driver_3d(a, Pointer(a[0])))),
    ("hipMemcpyBatchAsync", |a| on(a[16], Work::Copies(a[6], Some([a[0], a[2], a[4]].map(Pointer))))),
    ("hipMemcpy3DBatchAsync", |a| on(a[19], Work::Copies(a[0], None))),

    // Copies to and from arrays
    ("hipMemcpyToArray", |a| blocking(to_object(past_array(a, 3), past_array(a, 4)))),
    ("hipMemcpyHtoA", |a| blocking(to_object(past_array(a, 2), past_array(a, 3)))),
    ("hipMemcpyDtoA", |a| blocking(to_object(a[2], a[3]))),
    ("hipMemcpyHtoAAsync", |a| queued(a[4], to_object(a[2], a[3]))),
    ("hipMemcpyFromArray", |a| blocking(from_object(a[0], a[4]))),
    ("hipMemcpyAtoH", |a| blocking(from_object(a[0], past_array(a, 3)))),
    ("hipMemcpyAtoD", |a| blocking(from_object(a[0], a[3]))),
    ("hipMemcpyAtoHAsync", |a| queued(a[4], from_object(a[0], a[3]))),
    ("hipMemcpyAtoA", |a| blocking(Transfer::copy(Object, Object, a[4], 1))),
    ("hipMemcpy2DArrayToArray", |a| blocking(Transfer::copy(Object, Object, a[6], a[7]))),
    ("hipMemcpy2DToArray", |a| blocking(to_array_2d(a))),
    ("hipMemcpy2DToArrayAsync", |a| queued(past_array(a, 8), to_array_2d(a))),
    ("hipMemcpy2DFromArray", |a| blocking(Transfer::copy(End::pitched(a[0], a[1]), Object, a[5], a[6]))),
    ("hipMemcpy2DFromArrayAsync", |a| queued(a[8], Transfer::copy(End::pitched(a[0], a[1]), Object, a[5], a[6]))),

    // Fills
    ("hipMemset hipMemsetD8", |a| blocking(fill(a, 1))),
    ("hipMemsetAsync hipMemsetD8Async", |a| queued(a[3], fill(a, 1))),
    ("hipMemsetD16", |a| blocking(fill(a, 2))),
    ("hipMemsetD16Async", |a| queued(a[3], fill(a, 2))),
    ("hipMemsetD32", |a| blocking(fill(a, 4))),
    ("hipMemsetD32Async", |a| queued(a[3], fill(a, 4))),
    ("hipMemset2D hipMemsetD2D8", |a| blocking(fill_2d(a, 1))),
    ("hipMemset2DAsync hipMemsetD2D8Async", |a| queued(a[5], fill_2d(a, 1))),
    ("hipMemsetD2D16", |a| blocking(fill_2d(a, 2))),
    ("hipMemsetD2D16Async", |a| queued(a[5], fill_2d(a, 2))),
    ("hipMemsetD2D32", |a| blocking(fill_2d(a, 4))),
    ("hipMemsetD2D32Async", |a| queued(a[5], fill_2d(a, 4))),
    ("hipMemset3D", |a| blocking(Transfer::fill_3d(a))),
    ("hipMemset3DAsync", |a| queued(a[8], Transfer::fill_3d(a))),

    // Streams
    ("hipStreamCreate hipExtStreamCreateWithCUMask", |a| CreateStream { made: Pointer(a[0]), flags: 0 }),
    ("hipStreamCreateWithFlags hipStreamCreateWithPriority",
        |a| CreateStream { made: Pointer(a[0]), flags: a[2] as u32 }),
    ("hipStreamDestroy", |a| DestroyStream(Handle(a[0]))),
    ("hipStreamSynchronize hipStreamQuery", |a| WaitForStream(Handle(a[0]))),
    ("hipStreamWaitEvent", |a| StreamWait { stream: Handle(a[0]), event: a[1] }),
    ("hipStreamWriteValue32", |a| value(a[0], Value::Write(a[1], low(a[2])))),
    ("hipStreamWriteValue64", |a| value(a[0], Value::Write(a[1], a[2]))),
    ("hipStreamWaitValue32", |a| wait_for_value(a, low(a[2]), a[2] >> 32, low(a[3]))),
    ("hipStreamWaitValue64", |a| wait_for_value(a, a[2], a[3], a[4])),
    ("hipStreamBatchMemOp", |a| on(a[0], Work::Values(batched_values(Pointer(a[2]), a[1] as u32)))),
    ("hipStreamAttachMemAsync", |a| on(a[0], Work::Other)),
    ("hipMemPrefetchAsync", |a| on(a[3], Work::Other)),
    ("hipMemPrefetchAsync_v2", |a| on(a[4], Work::Other)),
    ("hipStreamGetFlags hipStreamGetPriority hipStreamGetDevice hipStreamGetId hipStreamGetAttribute \
      hipStreamSetAttribute hipStreamCopyAttributes hipExtStreamGetCUMask hipStreamIsCapturing \
      hipStreamGetCaptureInfo hipStreamGetCaptureInfo_v2 hipStreamUpdateCaptureDependencies",
        |a| AskStream(Handle(a[0]))),

    // Events
    ("hipEventCreate hipIpcOpenEventHandle", |a| CreateEvent { made: Pointer(a[0]), flags: 0 }),
    ("hipEventCreateWithFlags", |a| CreateEvent { made: Pointer(a[0]), flags: a[2] as u32 }),
    ("hipEventDestroy", |a| DestroyEvent(a[0])),
    ("hipEventRecord hipEventRecordWithFlags", |a| Record { event: a[0], stream: Handle(a[1]) }),
    ("hipEventSynchronize hipEventQuery", |a| WaitForEvents([a[0], 0])),
    ("hipEventElapsedTime", |a| WaitForEvents([a[3], a[2]])),

    // Devices and errors
    ("hipDeviceSynchronize hipCtxSynchronize", |_| WaitForDevice),
    ("hipDeviceReset", |_| ResetDevice),
    ("hipSetDevice hipSetValidDevices hipCtxCreate hipCtxDestroy hipCtxSetCurrent hipCtxPushCurrent \
      hipCtxPopCurrent",
        |_| SelectDevice),
    ("hipGetLastError hipPeekAtLastError hipExtGetLastError", |_| ReadError),

    // Memory
    ("hipMalloc hipExtMallocWithFlags hipMallocPitch hipMemAllocPitch hipMalloc3D",
        |a| Allocate(Pointer(a[0]), Memory::Device)),
    ("hipHostMalloc hipHostAlloc hipMallocHost hipMemAllocHost hipMallocManaged hipExtHostAlloc",
        |a| Allocate(Pointer(a[0]), Memory::Host(a[2]))),
    ("hipMallocArray hipMalloc3DArray hipMallocMipmappedArray hipArrayCreate hipArray3DCreate \
      hipMipmappedArrayCreate",
        |a| Allocate(Pointer(a[0]), Memory::Array)),
    ("hipFree hipHostFree hipFreeHost hipFreeArray hipFreeMipmappedArray hipArrayDestroy hipMipmappedArrayDestroy",
        |a| Free(a[0])),
    ("hipHostRegister", |a| Register { start: a[0], size: a[1] }),
    ("hipMemAdvise hipMemAdvise_v2", |a| Advise { start: a[0], size: a[1], advice: a[2] as u32 }),
    ("hipHostUnregister", |a| Unregister(a[0])),
    ("hipMallocAsync", |a| on(a[3], Work::Allocate { made: Pointer(a[0]), size: a[2] })),
    ("hipMallocFromPoolAsync", |a| on(a[4], Work::Allocate { made: Pointer(a[0]), size: a[2] })),
    ("hipFreeAsync", |a| on(a[1], Work::Free(a[0]))),
    ("hipMemCreate hipMemMap hipIpcOpenMemHandle hipMemPoolImportPointer hipMemImportFromShareableHandle", |_| Map),
    ("hipMemUnmap hipMemSetAccess hipIpcCloseMemHandle hipDeviceDisablePeerAccess", |_| Unmap),
    ("hipMemPoolCreate", |a| Make(Pointer(a[0]), stream::Object::Pool)),
    ("hipModuleLoad hipModuleLoadData hipModuleLoadDataEx hipModuleLoadFatBinary", |a| Make(Pointer(a[0]), stream::Object::Module)),
    ("hipMemPoolDestroy", |a| Destroy(a[0])),
    ("hipModuleUnload hipLibraryUnload", |a| Unload(a[0])),

    // Graphs
    ("hipStreamBeginCapture hipStreamBeginCaptureToGraph", |a| BeginCapture(Handle(a[0]))),
    ("hipStreamEndCapture", |a| EndCapture(Handle(a[0]), Pointer(a[1]))),
    ("hipGraphLaunch", |a| on(a[1], Work::Graph(a[0]))),
    ("hipGraphUpload", |a| on(a[1], Work::Other)),
    ("hipGraphClone", |a| Graph(GraphCall::Clone { made: Pointer(a[0]), original: a[2] })),
    ("hipGraphDestroy", |a| Graph(GraphCall::Destroy(a[0]))),
    ("hipGraphInstantiate hipGraphInstantiateWithFlags hipGraphInstantiateWithParams",
        |a| Graph(GraphCall::Instantiate { made: Pointer(a[0]), graph: a[2] })),
    ("hipGraphExecUpdate", |a| Graph(GraphCall::Update { executable: a[0], graph: a[1] })),
    ("hipGraphExecDestroy", |a| Graph(GraphCall::DestroyExecutable(a[0]))),
    ("hipGraphNodeSetEnabled",
        |a| Graph(GraphCall::Enable { executable: a[0], node: a[1], is_enabled: low(a[2]) != 0 })),
    ("hipGraphAddMemcpyNode", |a| add(a, Node::Transfer(Transfer::copy_3d(Pointer(a[6]), false)))),
    ("hipGraphMemcpyNodeSetParams", |a| set(a, Node::Transfer(Transfer::copy_3d(Pointer(a[1]), false)))),
    ("hipGraphExecMemcpyNodeSetParams", |a| update(a, Node::Transfer(Transfer::copy_3d(Pointer(a[2]), false)))),
    ("hipDrvGraphAddMemcpyNode", |a| add(a, Node::Transfer(Transfer::driver_3d(a, Pointer(a[6]))))),
    ("hipDrvGraphMemcpyNodeSetParams", |a| set(a, Node::Transfer(Transfer::driver_3d(a, Pointer(a[1]))))),
    ("hipDrvGraphExecMemcpyNodeSetParams", |a| update(a, Node::Transfer(Transfer::driver_3d(a, Pointer(a[2]))))),
    ("hipGraphAddMemcpyNode1D", |a| add(a, Node::Transfer(linear(a[6], a[7], a[8])))),
    ("hipGraphMemcpyNodeSetParams1D", |a| set(a, Node::Transfer(linear(a[1], a[2], a[3])))),
    ("hipGraphExecMemcpyNodeSetParams1D", |a| update(a, Node::Transfer(linear(a[2], a[3], a[4])))),
    ("hipGraphAddMemcpyNodeToSymbol", |a| add(a, Node::Transfer(to_object(a[7], a[8])))),
    ("hipGraphMemcpyNodeSetParamsToSymbol", |a| set(a, Node::Transfer(to_object(a[2], a[3])))),
    ("hipGraphExecMemcpyNodeSetParamsToSymbol", |a| update(a, Node::Transfer(to_object(a[3], a[4])))),
    ("hipGraphAddMemcpyNodeFromSymbol", |a| add(a, Node::Transfer(from_object(a[6], a[8])))),
    ("hipGraphMemcpyNodeSetParamsFromSymbol", |a| set(a, Node::Transfer(from_object(a[1], a[3])))),
    ("hipGraphExecMemcpyNodeSetParamsFromSymbol", |a| update(a, Node::Transfer(from_object(a[2], a[4])))),
    ("hipGraphAddMemsetNode hipDrvGraphAddMemsetNode", |a| add(a, Node::Transfer(Transfer::fill_of(Pointer(a[6]))))),
    ("hipGraphMemsetNodeSetParams", |a| set(a, Node::Transfer(Transfer::fill_of(Pointer(a[1]))))),
    ("hipGraphExecMemsetNodeSetParams hipDrvGraphExecMemsetNodeSetParams",
        |a| update(a, Node::Transfer(Transfer::fill_of(Pointer(a[2]))))),
    ("hipGraphAddNode", |a| add(a, a.node(Pointer(a[6])))),
    ("hipGraphNodeSetParams", |a| set(a, a.node(Pointer(a[1])))),
    ("hipGraphExecNodeSetParams", |a| update(a, a.node(Pointer(a[2])))),
    ("hipGraphAddChildGraphNode", |a| add(a, Node::Child(a[6]))),
    ("hipGraphExecChildGraphNodeSetParams", |a| update(a, Node::Child(a[2]))),
    ("hipGraphExecKernelNodeSetParams", |a| update(a, Node::Kernel(Pointer(a[2])))),
    ("hipGraphExecEventRecordNodeSetEvent", |a| update(a, Node::Record(a[2]))),
    ("hipGraphExecEventWaitNodeSetEvent", |a| update(a, Node::Wait(a[2]))),
];

/// An argument of 32 bits. The rest of its word is padding, or another argument.
fn low(word: u64) -> u64 {
    word & u64::from(u32::MAX)
}

fn on(stream: u64, work: Work) -> Meaning {
    Enqueue(Some(Handle(stream)), work)
}

fn kernel(stream: u64) -> Meaning {
    timed_kernel(stream, [0; 2], 0)
}

fn timed_kernel(stream: u64, events: [u64; 2], flags: u64) -> Meaning {
    on(stream, Work::Kernel { events, is_any_order: flags & 1 != 0 })
}

/// A list of launches of seven words each, with their streams at the word `stream`.
fn on_devices(a: Arguments<'_>, stream: usize) -> Meaning {
    // HIP refuses more launches than devices without reading them.
    let count = Some(low(a[8]) as usize).filter(|&it| it <= 64).unwrap_or(0);
    LaunchOnDevices(
        (0..count).map(|index| Handle(Pointer(a[0]).word(7 * index + stream))).collect(),
    )
}

fn blocking(transfer: Transfer) -> Meaning {
    Enqueue(None, Work::Transfer(transfer, Blocking::Sync))
}

fn queued(stream: u64, transfer: Transfer) -> Meaning {
    on(stream, Work::Transfer(transfer, Blocking::Async))
}

fn peer(transfer: Transfer, device: u64) -> Meaning {
    Enqueue(None, Work::Transfer(transfer, Blocking::Peer(device as u32)))
}

fn linear(to: u64, from: u64, size: u64) -> Transfer {
    Transfer::copy(End::linear(to), End::linear(from), size, 1)
}

fn to_object(from: u64, size: u64) -> Transfer {
    Transfer::copy(Object, End::linear(from), size, 1)
}

fn from_object(to: u64, size: u64) -> Transfer {
    Transfer::copy(End::linear(to), Object, size, 1)
}

fn copy_2d(a: Arguments<'_>) -> Transfer {
    Transfer::copy(End::pitched(a[0], a[1]), End::pitched(a[2], a[3]), a[4], a[5])
}

/// A word that follows a `hipArray*`. Before HIP 6 that type was known, so the record has room for one.
fn past_array(a: Arguments<'_>, word: usize) -> u64 {
    a[if a.is_before_6 { word + 8 } else { word }]
}

fn to_array_2d(a: Arguments<'_>) -> Transfer {
    let [from, pitch, width, rows] = [3, 4, 5, 6].map(|word| past_array(a, word));
    Transfer::copy(Object, End::pitched(from, pitch), width, rows)
}

fn fill(a: Arguments<'_>, unit: u64) -> Transfer {
    Transfer::fill(End::linear(a[0]), a[2].wrapping_mul(unit), 1)
}

fn fill_2d(a: Arguments<'_>, unit: u64) -> Transfer {
    Transfer::fill(End::pitched(a[0], a[1]), a[3].wrapping_mul(unit), a[4])
}

fn value(stream: u64, value: Value) -> Meaning {
    on(stream, Work::Values(vec![value]))
}

fn wait_for_value(a: Arguments<'_>, operand: u64, flags: u64, mask: u64) -> Meaning {
    value(a[0], Value::Wait(a[1], Comparison { flags: flags as u32, operand, mask }))
}

fn add(a: Arguments<'_>, node: Node) -> Meaning {
    Graph(GraphCall::AddNode(Pointer(a[0]), node))
}

fn set(a: Arguments<'_>, node: Node) -> Meaning {
    Graph(GraphCall::SetNode(a[0], node))
}

fn update(a: Arguments<'_>, to: Node) -> Meaning {
    Graph(GraphCall::SetExecutableNode { executable: a[0], node: a[1], to })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_function_has_one_meaning_and_a_name_must_match_whole() {
        let lists = TABLE.iter().map(|it| it.0).chain([include_str!("meaningless.txt")]);
        let mut names = Vec::from_iter(lists.flat_map(str::split_whitespace));
        names.sort_unstable();
        assert_eq!(names.windows(2).find(|it| it[0] == it[1]), None);
        assert!(
            row("hipMemcpy").is_some()
                && row("hipMemcp").is_none()
                && row("hipMemcpyNew").is_none()
        );
    }
}
