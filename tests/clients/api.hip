// HIP's runtime API, group by group. graphs.hip, arrays.hip and modules.hip have the rest.
#include <hip/hip_runtime.h>
#include <hip/hip_ext.h>

#include <atomic>
#include <thread>

#include "work.h"

// Devices and contexts

FEATURE(versions) {
  OK(hipInit(0));
  CHECK(GET(int, hipRuntimeGetVersion) / 100000 == HIP_RELEASE && GET(int, hipDriverGetVersion) > 0);
}

FEATURE(device_identity) {
  for (int index = 0; index < GET(int, hipGetDeviceCount); index++) {
    hipDevice_t device = GET(hipDevice_t, hipDeviceGet, index);
    hipDeviceProp_t all = properties(index);
    char name[256], bus[32];
    int major, minor;
    OK(hipDeviceGetName(name, sizeof name, device));
    OK(hipDeviceGetPCIBusId(bus, sizeof bus, device));
    OK(hipDeviceComputeCapability(&major, &minor, device));
    CHECK(!strcmp(name, all.name) && major == all.major && minor == all.minor && GET(int, hipDeviceGetByPCIBusId, bus) == index);
    CHECK(GET(size_t, hipDeviceTotalMem, device) == all.totalGlobalMem);
    hipUUID own = GET(hipUUID, hipDeviceGetUuid, device), first = GET(hipUUID, hipDeviceGetUuid, 0);
    CHECK(!memcmp(&own, &first, sizeof own) == (index == 0));
  }
  hipDeviceProp_t wanted = {};
  wanted.major = 9;
  CHECK(GET(int, hipChooseDevice, &wanted) == 0);
}

FEATURE(device_attributes) {
  hipDeviceProp_t all = properties();
  CHECK(attribute(hipDeviceAttributeMaxThreadsPerBlock) == 1024 && attribute(hipDeviceAttributeWarpSize) == all.warpSize);
  CHECK(attribute(hipDeviceAttributeMultiprocessorCount) > 0 && attribute(hipDeviceAttributeMaxSharedMemoryPerBlock) >= 65536);
  CHECK(all.clockRate > 0 && all.memoryClockRate > 0 && all.memoryBusWidth > 0 && all.l2CacheSize > 0 && all.regsPerBlock > 0);
  CHECK(all.maxThreadsPerMultiProcessor >= 1024 && all.maxGridSize[0] > 65535 && all.canMapHostMemory && all.concurrentKernels);
#if HIP_RELEASE >= 600
  CHECK(attribute(hipDeviceAttributeWallClockRate) > 0 && attribute(hipDeviceAttributeMemoryPoolsSupported));
  CHECK(attribute(hipDeviceAttributeVirtualMemoryManagementSupported) && attribute(hipDeviceAttributeHostRegisterSupported));
#endif
}

FEATURE(device_settings) {
  OK(hipSetDeviceFlags(hipDeviceScheduleBlockingSync));
  CHECK(GET(unsigned, hipGetDeviceFlags) == hipDeviceScheduleBlockingSync);
  use(Ramp().data);
  for (unsigned flags : {hipDeviceScheduleYield, hipDeviceScheduleSpin, hipDeviceScheduleAuto}) OK(hipSetDeviceFlags(flags)), use(Ramp().data);
  CHECK(GET(hipFuncCache_t, hipDeviceGetCacheConfig) == hipFuncCachePreferNone);
  CHECK(GET(hipSharedMemConfig, hipDeviceGetSharedMemConfig) == hipSharedMemBankSizeFourByte);
  CHECK(GET(size_t, hipDeviceGetLimit, hipLimitMallocHeapSize) > 0);
}

#if HIP_RELEASE >= 600
FEATURE(device_limits) {
  OK(hipDeviceSetLimit(hipLimitStackSize, 4096));
  OK(hipDeviceSetLimit(hipLimitMallocHeapSize, 16 << 20));
  CHECK(GET(size_t, hipDeviceGetLimit, hipLimitStackSize) == 4096 && GET(size_t, hipDeviceGetLimit, hipLimitMallocHeapSize) == 16 << 20);
  OK(hipDeviceSetCacheConfig(hipFuncCachePreferShared));
  OK(hipDeviceSetSharedMemConfig(hipSharedMemBankSizeFourByte));
#if HIP_RELEASE >= 700
  int first = 0;
  OK(hipSetValidDevices(&first, 1));
#endif
}

FEATURE(entry_points) {
  hipDriverProcAddressQueryResult status;
  void *function;
  OK(hipGetProcAddress("hipGetDeviceCount", &function, HIP_RELEASE, 0, &status));
  CHECK(GET(int, ((hipError_t(*)(int *))function)) == GET(int, hipGetDeviceCount));
#if HIP_RELEASE >= 700
  hipDriverEntryPointQueryResult found;
  void *same;
  OK(hipGetDriverEntryPoint("hipGetDeviceCount", &same, 0, &found));
  CHECK(same == function);
#endif
}
#else
ABSENT("HIP 6 has them", device_limits, entry_points)
#endif

#if HIP_RELEASE >= 700
FEATURE(scratch_limits) {
  leave_out_if(!gpu_is("gfx94") && !gpu_is("gfx95"), "only CDNA 3 and 4 have a limit to set");
  size_t most = GET(size_t, hipDeviceGetLimit, hipExtLimitScratchMax);
  CHECK(GET(size_t, hipDeviceGetLimit, hipExtLimitScratchMin) < most);
  OK(hipDeviceSetLimit(hipExtLimitScratchCurrent, most / 2));
  CHECK(GET(size_t, hipDeviceGetLimit, hipExtLimitScratchCurrent) == most / 2);
}
#else
ABSENT("HIP 7 has them", scratch_limits)
#endif

FEATURE(contexts) {
  hipCtx_t context = GET(hipCtx_t, hipCtxCreate, 0, 0);
  CHECK(GET(hipCtx_t, hipCtxGetCurrent) == context && GET(hipDevice_t, hipCtxGetDevice) == 0);
  CHECK(GET(hipCtx_t, hipCtxPopCurrent) == context);
  OK(hipCtxPushCurrent(context));
  OK(hipCtxSetCurrent(context));
  use(Ramp().data);
  OK(hipCtxEnablePeerAccess(context, 0));
  OK(hipCtxDisablePeerAccess(context));
  OK(hipCtxDestroy(context));
  CHECK(GET(hipCtx_t, hipDevicePrimaryCtxRetain, 0));
  unsigned flags;
  int is_active;
  OK(hipDevicePrimaryCtxGetState(0, &flags, &is_active));
  FAILS(hipDevicePrimaryCtxSetFlags(0, 0), hipErrorContextAlreadyInUse);
  OK(hipDevicePrimaryCtxRelease(0));
  OK(hipDevicePrimaryCtxReset(0));
  OK(hipSetDevice(0));
  CHECK(GET(int, hipGetDevice) == 0);
}

FEATURE(calls_that_hip_does_not_support) {
  unsigned flags;
  hipFuncCache_t cache;
  FAILS(hipCtxSynchronize(), hipErrorNotSupported);
  FAILS(hipCtxGetFlags(&flags), hipErrorNotSupported);
  FAILS(hipCtxGetCacheConfig(&cache), hipErrorNotSupported);
  FAILS(hipCtxSetCacheConfig(hipFuncCachePreferNone), hipErrorNotSupported);
  FAILS(hipCtxSetSharedMemConfig(hipSharedMemBankSizeDefault), hipErrorNotSupported);
  FAILS(hipCtxGetApiVersion(nullptr, nullptr), hipErrorNotSupported);
  FAILS(hipProfilerStart(), hipErrorNotSupported);
  FAILS(hipProfilerStop(), hipErrorNotSupported);
  hipSharedMemConfig banks = hipSharedMemBankSizeFourByte;
  hipError_t status = hipCtxGetSharedMemConfig(&banks);
  CHECK((status == hipSuccess || hipGetLastError() == hipErrorNotSupported) && banks == hipSharedMemBankSizeFourByte);
}

FEATURE(errors) {
  void *memory;
  CHECK(hipMalloc(&memory, size_t(1) << 50) == hipErrorOutOfMemory && hipPeekAtLastError() == hipErrorOutOfMemory);
  CHECK(hipGetLastError() == hipErrorOutOfMemory && hipGetLastError() == hipSuccess);
  FAILS(hipSetDevice(99), hipErrorInvalidDevice);
  add<<<1, 2048>>>(nullptr, 0);
  CHECK(hipGetLastError() != hipSuccess);
  CHECK(!strcmp(hipGetErrorName(hipErrorNotReady), "hipErrorNotReady") && *hipGetErrorString(hipErrorNotReady));
#if HIP_RELEASE >= 600
  const char *name, *text;
  OK(hipDrvGetErrorName(hipErrorNotReady, &name));
  OK(hipDrvGetErrorString(hipErrorNotReady, &text));
  CHECK(!strcmp(name, "hipErrorNotReady") && *text);
  FAILS(hipSetDevice(99), hipErrorInvalidDevice);
  OK(hipSetDevice(0));
  CHECK(hipExtGetLastError() == hipSuccess);
#endif
  use(Ramp().data);
}

// Streams and events

FEATURE(kinds_of_stream) {
  int least, greatest, priority;
  unsigned flags;
  uint32_t mask = 3, got[16] = {};
  OK(hipDeviceGetStreamPriorityRange(&least, &greatest));
  hipStream_t apart = GET(hipStream_t, hipStreamCreateWithFlags, hipStreamNonBlocking);
  hipStream_t urgent = GET(hipStream_t, hipStreamCreateWithPriority, 0, greatest);
  hipStream_t idle = GET(hipStream_t, hipStreamCreateWithPriority, 0, least);
  hipStream_t masked = GET(hipStream_t, hipExtStreamCreateWithCUMask, 1, &mask);
  OK(hipStreamGetFlags(apart, &flags));
  OK(hipStreamGetPriority(urgent, &priority));
  OK(hipExtStreamGetCUMask(masked, 16, got));
  CHECK(flags == hipStreamNonBlocking && priority == greatest && got[0] == mask && hipGetStreamDeviceId(apart) == 0);
  for (hipStream_t stream : {apart, urgent, idle, masked}) {
    use(DeviceArray<int>(N).data, stream);
    OK(hipStreamQuery(stream));
    OK(hipStreamDestroy(stream));
  }
}

FEATURE(per_thread_streams) {
  auto work = [] { use(DeviceArray<int>(N).data, hipStreamPerThread); };
  std::thread other(work);
  work();
  other.join();
}

#if HIP_RELEASE >= 700
FEATURE(stream_attributes) {
  Stream first, second;
  hipStreamAttrValue value = {}, got = {};
  value.syncPolicy = hipSyncPolicyBlockingSync;
  OK(hipStreamSetAttribute(first, hipStreamAttributeSynchronizationPolicy, &value));
  OK(hipStreamCopyAttributes(second, first));
  OK(hipStreamGetAttribute(second, hipStreamAttributeSynchronizationPolicy, &got));
  unsigned long long ids[2];
  hipDevice_t device = 9;
  OK(hipStreamGetId(first, ids));
  OK(hipStreamGetId(second, ids + 1));
  OK(hipStreamGetDevice(first, &device));
  CHECK(got.syncPolicy == value.syncPolicy && ids[0] != ids[1] && device == 0);
  use(Ramp().data, second);
  Event event;
  OK(hipEventRecordWithFlags(event, second, hipEventRecordDefault));
  OK(hipEventSynchronize(event));
}

FEATURE(batched_stream_operations) {
  leave_out_if(HIP_RELEASE <= 702, "up to 7.2, HIP refuses every batch");
  Stream stream;
  DeviceArray<int> flag(std::vector<int>(2));
  hipStreamBatchMemOpParams steps[2] = {};
  steps[0].writeValue.operation = hipStreamMemOpWriteValue32, steps[0].writeValue.address = flag.data, steps[0].writeValue.value = 7;
  steps[1].waitValue.operation = hipStreamMemOpWaitValue32, steps[1].waitValue.address = flag.data, steps[1].waitValue.value = 7;
  steps[1].waitValue.flags = hipStreamWaitValueEq;
  OK(hipStreamBatchMemOp(stream, 2, steps, 0));
  stream.wait();
  CHECK(flag.read()[0] == 7);
}
#else
ABSENT("HIP 7 has them", stream_attributes, batched_stream_operations)
#endif

FEATURE(stream_callbacks) {
  Stream stream;
  Pinned host;
  add<<<1, N, 0, stream>>>(host.data, 1);
  OK(hipStreamAddCallback(stream, [](hipStream_t, hipError_t, void *values) { ++*(int *)values; }, host.data, 0));
  add<<<1, N, 0, stream>>>(host.data, 1);
  stream.wait();
  CHECK(host.data[0] == 3);
}

#if HIP_RELEASE >= 600
FEATURE(host_functions) {
  Stream stream;
  Pinned host;
  add<<<1, N, 0, stream>>>(host.data, 1);
  OK(hipLaunchHostFunc(stream, [](void *values) { ++*(int *)values; }, host.data));
  add<<<1, N, 0, stream>>>(host.data, 1);
  stream.wait();
  CHECK(host.data[0] == 3);
}
#else
ABSENT("HIP 5.2 declares hipLaunchHostFunc, and does not define it", host_functions)
#endif

template <class Write, class Wait> void order_by_value(Write write, Wait wait) {
  leave_out_if(!attribute(hipDeviceAttributeCanUseStreamWaitValue), "this GPU cannot wait for a value");
  Stream first, second;
  Ramp values;
  void *flag = GET(void *, hipExtMallocWithFlags, 8, hipMallocSignalMemory);
  *(uint64_t *)flag = 0;
  add<<<1, N, 0, first>>>(values.data, 1);
  OK(write(first, flag, 5, 0));
  OK(wait(second, flag, 5, hipStreamWaitValueEq, ~0u));
  add<<<1, N, 0, second>>>(values.data, 1);
  OK(hipDeviceSynchronize());
  CHECK(values.starts_at(2));
  OK(hipFree(flag));
}

FEATURE(streams_ordered_by_values) {
  order_by_value(hipStreamWriteValue32, hipStreamWaitValue32);
  order_by_value(hipStreamWriteValue64, hipStreamWaitValue64);
}

FEATURE(events) {
  Stream first, second;
  Ramp values;
  Event start, stop;
  int total = 0;
  OK(hipEventRecord(start, first));
  for (unsigned flags : {0u + hipEventDefault, 0u + hipEventBlockingSync, 0u + hipEventDisableTiming, 0u + hipEventReleaseToSystem}) {
    hipEvent_t event = GET(hipEvent_t, hipEventCreateWithFlags, flags);
    add<<<1, N, 0, first>>>(values.data, 1);
    OK(hipEventRecord(event, first));
    OK(hipStreamWaitEvent(second, event, 0));
    add<<<1, N, 0, second>>>(values.data, 1);
    OK(hipEventRecord(stop, second));
    OK(hipEventSynchronize(stop));
    OK(hipEventQuery(event));
    OK(hipEventDestroy(event));
    total += 2;
  }
  CHECK(values.starts_at(total) && GET(float, hipEventElapsedTime, start, stop) > 0);
}

// Memory

FEATURE(kinds_of_device_memory) {
  size_t free_before, free_after, total;
  OK(hipMemGetInfo(&free_before, &total));
  void *large = GET(void *, hipMalloc, 64 << 20);
  OK(hipMemGetInfo(&free_after, &total));
  CHECK(free_after + (64 << 20) <= free_before && free_before <= total && !GET(void *, hipMalloc, 0));
  OK(hipFree(large));
  std::vector<unsigned> kinds = {hipDeviceMallocDefault, hipDeviceMallocFinegrained};
#if HIP_RELEASE >= 600
  kinds.insert(kinds.end(), {hipDeviceMallocUncached, hipDeviceMallocContiguous});
#endif
  for (unsigned flags : kinds) {
    void *memory = GET(void *, hipExtMallocWithFlags, BYTES, flags);
    use(memory);
    OK(hipFree(memory));
  }
}

FEATURE(device_memory_through_a_large_bar) {
  leave_out_if(!properties().isLargeBar, "this GPU has a small BAR");
  DeviceArray<int> values(N);
  volatile int *seen = values.data;
  for (int i = 0; i < N; i++) seen[i] = i;
  CHECK(seen[N - 1] == N - 1);
  add<<<1, N>>>(values.data, 1);
  OK(hipDeviceSynchronize());
  CHECK(seen[5] == 6 && values.read() == ramp<int>(N, 1));
}

FEATURE(kinds_of_pinned_memory) {
  for (unsigned flags : std::vector<unsigned>{hipHostMallocDefault, hipHostMallocPortable, hipHostMallocMapped, hipHostMallocWriteCombined,
                                              hipHostMallocNumaUser, hipHostMallocCoherent, hipHostMallocNonCoherent}) {
    void *memory = GET(void *, hipHostMalloc, BYTES, flags);
    use(GET(void *, hipHostGetDevicePointer, memory, 0));
    // HIP 5.2 keeps only 16 bits of the flags.
    CHECK(((int *)memory)[9] == 10 && uint16_t(GET(unsigned, hipHostGetFlags, memory) & flags) == uint16_t(flags));
    OK(hipHostFree(memory));
  }
  for (void *memory : {GET(void *, hipMallocHost, BYTES), GET(void *, hipMemAllocHost, BYTES), GET(void *, hipHostAlloc, BYTES, 0)}) {
    use(memory);
    OK(hipFreeHost(memory));
  }
}

FEATURE(registered_memory) {
  for (unsigned flags : {hipHostRegisterDefault, hipHostRegisterPortable, hipHostRegisterMapped, hipExtHostRegisterCoarseGrained}) {
    std::vector<int> values = ramp<int>(N);
    OK(hipHostRegister(values.data(), BYTES, flags));
    add<<<1, N>>>((int *)GET(void *, hipHostGetDevicePointer, values.data(), 0), 1);
    OK(hipDeviceSynchronize());
    CHECK(values == ramp<int>(N, 1));
    OK(hipHostUnregister(values.data()));
  }
}

FEATURE(pointer_attributes) {
  Ramp device;
  Pinned host;
  void *base;
  size_t size;
  OK(hipMemGetAddressRange(&base, &size, device.data + 5));
  CHECK(base == device.data && size == BYTES);
  OK(hipMemPtrGetInfo(device.data, &size));
  CHECK(size == BYTES && GET(hipPointerAttribute_t, hipPointerGetAttributes, device.data).devicePointer == device.data);
  CHECK(GET(hipPointerAttribute_t, hipPointerGetAttributes, host.data + 1).hostPointer == host.data + 1);
  CHECK(GET(unsigned, hipPointerGetAttribute, HIP_POINTER_ATTRIBUTE_MEMORY_TYPE, host.data) == hipMemoryTypeHost);
  hipPointer_attribute which = HIP_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned type = 99;
  void *answer = &type;
  OK(hipDrvPointerGetAttributes(1, &which, &answer, device.data));
  CHECK(type == hipMemoryTypeDevice);
#if HIP_RELEASE >= 600
  int yes = 1;
  OK(hipPointerSetAttribute(&yes, HIP_POINTER_ATTRIBUTE_SYNC_MEMOPS, device.data));
  use(device.data);
#endif
}

FEATURE(linear_copies) {
  Stream stream;
  Ramp a, b;
  Pinned from(5), to;
  OK(hipMemcpyHtoD(a.data, from.data, BYTES));
  OK(hipMemcpyDtoD(b.data, a.data, BYTES));
  OK(hipMemcpyDtoH(to.data, b.data, BYTES));
  CHECK(to.starts_at(5));
  Pinned next(7);
  OK(hipMemcpyHtoDAsync(a.data, next.data, BYTES, stream));
  OK(hipMemcpyDtoDAsync(b.data, a.data, BYTES, stream));
  OK(hipMemcpyDtoHAsync(to.data, b.data, BYTES, stream));
  stream.wait();
  CHECK(to.starts_at(7));
  OK(hipMemcpyWithStream(to.data, from.data, BYTES, hipMemcpyHostToHost, stream));
  CHECK(to.starts_at(5));
}

FEATURE(pageable_copies_of_every_size) {
  for (size_t size : {1, 3, 4097, 70001, (5 << 20) + 1}) {
    std::vector<char> from = ramp<char>(size + 1), to(size);
    DeviceArray<char> device(size + 3);
    OK(hipMemcpy(device.data + 3, from.data() + 1, size, hipMemcpyHostToDevice));
    OK(hipMemcpyAsync(to.data(), device.data + 3, size, hipMemcpyDeviceToHost));
    OK(hipStreamSynchronize(0));
    CHECK(!memcmp(to.data(), from.data() + 1, size));
  }
}

__device__ int symbol[N];

FEATURE(symbols) {
  Stream stream;
  Pinned from(3), to;
  CHECK(GET(size_t, hipGetSymbolSize, HIP_SYMBOL(symbol)) == BYTES);
  OK(hipMemcpyToSymbolAsync(HIP_SYMBOL(symbol), from.data, BYTES, 0, hipMemcpyHostToDevice, stream));
  add<<<1, N, 0, stream>>>((int *)GET(void *, hipGetSymbolAddress, HIP_SYMBOL(symbol)), 1);
  OK(hipMemcpyFromSymbolAsync(to.data, HIP_SYMBOL(symbol), BYTES, 0, hipMemcpyDeviceToHost, stream));
  stream.wait();
  CHECK(to.starts_at(4));
}

FEATURE(linear_memsets) {
  Stream stream;
  DeviceArray<unsigned> words(8);
  unsigned *at = words.data;
  OK(hipMemset(at, 1, 32));
  OK(hipMemsetD8(at + 1, 2, 4));
  OK(hipMemsetD16(at + 2, 3, 2));
  OK(hipMemsetD32(at + 3, 4, 1));
  OK(hipMemsetAsync(at + 4, 5, 3, stream));
  OK(hipMemsetD8Async(at + 5, 6, 4, stream));
  OK(hipMemsetD16Async(at + 6, 7, 1, stream));
  OK(hipMemsetD32Async(at + 7, 8, 1, stream));
  CHECK(words.read() == std::vector<unsigned>({0x01010101, 0x02020202, 0x30003, 4, 0x01050505, 0x06060606, 0x01010007, 8}));
}

FEATURE(short_unaligned_memsets) {
  leave_out_if(HIP_RELEASE < 600, "HIP 5.2 writes far beyond a fill that ends before the next aligned address");
  DeviceArray<char> bytes(std::vector<char>(8));
  OK(hipMemsetD8(bytes.data + 5, 1, 2));
  CHECK(bytes.read() == std::vector<char>({0, 0, 0, 0, 0, 1, 1, 0}));
}

FEATURE(pitched_planes) {
  Stream stream;
  void *a, *b;
  size_t pitch, other;
  Pinned from(1), to;
  OK(hipMallocPitch(&a, &pitch, 64, 16));
  OK(hipMemAllocPitch(&b, &other, 64, 16, 4));
  OK(hipMemcpy2D(a, pitch, from.data, 64, 64, 16, hipMemcpyHostToDevice));
  hip_Memcpy2D copy = {};
  copy.srcMemoryType = copy.dstMemoryType = hipMemoryTypeDevice, copy.WidthInBytes = 64, copy.Height = 16;
  copy.srcDevice = a, copy.srcPitch = pitch, copy.dstDevice = b, copy.dstPitch = other;
  auto download = [&] {
    OK(hipMemcpy2DAsync(to.data, 64, b, other, 64, 16, hipMemcpyDeviceToHost, stream));
    stream.wait();
  };
  OK(hipMemcpyParam2D(&copy));
  download(), CHECK(to.starts_at(1));
  OK(hipMemset2D(a, pitch, 0, 8, 2));
  OK(hipDrvMemcpy2DUnaligned(&copy));
  download(), CHECK(to.data[17] == 0 && to.data[18] == 19);
  OK(hipMemset2DAsync(a, pitch, 0xff, 4, 16, stream));
  OK(hipMemcpyParam2DAsync(&copy, stream));
  download(), CHECK(to.data[240] == -1 && to.data[241] == 242);
  OK(hipFree(a));
  OK(hipFree(b));
}

FEATURE(pitched_boxes) {
  Stream stream;
  Pinned from(1), to;
  hipMemcpy3DParms up = linear_copy(nullptr, from.data, hipMemcpyHostToDevice), down = linear_copy(to.data, nullptr, hipMemcpyDeviceToHost);
  hipPitchedPtr box = up.dstPtr = down.srcPtr = GET(hipPitchedPtr, hipMalloc3D, up.extent);
  OK(hipMemcpy3D(&up));
  OK(hipMemcpy3D(&down));
  CHECK(to.starts_at(1));
  OK(hipMemset3D(box, 0, up.extent));
  OK(hipMemset3DAsync(box, 0xff, {4, 4, 2}, stream));
  OK(hipMemcpy3DAsync(&down, stream));
  stream.wait();
  CHECK(to.data[112] == -1 && to.data[113] == 0 && to.data[128] == 0);
  OK(hipFree(box.ptr));
  Ramp a, b, c;
  add<<<1, N>>>(a.data, 1);
  HIP_MEMCPY3D first = driver_copy(b.data, a.data), second = driver_copy(c.data, b.data);
  OK(hipDrvMemcpy3D(&first));
  OK(hipDrvMemcpy3DAsync(&second, stream));
  CHECK(c.starts_at(1));
}

#if HIP_RELEASE >= 700
FEATURE(typed_plane_memsets) {
  Stream stream;
  DeviceArray<unsigned> words(std::vector<unsigned>(16));
  unsigned *at = words.data;
  OK(hipMemsetD2D8(at, 32, 1, 4, 2));
  OK(hipMemsetD2D16(at + 1, 32, 2, 4, 2));
  OK(hipMemsetD2D32(at + 3, 32, 3, 4, 2));
  OK(hipMemsetD2D8Async(at + 4, 32, 4, 4, 2, stream));
  OK(hipMemsetD2D16Async(at + 5, 32, 5, 4, 2, stream));
  OK(hipMemsetD2D32Async(at + 7, 32, 6, 4, 1, stream));
  std::vector<unsigned> got = words.read();
  CHECK(got[8] == 0x01010101 && got[9] == 0x20002 && got[11] == 3 && got[12] == 0x04040404 && got[13] == 0x50005 && got[7] == 6);
}

FEATURE(batched_copies) {
  Stream stream;
  Ramp a, b, c;
  Pinned one(1), two(2);
  void *to[] = {a.data, b.data}, *from[] = {one.data, two.data};
  size_t sizes[] = {BYTES, BYTES}, failed;
  OK(hipMemcpyBatchAsync(to, from, sizes, 2, nullptr, nullptr, 0, &failed, stream));
  hipMemcpy3DBatchOp copy = {};
  copy.src.type = copy.dst.type = hipMemcpyOperandTypePointer, copy.srcAccessOrder = hipMemcpySrcAccessOrderStream;
  copy.src.op.ptr.ptr = b.data, copy.dst.op.ptr.ptr = c.data, copy.extent = {BYTES, 1, 1};
  OK(hipMemcpy3DBatchAsync(1, &copy, &failed, 0, stream));
  CHECK(a.starts_at(1) && c.starts_at(2));
}
#else
ABSENT("HIP 7 has them", typed_plane_memsets, batched_copies)
#endif

FEATURE(managed_memory) {
  Stream stream;
  int *values = (int *)GET(void *, hipMallocManaged, BYTES, hipMemAttachGlobal);
  memset(values, 0, BYTES);
  for (hipMemoryAdvise advice : {hipMemAdviseSetReadMostly, hipMemAdviseUnsetReadMostly, hipMemAdviseSetPreferredLocation,
                                 hipMemAdviseUnsetPreferredLocation, hipMemAdviseSetAccessedBy, hipMemAdviseSetCoarseGrain})
    OK(hipMemAdvise(values, BYTES, advice, 0));
  OK(hipStreamAttachMemAsync(stream, values, BYTES, hipMemAttachSingle));
  OK(hipMemPrefetchAsync(values, BYTES, 0, stream));
  add<<<1, N, 0, stream>>>(values, 1);
  OK(hipMemPrefetchAsync(values, BYTES, hipCpuDeviceId, stream));
#if HIP_RELEASE >= 700
  OK(hipMemAdvise_v2(values, BYTES, hipMemAdviseSetAccessedBy, {hipMemLocationTypeDevice, 0}));
  OK(hipMemPrefetchAsync_v2(values, BYTES, {hipMemLocationTypeDevice, 0}, 0, stream));
#endif
  stream.wait();
  CHECK(values[N - 1] == 1 && GET(hipPointerAttribute_t, hipPointerGetAttributes, values).isManaged);
  OK(hipFree(values));
}

FEATURE(managed_memory_attributes) {
  leave_out_if(HIP_RELEASE < 700 && !attribute(hipDeviceAttributeManagedMemory), "doorbell gives HIP 5 and 6 these only with unified memory");
  CHECK(attribute(hipDeviceAttributeManagedMemory));
  void *values = GET(void *, hipMallocManaged, 8192, hipMemAttachGlobal);
  OK(hipMemAdvise(values, 8192, hipMemAdviseSetReadMostly, 0));
  OK(hipMemAdvise(values, 8192, hipMemAdviseSetPreferredLocation, 0));
  OK(hipMemPrefetchAsync(values, 8192, 0, 0));
  OK(hipStreamSynchronize(0));
  CHECK(GET(int, hipMemRangeGetAttribute, 4, hipMemRangeAttributeReadMostly, values, 8192) == 1);
  int preferred = -9, last = -9;
  void *answers[] = {&preferred, &last};
  size_t sizes[] = {4, 4};
  hipMemRangeAttribute which[] = {hipMemRangeAttributePreferredLocation, hipMemRangeAttributeLastPrefetchLocation};
  OK(hipMemRangeGetAttributes(answers, sizes, which, 2, values, 8192));
  CHECK(preferred == 0 && last == 0);
  OK(hipFree(values));
}

FEATURE(default_pool) {
  Stream stream;
  hipMemPool_t pool = GET(hipMemPool_t, hipDeviceGetDefaultMemPool, 0);
  uint64_t threshold = 1 << 30, got;
  OK(hipMemPoolSetAttribute(pool, hipMemPoolAttrReleaseThreshold, &threshold));
  OK(hipMemPoolGetAttribute(pool, hipMemPoolAttrReleaseThreshold, &got));
  CHECK(got == threshold && GET(hipMemPool_t, hipDeviceGetMemPool, 0) == pool);
  for (int round = 0; round < 3; round++) {
    void *memory = GET(void *, hipMallocAsync, BYTES, stream);
    use(memory, stream);
    OK(hipFreeAsync(memory, stream));
  }
  stream.wait();
  OK(hipMemPoolTrimTo(pool, 0));
}

static hipMemPool_t new_pool() {
  hipMemPoolProps kind = {hipMemAllocationTypePinned};
  kind.location = {hipMemLocationTypeDevice, 0};
  return GET(hipMemPool_t, hipMemPoolCreate, &kind);
}

FEATURE(own_pool) {
  Stream stream;
  hipMemPool_t pool = new_pool();
  OK(hipDeviceSetMemPool(0, pool));
  void *memory = GET(void *, hipMallocFromPoolAsync, BYTES, pool, stream);
  use(memory, stream);
  uint64_t used;
  OK(hipMemPoolGetAttribute(pool, hipMemPoolAttrUsedMemCurrent, &used));
  CHECK(used >= BYTES);
  OK(hipFreeAsync(memory, stream));
  stream.wait();
  OK(hipDeviceSetMemPool(0, GET(hipMemPool_t, hipDeviceGetDefaultMemPool, 0)));
  OK(hipMemPoolDestroy(pool));
}

template <class Work> void share_pool_with_peer(Work work) {
  leave_out_if(HIP_RELEASE < 600, "in HIP 5.2 these calls do nothing");
  need_two_gpus();
  Stream stream;
  hipMemPool_t pool = new_pool();
  hipMemAccessDesc peer = {{hipMemLocationTypeDevice, 1}, hipMemAccessFlagsProtReadWrite};
  OK(hipMemPoolSetAccess(pool, &peer, 1));
  CHECK(GET(hipMemAccessFlags, hipMemPoolGetAccess, pool, &peer.location) == peer.flags);
  void *memory = GET(void *, hipMallocFromPoolAsync, BYTES, pool, stream);
  stream.wait();
  OK(hipSetDevice(1));
  work((int *)memory);
  OK(hipSetDevice(0));
  OK(hipFreeAsync(memory, stream));
  stream.wait();
  OK(hipMemPoolDestroy(pool));
}

FEATURE(pool_used_by_a_peers_kernels) {
  share_pool_with_peer([](int *values) {
    on_device(1, N, [=] __device__ { values[threadIdx.x] = 3; });
    on_device(1, N, [=] __device__ { EXPECT(values[N - 1 - threadIdx.x] == 3); });
  });
}

FEATURE(pool_used_by_a_peers_copies) {
  share_pool_with_peer([](int *values) { use(values); });
}

#if HIP_RELEASE >= 600
FEATURE(virtual_memory) {
  hipMemAllocationProp kind = {hipMemAllocationTypePinned};
  kind.location = {hipMemLocationTypeDevice, 0};
  size_t granule = GET(size_t, hipMemGetAllocationGranularity, &kind, hipMemAllocationGranularityRecommended);
  char *range = (char *)GET(void *, hipMemAddressReserve, 2 * granule, 0, nullptr, 0);
  hipMemAccessDesc access = {kind.location, hipMemAccessFlagsProtReadWrite};
  for (char *half : {range, range + granule}) {
    auto handle = GET(hipMemGenericAllocationHandle_t, hipMemCreate, granule, &kind, 0);
    OK(hipMemMap(half, granule, 0, handle, 0));
    OK(hipMemSetAccess(half, granule, &access, 1));
    CHECK(GET(hipMemGenericAllocationHandle_t, hipMemRetainAllocationHandle, half) == handle);
    CHECK(GET(hipMemAllocationProp, hipMemGetAllocationPropertiesFromHandle, handle).type == kind.type);
    OK(hipMemRelease(handle));
  }
  CHECK(GET(unsigned long long, hipMemGetAccess, &access.location, range) == access.flags);
  use(range);
  use(range + granule);
  int *across = (int *)(range + granule) - 32;
  on_device(1, 64, [=] __device__ { across[threadIdx.x] = 9; });
  on_device(1, 64, [=] __device__ { EXPECT(across[63 - threadIdx.x] == 9); });
  for (char *half : {range, range + granule}) OK(hipMemUnmap(half, granule));
  OK(hipMemAddressFree(range, 2 * granule));
}
#else
ABSENT("HIP 5.2 declares its functions, and supports none", virtual_memory)
#endif

FEATURE(peers) {
  need_two_gpus();
  uint32_t link, hops;
  OK(hipExtGetLinkTypeAndHopCount(0, 1, &link, &hops));
  CHECK(hops >= 1 && GET(int, hipDeviceCanAccessPeer, 0, 1) && GET(int, hipDeviceGetP2PAttribute, hipDevP2PAttrAccessSupported, 0, 1));
  OK(hipSetDevice(1));
  Ramp theirs;
  OK(hipSetDevice(0));
  Ramp ours;
  Stream stream;
  OK(hipDeviceEnablePeerAccess(1, 0));
  add<<<1, N>>>(theirs.data, 1);
  OK(hipDeviceSynchronize());
  OK(hipMemcpyPeer(ours.data, 0, theirs.data, 1, BYTES));
  CHECK(ours.starts_at(1));
  add<<<1, N, 0, stream>>>(ours.data, 1);
  OK(hipMemcpyPeerAsync(theirs.data, 1, ours.data, 0, BYTES, stream));
  stream.wait();
  CHECK(theirs.starts_at(2));
#if HIP_RELEASE >= 700
  hipMemcpy3DParms shape = linear_copy(ours.data, theirs.data, hipMemcpyDefault);
  hipMemcpy3DPeerParms copy = {};
  copy.srcPtr = shape.srcPtr, copy.srcDevice = 1, copy.dstPtr = shape.dstPtr, copy.extent = shape.extent;
  add<<<1, N>>>(theirs.data, 1);
  OK(hipMemcpy3DPeer(&copy));
  CHECK(ours.starts_at(3));
  add<<<1, N, 0, stream>>>(theirs.data, 1);
  OK(hipMemcpy3DPeerAsync(&copy, stream));
  CHECK(ours.starts_at(4));
#endif
  OK(hipDeviceDisablePeerAccess(1));
}

FEATURE(download_of_a_peers_memory) {
  need_two_gpus();
  OK(hipSetDevice(1));
  DeviceArray<int> theirs(N);
  OK(hipSetDevice(0));
  OK(hipDeviceEnablePeerAccess(1, 0));
  use(theirs.data);
  OK(hipDeviceDisablePeerAccess(1));
}

// Launches

FEATURE(launch_forms) {
  Stream stream;
  Event start, stop;
  Ramp values;
  int one = 1;
  void *arguments[] = {&values.data, &one};
  hipLaunchKernelGGL(add, 1, N, 0, stream, values.data, 1);
  OK(hipLaunchKernel((void *)add, 2, N / 2, arguments, 0, stream));
  OK(hipExtLaunchKernel((void *)add, 1, N, arguments, 0, stream, start, stop, 0));
  OK(hipEventSynchronize(stop));
  CHECK(GET(float, hipEventElapsedTime, start, stop) > 0);
  OK(hipConfigureCall(1, N, 0, stream));
  OK(hipSetupArgument(&values.data, 8, 0));
  OK(hipSetupArgument(&one, 4, 8));
  OK(hipLaunchByPtr((void *)add));
  CHECK(values.starts_at(4));
  CHECK(strstr(hipKernelNameRefByPtr((void *)add, stream), "add") && *hipApiName(1));
}

FEATURE(launches_in_any_order) {
  Stream stream;
  Ramp a, b;
  for (int *values : {a.data, b.data}) hipExtLaunchKernelGGL(add, 1, N, 0, stream, nullptr, nullptr, hipExtAnyOrderLaunch, values, 1);
  stream.wait();
  CHECK(a.starts_at(1) && b.starts_at(1));
}

FEATURE(one_launch_on_two_devices) {
  need_two_gpus();
  Pinned values[2];
  int one = 1;
  void *arguments[2][2] = {{&values[0].data, &one}, {&values[1].data, &one}};
  hipLaunchParams launches[2];
  for (int device : {1, 0}) {
    OK(hipSetDevice(device));
    launches[device] = {(void *)add, 1, N, arguments[device], 0, GET(hipStream_t, hipStreamCreate)};
  }
  OK(hipExtLaunchMultiKernelMultiDevice(launches, 2, 0));
  for (hipLaunchParams &launch : launches) OK(hipStreamSynchronize(launch.stream)), OK(hipStreamDestroy(launch.stream));
  CHECK(values[0].starts_at(1) && values[1].starts_at(1));
}

#if HIP_RELEASE >= 700
FEATURE(launches_with_attributes) {
  Ramp values;
  int one = 1;
  void *arguments[] = {&values.data, &one};
  hipLaunchAttribute cooperative = {hipLaunchAttributeCooperative};
  cooperative.val.cooperative = properties().cooperativeLaunch;
  hipLaunchConfig_t launch = {1, N, 0, nullptr, &cooperative, 1};
  OK(hipLaunchKernelExC(&launch, (void *)add, arguments));
  OK(hipLaunchKernelEx(&launch, add, values.data, 1));
  CHECK(values.starts_at(2) && GET(size_t, hipOccupancyAvailableDynamicSMemPerBlock, (void *)add, 2, 64) > 0);
}
#else
ABSENT("HIP 7 has them", launches_with_attributes)
#endif

FEATURE(occupancy_and_function_attributes) {
  int groups, items, resident = GET(int, hipOccupancyMaxActiveBlocksPerMultiprocessor, (const void *)add, N, 0);
  OK(hipOccupancyMaxPotentialBlockSize(&groups, &items, (const void *)add, 0, 0));
  CHECK(groups > 0 && items == 1024 && resident >= 4 && resident <= properties().maxThreadsPerMultiProcessor / N);
  CHECK(GET(int, hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, (const void *)add, N, 60000, 0) < resident);
  OK(hipFuncSetAttribute((void *)add, hipFuncAttributeMaxDynamicSharedMemorySize, 1024));
  OK(hipFuncSetCacheConfig((void *)add, hipFuncCachePreferL1));
  OK(hipFuncSetSharedMemConfig((void *)add, hipSharedMemBankSizeFourByte));
  CHECK(GET(hipFuncAttributes, hipFuncGetAttributes, (void *)add).numRegs > 0);
}

FEATURE(device_reset) {
  CHECK(GET(void *, hipMalloc, BYTES));
  use(Ramp().data);
  OK(hipDeviceReset());
  use(Ramp().data);
}
