#include "net_locks.hpp"

#include <boost/weak_ptr.hpp>
#include <unordered_map>
#include <utility>

namespace caffe {
namespace {

struct LockEntry {
  boost::weak_ptr<const void> object;  // Once it expires, another object may have the address.
  std::shared_ptr<NetLocks> locks;
};

// The GIL protects the table. It holds Python objects, so it must not be destroyed at exit.
auto& lock_table = *new std::unordered_map<const void*, LockEntry>();

// The locks of this thread's innermost NetCall, or null while the thread runs Python code.
thread_local NetLocks* active_locks = nullptr;

void LockMemory(NetLocks& locks) {
  if (locks.memory.try_lock()) return;
  const py::gil_scoped_release released;
  locks.memory.lock();
}

}  // namespace

void RegisterLocks(const shared_ptr<const void>& object, const std::shared_ptr<NetLocks>& locks) {
  lock_table[object.get()] = {object, locks};
}

std::shared_ptr<NetLocks> FindLocks(const void* object) {
  const auto entry = lock_table.find(object);
  if (entry == lock_table.end() || entry->second.object.expired()) return nullptr;
  return entry->second.locks;
}

std::shared_ptr<NetLocks> CreateLocks() {
  for (auto entry = lock_table.begin(); entry != lock_table.end();) {
    entry = entry->second.object.expired() ? lock_table.erase(entry) : std::next(entry);
  }
  return std::make_shared<NetLocks>();
}

BlobAccess::BlobAccess(const void* blob) : locks_(FindLocks(blob)) {
  if (locks_) LockMemory(*locks_);
}

BlobAccess::~BlobAccess() {
  if (locks_) locks_->memory.unlock();
}

NetCall::NetCall(const void* object) : locks_(FindLocks(object)), outer_(active_locks) {
  if (!locks_) return;
  locks_->call.attr("acquire")();  // Waits without the GIL, and Ctrl-C interrupts it.
  LockMemory(*locks_);
  active_locks = locks_.get();
}

NetCall::~NetCall() {
  if (!locks_) return;
  active_locks = outer_;
  locks_->memory.unlock();
  locks_->call.attr("release")();
}

PythonCallback::PythonCallback() : suspended_(std::exchange(active_locks, nullptr)) {
  if (suspended_) suspended_->memory.unlock();
}

PythonCallback::~PythonCallback() {
  if (suspended_) LockMemory(*suspended_);
  active_locks = suspended_;
}

}  // namespace caffe
