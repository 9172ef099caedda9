#include <algorithm>

#include "binding.hpp"
#include "caffe/util/image_decoding.hpp"

// tools/caffe.cpp's main, renamed by the build.
int caffe_main(int argc, char** argv);

namespace caffe {
namespace {

void InitLog(std::optional<int> level, std::optional<bool> to_stderr) {
  if (level) FLAGS_minloglevel = *level;
  if (to_stderr) FLAGS_logtostderr = *to_stderr;
  if (!google::IsGoogleLoggingInitialized()) google::InitGoogleLogging("caffe");
}

int RunProgram(vector<string> arguments) {
  vector<char*> pointers;
  for (string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  return caffe_main(arguments.size(), pointers.data());
}

// Decodes `file` as SegData does, or throws. Returns the H x W x 3 RGB pixels, and the decoder's
// first warning, if any.
py::tuple DecodeJpegToRgb(const string& file, int height, int width) {
  py::array_t<std::uint8_t> rgb({height, width, 3});
  std::uint8_t* const output = rgb.mutable_data();
  string warning;
  {
    const py::gil_scoped_release release;
    const DecodedRegion decoded = DecodeImageRegion(file, height, width, {0, 0, height, width});
    warning = decoded.warning;
    for (size_t index = 0; index < decoded.bgr.size(); index += 3) {
      std::reverse_copy(&decoded.bgr[index], &decoded.bgr[index] + 3, output + index);
    }
  }
  return py::make_tuple(rgb, warning);
}

}  // namespace

PYBIND11_MODULE(_caffe, module) {
  module.attr("__version__") = AS_STRING(CAFFE_VERSION);
  // A message may quote bytes that are not UTF-8, from a file or its name.
  static const py::handle error =
      py::exception<Error>(module, "CaffeError", PyExc_RuntimeError).release();
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    const auto raise = [](const std::exception& cause) {
      py::set_error(error, py::bytes(cause.what()).attr("decode")("utf-8", "backslashreplace"));
    };
    try {
      std::rethrow_exception(thrown);
    } catch (const py::builtin_exception&) {
      throw;
    } catch (const std::runtime_error& cause) {
      raise(cause);
    } catch (const std::invalid_argument& cause) {
      raise(cause);
    }
  });

  module.def("init_log", InitLog, py::arg("level") = py::none(), py::arg("stderr") = py::none());
  module.def("log", [](const string& message) { LOG(INFO) << message; });
  module.def("set_random_seed", Caffe::set_random_seed);
  module.def("solver_count", Caffe::solver_count);
  module.def("set_solver_count", Caffe::set_solver_count);
  module.def("solver_rank", Caffe::solver_rank);
  module.def("set_solver_rank", Caffe::set_solver_rank);
  module.def("set_multiprocess", Caffe::set_multiprocess);
  module.def("layer_type_list", LayerRegistry<float>::LayerTypeList);
  module.def("run_program", RunProgram, WithoutGil());
  module.def("decode_jpeg", DecodeJpegToRgb);
  BindDevices(module);
  BindNets(module);
  BindOps(module);
  BindSolvers(module);
}

}  // namespace caffe
