#include "monitor/recording/secrets.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "monitor/recording/harmless.h"
#include "monitor/recording/text_masker.h"
#include "monitor/recording/vocabulary.h"
#include "platform/machine.h"

namespace lowtide {
namespace {

using namespace std::string_view_literals;

constexpr std::array recorded_settings{
    "CUDA_MODULE_LOADING"sv,
    "CUDA_VISIBLE_DEVICES"sv,
    "GLIBC_TUNABLES"sv,
    "LD_PRELOAD"sv,
    "LRU_CACHE_CAPACITY"sv,
    "MALLOC_ARENA_MAX"sv,
    "MALLOC_CONF"sv,
    "MALLOC_MMAP_MAX_"sv,
    "MALLOC_MMAP_THRESHOLD_"sv,
    "MALLOC_TOP_PAD_"sv,
    "MALLOC_TRIM_THRESHOLD_"sv,
    "MKL_NUM_THREADS"sv,
    "OMP_NUM_THREADS"sv,
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY"sv,
    "PYTHONMALLOC"sv,
    "PYTORCH_ALLOC_CONF"sv,
    "PYTORCH_CUDA_ALLOC_CONF"sv,
    "PYTORCH_NO_CUDA_MEMORY_CACHING"sv,
    "TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT"sv,
};

std::string_view take(std::string_view& text, std::size_t length) {
  const auto taken = text.substr(0, length);
  text.remove_prefix(taken.size());
  return taken;
}

bool is_one_word(std::string_view text) {
  return text.find_first_of(word_separators) == std::string_view::npos;
}

bool is_existing_path(std::string_view path) {
  return !path.empty() && harmless::existing_part(path) == path;
}

/// Unlike a word of text, a whole argument can be a secret or a file's name, with anything in it.
std::string mask_whole_value(std::string_view flag, std::string_view value) {
  if (vocabulary::names_a_secret(flag)) return std::string(secret_mask);
  if (is_existing_path(value)) return std::string(value);
  return may_be_passphrase(value) ? std::string(secret_mask) : mask_text(value, flag);
}

std::string mask_argument(std::string_view previous, std::string_view argument) {
  const bool is_value = is_one_word(previous) && !is_existing_path(previous) &&
                        !argument.starts_with("--") &&
                        (previous.starts_with('-') || vocabulary::names_a_secret(previous));
  const auto flag = is_value ? previous : "";
  const auto name = argument.substr(0, argument.find('='));
  const auto value = argument.substr(std::min(name.size() + 1, argument.size()));
  const bool is_setting = !value.empty() && !value.starts_with('=') && is_one_word(name) &&
                          !vocabulary::names_a_secret(flag) && !is_existing_path(argument);
  // Any other name may begin a shell command, such as "A=1 python x.py".
  if (is_setting &&
      (vocabulary::names_a_secret(name) || is_existing_path(value) || may_be_passphrase(value))) {
    return mask_name(name) + '=' + mask_whole_value(name, value);
  }
  return mask_whole_value(flag, argument);
}

/// Masks each run of letters and digits, unless it is an identifier or passes `is_kept`.
std::string mask_runs(std::string_view text, bool (*is_kept)(std::string_view)) {
  std::string masked;
  while (!text.empty()) {
    masked += take(text, text.find_first_of(harmless::alphanumerics));
    const auto run = take(text, text.find_first_not_of(harmless::alphanumerics));
    masked += run.empty() || harmless::is_identifier(run) || is_kept(run) ? run : secret_mask;
  }
  return masked;
}

/// A recording spells every path with "/", which Windows accepts too.
std::string from_windows_path(std::string_view given) {
  std::string path(given);
  std::ranges::replace(path, '\\', '/');
  if (path.starts_with("//?/UNC/")) path.erase(2, 6);
  if (path.starts_with("//?/")) path.erase(0, 4);
  return path;
}

}  // namespace

std::string mask_secrets(std::string_view text) {
  return mask_text(text);
}

std::vector<std::string> mask_secrets(const std::vector<std::string>& arguments) {
  std::vector<std::string> masked;
  std::string_view previous;
  for (const auto& argument : arguments) {
    const bool is_program = masked.empty() && is_one_word(argument) && !is_existing_path(argument);
    masked.push_back(is_program ? mask_name(argument) : mask_argument(previous, argument));
    previous = argument;
  }
  return masked;
}

std::string mask_value(std::string_view name, std::string_view value) {
  return mask_argument("--" + std::string(name), value);
}

std::string mask_name(std::string_view name) {
  const auto words = split(name, word_separators);
  const bool is_text = name.find_first_of("=@") != std::string_view::npos ||
                       name.find("://") != std::string_view::npos ||
                       name.find(" -") != std::string_view::npos ||
                       (words.size() > 1 && std::ranges::any_of(words, vocabulary::names_a_secret));
  return is_text ? mask_text(name) : mask_runs(name, harmless::is_number);
}

std::string mask_path(std::string_view path) {
  const bool is_cell =
      path.starts_with(cell_prefix) &&
      path.find_first_not_of("0123456789]:", cell_prefix.size()) == std::string_view::npos;
  if (is_cell) return std::string(path);
  const std::string with_slashes = this_os == Os::windows ? from_windows_path(path) : "";
  if (this_os == Os::windows) path = with_slashes;
  std::string masked(take(path, this_os == Os::windows && path.find(":/") == 1 ? 2 : 0));  // "C:"
  if (path.find(":/") != std::string_view::npos)
    return mask_secrets(path.substr(0, path.find(":/"))) + "://***";
  while (!path.empty()) {
    masked += take(path, path.find_first_not_of('/'));
    const auto name = take(path, path.find('/'));
    const bool is_revision = masked.ends_with("/snapshots/");  // in the Hugging Face cache
    masked += is_revision || harmless::is_label(name) ? name : secret_mask;
  }
  return masked;
}

std::string mask_saved_path(std::string_view path) {
  const auto masked = mask_path(path);
  const auto name_start = masked.rfind('/') + 1;
  return masked.substr(0, name_start) + mask_runs(masked.substr(name_start), harmless::is_digits);
}

std::string mask_exception(std::string_view text) {
  const auto type = text.substr(0, text.find(": "));
  if (type == text || !is_one_word(type)) return mask_secrets(text);
  return std::string(type) + mask_secrets(text.substr(type.size()));
}

std::string mask_variable(std::string_view path) {
  std::string masked;
  while (!path.empty()) {
    masked += take(path, path.find('['));
    masked += take(path, 1);
    const auto quote = take(path, path.starts_with('\'') || path.starts_with('"') ? 1 : 0);
    const auto key = take(path, path.find(std::string(quote) + ']'));
    const bool is_harmless = key == "*" || (mask_name(key) == key && !may_be_passphrase(key));
    masked += std::string(quote) + std::string(is_harmless ? key : secret_mask);
  }
  return masked;
}

TextMap memory_settings(const std::vector<std::string>& environment) {
  TextMap settings;
  for (const std::string_view entry : environment) {
    const auto name = entry.substr(0, entry.find('='));
    if (name != entry && std::ranges::find(recorded_settings, name) != recorded_settings.end()) {
      settings.emplace(name, mask_runs(entry.substr(name.size() + 1, 1024), harmless::is_digits));
    }
  }
  return settings;
}

}  // namespace lowtide
