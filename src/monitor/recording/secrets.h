#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "monitor/recording/records.h"

/// Users attach recordings to public bug reports, so secrets must stay out of recordings. No list
/// of what secrets look like is ever complete, so these functions keep only what is known to be
/// harmless, and write "***" for the rest.
namespace lowtide {

/// For a command. An argument may be a whole shell command or program.
std::vector<std::string> mask_secrets(const std::vector<std::string>& arguments);

/// For the value of the option or variable `name`.
std::string mask_value(std::string_view name, std::string_view value);

/// For text that can hold any value, such as an exception's message.
std::string mask_secrets(std::string_view text);

/// For a name that the job has chosen for a phase or a process.
std::string mask_name(std::string_view name);

/// For the path of a file that the job runs or writes, perhaps followed by ":line".
std::string mask_path(std::string_view path);

/// For a checkpoint's path, whose last name the job may build from any of its values.
std::string mask_saved_path(std::string_view path);

/// For "Type: message". The type is a name in the job's code.
std::string mask_exception(std::string_view text);

/// For the path to a variable, such as "cache['train'].items". Only its keys come from data.
std::string mask_variable(std::string_view path);

/// Masks every field that can hold text from the job.
void mask_secrets_in(ProbeMessage& message);

/// The variables of an environment ("NAME=value" each) that affect memory. No other is recorded.
TextMap memory_settings(const std::vector<std::string>& environment);

}  // namespace lowtide
