#include "checkpoint/store/commit/journal.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "base/text.h"
#include "checkpoint/formats/shard_index.h"
#include "checkpoint/io/file_io.h"
#include "checkpoint/store/commit/lock.h"

namespace lowtide {
namespace {

// A journal is a list of entries, each a letter, a relative path and a null byte: the source (S),
// the target (T), each incoming file (+), each stale file (-), and the end (E).
constexpr std::string_view entry_end{"\0", 1};

/// After this long, a writer has removed the old files or is dead, so another process may finish
/// its commit.
constexpr std::chrono::minutes max_removal_time{2};

/// In the commit of a single file, the source and the target are that file, and `file` is empty.
fs::path under(const fs::path& root, const fs::path& file) {
  return file.empty() ? root : root / file;
}

/// Follows links in the folders above `path`, but not one that `path` itself is.
fs::path real_entry(const fs::path& path) {
  return real_path(folder_of(path)) / path.filename();
}

void copy_in_order(const fs::path& from, const fs::path& to) {
  const FileReader source(from);
  ProgressMeter progress;
  File file = open_or_throw(to, OpenMode::create, "cannot write");
  FileWriter writer(file, to, source.size(), progress, WriteOrder::sequential);
  const Reader::UncachedRead read = source.open_uncached();
  while (const Bytes size = std::min(chunk_size, source.size() - writer.position())) {
    read(writer.position(), size, writer.free_space());
    writer.advance(size);
  }
  writer.finish({});
  throw_on_error(file.close(), "cannot write", to);
}

/// Whether `copy` holds all or the first part of `original`.
bool is_start_of(const fs::path& copy, const fs::path& original) {
  const FileReader part(copy);
  const FileReader whole(original);
  if (part.size() > whole.size()) return false;
  for (Bytes offset = 0; offset < part.size(); offset += chunk_size) {
    const Bytes size = std::min(chunk_size, part.size() - offset);
    if (part.read(offset, size) != whole.read(offset, size)) return false;
  }
  return true;
}

struct Journal {
  fs::path path;
  FolderChange change;
  std::chrono::system_clock::time_point written;

  [[nodiscard]] fs::path source_of(const fs::path& file) const {
    return under(change.source, file);
  }
  [[nodiscard]] fs::path target_of(const fs::path& file) const {
    return under(change.target, file);
  }

  void write() const {
    std::string text;
    const auto add = [&](char letter, const fs::path& entry) {
      text.append(1, letter).append(entry.generic_string()).append(entry_end);
    };
    add('S', change.source.lexically_relative(folder_of(path)));
    add('T', change.target.lexically_relative(folder_of(path)));
    for (const fs::path& file : change.incoming.files) add('+', file);
    for (const fs::path& file : change.stale) add('-', file);
    add('E', "");
    write_small_file(path, text);
    sync_folder(folder_of(path));
  }

  /// Nothing if it is gone, cut short, or not one that lowtide would have written there.
  static std::optional<Journal> read(const fs::path& path) {
    std::error_code error;
    const auto text = read_file(path, error);
    if (is_missing(error)) return std::nullopt;
    throw_on_error(error, "cannot read", path);
    const auto entries = split(text ? std::string_view(*text) : "", entry_end);
    if (entries.size() < 4 || entries.back() != "E") return std::nullopt;
    const fs::path folder = real_path(folder_of(path));
    const fs::path target = entries[1].substr(1);
    Journal journal{.path = folder / path.filename(),
                    .change = {.source = normal_path(folder / entries[0].substr(1)),
                               .target = target == "." ? folder : folder / target},
                    .written = status_of_entry(path).changed};
    for (const std::string_view entry : std::span(entries).subspan(2, entries.size() - 3)) {
      auto& files = entry[0] == '+' ? journal.change.incoming.files : journal.change.stale;
      files.emplace_back(entry.substr(1));
    }
    return journal.is_plausible() ? std::optional(journal) : std::nullopt;
  }

  [[nodiscard]] bool is_writer_dead() const {
    const auto writer = writer_of(path.filename().string(), journal_suffix);
    return writer && has_died(folder_of(path), *writer);
  }

  [[nodiscard]] bool is_source_whole() const {
    return std::ranges::all_of(change.incoming.files,
                               [&](const fs::path& file) { return path_exists(source_of(file)); });
  }

  /// Whether someone has since written or removed one of the files, so that finishing would undo
  /// their work or make a mix.
  [[nodiscard]] bool is_outdated() const {
    const auto is_newer = [&](const fs::path& file) {
      const auto status = status_if_exists(target_of(file), Symlinks::no_follow);
      return status && status->changed > written;
    };
    const auto is_changed = [&](const fs::path& file) {
      if (!path_exists(source_of(file))) return !path_exists(target_of(file));
      return is_newer(file) && !is_start_of(target_of(file), source_of(file));
    };
    return std::ranges::any_of(change.incoming.files, is_changed) ||
           std::ranges::any_of(change.stale, is_newer);
  }

  /// Does the whole commit, also if it was begun before. Only one process may do so at a time.
  void carry_out() const {
    for (const fs::path& file : change.stale) remove_file(target_of(file));
    for (const fs::path& file : change.incoming.files) {
      if (path_exists(source_of(file))) remove_file(target_of(file));
    }
    sync_target();
    for (const fs::path& file : change.incoming.files) {
      if (try_rename(file)) continue;
      copy_in_order(source_of(file), target_of(file));
    }
    sync_target();
    remove_file(path);
    remove_tree(change.source);  // only now, so that a source that is copied stays whole
  }

  /// Removes no incoming file, so any number of processes may do this at once, as soon as the
  /// writer's own removals are over.
  void finish_by_renames() const {
    for (const fs::path& file : change.stale) remove_file(target_of(file));
    if (!std::ranges::all_of(change.incoming.files, [&](auto& file) { return try_rename(file); }))
      return;
    sync_target();
    remove_file(path);
  }

 private:
  /// A downloaded or shared folder may hold any journal. It must take files only from its target's
  /// own hidden copy, and change none outside the target.
  [[nodiscard]] bool is_plausible() const {
    const fs::path folder = folder_of(path);
    const bool is_public =  // as /tmp is
        (status_of_entry(folder).permissions & fs::perms::sticky_bit) != fs::perms::none;
    if (is_public || change.incoming.files.empty()) return false;
    const std::vector<fs::path> files = change.all_files();
    if (change.target != folder) {
      return files == std::vector<fs::path>{""} && folder_of(change.target) == folder &&
             change.target.filename() != ".." && folder_of(change.source) == folder &&
             writer_of(change.source.filename().string(), staged_suffix);
    }
    const fs::path area = staging_name_of(folder);
    if (std::ranges::find(change.source, area) == change.source.end()) return false;
    const std::set<fs::path> listed(files.begin(), files.end());
    return std::ranges::all_of(files, [&](const fs::path& file) {
      if (normalise_relative_path(file.generic_string()) != file.generic_string()) return false;
      for (fs::path above = file.parent_path(); !above.empty(); above = above.parent_path()) {
        if (listed.contains(above)) return false;  // it could become a link
      }
      return real_entry(target_of(file)) == target_of(file) &&
             real_entry(source_of(file)) == source_of(file);
    });
  }

  /// False if the file system refuses.
  [[nodiscard]] bool try_rename(const fs::path& file) const {
    make_folders(folder_of(target_of(file)));
    const std::error_code error = rename_path(source_of(file), target_of(file));
    if (!error || (!path_exists(source_of(file)) && path_exists(target_of(file)))) return true;
    if (!is_refusal(error)) throw SystemError("cannot put in place", target_of(file), error);
    return false;
  }

  void sync_target() const {
    std::set<fs::path> folders;
    for (const fs::path& file : change.all_files()) folders.insert(folder_of(target_of(file)));
    for (const fs::path& folder : folders) {
      if (is_folder(folder)) sync_folder(folder);
    }
  }
};

/// Those that can still be finished, newest first.
std::vector<Journal> journals_among(const fs::path& folder, const std::vector<std::string>& names) {
  std::vector<Journal> journals;
  for (const std::string& name : names) {
    if (!writer_of(name, journal_suffix)) continue;
    auto journal = Journal::read(folder / name);
    if (journal && !journal->is_outdated()) journals.push_back(std::move(*journal));
  }
  std::ranges::sort(journals, std::greater{}, &Journal::written);
  return journals;
}

/// Does nothing while the writer may be in the way, unless the caller takes its place. A failure
/// leaves the journal, for another try.
void try_to_finish(const Journal& journal, bool takes_over = false) {
  try {
    const fs::path folder = folder_of(journal.path);
    if (check_writable(folder)) return;
    const bool is_dead = takes_over || journal.is_writer_dead();
    if (file_system_of(folder).can_replace()) {
      const bool is_old = std::chrono::system_clock::now() - journal.written > max_removal_time;
      if (is_dead || is_old || !journal.is_source_whole()) journal.finish_by_renames();
    } else if (is_dead) {
      ProgressMeter progress;
      // The lock reaches every process that can tell that the writer is dead.
      const FolderLock lock(folder, progress);
      const auto current = Journal::read(journal.path);
      if (current && !current->is_outdated()) current->carry_out();
    }
  } catch (const Error&) {
    if (takes_over) throw;
  }
}

void run_journal(const fs::path& folder, FolderChange change) {
  // A loader looks for an index, a configuration or a trainer's state first, so those come last.
  std::ranges::sort(change.incoming.files, {}, [](const fs::path& file) {
    return std::pair(file.extension() == ".json", file);
  });
  const WriterLock writer(folder, change.target);
  const Journal journal{.path = writer.path(journal_suffix), .change = std::move(change)};
  try {
    journal.write();
    journal.carry_out();
  } catch (const SystemError& error) {
    if (!path_exists(journal.path)) throw;
    throw UnfinishedCommit(
        fmt::format("{} is incomplete, and the rest of the save is in {}",
                    journal.change.target.string(), journal.change.source.string()),
        error.code());
  }
}

}  // namespace

void commit_by_journal(const FolderChange& change) {
  run_journal(change.target, change);
}

void commit_by_journal(const fs::path& source_file, const fs::path& target_file) {
  run_journal(folder_of(target_file),
              {.source = source_file, .target = target_file, .incoming = {.files = {""}}});
}

void finish_abandoned_commits(const fs::path& folder, const std::vector<std::string>& names) {
  try {
    for (const Journal& journal : journals_among(folder, names)) {
      if (path_exists(journal.path) && !journal.is_outdated()) try_to_finish(journal);
    }
    for (const std::string& name : names) {
      const auto writer = writer_of(name, journal_suffix);
      if (!writer || !is_abandoned(folder, *writer, folder / name)) continue;
      if (journals_among(folder, {name}).empty()) remove_file(folder / name);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the journal stays, for another try
  }
}

void take_over_commit(const fs::path& file) {
  for (const Journal& journal : journals_among(folder_of(file), names_in(folder_of(file)))) {
    if (journal.change.target == real_entry(file)) try_to_finish(journal, true);
  }
}

std::optional<fs::path> whole_copy_of(const fs::path& path) {
  try {
    const fs::path real = real_path(path);
    // The deepest case is a file of one of a pipeline's models.
    for (const fs::path& folder : {real, real.parent_path(), real.parent_path().parent_path()}) {
      for (const Journal& journal : journals_among(folder, names_if_readable(folder))) {
        if (!is_within(real, journal.change.target)) continue;
        try_to_finish(journal);
        if (!path_exists(journal.path) || !journal.is_source_whole()) return path;
        const fs::path rest = real.lexically_relative(journal.change.target);
        return journal.source_of(rest == "." ? "" : rest);
      }
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the caller reports its own error
  }
  return std::nullopt;
}

std::vector<PendingCommit> pending_commits(const fs::path& folder,
                                           const std::vector<std::string>& names) {
  std::vector<PendingCommit> commits;
  for (const Journal& journal : journals_among(folder, names)) {
    commits.push_back({journal.change.source, journal.change.target});
  }
  return commits;
}

}  // namespace lowtide
