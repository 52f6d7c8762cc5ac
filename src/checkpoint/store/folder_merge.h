#pragma once

#include <sys/types.h>

#include <map>
#include <set>
#include <vector>

#include "checkpoint/store/save.h"

namespace lowtide {

/// Puts a tree of new files into a folder that may hold others.
///
/// No call renames several files. So a twin of the folder is made from hard links, as it should
/// become, and the two are exchanged. That is the commit. Then the folder itself is updated out of
/// sight and exchanged back, since it may be someone's working directory, and has its own owner.
///
/// Where that is refused, the old files are moved out and then the new ones in. A kill in between
/// leaves files missing, but no mix of old and new.
class FolderMerge {
 public:
  /// It works in the parent of `fresh`, which the caller removes. `stale` is relative to `target`.
  FolderMerge(fs::path fresh, fs::path target, const std::vector<fs::path>& stale);

  Warnings run();

  /// Whether a merge that worked there was cut short, and files of the target are still there.
  static bool is_half_done(const fs::path& scratch);

 private:
  void make_durable();
  void prepare_to_replace();
  bool exchange_for_twin();
  void link_into_twin(const fs::path& root, const fs::path& file);
  void link_others_into_twin(const std::vector<fs::path>& files);
  Warnings update_and_exchange_back();
  /// Hands the target what other programs wrote while the twin stood in.
  Warnings empty_twin();
  void hand_over(const fs::path& file, Warnings& warnings);
  void move_file_by_file();

  fs::path fresh_;
  fs::path target_;
  fs::path twin_;
  std::vector<fs::path> files_;  // the new ones; these are all relative
  std::vector<fs::path> folders_;
  std::set<fs::path> outgoing_;  // replaced or stale
  std::map<fs::path, ino_t> linked_;
};

}  // namespace lowtide
