#include "fix_library/linux/backing_file.h"

#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <utility>

namespace lowtide::fix_library {
namespace {

constexpr long xfs_magic = 0x58465342;

/// True if btrfs will overwrite the file's blocks in place.
bool disable_copy_on_write(int descriptor) {
  unsigned flags = 0;
  if (::ioctl(descriptor, FS_IOC_GETFLAGS, &flags) != 0) return false;
  flags |= unsigned{FS_NOCOW_FL};
  return ::ioctl(descriptor, FS_IOC_SETFLAGS, &flags) == 0;
}

/// A write to a mapping cannot report an error, except by SIGBUS. So the file system must be local
/// and must write into the blocks that it has reserved. ZFS does not, and tmpfs is RAM.
bool is_fit_for_mapping(int descriptor) {
  struct statfs disk{};
  if (::fstatfs(descriptor, &disk) != 0) return false;
  if (disk.f_type == EXT4_SUPER_MAGIC || disk.f_type == xfs_magic) return true;
  if (std::cmp_equal(disk.f_type, BTRFS_SUPER_MAGIC)) return disable_copy_on_write(descriptor);
  if (disk.f_type != OVERLAYFS_SUPER_MAGIC) return false;
  // An overlay hides the file system below it, but only ext4, XFS and btrfs would list extents.
  disable_copy_on_write(descriptor);
  alignas(fiemap) std::array<char, sizeof(fiemap)> request{};
  reinterpret_cast<fiemap*>(request.data())->fm_length = 1;
  return ::ioctl(descriptor, FS_IOC_FIEMAP, request.data()) == 0;
}

}  // namespace

std::size_t page_size() {
  return static_cast<std::size_t>(::getpagesize());
}

int open_on_local_disk(std::size_t room, Refusal& refusal) {
  refusal = Refusal::no_disk;
  const std::array<const char*, 5> folders{std::getenv("TMPDIR"), ".", "/var/tmp", "/tmp",
                                           std::getenv("HOME")};
  for (const char* folder : folders) {
    if (folder == nullptr) continue;
    const int descriptor = ::open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    if (descriptor < 0) continue;
    if (is_fit_for_mapping(descriptor)) {
      refusal = disk_has_room(descriptor, room) ? Refusal::none : Refusal::disk_full;
      if (refusal == Refusal::none) return descriptor;
    }
    ::close(descriptor);
  }
  return -1;
}

bool disk_has_room(int descriptor, std::size_t room) {
  struct statfs disk{};
  if (::fstatfs(descriptor, &disk) != 0) return false;
  const auto block = static_cast<std::size_t>(disk.f_bsize);
  return disk.f_bavail * block >= room + reserve_of_disk(disk.f_blocks * block);
}

// NOLINTNEXTLINE(misc-const-correctness): mremap replaces what is at `address`
bool map_privately_over(void* address, std::size_t size, int descriptor, off_t offset) {
  // A failed mmap with MAP_FIXED may already have unmapped its target.
  void* fresh = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                       descriptor, offset);
  if (fresh == MAP_FAILED) return false;
  if (::mremap(fresh, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, address) == address) return true;
  ::munmap(fresh, size);
  return false;
}

BackingFile::BackingFile(int descriptor) : descriptor_(descriptor) {
  struct stat status{};
  ::fstat(descriptor, &status);
  device_ = status.st_dev;
  inode_ = status.st_ino;
}

int BackingFile::descriptor() {
  struct stat status{};
  if (descriptor_ >= 0 &&
      (::fstat(descriptor_, &status) != 0 || status.st_dev != device_ || status.st_ino != inode_)) {
    descriptor_ = -1;
  }
  return descriptor_;
}

off_t BackingFile::extend(std::size_t size) {
  const off_t offset = size_;
  const off_t end = offset + static_cast<off_t>(size);
  rlimit limit{};  // passing it raises SIGXFSZ
  if (::getrlimit(RLIMIT_FSIZE, &limit) != 0 || std::cmp_greater(end, limit.rlim_cur)) return -1;
  if (::fallocate(descriptor(), 0, offset, end - offset) != 0) {
    release(offset, size);  // the part that it did get
    return -1;
  }
  size_ = end;
  return offset;
}

void BackingFile::release(off_t offset, std::size_t size) {
  if (size == 0 || descriptor() < 0) return;
  ::fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset,
              static_cast<off_t>(size));
}

void BackingFile::close() {
  if (descriptor() >= 0) ::close(descriptor_);
  descriptor_ = -1;
}

}  // namespace lowtide::fix_library
