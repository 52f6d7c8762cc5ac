#include <malloc.h>

#include "base/error.h"
#include "base/units.h"
#include "bindings/bindings.h"
#include "checkpoint/io/ticker.h"

namespace lowtide::bindings {
namespace {

void set_error(const char* name, const std::exception& error) {
  const nb::object type = nb::module_::import_("lowtide._errors").attr(name);
  PyErr_SetObject(type.ptr(), decoded(error.what()).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const SystemError& error) {
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.code(), decoded(error.what())).ptr());
  } catch (const FormatError& error) {
    set_error("FormatError", error);
  } catch (const CorruptError& error) {
    set_error("CorruptError", error);
  } catch (const UnsupportedError& error) {
    set_error("UnsupportedError", error);
  } catch (const Error& error) {
    set_error("UsageError", error);
  }
}

/// Gives the system back what has been freed.
void trim_heap() {
#ifdef __GLIBC__
  ::malloc_trim(0);
#endif
}

void bind_ticker(const nb::module_& module) {
  nb::class_<Ticker>(module, "Ticker")
      .def("__init__",
           [](Ticker* self, const nb::callable& listener) {
             new (self) Ticker([listener](Bytes done, Bytes total) {
               const nb::gil_scoped_acquire gil;
               if (PyErr_CheckSignals() != 0) throw nb::python_error();
               listener(done, total);
             });
           })
      .def("expect", &Ticker::expect)
      .def("tick", &Ticker::tick);
}

}  // namespace

nb::str decoded(const std::string& text) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(text.c_str(), std::ssize(text), "backslashreplace"));
}

}  // namespace lowtide::bindings

NB_MODULE(_core, module) {
  using namespace lowtide::bindings;
  nb::set_leak_warnings(false);  // a traceback that lives until exit would set them off
  nb::register_exception_translator(translate);
  module.def("parse_size", [](const char* text) { return lowtide::parse_size(text); });
  module.def("format_size",
             [](lowtide::Bytes size) { return decoded(lowtide::format_size(size)); });
  module.def("trim_heap", trim_heap);
  bind_ticker(module);
  bind_folders(module);
  bind_tensors(module);
  bind_loading(module);
  bind_saving(module);
  bind_ranks(module);
}
