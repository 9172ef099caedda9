// The solvers, and the timer.
#include "binding.hpp"
#include "caffe/sgd_solvers.hpp"
#include "messages.hpp"
#include "net_locks.hpp"

namespace caffe {
namespace {

using FloatSolver = Solver<float>;

class SolverHook : public FloatSolver::Callback {
 public:
  SolverHook(py::function on_start, py::function on_gradients_ready)
      : on_start_(std::move(on_start)), on_gradients_ready_(std::move(on_gradients_ready)) {}
  virtual ~SolverHook() = default;

 protected:
  void on_start() override {
    const PythonCallback callback;
    on_start_();
  }
  void on_gradients_ready() override {
    const PythonCallback callback;
    on_gradients_ready_();
  }

 private:
  py::function on_start_, on_gradients_ready_;
};

template <typename SolverType>
shared_ptr<SolverType> AdoptSolver(SolverType* pointer) {
  const shared_ptr<SolverType> solver(pointer);
  // Python's signal handlers run between iterations, so Ctrl-C stops a long solve().
  solver->SetActionFunction([] {
    const PythonCallback callback;
    if (PyErr_CheckSignals()) throw py::error_already_set();
    return SolverAction::NONE;
  });
  const auto locks = CreateLocks();
  RegisterLocks(shared_ptr<FloatSolver>(solver), locks);
  RegisterNet(solver->net(), locks);
  for (const auto& net : solver->test_nets()) RegisterNet(net, locks);
  return solver;
}

shared_ptr<FloatSolver> CreateSolverFromFile(const Path& file) {
  SolverParameter param;
  ReadSolverParamsFromTextFileOrDie(file, &param);
  return AdoptSolver(SolverRegistry<float>::CreateSolver(param));
}

shared_ptr<FloatSolver> CreateSolverFromMessage(MessageCopy<SolverParameter> param) {
  UpgradeSolverAsNeeded("SolverParameter", &param.message);
  return AdoptSolver(SolverRegistry<float>::CreateSolver(param.message));
}

template <typename SolverType, typename Base = SGDSolver<float>>
auto BindSolver(py::module_& module, const char* name) {
  return py::class_<SolverType, Base, shared_ptr<SolverType>>(module, name, py::dynamic_attr())
      .def(py::init([](const Path& file) { return AdoptSolver(new SolverType(file.string())); }));
}

// This build has no NCCL, but pycaffe imports the name.
struct NoNccl {};

}  // namespace

void BindSolvers(py::module_& module) {
  py::class_<SolverParameter>(module, "SolverParameter")
      .def_property_readonly("max_iter", &SolverParameter::max_iter)
      .def_property_readonly("display", &SolverParameter::display)
      .def_property_readonly("layer_wise_reduce", &SolverParameter::layer_wise_reduce)
      .def_property("base_lr", &SolverParameter::base_lr, &SolverParameter::set_base_lr);

  py::class_<FloatSolver, shared_ptr<FloatSolver>>(module, "Solver", py::dynamic_attr())
      .def_property_readonly("net", &FloatSolver::net)
      .def_property_readonly("test_nets", &FloatSolver::test_nets)
      .def_property_readonly("iter", &FloatSolver::iter)
      .def_property_readonly("smoothed_loss", &FloatSolver::smoothed_loss)
      .def_property_readonly("param", &FloatSolver::param)
      .def("add_callback",
           [](py::object self, py::function on_start, py::function on_gradients_ready) {
             // The solver does not own its callbacks, so its Python object does.
             auto* const hook = new SolverHook(on_start, on_gradients_ready);
             self.attr("__dict__")
                 .attr("setdefault")("_callbacks", py::list())
                 .attr("append")(py::capsule(
                     hook, [](void* pointer) { delete static_cast<SolverHook*>(pointer); }));
             auto& solver = self.cast<FloatSolver&>();
             const NetCall call(&solver);
             solver.add_callback(hook);
           })
      .def("solve",
           Serialize<kReleaseGil>([](FloatSolver& solver, const std::optional<Path>& state) {
             solver.Solve(state ? state->c_str() : nullptr);
           }),
           py::arg("resume_file") = py::none())
      .def("step", Serialize<kReleaseGil>(&FloatSolver::Step))
      .def("restore",
           Serialize([](FloatSolver& solver, const Path& state) { solver.Restore(state.c_str()); }))
      .def("snapshot", Serialize(&FloatSolver::Snapshot))
      .def("share_weights",
           [](FloatSolver& solver, Net<float>& net) {
             const NetCall call(&net);
             net.ShareTrainedLayersWith(solver.net().get());
           })
      .def("apply_update", Serialize(&FloatSolver::ApplyUpdate));
  BindSolver<SGDSolver<float>, FloatSolver>(module, "SGDSolver")
      .def_property_readonly("lr", &SGDSolver<float>::GetLearningRate);
  BindSolver<NesterovSolver<float>>(module, "NesterovSolver");
  BindSolver<AdaGradSolver<float>>(module, "AdaGradSolver");
  BindSolver<RMSPropSolver<float>>(module, "RMSPropSolver");
  BindSolver<AdaDeltaSolver<float>>(module, "AdaDeltaSolver");
  BindSolver<AdamSolver<float>>(module, "AdamSolver");
  module.def("get_solver", CreateSolverFromFile);
  module.def("get_solver", CreateSolverFromMessage);

  py::class_<NoNccl>(module, "NCCL");
  module.def("has_nccl", [] { return false; });

  py::class_<Timer>(module, "Timer")
      .def(py::init())
      .def("start", &Timer::Start)
      .def("stop", &Timer::Stop)
      .def_property_readonly("ms", &Timer::MilliSeconds);
}

}  // namespace caffe
