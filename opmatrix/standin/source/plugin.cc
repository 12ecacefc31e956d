// The stand-in GPU's three entry points. It is one translation unit, because TensorFlow's headers
// take most of the build time. It compiles as C++14 against every TensorFlow from 2.5 on.

#include "tensorflow/c/experimental/grappler/grappler.h"

#include "device.h"
#include "registry.h"
#include "table.h"

namespace {

void CopyGraph(const TF_Buffer* graph, TF_Buffer* optimized) {
  optimized->data = memcpy(malloc(graph->length), graph->data, graph->length);
  optimized->length = graph->length;
  optimized->data_deallocator = [](void* data, size_t) { free(data); };
}

// TensorFlow 2.5 calls the first; later versions pass the graph's item too.
void Optimize(void*, TF_Buffer* graph, TF_Buffer* optimized, TF_Status*) { CopyGraph(graph, optimized); }
template <typename Item>
void Optimize(void*, const TF_Buffer* graph, Item, TF_Buffer* optimized, TF_Status*) {
  CopyGraph(graph, optimized);
}

}  // namespace

extern "C" {

void SE_InitPlugin(SE_PlatformRegistrationParams* params, TF_Status*) { standin::DescribePlatform(params); }

void TF_InitKernel() { standin::InstallKernels(standin::TheTable().kernels); }

// Apple's own graph pass cannot be simulated, but the passes that it switches off can.
void TF_InitGraph(TP_OptimizerRegistrationParams* params, TF_Status*) {
  params->device_type = "GPU";
  params->optimizer->optimize_func = Optimize;
#define PASS(name) {#name, &params->optimizer_configs->name}
  const std::map<std::string, TF_TriState*> passes = {
      PASS(disable_model_pruning), PASS(implementation_selector), PASS(function_optimization),
      PASS(common_subgraph_elimination), PASS(arithmetic_optimization), PASS(debug_stripper),
      PASS(constant_folding), PASS(shape_optimization), PASS(auto_mixed_precision),
      PASS(auto_mixed_precision_mkl), PASS(pin_to_host_optimization), PASS(layout_optimizer),
      PASS(remapping), PASS(loop_optimization), PASS(dependency_optimization), PASS(auto_parallel),
      PASS(memory_optimization), PASS(scoped_allocator_optimization)};
  for (const auto& change : standin::TheTable().switches) {
    if (!passes.count(change.first)) standin::Refuse("no switch for the Grappler pass " + change.first);
    *passes.at(change.first) = change.second ? TF_TriState_On : TF_TriState_Off;
  }
}

}  // extern "C"
