// Code that is compiled by hiprtc as the program runs, and loaded as a module or library.
#include <hip/hip_runtime.h>
#include <hip/hip_ext.h>
#include <hip/hiprtc.h>

#include "work.h"

#define RTC(call) CHECK((call) == HIPRTC_SUCCESS)

static const char SOURCE[] = R"(
#include "step.h"
__device__ int bias = 5;
extern "C" __global__ void bump(int *values, int amount) { values[blockIdx.x * blockDim.x + threadIdx.x] += amount * STEP; }
template <int N> __global__ void biased(int *values) { values[threadIdx.x] += N + bias; }
)";

struct Program {
  hiprtcProgram handle;
  hiprtcResult result;

  explicit Program(const char *source, const char *option = "-O2") {
    const char *header = "#define STEP 1", *header_name = "step.h";
    RTC(hiprtcCreateProgram(&handle, source, "program.hip", 1, &header, &header_name));
    if (source == SOURCE) RTC(hiprtcAddNameExpression(handle, "biased<2>"));
    std::string target = std::string("--gpu-architecture=") + properties().gcnArchName;
    const char *options[] = {target.c_str(), option};
    result = hiprtcCompileProgram(handle, 2, options);
  }
  ~Program() { RTC(hiprtcDestroyProgram(&handle)); }

  template <class Size, class Get> std::string fetch(Size get_size, Get get) const {
    size_t size;
    RTC(get_size(handle, &size));
    std::string bytes(size, 0);
    RTC(get(handle, &bytes[0]));
    return bytes;
  }
  std::string code() const { return RTC(result), fetch(hiprtcGetCodeSize, hiprtcGetCode); }
};

static const std::string &code() {
  static std::string code = Program(SOURCE).code();
  return code;
}

static std::string saved(const std::string &bytes) {
  FILE *file = tmpfile();
  CHECK(fwrite(bytes.data(), bytes.size(), 1, file) == 1 && !fflush(file));
  return "/proc/self/fd/" + std::to_string(fileno(file));
}

struct Module {
  hipModule_t handle;
  Module() { OK(hipModuleLoadData(&handle, code().data())); }
  explicit Module(hipModule_t handle) : handle(handle) {}
  ~Module() { OK(hipModuleUnload(handle)); }
  hipFunction_t function(const char *name = "bump") const { return GET(hipFunction_t, hipModuleGetFunction, handle, name); }
};

static void check_adds_one(hipFunction_t function) {
  Ramp values;
  int one = 1;
  void *arguments[] = {&values.data, &one};
  OK(hipModuleLaunchKernel(function, 2, 1, 1, N / 2, 1, 1, 0, 0, arguments, nullptr));
  CHECK(values.starts_at(1));
}

FEATURE(compiler_messages) {
  int major, minor;
  RTC(hiprtcVersion(&major, &minor));
  Program broken("__global__ void k() { undeclared(); }");
  CHECK(broken.result == HIPRTC_ERROR_COMPILATION && strstr(hiprtcGetErrorString(broken.result), "COMPILATION"));
  CHECK(broken.fetch(hiprtcGetProgramLogSize, hiprtcGetProgramLog).find("undeclared") != std::string::npos);
}

FEATURE(ways_to_load) {
  check_adds_one(Module().function());
  check_adds_one(Module(GET(hipModule_t, hipModuleLoad, saved(code()).c_str())).function());
  check_adds_one(Module(GET(hipModule_t, hipModuleLoadDataEx, code().data(), 0, nullptr, nullptr)).function());
}

FEATURE(templates_and_globals) {
  Program program(SOURCE);
  std::string code = program.code();
  Module module(GET(hipModule_t, hipModuleLoadData, code.data()));
  const char *name;
  void *bias;
  size_t size;
  RTC(hiprtcGetLoweredName(program.handle, "biased<2>", &name));
  OK(hipModuleGetGlobal(&bias, &size, module.handle, "bias"));
  OK(hipMemsetD32(bias, 10, 1));
  Ramp values;
  void *arguments[] = {&values.data};
  OK(hipModuleLaunchKernel(module.function(name), 1, 1, 1, N, 1, 1, 0, 0, arguments, nullptr));
  CHECK(size == 4 && values.starts_at(12));
}

FEATURE(packed_arguments_and_global_sizes) {
  Module module;
  Ramp values;
  Event start, stop;
  struct {
    int *values, amount;
  } packed = {values.data, 1};
  size_t size = sizeof packed;
  void *extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &packed, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size, HIP_LAUNCH_PARAM_END};
  OK(hipModuleLaunchKernel(module.function(), 1, 1, 1, N, 1, 1, 0, 0, nullptr, extra));
  OK(hipExtModuleLaunchKernel(module.function(), N, 1, 1, 64, 1, 1, 0, 0, nullptr, extra, start, stop, 0));
  OK(hipHccModuleLaunchKernel(module.function(), N, 1, 1, 64, 1, 1, 0, 0, nullptr, extra));
  CHECK(values.starts_at(3));
}

FEATURE(function_queries) {
  Module module;
  hipFunction_t function = module.function();
  int groups, items, same_groups, same_items;
  OK(hipModuleOccupancyMaxPotentialBlockSize(&groups, &items, function, 0, 0));
  OK(hipModuleOccupancyMaxPotentialBlockSizeWithFlags(&same_groups, &same_items, function, 0, 0, 0));
  CHECK(groups > 0 && groups == same_groups && items == same_items && !strcmp(hipKernelNameRef(function), "bump"));
  CHECK(GET(int, hipFuncGetAttribute, HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function) == items);
  int resident = GET(int, hipModuleOccupancyMaxActiveBlocksPerMultiprocessor, function, N, 0);
  CHECK(resident > 0 && GET(int, hipModuleOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, function, N, 0, 0) == resident);
}

FEATURE(texture_references) {
  leave_out_if(HIP_RELEASE < 600, "HIP 5.2's hiprtc does not compile them");
  leave_out_if(!attribute(hipDeviceAttributeImageSupport), "this GPU has no images");
  std::string code = Program(R"(texture<int, 1> line; texture<int, 2> plane;
      extern "C" __global__ void sample(int *out) { *out = tex1Dfetch(line, 9) * 1000 + tex2D(plane, 99, 1); })").code();
  Module module(GET(hipModule_t, hipModuleLoadData, code.data()));
  Ramp values, out;
  auto sample = [&] {
    void *arguments[] = {&out.data};
    OK(hipModuleLaunchKernel(module.function("sample"), 1, 1, 1, 1, 1, 1, 0, 0, arguments, nullptr));
    return out.read()[0];
  };
  textureReference *line = GET(textureReference *, hipModuleGetTexRef, module.handle, "line");
  textureReference *plane = GET(textureReference *, hipModuleGetTexRef, module.handle, "plane");
  for (textureReference *reference : {line, plane}) {
    OK(hipTexRefSetFormat(reference, HIP_AD_FORMAT_SIGNED_INT32, 1));
    OK(hipTexRefSetAddressMode(reference, 0, hipAddressModeClamp));
    OK(hipTexRefSetFilterMode(reference, hipFilterModePoint));
    OK(hipTexRefSetFlags(reference, HIP_TRSF_READ_AS_INTEGER));
    OK(hipTexRefSetMaxAnisotropy(reference, 0));
    OK(hipTexRefSetMipmapFilterMode(reference, hipFilterModePoint));
    OK(hipTexRefSetMipmapLevelBias(reference, 0));
    OK(hipTexRefSetMipmapLevelClamp(reference, 0, 0));
  }
  hipArray_Format format;
  int channels;
  size_t offset;
  OK(hipTexRefGetFormat(&format, &channels, plane));
  CHECK(channels == 1 && GET(hipTextureAddressMode, hipTexRefGetAddressMode, plane, 0) == hipAddressModeClamp);
  CHECK(GET(hipTextureFilterMode, hipTexRefGetFilterMode, plane) == hipFilterModePoint);
  CHECK(GET(unsigned, hipTexRefGetFlags, plane) == HIP_TRSF_READ_AS_INTEGER);
  HIP_ARRAY_DESCRIPTOR shape = {64, 2, HIP_AD_FORMAT_SIGNED_INT32, 1};
  OK(hipTexRefSetAddress(&offset, line, values.data, BYTES));
  OK(hipTexRefSetAddress2D(plane, &shape, values.data, 256));
  CHECK(GET(void *, hipTexRefGetAddress, line) == values.data && sample() == 9127);
  hipArray_t array = GET(hipArray_t, hipArrayCreate, &shape);
  OK(hipMemcpy2DToArray(array, 0, 0, values.data + 128, 256, 256, 2, hipMemcpyDeviceToDevice));
  OK(hipTexRefSetArray(plane, array, HIP_TRSA_OVERRIDE_FORMAT));
  CHECK(sample() == 9255);
#if HIP_RELEASE >= 700
  CHECK(GET(hipArray_t, hipTexRefGetArray, plane) == array && GET(int, hipTexRefGetMaxAnisotropy, plane) == 0);
#endif
}

#if HIP_RELEASE >= 600
FEATURE(function_of_a_symbol) { check_adds_one(GET(hipFunction_t, hipGetFuncBySymbol, (void *)add)); }

FEATURE(cooperative_launches) {
  need_two_gpus();
  leave_out_if(!properties().cooperativeMultiDeviceLaunch, "this GPU has no cooperative launch");
  Pinned values[2];
  int one = 1;
  void *arguments[2][2] = {{&values[0].data, &one}, {&values[1].data, &one}};
  OK(hipSetDevice(1));
  Module theirs;
  Stream second;
  hipFunction_t other = theirs.function();
  OK(hipSetDevice(0));
  Module ours;
  Stream first;
  OK(hipModuleLaunchCooperativeKernel(ours.function(), 1, 1, 1, N, 1, 1, 0, first, arguments[0]));
  hipFunctionLaunchParams launches[] = {{ours.function(), 1, 1, 1, N, 1, 1, 0, first, arguments[0]}, {other, 1, 1, 1, N, 1, 1, 0, second, arguments[1]}};
  OK(hipModuleLaunchCooperativeKernelMultiDevice(launches, 2, 0));
  first.wait(), second.wait();
  CHECK(values[0].starts_at(2) && values[1].starts_at(1));
}
#else
ABSENT("HIP 6 has them", function_of_a_symbol, cooperative_launches)
#endif

#if HIP_RELEASE >= 700
FEATURE(linked_bitcode) {
  auto bitcode = [](const char *source) { return Program(source, "-fgpu-rdc").fetch(hiprtcGetBitcodeSize, hiprtcGetBitcode); };
  std::string callee = bitcode("__device__ int sum(int a, int b) { return a + b; }");
  std::string caller = bitcode(R"(__device__ int sum(int, int);
      extern "C" __global__ void bump(int *v, int n) { v += blockIdx.x * blockDim.x + threadIdx.x; *v = sum(*v, n); })");
  hiprtcLinkState link;
  void *linked;
  size_t size;
  RTC(hiprtcLinkCreate(0, nullptr, nullptr, &link));
  RTC(hiprtcLinkAddFile(link, HIPRTC_JIT_INPUT_LLVM_BITCODE, saved(callee).c_str(), 0, nullptr, nullptr));
  RTC(hiprtcLinkAddData(link, HIPRTC_JIT_INPUT_LLVM_BITCODE, &caller[0], caller.size(), "caller", 0, nullptr, nullptr));
  RTC(hiprtcLinkComplete(link, &linked, &size));
  check_adds_one(Module(GET(hipModule_t, hipModuleLoadData, linked)).function());
  RTC(hiprtcLinkDestroy(link));
}

FEATURE(libraries) {
  for (hipLibrary_t library : {GET(hipLibrary_t, hipLibraryLoadData, code().data(), (hipJitOption *)nullptr, nullptr, 0, nullptr, nullptr, 0),
                               GET(hipLibrary_t, hipLibraryLoadFromFile, saved(code()).c_str(), (hipJitOption *)nullptr, nullptr, 0, nullptr, nullptr, 0)}) {
    hipKernel_t kernel = GET(hipKernel_t, hipLibraryGetKernel, library, "bump"), both[2] = {};
    OK(hipLibraryEnumerateKernels(both, 2, library));
    CHECK(GET(unsigned, hipLibraryGetKernelCount, library) == 2 && both[1] && GET(hipLibrary_t, hipKernelGetLibrary, kernel) == library);
    CHECK(!strcmp(GET(const char *, hipKernelGetName, kernel), "bump"));
    check_adds_one((hipFunction_t)kernel);
    OK(hipLibraryUnload(library));
  }
}

FEATURE(fat_binaries_and_launch_attributes) {
  Module module(GET(hipModule_t, hipModuleLoadFatBinary, code().data()));
  Ramp values;
  int one = 1;
  void *arguments[] = {&values.data, &one};
  hipLaunchAttribute cooperative = {hipLaunchAttributeCooperative};
  cooperative.val.cooperative = properties().cooperativeLaunch;
  HIP_LAUNCH_CONFIG launch = {1, 1, 1, N, 1, 1, 0, nullptr, &cooperative, 1};
  OK(hipDrvLaunchKernelEx(&launch, module.function(), arguments, nullptr));
  CHECK(values.starts_at(1) && GET(unsigned, hipModuleGetFunctionCount, module.handle) == 2);
}
#else
ABSENT("they need HIP 7's headers", linked_bitcode, libraries, fat_binaries_and_launch_attributes)
#endif
