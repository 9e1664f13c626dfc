// The CUDA driver, on the emulated machine. It is compiled against NVIDIA's own header, and cuda-bindings
// loads it as it would the real one.
#include <cuda.h>

#include <cstdio>
#include <cstring>
#include <map>
#include <string>

#include "machine.h"

static_assert(CUDA_ERROR_OUT_OF_MEMORY == 2 && CUDA_ERROR_NOT_READY == 600 && CUDA_ERROR_TOO_MANY_PEERS == 711);
static_assert(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED == 704);

namespace {
const int CAPABILITIES[NVIDIA_DEVICES] = {90, 75, 90};
thread_local std::vector<int> pushed;
CUcontext context_of(int device) { return (CUcontext)(size_t)(device + 1); }
int device_of(CUcontext context) { return (int)(size_t)context - 1; }
}  // namespace

#define CALL(expression) { return (CUresult)(expression); }
#define GIVE(place, value) { *place = value; return CUDA_SUCCESS; }
extern "C" {
size_t emulated_contexts;
CUresult cuInit(unsigned flags) CALL(flags != 0)
CUresult cuDriverGetVersion(int *version) GIVE(version, CUDA_VERSION)
// NVRTC asks for the driver's cache through this, and does without.
CUresult cuGetExportTable(const void **, const CUuuid *) CALL(CUDA_ERROR_NOT_SUPPORTED)
CUresult cuGetErrorString(CUresult, const char **text) GIVE(text, "an emulated error")
CUresult cuDeviceGetCount(int *count) GIVE(count, NVIDIA_DEVICES)
CUresult cuDeviceGet(CUdevice *device, int number) GIVE(device, number)
CUresult cuDeviceGetName(char *name, int length, CUdevice) CALL(std::snprintf(name, length, "emulated GPU") < 0)
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) GIVE(
    value, attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? CAPABILITIES[device] / 10
           : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? CAPABILITIES[device] % 10 : 1)
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) GIVE(context, (emulated_contexts++, context_of(device)))
CUresult cuCtxGetCurrent(CUcontext *context) GIVE(context, context_of(current < NVIDIA_DEVICES ? current : -1))
CUresult cuCtxSetCurrent(CUcontext context) GIVE(&current, device_of(context))
CUresult cuCtxPushCurrent(CUcontext context) GIVE(&current, (pushed.push_back(current), device_of(context)))
CUresult cuCtxPopCurrent(CUcontext *context) {
    *context = context_of(current), current = pushed.back();
    pushed.pop_back();
    return CUDA_SUCCESS;
}
CUresult cuCtxSynchronize() CALL(synchronize())
CUresult cuMemGetInfo(size_t *free, size_t *total) CALL(memory_info(free, total))
CUresult cuMemAlloc(CUdeviceptr *address, size_t nbytes) CALL(allocate((void **)address, nbytes, false))
CUresult cuMemFree(CUdeviceptr address) CALL(release((void *)address))
CUresult cuMemHostAlloc(void **address, size_t nbytes, unsigned flags)
    CALL(flags == CU_MEMHOSTALLOC_PORTABLE ? allocate(address, nbytes, true) : INVALID_VALUE)
CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void *source, size_t nbytes, CUstream stream)
    CALL(copy((void *)target, current, source, -1, nbytes, stream))
CUresult cuMemcpyDtoHAsync(void *target, CUdeviceptr source, size_t nbytes, CUstream stream)
    CALL(copy(target, -1, (void *)source, current, nbytes, stream))
CUresult cuMemcpyPeerAsync(CUdeviceptr target, CUcontext here, CUdeviceptr source, CUcontext there, size_t nbytes, CUstream stream)
    CALL(copy((void *)target, device_of(here), (void *)source, device_of(there), nbytes, stream))
CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) GIVE(can, CAPABILITIES[device] == CAPABILITIES[peer])
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) CALL(flags ? INVALID_VALUE : connect(device_of(peer)))
CUresult cuModuleLoadData(CUmodule *module, const void *image) CALL(load((void **)module, image))
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
    CALL(find_function((void **)function, module, name))
CUresult cuModuleUnload(CUmodule module) CALL(unload(module))
CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void **arguments, void **extra)
    CALL(launch(function, {gx, gy, gz, bx, by, bz, shared}, stream, arguments, extra))
CUresult cuStreamCreate(CUstream *stream, unsigned flags) CALL(new_stream((void **)stream, flags == CU_STREAM_NON_BLOCKING))
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) CALL(begin_capture(stream, mode == CU_STREAM_CAPTURE_MODE_RELAXED))
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) CALL(end_capture(stream, (void **)graph))
CUresult cuGraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph, unsigned long long) GIVE(ready, (CUgraphExec) new Graph(*(Graph *)graph))
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) CALL(launch_graph(graph, stream))
CUresult cuGraphDestroy(CUgraph graph) CALL((delete (Graph *)graph, OK))
CUresult cuGraphExecDestroy(CUgraphExec graph) CALL((delete (Graph *)graph, OK))
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) CALL(flags ? INVALID_VALUE : wait(stream, event))
CUresult cuEventCreate(CUevent *event, unsigned flags)
    CALL(flags & ~CU_EVENT_DISABLE_TIMING ? INVALID_VALUE : new_event((void **)event, !flags))
CUresult cuEventRecord(CUevent event, CUstream stream) CALL(record(event, stream))
CUresult cuEventQuery(CUevent event) CALL(query(event))
CUresult cuEventSynchronize(CUevent event) CALL(finish(event))
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) CALL(elapsed(milliseconds, start, end))


#define F(name) {#name, (void *)&name}
CUresult cuGetProcAddress(const char *name, void **function, int, cuuint64_t, CUdriverProcAddressQueryResult *) {
    static const std::map<std::string, void *> functions = {
        F(cuInit), F(cuDriverGetVersion), F(cuGetErrorString), F(cuDeviceGetCount), F(cuDeviceGet), F(cuDeviceGetName),
        F(cuDeviceGetAttribute), F(cuDevicePrimaryCtxRetain), F(cuCtxGetCurrent), F(cuCtxSetCurrent), F(cuCtxPushCurrent),
        F(cuCtxPopCurrent), F(cuCtxSynchronize), F(cuMemGetInfo), F(cuMemAlloc), F(cuMemFree), F(cuMemHostAlloc),
        F(cuMemcpyHtoDAsync), F(cuMemcpyDtoHAsync), F(cuMemcpyPeerAsync), F(cuDeviceCanAccessPeer), F(cuCtxEnablePeerAccess),
        F(cuModuleLoadData), F(cuModuleGetFunction), F(cuModuleUnload), F(cuLaunchKernel), F(cuStreamCreate),
        F(cuStreamWaitEvent), F(cuEventCreate), F(cuEventRecord), F(cuEventQuery), F(cuEventSynchronize), F(cuEventElapsedTime),
        F(cuStreamBeginCapture), F(cuStreamEndCapture), F(cuGraphInstantiateWithFlags), F(cuGraphLaunch), F(cuGraphDestroy),
        F(cuGraphExecDestroy),
    };
    GIVE(function, functions.count(name) ? functions.at(name) : nullptr)
}
}
