// Which launches of a user's program go through the emulator, and how much of a large one.
#pragma once

#include <atomic>
#include <map>
#include <set>

#include "cpu_steps.h"

namespace standin {

// One launch of a kernel.
struct Occasion {
  // Its op and attributes.
  const std::string* node = nullptr;
  std::string shapes;
  int64_t bytes = 0;
  // Counts from 1, among this kernel's launches with these shapes.
  int64_t number = 0;
  // The kernel may then answer with a graph that it cached for those.
  bool follows_other_shapes = false;
};

// The first launch with each op, attributes and shapes is always compared. Launches 2, 4, 8 and so on are
// compared while there is credit, which all launches earn, so that the emulator's share of the time is bounded.
class Schedule {
 public:
  static Schedule& Get() {
    static auto* schedule = new Schedule;
    return *schedule;
  }

  bool IsCandidate(const Occasion& occasion) {
    credit_ += Cost(occasion) / kLaunchesPerComparison;
    return (occasion.number & (occasion.number - 1)) == 0;
  }

  // The rest need the link's turn. This gives the events of a like launch that had a finding or a gap.
  std::string Wanting(const Occasion& occasion) const {
    const auto known = wanting_.find(*occasion.node + occasion.shapes);
    return known == wanting_.end() ? "" : known->second;
  }

  bool Picks(const Occasion& occasion) {
    const bool is_first = occasion.number == 1;
    if (!is_first && credit_ < Cost(occasion)) return false;
    const std::string when = std::to_string(occasion.number) + (occasion.follows_other_shapes ? "+" : " ");
    if (!picked_.insert(when + *occasion.node + occasion.shapes).second) return false;
    if (!is_first) credit_ -= Cost(occasion);
    return true;
  }

  void Remember(const Occasion& occasion, const std::string& events) {
    if (events.find("\"event\": \"finding\"") != events.npos || events.find("\"event\": \"gap\"") != events.npos) {
      wanting_[*occasion.node + occasion.shapes] = events;
    }
  }

 private:
  // In bytes. An emulated launch of any size takes about as long as this many more bytes would.
  static constexpr int64_t kLaunchCost = 256 << 10, kLaunchesPerComparison = 500;

  static int64_t Cost(const Occasion& occasion) { return kLaunchCost + occasion.bytes; }

  std::atomic<int64_t> credit_{300 * kLaunchCost};
  std::set<std::string> picked_;
  std::map<std::string, std::string> wanting_;
};

// A gradient's private inputs describe the whole batch, and random numbers depend on their count.
inline bool CanCutRows(const NodeDef& node) {
  const OpDef& op = DefinitionOf(node.op());
  for (const auto& arg : op.input_arg()) {
    if (arg.name().find("reserve_space") == 0) return false;
  }
  return op.input_arg_size() && !op.is_stateful() && !Adapter::HasStateArguments(node);
}

// Replaces a large launch by the same op on its first rows, with the outputs that `cpu` gives for those.
// Whatever the CPU's kernel takes is a fair test of Apple's. If it refuses the rows, nothing changes.
inline void CutToFirstRows(OpKernelContext* context, const CpuSteps& cpu, Tensors* inputs, Tensors* outputs) {
  constexpr int64_t kLargeBytes = 256 << 10, kFewestRows = 2;
  Tensor largest;
  for (const Tensors* tensors : {inputs, outputs}) {
    for (const Tensor& tensor : *tensors) largest = tensor.TotalBytes() > largest.TotalBytes() ? tensor : largest;
  }
  if (int64_t(largest.TotalBytes()) <= kLargeBytes || largest.dims() == 0) return;
  const int64_t batch = largest.dim_size(0);
  const int64_t rows = std::max(int64_t(kFewestRows), batch * kLargeBytes / int64_t(largest.TotalBytes()));
  if (rows >= batch) return;
  Tensors cut = *inputs, results;
  for (Tensor& input : cut) {
    const bool is_shape = input.dtype() == DT_INT32 && input.dims() == 1 && input.dim_size(0) == largest.dims();
    if (is_shape && input.flat<int32_t>()(0) == batch) {
      input = CopyOf(input);
      input.flat<int32_t>()(0) = rows;
    } else if (input.dims() == largest.dims() && input.dim_size(0) == batch) {
      input = input.Slice(0, rows);
    }
  }
  if (!cpu.Run(context, cut, &results).ok()) return;
  *inputs = cut;
  *outputs = results;
}

}  // namespace standin
