// TensorFlow's internals as the stand-in uses them, with the differences between its versions.
#pragma once

#include <string>
#include <vector>

#include "tensorflow/core/framework/op_kernel.h"

namespace standin {

using namespace tensorflow;
using Tensors = std::vector<Tensor>;

template <typename S>
auto MessageOf(const S& status, int) -> decltype(std::string(status.message())) {
  return std::string(status.message());
}
template <typename S>
std::string MessageOf(const S& status, long) {
  return status.error_message();
}

// Marks an error as the stand-in's, so that it is never taken for one of Metal.
inline Status Marked(const Status& status) {
  return status.ok() ? status : Status(status.code(), "[stand-in] " + MessageOf(status, 0));
}

// A context's inputs are a pointer to a vector at first, and a span in later versions.
template <typename Vector>
void Lend(const Vector& values, const Vector** to) {
  *to = &values;
}
template <typename Vector>
void Lend(const Vector& values, absl::Span<const TensorValue>* to) {
  *to = absl::Span<const TensorValue>(values.data(), values.size());
}

// Runs `kernel` in place of the context's own, on other inputs.
inline Status Call(OpKernel* kernel, OpKernelContext* outer, Tensors inputs, Tensors* outputs) {
  gtl::InlinedVector<TensorValue, 4> values;
  for (Tensor& input : inputs) values.push_back(TensorValue(&input));
  OpKernelContext::Params params = *outer->params_;
  params.op_kernel = kernel;
  params.eigen_gpu_device = nullptr;
  params.forward_from_array = nullptr;
  params.track_allocations = false;
  Lend(values, &params.inputs);
  OpKernelContext inner(&params, kernel->num_outputs());
  kernel->Compute(&inner);
  for (int i = 0; inner.status().ok() && i < inner.num_outputs(); ++i) {
    const Tensor* output = inner.mutable_output(i);
    outputs->push_back(output ? *output : Tensor(kernel->output_type(i), TensorShape({0})));
  }
  return inner.status();
}

// A copy of `node` in which `change` has seen each attribute.
inline NodeDef WithAttrs(const NodeDef& node, std::function<void(const std::string&, AttrValue*)> change) {
  NodeDef changed = node;
  for (auto& attr : *changed.mutable_attr()) change(attr.first, &attr.second);
  return changed;
}

inline char* Bytes(const Tensor& tensor) { return const_cast<char*>(tensor.tensor_data().data()); }

inline Tensor CopyOf(const Tensor& tensor) {
  Tensor copy(tensor.dtype(), tensor.shape());
  memcpy(Bytes(copy), Bytes(tensor), tensor.tensor_data().size());
  return copy;
}

inline bool IsNarrowFloat(DataType type) { return type == DT_HALF || type == DT_BFLOAT16; }
inline bool IsFloat(DataType type) { return IsNarrowFloat(type) || type == DT_FLOAT || type == DT_DOUBLE; }

// The elements of a tensor of floats, int32 or int64.
inline std::vector<double> Numbers(const Tensor& tensor) {
  std::vector<double> numbers(tensor.NumElements());
  const char* bytes = Bytes(tensor);
  for (size_t i = 0; i < numbers.size(); ++i) {
    switch (tensor.dtype()) {
      case DT_HALF: numbers[i] = float(reinterpret_cast<const Eigen::half*>(bytes)[i]); break;
      case DT_BFLOAT16: numbers[i] = float(reinterpret_cast<const bfloat16*>(bytes)[i]); break;
      case DT_FLOAT: numbers[i] = reinterpret_cast<const float*>(bytes)[i]; break;
      case DT_INT32: numbers[i] = reinterpret_cast<const int32_t*>(bytes)[i]; break;
      case DT_INT64: numbers[i] = reinterpret_cast<const int64_t*>(bytes)[i]; break;
      default: numbers[i] = reinterpret_cast<const double*>(bytes)[i];
    }
  }
  return numbers;
}

inline Tensor FromNumbers(const std::vector<double>& numbers, DataType type, const TensorShape& shape) {
  Tensor tensor(type, shape);
  char* bytes = Bytes(tensor);
  for (size_t i = 0; i < numbers.size(); ++i) {
    switch (type) {
      case DT_HALF: reinterpret_cast<Eigen::half*>(bytes)[i] = Eigen::half(float(numbers[i])); break;
      case DT_BFLOAT16: reinterpret_cast<bfloat16*>(bytes)[i] = bfloat16(float(numbers[i])); break;
      case DT_FLOAT: reinterpret_cast<float*>(bytes)[i] = numbers[i]; break;
      case DT_INT32: reinterpret_cast<int32_t*>(bytes)[i] = numbers[i]; break;
      case DT_INT64: reinterpret_cast<int64_t*>(bytes)[i] = numbers[i]; break;
      default: reinterpret_cast<double*>(bytes)[i] = numbers[i];
    }
  }
  return tensor;
}

inline Tensor Cast(const Tensor& tensor, DataType type) {
  return tensor.dtype() == type ? tensor : FromNumbers(Numbers(tensor), type, tensor.shape());
}

}  // namespace standin
