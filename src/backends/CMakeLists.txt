add_subdirectory(reference)
add_subdirectory(cpu)
add_subdirectory(gpu)
