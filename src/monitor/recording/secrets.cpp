#include "monitor/recording/secrets.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <span>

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

bool is_among(std::string_view word, std::span<const std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

/// True for "--hub-token" and "WANDB_API_KEY_2"; false for "--max-tokens" and "--eos-token".
bool is_secret_name(std::string_view name) {
  constexpr std::array suffixes{"token"sv,         "secret"sv,     "password"sv,    "passwd"sv,
                                "passphrase"sv,    "apikey"sv,     "accesskey"sv,   "secretkey"sv,
                                "privatekey"sv,    "credential"sv, "credentials"sv, "signature"sv,
                                "authorization"sv, "webhook"sv};
  constexpr std::array last_words{"key"sv, "auth"sv, "pass"sv, "pwd"sv, "sig"sv, "pat"sv};
  constexpr std::array key_qualifiers{"api"sv, "access"sv, "private"sv};
  constexpr std::array tokenizer_tokens{"bos"sv, "eos"sv, "pad"sv,  "unk"sv,
                                        "sep"sv, "cls"sv, "mask"sv, "placeholder"sv};
  const auto lower = lower_case(name);
  const auto words = split(lower, "-_.");
  std::string_view previous;
  for (const auto word : words) {
    const bool has_secret_suffix =
        std::ranges::any_of(suffixes, [&](auto suffix) { return word.ends_with(suffix); });
    if (has_secret_suffix && !is_among(previous, tokenizer_tokens)) return true;
    if (word.starts_with("key") && is_among(previous, key_qualifiers)) return true;
    previous = word;
  }
  return is_among(previous, last_words);
}

bool looks_like_api_key(std::string_view word) {
  constexpr std::array prefixes{"hf_"sv,         "sk-"sv,    "ghp_"sv,  "gho_"sv,     "ghs_"sv,
                                "github_pat_"sv, "glpat-"sv, "xoxb-"sv, "xoxp-"sv,    "AKIA"sv,
                                "ASIA"sv,        "AIza"sv,   "eyJ"sv,   "wandb_v1_"sv};
  // A key has a long piece with no separator; a name such as "hf_cache_for_run_12" has none.
  std::string_view longest;
  for (const auto piece : split(word, "-_")) {
    if (piece.size() > longest.size()) longest = piece;
  }
  if (std::ranges::any_of(prefixes, [&](auto prefix) { return word.starts_with(prefix); })) {
    return longest.size() >= 16;
  }
  const auto is_digit = [](unsigned char letter) { return std::isdigit(letter) != 0; };
  return longest.size() >= 32 && std::ranges::any_of(longest, is_digit);
}

/// A flag, or a name like "WANDB.API_KEY" in a list of overrides, whose value is the next argument.
bool precedes_secret(std::string_view argument) {
  const bool is_name =
      argument.starts_with('-') || argument.find_first_of("abcdefghijklmnopqrstuvwxyz") == npos;
  return is_name && argument.find_first_of("= /") == npos && is_secret_name(argument);
}

/// True for "db.password=a b". "TOKEN=a python ..." is a shell command, and is masked word by word.
bool assigns_secret(std::string_view name, std::string_view argument) {
  const bool may_be_shell =
      argument.find(' ') != npos && !name.starts_with('-') && name.find('.') == npos;
  return name != argument && !may_be_shell && name.find_first_of(" /") == npos &&
         is_secret_name(name);
}

/// The length of "user:password" in the `address` that follows "://". A password may hold a slash.
std::size_t credentials_length(std::string_view address) {
  address = address.substr(0, address.find_first_of(" \t\n"));
  const auto authority = address.substr(0, address.find('/'));
  const auto colon = authority.rfind(':');
  const bool has_password = colon != npos && !parse_integer(authority.substr(colon + 1));
  const auto at_sign =
      (has_password && authority.find('@') == npos ? address : authority).rfind('@');
  return at_sign == npos ? 0 : at_sign;
}

std::string_view take(std::string_view& text, std::size_t length) {
  const auto taken = text.substr(0, length);
  text.remove_prefix(taken.size());
  return taken;
}

/// Masks the value that starts `rest`, after a separator such as "=" or ": ".
void mask_value(std::string_view& rest, std::size_t separator_length, std::string& masked) {
  masked += take(rest, separator_length);
  const bool quoted = rest.starts_with('"') || rest.starts_with('\'');
  const auto terminators = quoted ? take(rest, 1) : " \t\n&;\"'"sv;
  if (quoted) masked += terminators;
  for (const auto scheme : {"Bearer "sv, "Basic "sv, "Token "sv, "token "sv}) {
    if (rest.starts_with(scheme)) masked += take(rest, scheme.size());
  }
  if (!take(rest, rest.find_first_of(terminators)).empty()) masked += mask;
}

/// Where the value starts in `rest`, if `word` is the name of a secret and is followed by a value.
std::optional<std::size_t> find_secret_value(std::string_view word, std::string_view rest) {
  if (!is_secret_name(word) && word != "Bearer") return std::nullopt;
  const auto sign = rest.find_first_not_of("\"' ");  // JSON quotes its names
  if (sign == npos) return std::nullopt;
  if (rest[sign] == '=' || rest[sign] == ':') {
    return std::min(rest.find_first_not_of(' ', sign + 1), rest.size());
  }
  const bool is_in_a_list = rest.starts_with("', '") || rest.starts_with("\", \"");
  if (word.starts_with('-') && is_in_a_list && !rest.substr(4).starts_with("--")) return 3;
  const bool takes_next_word = word.starts_with('-') || word == "Bearer";
  if (!takes_next_word || !rest.starts_with(' ') || rest.substr(sign).starts_with("--")) {
    return std::nullopt;
  }
  return rest.find_first_not_of(' ');
}

void mask_field(std::string& text) {
  text = mask_secrets(text);
}

void mask_field(std::optional<std::string>& text) {
  if (text) mask_field(*text);
}

void mask_field(std::vector<Holder>& holders) {
  for (Holder& holder : holders) {
    mask_field(holder.path);
    mask_field(holder.line);
  }
}

}  // namespace

std::string mask_secrets(std::string_view text) {
  std::string masked;
  while (!text.empty()) {
    if (text.starts_with("://")) {
      masked += take(text, 3);
      if (!take(text, credentials_length(text)).empty()) masked += mask;
      continue;
    }
    const auto word = take(text, text.find_first_not_of(word_characters));
    if (word.empty()) {
      masked += take(text, 1);
      continue;
    }
    const bool is_revision = masked.ends_with("/snapshots/");  // in the Hugging Face cache
    masked += looks_like_api_key(word) && !is_revision ? mask : word;
    if (const auto offset = find_secret_value(word, text)) mask_value(text, *offset, masked);
  }
  return masked;
}

std::vector<std::string> mask_secrets(const std::vector<std::string>& arguments) {
  std::vector<std::string> masked;
  std::string_view previous;
  for (const std::string_view argument : arguments) {
    const auto name = argument.substr(0, argument.find('='));
    const bool is_login = (previous == "-u" || previous == "--user") && argument.find(':') != npos;
    if (is_login || (precedes_secret(previous) && !argument.starts_with("--"))) {
      masked.emplace_back(mask);
    } else if (assigns_secret(name, argument)) {
      masked.push_back(std::string(name) + "=" + std::string(mask));  // whatever it contains
    } else {
      masked.push_back(mask_secrets(argument));
    }
    previous = argument;
  }
  return masked;
}

void mask_secrets_in(ProbeMessage& message) {
  mask_field(message.path);
  mask_field(message.fault);
  mask_field(message.notice);
  for (Fix& fix : message.fixes) mask_field(fix.detail);
  if (message.rescue) mask_field(message.rescue->fault);
  if (auto& failure = message.failure) {
    mask_field(failure->message);
    mask_field(failure->line);
    for (auto& cause : failure->causes) mask_field(cause);
    mask_field(failure->holders);
  }
  if (auto& census = message.census) {
    mask_field(census->fault);
    mask_field(census->line);
    mask_field(census->holders);
  }
}

TextMap memory_settings(const std::vector<std::string>& environment) {
  TextMap settings;
  for (const std::string_view entry : environment) {
    const auto name = entry.substr(0, entry.find('='));
    if (name != entry && is_among(name, recorded_settings)) {
      settings.emplace(name, entry.substr(name.size() + 1, 1024));
    }
  }
  return settings;
}

}  // namespace lowtide
