#include "caffe/util/proto_files.hpp"

#include <fcntl.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "caffe/util/error.hpp"

namespace caffe {
namespace {

struct FirstErrorCollector : google::protobuf::io::ErrorCollector {
  void AddError(int line, int column, const std::string& message) override {
    if (!text.empty()) return;
    if (line >= 0) text = ":" + std::to_string(line + 1) + ":" + std::to_string(column + 1);
    text += ": " + message;
  }
  std::string text;
};

// Returns 0, or the errno of the failure.
int WriteAndSync(const google::protobuf::Message& proto, const std::string& path) {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (file < 0) return errno;
  // Serializing fails without an errno when the message is over 2 GB.
  errno = EFBIG;
  // A pipe or a device cannot be synced, and fails with EINVAL.
  const bool written = proto.SerializeToFileDescriptor(file) && (!fsync(file) || errno == EINVAL);
  const int error = written ? 0 : errno;
  return close(file) && !error ? errno : error;
}

}  // namespace

void ParseTextFile(const std::string& path, google::protobuf::Message* proto) {
  std::ifstream file(path, std::ios::binary);
  REQUIRE(file) << path << ": " << std::strerror(errno);
  REQUIRE(!std::filesystem::is_directory(path)) << path << ": " << std::strerror(EISDIR);
  std::string text(std::istreambuf_iterator<char>(file), {});
  const std::string byte_order_mark = "\xEF\xBB\xBF";
  if (text.rfind(byte_order_mark, 0) == 0) text.erase(0, byte_order_mark.size());
  REQUIRE(text.find('\0') == text.npos) << path << ": this is not text in UTF-8";

  FirstErrorCollector first_error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&first_error);
  REQUIRE(parser.ParseFromString(text, proto)) << path << first_error.text;
}

void WriteAtomically(const google::protobuf::Message& proto, const std::string& path) {
  namespace fs = std::filesystem;
  int error = 0;
  if (std::error_code unknown; fs::exists(path, unknown) && !fs::is_regular_file(path)) {
    // Renaming would replace a device or pipe, such as /dev/null, with a file.
    error = WriteAndSync(proto, path);
  } else {
    const std::string target =
        fs::is_symlink(path, unknown) ? fs::weakly_canonical(path).string() : path;
    const std::string partial = target + ".partial";
    error = WriteAndSync(proto, partial);
    if (!error && rename(partial.c_str(), target.c_str())) error = errno;
    if (error) unlink(partial.c_str());
  }
  REQUIRE(!error) << "cannot write " << path << ": " << std::strerror(error);
}

std::string PreferBeside(const std::string& neighbor, const std::string& path) {
  namespace fs = std::filesystem;
  const fs::path beside = fs::path(neighbor).parent_path() / fs::path(path).filename();
  return fs::exists(beside) ? beside.string() : path;
}

}  // namespace caffe
