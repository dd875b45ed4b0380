// Coding labels, in each layout.
#include "core/base/labels.hpp"

#include <map>

#include "check.hpp"

namespace gramfit::selftest {
namespace {

using LabelLayout = LabelChunk::Layout;

// Runs of labels of up to 20 bytes, which differ in few places.
std::vector<std::string> draw_labels(Trial& trial, Index count) {
  std::vector<std::string> labels;
  while (static_cast<Index>(labels.size()) < count) {
    std::string label(trial.draw(0, 21), 'a');
    if (!label.empty()) {
      label[trial.draw(0, static_cast<Index>(label.size()))] = static_cast<char>(trial.draw(1, 99));
    }
    labels.insert(labels.end(), trial.draw(1, 4), label);
  }
  labels.resize(count);
  return labels;
}

void expect_codes(Trial& trial, const std::vector<std::string>& labels, const LabelChunk& chunk) {
  LabelChunk head = chunk, tail = chunk;
  head.count = tail.first = chunk.count / 3;
  tail.count -= head.count;
  std::vector<std::int32_t> codes(labels.size()), found(labels.size());
  const LevelTable table = code_labels(trial.context, {head, tail}, codes.data());
  find_labels(trial.context, table, {chunk}, found.data());
  std::map<std::string, Index> places;
  for (std::size_t i = 0; i < labels.size(); ++i) {
    const bool missing = chunk.valid && !(chunk.valid[i / 8] >> i % 8 & 1);
    const Index code = missing ? -1 : places.emplace(labels[i], places.size()).first->second;
    trial.expect("a code", codes[i], code);
    trial.expect("a place", found[i], code);
  }
  trial.expect("the count of levels", table.size(), places.size());
  for (const auto& [label, code] : places) {
    const Index start = table.offsets[code], size = table.offsets[code + 1] - start;
    trial.expect("a level", table.bytes.substr(start, size) == label, true);
  }
}

const Check text_labels_check("text labels", [](Trial& trial) {
  constexpr Index kWidth = 20;
  for (const Index count : {0, 1, 999, 200001}) {
    const std::vector<std::string> labels = draw_labels(trial, count);
    std::vector<Index> offsets{0};
    std::string bytes, padded;
    for (const std::string& label : labels) {
      offsets.push_back(static_cast<Index>(bytes.append(label).size()));
      padded.append(label).append(kWidth - label.size(), '\0');
    }
    const std::vector<std::uint8_t> valid(count / 8 + 1, 0xdf);
    const auto* items = reinterpret_cast<const char*>(offsets.data());
    expect_codes(trial, labels,
                 {LabelLayout::offsets64, count, items, {bytes.data()}, 0, valid.data()});
    expect_codes(trial, labels, {LabelLayout::padded, count, padded.data(), {}, kWidth});
  }
});

const Check integer_labels_check("integer labels", [](Trial& trial) {
  constexpr Index kCount = 150001, kFar = Index{1} << 40;
  std::vector<Index> values(kCount);
  for (Index& value : values) value = kFar + trial.draw(0, 3000);
  values[77] = kFar - 1;
  values.back() = kFar + 3000;
  std::vector<std::int32_t> low_bits(kCount);
  const Extremes found = narrow_integers(trial.context, values.data(), kCount, low_bits.data());
  trial.expect("the least", found.least, kFar - 1);
  trial.expect("the greatest", found.most, kFar + 3000);
  const auto* items = reinterpret_cast<const char*>(values.data());
  std::vector<std::string> labels;
  for (Index i = 0; i < kCount; ++i) {
    trial.expect("the low bits", low_bits[i], values[i] - kFar);
    labels.emplace_back(items + 8 * i, 8);
  }
  expect_codes(trial, labels, {LabelLayout::words, kCount, items});
});

}  // namespace
}  // namespace gramfit::selftest
