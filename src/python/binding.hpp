// pycaffe's compiled module, with the API of upstream's Boost.Python binding.
#ifndef SEGAWARE_PYTHON_BINDING_HPP_
#define SEGAWARE_PYTHON_BINDING_HPP_

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include <filesystem>

// With hidden visibility, this module would get its own copies of libcaffe's registries.
#pragma GCC visibility push(default)
#include "caffe/caffe.hpp"
#pragma GCC visibility pop

PYBIND11_DECLARE_HOLDER_TYPE(T, boost::shared_ptr<T>)
// Not copied into a list, because Python layers add their parameters to it.
PYBIND11_MAKE_OPAQUE(std::vector<boost::shared_ptr<caffe::Blob<float>>>)

namespace caffe {

namespace py = pybind11;
using WithoutGil = py::call_guard<py::gil_scoped_release>;
using Path = std::filesystem::path;

// Sets Caffe's mode for a scope. Short-lived blobs are made in CPU mode, because GPU mode
// page-locks every host allocation, even a blob's shape, which takes longer than a layer's pass.
class ScopedMode {
 public:
  explicit ScopedMode(Caffe::Brew mode) { Caffe::set_mode(mode); }
  ~ScopedMode() { Caffe::set_mode(previous_); }
  ScopedMode(const ScopedMode&) = delete;

  Caffe::Brew previous() const { return previous_; }

 private:
  const Caffe::Brew previous_ = Caffe::mode();
};

void BindDevices(py::module_& module);
void BindOps(py::module_& module);
void BindNets(py::module_& module);
void BindSolvers(py::module_& module);

// Implements `caffe.Layer(param)`: a layer that calls its Python subclass's methods.
shared_ptr<Layer<float>> NewPythonLayer(const LayerParameter& param);

}  // namespace caffe

#endif  // SEGAWARE_PYTHON_BINDING_HPP_
