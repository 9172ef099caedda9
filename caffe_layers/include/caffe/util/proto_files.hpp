// Reading and writing Caffe's protobuf files without losing data or the cause of a failure.
#ifndef CAFFE_UTIL_PROTO_FILES_HPP_
#define CAFFE_UTIL_PROTO_FILES_HPP_

#include <google/protobuf/message.h>

#include <string>

namespace caffe {

// Throws an Error with the line and column of the first syntax error.
void ParseTextFile(const std::string& path, google::protobuf::Message* proto);

// `path` always holds either its previous contents or the complete message.
void WriteAtomically(const google::protobuf::Message& proto, const std::string& path);

// Returns the file with `path`'s name in the directory of `neighbor` if it exists, or else `path`.
std::string PreferBeside(const std::string& neighbor, const std::string& path);

}  // namespace caffe

#endif  // CAFFE_UTIL_PROTO_FILES_HPP_
