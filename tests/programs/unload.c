/* Opens and closes the library under both its names, as OpenMP runtimes do. */
#include <dlfcn.h>

#include "common.h"

int main(void) {
  for (int i = 0; i < 8; i++) {
    void *library = dlopen(i % 2 ? "libhsa-runtime64.so" : "libhsa-runtime64.so.1", RTLD_NOW);
    CHECK(library && dlsym(library, "hsa_doorbell_version"));
    hsa_status_t (*init)(void) = dlsym(library, "hsa_init");
    hsa_status_t (*shut_down)(void) = dlsym(library, "hsa_shut_down");
    OK(init());
    if (i < 4) OK(shut_down());
    CHECK(dlclose(library) == 0);
    preempted();
  }
  return 0;
}
