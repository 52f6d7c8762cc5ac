#include "checkpoint/store/training_folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string_view>

#include "base/text.h"
#include "checkpoint/formats/shard_index.h"
#include "checkpoint/store/commit/file_tree.h"
#include "platform/folder.h"

namespace lowtide {
namespace {

using Names = std::vector<std::string>;
using Prefixes = std::initializer_list<std::string_view>;

// Each framework writes this file last.
constexpr const char* trainer_state = "trainer_state.json";
constexpr const char* accelerate_state = "random_states_0.pkl";
constexpr const char* trainer_arguments = "training_args.bin";
constexpr const char* unfinished_mark = "checkpoint-is-incomplete.txt";  // of a save on SIGTERM
constexpr Bytes max_file_read = 256 * MiB;
constexpr std::size_t max_siblings_checked = 64;

bool has(const Names& names, std::string_view name) {
  return std::ranges::count(names, name) > 0;
}

bool starts_with_any(std::string_view name, Prefixes prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

bool has_any(const Names& names, Prefixes prefixes) {
  return std::ranges::any_of(names,
                             [&](const auto& name) { return starts_with_any(name, prefixes); });
}

bool is_numbered(std::string_view name) {
  constexpr auto digits_from = std::string_view("checkpoint-").size();
  return starts_with_any(name, {"checkpoint-", "checkpoint_"}) &&
         parse_integer(name.substr(digits_from));
}

/// An early kill leaves too few files to tell who was writing. The folders beside it do tell.
bool has_sibling_with(const fs::path& folder, const char* file) {
  Names siblings = names_if_readable(folder.parent_path());
  std::erase_if(siblings, [](const std::string& name) { return !is_numbered(name); });
  siblings.resize(std::min(siblings.size(), max_siblings_checked));
  return std::ranges::any_of(siblings, [&](const std::string& name) {
    std::error_code error;
    status_of(folder.parent_path() / name / file, Symlinks::follow, error);
    return !error;
  });
}

std::optional<std::string> read_unless_huge(const fs::path& path) {
  std::error_code error;
  const FileStatus status = status_of(path, Symlinks::follow, error);
  const bool is_readable = !error && status.type == fs::file_type::regular;
  return is_readable && status.size <= max_file_read ? read_file(path) : std::nullopt;
}

/// The boolean or small integer that follows `key` in a pickle, which a torch file holds as it is.
std::optional<int> pickled_setting(std::string_view file, std::string_view key) {
  const auto found = file.find(key);
  if (found == std::string_view::npos) return std::nullopt;
  std::size_t at = found + key.size();
  const auto byte = [&](std::size_t n) {
    return at + n < file.size() ? static_cast<unsigned char>(file[at + n]) : 0;
  };
  constexpr int short_memo = 'q';
  constexpr int long_memo = 'r';
  constexpr int one_byte = 'K';
  constexpr int two_bytes = 'M';
  constexpr int yes = 0x88;
  constexpr int no = 0x89;
  if (byte(0) == short_memo || byte(0) == long_memo) at += byte(0) == short_memo ? 2U : 5U;
  if (byte(0) == yes || byte(0) == no) return byte(0) == yes ? 1 : 0;
  if (byte(0) == one_byte) return byte(1);
  if (byte(0) == two_bytes) return byte(1) + (256 * byte(2));
  return std::nullopt;
}

class GapFinder {
 public:
  GapFinder(const fs::path& folder, const Names& names) : folder_(folder), names_(names) {}

  /// A subclass may keep its weights under any name, or in a subfolder.
  [[nodiscard]] bool has_weights() const {
    return std::ranges::any_of(names_, [&](const std::string& name) {
      if (starts_with_any(name, {"optimizer", "scheduler", "scaler", "rng_state", "random_states",
                                 "training_args"})) {
        return false;
      }
      const auto suffix = fs::path(name).extension();
      return suffix == ".safetensors" || suffix == ".bin" || suffix == ".pt" || suffix == ".pth" ||
             suffix == ".ckpt" || is_shard_index(name) || is_folder(folder_ / name);
    });
  }

  void check_trainer_folder() {
    if (!has_weights()) gaps.emplace_back("the weights (such as model.safetensors) are missing");
    if (has_any(names_, {"adapter_model."})) require("adapter_config.json");
    check_shards();
    check_training_state();
    require(trainer_state);
    if (has(names_, unfinished_mark)) gaps.push_back(fmt::format("{} is there", unfinished_mark));
    for (const std::string& name : names_) {
      if (name.ends_with(".json") && !is_shard_index(name)) check_json(name);
    }
  }

  void check_accelerate_folder() {
    if (!has_any(names_, {"random_states_"})) require(accelerate_state);
  }

  Names gaps;

 private:
  void require(const std::string& name) {
    if (!has(names_, name)) gaps.push_back(name + " is missing");
  }

  /// Verifying an index finds the shards that are missing.
  void check_shards() {
    const auto is_index = [](const std::string& name) { return is_shard_index(name); };
    if (std::ranges::any_of(names_, is_index)) return;
    if (has_any(names_, {"model-000"}) && !has(names_, "model.safetensors")) {
      require("model.safetensors.index.json");
    } else if (has_any(names_, {"pytorch_model-000"}) && !has(names_, "pytorch_model.bin")) {
      require("pytorch_model.bin.index.json");
    }
  }

  void check_training_state() {
    const std::string arguments = read_unless_huge(folder_ / trainer_arguments).value_or("");
    const bool is_begun = has_any(names_, {"optimizer", "scheduler.pt", "rng_state"});
    if (!is_begun && pickled_setting(arguments, "save_only_model") != 0) return;
    // DeepSpeed keeps both in its own folder, and XLA has an optimizer's file for each rank.
    if (!has_any(names_, {"global_step", "rank"})) {
      if (!has_any(names_, {"optimizer"})) require("optimizer.pt");
      require("scheduler.pt");
    }
    const int ranks = pickled_setting(arguments, "num_processes").value_or(1);
    if (ranks > 1 && pickled_setting(arguments, "save_on_each_node") == 0) {
      constexpr int max_ranks_named = 8;
      const auto limit = gaps.size() + max_ranks_named;
      for (int rank = 0; rank < ranks && gaps.size() < limit; ++rank) {
        require(fmt::format("rng_state_{}.pth", rank));
      }
    } else if (!has_any(names_, {"rng_state"})) {
      require("rng_state.pth");
    }
  }

  /// Python writes NaN and Infinity, which a JSON parser refuses, so only the brackets are counted.
  void check_json(const std::string& name) {
    const auto text = read_unless_huge(folder_ / name);
    if (!text) return;
    int depth = 0;
    bool in_string = false;
    for (std::size_t at = 0; at < text->size(); ++at) {
      const char letter = (*text)[at];
      if (letter == '"') in_string = !in_string;
      if (in_string && letter == '\\') ++at;
      if (!in_string && (letter == '{' || letter == '[')) ++depth;
      if (!in_string && (letter == '}' || letter == ']')) --depth;
    }
    const bool is_blank = trim(*text).empty() || text->front() == '\0';
    if (depth != 0 || in_string || is_blank) gaps.push_back(name + " is cut short");
  }

  const fs::path& folder_;
  const Names& names_;
};

}  // namespace

Names gaps_in_training_folder(const fs::path& folder, const Names& names) {
  const fs::path path = normal_path(folder);
  const bool numbered = is_numbered(path.filename().string());
  GapFinder finder(path, names);
  // A final export has the arguments too, and perhaps the state, but no optimizer.
  const bool has_trainer_files =
      has_any(names, {trainer_arguments, trainer_state, unfinished_mark});
  const bool has_accelerate_files =
      has_any(names, {"random_states_"}) || (numbered && has_any(names, {"optimizer.bin"}));
  const bool is_of_trainer =
      has_trainer_files && (numbered || has_any(names, {"rng_state", "optimizer.pt"}));
  if (!is_of_trainer &&
      (has_accelerate_files || (numbered && has_sibling_with(path, accelerate_state)))) {
    finder.check_accelerate_folder();
  } else if (is_of_trainer ||
             (numbered && (has_sibling_with(path, trainer_state) || names.empty() ||
                           (has_any(names, {"config.json"}) && !finder.has_weights())))) {
    finder.check_trainer_folder();
  }
  return finder.gaps;
}

bool is_accelerate_pickle(const std::string& name) {
  return name.ends_with(".pkl") && starts_with_any(name, {"random_states_", "custom_checkpoint_"});
}

}  // namespace lowtide
