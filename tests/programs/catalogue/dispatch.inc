/* Packets that are malformed, or do not fit their kernel. */

BUG(grid_wraps_to_zero, "grid-limits") {
  uint32_t blocks = fixed ? 2 : 1u << 26;
  run(dispatch("empty", blocks * 64, NULL, 0));
}

/* Runs `geometry`, which learns the size of its work-group from the hidden arguments. */
static void run_geometry(uint32_t items, struct hidden hidden) {
  uint32_t *out = (uint32_t *)host_buffer(0);
  dispatch_t p = dispatch("geometry", items, out, 0);
  memcpy((char *)p.kernarg_address + 8, &hidden, sizeof hidden);
  run(p);
  CHECK(out[0] == 64);
}

BUG(grid_wraps_to_a_small_one, "grid-limits") {
  uint32_t blocks = fixed ? 2 : (1u << 26) + 2;
  run_geometry(blocks * 64, (struct hidden){{blocks, 1, 1}, {64, 1, 1}});
}

BUG(unused_dimensions_left_zero, "grid-limits") {
  dispatch_t p = dispatch("fill", 100, device_buffer(), 0);
  p.grid_size_y = p.grid_size_z = p.workgroup_size_y = p.workgroup_size_z = fixed;
  run(p);
}

BUG(no_dimensions, "grid-limits") {
  dispatch_t p = dispatch("fill", 10, device_buffer(), 0);
  p.setup = fixed ? 3 : 0;
  run(p);
}

BUG(work_group_too_large, "grid-limits") {
  dispatch_t p = dispatch("empty", 1024, NULL, 0);
  p.setup = 2;
  p.workgroup_size_x = 1024;
  p.grid_size_y = 2;
  p.workgroup_size_y = fixed ? 1 : 2;
  run(p);
}

BUG(hidden_arguments_left_zero, "implicit-kernargs-unset") {
  run_geometry(100, fixed ? (struct hidden){{1, 1, 1}, {64, 1, 1}, {36}} : (struct hidden){0});
}

BUG(block_count_rounded_up, "implicit-kernargs-unset") {
  dispatch_t p = dispatch("hidden", 100, host_buffer(0), sizeof(struct hidden) / 4);
  struct hidden hidden = {{fixed ? 1 : 2, 1, 1}, {64, 1, 1}, {36}};
  memcpy((char *)p.kernarg_address + 16, &hidden, sizeof hidden);
  run(p);
}

WARNED(grid_stride_loop_in_a_partial_group, "partial-work-group") {
  uint32_t items = fixed ? 128 : 100;
  hsa_executable_t uniform = load_file("tests/kernels/uniform.gfx90a.hsaco");
  dispatch_t p = dispatch_from(uniform, "stride", items, host_buffer(0), 64);
  struct hidden hidden = {{items / 64, 1, 1}, {64, 1, 1}, {items % 64}};
  memcpy((char *)p.kernarg_address + 16, &hidden, sizeof hidden);
  run(p);
}

BUG(no_room_for_hidden_arguments, "implicit-kernargs-unset") {
  dispatch_t p = dispatch(fixed ? "count" : "geometry", 64, host_buffer(0), 0);
  p.kernarg_address = memcpy(kernarg_buffer() + BYTES - 16, p.kernarg_address, 8);
  run(p);
}

BUG(arguments_misaligned, "kernarg-layout") {
  dispatch_t p = fill(device_buffer(), 1);
  p.kernarg_address = memcpy(kernarg_buffer() + (fixed ? 16 : 8), p.kernarg_address, 16);
  run(p);
}

BUG(arguments_null, "kernarg-layout") {
  dispatch_t p = dispatch(fixed ? "empty" : "fill", 64, NULL, 0);
  p.kernarg_address = NULL;
  run(p);
}

BUG(pointer_packed_at_the_wrong_offset, "kernarg-layout") {
  uint8_t *from = filled_device_buffer(1);
  dispatch_t p = copy(device_buffer(), NULL);
  memcpy((char *)p.kernarg_address + (fixed ? 8 : 4), &from, sizeof from);
  run(p);
}

static void run_with_arguments_at(void *place) {
  dispatch_t p = fill(device_buffer(), 1);
  OK(hsa_memory_copy(place, p.kernarg_address, sizeof(struct arguments)));
  p.kernarg_address = place;
  run(p);
}

BUG(arguments_on_the_stack, "kernarg-wrong-pool") {
  _Alignas(16) uint8_t local[16];
  run_with_arguments_at(fixed ? device_buffer() : local);
}

BUG(arguments_not_granted, "kernarg-wrong-pool") {
  run_with_arguments_at(fixed ? host_buffer(0) : private_host_buffer(0));
}

BUG(null_kernel_object, "malformed-packet") {
  dispatch_t p = fill(device_buffer(), 1);
  if (fixed) p.reserved2 = 1234;
  if (!fixed) p.kernel_object = 0;
  run(p);
}

BUG(unknown_packet_type, "malformed-packet") {
  dispatch_t p = fill(device_buffer(), 1);
  if (!fixed) p.header |= 0x40;
  run(p);
}

BUG(reserved_fence_scope, "malformed-packet") {
  dispatch_t p = fill(device_buffer(), 1);
  p.header = HEADER(KERNEL_DISPATCH, 1, SYSTEM, fixed ? SYSTEM : AGENT | SYSTEM);
  run(p);
}

BUG(pointer_given_as_a_signal, "malformed-packet") {
  hsa_queue_t *q = new_queue();
  hsa_signal_t met = new_signal(0);
  submit(q, fixed ? met : (hsa_signal_t){(uintptr_t)&met}, NO_SIGNAL);
  drain(q);
}

static void run_reverse(uint32_t group_bytes) {
  dispatch_t p = dispatch("reverse", 64, filled_device_buffer(1), 0);
  p.group_segment_size = group_bytes;
  run(p);
}

BUG(dynamic_group_memory_forgotten, "group-segment-too-small") { run_reverse(fixed ? 256 : 0); }
BUG(group_memory_one_word_short, "group-segment-too-small") { run_reverse(fixed ? 260 : 252); }
BUG(group_memory_above_the_limit, "group-segment-too-small") { run_reverse(65536 + !fixed); }

BUG(scratch_forgotten, "private-segment-too-small") {
  dispatch_t p = dispatch("stack", 64, device_buffer(), 5);
  p.private_segment_size = fixed ? p.private_segment_size + 64 : 0;
  run(p);
}
