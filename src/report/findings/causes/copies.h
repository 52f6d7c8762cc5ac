#pragma once

#include <optional>
#include <string>
#include <vector>

#include "report/findings/finding_writer.h"

/// Remedies for a copy of the weights that apply whichever phase it is made in.
namespace lowtide {

/// "`train.py:41`", without the folder, or `otherwise`.
std::string format_line(const std::optional<std::string>& line, std::string_view otherwise);

/// Begins a sentence. Like name_plainly(), but a result that has no name yet goes by the variable
/// that it is for.
std::string describe_copy(const Holder& holder);

/// For a copy that is written back to the weights, or may be. It must never simply be dropped.
void advise_on_backup(FindingWriter& out, const CopyOrigin& origin);

/// For a pipeline that loads live components again.
void advise_on_pipeline(FindingWriter& out, const CopyOrigin& origin);

/// The code that drops the references: "del a, b; trainer.c = None".
std::string format_release(const std::vector<std::string>& references);

/// A dict of code: {"unet": unet, "epoch": None}.
std::string format_dict(const TextMap& items);

}  // namespace lowtide
