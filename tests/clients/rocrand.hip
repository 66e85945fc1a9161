// The kernels of the prebuilt rocRAND library, against the same engines run on the host.
#include "check.h"

#define FQUALIFIERS __forceinline__ __host__ __device__
#include <rocrand/rocrand.h>
#include <rocrand/rocrand_kernel.h>

const size_t N = 1024;
const unsigned long long SEED = 1;

// The first N values that `generate` draws from a new generator.
template <class T, class Generate> std::vector<T> drawn(rocrand_rng_type kind, Generate generate) {
  DeviceArray<T> values(N);
  rocrand_generator generator;
  CHECK(rocrand_create_generator(&generator, kind) == ROCRAND_STATUS_SUCCESS);
  CHECK(rocrand_set_seed(generator, SEED) == ROCRAND_STATUS_SUCCESS);
  CHECK(generate(generator, values.data, N) == ROCRAND_STATUS_SUCCESS);
  const auto found = values.read();
  CHECK(rocrand_destroy_generator(generator) == ROCRAND_STATUS_SUCCESS);
  return found;
}

void philox_uniform() {
  rocrand_state_philox4x32_10 state;
  rocrand_init(SEED, 0, 0, &state);
  for (float value : drawn<float>(ROCRAND_RNG_PSEUDO_PHILOX4_32_10, rocrand_generate_uniform))
    CHECK(value == rocrand_uniform(&state));
}

void philox_normal() {
  rocrand_state_philox4x32_10 state;
  rocrand_init(SEED, 0, 0, &state);
  auto standard_normal = [](rocrand_generator generator, float *values, size_t size) {
    return rocrand_generate_normal(generator, values, size, 0, 1);
  };
  for (float value : drawn<float>(ROCRAND_RNG_PSEUDO_PHILOX4_32_10, standard_normal))
    CHECK(fabsf(value - rocrand_normal(&state)) < 1e-5f);
}

// The library gives each thread a subsequence of its own.
void xorwow_integers() {
  const auto found = drawn<unsigned>(ROCRAND_RNG_PSEUDO_XORWOW, rocrand_generate);
  for (size_t i = 0; i < N; i++) {
    rocrand_state_xorwow state;
    rocrand_init(SEED, i, 0, &state);
    CHECK(found[i] == rocrand(&state));
  }
}

// With an argument it also runs XORWOW, which first seeds 131,072 engines.
int main(int argc, char **) {
  RUN(philox_uniform);
  RUN(philox_normal);
  if (argc > 1) RUN(xorwow_integers);
}
