// Blob, Layer and Net. pycaffe is float; the double classes let tests check those layers too.
#include <pybind11/stl_bind.h>

#include "binding.hpp"
#include "caffe/layers/memory_data_layer.hpp"
#include "caffe/util/device.hpp"
#include "caffe/util/net_memory.hpp"
#include "caffe/util/solver_checks.hpp"
#include "messages.hpp"
#include "net_locks.hpp"

namespace caffe {
namespace {

// The array shares the memory, and keeps it alive even if a reshape gives the blob other memory.
template <typename T>
py::array_t<T> CreateArrayView(const Blob<T>& blob, bool diff) {
  if (blob.count() == 0)
    return py::array_t<T>(blob.shape().empty() ? vector<int>{0} : blob.shape());
  using Memory = shared_ptr<SyncedMemory>;
  const Memory memory = diff ? blob.diff() : blob.data();
  const py::capsule owner(new Memory(memory),
                          [](void* pointer) { delete static_cast<Memory*>(pointer); });
  return py::array_t<T>(blob.shape(), static_cast<T*>(memory->mutable_cpu_data()), owner);
}

// A property's getter, which waits while the blob's net is running.
template <typename T, typename Getter>
auto GuardBlob(Getter getter) {
  return [getter](Blob<T>& blob) {
    const BlobAccess access(&blob);
    return std::invoke(getter, blob);
  };
}

template <typename T>
void BindBlob(py::module_& module, const char* name) {
  py::class_<Blob<T>, shared_ptr<Blob<T>>>(module, name, py::dynamic_attr())
      .def_property_readonly("shape", GuardBlob<T>([](Blob<T>& blob) { return blob.shape(); }))
      .def_property_readonly("num", GuardBlob<T>(&Blob<T>::num))
      .def_property_readonly("channels", GuardBlob<T>(&Blob<T>::channels))
      .def_property_readonly("height", GuardBlob<T>(&Blob<T>::height))
      .def_property_readonly("width", GuardBlob<T>(&Blob<T>::width))
      .def_property_readonly("count", GuardBlob<T>([](Blob<T>& blob) { return blob.count(); }))
      .def("reshape",
           [](Blob<T>& blob, py::args shape) {
             const auto dimensions = shape.cast<vector<int>>();
             const BlobAccess access(&blob);
             blob.Reshape(dimensions);
           })
      .def_property_readonly(
          "data", GuardBlob<T>([](Blob<T>& blob) { return CreateArrayView(blob, false); }))
      .def_property_readonly(
          "diff", GuardBlob<T>([](Blob<T>& blob) { return CreateArrayView(blob, true); }))
      .def_property_readonly("_gpu_data_ptr", GuardBlob<T>([](Blob<T>& blob) {
                               return uintptr_t(blob.mutable_gpu_data());
                             }))
      .def_property_readonly("_gpu_diff_ptr", GuardBlob<T>([](Blob<T>& blob) {
                               return uintptr_t(blob.mutable_gpu_diff());
                             }));
}

template <typename T>
auto BindLayer(py::module_& module, const char* name) {
  return py::class_<Layer<T>, shared_ptr<Layer<T>>>(module, name, py::dynamic_attr())
      .def_property_readonly("blobs", &Layer<T>::blobs)
      .def_property_readonly("type", &Layer<T>::type);
}

using Stages = std::optional<vector<string>>;

template <typename T>
shared_ptr<Net<T>> CreateNet(NetParameter& param, int phase, int level, const Stages& stages,
                             const std::optional<Path>& weights) {
  REQUIRE(Phase_IsValid(phase)) << "the phase must be caffe.TRAIN or caffe.TEST, not " << phase;
  NetState& state = *param.mutable_state();
  state.set_phase(Phase(phase));
  state.set_level(level);
  for (const string& stage : stages.value_or(vector<string>{})) state.add_stage(stage);
  const shared_ptr<Net<T>> net(new Net<T>(param));
  if (weights) net->CopyTrainedLayersFrom(weights->string());
  RegisterNet(net, CreateLocks());
  return net;
}

template <typename T>
shared_ptr<Net<T>> CreateNetFromFile(const Path& file, int phase, int level, const Stages& stages,
                                     const std::optional<Path>& weights) {
  NetParameter param;
  ReadNetParamsFromTextFileOrDie(file, &param);
  const ErrorContext context("net", file);
  return CreateNet<T>(param, phase, level, stages, weights);
}

template <typename T>
shared_ptr<Net<T>> CreateNetFromMessage(MessageCopy<NetParameter> param, int phase, int level,
                                        const Stages& stages, const std::optional<Path>& weights) {
  UpgradeNetAsNeeded("NetParameter", &param.message);
  return CreateNet<T>(param.message, phase, level, stages, weights);
}

template <typename T>
auto BindNet(py::module_& module, const char* name) {
  return py::class_<Net<T>, shared_ptr<Net<T>>>(module, name, py::dynamic_attr())
      .def(py::init(&CreateNetFromFile<T>), py::arg("network_file"), py::arg("phase"),
           py::arg("level") = 0, py::arg("stages") = py::none(), py::arg("weights") = py::none())
      .def(py::init(&CreateNetFromMessage<T>), py::arg("net_param"), py::arg("phase"),
           py::arg("level") = 0, py::arg("stages") = py::none(), py::arg("weights") = py::none())
      .def("_forward", Serialize<kReleaseGil>(&Net<T>::ForwardFromTo))
      .def("_backward", Serialize<kReleaseGil>(&Net<T>::BackwardFromTo))
      .def("reshape", Serialize(&Net<T>::Reshape))
      .def("clear_param_diffs", Serialize(&Net<T>::ClearParamDiffs))
      .def_property_readonly("lock", [](const Net<T>& net) { return FindLocks(&net)->call; })
      .def_property_readonly("_blobs", &Net<T>::blobs)
      .def_property_readonly("layers", &Net<T>::layers)
      .def_property_readonly("_blob_names", &Net<T>::blob_names)
      .def_property_readonly("_layer_names", &Net<T>::layer_names);
}

void SetInputArrays(Net<float>& net, const py::array& data, const py::array& labels) {
  const auto layer = boost::dynamic_pointer_cast<MemoryDataLayer<float>>(net.layers().at(0));
  REQUIRE(layer) << "set_input_arrays needs a net whose first layer is MemoryData";
  const auto get_validated_data = [&](const py::array& array, const char* name, int c, int h,
                                      int w) {
    REQUIRE((py::isinstance<py::array_t<float, py::array::c_style>>(array)) && array.ndim() == 4 &&
            array.shape(0) == data.shape(0) && array.shape(1) == c && array.shape(2) == h &&
            array.shape(3) == w)
        << "the " << name << " must be a C-contiguous float32 array of N x " << c << " x " << h
        << " x " << w << ", with one N for the data and the labels";
    return static_cast<float*>(const_cast<void*>(array.data()));
  };
  float* const images =
      get_validated_data(data, "data", layer->channels(), layer->height(), layer->width());
  layer->Reset(images, get_validated_data(labels, "labels", 1, 1, 1), data.shape(0));
}

void ForwardOnlyWithOwnPool(const py::object& self, const vector<string>& retained_names) {
  auto& net = self.cast<Net<float>&>();
  const NetCall call(&net);
  if (!py::hasattr(self, "_pool")) self.attr("_pool") = ActivationPool<float>();
  auto& pool = self.attr("_pool").cast<ActivationPool<float>&>();
  const vector<string>& names = net.blob_names();
  vector<int> retained_ids;
  for (const string& name : retained_names) {
    REQUIRE(net.has_blob(name)) << "the net has no blob named '" << name << "'";
    retained_ids.push_back(std::find(names.begin(), names.end(), name) - names.begin());
  }
  const py::gil_scoped_release released;
  ForwardOnly(net, pool, retained_ids);
}

// Returns the diffs of one net's blobs end to end. From a GPU that is one transfer, and they stay
// current there.
py::array_t<float> ConcatenateDiffs(const vector<Blob<float>*>& blobs) {
  const BlobAccess access(blobs.empty() ? nullptr : blobs[0]);
  int count = 0;
  for (const Blob<float>* blob : blobs) {
    REQUIRE(blob && blob->count() <= INT_MAX - count)
        << "expected blobs with at most " << INT_MAX << " entries in all";
    count += blob->count();
  }
  py::array_t<float> result(count);
  if (count == 0) return result;
  const Device<float> device(Caffe::mode());
  Blob<float> staging;
  {
    const ScopedMode host_allocation(Caffe::CPU);
    staging.Reshape(vector<int>{count});
  }
  GatherDiffs(blobs, staging);
  caffe_copy(count, device.data(staging), result.mutable_data());
  return result;
}

class NetHook : public Net<float>::Callback {
 public:
  explicit NetHook(py::function function) : function_(std::move(function)) {}
  virtual ~NetHook() = default;

 protected:
  void run(int layer) override {
    const PythonCallback callback;
    function_(layer);
  }

 private:
  py::function function_;
};

// A Net neither owns nor drops its hooks, and may outlive its Python object, so hooks are never
// freed.
template <void (Net<float>::*kAdd)(Net<float>::Callback*)>
void AddHook(Net<float>& net, py::function function) {
  const NetCall call(&net);
  (net.*kAdd)(new NetHook(std::move(function)));
}

}  // namespace

void BindNets(py::module_& module) {
  BindBlob<double>(module, "DoubleBlob");
  BindLayer<double>(module, "DoubleLayer");
  BindNet<double>(module, "DoubleNet");

  using FloatNet = Net<float>;
  using BlobVec = vector<shared_ptr<Blob<float>>>;
  BindBlob<float>(module, "Blob");
  py::bind_vector<BlobVec>(module, "BlobVec").def("add_blob", [](BlobVec& blobs, py::args shape) {
    blobs.emplace_back(new Blob<float>(shape.cast<vector<int>>()));
  });
  module.def("concatenate_diffs", ConcatenateDiffs);
  py::class_<LayerParameter>(module, "LayerParameter");
  py::class_<ActivationPool<float>>(module, "ActivationPool");
  BindLayer<float>(module, "Layer")
      .def(py::init(&NewPythonLayer))
      .def("reshape", Serialize(&Layer<float>::Reshape));
  BindNet<float>(module, "Net")
      .def(py::init([](const Path& file, const Path& weights, int phase) {
        return CreateNetFromFile<float>(file, phase, 0, std::nullopt, weights);
      }))
      .def("forward_only", ForwardOnlyWithOwnPool, py::arg("blobs") = vector<string>{})
      .def("share_diffs", Serialize(&ShareDiffs<float>))
      .def("copy_from", Serialize([](FloatNet& net, const Path& file) {
             net.CopyTrainedLayersFrom(file.string());
           }))
      .def("load_hdf5",
           Serialize([](FloatNet& net, const Path& file) { net.CopyTrainedLayersFromHDF5(file); }))
      .def("save_hdf5", Serialize([](const FloatNet& net, const Path& file) { net.ToHDF5(file); }))
      .def("save", Serialize([](const FloatNet& net, const Path& file) {
             NetParameter param;
             net.ToProto(&param, false);
             WriteProtoToBinaryFile(param, file.string());
           }))
      .def("share_with", Serialize(&FloatNet::ShareTrainedLayersWith), py::arg("other").none(false))
      .def_property_readonly("_blob_loss_weights", &FloatNet::blob_loss_weights)
      .def_property_readonly("_inputs", &FloatNet::input_blob_indices)
      .def_property_readonly("_outputs", &FloatNet::output_blob_indices)
      .def("_bottom_ids", &FloatNet::bottom_ids)
      .def("_top_ids", &FloatNet::top_ids)
      .def("_set_input_arrays", Serialize(&SetInputArrays), py::keep_alive<1, 2>(),
           py::keep_alive<1, 3>())
      .def("before_forward", AddHook<&FloatNet::add_before_forward>)
      .def("after_forward", AddHook<&FloatNet::add_after_forward>)
      .def("before_backward", AddHook<&FloatNet::add_before_backward>)
      .def("after_backward", AddHook<&FloatNet::add_after_backward>);
}

}  // namespace caffe
