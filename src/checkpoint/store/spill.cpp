#include "checkpoint/store/spill.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "checkpoint/formats/zip.h"

namespace lowtide {
namespace {

constexpr std::string_view spill_name = "(parked tensors)";

Fd open_nameless(const fs::path& folder) {
  const fs::path path = folder / (".lowtide-parked-" + random_token());
  Fd file(::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file || ::unlink(path.c_str()) != 0) throw SystemError("cannot write in", folder, errno);
  return file;
}

}  // namespace

bool is_in_memory(const fs::path& folder) {
  struct statfs system{};
  struct stat status{};
  if (::statfs(folder.c_str(), &system) != 0 || ::stat(folder.c_str(), &status) != 0) {
    throw SystemError("cannot look at", folder, errno);
  }
  if (std::cmp_equal(system.f_type, TMPFS_MAGIC) || std::cmp_equal(system.f_type, RAMFS_MAGIC))
    return true;
  std::error_code has_no_block_device;
  const auto link = fmt::format("/sys/dev/block/{}:{}", major(status.st_dev), minor(status.st_dev));
  const std::string device = fs::read_symlink(link, has_no_block_device).filename();
  return device.starts_with("zram") || device.starts_with("ram");
}

Spill::Spill(const fs::path& folder, std::vector<Entry> entries, Ticker& ticker)
    : InPlaceSave(open_nameless(folder), folder / spill_name,
                  frame_zip(std::move(entries), "spill"), ticker),
      name_(folder / spill_name) {}

Archive Spill::reopen() && {
  Archive archive{InputFile(std::move(file_), name_), Container::zip, writer_.entries()};
  for (std::size_t n = 0; n < archive.entries.size(); ++n) {
    archive.entries[n].crc = writer_.crcs().at(n);
  }
  return archive;
}

}  // namespace lowtide
