// The kernel behind every registration: it hands the work to one that runs on the CPU.
#pragma once

#include "adapter.h"
#include "compat.h"
#include "faults.h"

namespace standin {

using Creator = OpKernel* (*)(OpKernelConstruction*, const NodeDef&, Status*);

inline OpKernel* CreateCpuKernel(OpKernelConstruction* context, const NodeDef& node, Status* status) {
  std::shared_ptr<const NodeProperties> properties;
  OpKernel* kernel = nullptr;
  *status = NodeProperties::CreateFromNodeDef(node, OpRegistry::Global(), &properties);
  if (!status->ok()) return nullptr;
  *status = CreateOpKernel(DeviceType("CPU"), context->device(), context->allocator_, context->function_library(),
                           context->resource_manager(), properties, context->graph_def_version(), &kernel);
  return kernel;
}

class Delegate : public AsyncOpKernel {
 public:
  Delegate(OpKernelConstruction* context, Creator create)
      : AsyncOpKernel(context), adapter_(def(), create == CreateCpuKernel), faults_(def()) {
    Status status;
    const NodeDef node = faults_.Reseed(adapter_.Adapt(def()));
    kernel_.reset(create(context, node, &status));
    context->SetStatus(Marked(status));
  }

  AsyncOpKernel* AsAsync() override { return kernel_ && kernel_->AsAsync() ? this : nullptr; }
  bool IsExpensive() override { return kernel_ && kernel_->IsExpensive(); }
  const Tensor* const_tensor() const override { return kernel_ ? kernel_->const_tensor() : nullptr; }

  void Compute(OpKernelContext* context) override {
    if (!faults_.Before(context)) return;
    if (adapter_.active() || faults_.changes_inputs()) {
      ComputeOnOtherInputs(context);
    } else {
      kernel_->Compute(context);
    }
    Finish(context);
  }

  void ComputeAsync(OpKernelContext* context, DoneCallback done) override {
    if (!faults_.Before(context)) return done();
    kernel_->AsAsync()->ComputeAsync(context, [this, context, done] {
      Finish(context);
      done();
    });
  }

 private:
  void ComputeOnOtherInputs(OpKernelContext* context) {
    Tensors inputs, outputs;
    for (int i = 0; i < num_inputs(); ++i) {
      inputs.push_back(faults_.Input(*this, i, adapter_.Input(i, context->input(i))));
    }
    context->SetStatus(Call(kernel_.get(), context, inputs, &outputs));
    for (size_t i = 0; i < outputs.size(); ++i) {
      context->set_output(i, adapter_.Output(i, outputs[i], output_type(i)));
    }
  }

  void Finish(OpKernelContext* context) {
    context->status_ = Marked(context->status());
    if (context->status().ok()) faults_.After(context);
  }

  const Adapter adapter_;
  Faults faults_;
  std::unique_ptr<OpKernel> kernel_;
};

}  // namespace standin
