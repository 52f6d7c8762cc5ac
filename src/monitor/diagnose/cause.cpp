#include "monitor/diagnose/cause.h"

namespace lowtide {

std::string_view name_of(Cause cause) {
  // clang-format off
  switch (cause) {
    case Cause::retained_graph: return "retained-graph";
    case Cause::retained_objects: return "retained-objects";
    case Cause::uncollected_cycles: return "uncollected-cycles";
    case Cause::heap_fragmentation: return "heap-fragmentation";
    case Cause::native_growth: return "native-growth";
    case Cause::worker_copy_on_write: return "worker-copy-on-write";
    case Cause::worker_growth: return "worker-growth";
    case Cause::worker_pileup: return "worker-pileup";
    case Cause::retained_batches: return "retained-batches";
    case Cause::loader_queue: return "loader-queue";
    case Cause::file_cache: return "file-cache";
    case Cause::save_spike: return "save-spike";
    case Cause::load_spike: return "load-spike";
    case Cause::validation_spike: return "validation-spike";
    case Cause::duplicate_weights: return "duplicate-weights";
    case Cause::idle_weights: return "idle-weights";
    case Cause::gpu_growth: return "gpu-growth";
    case Cause::gpu_fragmentation: return "gpu-fragmentation";
    case Cause::unexplained_growth: return "unexplained-growth";
  }
  // clang-format on
  return {};
}

std::string_view name_of(EndingCause cause) {
  // clang-format off
  switch (cause) {
    case EndingCause::kernel_oom: return "kernel-oom";
    case EndingCause::systemd_oomd: return "systemd-oomd";
    case EndingCause::earlyoom: return "earlyoom";
    case EndingCause::lost: return "lost";
    case EndingCause::gpu_oom: return "gpu-oom";
    case EndingCause::shm_full: return "shm-full";
    case EndingCause::descriptors: return "descriptors";
    case EndingCause::unattributed_kill: return "sigkill";
    case EndingCause::exception: return "exception";
    case EndingCause::bus_error: return "sigbus";
    case EndingCause::thrashing: return "thrashing";
  }
  // clang-format on
  return {};
}

std::string_view name_of(Severity severity) {
  return severity == Severity::problem ? "problem" : "note";
}

std::string_view name_of(Confidence confidence) {
  return confidence == Confidence::confirmed ? "confirmed" : "likely";
}

}  // namespace lowtide
