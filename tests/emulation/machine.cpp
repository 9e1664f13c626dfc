#include "machine.h"

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <map>
#include <set>
#include <sys/mman.h>

thread_local int current = -1;
std::recursive_mutex machine;
// The tests read and set these.
extern "C" {
size_t emulated_capacity = size_t(4) << 30, emulated_allocations, emulated_waits, emulated_peer_copies, emulated_graph_launches;
}

namespace {
constexpr size_t GUARD = 1 << 16;
struct Allocation { int device; size_t nbytes; };
auto &allocations = *new std::map<const char *, Allocation>;
auto &streams = *new std::deque<Stream>{{0}, {1}, {2}, {3}, {4}};  // the first are the default ones
size_t used[DEVICES];

Stream *stream_of(void *handle) {
    Stream *stream = handle ? (Stream *)handle : current < 0 ? nullptr : &streams[current];
    return stream && stream->device == current ? stream : nullptr;
}

void drain(Stream *stream, size_t position) {
    for (; stream && stream->done < position; stream->done++) {
        stream->work.front()();
        stream->work.pop_front();
    }
}
}  // namespace

void fault(const char *what) {
    std::fprintf(stderr, "emulated GPU: %s\n", what);
    std::abort();
}

bool lies_on(int device, const void *address, size_t nbytes) {
    auto found = allocations.upper_bound((const char *)address);
    if (found-- == allocations.begin()) return false;
    return found->second.device == device && (const char *)address + nbytes <= found->first + found->second.nbytes;
}

Status enqueue(void *handle, std::function<void()> work) {
    LOCKED;
    Stream *stream = stream_of(handle);
    if (!stream) return INVALID_CONTEXT;
    if (stream->capture) return stream->capture->push_back(work), OK;
    stream->work.push_back(work);
    stream->given++;
    return OK;
}

Status memory_info(size_t *free, size_t *total) {
    LOCKED;
    if (current < 0) return INVALID_CONTEXT;
    *total = emulated_capacity, *free = *total - std::min(used[current], *total);
    return OK;
}

// Device memory begins as rubbish, and ends at pages that cannot be touched.
Status allocate(void **address, size_t nbytes, bool is_pinned) {
    LOCKED;
    if (current < 0) return INVALID_CONTEXT;
    if (!nbytes || nbytes % 4096) return INVALID_VALUE;
    if (!is_pinned && used[current] + nbytes > emulated_capacity) return OUT_OF_MEMORY;
    char *start = (char *)mmap(nullptr, nbytes + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + GUARD;
    mprotect(start, nbytes, PROT_READ | PROT_WRITE);
    std::memset(start, 0xFF, std::min(nbytes, size_t(16) << 20));
    allocations[start] = {is_pinned ? -1 : current, nbytes};
    used[current] += is_pinned ? 0 : nbytes, emulated_allocations += !is_pinned;
    *address = start;
    return OK;
}

// It does not wait, so work that still uses the memory will crash.
Status release(void *address) {
    LOCKED;
    auto found = allocations.find((char *)address);
    if (found == allocations.end() || found->second.device != current) return INVALID_VALUE;
    used[current] -= found->second.nbytes;
    munmap((char *)address - GUARD, found->second.nbytes + 2 * GUARD);
    allocations.erase(found);
    return OK;
}

Status copy(void *target, int target_device, const void *source, int source_device, size_t nbytes, void *stream) {
    LOCKED;
    if (!lies_on(target_device, target, nbytes) || !lies_on(source_device, source, nbytes)) return INVALID_VALUE;
    emulated_peer_copies += target_device >= 0 && source_device >= 0;
    return enqueue(stream, [=] { std::memcpy(target, source, nbytes); });
}

Status connect(int peer) {
    LOCKED;
    static std::set<std::pair<int, int>> connected;
    return current < 0 || peer == current ? INVALID_CONTEXT : connected.insert({current, peer}).second ? OK : PEER_ACCESS_IS_ON;
}

// The image is the path of a shared library.
Status load(void **module, const void *image) {
    if (current < 0) return INVALID_CONTEXT;
    if (used[current] >= emulated_capacity) return OUT_OF_MEMORY;
    void *library = dlopen((const char *)image, RTLD_NOW);
    if (!library) fault(dlerror());
    *module = new Module{current, (const Entry *)dlsym(library, "emulated_entry"), library};
    return OK;
}

Status find_function(void **function, void *module, const char *name) {
    *function = module;
    return dlsym(((Module *)module)->library, name) ? OK : INVALID_VALUE;
}

Status unload(void *module) {
    LOCKED;
    ((Module *)module)->entry = nullptr;
    return ((Module *)module)->device == current ? OK : INVALID_CONTEXT;
}

// `shape` is the grid, the block and the bytes of dynamic shared memory.
Status launch(void *function, const unsigned (&shape)[7], void *stream, void **arguments, void **extra) {
    const Module *module = (Module *)function;
    const Index grid = {shape[0], shape[1]};
    const unsigned threads = shape[3];
    if (module->device != current || !module->entry) return INVALID_HANDLE;
    if (!grid.x || !grid.y || grid.y > 65535 || size_t(grid.x) * threads >> 32 || threads != 256) return INVALID_VALUE;
    if (shape[2] != 1 || shape[4] != 1 || shape[5] != 1 || shape[6] || extra) return INVALID_VALUE;
    const std::vector<char> block((char *)*arguments, (char *)*arguments + module->entry->argument_bytes);
    return enqueue(stream, [=] { run_kernel(module->entry, grid, threads, block.data()); });
}

Status begin_capture(void *stream, bool is_relaxed) {
    LOCKED;
    if (!stream || !is_relaxed || stream_of(stream)->capture) return INVALID_VALUE;
    stream_of(stream)->capture = new Graph;
    return OK;
}

Status end_capture(void *stream, void **graph) {
    LOCKED;
    *graph = stream_of(stream)->capture, stream_of(stream)->capture = nullptr;
    return *graph ? OK : INVALID_VALUE;
}

Status launch_graph(void *graph, void *stream) {
    emulated_graph_launches++;
    return enqueue(stream, [graph] { for (auto &work : *(Graph *)graph) work(); });
}

// CUDA's programming guide forbids it while any of the GPU's streams is being captured.
Status synchronize() {
    LOCKED;
    for (const Stream &stream : streams)
        if (stream.device == current && stream.capture) return INVALID_VALUE;
    for (auto stream = streams.rbegin(); stream != streams.rend(); stream++)
        if (stream->device == current) drain(&*stream, stream->given);
    return current < 0 ? INVALID_CONTEXT : OK;
}

Status new_stream(void **stream, bool is_non_blocking) {
    LOCKED;
    *stream = &streams.emplace_back(Stream{current});
    return current < 0 ? INVALID_CONTEXT : is_non_blocking ? OK : INVALID_VALUE;
}

Status new_event(void **event, bool is_timed) {
    *event = new Event{current, is_timed};
    return current < 0 ? INVALID_CONTEXT : OK;
}

Status record(void *handle, void *stream) {
    LOCKED;
    Event *event = (Event *)handle;
    if (event->device != current) return INVALID_HANDLE;
    double *time = event->time = event->is_timed ? new double : nullptr;
    const Status status = enqueue(stream, [=] {
        using namespace std::chrono;
        if (time) *time = duration<double, std::milli>(steady_clock::now().time_since_epoch()).count();
    });
    if (!status) event->stream = stream_of(stream), event->position = event->stream->given;
    return status;
}

Status wait(void *stream, void *handle) {
    LOCKED;
    emulated_waits++;
    return enqueue(stream, [event = *(Event *)handle] { drain(event.stream, event.position); });
}

// Asking lets the stream take one step.
Status query(void *handle) {
    LOCKED;
    const Event *event = (Event *)handle;
    if (!event->stream || event->stream->done >= event->position) return OK;
    drain(event->stream, event->stream->done + 1);
    return NOT_READY;
}

Status finish(void *handle) {
    LOCKED;
    drain(((Event *)handle)->stream, ((Event *)handle)->position);
    return OK;
}

Status elapsed(float *milliseconds, void *start, void *end) {
    LOCKED;
    const Event *first = (Event *)start, *second = (Event *)end;
    if (!first->time || !second->time) return INVALID_HANDLE;
    if (first->stream->done < first->position || second->stream->done < second->position) return NOT_READY;
    *milliseconds = *second->time - *first->time;
    return OK;
}
