#include "checkpoint/store/verify.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "checkpoint/formats/archive_reader.h"
#include "checkpoint/formats/unfinished.h"
#include "checkpoint/store/parts_folder.h"
#include "checkpoint/store/saved_files.h"
#include "platform/folder.h"

namespace lowtide {
namespace {

constexpr std::size_t most_names = 20;
constexpr Bytes telling_zeros = 64 * KiB;  // fewer may well be a bias

bool has_weights_suffix(const fs::path& path) {
  constexpr auto suffixes =
      std::to_array<std::string_view>({".safetensors", ".pt", ".pth", ".ckpt", ".bin"});
  return std::ranges::count(suffixes, lower_case(path.extension().string())) > 0;
}

std::string counted(std::size_t count, const Archive& archive) {
  const auto* noun = archive.container == Container::safetensors ? "tensor" : "record";
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

class Verifier {
 public:
  Verifier(Ticker& ticker, const std::function<void(Checkup)>& report)
      : ticker_(ticker), report_(report) {}

  void check(const fs::path& path) {
    reporting_errors([&] { is_folder(path) ? check_tree(path) : check_file(path); });
  }

 private:
  void check_tree(const fs::path& path) {
    if (const auto head = head_of_parts(path.has_filename() ? path : path.parent_path())) {
      check_file(*head);
      return;
    }
    for (std::vector<fs::path> folders{path}; !folders.empty();) {
      const fs::path folder = folders.back();
      folders.pop_back();
      reporting_errors([&] { check_folder(folder, folders); });
    }
    if (reports_ == 0)
      tell({Health::unreadable, path.string() + " holds no weights or checkpoints"});
  }

  void check_folder(const fs::path& folder, std::vector<fs::path>& subfolders) {
    std::vector<std::string> names = names_in(folder);
    std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
    // Indexes first, so that their shards are known.
    std::ranges::sort(names, {},
                      [](const auto& name) { return std::pair(!is_shard_index(name), name); });
    for (const std::string& name : names) {
      const fs::path path = folder / name;
      reporting_errors([&] {
        if (is_folder(path, Links::left)) {
          if (!head_of_parts(path)) subfolders.push_back(path);  // parts go with their head
        } else if (is_shard_index(path) || (has_weights_suffix(path) && !shards_.contains(path))) {
          check_file(path);
        }
      });
    }
  }

  void check_file(const fs::path& path) {
    reporting_errors([&] {
      if (is_shard_index(path)) {
        check_index(path);
      } else {
        tell(verify_with_parts(open_unless_newer(path, Scrutiny::verifying), ticker_));
      }
    });
  }

  void check_index(const fs::path& path) {
    const ShardIndex index(path);
    const std::set<std::string> shards = index.shards();
    if (shards.empty()) tell({Health::good, path.string() + " is good: it lists nothing"});
    for (const std::string& shard : shards) {
      shards_.insert(path.parent_path() / shard);
      reporting_errors([&] {
        tell(verify_archive(open_shard(path, index, shard, Scrutiny::verifying), ticker_));
      });
    }
  }

  void reporting_errors(const std::function<void()>& work) {
    try {
      work();
    } catch (const CorruptError& error) {
      tell({Health::damaged, error.what()});
    } catch (const Error& error) {
      tell({Health::unreadable, error.what()});
    }
  }

  void tell(Checkup checkup) {
    ++reports_;
    report_(std::move(checkup));
  }

  Ticker& ticker_;
  const std::function<void(Checkup)>& report_;
  std::set<fs::path> shards_;  // checked with their index
  int reports_ = 0;
};

}  // namespace

Checkup verify_archive(Archive archive, Ticker& ticker) {
  Loader loader(ticker);
  ArchiveReader reader(std::move(archive), loader);
  const Archive& read = reader.archive();
  const std::string path = read.file.path().string();
  for (const Entry& entry : read.entries) ticker.expect(entry.crc ? entry.size : 0);

  if (const auto damaged = reader.damaged(); !damaged.empty()) {
    std::vector<std::string> names;
    for (const std::size_t n : std::span(damaged).first(std::min(damaged.size(), most_names))) {
      names.push_back('\'' + read.entries[n].name + '\'');
    }
    if (damaged.size() > most_names) names.emplace_back("...");
    return {Health::damaged, fmt::format("{} is damaged: the checksum fails for {}: {}", path,
                                         counted(damaged.size(), read), fmt::join(names, ", "))};
  }
  const auto unchecked = static_cast<std::size_t>(
      std::ranges::count_if(read.entries, [](const Entry& entry) { return !entry.crc; }));
  if (read.why_unchecked.empty()) {
    return {Health::good,
            fmt::format("{} is good: {}, {}", path, counted(read.entries.size(), read),
                        format_size(read.file.size()))};
  }
  const std::string part =
      unchecked < read.entries.size() ? " for " + counted(unchecked, read) : "";
  std::string summary = fmt::format("{} has no checksum{}: {}", path, part, read.why_unchecked);
  if (ends_in_zeros(read.file, telling_zeros)) summary.append("; ").append(zeros_remark);
  return {Health::unchecked, summary};
}

Checkup verify_with_parts(Archive archive, Ticker& ticker) {
  const fs::path head = archive.file.path();
  const auto parts = PartList::of(archive);
  Bytes size = archive.file.size();
  Checkup checkup = verify_archive(std::move(archive), ticker);
  if (!parts || checkup.health == Health::damaged) return checkup;
  for (const auto& [name, fingerprint] : parts->fingerprints) {
    if (name == metadata_part) {
      parts->check_metadata(head);
      continue;
    }
    Archive part = parts->open(head, name, Scrutiny::verifying);
    size += part.file.size();
    Checkup of_part = verify_archive(std::move(part), ticker);
    if (of_part.health == Health::damaged) return of_part;
  }
  const std::size_t count = parts->fingerprints.size();
  return {Health::good, fmt::format("{} is good: {} part{} in {}, {}", head.string(), count,
                                    count == 1 ? "" : "s", parts->folder, format_size(size))};
}

void verify_path(const fs::path& path, Ticker& ticker, const std::function<void(Checkup)>& report) {
  Verifier(ticker, report).check(path);
}

}  // namespace lowtide
