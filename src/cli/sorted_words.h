#pragma once

#include <span>
#include <string>
#include <vector>

#include "monitor/trials/experiment.h"

namespace lowtide::cli {

/// The job's words and an input's values never meet the parser, which would take "[a,b]", "--x" or
/// "" for its own syntax.
struct SortedWords {
  std::vector<char*> options;  // for the parser
  std::vector<isolate::Input> inputs;
  std::vector<std::string> command;
};

/// Throws Error if an input lacks a value.
SortedWords sort_words(std::span<char*> words);

}  // namespace lowtide::cli
