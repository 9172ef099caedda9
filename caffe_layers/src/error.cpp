#include "caffe/util/error.hpp"

#include <filesystem>

namespace caffe {

static thread_local const ErrorContext* innermost_context = nullptr;

ErrorContext::ErrorContext(const char* category, const std::string& name)
    : category_(category), name_(name), outer_(std::exchange(innermost_context, this)) {}

ErrorContext::~ErrorContext() { innermost_context = outer_; }

std::string ErrorContext::Describe() {
  std::string text;
  for (const ErrorContext* context = innermost_context; context; context = context->outer_) {
    text = context->category_ + (" '" + context->name_ + "': ") + text;
  }
  return text;
}

FatalMessage::FatalMessage(const char* file, int line) : file_(file), line_(line) {}

FatalMessage::FatalMessage(const char* file, int line, const google::CheckOpString& comparison)
    : FatalMessage(file, line) {
  stream_ << "Check failed: " << *comparison.str_ << " ";
  delete comparison.str_;
}

FatalMessage::~FatalMessage() noexcept(false) {
  if (file_) {
    stream_ << " [" << std::filesystem::path(file_).filename().string() << ":" << line_ << "]";
  }
  throw Error(ErrorContext::Describe() + stream_.str());
}

}  // namespace caffe
