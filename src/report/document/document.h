#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/units.h"

/// What a report says, apart from how a format shows it. No text here is escaped: any of it may
/// come from the job, so escaping is the renderers' work. Only titles and labels are trusted.
namespace lowtide {

/// Receives output a piece at a time.
using TextSink = std::function<void(std::string_view)>;

enum class TextStyle : std::uint8_t {
  number,
  plain,
  prose,  // with code in backticks
  code,
};

/// What went wrong, where, what to change and what that saves, in words for someone who knows only
/// a trainer's settings. A part that is unknown is empty, and is not shown.
struct Answer {
  enum class Tone : std::uint8_t { good, unknown, note, problem };

  Tone tone = Tone::unknown;
  std::string ids;       // to search the manual for: "save-spike, kernel-oom"; trusted
  std::string scope;     // ", on rank 3"; trusted
  std::string summary;   // prose, as are `change`, `setting` and `saving`
  std::string variable;  // a name that the prose quotes, which may itself have backticks
  std::optional<std::string> location;
  std::optional<std::string> source;  // the code at `location`
  std::string change;
  std::string setting;  // what helps with no edit to the code
  std::string saving;

  /// The parts that follow the location, each with its label.
  [[nodiscard]] std::vector<std::pair<std::string_view, std::string>> advice() const {
    std::vector<std::pair<std::string_view, std::string>> rows{
        {"Change", change}, {"Saves", saving}, {"No code", setting}};
    std::erase_if(rows, [](const auto& row) { return row.second.empty(); });
    return rows;
  }
};

/// The title of the blocks that follow. Text has no room for it.
struct Heading {
  std::string title;
};

/// The commands that were run, and the main facts about them.
struct Overview {
  struct Fact {
    std::string label;
    std::string value;
    std::string detail;  // shown only in HTML, below the value
    TextStyle style = TextStyle::plain;
    bool is_problem = false;
  };

  std::vector<std::string> commands;
  std::vector<Fact> facts;
};

/// Prose outside any section. With a label it stands out; without, it is a footnote.
struct Paragraph {
  std::string label;
  std::string text;
};

/// Paragraphs of prose under a title, and then lines to show verbatim. An empty one is not shown.
struct Section {
  [[nodiscard]] bool empty() const { return paragraphs.empty() && lines.empty(); }

  std::string title;
  std::vector<std::string> paragraphs;
  std::vector<std::string> lines;
  bool lines_are_log = false;  // rather than code to copy
};

/// A table with no rows is not shown.
struct Table {
  struct Column {
    std::string title;
    TextStyle style = TextStyle::number;
    std::vector<std::string> cells;
  };

  [[nodiscard]] std::size_t row_count() const { return columns.front().cells.size(); }

  void add_row(std::vector<std::string> cells) {
    for (std::size_t at = 0; at < columns.size(); ++at) {
      columns[at].cells.push_back(std::move(cells.at(at)));
    }
  }

  std::string title;
  std::string caption;
  std::vector<Column> columns;
};

/// Text shows only each finding's answer.
struct FindingList {
  struct Item {
    Answer answer;
    bool leads_report = false;  // so its answer has been shown, and only its evidence is left
    std::string_view severity;
    std::string_view confidence;
    std::string size;
    std::optional<std::string> holder;
    std::vector<std::string> evidence;
  };

  std::vector<Item> items;
};

/// A whole and its parts, side by side.
struct StackedBar {
  [[nodiscard]] Bytes total() const {
    Bytes sum = 0;
    for (const Part& part : parts) sum += part.bytes;
    return sum;
  }

  struct Part {
    std::string label;  // its first word names its colour in HTML
    char symbol = ' ';  // that draws it in text
    Bytes bytes = 0;
  };

  std::string caption;
  std::vector<Part> parts;
};

/// Memory over time. Only the HTML page can draw it.
struct Chart {
  std::function<void(const TextSink&)> write_data;  // too large to hold as a string
};

/// What the job ran on, and what lowtide could not read there.
struct EnvironmentInfo {
  struct Group {
    std::string title;
    std::vector<std::pair<std::string, std::string>> entries;
  };

  std::vector<Group> groups;
  std::vector<std::string> notices;
};

using Block = std::variant<Answer, Heading, Overview, Paragraph, Section, Table, FindingList,
                           StackedBar, Chart, EnvironmentInfo>;

struct Document {
  void add(Block block) { blocks.push_back(std::move(block)); }

  std::string title;
  std::string byline;      // where and when; shown only in HTML
  std::string conclusion;  // prose; first in Markdown, and the last line of text
  std::vector<Block> blocks;
  Seconds reload_after = 0;  // for the page of a running job; 0 is never
};

}  // namespace lowtide
