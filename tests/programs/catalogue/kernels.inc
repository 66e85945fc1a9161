/* Mistakes inside kernels. */

BUG(store_one_word_past_the_end, "kernel-out-of-bounds") {
  run(dispatch("fill", WORDS + !fixed, device_buffer(), 0));
}

BUG(load_before_the_start, "kernel-out-of-bounds") {
  run(dispatch("peek", 1, device_buffer(), (uintptr_t)filled_device_buffer(1) - (fixed ? 0 : 4)));
}

BUG(store_through_null, "kernel-out-of-bounds") {
  run(dispatch("scale", 64, NULL, (uint64_t)!fixed << 32));
}

BUG(fresh_device_memory_computed_on, "uninitialised-read") {
  uint8_t *fresh = device_buffer();
  run(fixed ? copy(device_buffer(), fresh)
            : dispatch("scale", 64, fresh, (uint64_t)64 << 32 | 0x40000000));
  if (fixed) return;
  hsa_signal_t done = new_signal(1);
  download(host_buffer(0), fresh, (hsa_signal_t){0}, done);
  wait_zero(done);
}

WARNED(half_filled_buffer_downloaded, "uninitialised-download") {
  uint8_t *buffer = device_buffer();
  run(dispatch("fill", fixed ? WORDS : WORDS / 2, buffer, 0));
  hsa_signal_t done = new_signal(1);
  download(host_buffer(0), buffer, (hsa_signal_t){0}, done);
  wait_zero(done);
}

static dispatch_t twin(const char *kind, uint8_t *buffer) {
  char name[48];
  snprintf(name, sizeof name, "%s_%s", kind, fixed ? "ok" : "bug");
  dispatch_t p = dispatch_from(load_file("tests/kernels/hazards.gfx90a.hsaco"), name, 256, buffer, 0);
  p.workgroup_size_x = 128;
  return p;
}

/* Runs a kernel of hazards.cl, whose legal twin leaves `first` in the first word. */
static void run_twin(const char *kind, uint32_t first) {
  uint8_t *buffer = host_buffer(0);
  run(twin(kind, buffer));
  CHECK(*(uint32_t *)buffer == first);
}

BUG(tile_read_with_no_barrier, "lds-race") { run_twin("lds_race", 128); }
BUG(total_added_with_no_atomic, "global-race") { run_twin("global_race", 3); }
BUG(load_used_with_no_wait, "missing-waitcnt") { run_twin("missing_waitcnt", 1); }
BUG(lanes_swapped_too_soon, "missing-wait-states") { run_twin("missing_wait_states", 1); }
BUG(float_atomic_in_host_memory, "wrong-memory-grain") { run_twin("wrong_memory_grain", 1); }
BUG(needed_wave_leaves_early, "divergent-barrier") { run_twin("divergent_barrier", 63); }
BUG(unfilled_cells_computed_on, "uninitialised-read") { run_twin("uninitialised_read", 1); }
BUG(lane_spins_on_its_own_wave, "intra-wave-spin") { run_twin("intra_wave_spin", 1); }

BUG(static_group_memory_forgotten, "group-segment-too-small") {
  bool legal = fixed;
  fixed = true;
  dispatch_t p = twin("lds_race", host_buffer(0));
  if (!legal) p.group_segment_size = 0;
  run(p);
}
