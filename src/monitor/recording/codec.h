#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "monitor/recording/records.h"

namespace lowtide {

/// One line of JSON, with its newline. Fields that are unknown, false or empty are left out.
std::string encode(const Record& record);
std::string encode(const ProbeReply& reply);

/// Nothing for a type of record that a later release added. Throws Error if the line is damaged.
std::optional<Record> decode(std::string_view line);

std::string_view name_of(Role role);
std::string_view name_of(LimitSource source);
std::string_view name_of(Threat threat);
std::string_view name_of(Outcome outcome);
std::string_view name_of(OomKiller killer);

}  // namespace lowtide
