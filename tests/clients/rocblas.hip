// rocBLAS's gemm in five types, against products computed on the host. The inputs are small
// integers, so every result must be exact. rocBLAS runs hand-written assembly kernels here, which
// rely on behaviour that compilers avoid.
#include <rocblas/rocblas.h>

#include <cstdint>
#include <cstring>

#include "check.h"

struct Bf16 {
  uint16_t bits = 0;

  Bf16() = default;
  explicit Bf16(float value) {
    uint32_t word;
    memcpy(&word, &value, sizeof word);
    bits = word >> 16;
  }
  explicit operator double() const {
    uint32_t word = uint32_t(bits) << 16;
    float value;
    memcpy(&value, &word, sizeof value);
    return value;
  }
};

struct Shape {
  int m, n, k;
};

// Whole tiles, ragged edges, odd depths, and single rows and columns.
const Shape SHAPES[] = {{1, 1, 1},    {2, 3, 4},     {16, 16, 16}, {17, 19, 23},
                        {33, 31, 7},  {64, 64, 64},  {65, 63, 33}, {128, 128, 32},
                        {1, 130, 50}, {131, 1, 100}, {96, 40, 101}, {200, 136, 12}};

// -1, 0 or 1. With depths below 126, every result fits in the 8 significant bits of a bf16.
static std::vector<int> draw(size_t count) {
  static uint32_t state = 1;
  std::vector<int> values(count);
  for (int &value : values) value = int((state = state * 1664525 + 1013904223) >> 16) % 3 - 1;
  return values;
}

template <class T> static std::vector<T> as(const std::vector<int> &values) {
  std::vector<T> converted;
  for (int value : values) converted.push_back(T(float(value)));
  return converted;
}

struct Types {
  const char *name;
  rocblas_datatype in, out, compute;
};

// Whether D = 2 op(A) op(B) - C is exact, with the padding between columns left alone.
template <class In, class Out, class Scalar>
static bool is_exact(rocblas_handle handle, Types types, Shape shape, bool flip_a, bool flip_b) {
  auto [m, n, k] = shape;
  int padding = m % 2, lda = (flip_a ? k : m) + padding, ldb = (flip_b ? n : k) + padding, ldc = m + padding;
  auto a = draw(lda * (flip_a ? m : k)), b = draw(ldb * (flip_b ? k : n)), c = draw(ldc * n);
  DeviceArray<In> device_a(as<In>(a)), device_b(as<In>(b));
  DeviceArray<Out> device_c(as<Out>(c));
  Scalar alpha = 2, beta = -1;
  auto operation = [](bool flip) { return flip ? rocblas_operation_transpose : rocblas_operation_none; };
  CHECK(rocblas_gemm_ex(handle, operation(flip_a), operation(flip_b), m, n, k, &alpha, device_a.data, types.in, lda,
                        device_b.data, types.in, ldb, &beta, device_c.data, types.out, ldc, device_c.data, types.out,
                        ldc, types.compute, rocblas_gemm_algo_standard, 0, 0) == rocblas_status_success);
  auto got = device_c.read();

  for (int column = 0; column < n; column++)
    for (int row = 0; row < m; row++) {
      int sum = 0;
      for (int i = 0; i < k; i++)
        sum += a[flip_a ? row * lda + i : i * lda + row] * b[flip_b ? i * ldb + column : column * ldb + i];
      c[column * ldc + row] = 2 * sum - c[column * ldc + row];
    }
  for (size_t i = 0; i < c.size(); i++)
    if (double(got[i]) != c[i]) {
      printf("%s %dx%dx%d %c%c: element %zu is %g, not %d\n", types.name, m, n, k, "NT"[flip_a], "NT"[flip_b], i,
             double(got[i]), c[i]);
      return false;
    }
  return true;
}

template <class In, class Out, class Scalar> static bool all_exact(rocblas_handle handle, Types types) {
  int cases = 0, exact = 0;
  for (Shape shape : SHAPES)
    for (int flips = 0; flips < 4; flips++, cases++)
      exact += is_exact<In, Out, Scalar>(handle, types, shape, flips & 1, flips & 2);
  printf("%s: %d of %d exact\n", types.name, exact, cases);
  return exact == cases;
}

int main() {
  rocblas_handle handle;
  CHECK(rocblas_create_handle(&handle) == rocblas_status_success);
  auto f16 = rocblas_datatype_f16_r, bf16 = rocblas_datatype_bf16_r, f32 = rocblas_datatype_f32_r;
  auto f64 = rocblas_datatype_f64_r, i8 = rocblas_datatype_i8_r, i32 = rocblas_datatype_i32_r;
  bool exact = all_exact<_Float16, _Float16, float>(handle, {"f16", f16, f16, f32});
  exact &= all_exact<_Float16, _Float16, _Float16>(handle, {"f16, summed in f16", f16, f16, f16});
  exact &= all_exact<Bf16, Bf16, float>(handle, {"bf16", bf16, bf16, f32});
  exact &= all_exact<int8_t, int32_t, int32_t>(handle, {"int8", i8, i32, i32});
  exact &= all_exact<float, float, float>(handle, {"f32", f32, f32, f32});
  exact &= all_exact<double, double, double>(handle, {"f64", f64, f64, f64});
  CHECK(rocblas_destroy_handle(handle) == rocblas_status_success);
  CHECK(exact);
}
