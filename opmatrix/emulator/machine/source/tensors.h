// The accessors of TF_Status and TF_Tensor. The layouts mirror tensorflow_api/status.py and tensors.py.
#pragma once

#include "machine.h"

namespace tensors {

struct Status {
  Word code, message;
  char empty_message;
};

// The sizes of the dimensions are at `dimensions`.
struct Tensor {
  Word type, rank, data, elements, bytes, dimensions;
};

inline Status status(Guest& g) { return g.get<Status>(g.x(0)); }
inline Tensor tensor(Guest& g) { return g.get<Tensor>(g.x(0)); }

inline Word set_status(Guest& g) {
  Word code = uint32_t(g.x(1)), old = status(g).message;
  g.put(g.x(0), Status{code, code ? g.store(g.c_string(g.x(2))) : 0, 0});
  return g.release(old), 0;
}

inline Word delete_status(Guest& g) {
  if (g.x(0)) g.release(status(g).message);
  return g.release(g.x(0)), 0;
}

inline Word dimension(Guest& g) {
  Word position = uint32_t(g.x(1));
  if (position >= tensor(g).rank) throw Stop{kBadDimension, position};
  return g.get<Word>(tensor(g).dimensions + 8 * position);
}

const Function kFunctions[] = {
    {"_TF_NewStatus", NATIVE { return g.allocate(sizeof(Status)); }},
    {"_TF_DeleteStatus", delete_status},
    {"_TF_SetStatus", set_status},
    {"_TF_GetCode", NATIVE { return status(g).code; }},
    {"_TF_Message", NATIVE { return status(g).code ? status(g).message : g.x(0) + offsetof(Status, empty_message); }},
    {"_TF_TensorType", NATIVE { return tensor(g).type; }},
    {"_TF_NumDims", NATIVE { return tensor(g).rank; }},
    {"_TF_Dim", dimension},
    {"_TF_TensorData", NATIVE { return tensor(g).data; }},
    {"_TF_TensorElementCount", NATIVE { return tensor(g).elements; }},
    {"_TF_TensorByteSize", NATIVE { return tensor(g).bytes; }},
};

}  // namespace tensors
