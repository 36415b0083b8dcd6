# Fails if a kernel object defines a function outside its instruction set's namespace. The linker could give
# that copy to other callers, and older CPUs would stop on an illegal instruction.
execute_process(COMMAND ${NM} --defined-only --extern-only ${OBJECTS}
                OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [TW] [^\n]+" functions "${listing}")
if(NOT functions)
  message(FATAL_ERROR "found no functions in ${OBJECTS}")
endif()
list(FILTER functions EXCLUDE REGEX "6ruddle3cpu(4avx2|11avx512_vnni|3amx)")
if(functions)
  message(FATAL_ERROR "kernel objects define shared functions: ${functions}")
endif()
