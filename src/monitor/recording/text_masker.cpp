#include "monitor/recording/text_masker.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "monitor/recording/harmless.h"
#include "monitor/recording/vocabulary.h"

namespace lowtide {
namespace {

using namespace std::string_view_literals;

constexpr auto npos = std::string_view::npos;
constexpr auto spaces = " \t\r\n"sv;
constexpr int max_words_after_quantity = 3;  // "size of tensor a (1500)"
constexpr int max_words_after_secret = 5;    // "password for user root is 512"

// Python's own messages quote a name from the job's source after, or before, these words.
constexpr std::array before_source_name{"No module named '"sv,      "has no attribute '"sv,
                                        "import name '"sv,          "keyword argument '"sv,
                                        "positional argument: '"sv, "local variable '"sv};
constexpr std::array after_source_name{"' is not defined"sv,   "' object "sv,
                                       "' has no attribute"sv, "() got "sv,
                                       "() missing "sv,        "() takes "sv};

bool has_any(std::string_view text, std::string_view characters) {
  return text.find_first_of(characters) != npos;
}

bool is_flag(std::string_view word) {
  return word.starts_with('-') && !harmless::is_number(word);
}

bool names_a_quantity(std::string_view name) {
  return std::ranges::any_of(split(name, "-_."), vocabulary::is_quantity);
}

/// Windows' own text for an error is in the user's language, so the diagnosis needs the number.
constexpr std::array before_error_number{"[WinError "sv, "(os error "sv, "error code: <"sv};

/// torch names its shared memory "/torch_<pid>_<random>_<count>". The diagnosis looks for that.
bool is_torch_segment(std::string_view word) {
  constexpr auto prefix = "/torch_"sv;
  return word.starts_with(prefix) && word.find_first_not_of("0123456789_", prefix.size()) == npos;
}

/// One word, in its place in the text.
struct Word {
  std::string_view before;    // all the text before the word
  std::string_view previous;  // the word before it
  std::string_view gap;       // the punctuation between the two
  std::string_view text;      // without a full stop
  std::string_view after;     // all the text after the word
  bool follows_quantity = false;
  bool follows_secret_name = false;

  /// The quote that opens right before the word, if any.
  [[nodiscard]] std::string_view quote() const {
    const auto last = gap.substr(gap.empty() ? 0 : gap.size() - 1);
    const bool is_apostrophe = gap == "'" && before != gap;
    return has_any(last, "\"'`") && !is_apostrophe ? last : "";
  }

  [[nodiscard]] std::string_view after_quotes() const {
    return after.substr(std::min(after.find_first_not_of("\"'\\"), after.size()));
  }

  [[nodiscard]] bool is_value() const { return is_flag(previous) || has_any(gap, "=:"); }
};

/// The length of the secret that begins at the word, or 0. A secret is a passphrase in quotes, or
/// follows a name such as "token=", "'password': ", "--api-key " or "Bearer ".
std::size_t secret_length(const Word& word, std::string_view rest) {
  const auto quote = word.quote();
  const bool is_named =
      vocabulary::names_a_secret(word.previous) && !rest.starts_with("--") &&
      (word.is_value() || !quote.empty() || word.previous == "Bearer" || word.gap == ">");
  const auto unquoted_ends = word.gap.ends_with(": ") ? "\n\"'"sv : spaces;  // YAML, or a header
  const auto value = rest.substr(0, rest.find_first_of(quote.empty() ? unquoted_ends : quote));
  return is_named || (!quote.empty() && may_be_passphrase(value)) ? value.size() : 0;
}

/// Whether the word stands where only a name from the job's source or options can.
bool is_in_place_of_name(const Word& word) {
  const auto next = word.after_quotes();
  const bool is_assigned = next.size() > 1 && next[0] == '=' && !has_any(next.substr(1, 1), "= \n");
  const bool is_placeholder = word.gap.ends_with('{') && word.after.starts_with('}');
  return word.text.starts_with("--") || is_assigned || is_placeholder ||
         std::ranges::any_of(before_source_name,
                             [&](auto text) { return word.before.ends_with(text); }) ||
         std::ranges::any_of(after_source_name,
                             [&](auto text) { return word.after.starts_with(text); });
}

bool is_harmless_number(const Word& word) {
  const auto follows = [&](std::string_view text) { return word.before.ends_with(text); };
  if (word.text.size() <= 5 && std::ranges::any_of(before_error_number, follows)) return true;
  const auto next = split(word.after.substr(0, 16), " \t\r\n.,)");
  if (word.after.starts_with(' ') && !next.empty() && vocabulary::is_unit(next.front()))
    return true;
  if (word.is_value() && names_a_quantity(word.previous)) return true;
  if (word.follows_secret_name && word.text.size() > 2 && !is_flag(word.previous)) return false;
  return harmless::is_number(word.text) ||
         (word.follows_quantity && !word.is_value() && word.quote().empty());
}

/// The name of a model, a dataset or the like, after its flag.
bool is_value_of_setting(const Word& word) {
  return (is_flag(word.previous) || word.gap.starts_with('=')) &&
         vocabulary::names_a_setting(word.previous) && harmless::is_label(word.text) &&
         !has_any(word.text, "@?&%+!$#") && !word.after.starts_with(':');
}

bool is_harmless(const Word& word) {
  const auto text = word.text;
  const auto name = text.substr(std::min(text.find_first_not_of("+~"), text.size()));  // Hydra's
  if (is_in_place_of_name(word) && harmless::is_identifier(name)) return true;
  if (vocabulary::names_a_secret(text)) {
    // "secret" and "api_key:" are names, but "test-secret" may be a value.
    return word.after_quotes().starts_with(':') ? harmless::is_common_name(text)
                                                : vocabulary::is_common_word(text);
  }
  if (harmless::is_digits(text) || harmless::is_number(text)) return is_harmless_number(word);
  const bool is_operator = text.size() <= 3 && text.find_first_not_of("-+*/&!.%") == npos;
  return is_operator || harmless::is_common_name(text) || is_torch_segment(text) ||
         is_value_of_setting(word) || harmless::is_path(text);
}

/// What stays of a word that is not harmless: a URL's scheme, or the folder of a missing file.
std::string_view harmless_start(const Word& word) {
  if (word.after.starts_with("://")) {
    return vocabulary::is_common_word(word.text)
               ? std::string_view(word.text.data(), word.text.size() + 3)
               : "";
  }
  const auto folder = harmless::existing_part(word.text);
  return word.text.substr(0, folder.empty() ? 0 : folder.size() + 1);
}

/// Splits a text into words, and remembers what the last few have said.
class WordReader {
 public:
  WordReader(std::string_view text, std::string_view flag) : text_(text), previous_(flag) {}

  /// Moves to the next word's start. At the end of the text, the word has only its gap.
  Word next() {
    const auto start = std::min(text_.find_first_not_of(word_separators, end_), text_.size());
    const auto gap = text_.substr(end_, start - end_);
    end_ = start;
    auto word = text_.substr(start, text_.find_first_of(word_separators, start) - start);
    if (const auto last = word.find_last_not_of(".!?"); last != npos)
      word = word.substr(0, last + 1);
    return {.before = text_.substr(0, start),
            .previous = previous_,
            .gap = gap,
            .text = word,
            .after = text_.substr(start + word.size()),
            .follows_quantity = quantity_words_ > 0,
            .follows_secret_name = secret_words_ > 0};
  }

  [[nodiscard]] std::string_view rest() const { return text_.substr(end_); }

  /// Takes the word, and its full stop.
  std::string_view take(const Word& word) {
    const auto taken = rest().substr(0, rest().find_first_of(word_separators));
    end_ += taken.size();
    const bool is_in_list = harmless::is_digits(word.text) && has_any(word.gap, "([,");
    if (!is_in_list) quantity_words_ = word.is_value() ? 0 : quantity_words_ - 1;
    remember(word.text);
    return taken;
  }

  /// Skips up to the next space, since a password may have punctuation in it.
  void skip_unknown() {
    auto unknown = rest().substr(0, rest().find_first_of(spaces));
    unknown = unknown.substr(0, unknown.find_last_not_of(word_separators) + 1);
    end_ += unknown.size();
    --quantity_words_;
    remember(split(unknown, word_separators).back());
  }

  void skip_secret(std::size_t length) {
    end_ += length;
    previous_ = secret_mask;
    quantity_words_ = 0;
  }

 private:
  void remember(std::string_view word) {
    previous_ = word;
    if (names_a_quantity(word)) quantity_words_ = max_words_after_quantity;
    secret_words_ = vocabulary::names_a_secret(word) ? max_words_after_secret : secret_words_ - 1;
  }

  std::string_view text_;
  std::size_t end_ = 0;  // of what has been read
  std::string_view previous_;
  // For how many more words the last quantity, and the last name of a secret, count.
  int quantity_words_ = 0;
  int secret_words_ = 0;
};

}  // namespace

bool may_be_passphrase(std::string_view text) {
  const auto words = split(text, " ");
  const auto is_letters = [](std::string_view word) {
    return word.find_first_not_of(harmless::alphanumerics) == npos && !has_any(word, "0123456789");
  };
  return words.size() > 2 && std::ranges::all_of(words, is_letters) &&
         !std::ranges::all_of(words, harmless::is_common_name);
}

std::string mask_text(std::string_view text, std::string_view flag) {
  std::string masked;
  for (WordReader reader(text, flag);;) {
    const Word word = reader.next();
    masked += word.gap;
    if (word.text.empty()) return masked;
    if (const auto length = secret_length(word, reader.rest()); length > 0) {
      reader.skip_secret(length);
    } else if (!word.after.starts_with("://") && is_harmless(word)) {
      masked += reader.take(word);
      continue;
    } else {
      masked += harmless_start(word);
      reader.skip_unknown();
    }
    if (masked.ends_with("*** ")) {
      masked.pop_back();
    } else {
      masked += secret_mask;
    }
  }
}

}  // namespace lowtide
