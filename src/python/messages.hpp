// Lets a binding take one of caffe_pb2's messages, as a copy.
#ifndef SEGAWARE_PYTHON_MESSAGES_HPP_
#define SEGAWARE_PYTHON_MESSAGES_HPP_

#include "binding.hpp"

namespace caffe {

template <typename Message>
struct MessageCopy {
  Message message;
};

}  // namespace caffe

template <typename Message>
struct pybind11::detail::type_caster<caffe::MessageCopy<Message>> {
  PYBIND11_TYPE_CASTER(caffe::MessageCopy<Message>, const_name("google.protobuf.message.Message"));

  bool load(handle source, bool) {
    const object full_name = getattr(getattr(source, "DESCRIPTOR", none()), "full_name", none());
    if (!full_name.equal(str(std::string(Message::descriptor()->full_name())))) return false;
    return value.message.ParseFromString(source.attr("SerializeToString")().cast<std::string>());
  }
};

#endif  // SEGAWARE_PYTHON_MESSAGES_HPP_
