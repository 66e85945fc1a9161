// The API of arrays, texture objects, texture references and surfaces. textures.hip has filters and address modes.
#include "work.h"

#if __HIP_NO_IMAGE_SUPPORT
#define WITH_IMAGES(...)
#else
#define WITH_IMAGES(...) __VA_ARGS__
#endif

// Of a plane of N elements.
constexpr int W = 64, H = 4, ROW = W * sizeof(int);
static const hipChannelFormatDesc INT = hipCreateChannelDesc<int>();

static void need_images() { leave_out_if(!attribute(hipDeviceAttributeImageSupport), "this GPU has no images"); }

// It holds 0, 1, 2 and so on.
struct Array {
  hipArray_t handle;
  Array(size_t width, size_t height, size_t depth = 0, unsigned flags = 0) {
    need_images();
    OK(hipMalloc3DArray(&handle, &INT, {width, height, depth}, flags));
    Pinned values;
    hipMemcpy3DParms copy = {};
    copy.srcPtr = make_hipPitchedPtr(values.data, 4 * width, width, height ? height : 1), copy.dstArray = handle;
    copy.extent = {width, height ? height : 1, depth ? depth : 1}, copy.kind = hipMemcpyHostToDevice;
    OK(hipMemcpy3D(&copy));
  }
  ~Array() { OK(hipFreeArray(handle)); }
  operator hipArray_t() const { return handle; }

  hipResourceDesc resource() const {
    hipResourceDesc resource = {hipResourceTypeArray};
    resource.res.array.array = handle;
    return resource;
  }
};

struct Texture {
  hipTextureObject_t handle;
  explicit Texture(hipResourceDesc resource, const hipResourceViewDesc *view = nullptr) {
    hipTextureDesc sampler = {{hipAddressModeClamp, hipAddressModeClamp, hipAddressModeClamp}};
    OK(hipCreateTextureObject(&handle, &resource, &sampler, view));
  }
  ~Texture() { OK(hipDestroyTextureObject(handle)); }
};

// Runs one work-item, which has the handle as `t`.
#define SAMPLE(object, ...) on_device(1, 1, [t = object] __device__ { (void)t; WITH_IMAGES(__VA_ARGS__;) })

FEATURE(copies_of_planes) {
  need_images();
  Stream stream;
  Pinned one(1), two(2), three(3), to;
  hipArray_t array = GET(hipArray_t, hipMallocArray, &INT, W, H, 0);
  OK(hipMemcpy2DToArray(array, 0, 0, one.data, ROW, ROW, H, hipMemcpyHostToDevice));
  OK(hipMemcpy2DFromArray(to.data, ROW, array, 0, 0, ROW, H, hipMemcpyDeviceToHost));
  CHECK(to.starts_at(1));
  OK(hipMemcpy2DToArrayAsync(array, 0, 0, two.data, ROW, ROW, H, hipMemcpyHostToDevice, stream));
  OK(hipMemcpy2DFromArrayAsync(to.data, ROW, array, 0, 0, ROW, H, hipMemcpyDeviceToHost, stream));
  stream.wait();
  CHECK(to.starts_at(2));
  leave_out_if(HIP_RELEASE / 100 == 6, "in the linear copies, HIP 6 takes a row's elements for its bytes");
  OK(hipMemcpyToArray(array, 0, 0, three.data, BYTES, hipMemcpyHostToDevice));
  OK(hipMemcpyFromArray(to.data, array, 0, 0, BYTES, hipMemcpyDeviceToHost));
  CHECK(to.starts_at(3) && GET(hipChannelFormatDesc, hipGetChannelDesc, array).x == 32);
  OK(hipFreeArray(array));
}

FEATURE(driver_arrays) {
  need_images();
  Pinned one(1), to;
  HIP_ARRAY_DESCRIPTOR flat = {N, 0, HIP_AD_FORMAT_SIGNED_INT32, 1};
  HIP_ARRAY3D_DESCRIPTOR deep = {16, 4, 4, HIP_AD_FORMAT_SIGNED_INT32, 1, 0};
  hipArray_t line = GET(hipArray_t, hipArrayCreate, &flat), box = GET(hipArray_t, hipArray3DCreate, &deep);
  OK(hipMemcpyHtoA(line, 0, one.data, BYTES));
  OK(hipMemcpyAtoH(to.data, line, 0, BYTES));
  CHECK(to.starts_at(1));
#if HIP_RELEASE >= 600
  hipChannelFormatDesc format;
  hipExtent extent;
  unsigned flags;
  OK(hipArrayGetInfo(&format, &extent, &flags, box));
  CHECK(format.x == 32 && extent.depth == 4 && GET(HIP_ARRAY_DESCRIPTOR, hipArrayGetDescriptor, line).Width == N);
  CHECK(GET(HIP_ARRAY3D_DESCRIPTOR, hipArray3DGetDescriptor, box).Height == 4);
#endif
  OK(hipArrayDestroy(line));
  OK(hipArrayDestroy(box));
}

#if HIP_RELEASE >= 600
FEATURE(copies_between_arrays) {
  Array a(N, 0), b(N, 0), c(W, H), d(W, H);
  Stream stream;
  Ramp device;
  Pinned one(1), to;
  OK(hipMemcpyHtoAAsync(a, 0, one.data, BYTES, stream));
  OK(hipMemcpyAtoA(b, 0, a, 0, BYTES));
  OK(hipMemcpyAtoD(device.data, b, 0, BYTES));
  add<<<1, N>>>(device.data, 1);
  OK(hipMemcpyDtoA(a, 0, device.data, BYTES));
  OK(hipMemcpyAtoHAsync(to.data, a, 0, BYTES, stream));
  stream.wait();
  CHECK(to.starts_at(2));
  OK(hipMemcpy2DArrayToArray(d, 0, 0, c, 0, 1, ROW, 2, hipMemcpyDeviceToDevice));
  OK(hipMemcpy2DFromArray(to.data, ROW, d, 0, 0, ROW, H, hipMemcpyDeviceToHost));
  CHECK(to.data[0] == W && to.data[2 * W] == 2 * W);
}
#else
ABSENT("HIP 6 has them", copies_between_arrays)
#endif

FEATURE(texture_objects) {
  Array array(W, H);
  hipResourceViewDesc view = {hipResViewFormatSignedInt1, W, H};
  Texture texture(array.resource(), &view);
  CHECK(GET(hipResourceDesc, hipGetTextureObjectResourceDesc, texture.handle).res.array.array == array);
  CHECK(GET(hipResourceViewDesc, hipGetTextureObjectResourceViewDesc, texture.handle).width == W);
  CHECK(GET(hipTextureDesc, hipGetTextureObjectTextureDesc, texture.handle).addressMode[1] == hipAddressModeClamp);
  SAMPLE(texture.handle, EXPECT(tex2D<int>(t, 3, 2) == 2 * W + 3));
#if HIP_RELEASE >= 700
  CHECK(GET(size_t, hipDeviceGetTexture1DLinearMaxWidth, &INT, 0) >= 1 << 20);
#endif
}

FEATURE(driver_texture_objects) {
  Array array(W, H);
  HIP_RESOURCE_DESC resource = {HIP_RESOURCE_TYPE_ARRAY};
  resource.res.array.hArray = array;
  HIP_TEXTURE_DESC sampler = {{HIP_TR_ADDRESS_MODE_CLAMP, HIP_TR_ADDRESS_MODE_CLAMP}, HIP_TR_FILTER_MODE_POINT, HIP_TRSF_READ_AS_INTEGER};
  HIP_RESOURCE_VIEW_DESC view = {HIP_RES_VIEW_FORMAT_SINT_1X32, W, H};
  hipTextureObject_t texture = GET(hipTextureObject_t, hipTexObjectCreate, &resource, &sampler, &view);
  CHECK(GET(HIP_RESOURCE_DESC, hipTexObjectGetResourceDesc, texture).res.array.hArray == array);
  CHECK(GET(HIP_RESOURCE_VIEW_DESC, hipTexObjectGetResourceViewDesc, texture).height == H);
  CHECK(GET(HIP_TEXTURE_DESC, hipTexObjectGetTextureDesc, texture).filterMode == HIP_TR_FILTER_MODE_POINT);
  SAMPLE(texture, EXPECT(tex2D<int>(t, 3, 2) == 2 * W + 3));
  OK(hipTexObjectDestroy(texture));
}

FEATURE(layers) {
  Array planes(16, 4, 4, hipArrayLayered);
  SAMPLE(Texture(planes.resource()).handle, EXPECT(tex2DLayered<int>(t, 3, 1, 2) == 128 + 16 + 3));
  leave_out_if(HIP_RELEASE < 600, "HIP 5.2 refuses to copy to layers of lines");
  Array lines(W, 0, H, hipArrayLayered);
  SAMPLE(Texture(lines.resource()).handle, EXPECT(tex1DLayered<int>(t, 3, 2) == 2 * W + 3));
}

#ifdef __gfx90a__
#define SAMPLE_LEVEL(object, ...) SAMPLE(object, )
#else
#define SAMPLE_LEVEL SAMPLE
#endif

FEATURE(levels_of_detail_and_gradients) {
  leave_out_if(gpu_is("gfx90a"), "gfx90a has no such instructions");
  Array line(N, 0), plane(W, H), box(16, 4, 4);
  SAMPLE_LEVEL(Texture(line.resource()).handle, EXPECT(tex1DLod<int>(t, 3, 0) == 3));
  SAMPLE_LEVEL(Texture(plane.resource()).handle, EXPECT(tex2DLod<int>(t, 3, 1, 0) == W + 3));
  SAMPLE_LEVEL(Texture(box.resource()).handle, EXPECT(tex3DLod<int>(t, 3, 1, 2, 0) == 128 + 16 + 3));
  SAMPLE_LEVEL(Texture(line.resource()).handle, EXPECT(tex1DGrad<int>(t, 3, 0, 0) == 3));
  SAMPLE_LEVEL(Texture(plane.resource()).handle, EXPECT(tex2DGrad<int>(t, 3, 1, {0, 0}, {0, 0}) == W + 3));
}

FEATURE(mipmaps) {
  need_images();
  hipMipmappedArray_t levels;
  hipError_t status = hipMallocMipmappedArray(&levels, &INT, {W, H, 0}, 2, 0);
  leave_out_if(status == hipErrorNotSupported && hipGetLastError(), "this release has no mipmaps on Linux");
  OK(status);
  CHECK(GET(hipArray_t, hipGetMipmappedArrayLevel, levels, 1));
  OK(hipFreeMipmappedArray(levels));
}

FEATURE(cube_maps) {
  need_images();
  hipArray_t cube;
  hipError_t status = hipMalloc3DArray(&cube, &INT, {4, 4, 6}, hipArrayCubemap);
  leave_out_if(status != hipSuccess && hipGetLastError(), "this release refuses to make one");
  OK(hipFreeArray(cube));
}

FEATURE(surfaces) {
  leave_out_if(HIP_RELEASE < 600, "HIP 5.2 converts a surface's integers to floats");
  Array line(N, 0, 0, hipArraySurfaceLoadStore), box(16, 4, 4, hipArraySurfaceLoadStore);
  hipResourceDesc first = line.resource(), second = box.resource();
  hipSurfaceObject_t one = GET(hipSurfaceObject_t, hipCreateSurfaceObject, &first), three = GET(hipSurfaceObject_t, hipCreateSurfaceObject, &second);
  SAMPLE(one, int value; surf1Dread(&value, t, 4 * 7, 0); surf1Dwrite(-value, t, 0));
  SAMPLE(three, int value; surf3Dread(&value, t, 4 * 3, 1, 2); surf3Dwrite(-value, t, 0, 0, 1));
  SAMPLE(Texture(first).handle, EXPECT(tex1D<int>(t, 0) == -7));
  SAMPLE(Texture(second).handle, EXPECT(tex3D<int>(t, 0, 0, 1) == -147));
  OK(hipDestroySurfaceObject(one));
  OK(hipDestroySurfaceObject(three));
}

texture<int, 1> line_reference;
texture<int, 2> plane_reference;

FEATURE(texture_references) {
  Array array(W, H);
  Ramp values;
  size_t offset;
  OK(hipBindTexture(&offset, &line_reference, values.data, &INT, BYTES));
  SAMPLE(0, EXPECT(tex1Dfetch(line_reference, 9) == 9));
  CHECK(GET(size_t, hipGetTextureAlignmentOffset, &line_reference) == 0);
  CHECK(GET(const textureReference *, hipGetTextureReference, &line_reference));
  OK(hipUnbindTexture(&line_reference));
  OK(hipBindTexture2D(&offset, &plane_reference, values.data, &INT, W, H, ROW));
  SAMPLE(0, EXPECT(tex2D(plane_reference, 3, 1) == W + 3));
  OK(hipUnbindTexture(&plane_reference));
  OK(hipBindTextureToArray(&plane_reference, array, &INT));
  SAMPLE(0, EXPECT(tex2D(plane_reference, 3, 2) == 2 * W + 3));
  OK(hipUnbindTexture(&plane_reference));
}
