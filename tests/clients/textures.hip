// Textures and surfaces: every shape, both filters, each address mode, and the copies to and from arrays.
#include <cstring>

#include "check.h"

constexpr int W = 20, H = 6, D = 3, COUNT = W * H * D;
static float *out;
static std::vector<float> texels(COUNT);

#if __HIP_NO_IMAGE_SUPPORT
#define WITH_IMAGES(...)
#else
#define WITH_IMAGES(...) __VA_ARGS__
#endif

typedef hipTextureObject_t Texture;
__global__ void fetch(float *out, Texture t) { WITH_IMAGES(*out = tex1Dfetch<float>(t, 7) + tex1Dfetch<float>(t, COUNT);) }
__global__ void line(float *out, Texture t, float x) { WITH_IMAGES(*out = tex1D<float>(t, x);) }
__global__ void plane(float *out, Texture t, float x, float y) { WITH_IMAGES(*out = tex2D<float>(t, x, y);) }
__global__ void box(float *out, Texture t, float x, float y, float z) { WITH_IMAGES(*out = tex3D<float>(t, x, y, z);) }
__global__ void layer(float *out, Texture t, float x, float y, int n) { WITH_IMAGES(*out = tex2DLayered<float>(t, x, y, n);) }
__global__ void blue(float *out, Texture t) { WITH_IMAGES(*out = tex2D<float4>(t, 1.5f, 0.5f).z;) }

// Releases of HIP disagree on which component is red.
__global__ void gather(float *out, Texture t, int component) {
#ifndef __gfx90a__
  WITH_IMAGES(*(float4 *)out = tex2Dgather<float4>(t, 3, 2, component);)
#endif
}

__global__ void mirror(hipSurfaceObject_t to, hipSurfaceObject_t from) {
  WITH_IMAGES(float value; surf2Dread(&value, from, 4 * threadIdx.x, threadIdx.y);
              surf2Dwrite(value, to, 4 * (W - 1 - threadIdx.x), threadIdx.y);)
}

static float texel(int x, int y = 0, int z = 0) { return texels[(z * H + y) * W + x]; }

static float result(int index = 0) {
  float value;
  OK(hipMemcpy(&value, out + index, sizeof value, hipMemcpyDeviceToHost));
  return value;
}

static hipResourceDesc filled_array(size_t height, size_t depth, unsigned flags = 0,
                                    hipChannelFormatDesc format = hipCreateChannelDesc<float>(), void *from = texels.data()) {
  hipResourceDesc resource = {hipResourceTypeArray};
  OK(hipMalloc3DArray(&resource.res.array.array, &format, {W, height, depth}, flags));
  hipMemcpy3DParms copy = {};
  copy.srcPtr = make_hipPitchedPtr(from, 4 * W, W, H), copy.dstArray = resource.res.array.array;
  copy.extent = {W, height ? height : 1, depth ? depth : 1}, copy.kind = hipMemcpyHostToDevice;
  OK(hipMemcpy3D(&copy));
  return resource;
}

static Texture view(hipResourceDesc resource, hipTextureFilterMode filter = hipFilterModePoint,
                    hipTextureAddressMode edge = hipAddressModeClamp, bool normalised = false,
                    hipTextureReadMode read = hipReadModeElementType) {
  hipTextureDesc sampler = {{edge, edge, edge}, filter, read};
  sampler.normalizedCoords = normalised;
  Texture texture;
  OK(hipCreateTextureObject(&texture, &resource, &sampler, nullptr));
  return texture;
}

static float at(Texture texture, float x, float y) { return plane<<<1, 1>>>(out, texture, x, y), result(); }

// It cannot gather, or blend in three dimensions.
static bool is_gfx90a() {
  hipDeviceProp_t device;
  OK(hipGetDeviceProperties(&device, 0));
  return strstr(device.gcnArchName, "gfx90a");
}

static void sample_arrays() {
  hipResourceDesc flat = filled_array(H, 0);
  CHECK(at(view(flat), 3.9f, 2.1f) == texel(3, 2));
  CHECK(at(view(flat), -5, 100) == texel(0, H - 1));
  CHECK(at(view(flat, hipFilterModePoint, hipAddressModeBorder), W + 0.5f, 1) == 0);
  CHECK(at(view(flat, hipFilterModePoint, hipAddressModeWrap, true), 1 + 2.5f / W, -0.5f / H) == texel(2, H - 1));
  CHECK(at(view(flat, hipFilterModePoint, hipAddressModeMirror, true), 1 + 2.5f / W, -1.5f / H) == texel(W - 3, 1));
  CHECK(at(view(flat, hipFilterModeLinear), 3.75f, 2.5f) == 0.75f * texel(3, 2) + 0.25f * texel(4, 2));
  CHECK(at(view(flat, hipFilterModeLinear), 4, 3) == (texel(3, 2) + texel(4, 2) + texel(3, 3) + texel(4, 3)) / 4);
  if (!is_gfx90a()) {
    gather<<<1, 1>>>(out, view(flat), 0);
    if (result() <= 1) gather<<<1, 1>>>(out, view(flat), 1);
    CHECK(result(0) == texel(2, 2) && result(1) == texel(3, 2) && result(2) == texel(3, 1) && result(3) == texel(2, 1));
    box<<<1, 1>>>(out, view(filled_array(H, D), hipFilterModeLinear), 5.5f, 4.5f, 2);
    CHECK(result() == (texel(5, 4, 1) + texel(5, 4, 2)) / 2);
  }

  line<<<1, 1>>>(out, view(filled_array(0, 0)), 11.5f);
  CHECK(result() == texel(11));
  box<<<1, 1>>>(out, view(filled_array(H, D)), 5.5f, 4.5f, 1.5f);
  CHECK(result() == texel(5, 4, 1));
  layer<<<1, 1>>>(out, view(filled_array(H, D, hipArrayLayered)), 5.5f, 4.5f, 2);
  CHECK(result() == texel(5, 4, 2));

  std::vector<uchar4> pixels(COUNT, make_uchar4(0, 0, 51, 0));
  hipResourceDesc picture = filled_array(H, 0, 0, hipCreateChannelDesc(8, 8, 8, 8, hipChannelFormatKindUnsigned), pixels.data());
  blue<<<1, 1>>>(out, view(picture, hipFilterModePoint, hipAddressModeClamp, false, hipReadModeNormalizedFloat));
  CHECK(result() == 0.2f);
}

static void use_surfaces() {
  unsigned flags = HIP_VERSION_MAJOR > 5 ? hipArraySurfaceLoadStore : 0;
  hipResourceDesc arrays[] = {filled_array(H, 0, flags), filled_array(H, 0, flags)};
  hipSurfaceObject_t surfaces[2];
  for (int i : {0, 1}) OK(hipCreateSurfaceObject(&surfaces[i], &arrays[i]));
  mirror<<<1, dim3(W, H)>>>(surfaces[0], surfaces[1]);
  float got[H][W];
  OK(hipMemcpy2DFromArray(got, 4 * W, arrays[0].res.array.array, 0, 0, 4 * W, H, hipMemcpyDeviceToHost));
  for (int i = 0; i < W * H; i++) CHECK(got[i / W][i % W] == texel(W - 1 - i % W, i / W));
}

__global__ void idle() {}

int main() {
  for (int i = 0; i < COUNT; i++) texels[i] = i * i % 97 + 1;
  OK(hipMalloc(&out, 16));

  float *rows, back[H][W];
  size_t pitch;
  OK(hipMallocPitch((void **)&rows, &pitch, 4 * W, H));
  OK(hipMemcpy2D(rows, pitch, texels.data(), 4 * W, 4 * W, H, hipMemcpyHostToDevice));
  OK(hipMemcpy2D(back, 4 * W, rows, pitch, 4 * W, H, hipMemcpyDeviceToHost));
  OK(hipMemset(out, 0, 16));
  CHECK(pitch >= 4 * W && back[H - 1][W - 1] == texel(W - 1, H - 1));

  int has_images;
  OK(hipDeviceGetAttribute(&has_images, hipDeviceAttributeImageSupport, 0));
  puts(has_images ? "with images" : "without images");
  if (!has_images) {
    idle<<<1, 1>>>();
    OK(hipDeviceSynchronize());
    return 0;
  }

  hipResourceDesc pitched = {hipResourceTypePitch2D};
  pitched.res.pitch2D = {rows, hipCreateChannelDesc<float>(), W, H, pitch};
  CHECK(at(view(pitched), 19.5f, 4.5f) == texel(19, 4));

  hipResourceDesc linear = {hipResourceTypeLinear};
  linear.res.linear = {nullptr, hipCreateChannelDesc<float>(), 4 * COUNT};
  OK(hipMalloc(&linear.res.linear.devPtr, 4 * COUNT));
  OK(hipMemcpy(linear.res.linear.devPtr, texels.data(), 4 * COUNT, hipMemcpyHostToDevice));
  fetch<<<1, 1>>>(out, view(linear));
  CHECK(result() == texel(7));

  sample_arrays();
  use_surfaces();
}
