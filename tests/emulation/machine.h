// A few GPUs, emulated. Work is put off for as long as the rules allow: a stream runs only as far as something
// waits for it, so a missing wait gives wrong results. A call that breaks a rule returns an error.
#pragma once
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <vector>

#include "kernel.h"

enum Status { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, INVALID_IMAGE = 200,
              INVALID_HANDLE = 400, NOT_READY = 600, PEER_ACCESS_IS_ON = 704 };

typedef std::vector<std::function<void()>> Graph;
struct Stream {
    int device;
    std::deque<std::function<void()>> work;
    size_t given = 0, done = 0;
    Graph *capture = nullptr;
};
struct Event { int device; bool is_timed; Stream *stream = nullptr; size_t position = 0; double *time = nullptr; };
struct Module { int device; const Entry *entry; void *library; };

// The first are NVIDIA's, and the last two AMD's.
constexpr int NVIDIA_DEVICES = 3, DEVICES = 5;
extern thread_local int current;  // -1 for none
extern std::recursive_mutex machine;
#define LOCKED std::lock_guard<std::recursive_mutex> guard(machine)

[[noreturn]] void fault(const char *what);
void run_kernel(const Entry *entry, Index grid, unsigned threads, const void *arguments);

bool lies_on(int device, const void *address, size_t nbytes);  // -1 for pinned host memory
Status enqueue(void *stream, std::function<void()> work);
Status memory_info(size_t *free, size_t *total);
Status allocate(void **address, size_t nbytes, bool is_pinned);
Status release(void *address);
Status copy(void *target, int target_device, const void *source, int source_device, size_t nbytes, void *stream);
Status connect(int peer);
Status load(void **module, const void *image);
Status find_function(void **function, void *module, const char *name);
Status unload(void *module);
Status launch(void *function, const unsigned (&shape)[7], void *stream, void **arguments, void **extra);
Status begin_capture(void *stream, bool is_relaxed);
Status end_capture(void *stream, void **graph);
Status launch_graph(void *graph, void *stream);
Status synchronize();
Status new_stream(void **stream, bool is_non_blocking);
Status new_event(void **event, bool is_timed);
Status record(void *event, void *stream);
Status wait(void *stream, void *event);
Status query(void *event);
Status finish(void *event);
Status elapsed(float *milliseconds, void *start, void *end);
