# The extension faltung._C. It holds the whole library, and exports its fal_ functions as well.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# Gives the folder of an installed package, or nothing, without importing it.
function(find_python_package name)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(*u.find_spec('${name}').submodule_search_locations)"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${name} "${folder}" PARENT_SCOPE)
endfunction()

find_python_package(tvm_ffi)
if(NOT EXISTS "${tvm_ffi}/include/dlpack/dlpack.h")
  message(FATAL_ERROR "The build needs DLPack's header: pip install apache-tvm-ffi")
endif()
include_directories(SYSTEM "${tvm_ffi}/include")

# The stable ABI is spelt out, because CMake knows it only from 3.26.
function(add_extension name folder)
  Python_add_library(${name} MODULE ${ARGN})
  target_compile_definitions(${name} PRIVATE Py_LIMITED_API=0x030B0000)
  set_target_properties(${name} PROPERTIES SUFFIX .abi3.so)
  install(TARGETS ${name} LIBRARY DESTINATION ${folder})
endfunction()

file(GLOB extension_sources CONFIGURE_DEPENDS faltung/csrc/*.c)
add_extension(_C faltung ${extension_sources})
target_link_libraries(_C PRIVATE faltung_objects)

# Calls stay inside this copy of the library, even in a process that has loaded another.
target_link_options(_C PRIVATE LINKER:-Bsymbolic)

# A framework's extension calls the library in _C, which the loader finds by this name once Python
# has imported it.
target_link_options(_C PRIVATE LINKER:-soname,faltung._C.so)
function(add_binding name folder)
  add_extension(${name} ${folder} ${ARGN})
  target_include_directories(${name} PRIVATE ../include)
  add_dependencies(${name} _C)
  target_link_options(${name} PRIVATE LINKER:--no-as-needed $<TARGET_FILE:_C>)
endfunction()

# faltung.torch's needs nothing of PyTorch to be built.
file(GLOB torch_sources CONFIGURE_DEPENDS faltung/torch/csrc/*.c)
add_binding(_binding faltung/torch ${torch_sources})

# faltung.jax's needs jaxlib's header, which pip brings for the processors that JAX runs on.
find_python_package(jaxlib)
if(EXISTS "${jaxlib}/include/xla/ffi/api/c_api.h")
  add_binding(_xla faltung/jax faltung/jax/xla.c)
  target_include_directories(_xla SYSTEM PRIVATE "${jaxlib}/include")
endif()
