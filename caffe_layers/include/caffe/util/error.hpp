// Makes glog's CHECK and LOG(FATAL) throw caffe::Error instead of ending the process.
#ifndef CAFFE_UTIL_ERROR_HPP_
#define CAFFE_UTIL_ERROR_HPP_

#include <glog/logging.h>

#include <exception>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>

namespace caffe {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// During its lifetime, the errors of its thread begin with "category 'name': ".
class ErrorContext {
 public:
  ErrorContext(const char* category, const std::string& name);
  ~ErrorContext();
  ErrorContext(const ErrorContext&) = delete;

  static std::string Describe();

 private:
  const char* category_;
  std::string name_;
  const ErrorContext* outer_;
};

// Accumulates a message, and throws it at the end of the statement.
class FatalMessage {
 public:
  FatalMessage(const char* file, int line);
  FatalMessage(const char* file, int line, const google::CheckOpString& comparison);
  [[noreturn]] ~FatalMessage() noexcept(false);

  std::ostream& stream() { return stream_; }

 private:
  const char* file_;
  int line_;
  std::ostringstream stream_;
};

template <typename Pointer>
Pointer&& NotNull(const char* file, int line, const char* name, Pointer&& pointer) {
  if (pointer == nullptr) FatalMessage(file, line).stream() << name << " must not be null";
  return std::forward<Pointer>(pointer);
}

}  // namespace caffe

#undef COMPACT_GOOGLE_LOG_FATAL
#define COMPACT_GOOGLE_LOG_FATAL ::caffe::FatalMessage(__FILE__, __LINE__)
#undef CHECK_OP
#define CHECK_OP(name, op, a, b) CHECK_OP_LOG(name, op, a, b, ::caffe::FatalMessage)
#undef CHECK_NOTNULL
#define CHECK_NOTNULL(pointer) ::caffe::NotNull(__FILE__, __LINE__, #pointer, (pointer))

// For invalid user input: the message omits the condition and the source location.
#define REQUIRE(condition) \
  while (!(condition)) ::caffe::FatalMessage(nullptr, 0).stream()

#endif  // CAFFE_UTIL_ERROR_HPP_
