#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/pid.h"
#include "base/units.h"

namespace lowtide::host {

struct GpuReading {
  std::string uuid;
  std::string name;
  std::optional<Bytes> total;
  std::optional<Bytes> used;
  std::map<Pid, Bytes> by_process;  // in a container the pids may be the host's, or missing
};

/// NVIDIA's management library. It is loaded at run time, stays loaded, and creates no CUDA
/// context.
class Nvml {
 public:
  /// Throws Error, with the reason, if there is no library or no driver.
  explicit Nvml(const char* library = "libnvidia-ml.so.1");

  [[nodiscard]] std::vector<GpuReading> read() const;
  [[nodiscard]] const std::string& driver_version() const { return driver_version_; }

 private:
  struct Memory;
  struct Process;
  struct Device {
    void* handle = nullptr;
    std::string uuid;
    std::string name;
  };

  [[nodiscard]] std::map<Pid, Bytes> read_processes(const Device& device) const;

  int (*get_memory_)(void*, Memory*) = nullptr;
  int (*get_processes_)(void*, unsigned*, Process*) = nullptr;
  std::vector<Device> devices_;
  std::string driver_version_;
};

}  // namespace lowtide::host
