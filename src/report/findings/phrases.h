#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "monitor/diagnose/trends/window.h"
#include "monitor/recording/records.h"

/// Phrases that all parts of a report share.
namespace lowtide {

/// Settings that several causes advise.
inline constexpr const char* skip_validation = "Turn off validation and sampling during training.";
inline constexpr const char* less_validation = "Validate on less data, or turn validation off.";
inline constexpr const char* need_less =
    "Make the job need less: lower the batch size or the number of data loader workers, or turn "
    "off caching in RAM.";
inline constexpr const char* fewer_workers = "Lower the number of data loader workers.";

std::string size_or_unknown(std::optional<Bytes> size);

/// format_size() for an estimate.
std::string format_rounded_size(double bytes);

/// "1 tensor", "4,812 tensors".
std::string format_count(std::int64_t count, std::string_view noun);

/// "8x512".
std::string format_shape(const std::vector<std::int64_t>& shape);

/// "rank 1", "ranks 1, 3".
std::string format_numbers(std::string_view noun, std::vector<std::int64_t> numbers);

/// "in epoch 3", "in save after epoch 3", or "outside any marked phase".
std::string format_place(const Place& place);

/// `place`, with a pass over a loader called that, where it is no epoch or validation.
Place reworded(Place place, const Wording& wording);

/// "trainer" or, in a job that does not train, "main".
std::string_view role_name(Role role, const Wording& wording);

/// Like format_place() but, in a job with no phases, "12 s into the run".
std::string format_moment(const Place& place, Seconds time, const Wording& wording);

/// For an answer: "in epoch 3", "during a save" or "12 s into the run".
std::string format_moment_plainly(const Place& place, Seconds time, const Wording& wording);

/// "epochs 3 to 16", or "12 s to 40 s into the run".
std::string format_window(const WindowBounds& window);

std::string describe_outcome(const Ending& ending);  // "Exited with code 0"
std::string brief_outcome(const Ending& ending);     // short enough for a table

/// "the container's 28.0 GiB". A cgroup is called a container, which most of them are.
std::string name_limit(LimitSource source, Bytes size);

/// The numbers that led to a rescue, as sentences.
std::string describe_alarm(const Alarm& alarm);

}  // namespace lowtide
