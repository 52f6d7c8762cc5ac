#include "checkpoint/store/claim.h"

#include <fmt/format.h>

#include <algorithm>
#include <list>

#include "platform/fork.h"
#include "platform/process.h"

namespace lowtide {
namespace {

// Each claim holds a descriptor, and a hyperparameter sweep may claim any number of folders.
constexpr std::size_t max_lasting_claims = 16;

/// What the number of a flag says.
struct ClaimFlag {
  WriterId writer = 0;
  Pid pid = 0;
  bool has_object = false;

  static constexpr std::int64_t pids = 1U << 28U;  // more than Linux or Windows gives out

  static ClaimFlag of(std::int64_t number) {
    return {static_cast<WriterId>(number / 2 / pids), static_cast<Pid>(number / 2 % pids),
            number % 2 == 1};
  }
  [[nodiscard]] std::int64_t number() const {
    return (((writer * pids) + pid) * 2) + (has_object ? 1 : 0);
  }
};

bool is_ancestor(Pid pid) {
  for (auto info = Process(current_pid()).info(); info; info = Process(info->parent).info()) {
    if (info->parent == pid) return true;
  }
  return false;
}

/// Keeps the handle open until the process ends, or has claimed many other folders.
void keep_open(const fs::path& folder, std::unique_ptr<FolderFlags> handle) {
  using Handles = std::list<std::pair<fs::path, std::unique_ptr<FolderFlags>>>;
  Handles dropped;  // closed after the lock is released, since closing takes it too
  const std::scoped_lock lock(fork_mutex());
  static auto& kept = *new Handles;
  auto old = std::ranges::find(kept, folder, &Handles::value_type::first);
  if (old == kept.end() && kept.size() == max_lasting_claims) old = kept.begin();
  if (old != kept.end()) dropped.splice(dropped.end(), kept, old);
  kept.emplace_back(folder, std::move(handle));
}

}  // namespace

FolderClaim::~FolderClaim() {
  if (!handle_ || !*handle_) return;
  handle_->lower(ClaimFlag{writer_, current_pid(), true}.number());
  keep_open(folder_, std::move(handle_));
}

void FolderClaim::check(const fs::path& folder, WriterId writer) {
  for (const std::int64_t number : FolderFlags(folder).raised()) {
    const ClaimFlag flag = ClaimFlag::of(number);
    if (flag.writer != writer && (flag.has_object || !is_ancestor(flag.pid))) {
      throw Error(fmt::format(
          "another job (process {}) is saving its checkpoints in {}; give each job its own folder, "
          "or end that process",
          flag.pid, folder.string()));
    }
  }
}

void FolderClaim::take(const fs::path& folder, WriterId writer) {
  check(folder, writer);
  // Opened anew each time, since the folder may have been removed and made again.
  auto handle = std::make_unique<FolderFlags>(folder);
  for (const bool has_object : {false, true}) {
    handle->raise(ClaimFlag{writer, current_pid(), has_object}.number());
  }
  folder_ = folder;
  writer_ = writer;
  handle_ = std::move(handle);
}

}  // namespace lowtide
