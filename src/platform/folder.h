#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "platform/file.h"

/// Calls on folders that throw SystemError, with the path in the message.
namespace lowtide {

/// "." for a bare name.
fs::path folder_of(const fs::path& file);

/// Sorted.
std::vector<std::string> names_in(const fs::path& folder);

/// Whether the name is taken, even by a link that leads nowhere.
bool is_taken(const fs::path& path);

enum class Links : std::uint8_t { followed, left };

/// False if nothing is there. A look that fails otherwise is an error, not an answer.
bool is_folder(const fs::path& path, Links links = Links::followed);

/// Where writing to `path` would land. The file itself need not exist.
fs::path follow_links(fs::path path);

/// A file that is already gone is no error.
void remove_file(const fs::path& path);

/// Makes the folder's names survive a power cut.
void sync_folder(const fs::path& folder);

/// Creates what is missing of `folder`, durably.
void make_folders(const fs::path& folder);

}  // namespace lowtide
