"""Reaches HIP through dlopen, and refills a buffer that an upload may still be reading."""
import ctypes
import ctypes.util
import sys

hip = ctypes.CDLL(ctypes.util.find_library("amdhip64"))
host, device, stream = (ctypes.c_void_p() for _ in range(3))
size, host_to_device = ctypes.c_size_t(1024), 1

assert hip.hipHostMalloc(ctypes.byref(host), size, 0) == 0
assert hip.hipMalloc(ctypes.byref(device), size) == 0
assert hip.hipStreamCreate(ctypes.byref(stream)) == 0
assert hip.hipMemcpyAsync(device, host, size, host_to_device, stream) == 0
if "fixed" in sys.argv:
    assert hip.hipStreamSynchronize(stream) == 0
ctypes.memset(host, 1, size)
assert hip.hipDeviceSynchronize() == 0
