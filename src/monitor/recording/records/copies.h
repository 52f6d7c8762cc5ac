#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/units.h"

namespace lowtide {

/// Where the job's code builds a copy of the weights, a checkpoint or an idle model, and what it
/// does with it. The probe reads that from the source. A line is like "train.py:41", and the other
/// texts, but for `variable`, `library` and the keys, are code.
struct CopyOrigin {
  std::optional<std::string> line;      // always in the user's own code
  std::optional<std::string> call;      // that builds it: "clone", "from_pretrained", "Trainer"
  std::optional<std::string> variable;  // the path that the running statement will assign
  std::optional<std::string> library;   // the package whose variable holds it
  std::optional<std::string> source;    // what it is a copy of: "self.model"
  std::optional<std::string> dtype;     // "torch.bfloat16", if the live weights have another
  std::optional<std::string> file;      // that it is saved to, or loaded from
  Bytes bytes = 0;                      // of tensors, of any shape, that nothing live uses

  bool for_save = false;                   // it is saved, or is a backup around a save
  bool is_only_saved = false;              // nothing else reads or changes it
  bool is_nested = false;                  // what is saved is more than a flat dict of tensors
  std::optional<std::string> writer;       // "save_pretrained"
  std::optional<std::string> restored_at;  // the line that writes it back to the weights
  bool is_swapped_out = false;  // meanwhile the weights point elsewhere, and are not overwritten
  bool is_best = false;         // it is made whenever a score improves

  bool builds_model = false;                      // the model is not finished yet
  std::optional<std::string> twin;                // the live module of the same class and shapes
  bool has_same_values = false;                   // as `twin`, but for a cast
  bool is_of_frozen = false;                      // only frozen weights have its shapes
  std::optional<std::string> pipeline;            // the class that loads it
  std::map<std::string, std::string> components;  // the live module for each of the pipeline's

  std::map<std::string, std::string> into;  // what takes each key of a checkpoint; "" is the whole
  bool can_map = false;                     // nothing keeps the tensors that were loaded

  std::vector<std::string> references;   // every variable that keeps it
  std::optional<std::string> read_at;    // the last line that has read one of them
  std::optional<std::string> needed_at;  // a line that may yet read one
};

}  // namespace lowtide
