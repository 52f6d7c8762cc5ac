// Streams, events and waiting.

#include "simulated_gpu/api/calls.h"

namespace simulated_gpu {
namespace {

struct Event {
  Progress progress;
  Graph* capture = nullptr;  // a stream that waits for the event joins this capture
  std::uint64_t launches = 0;
};

}  // namespace

EXPORT Status cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return Status::success;
}

EXPORT Status cudaStreamCreateWithPriority(Stream** stream, unsigned flags, int priority) {
  constexpr unsigned non_blocking = 1;
  return runtime_call([&](Runtime& cuda) {
    const int device = Runtime::current_device();
    cuda.start_context(device);
    *stream = &cuda.queue.add_stream(
        {.device = device, .waits_for_default = (flags & non_blocking) == 0, .priority = priority});
  });
}

EXPORT Status cudaStreamCreateWithFlags(Stream** stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

EXPORT Status cudaStreamCreate(Stream** stream) {
  return cudaStreamCreateWithFlags(stream, 0);
}

SUCCEEDS(cudaStreamDestroy)  // events may still refer to the stream's work

EXPORT Status cudaStreamGetPriority(void* stream, int* priority) {
  return runtime_call([&](Runtime& cuda) { *priority = cuda.stream(stream).priority; });
}

EXPORT Status cudaStreamSynchronize(void* stream) {
  return runtime_call([&](Runtime& cuda) {
    ++cuda.counters.waits;
    cuda.wait_for(cuda.stream(stream));
  });
}

EXPORT Status cudaDeviceSynchronize() {
  return runtime_call([&](Runtime& cuda) {
    const int device = Runtime::current_device();
    cuda.start_context(device);
    require(!cuda.queue.is_capturing_on(device), Status::not_allowed_in_capture);
    cuda.wait_for_device(device);
  });
}

EXPORT Status cuCtxSynchronize() {
  return cudaDeviceSynchronize();
}

EXPORT Status cudaStreamQuery(void* stream) {
  return runtime_call([&](Runtime& cuda) {
    require(cuda.stream(stream).capture == nullptr, Status::not_allowed_in_capture);
    require(cuda.queue.poll(cuda.queue.progress_of(cuda.stream(stream))), Status::not_ready);
  });
}

/// Calls `function` now, after the stream's work: its caller may be waiting for nothing else.
EXPORT Status cudaLaunchHostFunc(void* stream, void (*function)(void*), void* argument) {
  const Status status = runtime_call([&](Runtime& cuda) { cuda.wait_for(cuda.stream(stream)); });
  if (status == Status::success) function(argument);
  return status;
}

EXPORT Status cudaEventCreateWithFlags(void** event) {
  return runtime_call([&](Runtime& cuda) {
    cuda.start_context(Runtime::current_device());
    *event = new Event;
  });
}

EXPORT Status cudaEventCreate(void** event) {
  return cudaEventCreateWithFlags(event);
}

EXPORT Status cudaEventDestroy(void* event) {
  return runtime_call([&](Runtime&) { delete static_cast<Event*>(event); });
}

EXPORT Status cudaEventRecord(void* event, void* handle) {
  return runtime_call([&](Runtime& cuda) {
    Stream& stream = cuda.stream(handle);
    *static_cast<Event*>(event) = {cuda.queue.progress_of(stream), stream.capture,
                                   cuda.counters.launches};
  });
}

EXPORT Status cudaEventRecordWithFlags(void* event, void* stream) {
  return cudaEventRecord(event, stream);
}

EXPORT Status cudaStreamWaitEvent(void* handle, const Event* event) {
  return runtime_call([&](Runtime& cuda) {
    Stream& stream = cuda.stream(handle);
    WorkQueue::make_wait(stream, event->progress);
    if (cuda.queue.is_capturing(event->capture)) stream.capture = event->capture;
  });
}

EXPORT Status cudaEventSynchronize(const Event* event) {
  return runtime_call([&](Runtime& cuda) {
    ++cuda.counters.waits;
    WorkQueue::finish(event->progress);
  });
}

EXPORT Status cudaEventQuery(const Event* event) {
  return runtime_call(
      [&](Runtime& cuda) { require(cuda.queue.poll(event->progress), Status::not_ready); });
}

/// Each launch takes a millisecond, so that an autotuner makes the same choice in every run.
EXPORT Status cudaEventElapsedTime(float* milliseconds, const Event* start, const Event* end) {
  return runtime_call([&](Runtime&) {
    require(WorkQueue::is_finished(start->progress) && WorkQueue::is_finished(end->progress),
            Status::not_ready);
    *milliseconds = static_cast<float>(static_cast<std::int64_t>(end->launches - start->launches));
  });
}

EXPORT Status cudaEventElapsedTime_v2(float* milliseconds, const Event* start, const Event* end) {
  return cudaEventElapsedTime(milliseconds, start, end);
}

}  // namespace simulated_gpu
