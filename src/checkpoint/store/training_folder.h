#pragma once

#include <string>
#include <vector>

#include "platform/file.h"

namespace lowtide {

/// If `folder` is a checkpoint of transformers' `Trainer` or of accelerate, what a resume would
/// miss in it, each as a clause such as "scheduler.pt is missing". `names` are its entries. Files
/// of tensors are not opened: the caller verifies them.
std::vector<std::string> gaps_in_training_folder(const fs::path& folder,
                                                 const std::vector<std::string>& names);

/// Whether accelerate gives this name to a file of `torch.save`, although its suffix is ".pkl".
bool is_accelerate_pickle(const std::string& name);

}  // namespace lowtide
