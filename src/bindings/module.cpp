#include "base/error.h"
#include "base/units.h"
#include "bindings/bindings.h"
#include "checkpoint/io/progress_meter.h"
#include "platform/pages.h"

namespace lowtide::bindings {
namespace {

void set_python_error(const char* name, const std::exception& error) {
  const nb::object type = nb::module_::import_("lowtide._errors").attr(name);
  PyErr_SetObject(type.ptr(), to_python_str(error.what()).ptr());
}

void translate_exception(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const SystemError& error) {
    PyErr_SetObject(PyExc_OSError,
                    nb::make_tuple(error.code().value(), to_python_str(error.what())).ptr());
  } catch (const FormatError& error) {
    set_python_error("FormatError", error);
  } catch (const CorruptError& error) {
    set_python_error("CorruptError", error);
  } catch (const UnsupportedError& error) {
    set_python_error("UnsupportedError", error);
  } catch (const Error& error) {
    set_python_error("UsageError", error);
  }
}

void bind_progress_meter(const nb::module_& module) {
  nb::class_<ProgressMeter>(module, "ProgressMeter")
      .def("__init__",
           [](ProgressMeter* self, const nb::callable& listener) {
             new (self) ProgressMeter([listener](Bytes done, Bytes total) {
               const nb::gil_scoped_acquire gil;
               if (PyErr_CheckSignals() != 0) throw nb::python_error();
               listener(done, total);
             });
           })
      .def("add_total", &ProgressMeter::add_total)
      .def("advance", &ProgressMeter::advance);
}

}  // namespace

nb::str to_python_str(const std::string& text) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(text.c_str(), std::ssize(text), "backslashreplace"));
}

}  // namespace lowtide::bindings

NB_MODULE(_core, module) {
  using namespace lowtide::bindings;
  nb::set_leak_warnings(false);  // a traceback that lives until exit would trigger them
  nb::register_exception_translator(translate_exception);
  module.def("parse_size", [](const char* text) { return lowtide::parse_size(text); });
  module.def("format_size",
             [](lowtide::Bytes size) { return to_python_str(lowtide::format_size(size)); });
  module.def("trim_heap", lowtide::trim_heap);
  bind_progress_meter(module);
  bind_tensors(module);
  bind_loading(module);
  bind_saving(module);
  bind_ranks(module);
}
