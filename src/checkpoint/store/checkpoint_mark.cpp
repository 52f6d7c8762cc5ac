#include "checkpoint/store/checkpoint_mark.h"

#include "checkpoint/formats/zip.h"

namespace lowtide {
namespace {

bool is_newer_root(std::string_view root) {
  return root.starts_with(checkpoint_mark) && !is_known_root(root);
}

}  // namespace

fs::path with_checkpoint_suffix(const fs::path& stem) {
  for (const char* suffix : {".pt", ".PT", ".Pt", ".pT"}) {
    const fs::path path = stem.native() + suffix;
    if (std::error_code is_missing; fs::exists(fs::symlink_status(path, is_missing))) return path;
  }
  return stem.native() + ".pt";
}

Archive open_unless_newer(const fs::path& path, Scrutiny scrutiny) {
  try {
    Archive archive = open_archive(path, scrutiny);
    if (!is_newer_root(archive.root)) return archive;
    open_archive(path, Scrutiny::verifying);  // which throws if the mark is only damaged
  } catch (const FormatError&) {
    // A later format need not be a torch file.
    if (!is_newer_root(first_zip_root(InputFile(path)))) throw;
  }
  throw UnsupportedError(path.string() + " needs a newer lowtide");
}

}  // namespace lowtide
