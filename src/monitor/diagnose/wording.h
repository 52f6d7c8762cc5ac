#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "monitor/recording/records.h"

/// The phrases that findings are made of.
namespace lowtide {

std::string size_of(double bytes);

/// "1 tensor", "4,812 tensors".
std::string counted(std::int64_t count, std::string_view noun);

/// "rank 1", "ranks 1, 3".
std::string numbered(std::string_view noun, std::vector<std::int64_t> numbers);

/// Begins a sentence: "`__main__.history`, a list of 12 items," or "A list that has no name".
std::string introduce(const Holder& holder);

/// "in epoch 3", or "12 s into the run".
std::string when_of(const Census& census);

/// "in epoch 3", "in save after epoch 3", or "outside any marked phase".
std::string in_place(const Place& place);

/// That or, in a job with no phases, "12 s into the run".
std::string moment_of(const Place& place, Seconds time);

}  // namespace lowtide
