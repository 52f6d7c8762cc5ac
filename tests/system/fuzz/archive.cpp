#include "checkpoint/store/open.h"
#include "checkpoint/store/parts.h"
#include "checkpoint/store/verify.h"
#include "target.h"

void lowtide::fuzzing::test_input(std::string_view input) {
  const fs::path path = file_with(input);
  const Archive archive = open_unless_newer(path, OpenFor::loading);
  for (const Entry& entry : archive.entries) {
    const Bytes size = archive.file->size();
    require(entry.offset >= 0 && entry.size >= 0 && entry.size <= size - entry.offset);
  }
  if (const auto parts = PartList::of(archive)) require(fs::path(parts->folder).has_filename());
  ProgressMeter progress;
  verify_archive(open_archive(path, OpenFor::verifying), progress);
}
