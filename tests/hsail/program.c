/* HSAIL as programs for HSA 1.0 use it. Its arguments are kernels.hsail, caller.hsail and
 * callee.hsail, assembled. */
#include "../programs/common.h"

#include <hsa/hsa_ext_finalize.h>

#define ITEMS 1000
#define GROUP 256

static hsa_ext_module_t read_module(const char *path) {
  FILE *file = fopen(path, "rb");
  void *bytes = malloc(1 << 20);
  CHECK(file && fread(bytes, 1, 1 << 20, file) > 0);
  fclose(file);
  return bytes;
}

static hsa_status_t give(size_t size, hsa_callback_data_t unused, void **address) {
  (void)unused;
  *address = malloc(size);
  return HSA_STATUS_SUCCESS;
}

static hsa_status_t finalize(hsa_ext_program_t program, hsa_code_object_t *code) {
  hsa_isa_t isa;
  hsa_ext_control_directives_t none = {0};
  OK(hsa_agent_get_info(gpu, HSA_AGENT_INFO_ISA, &isa));
  return hsa_ext_program_finalize(program, isa, 0, none, "", HSA_CODE_OBJECT_TYPE_PROGRAM, code);
}

static void run(hsa_executable_t executable, const char *name, void *first, void *second) {
  hsa_executable_symbol_t symbol;
  OK(hsa_executable_get_symbol(executable, NULL, name, gpu, 0, &symbol));
  void **arguments = (void **)host_buffer(0);
  arguments[0] = first;
  arguments[1] = second;
  hsa_queue_t *queue = new_queue();
  uint64_t id = reserve(queue, 1);
  hsa_kernel_dispatch_packet_t *p = (void *)slot(queue, id);
  p->grid_size_x = ITEMS;
  p->workgroup_size_x = GROUP;
  p->grid_size_y = p->grid_size_z = p->workgroup_size_y = p->workgroup_size_z = 1;
  p->kernarg_address = arguments;
  hsa_signal_t done = p->completion_signal = new_signal(1);
#define ASK(what, field) \
  OK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_##what, &p->field))
  ASK(OBJECT, kernel_object);
  ASK(GROUP_SEGMENT_SIZE, group_segment_size);
  ASK(PRIVATE_SEGMENT_SIZE, private_segment_size);
  uint32_t header = (BARRIER_HEADER & ~0xff) | HSA_PACKET_TYPE_KERNEL_DISPATCH;
  __atomic_store_n((uint32_t *)p, header | 1 << 16, __ATOMIC_RELEASE);
  ring(queue, id);
  wait_zero(done);
  OK(hsa_signal_destroy(done));
  OK(hsa_queue_destroy(queue));
  OK(hsa_amd_memory_pool_free(arguments));
}

static hsa_executable_t new_executable(void) {
  hsa_executable_t executable;
  OK(hsa_executable_create(HSA_PROFILE_FULL, HSA_EXECUTABLE_STATE_UNFROZEN, "", &executable));
  return executable;
}

static void one_module_through_the_table(hsa_ext_module_t module) {
  hsa_ext_finalizer_1_00_pfn_t table;
  hsa_ext_program_t program;
  hsa_code_object_t code, restored;
  OK(hsa_system_get_extension_table(HSA_EXTENSION_FINALIZER, 1, 0, &table));
  OK(table.hsa_ext_program_create(HSA_MACHINE_MODEL_LARGE, HSA_PROFILE_FULL, 0, NULL, &program));
  OK(table.hsa_ext_program_add_module(program, module));
  int again = table.hsa_ext_program_add_module(program, module);
  CHECK(again == HSA_EXT_STATUS_ERROR_MODULE_ALREADY_INCLUDED);
  CHECK((int)hsa_ext_program_add_module(program, NULL) == HSA_EXT_STATUS_ERROR_INVALID_MODULE);
  OK(finalize(program, &code));
  OK(table.hsa_ext_program_destroy(program));
  CHECK((int)hsa_ext_program_destroy(program) == HSA_EXT_STATUS_ERROR_INVALID_PROGRAM);

  void *stored;
  size_t size;
  OK(hsa_code_object_serialize(code, give, (hsa_callback_data_t){0}, "", &stored, &size));
  OK(hsa_code_object_destroy(code));
  OK(hsa_code_object_deserialize(stored, size, "", &restored));
  hsa_code_symbol_t symbol;
  uint32_t bytes;
  OK(hsa_code_object_get_symbol(restored, "&kernels::&square", &symbol));
  OK(hsa_code_symbol_get_info(symbol, HSA_CODE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE, &bytes));
  CHECK(bytes == 16);
  hsa_executable_t executable = new_executable();
  OK(hsa_executable_load_code_object(executable, gpu, restored, ""));
  OK(hsa_executable_freeze(executable, ""));

  /* The full profile lets a kernel use any memory of the process. */
  static float in[ITEMS];
  float out[ITEMS];
  uint32_t *x = (uint32_t *)host_buffer(0);
  for (int i = 0; i < ITEMS; i++) in[i] = x[i] = i;
  run(executable, "&square", out, in);
  run(executable, "&reverse", x, NULL);
  for (unsigned i = 0; i < ITEMS; i++) {
    unsigned first = i - i % GROUP, end = first + GROUP < ITEMS ? first + GROUP : ITEMS;
    CHECK(out[i] == i * i && x[i] == end - 1 - (i - first));
  }
  OK(hsa_amd_memory_pool_free(x));
  OK(hsa_executable_destroy(executable));
  OK(hsa_code_object_destroy(restored));
}

static void two_modules_and_a_host_variable(hsa_ext_module_t caller, hsa_ext_module_t callee) {
  hsa_ext_program_t program;
  hsa_code_object_t code;
  OK(hsa_ext_program_create(HSA_MACHINE_MODEL_LARGE, HSA_PROFILE_FULL, 0, NULL, &program));
  OK(hsa_ext_program_add_module(program, caller));
  CHECK((int)finalize(program, &code) == HSA_EXT_STATUS_ERROR_FINALIZATION_FAILED);
  OK(hsa_ext_program_add_module(program, callee));
  OK(finalize(program, &code));
  hsa_executable_t executable = new_executable();
  hsa_status_t undefined = hsa_executable_load_code_object(executable, gpu, code, "");
  CHECK(undefined == HSA_STATUS_ERROR_VARIABLE_UNDEFINED);
  static uint32_t results[ITEMS];
  OK(hsa_executable_global_variable_define(executable, "&results", results));
  OK(hsa_executable_load_code_object(executable, gpu, code, ""));
  OK(hsa_executable_freeze(executable, ""));
  run(executable, "&apply", NULL, NULL);
  for (unsigned i = 0; i < ITEMS; i++) CHECK(results[i] == i * 3 + i + 100);
  OK(hsa_executable_destroy(executable));
  OK(hsa_code_object_destroy(code));
  OK(hsa_ext_program_destroy(program));
}

int main(int argc, char **argv) {
  CHECK(argc == 4);
  start(1, argv);
  one_module_through_the_table(read_module(argv[1]));
  two_modules_and_a_host_variable(read_module(argv[2]), read_module(argv[3]));
  return finish(true);
}
