#include "checkpoint/formats/envelope.h"

#include "checkpoint/formats/zip.h"

namespace lowtide {

Envelope envelope_for(std::string_view pickle, Bytes size) {
  const std::vector<std::pair<std::string, std::string_view>> small_records{
      {std::string(zip::pickle_record), pickle}, {"byteorder", "little"}, {"version", "3\n"}};
  std::vector<Entry> records;
  records.reserve(small_records.size() + 1);
  for (const auto& [name, contents] : small_records)
    records.push_back({name, std::ssize(contents)});
  records.push_back({"data/0", size});
  const auto framing = frame_zip(std::move(records), "archive");

  Envelope envelope;
  const Sink to_head = [&](std::string_view bytes) { envelope.head += bytes; };
  std::vector<Crc> crcs;
  framing->write_after(crcs, to_head);
  for (const auto& [name, contents] : small_records) {
    crcs.push_back(crc32(contents));
    to_head(contents);
    framing->write_after(crcs, to_head);
  }
  crcs.push_back(0);
  framing->write_after(crcs, [&](std::string_view bytes) { envelope.tail += bytes; });
  return envelope;
}

}  // namespace lowtide
