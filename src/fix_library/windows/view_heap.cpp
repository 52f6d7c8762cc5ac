#include "fix_library/windows/view_heap.h"

#include <windows.h>
// psapi.h needs the types of windows.h.
#include <psapi.h>

#include <array>
#include <iterator>
#include <string_view>
#include <utility>

namespace lowtide::fix_library {
namespace {

constexpr std::size_t shared_view_size = 16 * mebibyte;
constexpr std::size_t max_small_block = 4 * mebibyte;  // a larger one has a view of its own
constexpr const wchar_t* file_prefix = L"lowtide-backup-";

using PathBuffer = std::array<wchar_t, MAX_PATH + 1>;

/// A write to a view cannot report an error, except by a crash. So the disk must be local, and must
/// write into the clusters that it has reserved, which it does not do for a compressed file.
bool is_fit_for_views(const std::wstring& folder) {
  HANDLE opened = ::CreateFileW(folder.c_str(), 0, FILE_SHARE_READ | FILE_SHARE_WRITE, nullptr,
                                OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  if (opened == INVALID_HANDLE_VALUE) return false;
  PathBuffer format{};
  PathBuffer root{};
  ::GetVolumeInformationByHandleW(opened, nullptr, 0, nullptr, nullptr, nullptr, format.data(),
                                  MAX_PATH);
  ::CloseHandle(opened);
  return std::wstring_view(format.data()) == L"NTFS" &&
         ::GetVolumePathNameW(folder.c_str(), root.data(), MAX_PATH) != 0 &&
         ::GetDriveTypeW(root.data()) == DRIVE_FIXED &&
         (::GetFileAttributesW(folder.c_str()) & FILE_ATTRIBUTE_COMPRESSED) == 0;
}

/// A file outlives its process only if the machine has crashed. One that is in use refuses to go.
void remove_leftovers(const std::wstring& folder) {
  WIN32_FIND_DATAW found{};
  HANDLE search = ::FindFirstFileW((folder + file_prefix + L"*.memory").c_str(), &found);
  if (search == INVALID_HANDLE_VALUE) return;
  do {
    ::DeleteFileW((folder + found.cFileName).c_str());
  } while (::FindNextFileW(search, &found) != 0);
  ::FindClose(search);
}

/// The temporary folder and the working folder, each with a backslash at its end.
std::vector<std::wstring> prepare_folders() {
  std::array<PathBuffer, 2> paths{};
  ::GetTempPathW(MAX_PATH, paths[0].data());
  ::GetFullPathNameW(L".\\", MAX_PATH, paths[1].data(), nullptr);
  std::vector<std::wstring> folders;
  for (const PathBuffer& path : paths) {
    if (!is_fit_for_views(path.data())) continue;
    remove_leftovers(folders.emplace_back(path.data()));
  }
  return folders;
}

bool disk_has_room(const std::wstring& folder, std::size_t room) {
  ULARGE_INTEGER available{};
  ULARGE_INTEGER total{};
  return ::GetDiskFreeSpaceExW(folder.c_str(), &available, &total, nullptr) != 0 &&
         available.QuadPart >= room + reserve_of_disk(total.QuadPart);
}

std::size_t committed_bytes() {
  PROCESS_MEMORY_COUNTERS counters{};
  ::K32GetProcessMemoryInfo(::GetCurrentProcess(), &counters, sizeof counters);
  return counters.PagefileUsage;
}

/// Making the mapping extends the file, and so reserves its clusters.
char* map_whole(HANDLE file, std::size_t size) {
  HANDLE mapping =
      ::CreateFileMappingW(file, nullptr, PAGE_READWRITE, static_cast<DWORD>(size >> 32U),
                           static_cast<DWORD>(size), nullptr);
  if (mapping == nullptr) return nullptr;
  void* address = ::MapViewOfFile(mapping, FILE_MAP_WRITE, 0, 0, size);
  ::CloseHandle(mapping);
  return static_cast<char*>(address);
}

}  // namespace

char* ViewHeap::segment_with_room(std::size_t size, Refusal& refusal) {
  if (size > max_small_block) return add_view(size, refusal);
  if (!current_has_room(size)) {
    remove_if_unused(std::exchange(current_, add_view(shared_view_size, refusal)));
  }
  return current_;
}

char* ViewHeap::add_view(std::size_t size, Refusal& refusal) {
  if (!folders_) folders_ = prepare_folders();
  std::size_t live = 0;
  for (const auto& [base, view] : segments_) live += view.live;
  // The blocks cannot make way for the save, so the disk keeps room for all that the process could
  // save. What it has committed includes its memory on a GPU.
  const std::size_t room = size + (live + size) + committed_bytes();
  const std::wstring name = file_prefix + std::to_wstring(::GetCurrentProcessId()) + L'-' +
                            std::to_wstring(++files_made_) + L".memory";
  for (const std::wstring& folder : *folders_) {
    if (!disk_has_room(folder, room)) {
      refusal = Refusal::disk_full;
      continue;
    }
    HANDLE file =
        ::CreateFileW((folder + name).c_str(), GENERIC_READ | GENERIC_WRITE, 0, nullptr, CREATE_NEW,
                      FILE_FLAG_DELETE_ON_CLOSE | FILE_ATTRIBUTE_NOT_CONTENT_INDEXED, nullptr);
    if (file == INVALID_HANDLE_VALUE) continue;
    if (char* base = map_whole(file, size)) {
      segments_.emplace(base, Segment{{file}, size});
      return base;
    }
    refusal = ::GetLastError() == ERROR_DISK_FULL ? Refusal::disk_full : Refusal::no_mapping;
    ::CloseHandle(file);
  }
  return nullptr;
}

void ViewHeap::remove_if_unused(char* base) {
  const auto found = segments_.find(base);
  if (found == segments_.end() || found->second.live > 0 || base == current_) return;
  ::UnmapViewOfFile(base);
  ::CloseHandle(found->second.file);
  segments_.erase(found);
}

void ViewHeap::on_block_freed(char* base, char* /*start*/, std::size_t /*size*/) {
  remove_if_unused(base);
}

void ViewHeap::flush() {
  unflushed_bytes_ = 0;
  for (auto& [base, view] : segments_) {
    if (view.is_sealed || view.is_flushed) continue;
    // A lock violation means that Windows is already writing these pages.
    if (::FlushViewOfFile(base, view.used) == 0 && ::GetLastError() != ERROR_LOCK_VIOLATION) {
      has_disk_failed_ = true;
    }
    // For pages that are not locked, this only takes them out of the working set.
    ::VirtualUnlock(base, view.used);
    view.is_flushed = true;
  }
}

void ViewHeap::seal() {
  remove_if_unused(std::exchange(current_, nullptr));
  for (auto& [base, view] : segments_) mark_sealed(view);
  folders_.reset();
  unflushed_bytes_ = 0;
}

}  // namespace lowtide::fix_library
