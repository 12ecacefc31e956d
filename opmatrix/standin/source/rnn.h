// The CudnnRNN ops, which Keras's LSTM and GRU choose on a GPU and for which no CPU kernel exists.
// One layer in one direction, as Keras uses them, with cuDNN's equations and order of weights,
// except that a GRU's update gate comes before its reset gate: Keras swaps them only for CUDA.
#pragma once

#include <cmath>

#include "compat.h"

namespace standin {

class Rnn : public OpKernel {
 public:
  explicit Rnn(OpKernelConstruction* context) : OpKernel(context) {
    const AttrSlice attrs(def());
    const auto text = [&](const char* name) { return attrs.Find(name)->s(); };
    mode_ = text("rnn_mode");
    gates_ = mode_ == "lstm" ? 4 : mode_ == "gru" ? 3 : 1;
    has_lengths_ = attrs.Find("time_major") != nullptr;
    time_major_ = !has_lengths_ || attrs.Find("time_major")->b();
    OP_REQUIRES(context,
                text("direction") == "unidirectional" && text("input_mode") == "linear_input" &&
                    !(has_lengths_ && attrs.Find("num_proj")->i()),
                errors::Unimplemented("only a unidirectional RNN with linear input and no projection is simulated"));
  }

  void Compute(OpKernelContext* context) override {
    const Tensor &x = context->input(0), &h = context->input(1), &c = context->input(2), &weights = context->input(3);
    OP_REQUIRES(context, x.dims() == 3 && h.dims() == 3, errors::InvalidArgument("RNN input and state must be 3-D"));
    Work work{x.dim_size(time_major_ ? 0 : 1), x.dim_size(time_major_ ? 1 : 0), x.dim_size(2), h.dim_size(2)};
    const int64_t state_size = work.batch * work.units;
    work.x = Numbers(x);
    work.h = Numbers(h);
    work.c = gates_ == 4 ? Numbers(c) : Vector(state_size);
    work.weights = Numbers(weights);
    work.lengths = has_lengths_ ? Numbers(context->input(4)) : Vector(work.batch, work.steps);
    OP_REQUIRES(context,
                Has(work.h, state_size) && Has(work.c, state_size) && Has(work.lengths, work.batch) &&
                    Has(work.weights, gates_ * work.units * (work.features + work.units + 2)),
                errors::Unimplemented("the sizes do not fit an RNN of one layer, and only that is simulated"));
    for (double length : work.lengths) {
      OP_REQUIRES(context, length >= 0 && length <= work.steps, errors::InvalidArgument("bad sequence length"));
    }
    work.y.resize(work.steps * state_size);
    std::vector<std::vector<Step>> history;
    for (int64_t row = 0; row < work.batch; ++row) history.push_back(Forward(&work, row));

    const auto give = [&](int index, const Vector& numbers, const TensorShape& shape) {
      context->set_output(index, FromNumbers(numbers, output_type(index), shape));
    };
    const auto give_states = [&] {
      give(1, work.h, h.shape());
      gates_ == 4 ? give(2, work.c, h.shape()) : give(2, {0}, TensorShape());
    };
    if (type_string().find("Backprop") == std::string::npos) {
      give(0, work.y, TensorShape({x.dim_size(0), x.dim_size(1), work.units}));
      give_states();
      // Nothing is reserved for the gradient, which repeats the forward pass.
      for (int i = 3; i < num_outputs(); ++i) give(i, {}, TensorShape({0}));
      return;
    }
    const int first = has_lengths_ ? 8 : 7;
    work.y = Numbers(context->input(first));
    work.h = Numbers(context->input(first + 1));
    work.c = gates_ == 4 ? Numbers(context->input(first + 2)) : Vector(state_size);
    OP_REQUIRES(context, Has(work.y, work.steps * state_size) && Has(work.h, state_size) && Has(work.c, state_size),
                errors::InvalidArgument("the gradients' shapes differ from the outputs'"));
    Vector dx(work.x.size()), dweights(work.weights.size());
    for (int64_t row = 0; row < work.batch; ++row) Backward(&work, row, history[row], dx.data(), dweights.data());
    give(0, dx, x.shape());
    give_states();
    give(3, dweights, weights.shape());
  }

 private:
  using Vector = std::vector<double>;

  // In the backward pass, y, h and c hold the gradients of what they held going forward.
  struct Work {
    int64_t steps, batch, features, units;
    Vector x, h, c, weights, lengths, y;
  };
  // The states before a step, and each gate's two sums.
  struct Step {
    Vector h, c, from_input, from_state;
  };

  static bool Has(const Vector& values, int64_t size) { return int64_t(values.size()) == size; }
  static double Sigmoid(double value) { return 1 / (1 + std::exp(-value)); }

  int64_t Position(const Work& work, int64_t step, int64_t row) const {
    return time_major_ ? step * work.batch + row : row * work.steps + step;
  }

  // The weights are the input's matrix, the state's matrix, the input's biases, the state's biases.
  struct Offsets {
    int64_t rows, columns, matrix, bias;
  };
  Offsets Part(const Work& work, bool of_state) const {
    const int64_t rows = gates_ * work.units, biases = rows * (work.features + work.units);
    if (of_state) return {rows, work.units, rows * work.features, biases + rows};
    return {rows, work.features, 0, biases};
  }

  static Vector Affine(const double* weights, Offsets at, const double* in) {
    Vector out(weights + at.bias, weights + at.bias + at.rows);
    double* sums = out.data();
    for (int64_t i = 0; i < at.rows; ++i) {
      for (int64_t j = 0; j < at.columns; ++j) sums[i] += weights[at.matrix + i * at.columns + j] * in[j];
    }
    return out;
  }

  static void AffineBack(const double* weights, Offsets at, const double* in, const double* dout, double* din,
                         double* dweights) {
    for (int64_t i = 0; i < at.rows; ++i) {
      dweights[at.bias + i] += dout[i];
      for (int64_t j = 0; j < at.columns; ++j) {
        dweights[at.matrix + i * at.columns + j] += dout[i] * in[j];
        din[j] += dout[i] * weights[at.matrix + i * at.columns + j];
      }
    }
  }

  std::vector<Step> Forward(Work* work, int64_t row) const {
    const int64_t n = work->units;
    double *h = work->h.data() + row * n, *c = work->c.data() + row * n;
    std::vector<Step> history;
    for (int64_t t = 0; t < work->lengths[row]; ++t) {
      const int64_t at = Position(*work, t, row);
      const Step step{Vector(h, h + n), Vector(c, c + n),
                      Affine(work->weights.data(), Part(*work, false), work->x.data() + at * work->features),
                      Affine(work->weights.data(), Part(*work, true), h)};
      for (int64_t u = 0; u < n; ++u) {
        const auto sum = [&](int gate) { return step.from_input[gate * n + u] + step.from_state[gate * n + u]; };
        if (gates_ == 4) {
          c[u] = Sigmoid(sum(1)) * c[u] + Sigmoid(sum(0)) * std::tanh(sum(2));
          h[u] = Sigmoid(sum(3)) * std::tanh(c[u]);
        } else if (gates_ == 3) {
          const double fresh = std::tanh(step.from_input[2 * n + u] + Sigmoid(sum(1)) * step.from_state[2 * n + u]);
          h[u] = fresh + Sigmoid(sum(0)) * (h[u] - fresh);
        } else {
          h[u] = mode_ == "rnn_relu" ? std::max(sum(0), 0.0) : std::tanh(sum(0));
        }
        work->y[at * n + u] = h[u];
      }
      history.push_back(step);
    }
    return history;
  }

  void Backward(Work* work, int64_t row, const std::vector<Step>& history, double* dx, double* dweights) const {
    const int64_t n = work->units;
    double *dh = work->h.data() + row * n, *dc = work->c.data() + row * n;
    for (int64_t t = history.size() - 1; t >= 0; --t) {
      const Step& step = history[t];
      const int64_t at = Position(*work, t, row);
      Vector dinput(gates_ * n), dstate(gates_ * n);
      for (int64_t u = 0; u < n; ++u) {
        const auto sum = [&](int gate) { return step.from_input[gate * n + u] + step.from_state[gate * n + u]; };
        const auto set = [&](int gate, double value) { dinput[gate * n + u] = dstate[gate * n + u] = value; };
        const double dout = dh[u] + work->y[at * n + u];
        dh[u] = 0;
        if (gates_ == 4) {
          const double in = Sigmoid(sum(0)), keep = Sigmoid(sum(1)), fresh = std::tanh(sum(2)), out = Sigmoid(sum(3));
          const double squashed = std::tanh(keep * step.c[u] + in * fresh);
          const double dcell = dc[u] + dout * out * (1 - squashed * squashed);
          set(0, dcell * fresh * in * (1 - in));
          set(1, dcell * step.c[u] * keep * (1 - keep));
          set(2, dcell * in * (1 - fresh * fresh));
          set(3, dout * squashed * out * (1 - out));
          dc[u] = dcell * keep;
        } else if (gates_ == 3) {
          const double keep = Sigmoid(sum(0)), reset = Sigmoid(sum(1)), recalled = step.from_state[2 * n + u];
          const double fresh = std::tanh(step.from_input[2 * n + u] + reset * recalled);
          const double dfresh = dout * (1 - keep) * (1 - fresh * fresh);
          set(0, dout * (step.h[u] - fresh) * keep * (1 - keep));
          set(1, dfresh * recalled * reset * (1 - reset));
          set(2, dfresh);
          dstate[2 * n + u] *= reset;
          dh[u] = dout * keep;
        } else {
          set(0, dout * (mode_ == "rnn_relu" ? sum(0) > 0 : 1 - std::pow(std::tanh(sum(0)), 2)));
        }
      }
      const int64_t offset = at * work->features;
      AffineBack(work->weights.data(), Part(*work, false), work->x.data() + offset, dinput.data(), dx + offset, dweights);
      AffineBack(work->weights.data(), Part(*work, true), step.h.data(), dstate.data(), dh, dweights);
    }
  }

  std::string mode_;
  int gates_;
  bool has_lengths_, time_major_;
};

inline OpKernel* CreateRnnKernel(OpKernelConstruction* context, const NodeDef&, Status* status) {
  OpKernel* kernel = new Rnn(context);
  *status = context->status();
  *context->status_ = Status();
  return kernel;
}

}  // namespace standin
