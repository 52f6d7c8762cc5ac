#include "platform/linux/nvml.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <array>
#include <cstdint>

#include "base/error.h"

namespace lowtide::host {

struct Nvml::Memory {  // nvmlMemory_t
  std::uint64_t total;
  std::uint64_t free;
  std::uint64_t used;
};

struct Nvml::Process {  // nvmlProcessInfo_v2_t
  std::uint32_t pid;
  std::uint64_t used;
  std::uint32_t gpu_instance;
  std::uint32_t compute_instance;
};

namespace {

constexpr int success = 0;
constexpr int insufficient_size = 7;

template <typename Function>
Function* find(void* library, const char* name) {
  auto* function = reinterpret_cast<Function*>(::dlsym(library, name));
  if (function == nullptr) throw Error(fmt::format("NVML has no {}", name));
  return function;
}

template <typename... Handle>
std::string read_text(void* library, const char* name, Handle... handle) {
  std::array<char, 128> text{};
  find<int(Handle..., char*, unsigned)>(library, name)(handle..., text.data(), text.size() - 1);
  return text.data();
}

/// NVML writes all ones for a figure that it does not have.
std::optional<Bytes> if_known(std::uint64_t size) {
  if (size > static_cast<std::uint64_t>(max_bytes)) return std::nullopt;
  return static_cast<Bytes>(size);
}

}  // namespace

Nvml::Nvml(const char* library) {
  void* nvml = ::dlopen(library, RTLD_LAZY | RTLD_LOCAL);
  if (nvml == nullptr) throw Error("NVML is not installed");
  if (const int code = find<int()>(nvml, "nvmlInit_v2")(); code != success) {
    throw Error(fmt::format("NVML did not start (its error {})", code));
  }
  get_memory_ = find<int(void*, Memory*)>(nvml, "nvmlDeviceGetMemoryInfo");
  // Not _v3: some drivers of the 535 series wrote longer entries through it.
  get_processes_ =
      find<int(void*, unsigned*, Process*)>(nvml, "nvmlDeviceGetComputeRunningProcesses_v2");
  driver_version_ = read_text(nvml, "nvmlSystemGetDriverVersion");

  unsigned count = 0;
  find<int(unsigned*)>(nvml, "nvmlDeviceGetCount_v2")(&count);
  auto* get_handle = find<int(unsigned, void**)>(nvml, "nvmlDeviceGetHandleByIndex_v2");
  for (unsigned index = 0; index < count; ++index) {
    void* handle = nullptr;
    if (get_handle(index, &handle) != success) continue;  // a device that is not ours to use
    devices_.push_back({handle, read_text(nvml, "nvmlDeviceGetUUID", handle),
                        read_text(nvml, "nvmlDeviceGetName", handle)});
  }
}

std::vector<GpuReading> Nvml::read() const {
  std::vector<GpuReading> readings;
  for (const auto& device : devices_) {
    GpuReading reading{.uuid = device.uuid, .name = device.name};
    if (Memory memory{}; get_memory_(device.handle, &memory) == success) {
      reading.total = if_known(memory.total);
      reading.used = if_known(memory.used);
    }
    reading.by_process = read_processes(device);
    readings.push_back(std::move(reading));
  }
  return readings;
}

std::map<Pid, Bytes> Nvml::read_processes(const Device& device) const {
  std::vector<Process> processes;
  unsigned count = 16;
  int code = insufficient_size;
  for (int attempt = 0; attempt < 3 && code == insufficient_size; ++attempt) {
    count *= 2;  // more may have started since it was counted
    processes.resize(count);
    code = get_processes_(device.handle, &count, processes.data());
  }
  processes.resize(code == success ? count : 0);
  std::map<Pid, Bytes> by_process;
  for (const auto& process : processes) {
    // Zero is how some drivers say "unknown" inside a container.
    if (const auto used = if_known(process.used); used && *used > 0) {
      by_process[static_cast<Pid>(process.pid)] += *used;
    }
  }
  return by_process;
}

}  // namespace lowtide::host
