# Asks the system which GPUs it has. Tests set RUDDLE_SYSTEM_ROOT to a folder that stands in for /.

# The target for a version in KFD's terms, such as gfx90a for 9, 0 and 10.
function(ruddle_amd_target_name result major minor stepping)
  math(EXPR digits "0x100 + ${minor} * 16 + ${stepping}" OUTPUT_FORMAT HEXADECIMAL)
  string(SUBSTRING ${digits} 3 2 digits)
  set(${result} gfx${major}${digits} PARENT_SCOPE)
endfunction()

# The targets of the cards that the amdgpu driver offers for compute.
function(ruddle_detect_amd_cards result)
  set(targets)
  file(GLOB nodes "${RUDDLE_SYSTEM_ROOT}/sys/class/kfd/kfd/topology/nodes/*/properties")
  foreach(node ${nodes})
    # A container can't read the nodes of cards that it wasn't given, and file(READ) would stop there.
    execute_process(COMMAND cat "${node}" OUTPUT_VARIABLE properties ERROR_QUIET)
    # A CPU's node has version 0.
    if(properties MATCHES "gfx_target_version ([0-9]+)([0-9][0-9])([0-9][0-9])")
      ruddle_amd_target_name(target ${CMAKE_MATCH_1} ${CMAKE_MATCH_2} ${CMAKE_MATCH_3})
      list(APPEND targets ${target})
    endif()
  endforeach()
  # While the override is set, HIP loads only objects for the target that it names.
  if(targets AND "$ENV{HSA_OVERRIDE_GFX_VERSION}" MATCHES "^([0-9]+)\\.([0-9]+)\\.([0-9]+)$")
    ruddle_amd_target_name(target ${CMAKE_MATCH_1} ${CMAKE_MATCH_2} ${CMAKE_MATCH_3})
    list(APPEND targets ${target})
  endif()
  set(${result} ${targets} PARENT_SCOPE)
endfunction()

# Names such as sm_90. If the driver has a card but can't say which, the names that follow `result`.
# A CUDA toolkit is no sign of a card.
function(ruddle_detect_nvidia_cards result)
  if(RUDDLE_SYSTEM_ROOT)
    set(only_there NO_DEFAULT_PATH)
  endif()
  find_program(smi nvidia-smi PATHS "${RUDDLE_SYSTEM_ROOT}/usr/bin" "${RUDDLE_SYSTEM_ROOT}/usr/lib/wsl/lib"
               NO_CACHE ${only_there})
  set(targets)
  if(smi)
    execute_process(COMMAND "${smi}" --query-gpu=compute_cap --format=csv,noheader
                    OUTPUT_VARIABLE answer RESULT_VARIABLE failed ERROR_QUIET TIMEOUT 30)
    if(NOT failed)
      string(REGEX MATCHALL "[0-9]+\\.[0-9]" targets "${answer}")
      list(TRANSFORM targets REPLACE "(.+)\\.(.)" "sm_\\1\\2")
    endif()
  endif()
  file(GLOB cards "${RUDDLE_SYSTEM_ROOT}/proc/driver/nvidia/gpus/*")
  if(cards AND NOT targets)
    set(targets ${ARGN})
  endif()
  set(${result} ${targets} PARENT_SCOPE)
endfunction()

# What shows that the machine is meant for an AMD card that it can't see now, or nothing.
function(ruddle_detect_sign_of_amd result)
  file(GLOB signs "${RUDDLE_SYSTEM_ROOT}/opt/rocm*" "${RUDDLE_SYSTEM_ROOT}/opt/dtk*" "${RUDDLE_SYSTEM_ROOT}/dev/kfd")
  foreach(variable ROCM_PATH HIP_PATH)
    if(IS_DIRECTORY "$ENV{${variable}}")
      list(APPEND signs "$ENV{${variable}}")
    endif()
  endforeach()
  file(GLOB devices "${RUDDLE_SYSTEM_ROOT}/sys/bus/pci/devices/*")
  foreach(device ${devices})
    execute_process(COMMAND cat "${device}/vendor" "${device}/class" OUTPUT_VARIABLE identity ERROR_QUIET)
    # AMD's display controllers and accelerators.
    if(identity MATCHES "^0x1002\n0x(03|12)")
      list(APPEND signs "${device}")
    endif()
  endforeach()
  list(POP_FRONT signs sign)
  set(${result} "${sign}" PARENT_SCOPE)
endfunction()
