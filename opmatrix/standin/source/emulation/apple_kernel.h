// The kernel behind the plugin's registrations under emulation: it hands the work to Apple's code.
#pragma once

#include <atomic>

#include "../delegate.h"
#include "cpu_steps.h"
#include "encoding.h"
#include "sampling.h"

namespace standin {

// While this is set, every launch is compared with the CPU's. The worker sets it to find a culprit.
inline std::atomic<bool>& Auditing() {
  static std::atomic<bool> auditing(false);
  return auditing;
}

// While this is set, `check` repeats work that has been compared already.
inline std::atomic<bool>& Paused() {
  static std::atomic<bool> paused(false);
  return paused;
}

// metalfix corrects the results of these ops, so a checked program that uses it must get Apple's values.
inline bool IsCorrectedLater(const std::string& op) {
  const Fields ops = Split(Variable("OPMATRIX_EMULATOR_CORRECTED"), ',');
  return std::find(ops.begin(), ops.end(), op) != ops.end();
}

inline Status StatusOf(const Reply& reply) {
  return reply.code ? Status(decltype(Status().code())(reply.code), reply.message) : Status();
}

class AppleKernel : public OpKernel {
 public:
  AppleKernel(OpKernelConstruction* context, Creator create_on_cpu)
      : OpKernel(context), id_(std::to_string(++Shared().last_id)), node_(NodeJson(*this)) {
    if (!context->status().ok()) return;
    CreateReferences(context, create_on_cpu);
    if (FindingsFile().empty() && !Auditing()) context->SetStatus(StatusOf(Ask(Request("create"))));
  }

  // A destructor may run at exit, so it leaves the talking to the next request.
  ~AppleKernel() override {
    std::lock_guard<std::mutex> lock(Shared().guard);
    if (is_in_emulator_) Shared().deleted_ids += id_ + " ";
  }

  bool IsExpensive() override { return FindingsFile().empty() || !delegate_ || delegate_->IsExpensive(); }

  void Compute(OpKernelContext* context) override {
    const bool compares = (Auditing() || !FindingsFile().empty()) && (delegate_ || unfused_);
    if (!compares && !FindingsFile().empty() && !has_run_.exchange(true)) ReportNoReference();
    const Status status = compares ? Compare(context) : RunInEmulator(context);
    if (!status.ok()) context->SetStatus(status);
  }

 private:
  struct SharedState {
    std::atomic<int64_t> last_id{0};
    std::mutex guard;
    std::string deleted_ids;
  };

  static SharedState& Shared() {
    static auto* state = new SharedState;
    return *state;
  }

  void CreateReferences(OpKernelConstruction* context, Creator create_on_cpu) {
    if (IsFusion(def())) unfused_ = CpuSteps::Create(context, def());
    if (!unfused_) delegate_.reset(new Delegate(context, create_on_cpu));
    // Apple's kernel may take what the CPU's refuses.
    if (!context->status().ok()) delegate_.reset();
    *context->status_ = Status();
    const bool is_narrow = std::any_of(input_types().begin(), input_types().end(), IsNarrowFloat);
    if (is_narrow && !Adapter::HasStateArguments(def())) precise_ = CpuSteps::Create(context, Adapter::Widened(def()));
    if (!FindingsFile().empty() && CanCutRows(def())) on_rows_ = CpuSteps::Create(context, def());
  }

  void ReportNoReference() {
    const std::string gap = "{\"event\": \"gap\", \"op\": " + Quoted(type_string()) + ", \"dtype\": null, " +
                            "\"node\": null, \"message\": \"the CPU has no kernel to compare it with\"}";
    Ask({"repeat", name(), gap});
  }

  Fields Request(const std::string& verb) {
    std::lock_guard<std::mutex> lock(Shared().guard);
    is_in_emulator_ = true;
    Fields request = {verb, id_, name(), node_, ""};
    request.back().swap(Shared().deleted_ids);
    return request;
  }

  Reply Ask(const Fields& request) { return Link::Get().Ask(request, type_string(), name()); }

  // The reply holds a tensor for each output, then one for each input, with a value only if that has changed.
  Status RunInEmulator(OpKernelContext* context) {
    std::lock_guard<std::recursive_mutex> lock(Link::Get().turn);
    std::vector<Argument> arguments;
    TF_RETURN_IF_ERROR(ReadArguments(context, &arguments));
    Fields request = Request("compute");
    AppendArguments(arguments, &request);
    const Reply reply = Ask(request);
    TF_RETURN_IF_ERROR(StatusOf(reply));
    Link::Get().finished_ops.insert(type_string());
    Returned returned;
    for (int i = 0; i < num_inputs(); ++i) {
      const std::string* field = &reply.values[2 * (num_outputs() + i)];
      TF_RETURN_IF_ERROR(ReadReturned(context, field[0], field[1], AllocatorAttributes(), &returned));
      if (!returned.has_value) continue;
      // Other tensors may share the buffer of a reference or of a plain input, and must see the change.
      const bool in_place = input_type(i) != DT_RESOURCE && arguments[i].has_value &&
                            returned.tensor.IsSameSize(arguments[i].tensor);
      if (in_place) memcpy(Bytes(arguments[i].tensor), field[1].data(), field[1].size());
      if (!in_place && arguments[i].is_variable) TF_RETURN_IF_ERROR(WriteVariable(context, i, returned.tensor));
    }
    for (int i = 0; i < num_outputs(); ++i) {
      const std::string* field = &reply.values[2 * i];
      TF_RETURN_IF_ERROR(ReadReturned(context, field[0], field[1], context->output_alloc_attr(i), &returned));
      if (returned.forwarded_input >= 0) {
        context->forward_ref_input_to_ref_output(returned.forwarded_input, i);
      } else if (returned.has_value) {
        context->set_output(i, returned.tensor);
      }
    }
    return Status();
  }

  // Gives the CPU's values. Apple's kernel runs too, at the launches that the schedule picks.
  Status Compare(OpKernelContext* context) {
    std::string events;
    if (Auditing()) return CompareInEmulator(context, &events);
    if (is_corrected_later_ && RunInEmulator(context).ok()) return Status();
    // A kernel that repeats its random numbers does no harm until it is launched again.
    if (Paused() || (DrawsFromOwnStream() && !has_run_.exchange(true))) return RunOnCpu(context);
    Occasion occasion;
    TF_RETURN_IF_ERROR(CountLaunch(context, &occasion));
    if (!Schedule::Get().IsCandidate(occasion)) return RunOnCpu(context);
    std::unique_lock<std::recursive_mutex> lock(Link::Get().turn);
    const std::string known = Schedule::Get().Wanting(occasion);
    if (known.empty() && Schedule::Get().Picks(occasion)) {
      const Status status = CompareInEmulator(context, &events);
      Schedule::Get().Remember(occasion, events);
      return status;
    }
    if (!known.empty() && !has_repeated_.exchange(true)) Ask({"repeat", name(), known});
    lock.unlock();
    return RunOnCpu(context);
  }

  // The request holds the inputs, the CPU's outputs, its precise outputs, then the variables as the CPU left them.
  Status CompareInEmulator(OpKernelContext* context, std::string* events) {
    std::lock_guard<std::recursive_mutex> lock(Link::Get().turn);
    Fields request = Request(Auditing() ? "audit" : "compare");
    std::vector<Argument> arguments;
    TF_RETURN_IF_ERROR(ReadArguments(context, &arguments));
    Tensors inputs, outputs;
    if (Adapter::HasStateArguments(def())) {
      // The CPU's kernel changes them.
      AppendArguments(arguments, &request);
    } else {
      for (const Argument& argument : arguments) inputs.push_back(argument.tensor);
    }
    // The CPU's kernel copies a variable that is still referred to.
    arguments.clear();
    TF_RETURN_IF_ERROR(RunOnCpu(context));
    if (!context->status().ok()) return Status();
    for (int i = 0; i < num_outputs(); ++i) {
      outputs.push_back(context->mutable_output(i) ? *context->mutable_output(i) : Tensor());
    }
    if (on_rows_) CutToFirstRows(context, *on_rows_, &inputs, &outputs);
    for (const Tensor& input : inputs) AppendTensor(&input, 0, &request);
    // An output that the graph never uses cannot harm the program.
    for (int i = 0; i < num_outputs(); ++i) {
      AppendTensor(context->output_required(i) && context->mutable_output(i) ? &outputs[i] : nullptr, 0, &request);
    }
    const Tensors precise = PreciseOutputs(context, inputs);
    for (int i = 0; i < num_outputs(); ++i) AppendTensor(precise.empty() ? nullptr : &precise[i], 0, &request);
    TF_RETURN_IF_ERROR(ReadArguments(context, &arguments));
    for (Argument& argument : arguments) argument.has_value &= argument.is_variable;
    AppendArguments(arguments, &request);
    *events = Ask(request).events;
    return Status();
  }

  // Computed in 32 bits, because some of the CPU's 16-bit kernels round after every addition.
  Tensors PreciseOutputs(OpKernelContext* context, Tensors inputs) const {
    Tensors outputs;
    if (!precise_) return outputs;
    for (Tensor& input : inputs) input = IsNarrowFloat(input.dtype()) ? Cast(input, DT_FLOAT) : input;
    return precise_->Run(context, inputs, &outputs).ok() ? outputs : Tensors();
  }

  Status RunOnCpu(OpKernelContext* context) {
    if (delegate_) {
      delegate_->Compute(context);
      return Status();
    }
    Tensors inputs, outputs;
    for (int i = 0; i < num_inputs(); ++i) inputs.push_back(context->input(i));
    TF_RETURN_IF_ERROR(Marked(unfused_->Run(context, inputs, &outputs)));
    context->set_output(0, outputs[0]);
    return Status();
  }

  // Launches are alike if they use the same outputs, and their inputs have the same shapes.
  Status CountLaunch(OpKernelContext* context, Occasion* occasion) {
    std::string& shapes = occasion->shapes;
    occasion->node = &node_;
    for (int i = 0; i < num_outputs(); ++i) shapes.push_back(context->output_required(i));
    for (int i = 0; i < num_inputs(); ++i) {
      Argument argument;
      TF_RETURN_IF_ERROR(ReadArgument(context, i, &argument));
      occasion->bytes += argument.tensor.TotalBytes();
      for (int axis = -1; axis < argument.tensor.dims(); ++axis) {
        const int64_t size = axis < 0 ? -1 : argument.tensor.dim_size(axis);
        shapes.append(reinterpret_cast<const char*>(&size), sizeof size);
      }
    }
    std::lock_guard<std::mutex> lock(guard_);
    occasion->number = ++launches_[shapes];
    occasion->follows_other_shapes = launches_.size() > 1;
    return Status();
  }

  bool DrawsFromOwnStream() const { return num_inputs() == 1 && AttrSlice(def()).Find("seed"); }

  const std::string id_, node_;
  const bool is_corrected_later_ = IsCorrectedLater(type_string());
  bool is_in_emulator_ = false;
  std::atomic<bool> has_run_{false}, has_repeated_{false};
  std::unique_ptr<Delegate> delegate_;
  std::unique_ptr<CpuSteps> unfused_, precise_, on_rows_;
  std::mutex guard_;
  std::map<std::string, int64_t> launches_;
};

// The plugin defines ops for its graph pass. Linux TensorFlow must know them too.
inline void RegisterPluginOps() {
  for (const Fields& definition : Emulation()->op_definitions) {
    OpDefBuilder builder(definition[0]);
    for (size_t i = 1; i + 1 < definition.size(); i += 2) {
      if (definition[i] == "input") builder.Input(definition[i + 1]);
      if (definition[i] == "output") builder.Output(definition[i + 1]);
      if (definition[i] == "attr") builder.Attr(definition[i + 1]);
    }
    if (!DefinitionOf(definition[0]).name().empty()) continue;
    OpRegistry::Global()->Register([builder](OpRegistrationData* data) { return builder.Finalize(data); });
  }
}

}  // namespace standin

// opmatrix/worker/observe/emulator.py calls this.
extern "C" void opmatrix_pause(bool on) { standin::Paused() = on; }
