#include "platform/machine.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "platform/windows/processes/job_object.h"
#include "platform/windows/win32.h"

extern "C" __declspec(dllimport) LONG WINAPI RtlGetVersion(OSVERSIONINFOW* version);

namespace lowtide {

struct PageFile {
  std::wstring drive;
  std::optional<Bytes> max_size;  // nothing if Windows manages the size
};

namespace {

constexpr Bytes space_left_by_page_file = GiB;  // on its drive

/// From the registry's settings of the memory manager. False if there is no such value.
bool read_memory_setting(const wchar_t* subkey, const wchar_t* name, DWORD type, void* value,
                         DWORD size) {
  const std::wstring key = LR"(SYSTEM\CurrentControlSet\Control\Session Manager\Memory Management)";
  return ::RegGetValueW(HKEY_LOCAL_MACHINE, (key + subkey).c_str(), name, type, nullptr, value,
                        &size) == ERROR_SUCCESS;
}

std::optional<std::string> read_host_name() {
  std::wstring name(256, L'\0');
  auto size = static_cast<DWORD>(name.size());
  if (!::GetComputerNameExW(ComputerNameDnsHostname, name.data(), &size)) return std::nullopt;
  return narrow(name.substr(0, size));
}

/// Each setting reads "c:\pagefile.sys 1024 4096", in MiB. One that Windows manages has zeros or no
/// numbers, and may have "?" for its drive.
std::vector<PageFile> read_page_files() {
  std::wstring settings(4096, L'\0');
  read_memory_setting(L"", L"PagingFiles", RRF_RT_REG_MULTI_SZ, settings.data(),
                      static_cast<DWORD>(std::span(settings).size_bytes()));
  std::wstring windows_folder(MAX_PATH, L'\0');
  ::GetSystemDirectoryW(windows_folder.data(), MAX_PATH);
  std::vector<PageFile> files;
  const std::string text = narrow(settings);
  for (const auto setting : split(text, std::string_view("\0", 1))) {
    const auto words = split(setting);
    if (words.empty()) continue;
    PageFile& file = files.emplace_back();
    file.drive =
        setting.starts_with('?') ? windows_folder.substr(0, 3) : widen(setting.substr(0, 3));
    const auto mebibytes = parse_integer(words.back()).value_or(0);
    if (mebibytes > 0) file.max_size = mebibytes * MiB;
  }
  return files;
}

/// How much the page files can still grow, as far as their settings and their drives allow.
Bytes possible_growth(const std::vector<PageFile>& files, Bytes ram, Bytes present_size) {
  Bytes max_size = 0;
  Bytes free_space = 0;
  for (const PageFile& file : files) {
    ULARGE_INTEGER total{};
    ULARGE_INTEGER free{};
    if (!::GetDiskFreeSpaceExW(file.drive.c_str(), nullptr, &total, &free)) continue;
    const Bytes managed =
        std::min(std::max(3 * ram, 4 * GiB), static_cast<Bytes>(total.QuadPart) / 8);
    max_size += file.max_size.value_or(managed);
    free_space += std::max<Bytes>(static_cast<Bytes>(free.QuadPart) - space_left_by_page_file, 0);
  }
  return std::clamp<Bytes>(max_size - present_size, 0, free_space);
}

}  // namespace

const Os this_os = Os::windows;

SystemInfo read_system_info(const fs::path& /*root*/) {
  SystemInfo system{.host_name = read_host_name(),
                    .cpus = ::GetActiveProcessorCount(ALL_PROCESSOR_GROUPS)};
  OSVERSIONINFOW version{.dwOSVersionInfoSize = sizeof version};
  if (::RtlGetVersion(&version) == 0) {
    system.kernel = fmt::format("{}.{}.{}", version.dwMajorVersion, version.dwMinorVersion,
                                version.dwBuildNumber);
  }
  // A count of this machine's boots, which another machine may have reached too.
  if (DWORD boots = 0; read_memory_setting(L"\\PrefetchParameters", L"BootId", RRF_RT_REG_DWORD,
                                           &boots, sizeof boots)) {
    system.boot_id = fmt::format("{}-{}", system.host_name.value_or(""), boots);
  }
  return system;
}

std::optional<Bytes> read_freed_bytes(const fs::path& /*root*/) {
  return std::nullopt;
}

struct Machine::Native {
  std::vector<PageFile> page_files = read_page_files();
};

Machine::Machine(const fs::path& /*root*/) : native_(std::make_shared<Native>()) {}

MachineMemory Machine::memory() const {
  MEMORYSTATUSEX status{.dwLength = sizeof status};
  if (!::GlobalMemoryStatusEx(&status)) return {};
  const auto ram = static_cast<Bytes>(status.ullTotalPhys);
  const auto limit = static_cast<Bytes>(status.ullTotalPageFile);  // despite its name
  const Bytes page_files = std::max<Bytes>(limit - ram, 0);
  const Commit commit{
      .charge = std::max<Bytes>(limit - static_cast<Bytes>(status.ullAvailPageFile), 0),
      .limit = limit,
      .max_limit = limit + possible_growth(native_->page_files, ram, page_files)};
  return {.total = ram,
          .available = static_cast<Bytes>(status.ullAvailPhys),
          .swap_total = page_files,
          .commit = commit};
}

std::optional<MemoryPressure> Machine::pressure() const {
  return std::nullopt;
}

std::optional<SpaceUsage> Machine::shared_memory_space() const {
  return std::nullopt;  // shared memory counts towards the commit limit
}

std::optional<std::int64_t> Machine::newest_pid() const {
  const JobObject* job = JobObject::current();
  return job == nullptr ? std::nullopt : job->started_count();
}

}  // namespace lowtide
