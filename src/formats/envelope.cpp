#include "formats/envelope.h"

#include "formats/zip.h"

namespace lowtide {

Envelope envelope_for(std::string_view pickle, Bytes size) {
  const std::vector<std::pair<std::string, std::string_view>> small_records{
      {"data.pkl", pickle}, {"byteorder", "little"}, {"version", "3\n"}};
  std::vector<Entry> records;
  records.reserve(small_records.size() + 1);
  for (const auto& [name, contents] : small_records)
    records.push_back({name, std::ssize(contents)});
  records.push_back({"data/0", size});
  const auto framing = frame_zip(std::move(records), "archive");

  std::vector<Crc> crcs;
  std::string head = framing->after(crcs);
  for (const auto& [name, contents] : small_records) {
    crcs.push_back(crc32(contents));
    head.append(contents).append(framing->after(crcs));
  }
  crcs.push_back(0);
  return {std::move(head), framing->after(crcs)};
}

}  // namespace lowtide
