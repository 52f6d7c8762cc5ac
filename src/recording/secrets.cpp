#include "recording/secrets.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "base/text.h"

namespace lowtide {
namespace {

using namespace std::string_view_literals;

constexpr auto npos = std::string_view::npos;
constexpr auto mask = "***"sv;
constexpr auto word_characters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"sv;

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

/// Goes by how the name ends, so "--hub-token" is secret and "--tokenizer" or "--max-tokens" is
/// not.
bool names_a_secret(std::string_view name) {
  constexpr std::array endings{"token"sv,        "secret"sv,     "password"sv,    "passwd"sv,
                               "passphrase"sv,   "apikey"sv,     "accesskey"sv,   "secretkey"sv,
                               "privatekey"sv,   "credential"sv, "credentials"sv, "signature"sv,
                               "authorization"sv};
  constexpr std::array last_words{"key"sv, "auth"sv, "pass"sv, "pwd"sv, "sig"sv, "pat"sv};
  const auto lower = lower_case(name);
  const auto words = split(lower, "-_");
  if (words.empty()) return false;
  return std::ranges::find(last_words, words.back()) != last_words.end() ||
         std::ranges::any_of(endings, [&](auto ending) { return words.back().ends_with(ending); });
}

bool looks_like_a_key(std::string_view word) {
  constexpr std::array prefixes{"hf_"sv,         "sk-"sv,    "ghp_"sv,  "gho_"sv,     "ghs_"sv,
                                "github_pat_"sv, "glpat-"sv, "xoxb-"sv, "xoxp-"sv,    "AKIA"sv,
                                "ASIA"sv,        "AIza"sv,   "eyJ"sv,   "wandb_v1_"sv};
  // A key is a long unbroken run; a name such as "hf_cache_for_run_12" has only short ones.
  std::string_view run;
  for (const auto piece : split(word, "-_")) {
    if (piece.size() > run.size()) run = piece;
  }
  if (std::ranges::any_of(prefixes, [&](auto prefix) { return word.starts_with(prefix); })) {
    return run.size() >= 16;
  }
  const auto is_digit = [](unsigned char letter) { return std::isdigit(letter) != 0; };
  return run.size() >= 32 && std::ranges::any_of(run, is_digit);
}

bool is_secret_flag(std::string_view word) {
  return word.starts_with('-') && word.find_first_of("= ") == npos &&
         names_a_secret(word.substr(word.rfind('.') + 1));
}

/// "db.password=X", but not a shell command that begins with an assignment.
bool is_secret_setting(std::string_view name, std::string_view argument) {
  return argument.find(' ') == npos && name.find('/') == npos &&
         names_a_secret(name.substr(name.rfind('.') + 1));
}

std::string_view take(std::string_view& text, std::size_t length) {
  const auto taken = text.substr(0, length);
  text.remove_prefix(taken.size());
  return taken;
}

/// Masks the value that starts `rest`, after `lead_in` characters such as "=" or ": ".
void mask_value(std::string_view& rest, std::size_t lead_in, std::string& masked) {
  masked += take(rest, lead_in);
  const bool quoted = rest.starts_with('"') || rest.starts_with('\'');
  const auto ends = quoted ? take(rest, 1) : " \t\n&;\"'"sv;
  if (quoted) masked += ends;
  if (!quoted && (rest.starts_with("Bearer ") || rest.starts_with("Basic "))) {
    masked += take(rest, rest.find(' ') + 1);
  }
  if (!take(rest, rest.find_first_of(ends)).empty()) masked += mask;
}

/// How far it is from `word` to its value, if the word names a secret and has one.
std::optional<std::size_t> distance_to_secret(std::string_view word, std::string_view rest) {
  if (!names_a_secret(word) && word != "Bearer") return std::nullopt;
  const auto sign = rest.find_first_not_of("\"' ");  // JSON quotes its names
  if (sign == npos) return std::nullopt;
  if (rest[sign] == '=' || rest[sign] == ':') {
    return std::min(rest.find_first_not_of(' ', sign + 1), rest.size());
  }
  const bool takes_next_word = word.starts_with('-') || word == "Bearer";
  if (!takes_next_word || !rest.starts_with(' ') || rest.substr(sign).starts_with("--")) {
    return std::nullopt;
  }
  return rest.find_first_not_of(' ');
}

}  // namespace

std::string mask_secrets(std::string_view text) {
  std::string masked;
  while (!text.empty()) {
    if (text.starts_with("://")) {
      masked += take(text, 3);
      const auto at_sign = text.substr(0, text.find_first_of("/ \t\n")).rfind('@');
      if (at_sign != npos && !take(text, at_sign).empty()) masked += mask;
      continue;
    }
    const auto word = take(text, text.find_first_not_of(word_characters));
    if (word.empty()) {
      masked += take(text, 1);
      continue;
    }
    masked += looks_like_a_key(word) ? mask : word;
    if (const auto distance = distance_to_secret(word, text)) mask_value(text, *distance, masked);
  }
  return masked;
}

std::vector<std::string> mask_secrets(const std::vector<std::string>& arguments) {
  std::vector<std::string> masked;
  bool secret_follows = false;
  for (const std::string_view argument : arguments) {
    const auto name = argument.substr(0, argument.find('='));
    if (secret_follows && !argument.starts_with("--")) {
      masked.emplace_back(mask);
    } else if (name != argument && (is_secret_flag(name) || is_secret_setting(name, argument))) {
      masked.push_back(std::string(name) + "=" + std::string(mask));  // whatever it contains
    } else {
      masked.push_back(mask_secrets(argument));
    }
    secret_follows = is_secret_flag(argument);
  }
  return masked;
}

TextMap memory_settings(const std::vector<std::string>& environment) {
  TextMap settings;
  for (const std::string_view entry : environment) {
    const auto name = entry.substr(0, entry.find('='));
    if (name != entry && std::ranges::find(recorded_settings, name) != recorded_settings.end()) {
      settings.emplace(name, entry.substr(name.size() + 1, 1024));
    }
  }
  return settings;
}

}  // namespace lowtide
