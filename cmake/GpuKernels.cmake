# Compiles the kernels with stock clang, for each target, and embeds them compressed.
set(RUDDLE_KERNEL_DIR ${PROJECT_SOURCE_DIR}/src/backends/gpu/kernels)

# A module is "name:source:definition". The driver loads only those that a model needs.
function(ruddle_kernel_modules result)
  set(modules)
  foreach(name matvec probe repack rope_store rows sample stage)
    list(APPEND modules ${name}:${name}.cpp:RUDDLE_MODULE=${name})
  endforeach()
  foreach(size 64 128)
    list(APPEND modules attention_${size}:attention.cpp:RUDDLE_HEAD_SIZE=${size})
  endforeach()
  set(format_table ${PROJECT_SOURCE_DIR}/src/quant/blocks.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${format_table})
  file(READ ${format_table} text)
  string(REGEX MATCHALL "X\\([A-Z][A-Z0-9_]+," formats "${text}")
  list(TRANSFORM formats REPLACE "X\\((.*)," "\\1")
  foreach(format ${formats})
    list(APPEND modules gemm_${format}:gemm.cpp:RUDDLE_FORMAT=${format})
  endforeach()
  set(${result} ${modules} PARENT_SCOPE)
endfunction()

function(ruddle_kernel_flags result target)
  if(target MATCHES "^sm_")
    # An empty toolkit path keeps an installed CUDA from changing the output.
    set(flags -x cuda --cuda-path=/dev/null --cuda-feature=+ptx78 -S)
  else()
    # Version 5, because HIP before 6.2 can't load clang's default.
    set(flags -x hip -mcode-object-version=5 --no-gpu-bundle-output -c)
  endif()
  set(${result} ${flags} --offload-arch=${target} --cuda-device-only -nogpuinc -nogpulib -fuse-cuid=none
      -ffreestanding -fno-exceptions -fno-rtti -std=c++20 -O3 -ffp-contract=fast -fno-slp-vectorize -Wall -Wextra -Wshadow
      -I${PROJECT_SOURCE_DIR}/src -include ${RUDDLE_KERNEL_DIR}/primitives/prelude.h
      "-DRUDDLE_TARGET=\"${target}\"" PARENT_SCOPE)
endfunction()

# Sets `result` to a source file that defines embedded_images() for the targets that follow.
function(ruddle_embed_kernels result)
  ruddle_kernel_modules(modules)
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${RUDDLE_KERNEL_DIR}/*.h)
  list(APPEND headers ${PROJECT_SOURCE_DIR}/src/base/arithmetic.h ${PROJECT_SOURCE_DIR}/src/ops/sampling.h
       ${PROJECT_SOURCE_DIR}/src/quant/blocks.h ${PROJECT_SOURCE_DIR}/src/quant/half.h)
  if(ARGN)
    find_program(RUDDLE_KERNEL_COMPILER NAMES clang++-22 clang++ REQUIRED)
    find_program(RUDDLE_ZSTD zstd REQUIRED)
  endif()
  set(launcher ${CMAKE_CXX_COMPILER_LAUNCHER})

  set(packed_files)
  set(arrays "")
  set(rows "")
  foreach(target ${ARGN})
    ruddle_kernel_flags(flags ${target})
    file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/kernels/${target})
    foreach(module ${modules})
      string(REPLACE ":" ";" module ${module})
      list(POP_FRONT module name source definition)
      set(image ${PROJECT_BINARY_DIR}/kernels/${target}/${name}.img)
      add_custom_command(
        OUTPUT ${image} ${image}.zst
        COMMAND ${launcher} ${RUDDLE_KERNEL_COMPILER} ${flags} -D${definition} ${RUDDLE_KERNEL_DIR}/${source} -o ${image}
        COMMAND ${RUDDLE_ZSTD} -q -f -12 ${image} -o ${image}.zst
        DEPENDS ${RUDDLE_KERNEL_DIR}/${source} ${headers}
        COMMENT "Building kernels ${target}/${name}"
        VERBATIM)
      list(APPEND packed_files ${image}.zst)
      string(APPEND arrays "const unsigned char ${target}_${name}[] = {\n#embed \"${image}.zst\"\n};\n")
      string(APPEND rows "      {\"${target}\", \"${name}\", ${target}_${name}},\n")
    endforeach()
  endforeach()

  set(generated ${PROJECT_BINARY_DIR}/kernels/embedded_images.cpp)
  configure_file(${PROJECT_SOURCE_DIR}/cmake/embedded_images.cpp.in ${generated} @ONLY)
  set_source_files_properties(${generated} PROPERTIES OBJECT_DEPENDS "${packed_files}")
  set(${result} ${generated} PARENT_SCOPE)
endfunction()
