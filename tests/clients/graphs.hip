// HIP's graphs: each kind of node, each way to change one, and stream capture.
#include <unistd.h>

#include <atomic>

#include "work.h"

typedef hipGraphNode_t Node;

// A graph whose nodes form a chain.
struct Graph {
  hipGraph_t handle = GET(hipGraph_t, hipGraphCreate, 0);
  hipGraphExec_t instance = nullptr;
  std::vector<Node> last;
  Stream stream;

  Graph() = default;
  explicit Graph(hipGraph_t captured) : handle(captured) {}
  ~Graph() {
    forget_instance();
    OK(hipGraphDestroy(handle));
  }

  template <class Add> Node append(Add add) {
    Node node;
    OK(add(&node, handle, last.empty() ? nullptr : last.data(), last.size()));
    return (last = {node})[0];
  }

  void forget_instance() {
    if (instance) OK(hipGraphExecDestroy(instance));
    instance = nullptr;
  }

  // Runs the instance as it stands.
  void run_again() {
    OK(hipGraphLaunch(instance, stream));
    stream.wait();
  }

  // Runs a new instance.
  void run() {
    forget_instance();
    OK(hipGraphInstantiate(&instance, handle, nullptr, nullptr, 0));
    run_again();
  }
};

#define APPEND(graph, function, ...) \
  (graph).append([&](Node *node, hipGraph_t in, Node *after, size_t count) { return function(node, in, after, count, ##__VA_ARGS__); })

// The parameters of a node that runs `add`.
struct Add : hipKernelNodeParams {
  int *values, amount;
  void *arguments[2] = {&values, &amount};
  Add(int *values, int amount) : hipKernelNodeParams{}, values(values), amount(amount) {
    func = (void *)add, gridDim = 1, blockDim = N, kernelParams = arguments;
  }
};

static Node append_add(Graph &graph, int *values, int amount) {
  Add kernel(values, amount);
  return APPEND(graph, hipGraphAddKernelNode, &kernel);
}

FEATURE(kernel_nodes) {
  Graph graph;
  Ramp values;
  Node node = append_add(graph, values.data, 1);
  graph.run(), graph.run_again();
  Add ten(values.data, 10), hundred(values.data, 100);
  OK(hipGraphKernelNodeSetParams(node, &ten));
  graph.run();
  OK(hipGraphExecKernelNodeSetParams(graph.instance, node, &hundred));
  graph.run_again();
  hipKernelNodeParams got;
  OK(hipGraphKernelNodeGetParams(node, &got));
  CHECK(values.starts_at(112) && got.blockDim.x == N);
}

FEATURE(linear_copy_nodes) {
  Graph graph;
  Ramp values;
  Pinned one(1), two(2), three(3);
  Node node = APPEND(graph, hipGraphAddMemcpyNode1D, values.data, one.data, BYTES, hipMemcpyHostToDevice);
  graph.run(), CHECK(values.starts_at(1));
  OK(hipGraphMemcpyNodeSetParams1D(node, values.data, two.data, BYTES, hipMemcpyHostToDevice));
  graph.run(), CHECK(values.starts_at(2));
  OK(hipGraphExecMemcpyNodeSetParams1D(graph.instance, node, values.data, three.data, BYTES, hipMemcpyHostToDevice));
  graph.run_again(), CHECK(values.starts_at(3));
}

FEATURE(box_copy_nodes) {
  Graph graph;
  Ramp values;
  Pinned one(1), two(2), three(3);
  hipMemcpy3DParms copy = linear_copy(values.data, one.data, hipMemcpyHostToDevice), got;
  Node node = APPEND(graph, hipGraphAddMemcpyNode, &copy);
  graph.run(), CHECK(values.starts_at(1));
  copy.srcPtr.ptr = two.data;
  OK(hipGraphMemcpyNodeSetParams(node, &copy));
  OK(hipGraphMemcpyNodeGetParams(node, &got));
  graph.run(), CHECK(values.starts_at(2) && got.srcPtr.ptr == two.data);
  copy.srcPtr.ptr = three.data;
  OK(hipGraphExecMemcpyNodeSetParams(graph.instance, node, &copy));
  graph.run_again(), CHECK(values.starts_at(3));
}

__device__ int symbol[N];

FEATURE(symbol_copy_nodes) {
  Graph graph;
  Pinned from[] = {Pinned(1), Pinned(2), Pinned(3)}, to[3];
  const void *name = &symbol;
  Node up = APPEND(graph, hipGraphAddMemcpyNodeToSymbol, name, from[0].data, BYTES, 0, hipMemcpyHostToDevice);
  Node down = APPEND(graph, hipGraphAddMemcpyNodeFromSymbol, to[0].data, name, BYTES, 0, hipMemcpyDeviceToHost);
  graph.run(), CHECK(to[0].starts_at(1));
  leave_out_if(HIP_RELEASE < 600, "HIP 5.2 takes pinned memory for device memory here, and refuses the change");
  OK(hipGraphMemcpyNodeSetParamsToSymbol(up, name, from[1].data, BYTES, 0, hipMemcpyHostToDevice));
  OK(hipGraphMemcpyNodeSetParamsFromSymbol(down, to[1].data, name, BYTES, 0, hipMemcpyDeviceToHost));
  graph.run();
  OK(hipGraphExecMemcpyNodeSetParamsToSymbol(graph.instance, up, name, from[2].data, BYTES, 0, hipMemcpyHostToDevice));
  OK(hipGraphExecMemcpyNodeSetParamsFromSymbol(graph.instance, down, to[2].data, name, BYTES, 0, hipMemcpyDeviceToHost));
  graph.run_again();
  CHECK(to[1].starts_at(2) && to[2].starts_at(3));
}

static hipMemsetParams fill_with(int *values, unsigned value) {
  hipMemsetParams fill = {};
  fill.dst = values, fill.elementSize = 4, fill.width = N, fill.height = 1, fill.value = value;
  return fill;
}

FEATURE(memset_nodes) {
  Graph graph;
  Ramp values;
  hipMemsetParams fill = fill_with(values.data, 1), got;
  Node node = APPEND(graph, hipGraphAddMemsetNode, &fill);
  graph.run(), CHECK(values.read()[N - 1] == 1);
  fill.value = 2;
  OK(hipGraphMemsetNodeSetParams(node, &fill));
  OK(hipGraphMemsetNodeGetParams(node, &got));
  graph.run(), CHECK(values.read()[N - 1] == 2 && got.value == 2);
  fill.value = 3;
  OK(hipGraphExecMemsetNodeSetParams(graph.instance, node, &fill));
  graph.run_again(), CHECK(values.read()[N - 1] == 3);
}

FEATURE(host_nodes) {
  Graph graph;
  Pinned values;
  append_add(graph, values.data, 1);
  hipHostNodeParams call = {[](void *value) { *(int *)value *= 10; }, values.data}, got;
  Node node = APPEND(graph, hipGraphAddHostNode, &call);
  append_add(graph, values.data, 1);
  graph.run();
  call.userData = values.data + 1;
  OK(hipGraphHostNodeSetParams(node, &call));
  OK(hipGraphHostNodeGetParams(node, &got));
  graph.run();
  CHECK(values.data[0] == 13 && values.data[1] == 41);
  leave_out_if(HIP_RELEASE < 600, "at an instance's second launch, HIP 5.2 calls the function at once");
  call.userData = values.data + 2;
  OK(hipGraphExecHostNodeSetParams(graph.instance, node, &call));
  graph.run_again();
  CHECK(values.data[0] == 15 && values.data[1] == 43 && values.data[2] == 71 && got.userData == values.data + 1);
}

FEATURE(child_graph_nodes) {
  Graph parent, one, ten;
  Ramp values;
  append_add(one, values.data, 1), append_add(ten, values.data, 10), append_add(parent, values.data, 100);
  Node node = APPEND(parent, hipGraphAddChildGraphNode, one.handle);
  append_add(parent, values.data, 100);
  parent.run();
  hipGraph_t child = nullptr;
  OK(hipGraphChildGraphNodeGetGraph(node, &child));
  CHECK(child && values.starts_at(201));
  leave_out_if(HIP_RELEASE < 600, "HIP 5.2 compares the new child with the whole parent, and refuses it");
  OK(hipGraphExecChildGraphNodeSetParams(parent.instance, node, ten.handle));
  parent.run_again(), CHECK(values.starts_at(411));
}

FEATURE(event_nodes) {
  Graph first, second;
  Ramp values;
  Event events[3];
  append_add(first, values.data, 1);
  Node record = APPEND(first, hipGraphAddEventRecordNode, events[0]), wait = APPEND(second, hipGraphAddEventWaitNode, events[0]);
  append_add(second, values.data, 1);
  OK(hipGraphEventRecordNodeSetEvent(record, events[1]));
  OK(hipGraphEventWaitNodeSetEvent(wait, events[1]));
  hipEvent_t recorded, awaited;
  OK(hipGraphEventRecordNodeGetEvent(record, &recorded));
  OK(hipGraphEventWaitNodeGetEvent(wait, &awaited));
  CHECK(recorded == events[1] && awaited == events[1]);
  first.run(), second.run();
  OK(hipGraphExecEventRecordNodeSetEvent(first.instance, record, events[2]));
  OK(hipGraphExecEventWaitNodeSetEvent(second.instance, wait, events[2]));
  OK(hipGraphLaunch(first.instance, first.stream));
  second.run_again(), first.stream.wait();
  CHECK(values.starts_at(4));
}

FEATURE(branches_and_queries) {
  Graph graph;
  Ramp left, right;
  Node root = APPEND(graph, hipGraphAddEmptyNode), a = append_add(graph, left.data, 1);
  graph.last = {root};
  Node b = append_add(graph, right.data, 2);
  Node join = APPEND(graph, hipGraphAddMemcpyNode1D, right.data, left.data, 4, hipMemcpyDeviceToDevice), spare = APPEND(graph, hipGraphAddEmptyNode);
  OK(hipGraphAddDependencies(graph.handle, &a, &join, 1));
  OK(hipGraphRemoveDependencies(graph.handle, &join, &spare, 1));
  OK(hipGraphDestroyNode(spare));
  size_t nodes, roots, edges, before, after;
  hipGraphNodeType type;
  OK(hipGraphGetNodes(graph.handle, nullptr, &nodes));
  OK(hipGraphGetRootNodes(graph.handle, nullptr, &roots));
  OK(hipGraphGetEdges(graph.handle, nullptr, nullptr, &edges));
  OK(hipGraphNodeGetDependencies(join, nullptr, &before));
  OK(hipGraphNodeGetDependentNodes(root, nullptr, &after));
  OK(hipGraphNodeGetType(b, &type));
  CHECK(nodes == 4 && roots == 1 && edges == 4 && before == 2 && after == 2 && type == hipGraphNodeTypeKernel);
  graph.run();
  CHECK(right.read()[0] == 1 && right.read()[1] == 3);
}

FEATURE(clones_and_whole_updates) {
  Graph graph;
  Ramp values;
  Node node = append_add(graph, values.data, 1), failed;
  Graph clone(GET(hipGraph_t, hipGraphClone, graph.handle));
  Add ten(values.data, 10);
  OK(hipGraphKernelNodeSetParams(GET(Node, hipGraphNodeFindInClone, node, clone.handle), &ten));
  OK(hipGraphInstantiateWithFlags(&graph.instance, graph.handle, 0));
  graph.run_again();
  hipGraphExecUpdateResult result;
  OK(hipGraphExecUpdate(graph.instance, clone.handle, &failed, &result));
  graph.run_again();
  CHECK(result == hipGraphExecUpdateSuccess && values.starts_at(11));
}

template <class Work> hipGraph_t capture(hipStream_t stream, Work work) {
  hipGraph_t graph;
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  work();
  OK(hipStreamEndCapture(stream, &graph));
  return graph;
}

FEATURE(capture_with_a_fork) {
  Stream trunk, branch;
  Event fork, join;
  Ramp a, b;
  Pinned from(5), to;
  Graph graph(capture(trunk, [&] {
    OK(hipMemcpyAsync(a.data, from.data, BYTES, hipMemcpyHostToDevice, trunk));
    OK(hipEventRecord(fork, trunk));
    OK(hipStreamWaitEvent(branch, fork, 0));
    add<<<1, N, 0, branch>>>(a.data, 1);
    OK(hipMemsetAsync(b.data, 0, BYTES, trunk));
    OK(hipEventRecord(join, branch));
    OK(hipStreamWaitEvent(trunk, join, 0));
    OK(hipMemcpyAsync(to.data, a.data, BYTES, hipMemcpyDeviceToHost, trunk));
  }));
  graph.run(), graph.run_again();
  CHECK(to.starts_at(6) && b.read()[N - 1] == 0);
}

FEATURE(capture_queries) {
  Stream stream;
  Ramp values;
  Graph graph(capture(stream, [&] {
    add<<<1, N, 0, stream>>>(values.data, 1);
    hipStreamCaptureStatus status, same;
    unsigned long long id, same_id;
    hipGraph_t so_far;
    const Node *last;
    size_t count;
    OK(hipStreamIsCapturing(stream, &status));
    OK(hipStreamGetCaptureInfo(stream, &same, &id));
    OK(hipStreamGetCaptureInfo_v2(stream, &same, &same_id, &so_far, &last, &count));
    CHECK(status == hipStreamCaptureStatusActive && same == status && id == same_id && count == 1);
    Add ten(values.data, 10);
    Node node = GET(Node, hipGraphAddKernelNode, so_far, last, count, &ten);
    OK(hipStreamUpdateCaptureDependencies(stream, &node, 1, hipStreamSetCaptureDependencies));
    add<<<1, N, 0, stream>>>(values.data, 100);
  }));
  graph.run(), CHECK(values.starts_at(111));
}

#if HIP_RELEASE >= 600
FEATURE(capture_into_a_graph) {
  Graph graph;
  Ramp values;
  Node first = append_add(graph, values.data, 1);
  hipStreamCaptureMode mode = hipStreamCaptureModeRelaxed;
  OK(hipThreadExchangeStreamCaptureMode(&mode));
  OK(hipStreamBeginCaptureToGraph(graph.stream, graph.handle, &first, nullptr, 1, hipStreamCaptureModeRelaxed));
  add<<<1, N, 0, graph.stream>>>(values.data, 10);
  OK(hipStreamEndCapture(graph.stream, &graph.handle));
  OK(hipThreadExchangeStreamCaptureMode(&mode));
  graph.run(), CHECK(values.starts_at(11) && mode == hipStreamCaptureModeRelaxed);
}

FEATURE(captured_allocations) {
  Stream stream;
  Pinned from(1), to;
  Graph graph(capture(stream, [&] {
    int *values = (int *)GET(void *, hipMallocAsync, BYTES, stream);
    OK(hipMemcpyAsync(values, from.data, BYTES, hipMemcpyHostToDevice, stream));
    add<<<1, N, 0, stream>>>(values, 1);
    OK(hipMemcpyAsync(to.data, values, BYTES, hipMemcpyDeviceToHost, stream));
    OK(hipFreeAsync(values, stream));
  }));
  graph.run(), graph.run_again();
  CHECK(to.starts_at(2));
}

static int *append_allocation(Graph &graph) {
  hipMemAllocNodeParams block = {}, got;
  block.poolProps.allocType = hipMemAllocationTypePinned, block.poolProps.location = {hipMemLocationTypeDevice, 0}, block.bytesize = BYTES;
  OK(hipGraphMemAllocNodeGetParams(APPEND(graph, hipGraphAddMemAllocNode, &block), &got));
  CHECK(got.dptr == block.dptr);
  return (int *)block.dptr;
}

FEATURE(allocation_nodes) {
  for (bool by_driver : {false, true}) {
    Graph graph;
    Pinned to;
    int *values = append_allocation(graph);
    hipMemsetParams fill = fill_with(values, 4);
    APPEND(graph, hipGraphAddMemsetNode, &fill);
    append_add(graph, values, 1);
    APPEND(graph, hipGraphAddMemcpyNode1D, to.data, values, BYTES, hipMemcpyDeviceToHost);
    void *freed;
    OK(hipGraphMemFreeNodeGetParams(by_driver ? APPEND(graph, hipDrvGraphAddMemFreeNode, values) : APPEND(graph, hipGraphAddMemFreeNode, values), &freed));
    graph.run(), graph.run_again();
    CHECK(to.data[N - 1] == 5 && freed == values);
  }
  uint64_t most = 0, zero = 0;
  OK(hipDeviceGetGraphMemAttribute(0, hipGraphMemAttrUsedMemHigh, &most));
  CHECK(most >= BYTES);
  OK(hipDeviceGraphMemTrim(0));
  OK(hipDeviceSetGraphMemAttribute(0, hipGraphMemAttrUsedMemHigh, &zero));
}

FEATURE(allocation_that_outlives_its_graph) {
  Graph graph;
  int *values = append_allocation(graph);
  OK(hipGraphInstantiateWithFlags(&graph.instance, graph.handle, hipGraphInstantiateFlagAutoFreeOnLaunch));
  for (int round = 0; round < 2; round++) graph.run_again(), use(values);
  OK(hipFree(values));
}

FEATURE(driver_nodes) {
  leave_out_if(HIP_RELEASE < 700, "HIP 6 lays a memset node out otherwise than these headers");
  Graph graph;
  Ramp a, b, c;
  hipCtx_t context = GET(hipCtx_t, hipDevicePrimaryCtxRetain, 0);
  hipMemsetParams fill = fill_with(a.data, 1);
  HIP_MEMCPY3D copy = driver_copy(c.data, a.data), got;
  Node set = APPEND(graph, hipDrvGraphAddMemsetNode, &fill, context), move = APPEND(graph, hipDrvGraphAddMemcpyNode, &copy, context);
  copy.dstDevice = b.data;
  OK(hipDrvGraphMemcpyNodeSetParams(move, &copy));
  OK(hipDrvGraphMemcpyNodeGetParams(move, &got));
  graph.run(), CHECK(b.read()[N - 1] == 1 && got.dstDevice == b.data);
  fill.value = 2, copy.dstDevice = c.data;
  OK(hipDrvGraphExecMemsetNodeSetParams(graph.instance, set, &fill, context));
  OK(hipDrvGraphExecMemcpyNodeSetParams(graph.instance, move, &copy, context));
  graph.run_again(), CHECK(c.read()[N - 1] == 2);
}

FEATURE(disabled_nodes_and_attributes) {
  Graph graph;
  Ramp values;
  Node one = append_add(graph, values.data, 1), ten = append_add(graph, values.data, 10);
  hipKernelNodeAttrValue value = {}, got = {};
  value.cooperative = 0, got.cooperative = 1;
  OK(hipGraphKernelNodeSetAttribute(one, hipKernelNodeAttributeCooperative, &value));
  OK(hipGraphKernelNodeCopyAttributes(one, ten));
  OK(hipGraphKernelNodeGetAttribute(ten, hipKernelNodeAttributeCooperative, &got));
  graph.run();
  unsigned is_enabled = 1;
  OK(hipGraphNodeSetEnabled(graph.instance, ten, 0));
  OK(hipGraphNodeGetEnabled(graph.instance, ten, &is_enabled));
  graph.run_again();
  CHECK(values.starts_at(12) && !is_enabled && !got.cooperative);
}

FEATURE(user_objects_and_drawings) {
  static std::atomic<int> destroyed;
  {
    Graph graph;
    Ramp values;
    append_add(graph, values.data, 1);
    hipUserObject_t object = GET(hipUserObject_t, hipUserObjectCreate, &destroyed, [](void *) { destroyed++; }, 1, hipUserObjectNoDestructorSync);
    OK(hipUserObjectRetain(object, 1));
    OK(hipGraphRetainUserObject(graph.handle, object, 1, 0));
    OK(hipUserObjectRelease(object, 2));
    CHECK(destroyed == 0);
    OK(hipGraphReleaseUserObject(graph.handle, object, 1));
    FILE *file = tmpfile();
    OK(hipGraphDebugDotPrint(graph.handle, ("/proc/self/fd/" + std::to_string(fileno(file))).c_str(), 0));
    CHECK(fgetc(file) == 'd');
  }
  CHECK(destroyed == 1);
}
#else
ABSENT("HIP 6 has them", capture_into_a_graph, captured_allocations, allocation_nodes, allocation_that_outlives_its_graph,
       driver_nodes, disabled_nodes_and_attributes, user_objects_and_drawings)
#endif

#if HIP_RELEASE >= 700
FEATURE(nodes_by_general_parameters) {
  Graph graph;
  Ramp values;
  Add one(values.data, 1), ten(values.data, 10), hundred(values.data, 100);
  hipGraphNodeParams any = {hipGraphNodeTypeKernel};
  any.kernel = one;
  Node node = APPEND(graph, hipGraphAddNode, &any);
  hipGraphInstantiateParams how = {};
  OK(hipGraphInstantiateWithParams(&graph.instance, graph.handle, &how));
  OK(hipGraphUpload(graph.instance, graph.stream));
  graph.run_again();
  any.kernel = ten;
  OK(hipGraphNodeSetParams(node, &any));
  graph.run();
  any.kernel = hundred;
  OK(hipGraphExecNodeSetParams(graph.instance, node, &any));
  graph.run_again();
  unsigned long long flags = 9;
  OK(hipGraphExecGetFlags(graph.instance, &flags));
  CHECK(values.starts_at(111) && flags == 0);
}

FEATURE(batched_operation_nodes) {
  leave_out_if(!are_named, "the order around such a node is not checked, so it runs by itself");
  Graph graph;
  Ramp values;
  hipStreamBatchMemOpParams write = {};
  write.writeValue.operation = hipStreamMemOpWriteValue32, write.writeValue.address = values.data, write.writeValue.value = 7;
  hipBatchMemOpNodeParams batch = {GET(hipCtx_t, hipDevicePrimaryCtxRetain, 0), 1, &write, 0}, got;
  Node node = APPEND(graph, hipGraphAddBatchMemOpNode, &batch);
  OK(hipGraphBatchMemOpNodeSetParams(node, &batch));
  OK(hipGraphBatchMemOpNodeGetParams(node, &got));
  graph.run(), CHECK(values.read()[0] == 7 && got.count == 1);
  write.writeValue.value = 8;
  OK(hipGraphExecBatchMemOpNodeSetParams(graph.instance, node, &batch));
  graph.run_again(), CHECK(values.read()[0] == 8);
}
#else
ABSENT("HIP 7 has them", nodes_by_general_parameters, batched_operation_nodes)
#endif
