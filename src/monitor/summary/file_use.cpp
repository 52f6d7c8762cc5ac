#include "monitor/summary/file_use.h"

#include <algorithm>
#include <utility>

namespace lowtide {
namespace {

constexpr Bytes libraries_in_worker = 96 * MiB;  // a forked worker maps them again, page by page
constexpr std::size_t max_file_users = 1024;

}  // namespace

void FileUse::add(const Sample& sample) {
  min_page_cache_ = min_known(min_page_cache_, sample.page_cache);
  page_cache = std::max(page_cache, sample.page_cache.value_or(0) - min_page_cache_.value_or(0));
}

void FileUse::add(const ProcessSample& process) {
  if (process.role == Role::other) return;  // it may still be importing
  if (processes_.size() >= max_file_users) processes_.clear();
  const Bytes floor = process.role == Role::worker ? libraries_in_worker : 0;
  const Process first{std::max(process.rss.file, floor), 0, process.transferred.value_or(0),
                      process.stored.value_or(0)};
  Process& known = processes_.try_emplace(process.pid, first).first->second;
  const bool has_imported = std::exchange(known.has_imported, false);
  if (has_imported) known.baseline += std::max<Bytes>(process.rss.file - known.mapped, 0);
  known.mapped = std::max(process.rss.file, floor);
  if (!known.is_exiting && (!process.gone || process.role == Role::worker)) {
    mapped = std::max(mapped, known.mapped - known.baseline);
  }
  const Bytes added = std::max<Bytes>(process.transferred.value_or(0) - known.transferred, 0);
  known.transferred += added;
  // Pipes, sockets and files that are cached already add nothing to the cache.
  const Bytes stored = process.stored ? std::max<Bytes>(*process.stored - known.stored, 0) : added;
  known.stored = std::max(known.stored, process.stored.value_or(0));
  if (!has_imported) transferred = std::min(transferred + std::min(added, stored), max_bytes);
  if (process.gone) processes_.erase(process.pid);
}

void FileUse::reset_mapped() {
  mapped = 0;
  for (auto& [pid, process] : processes_) process.baseline = process.mapped;
}

void FileUse::begin_training() {
  reset_mapped();
  page_cache = transferred = 0;
  min_page_cache_.reset();
}

void FileUse::mark_importing(Pid pid) {
  if (processes_.contains(pid)) processes_[pid].has_imported = true;
}

void FileUse::mark_exiting(Pid pid) {
  if (processes_.contains(pid)) processes_[pid].is_exiting = true;
}

}  // namespace lowtide
