#include "platform/linux/footprint.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>

#include "base/error.h"
#include "base/text.h"
#include "platform/line_reader.h"
#include "platform/linux/mounts.h"
#include "platform/linux/process.h"

namespace lowtide::host {
namespace {

struct Mapping {
  FileId file;
  Bytes rss = 0;
  Bytes pss = 0;
  Bytes anonymous = 0;
  Bytes private_clean = 0;
  Bytes private_dirty = 0;
  std::optional<Bytes> pss_dirty;  // from Linux 6.0
};

/// "7f1c2a000000-7f1c2a021000 rw-p 00000000 fd:01 1234 /path". Field names are capitalised.
bool starts_mapping(std::string_view line) {
  return !line.empty() && (line.front() < 'A' || line.front() > 'Z');
}

FileId mapped_file(std::string_view line) {
  const auto fields = split(line);
  if (fields.size() < 5) return {};
  return {parse_device(fields[3], 16).value_or(0),
          static_cast<ino_t>(parse_integer(fields[4]).value_or(0))};
}

void read_field(std::string_view line, Mapping& mapping) {
  const auto key = line.substr(0, line.find(' '));
  const auto value = [&] { return keyed_number(line, key).value_or(0); };
  if (key == "Rss:") {
    mapping.rss = value();
  } else if (key == "Pss:") {
    mapping.pss = value();
  } else if (key == "Pss_Dirty:") {
    mapping.pss_dirty = value();
  } else if (key == "Anonymous:") {
    mapping.anonymous = value();
  } else if (key == "Private_Clean:") {
    mapping.private_clean = value();
  } else if (key == "Private_Dirty:") {
    mapping.private_dirty = value();
  }
}

/// The anonymous part of a mapping's PSS. In a private file mapping, written pages are anonymous.
Bytes anonymous_pss(const Mapping& mapping) {
  if (mapping.anonymous == 0) return 0;
  if (mapping.anonymous >= mapping.rss) return mapping.pss;
  const double share = static_cast<double>(mapping.anonymous) / static_cast<double>(mapping.rss);
  const auto in_proportion = static_cast<Bytes>(static_cast<double>(mapping.pss) * share);
  return std::min(mapping.pss_dirty.value_or(in_proportion), mapping.anonymous);
}

void add(const Mapping& mapping, const std::set<dev_t>& shared_devices, const Segments& held,
         Footprint& footprint) {
  const bool shared = shared_devices.contains(mapping.file.device);
  const auto add_to = [&](MemorySplit& split, Bytes all, Bytes anonymous) {
    split.anonymous += anonymous;
    (shared ? split.shared : split.file) += all - anonymous;
  };
  const Bytes uss = mapping.private_clean + mapping.private_dirty;
  const Bytes pss_anonymous = anonymous_pss(mapping);
  add_to(footprint.rss, mapping.rss, mapping.anonymous);
  add_to(footprint.pss, mapping.pss, pss_anonymous);
  add_to(footprint.uss, uss,
         mapping.anonymous >= mapping.rss ? uss : std::min(mapping.private_dirty, pss_anonymous));
  if (shared && !held.contains(mapping.file))
    footprint.unheld_shared += mapping.pss - pss_anonymous;
}

}  // namespace

std::set<dev_t> shared_memory_devices(const fs::path& root, Pid pid) {
  std::set<dev_t> devices;
  for (const auto& mount : read_mounts(process_folder(root, pid) / "mountinfo")) {
    if (mount.type == "tmpfs") devices.insert(mount.device);
  }
  // memfds, System V segments and anonymous shared mappings live on a mount that is not listed.
  const Fd unlisted(::memfd_create("lowtide", MFD_CLOEXEC));
  struct stat file{};
  if (unlisted && ::fstat(unlisted.get(), &file) == 0) devices.insert(file.st_dev);
  return devices;
}

Footprint read_footprint(const fs::path& root, Pid pid, const std::set<dev_t>& shared_devices,
                         const Segments& held) {
  Fd smaps = open_for_reading(process_folder(root, pid) / "smaps");
  if (!smaps) throw SystemError("cannot read smaps", errno);
  LineReader lines(std::move(smaps), std::size_t{2} * PATH_MAX);
  Footprint footprint;
  Mapping mapping;
  while (const auto line = lines.next()) {
    if (starts_mapping(line->text)) {
      add(mapping, shared_devices, held, footprint);
      mapping = {.file = mapped_file(line->text)};
    } else {
      read_field(line->text, mapping);
    }
  }
  add(mapping, shared_devices, held, footprint);
  return footprint;
}

}  // namespace lowtide::host
