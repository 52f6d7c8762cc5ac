#include "cli/sorted_words.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"

namespace lowtide::cli {
namespace {

/// `words` begins with the flag.
isolate::Input input_from(std::span<char*> words) {
  const std::string_view flag = words.front();
  const auto has_dashes = [](std::span<char*> some) {
    return std::ranges::find(some, std::string_view("--")) != some.end();
  };
  // "--" is a value like any other, if the command has its own.
  if (flag.find('=') != std::string_view::npos || words.size() < 4 ||
      (has_dashes(words.first(4)) && !has_dashes(words.subspan(4)))) {
    throw Error(fmt::format("{} needs three words after it: NAME MINIMAL ORIGINAL",
                            flag.substr(0, flag.find('='))));
  }
  return {words[1], words[2], words[3], flag == "--vary-env"};
}

}  // namespace

SortedWords sort_words(std::span<char*> words) {
  const std::string_view name = words.size() > 1 ? words[1] : "";
  SortedWords sorted;
  while (!words.empty()) {
    const std::string_view word = words.front();
    const auto flag = word.substr(0, word.find('='));
    if (word == "--" && (name == "run" || name == "isolate")) {
      sorted.command.assign(words.begin() + 1, words.end());
      break;
    }
    if (name == "isolate" && (flag == "--vary" || flag == "--vary-env")) {
      sorted.inputs.push_back(input_from(words));
      words = words.subspan(4);
    } else {
      sorted.options.push_back(words.front());
      words = words.subspan(1);
    }
  }
  return sorted;
}

}  // namespace lowtide::cli
