// Layers of type "Python".
#include "binding.hpp"
#include "caffe/util/device.hpp"
#include "net_locks.hpp"

namespace caffe {
namespace {

class PythonLayer : public Layer<float> {
 public:
  using Layer::Layer;

  void LayerSetUp(const Blobs<float>& bottom, const Blobs<float>& top) override {
    const py::gil_scoped_acquire gil;
    GetPythonObject().attr("param_str") = layer_param_.python_param().param_str();
    GetPythonObject().attr("phase") = static_cast<int>(phase_);
    if (py::hasattr(GetPythonObject(), "setup")) GetPythonObject().attr("setup")(bottom, top);
  }
  void Reshape(const Blobs<float>& bottom, const Blobs<float>& top) override {
    CallMethod("reshape", bottom, top);
  }
  const char* type() const override { return "Python"; }

 protected:
  void Forward_cpu(const Blobs<float>& bottom, const Blobs<float>& top) override {
    CallMethod("forward", bottom, top);
  }
  void Backward_cpu(const Blobs<float>& top, const vector<bool>& propagate_down,
                    const Blobs<float>& bottom) override {
    CallMethod("backward", top, propagate_down, bottom);
  }

 private:
  py::object GetPythonObject() {
    return py::cast(static_cast<Layer*>(this), py::return_value_policy::reference);
  }

  template <typename... Arguments>
  void CallMethod(const char* method, const Arguments&... arguments) {
    const PythonCallback callback;
    REQUIRE(!py::getattr(GetPythonObject(), method, py::none()).is_none() &&
            !py::function(GetPythonObject().attr(method)).is_cpp_function())
        << "the Python class has no " << method << " method";
    GetPythonObject().attr(method)(arguments...);
  }
};

// The Python object owns the layer, and the net owns the Python object.
shared_ptr<Layer<float>> CreatePythonLayer(const LayerParameter& param) {
  const py::gil_scoped_acquire gil;
  const PythonParameter& names = param.python_param();
  py::object object =
      py::module_::import(names.module().c_str()).attr(names.layer().c_str())(param);
  REQUIRE(py::isinstance<Layer<float>>(object)) << names.layer() << " is not a caffe.Layer";
  Layer<float>* const layer = object.cast<Layer<float>*>();
  return {layer, [owner = object.release()](Layer<float>*) {
            const py::gil_scoped_acquire gil;
            owner.dec_ref();
          }};
}

const LayerRegisterer<float> kPythonLayerRegistration("Python", CreatePythonLayer);

}  // namespace

shared_ptr<Layer<float>> NewPythonLayer(const LayerParameter& param) {
  return shared_ptr<Layer<float>>(new PythonLayer(param));
}

}  // namespace caffe
