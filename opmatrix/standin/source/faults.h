// Test-only misbehaviour, chosen by OPMATRIX_STANDIN_FAULTS. docs/stand-in.md lists the kinds.
#pragma once

#include <csignal>
#include <random>
#include <set>

#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/resource_var.h"

#include "compat.h"
#include "noise.h"
#include "table.h"

namespace standin {

// Each is a kind, then an op or *, then perhaps a dtype.
inline const std::vector<std::vector<std::string>>& FaultSpecs() {
  static const auto* specs = [] {
    const std::set<std::string> bare = {"noise", "no-gpu"};
    const std::set<std::string> kinds = {"crash", "abort", "hang", "memory", "leak", "wrong", "passthrough",
                                         "zero-tail", "repeat", "unseeded", "reject", "slow", "flood"};
    auto* parsed = new std::vector<std::vector<std::string>>;
    for (const auto& text : Split(Variable("OPMATRIX_STANDIN_FAULTS"), ',')) {
      const auto spec = Split(text, ':');
      if (spec.empty()) continue;
      if (spec.size() > 3 || !(spec.size() == 1 ? bare : kinds).count(spec[0])) Refuse("unknown fault " + text);
      parsed->push_back(spec);
    }
    return parsed;
  }();
  return *specs;
}

inline bool HasBareFault(const std::string& kind) {
  for (const auto& spec : FaultSpecs()) {
    if (spec[0] == kind) return true;
  }
  return false;
}

inline bool HasDtype(const NodeDef& node, const std::string& name) {
  DataType type = DT_INVALID;
  if (!DataTypeFromString(name, &type)) Refuse("unknown dtype in a fault: " + name);
  for (const auto& attr : node.attr()) {
    if (attr.second.type() == type) return true;
  }
  return false;
}

inline void Occupy(size_t megabytes) {
  static void* volatile kept;
  kept = memset(malloc(megabytes << 20), 1, megabytes << 20);
}

inline Tensor Wrong(const Tensor& right) {
  if (IsFloat(right.dtype())) {
    std::vector<double> numbers = Numbers(right);
    for (double& number : numbers) number += 0.25 + 0.25 * std::abs(number);
    return FromNumbers(numbers, right.dtype(), right.shape());
  }
  Tensor wrong = CopyOf(right);
  const size_t size = DataTypeSize(right.dtype());
  // The sign of a complex number's imaginary part, or the lowest bit of anything else.
  const bool complex = DataTypeIsComplex(right.dtype());
  for (int64_t i = 0; i < right.NumElements(); ++i) {
    Bytes(wrong)[i * size + (complex ? size - 1 : 0)] ^= complex ? 0x80 : 1;
  }
  return wrong;
}

// Zeroes each row from its 17th entry on.
inline Tensor ZeroTail(const Tensor& right) {
  Tensor wrong = CopyOf(right);
  const int64_t size = DataTypeSize(right.dtype()), row = right.dims() ? right.dim_size(right.dims() - 1) : 1;
  for (int64_t i = 0; i < right.NumElements(); ++i) {
    if (i % row >= 16) memset(Bytes(wrong) + i * size, 0, size);
  }
  return wrong;
}

// The faults of one kernel.
class Faults {
 public:
  explicit Faults(const NodeDef& node) : op_(node.op()) {
    for (const auto& spec : FaultSpecs()) {
      const bool op_matches = spec.size() == 1 || spec[1] == "*" || spec[1] == node.op();
      if (op_matches && (spec.size() < 3 || HasDtype(node, spec[2]))) kinds_.insert(spec[0]);
    }
    if (kinds_.empty()) return;
    rounds_ = Has("noise") && IsArithmetic(node.op());
    changes_inputs_ = node.op().rfind("Stateless", 0) == 0 && node.op().find("GetKeyCounter") == node.op().npos &&
                      node.op() != "StatelessIf" && node.op() != "StatelessWhile" && node.op() != "StatelessCase" &&
                      (Has("noise") || Has("repeat") || Has("unseeded"));
    repeats_ = Has("repeat") && !changes_inputs_;
  }

  bool changes_inputs() const { return changes_inputs_; }

  // A stateful random op takes its stream from two attributes; with both zero it seeds itself.
  NodeDef Reseed(const NodeDef& node) const {
    if (!Has("noise") && !Has("unseeded")) return node;
    return WithAttrs(node, [this](const std::string& name, AttrValue* value) {
      if ((name == "seed" || name == "seed2") && value->i()) value->set_i(Has("unseeded") ? 0 : ~value->i());
    });
  }

  // A stateless one takes it from inputs.
  Tensor Input(const OpKernel& kernel, int index, const Tensor& tensor) const {
    const auto is = [&](const char* name) {
      int start = -1, stop = -1;
      return kernel.InputRange(name, &start, &stop).ok() && start == index;
    };
    if (!changes_inputs_ || !(is("seed") || is("key") || (is("counter") && Has("repeat")))) return tensor;
    Tensor changed = CopyOf(tensor);
    std::random_device entropy;
    for (size_t i = 0; i < changed.tensor_data().size(); ++i) {
      Bytes(changed)[i] = Has("repeat") ? 7 : Has("unseeded") ? entropy() : Bytes(tensor)[i] ^ 0x15;
    }
    return changed;
  }

  // False if the kernel must not run.
  bool Before(OpKernelContext* context) const {
    if (kinds_.empty()) return true;
    if (Has("crash")) raise(SIGSEGV);
    if (Has("abort")) abort();
    if (Has("hang")) signal(SIGTERM, SIG_IGN);
    // It stops at 16 GB and waits, so that a test of a broken watchdog does not take the machine down.
    for (int taken = 0; Has("memory") && taken < 16384; taken += 32, usleep(10000)) Occupy(32);
    while (Has("hang") || Has("memory")) sleep(1);
    while (Has("flood")) fprintf(stderr, "%s\n", std::string(1000, '#').c_str());
    if (Has("leak")) Occupy(4);
    if (Has("slow")) usleep(50000);
    if (Has("reject")) context->SetStatus(errors::InvalidArgument("input must be 4-dimensional"));
    if (Has("passthrough") && context->num_inputs() && context->num_outputs() == 1 &&
        context->input_dtype(0) == context->expected_output_dtype(0)) {
      context->set_output(0, context->input(0));
      return false;
    }
    return context->status().ok();
  }

  void After(OpKernelContext* context) {
    if (!rounds_ && !repeats_ && !Has("wrong") && !Has("zero-tail")) return;
    for (int i = 0; i < context->num_outputs(); ++i) {
      Tensor* output = context->mutable_output(i);
      if (output && !IsRefType(context->expected_output_dtype(i))) Spoil(output);
    }
    // An optimizer's update has no outputs: its result is in the variable.
    core::RefCountPtr<Var> variable;
    if (!context->num_outputs() && context->num_inputs() && context->input_dtype(0) == DT_RESOURCE &&
        LookupResource(context, HandleFromInput(context, 0), &variable).ok()) {
      mutex_lock lock(*variable->mu());
      Spoil(variable->tensor());
    }
  }

 private:
  bool Has(const char* kind) const { return !kinds_.empty() && kinds_.count(kind); }

  // Always into a new buffer: an output may share its own with an input.
  void Spoil(Tensor* tensor) {
    if (!tensor->IsInitialized() || !DataTypeCanUseMemcpy(tensor->dtype())) return;
    if (rounds_) *tensor = WithRoundingNoise(*tensor);
    if (Has("wrong")) *tensor = Wrong(*tensor);
    if (Has("zero-tail")) *tensor = ZeroTail(*tensor);
    if (repeats_) {
      // Shared by all kernels, since under a global seed each eager call gets a kernel of its own.
      static auto* first_results = new std::map<std::string, Tensor>;
      static mutex* guard = new mutex;
      mutex_lock lock(*guard);
      const std::string kind = op_ + DataTypeString(tensor->dtype()) + tensor->shape().DebugString();
      *tensor = CopyOf(first_results->emplace(kind, CopyOf(*tensor)).first->second);
    }
  }

  const std::string op_;
  std::set<std::string> kinds_;
  bool rounds_ = false, changes_inputs_ = false, repeats_ = false;
};

}  // namespace standin
