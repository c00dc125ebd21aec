# A file named *.simd.c is compiled as it stands for plain C and float. This adds its other builds,
# one for each instruction set and real type, to a target. One named *.bf16.c stands for the model of
# the bfloat16 units, and gets a build for the real ones. See src/cpu/runtime/isa.h.
include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" FALTUNG_X86_64)
check_symbol_exists(__aarch64__ "" FALTUNG_AARCH64)

set(simd_isas plain)
if(FALTUNG_X86_64)
  list(APPEND simd_isas avx2 avx512)
elseif(FALTUNG_AARCH64)
  list(APPEND simd_isas neon)
endif()
set(simd_flags_avx2 -mavx2 -mfma -mf16c)
set(simd_flags_avx512 ${simd_flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)

function(add_build target source folder definitions options)
  file(RELATIVE_PATH name "${PROJECT_SOURCE_DIR}" "${source}")
  set(build "${CMAKE_CURRENT_BINARY_DIR}/simd/${folder}/${name}")
  file(CONFIGURE OUTPUT "${build}" CONTENT "#include \"@source@\"\n" @ONLY)
  set_source_files_properties("${build}" PROPERTIES COMPILE_DEFINITIONS "${definitions}"
                                                    COMPILE_OPTIONS "${options}")
  target_sources(${target} PRIVATE "${build}")
endfunction()

function(add_simd_builds target)
  foreach(source IN LISTS ARGN)
    if(source MATCHES "\\.simd\\.c$")
      foreach(isa IN LISTS simd_isas)
        foreach(real float double)
          if(NOT (isa STREQUAL plain AND real STREQUAL float))
            string(TOUPPER "SIMD_${isa};SIMD_${real}" definitions)
            add_build(${target} "${source}" ${isa}_${real} "${definitions}" "${simd_flags_${isa}}")
          endif()
        endforeach()
      endforeach()
    elseif(source MATCHES "\\.bf16\\.c$")
      # Its vectors are wider than the registers, and never leave the file.
      set_source_files_properties("${source}" PROPERTIES COMPILE_DEFINITIONS "SIMD_MODEL;SIMD_COMPACT"
                                                         COMPILE_OPTIONS -Wno-psabi)
      if(FALTUNG_X86_64)
        add_build(${target} "${source}" bf16 SIMD_AVX512 "${simd_flags_avx512};-mavx512bf16")
      endif()
    endif()
  endforeach()
endfunction()
