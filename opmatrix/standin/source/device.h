// A device of type GPU on the platform METAL. Its memory is the host's, and its streams are synchronous.
#pragma once

#include <cstdlib>
#include <cstring>

#include "tensorflow/c/experimental/stream_executor/stream_executor.h"

#include "faults.h"

namespace standin {

// Converts to a callback of any signature that does nothing.
struct Ignore {
  template <typename... Args>
  using Callback = void (*)(Args...);
  template <typename... Args>
  operator Callback<Args...>() const {
    return [](Args...) {};
  }
};

inline void* Allocate(const SP_Device*, uint64_t size) {
  void* memory = nullptr;
  return posix_memalign(&memory, 256, size) == 0 ? memory : nullptr;
}

inline void* Address(const void* host) { return const_cast<void*>(host); }
inline void* Address(void* host) { return host; }
inline void* Address(const SP_DeviceMemoryBase* device) { return device->opaque; }

template <typename To, typename From>
void CopyNow(const SP_Device*, To to, From from, uint64_t size, TF_Status*) {
  memmove(Address(to), Address(from), size);
}

template <typename To, typename From>
void CopyOnStream(const SP_Device* device, SP_Stream, To to, From from, uint64_t size, TF_Status* status) {
  CopyNow(device, to, from, size, status);
}

// TensorFlow 2.5 has neither these callbacks nor a choice of allocator.
template <typename Executor>
auto DescribeFills(Executor* executor, int) -> decltype(void(executor->mem_zero)) {
  executor->mem_zero = [](const SP_Device*, SP_Stream, SP_DeviceMemoryBase* to, uint64_t size, TF_Status*) {
    memset(to->opaque, 0, size);
  };
  executor->memset = [](const SP_Device*, SP_Stream, SP_DeviceMemoryBase* to, uint8_t byte, uint64_t size,
                        TF_Status*) { memset(to->opaque, byte, size); };
  executor->memset32 = [](const SP_Device*, SP_Stream, SP_DeviceMemoryBase* to, uint32_t word, uint64_t size,
                          TF_Status*) { std::fill_n(static_cast<uint32_t*>(to->opaque), size / 4, word); };
}
inline void DescribeFills(void*, long) {}

// The other allocator's memory counts as opaque, so the strings and variants in it are never constructed.
template <typename Platform>
auto ChooseBfcAllocator(Platform* platform, int) -> decltype(void(platform->use_bfc_allocator)) {
  platform->use_bfc_allocator = true;
}
inline void ChooseBfcAllocator(void*, long) {}

inline void DescribeExecutor(const SP_Platform*, SE_CreateStreamExecutorParams* params, TF_Status*) {
  static char handle;
  SP_StreamExecutor& executor = *params->stream_executor;
  executor.struct_size = SP_STREAMEXECUTOR_STRUCT_SIZE;

  executor.allocate = [](const SP_Device* device, uint64_t size, int64_t, SP_DeviceMemoryBase* memory) {
    memory->struct_size = SP_DEVICE_MEMORY_BASE_STRUCT_SIZE;
    memory->opaque = Allocate(device, size);
    memory->size = size;
  };
  executor.deallocate = [](const SP_Device*, SP_DeviceMemoryBase* memory) { free(memory->opaque); };
  executor.host_memory_allocate = Allocate;
  executor.host_memory_deallocate = [](const SP_Device*, void* memory) { free(memory); };
  executor.get_allocator_stats = [](const SP_Device*, SP_AllocatorStats*) -> TF_Bool { return false; };
  executor.device_memory_usage = [](const SP_Device*, int64_t* available, int64_t* total) -> TF_Bool {
    *available = *total = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
    return true;
  };

  executor.memcpy_dtoh = CopyOnStream;
  executor.memcpy_htod = CopyOnStream;
  executor.memcpy_dtod = CopyOnStream;
  executor.sync_memcpy_dtoh = CopyNow;
  executor.sync_memcpy_htod = CopyNow;
  executor.sync_memcpy_dtod = CopyNow;
  DescribeFills(&executor, 0);

  executor.create_stream = [](const SP_Device*, SP_Stream* stream, TF_Status*) {
    *stream = reinterpret_cast<SP_Stream>(&handle);
  };
  executor.create_event = [](const SP_Device*, SP_Event* event, TF_Status*) {
    *event = reinterpret_cast<SP_Event>(&handle);
  };
  executor.get_event_status = [](const SP_Device*, SP_Event) { return SE_EVENT_COMPLETE; };
  executor.host_callback = [](const SP_Device*, SP_Stream, SE_StatusCallbackFn call, void* with) -> TF_Bool {
    TF_Status* status = TF_NewStatus();
    call(with, status);
    TF_DeleteStatus(status);
    return true;
  };
  executor.destroy_stream = Ignore();
  executor.create_stream_dependency = Ignore();
  executor.get_stream_status = Ignore();
  executor.destroy_event = Ignore();
  executor.record_event = Ignore();
  executor.wait_for_event = Ignore();
  executor.create_timer = Ignore();
  executor.destroy_timer = Ignore();
  executor.start_timer = Ignore();
  executor.stop_timer = Ignore();
  executor.block_host_for_event = Ignore();
  executor.block_host_until_done = Ignore();
  executor.synchronize_all_activity = Ignore();
}

inline void DescribePlatform(SE_PlatformRegistrationParams* params) {
  params->platform->struct_size = SP_PLATFORM_STRUCT_SIZE;
  params->platform->name = "METAL";
  params->platform->type = "GPU";
  ChooseBfcAllocator(params->platform, 0);
  params->destroy_platform = Ignore();
  params->destroy_platform_fns = Ignore();

  SP_PlatformFns& platform = *params->platform_fns;
  platform.struct_size = SP_PLATFORM_FNS_STRUCT_SIZE;
  platform.get_device_count = [](const SP_Platform*, int* count, TF_Status*) {
    *count = HasBareFault("no-gpu") ? 0 : 1;
  };
  platform.create_device = [](const SP_Platform*, SE_CreateDeviceParams* created, TF_Status*) {
    created->device->struct_size = SP_DEVICE_STRUCT_SIZE;
    created->device->ordinal = created->ordinal;
    created->device->hardware_name = "opmatrix stand-in";
  };
  platform.create_device_fns = [](const SP_Platform*, SE_CreateDeviceFnsParams* created, TF_Status*) {
    created->device_fns->struct_size = SP_DEVICE_FNS_STRUCT_SIZE;
  };
  platform.create_stream_executor = DescribeExecutor;
  platform.create_timer_fns = [](const SP_Platform*, SP_TimerFns* timer, TF_Status*) {
    timer->nanoseconds = [](SP_Timer) -> uint64_t { return 0; };
  };
  platform.destroy_device = Ignore();
  platform.destroy_device_fns = Ignore();
  platform.destroy_stream_executor = Ignore();
  platform.destroy_timer_fns = Ignore();
}

}  // namespace standin
