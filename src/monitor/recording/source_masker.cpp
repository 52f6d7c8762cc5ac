#include "monitor/recording/source_masker.h"

#include <algorithm>
#include <span>
#include <vector>

#include "base/text.h"
#include "monitor/recording/harmless.h"
#include "monitor/recording/text_masker.h"
#include "monitor/recording/vocabulary.h"

namespace lowtide {
namespace {

constexpr std::size_t max_quote_length = 200;
constexpr std::size_t max_quoted_tokens = 400;
constexpr std::size_t max_number_length = 13;  // 1_000_000_000

struct CodeToken {
  enum class Kind : std::uint8_t { space, comment, name, number, string, sign };

  Kind kind = Kind::sign;
  std::string_view text;
};

bool is_name_character(char letter) {
  return letter == '_' || static_cast<unsigned char>(letter) >= 0x80 ||
         harmless::alphanumerics.find(letter) != std::string_view::npos;
}

/// The one or three quotation marks that open the string at the start of `code`.
std::string_view opening_quote(std::string_view code) {
  return code.substr(0, code.starts_with(std::string(3, code.front())) ? 3 : 1);
}

std::size_t string_length(std::string_view code) {
  const auto quote = opening_quote(code);
  for (std::size_t at = quote.size(); at < code.size(); at += code[at] == '\\' ? 2U : 1U) {
    if (code.substr(at).starts_with(quote)) return at + quote.size();
    if (code[at] == '\n' && quote.size() == 1) return at;
  }
  return code.size();
}

/// Removes the first token from `code`, which must not be empty.
CodeToken take_token(std::string_view& code) {
  using enum CodeToken::Kind;
  const auto take_as = [&](CodeToken::Kind kind, std::size_t length) {
    const CodeToken token{kind, code.substr(0, length)};
    code.remove_prefix(token.text.size());
    return token;
  };
  const char first = code.front();
  if (first == '#') return take_as(comment, code.find('\n'));
  if (first == '"' || first == '\'') return take_as(string, string_length(code));
  if (code.starts_with("\\\n")) return take_as(space, 2);
  if (code.starts_with("\\\r\n")) return take_as(space, 3);
  if (trim(code.substr(0, 1)).empty()) return take_as(space, 1);
  if (!is_name_character(first)) return take_as(sign, 1);
  const auto length = std::ranges::find_if_not(code, is_name_character) - code.begin();
  return take_as(harmless::is_digits(code.substr(0, 1)) ? number : name,
                 static_cast<std::size_t>(length));
}

/// The tokens up to the first end of a line that is outside the brackets they open.
std::vector<CodeToken> take_statement(std::string_view code) {
  std::vector<CodeToken> tokens;
  for (int depth = 0; !code.empty() && tokens.size() < max_quoted_tokens;) {
    const CodeToken token = take_token(code);
    if (token.text == "\n" && depth <= 0) break;
    if (token.kind == CodeToken::Kind::sign) {
      depth += token.text.find_first_of("([{") == 0 ? 1 : 0;
      depth -= token.text.find_first_of(")]}") == 0 ? 1 : 0;
    }
    const bool repeats_space = token.kind == CodeToken::Kind::space &&
                               (tokens.empty() || tokens.back().kind == token.kind);
    if (token.kind != CodeToken::Kind::comment && !repeats_space) tokens.push_back(token);
  }
  return tokens;
}

std::string_view contents_of(std::string_view literal) {
  const auto quote = opening_quote(literal);
  literal.remove_prefix(quote.size());
  return literal.substr(0, literal.size() - (literal.ends_with(quote) ? quote.size() : 0));
}

bool mentions_a_secret(std::span<const CodeToken> tokens) {
  return std::ranges::any_of(tokens, [](const CodeToken& token) {
    if (token.kind == CodeToken::Kind::string) {
      return std::ranges::any_of(split(contents_of(token.text), word_separators),
                                 vocabulary::names_a_secret);
    }
    // In code, a bare `key` is a dict's.
    return token.kind == CodeToken::Kind::name && token.text != "key" &&
           vocabulary::names_a_secret(token.text);
  });
}

/// A key in brackets may be any name. Any other string is judged as free text.
std::string mask_literal(std::string_view literal, bool is_key, bool is_near_secret) {
  const std::string quote(1, literal.front());
  const auto contents = contents_of(literal);
  if (is_near_secret) return quote + std::string(secret_mask) + quote;
  const bool is_kept = is_key && harmless::is_identifier(contents);
  std::string masked = quote + std::string(contents) + quote;
  if (!is_kept) masked = mask_text(masked);
  std::ranges::replace(masked, '\n', ' ');
  return masked;
}

std::string mask_token(std::span<const CodeToken> tokens, std::size_t at, bool is_near_secret) {
  const auto [kind, text] = tokens[at];
  if (kind == CodeToken::Kind::string) {
    const bool is_key = at >= 2 && tokens[at - 1].text == "[" &&
                        (tokens[at - 2].kind == CodeToken::Kind::name ||
                         tokens[at - 2].text == "]" || tokens[at - 2].text == ")");
    return mask_literal(text, is_key, is_near_secret);
  }
  if (kind == CodeToken::Kind::space) {
    const bool is_padding = at + 1 == tokens.size() ||
                            tokens[at - 1].text.find_first_of("([{") == 0 ||
                            tokens[at + 1].text.find_first_of(")]}") == 0;
    return is_padding ? "" : " ";
  }
  const bool may_be_secret = kind == CodeToken::Kind::number && !harmless::is_number(text) &&
                             (is_near_secret || text.size() > max_number_length);
  return std::string(may_be_secret ? secret_mask : text);
}

}  // namespace

std::string mask_code(std::string_view code) {
  const auto tokens = take_statement(code);
  const bool is_near_secret = mentions_a_secret(tokens);
  std::string masked;
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    const auto shown = mask_token(tokens, at, is_near_secret);
    if (masked.size() + shown.size() > max_quote_length) return masked + "...";
    masked += shown;
  }
  return masked;
}

// The file is read from its start, so that a line inside a string is never taken for code.
std::optional<std::string> quote_line(std::string_view source, std::int64_t number) {
  source = without_byte_order_mark(source);
  CodeToken last;
  std::int64_t line = 1;
  while (line < number && !source.empty()) {
    last = take_token(source);
    line += std::ranges::count(last.text, '\n');
  }
  if (line != number || last.kind == CodeToken::Kind::string) return std::nullopt;
  auto quote = mask_code(source);
  return quote.empty() ? std::nullopt : std::optional(std::move(quote));
}

}  // namespace lowtide
