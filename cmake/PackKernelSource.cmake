# Writes OUTPUT, an uncompressed archive as src/backends/gpu/kernel_archive.h describes it. It holds the lists
# MODULES and FLAGS, with an item on each line, and FILES under their paths from ROOT.
function(add_entry name contents)
  string(LENGTH "${contents}" size)
  file(APPEND ${OUTPUT} "${name}\n${size}\n${contents}")
endfunction()

file(WRITE ${OUTPUT} "")
list(JOIN MODULES "\n" modules)
add_entry(modules "${modules}")
list(JOIN FLAGS "\n" flags)
add_entry(flags "${flags}")
foreach(path ${FILES})
  file(RELATIVE_PATH name ${ROOT} ${path})
  file(READ ${path} contents)
  add_entry(src/${name} "${contents}")
endforeach()
