#include "platform/file.h"

#include <algorithm>
#include <tuple>

#include "platform/folder.h"
#include "platform/windows/files/opening.h"
#include "platform/windows/security.h"

extern "C" LONG NTAPI RtlGetLastNtStatus();

namespace lowtide {
namespace {

constexpr std::size_t max_transfer = 64 * MiB;  // of one call

/// A lock keeps others from reading its bytes, so it covers one byte that no file reaches.
constexpr Bytes lock_offset = Bytes{1} << 62;

struct OpenRule {
  DWORD access;
  DWORD creation;
  DWORD flags = 0;
};

OpenRule rule_for(OpenMode mode) {
  constexpr DWORD both = GENERIC_READ | GENERIC_WRITE;
  // Locking needs the right to read. A handle without FILE_WRITE_DATA can only append.
  constexpr DWORD appending = GENERIC_READ | (FILE_GENERIC_WRITE & ~DWORD{FILE_WRITE_DATA});
  switch (mode) {
    case OpenMode::read:
      return {GENERIC_READ, OPEN_EXISTING, folders_too};
    case OpenMode::read_direct:
      return {GENERIC_READ, OPEN_EXISTING, FILE_FLAG_NO_BUFFERING};
    case OpenMode::create:
      return {both, CREATE_NEW};
    case OpenMode::create_nameless:
      return {both, CREATE_NEW, FILE_FLAG_DELETE_ON_CLOSE | FILE_ATTRIBUTE_HIDDEN};
    case OpenMode::create_log:
      return {appending, CREATE_NEW};
    case OpenMode::append:
      return {appending, OPEN_ALWAYS};
    case OpenMode::overwrite:
      return {GENERIC_WRITE, CREATE_ALWAYS};
    case OpenMode::update:
      return {both, OPEN_EXISTING, link_itself};
    case OpenMode::update_or_create:
      return {both, OPEN_ALWAYS, link_itself};
    case OpenMode::read_or_create:
      return {GENERIC_READ, OPEN_ALWAYS, link_itself};
  }
  return {GENERIC_READ, OPEN_EXISTING};
}

File failed_file(DWORD error) {
  ::SetLastError(error);
  return file_from(INVALID_HANDLE_VALUE);
}

/// Symbolic links and junctions. OneDrive's files are reparse points too, but ordinary.
bool is_link(const File& file) {
  FILE_ATTRIBUTE_TAG_INFO tag{};
  ::GetFileInformationByHandleEx(handle_of(file), FileAttributeTagInfo, &tag, sizeof tag);
  return (tag.FileAttributes & FILE_ATTRIBUTE_REPARSE_POINT) != 0 &&
         IsReparseTagNameSurrogate(tag.ReparseTag) != 0;
}

std::chrono::system_clock::time_point time_point_of(LARGE_INTEGER since_1601) {
  using Ticks = std::chrono::duration<std::int64_t, std::ratio<1, 10'000'000>>;
  const Ticks since_1970 = Ticks(since_1601.QuadPart) - std::chrono::seconds(11'644'473'600);
  constexpr auto limit = std::chrono::years(250);  // what 64 bits of nanoseconds can hold
  return std::chrono::system_clock::time_point(std::clamp<Ticks>(since_1970, -limit, limit));
}

std::size_t read_from(const File& file, std::span<char> into, OVERLAPPED* position,
                      std::error_code& error) {
  DWORD count = 0;
  const auto size = static_cast<DWORD>(std::min(into.size(), max_transfer));
  error = error_from(::ReadFile(handle_of(file), into.data(), size, &count, position));
  if (error.value() == ERROR_HANDLE_EOF || error.value() == ERROR_BROKEN_PIPE) error.clear();
  return count;
}

std::error_code take_lock(const File& file, DWORD flags) {
  OVERLAPPED position = at_offset(lock_offset);
  return error_from(::LockFileEx(handle_of(file), flags, 0, 1, 0, &position));
}

/// Only a handle that may write can flush, and a read-only file gives none.
std::error_code flush_through_new_handle(const File& file) {
  std::error_code error;
  const fs::perms permissions = file.status(error).permissions;
  const bool is_read_only = (permissions & fs::perms::owner_write) == fs::perms::none;
  if (is_read_only) std::ignore = file.set_permissions(default_permissions);
  error = retry_while_in_use([&] {
    const File writable = reopen(file, GENERIC_WRITE);
    return writable ? error_from(::FlushFileBuffers(handle_of(writable))) : writable.open_error();
  });
  if (is_read_only) std::ignore = file.set_permissions(permissions);
  return error;
}

}  // namespace

File open_path(const fs::path& path, DWORD access, DWORD flags, DWORD creation,
               SECURITY_ATTRIBUTES* security) {
  const std::wstring name = long_path(path);
  // After the drive, a colon would name a hidden stream inside another file.
  if (name.find(L':', std::size(LR"(\\?\C)")) != std::wstring::npos) {
    return failed_file(ERROR_INVALID_NAME);
  }
  HANDLE handle =
      ::CreateFileW(name.c_str(), access, share_all, security, creation, flags, nullptr);
  constexpr auto delete_pending = static_cast<LONG>(0xC000'0056);
  const bool is_denied = handle == INVALID_HANDLE_VALUE && ::GetLastError() == ERROR_ACCESS_DENIED;
  if (is_denied && ::RtlGetLastNtStatus() == delete_pending) ::SetLastError(ERROR_DELETE_PENDING);
  return file_from(handle);
}

File reopen(const File& file, DWORD access, DWORD flags) {
  return file_from(::ReOpenFile(handle_of(file), access, share_all, flags));
}

bool is_disk_full(std::error_code error) {
  return error == std::errc::no_space_on_device;
}

FileStatus status_of(const fs::path& path, Symlinks symlinks, std::error_code& error) {
  const bool follows = symlinks == Symlinks::follow;
  const File file =
      open_path(path, FILE_READ_ATTRIBUTES, folders_too | (follows ? 0 : link_itself));
  error = file.open_error();
  // A root is its own parent, so a search for the first folder that exists would never end.
  if (is_missing(error) && path.has_root_path() && !path.has_relative_path()) {
    error = windows_error(ERROR_INVALID_DRIVE);
  }
  if (!file) return {};
  FileStatus status = file.status(error);
  if (!follows && is_link(file)) status.type = fs::file_type::symlink;
  return status;
}

File::File(Handle handle)
    : handle_(handle), open_error_(handle == closed ? last_error() : std::error_code()) {}

File::File(const fs::path& path, OpenMode mode, fs::perms permissions) {
  const OpenRule rule = rule_for(mode);
  SECURITY_ATTRIBUTES* security = permissions == private_permissions ? private_security() : nullptr;
  retry_while_in_use([&] {
    *this = open_path(path, rule.access, rule.flags, rule.creation, security);
    return open_error_;
  });
  if (*this && rule.flags == link_itself && is_link(*this)) {
    *this = failed_file(ERROR_CANT_RESOLVE_FILENAME);
  }
}

File::~File() {
  if (handle_ != closed) HandleCloser()(handle_of(*this));
}

std::error_code File::close() {
  return error_from(::CloseHandle(reinterpret_cast<HANDLE>(std::exchange(handle_, closed))));
}

File File::duplicate() const {
  if (!*this) return failed_file(ERROR_INVALID_HANDLE);  // -1 is also this process's own handle
  HANDLE process = ::GetCurrentProcess();
  HANDLE copy = nullptr;
  ::DuplicateHandle(process, handle_of(*this), process, &copy, 0, FALSE, DUPLICATE_SAME_ACCESS);
  return file_from(copy);
}

FileStatus File::status(std::error_code& error) const {
  error.clear();
  if (const DWORD type = ::GetFileType(handle_of(*this));
      type == FILE_TYPE_CHAR || type == FILE_TYPE_PIPE) {
    return {.type = fs::file_type::unknown};
  }
  BY_HANDLE_FILE_INFORMATION facts{};
  FILE_BASIC_INFO times{};
  if (::GetFileInformationByHandle(handle_of(*this), &facts) == 0 ||
      ::GetFileInformationByHandleEx(handle_of(*this), FileBasicInfo, &times, sizeof times) == 0) {
    error = last_error();
    return {};
  }
  const auto join = [](DWORD high, DWORD low) { return (std::uint64_t{high} << 32U) | low; };
  const bool is_directory = (facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0;
  const bool is_read_only = (facts.dwFileAttributes & FILE_ATTRIBUTE_READONLY) != 0;
  const auto file_permissions = is_read_only ? static_cast<fs::perms>(0444) : default_permissions;
  // FAT keeps no time of change.
  const LARGE_INTEGER changed =
      times.ChangeTime.QuadPart > 0 ? times.ChangeTime : times.LastWriteTime;
  return {.type = is_directory ? fs::file_type::directory : fs::file_type::regular,
          .permissions = is_directory ? fs::perms::all : file_permissions,
          .size = static_cast<Bytes>(join(facts.nFileSizeHigh, facts.nFileSizeLow)),
          .id = join(facts.nFileIndexHigh, facts.nFileIndexLow),
          .modified = time_point_of(times.LastWriteTime),
          .changed = time_point_of(changed),
          .device = facts.dwVolumeSerialNumber};
}

bool File::is_at(const fs::path& path, std::error_code& error) const {
  const std::uint64_t id = status(error).id;
  const bool is_same = !error && status_of(path, Symlinks::no_follow, error).id == id && !error;
  if (is_missing(error)) error.clear();
  return is_same;
}

std::size_t File::read(std::span<char> into, std::error_code& error) const {
  return read_from(*this, into, nullptr, error);
}

std::size_t File::read_at(Bytes offset, std::span<char> into, std::error_code& error) const {
  // Unlike pread(), this moves the position from which `read` goes on.
  LARGE_INTEGER before{};
  ::SetFilePointerEx(handle_of(*this), {}, &before, FILE_CURRENT);
  OVERLAPPED position = at_offset(offset);
  const std::size_t count = read_from(*this, into, &position, error);
  ::SetFilePointerEx(handle_of(*this), before, nullptr, FILE_BEGIN);
  return count;
}

std::error_code File::write_and_consume(std::string_view& data) const {
  while (!data.empty()) {
    DWORD count = 0;
    const auto size = static_cast<DWORD>(std::min(data.size(), max_transfer));
    if (::WriteFile(handle_of(*this), data.data(), size, &count, nullptr) == 0) return last_error();
    data.remove_prefix(count);
  }
  return {};
}

std::error_code File::sync() const {
  const std::error_code error = error_from(::FlushFileBuffers(handle_of(*this)));
  return error.value() == ERROR_ACCESS_DENIED ? flush_through_new_handle(*this) : error;
}

std::error_code File::sync_contents() const {
  if (::GetFileType(handle_of(*this)) != FILE_TYPE_DISK) return {};
  const std::error_code error = sync();
  return is_unsupported(error) ? std::error_code() : error;
}

/// All that a file has of permissions is the read-only attribute.
std::error_code File::set_permissions(fs::perms permissions) const {
  FILE_BASIC_INFO old{};
  const File file = reopen(*this, FILE_READ_ATTRIBUTES | FILE_WRITE_ATTRIBUTES);
  if (!file ||
      ::GetFileInformationByHandleEx(handle_of(file), FileBasicInfo, &old, sizeof old) == 0) {
    return last_error();
  }
  const bool is_writable = (permissions & fs::perms::owner_write) != fs::perms::none;
  FILE_BASIC_INFO changes{};  // a zero leaves its field as it is
  changes.FileAttributes = (old.FileAttributes & ~DWORD{FILE_ATTRIBUTE_READONLY}) |
                           (is_writable ? FILE_ATTRIBUTE_NORMAL : FILE_ATTRIBUTE_READONLY);
  return set_information(file, FileBasicInfo, changes);
}

std::error_code File::lock() const {
  return take_lock(*this, LOCKFILE_EXCLUSIVE_LOCK);
}

std::error_code File::try_lock() const {
  return take_lock(*this, LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY);
}

LockState File::lock_state() const {
  if (const std::error_code error = take_lock(*this, LOCKFILE_FAIL_IMMEDIATELY)) {
    return error == std::errc::operation_would_block ? LockState::held : LockState::unknown;
  }
  OVERLAPPED position = at_offset(lock_offset);
  ::UnlockFileEx(handle_of(*this), 0, 1, 0, &position);
  return LockState::free;
}

}  // namespace lowtide
