# cmake -DNM=... -DTARGET=... -DOBJECTS=... -P check_symbols.cmake
# Fails if a target's objects define a function outside its namespace. The linker would keep one
# target's copy of it for all, and an older CPU would meet an illegal instruction.
execute_process(COMMAND ${NM} -C --defined-only ${OBJECTS} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [TW] [^\n]*" shared "${symbols}")
list(FILTER shared EXCLUDE REGEX "tl::${TARGET}::|__clang_call_terminate")
if(shared)
  list(JOIN shared "\n" shared)
  message(FATAL_ERROR "The ${TARGET} target shares these functions; make them static:\n${shared}")
endif()
