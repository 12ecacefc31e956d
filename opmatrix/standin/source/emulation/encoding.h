// Nodes and tensors as the emulator reads them, in opmatrix/emulator/server/wire.py.
#pragma once

#include <cmath>

#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/resource_var.h"

#include "../compat.h"
#include "link.h"

namespace standin {

// The JSON that `describe` gives for each item, with commas between.
template <typename Items, typename Describe>
std::string Joined(const Items& items, Describe describe) {
  std::string json;
  for (const auto& item : items) json += (json.empty() ? "" : ",") + describe(item);
  return json;
}

inline std::string IntegerJson(int64_t value) { return std::to_string(value); }
inline std::string BoolJson(bool value) { return value ? "true" : "false"; }

// As its bits, which neither infinity nor the locale can spoil.
inline std::string FloatJson(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return std::to_string(bits);
}

inline std::string ShapeJson(const TensorShapeProto& shape) {
  if (shape.unknown_rank()) return "null";
  return "[" + Joined(shape.dim(), [](const TensorShapeProto::Dim& dim) { return IntegerJson(dim.size()); }) + "]";
}

inline std::string ValueJson(const AttrValue& value) {
  const auto& list = value.list();
  switch (value.value_case()) {
    case AttrValue::kS: return Quoted(value.s());
    case AttrValue::kI: return IntegerJson(value.i());
    case AttrValue::kF: return FloatJson(value.f());
    case AttrValue::kB: return BoolJson(value.b());
    case AttrValue::kType: return IntegerJson(value.type());
    case AttrValue::kShape: return ShapeJson(value.shape());
    case AttrValue::kList:
    case AttrValue::VALUE_NOT_SET:
      // At most one of these lists has items.
      return "[" + Joined(list.s(), Quoted) + Joined(list.i(), IntegerJson) + Joined(list.f(), FloatJson) +
             Joined(list.b(), BoolJson) + Joined(list.type(), IntegerJson) + Joined(list.shape(), ShapeJson) + "]";
    default: return "null";
  }
}

inline const OpDef& DefinitionOf(const std::string& op) {
  static const auto* unknown = new OpDef;
  const OpRegistrationData* data = nullptr;
  return OpRegistry::Global()->LookUp(op, &data).ok() ? data->op_def : *unknown;
}

// All that a kernel may ask about its node, except the node's name.
inline std::string NodeJson(const OpKernel& kernel) {
  const OpDef& op = DefinitionOf(kernel.def().op());
  Fields attributes, inputs, outputs;
  for (const auto& attr : op.attr()) {
    const AttrValue* value = AttrSlice(kernel.def()).Find(attr.name());
    attributes.push_back("[" + Quoted(attr.name()) + "," + Quoted(attr.type()) + "," +
                         ValueJson(value ? *value : attr.default_value()) + "]");
  }
  int start = 0, stop = 0;
  for (const auto& arg : op.input_arg()) {
    if (kernel.InputRange(arg.name(), &start, &stop).ok()) inputs.resize(stop, Quoted(arg.name()));
  }
  for (const auto& arg : op.output_arg()) {
    if (!kernel.OutputRange(arg.name(), &start, &stop).ok()) continue;
    for (int i = start; i < stop; ++i) {
      outputs.push_back("[" + Quoted(arg.name()) + "," + IntegerJson(BaseType(kernel.output_type(i))) + "]");
    }
  }
  const auto as_it_is = [](const std::string& json) { return json; };
  return "[" + Quoted(op.name()) + ",[" + Joined(attributes, as_it_is) + "],[" + Joined(inputs, as_it_is) + "],[" +
         Joined(outputs, as_it_is) + "]]";
}

// An input of a launch. For a variable, `tensor` is its value, and `identity` is the same for all inputs that name it.
struct Argument {
  Tensor tensor;
  bool is_variable = false, has_value = true;
  const void* identity = nullptr;
  bool is_ref = false;
  // These decide whether TensorFlow would let a kernel reuse the buffer, or have it copied first.
  bool is_sole_owner = false, copies_on_read = false;
};

inline Status ReadArgument(OpKernelContext* context, int index, Argument* argument) {
  if (context->input_is_ref(index)) {
    const Tensor tensor = context->mutable_input(index, false);
    *argument = {tensor, true, tensor.IsInitialized(), tensor.IsInitialized() ? Bytes(tensor) : nullptr, true};
  } else if (context->input_dtype(index) == DT_RESOURCE) {
    core::RefCountPtr<Var> variable;
    const Status found = LookupResource(context, context->input(index).flat<ResourceHandle>()(0), &variable);
    *argument = {Tensor(), true, false, nullptr};
    // The first assignment creates a variable.
    if (!found.ok()) return errors::IsNotFound(found) ? Status() : found;
    tf_shared_lock lock(*variable->mu());
    const bool is_sole_owner = variable->tensor()->RefCountIsOne();
    *argument = {*variable->tensor(), true, variable->is_initialized, variable.get(), false,
                 is_sole_owner, variable->copy_on_read_mode.load()};
  } else {
    argument->is_sole_owner = nullptr != context->forward_input(
        index, OpKernelContext::Params::kNoReservation, context->input_dtype(index), context->input(index).shape(),
        context->input_memory_type(index), AllocatorAttributes());
    argument->tensor = context->input(index);
  }
  return Status();
}

inline Status ReadArguments(OpKernelContext* context, std::vector<Argument>* arguments) {
  arguments->assign(context->num_inputs(), Argument());
  for (int i = 0; i < context->num_inputs(); ++i) TF_RETURN_IF_ERROR(ReadArgument(context, i, &(*arguments)[i]));
  return Status();
}

inline Status WriteVariable(OpKernelContext* context, int index, const Tensor& value) {
  if (context->input_is_ref(index)) {
    context->replace_ref_input(index, value, false);
    return Status();
  }
  core::RefCountPtr<Var> variable;
  TF_RETURN_IF_ERROR(LookupOrCreateResource<Var>(
      context, context->input(index).flat<ResourceHandle>()(0), &variable, [&](Var** created) {
        *created = new Var(value.dtype());
        return Status();
      }));
  mutex_lock lock(*variable->mu());
  *variable->tensor() = value;
  variable->is_initialized = true;
  return Status();
}

// A tensor takes two fields. The first holds 64-bit numbers: which variable it is (negative for a reference)
// or 0, times 4 and with the two flags of an Argument, then its dtype and dimensions if it has a value.
// The second holds its bytes.
inline void AppendTensor(const Tensor* tensor, int64_t variable, Fields* fields) {
  std::vector<int64_t> numbers = {variable};
  if (tensor) numbers.push_back(tensor->dtype());
  for (int i = 0; tensor && i < tensor->dims(); ++i) numbers.push_back(tensor->dim_size(i));
  fields->emplace_back(reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(int64_t));
  const bool has_bytes = tensor && tensor->NumElements() && DataTypeCanUseMemcpy(tensor->dtype());
  fields->push_back(has_bytes ? std::string(Bytes(*tensor), tensor->tensor_data().size()) : "");
}

inline void AppendArguments(const std::vector<Argument>& arguments, Fields* fields) {
  for (const Argument& argument : arguments) {
    const void* variable = !argument.is_variable ? nullptr : argument.identity ? argument.identity : &argument;
    const int64_t number = reinterpret_cast<intptr_t>(variable);
    const int64_t first = 4 * (argument.is_ref ? -number : number) + argument.is_sole_owner + 2 * argument.copies_on_read;
    AppendTensor(argument.has_value ? &argument.tensor : nullptr, first, fields);
  }
}

// In a reply, the first number of an output is 1 plus the index of the reference that it forwards, or 0.
// That of an input is -1 minus its index if its variable is copied at each read from now on, or 0.
struct Returned {
  int forwarded_input;
  bool has_value;
  Tensor tensor;
};

inline Status ReadReturned(OpKernelContext* context, const std::string& header, const std::string& bytes,
                           AllocatorAttributes where, Returned* returned) {
  std::vector<int64_t> numbers(header.size() / sizeof(int64_t));
  memcpy(numbers.data(), header.data(), header.size());
  returned->forwarded_input = numbers[0] - 1;
  if (numbers[0] < 0) {
    core::RefCountPtr<Var> variable;
    TF_RETURN_IF_ERROR(LookupResource(context, context->input(-1 - numbers[0]).flat<ResourceHandle>()(0), &variable));
    variable->copy_on_read_mode.store(true);
  }
  returned->has_value = numbers.size() > 1;
  if (!returned->has_value) return Status();
  TensorShape shape;
  for (size_t i = 2; i < numbers.size(); ++i) shape.AddDim(numbers[i]);
  TF_RETURN_IF_ERROR(context->allocate_temp(DataType(numbers[1]), shape, &returned->tensor, where));
  if (!bytes.empty()) memcpy(Bytes(returned->tensor), bytes.data(), bytes.size());
  return Status();
}

}  // namespace standin
