// The HIP runtime, on the emulated machine. Where AMD's header is at hand, it checks signatures and constants.
#include <cstdio>
#include <cstring>

#if __has_include(<hip/hip_runtime_api.h>)
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
static_assert(hipErrorOutOfMemory == 2 && hipErrorNotReady == 600 && hipErrorPeerAccessAlreadyEnabled == 704);
static_assert(hipStreamNonBlocking == 1 && hipEventDisableTiming == 2 && hipHostMallocPortable == 1);
#else
typedef int hipError_t, hipDevice_t;
typedef void *hipModule_t, *hipFunction_t, *hipStream_t, *hipEvent_t, *hipDeviceptr_t, *hipGraph_t, *hipGraphExec_t, *hipGraphNode_t;
enum hipStreamCaptureMode { hipStreamCaptureModeRelaxed = 2 };
struct hipDeviceProp_t { char name[256], others[140], gcnArchName[256]; };
#endif

#include "machine.h"

#define ANSWER(expression) { return (hipError_t)(expression); }
#define CALL(expression) { current = current < NVIDIA_DEVICES ? NVIDIA_DEVICES : current; ANSWER(expression) }
#define GIVE(place, value) CALL((*place = value, OK))
extern "C" {
hipError_t hipInit(unsigned flags) ANSWER(flags != 0)
hipError_t hipRuntimeGetVersion(int *version) GIVE(version, 60342134)
hipError_t hipGetDeviceCount(int *count) GIVE(count, DEVICES - NVIDIA_DEVICES)
hipError_t hipDeviceGetName(char *name, int length, hipDevice_t) ANSWER(std::snprintf(name, length, "emulated GPU") < 0)
hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int)
    ANSWER(!std::strcpy(properties->gcnArchName, "gfx942:sramecc+:xnack-"))
hipError_t hipGetDevice(int *device) GIVE(device, current - NVIDIA_DEVICES)
hipError_t hipSetDevice(int device) GIVE(&current, device + NVIDIA_DEVICES)
hipError_t hipGetLastError() ANSWER(OK)
const char *hipGetErrorString(hipError_t) { return "an emulated error"; }
hipError_t hipDeviceSynchronize() CALL(synchronize())
hipError_t hipMemGetInfo(size_t *free, size_t *total) CALL(memory_info(free, total))
hipError_t hipMalloc(void **address, size_t nbytes) CALL(allocate(address, nbytes, false))
hipError_t hipFree(void *address) CALL(release(address))
hipError_t hipHostMalloc(void **address, size_t nbytes, unsigned flags) CALL(flags == 1 ? allocate(address, nbytes, true) : INVALID_VALUE)
hipError_t hipMemcpyHtoDAsync(hipDeviceptr_t target, void *source, size_t nbytes, hipStream_t stream)
    CALL(copy(target, current, source, -1, nbytes, stream))
hipError_t hipMemcpyDtoHAsync(void *target, hipDeviceptr_t source, size_t nbytes, hipStream_t stream)
    CALL(copy(target, -1, source, current, nbytes, stream))
hipError_t hipMemcpyPeerAsync(void *target, int here, const void *source, int there, size_t nbytes, hipStream_t stream)
    CALL(copy(target, here + NVIDIA_DEVICES, source, there + NVIDIA_DEVICES, nbytes, stream))
hipError_t hipDeviceCanAccessPeer(int *can, int, int) GIVE(can, 1)
hipError_t hipDeviceEnablePeerAccess(int peer, unsigned flags) CALL(flags ? INVALID_VALUE : connect(peer + NVIDIA_DEVICES))
hipError_t hipModuleLoadData(hipModule_t *module, const void *image) CALL(load((void **)module, image))
hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name)
    CALL(find_function((void **)function, module, name))
hipError_t hipModuleUnload(hipModule_t module) CALL(unload(module))
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                                 unsigned bz, unsigned shared, hipStream_t stream, void **arguments, void **extra)
    CALL(launch(function, {gx, gy, gz, bx, by, bz, shared}, stream, arguments, extra))
hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags) CALL(new_stream((void **)stream, flags == 1))
hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) CALL(begin_capture(stream, mode == hipStreamCaptureModeRelaxed))
hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t *graph) CALL(end_capture(stream, (void **)graph))
hipError_t hipGraphInstantiate(hipGraphExec_t *ready, hipGraph_t graph, hipGraphNode_t *, char *, size_t) GIVE(ready, (hipGraphExec_t) new Graph(*(Graph *)graph))
hipError_t hipGraphLaunch(hipGraphExec_t graph, hipStream_t stream) CALL(launch_graph(graph, stream))
hipError_t hipGraphDestroy(hipGraph_t graph) CALL((delete (Graph *)graph, OK))
hipError_t hipGraphExecDestroy(hipGraphExec_t graph) CALL((delete (Graph *)graph, OK))
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) CALL(flags ? INVALID_VALUE : wait(stream, event))
hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) CALL(flags & ~2 ? INVALID_VALUE : new_event((void **)event, !flags))
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) CALL(record(event, stream))
hipError_t hipEventQuery(hipEvent_t event) CALL(query(event))
hipError_t hipEventSynchronize(hipEvent_t event) CALL(finish(event))
hipError_t hipEventElapsedTime(float *milliseconds, hipEvent_t start, hipEvent_t end) CALL(elapsed(milliseconds, start, end))
}
