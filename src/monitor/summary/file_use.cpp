#include "monitor/summary/file_use.h"

#include <algorithm>

namespace lowtide {
namespace {

constexpr Bytes libraries_in_a_fork = 96 * MiB;  // which it maps afresh, page by page
constexpr std::size_t most_followed = 1024;

}  // namespace

void FileUse::add(const Sample& sample) {
  least_cache_ = lesser(least_cache_, sample.page_cache);
  page_cache = std::max(page_cache, sample.page_cache.value_or(0) - least_cache_.value_or(0));
}

void FileUse::add(const ProcessSample& process) {
  if (process.role == Role::other) return;  // it may still be importing
  if (processes_.size() >= most_followed) processes_.clear();
  const Bytes floor = process.role == Role::worker ? libraries_in_a_fork : 0;
  const Process first{std::max(process.rss.file, floor), 0, process.transferred.value_or(0)};
  Process& known = processes_.try_emplace(process.pid, first).first->second;
  known.mapped = std::max(process.rss.file, floor);
  if (!known.is_exiting && (!process.gone || process.role == Role::worker)) {
    mapped = std::max(mapped, known.mapped - known.mapped_at_first);
  }
  const Bytes more = std::max<Bytes>(process.transferred.value_or(0) - known.transferred, 0);
  known.transferred += more;
  transferred = std::min(transferred + more, max_bytes);
  if (process.gone) processes_.erase(process.pid);
}

void FileUse::note_libraries() {
  mapped = 0;
  for (auto& [pid, process] : processes_) process.mapped_at_first = process.mapped;
}

void FileUse::begin_training() {
  note_libraries();
  page_cache = transferred = 0;
  least_cache_.reset();
}

void FileUse::retire(Pid pid) {
  if (processes_.contains(pid)) processes_[pid].is_exiting = true;
}

}  // namespace lowtide
