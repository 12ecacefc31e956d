// The state that native functions work on: the guest's memory, its heap and its registers.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

using Word = uint64_t;

// Mirrors _Failure in machine.py.
enum Failure {
  kNone, kHost, kBadRead, kBadWrite, kBadJump, kBadFree, kOutOfRange, kOutOfMemory, kInstruction, kBadDimension
};

// Thrown by a native function to stop the guest.
struct Stop {
  Failure failure;
  Word address;
};

// Mirrors memory.py.
class Memory {
 public:
  static constexpr int kRegionBits = 36, kRegions = 16;

  struct Region {
    char* host;
    Word size, readable_from, writable_from;
  } regions[kRegions] = {};

  const char* readable(Word address, Word size) { return reach(address, size, kBadRead); }
  char* writable(Word address, Word size) { return reach(address, size, kBadWrite); }
  std::string_view bytes(Word address, Word size) { return {readable(address, size), size}; }

  template <class T>
  T get(Word address) {
    T value;
    memcpy(&value, readable(address, sizeof(T)), sizeof(T));
    return value;
  }

  template <class T>
  void put(Word address, const T& value) {
    memcpy(writable(address, sizeof(T)), &value, sizeof(T));
  }

  void write(Word address, std::string_view text) { memmove(writable(address, text.size()), text.data(), text.size()); }

  std::string_view c_string(Word address, Word limit = ~Word(0)) {
    if (limit == 0) return {};
    const char* start = readable(address, 1);
    const Region& region = regions[address >> kRegionBits];
    Word room = region.host + region.size - start, size = strnlen(start, room < limit ? room : limit);
    if (size == room) throw Stop{kBadRead, address + size};
    return {start, size};
  }

 private:
  char* reach(Word address, Word size, Failure failure) {
    static char nowhere;
    if (size == 0) return &nowhere;
    Word number = address >> kRegionBits, offset = address & ((Word(1) << kRegionBits) - 1);
    if (number < kRegions) {
      const Region& region = regions[number];
      Word first = failure == kBadWrite ? region.writable_from : region.readable_from;
      if (offset >= first && offset < region.size && size <= region.size - offset) return region.host + offset;
    }
    throw Stop{failure, address};
  }
};

// Blocks come in size classes, four to each doubling, and a freed block serves the next request of
// its class. They are always zeroed, so that a run does not depend on earlier ones.
class Heap : public Memory {
 public:
  Word bytes_in_use = 0;

  Word allocate(Word size, Word alignment = sizeof(Header)) {
    if (alignment < sizeof(Header)) alignment = sizeof(Header);
    const Word room = regions[kRegion].size;
    if (size >= room || alignment >= room) throw Stop{kOutOfMemory, 0};
    uint32_t size_class = class_of(size + alignment);
    Word capacity = capacity_of(size_class), block;
    if (std::vector<Word>& spare = spare_[size_class]; !spare.empty()) {
      block = spare.back();
      spare.pop_back();
      if (capacity < kLarge) memset(writable(block, capacity), 0, capacity);
    } else {
      block = capacity < kLarge ? next_ : round_up(next_, kHostPage);
      if (block + capacity > kStart + room) throw Stop{kOutOfMemory, 0};
      next_ = block + capacity;
    }
    Word address = round_up(block + sizeof(Header), alignment);
    put(address - sizeof(Header), Header{kInUse ^ address, size_class, uint32_t(address - block)});
    bytes_in_use += capacity;
    return address;
  }

  void release(Word address) {
    if (!address) return;
    Header header = header_of(address);
    Word block = address - header.offset, capacity = capacity_of(header.size_class);
    put(address - sizeof(Header), Word(0));
    // Mapping fresh pages over a large block zeroes it and returns its memory to the system.
    if (capacity >= kLarge &&
        mmap(writable(block, capacity), capacity, PROT_READ | PROT_WRITE,
             MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) == MAP_FAILED)
      throw Stop{kOutOfMemory, 0};
    spare_[header.size_class].push_back(block);
    bytes_in_use -= capacity;
  }

  Word usable_size(Word address) {
    Header header = header_of(address);
    return capacity_of(header.size_class) - header.offset;
  }

  Word store(std::string_view text) {
    Word address = allocate(text.size() + 1);
    write(address, text);
    return address;
  }

 private:
  struct Header {
    Word mark;
    uint32_t size_class, offset;
  };
  static constexpr Word kRegion = 2, kStart = kRegion << kRegionBits, kInUse = 0x6f706d6174726978;
  static constexpr Word kLarge = 1 << 20, kHostPage = 1 << 16, kClasses = 128;

  static Word round_up(Word value, Word step) { return (value + step - 1) / step * step; }
  static Word capacity_of(uint32_t size_class) { return Word(4 + size_class % 4) << (size_class / 4 + 4); }

  static uint32_t class_of(Word size) {
    if (size <= capacity_of(0)) return 0;
    int shift = 61 - __builtin_clzll(size - 1);
    return 4 * (shift - 4) + ((size - 1) >> shift) - 3;
  }

  Header header_of(Word address) {
    if (address < kStart + sizeof(Header) || address > next_) throw Stop{kBadFree, address};
    Header header = get<Header>(address - sizeof(Header));
    if (header.mark != (kInUse ^ address) || header.size_class >= kClasses) throw Stop{kBadFree, address};
    return header;
  }

  Word next_ = kStart;
  std::vector<Word> spare_[kClasses];
};

// The functions of Unicorn that are used here, in the order of _UNICORN_FUNCTIONS in machine.py.
struct Unicorn {
  int (*read)(void* engine, int number, void* value);
  int (*write)(void* engine, int number, const void* value);
  int (*start)(void* engine, Word begin, Word until, Word timeout, size_t count);
  int (*stop)(void* engine);
  int (*add_hook)(void* engine, size_t* hook, int type, void* callback, void* data, Word begin, Word end, ...);
};

// Positions in the list of registers that machine.py passes.
enum Register { kResultAddress = 8, kStackPointer, kFirstFloat, kPassed = kFirstFloat + 8, kLink = kPassed, kCounter };

struct Guest : Heap {
  void* engine;
  Unicorn unicorn;
  int register_numbers[kCounter + 1];
  Word ticks = 0;

  Word x(int position) {
    Word value = 0;
    unicorn.read(engine, register_numbers[position], &value);
    return value;
  }

  void set(int position, Word value) { unicorn.write(engine, register_numbers[position], &value); }
};

// A native function returns the new x0. One without a result returns the old x0, which is what
// Apple's ABI asks of constructors and destructors.
struct Function {
  const char* name;
  Word (*run)(Guest&);
};

#define NATIVE [](Guest & g) -> Word

inline Word unchanged(Guest& g) { return g.x(0); }
inline Word succeeds(Guest&) { return 0; }
inline Word sign(int order) { return (order > 0) - (order < 0); }
