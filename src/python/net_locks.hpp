// Serializing the calls on one net, which runs without the GIL. Every scope here needs the GIL.
//
// A net, or a solver and its nets, has two locks. A call holds `call` from start to end. It holds
// `memory` too, except while it runs Python code, and each access to a blob holds only `memory`. A
// Python layer or a callback can therefore wait for other threads that use the net's blobs. No
// thread waits for either lock with the GIL, or for `call` with `memory`.
#ifndef SEGAWARE_PYTHON_NET_LOCKS_HPP_
#define SEGAWARE_PYTHON_NET_LOCKS_HPP_

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "binding.hpp"

namespace caffe {

struct NetLocks {
  py::object call = py::module_::import("threading").attr("RLock")();
  std::recursive_mutex memory;
};

// Makes `locks` protect `object` for as long as it lives.
void RegisterLocks(const shared_ptr<const void>& object, const std::shared_ptr<NetLocks>& locks);

// Returns null for an object that belongs to no net, or to one that is still being constructed.
std::shared_ptr<NetLocks> FindLocks(const void* object);

// Drops the entries of destroyed objects, and returns new locks.
std::shared_ptr<NetLocks> CreateLocks();

template <typename T>
void RegisterNet(const shared_ptr<Net<T>>& net, const std::shared_ptr<NetLocks>& locks) {
  RegisterLocks(net, locks);
  for (const auto& blob : net->blobs()) RegisterLocks(blob, locks);
  for (const auto& blob : net->params()) RegisterLocks(blob, locks);
  for (const auto& layer : net->layers()) RegisterLocks(layer, locks);
}

// Holds the `memory` lock of the net that `blob` belongs to.
class BlobAccess {
 public:
  explicit BlobAccess(const void* blob);
  ~BlobAccess();
  BlobAccess(const BlobAccess&) = delete;

 private:
  const std::shared_ptr<NetLocks> locks_;
};

// Holds both locks of a net, a layer or a solver.
class NetCall {
 public:
  explicit NetCall(const void* object);
  ~NetCall();
  NetCall(const NetCall&) = delete;

 private:
  const std::shared_ptr<NetLocks> locks_;
  NetLocks* const outer_;
};

// For Python code inside a NetCall: acquires the GIL, and releases the `memory` lock.
class PythonCallback {
 public:
  PythonCallback();
  ~PythonCallback();
  PythonCallback(const PythonCallback&) = delete;

 private:
  const py::gil_scoped_acquire gil_;
  NetLocks* const suspended_;
};

// Wraps a function or a method of `Object` so that it runs in a NetCall and, with kReleaseGil,
// without the GIL.
enum GilPolicy { kKeepGil, kReleaseGil };

template <GilPolicy kPolicy = kKeepGil, typename Result, typename Object, typename... Arguments>
auto Serialize(std::function<Result(Object&, Arguments...)> function) {
  return [function](Object& object, Arguments... arguments) -> Result {
    const NetCall call(&object);
    std::optional<py::gil_scoped_release> released;
    if (kPolicy == kReleaseGil) released.emplace();
    return function(object, std::forward<Arguments>(arguments)...);
  };
}

template <GilPolicy kPolicy = kKeepGil, typename Result, typename Object, typename... Arguments>
auto Serialize(Result (Object::*method)(Arguments...)) {
  return Serialize<kPolicy>(std::function<Result(Object&, Arguments...)>(method));
}

template <GilPolicy kPolicy = kKeepGil, typename Function>
auto Serialize(Function function) {
  return Serialize<kPolicy>(std::function(function));
}

}  // namespace caffe

#endif  // SEGAWARE_PYTHON_NET_LOCKS_HPP_
