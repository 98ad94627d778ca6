# Each file of targets gives the test fuzz_NAME, a short seeded run; and with GRAPHRUN_FUZZ, libFuzzer's
# program libfuzzer_NAME.

add_library(fuzz_support STATIC mutator.cpp seeds.cpp)
target_link_libraries(fuzz_support PUBLIC graphrun_formats PRIVATE nlohmann_json::nlohmann_json protobuf::libprotobuf)
target_compile_definitions(fuzz_support PUBLIC GRAPHRUN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# It is not under test, so its branches must not count as coverage.
target_compile_options(fuzz_support PRIVATE -fno-sanitize=all)
if(NOT GRAPHRUN_FUZZ)
  target_compile_options(fuzz_support PUBLIC -O0)
endif()

foreach(driver seeded libfuzzer)
  add_library(fuzz_${driver} OBJECT EXCLUDE_FROM_ALL ${driver}_driver.cpp)
  target_link_libraries(fuzz_${driver} PUBLIC fuzz_support)
endforeach()

function(graphrun_fuzz name)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "" "LIBRARIES")
  if(GRAPHRUN_FUZZ)
    add_executable(libfuzzer_${name} ${name}.cpp)
    target_link_libraries(libfuzzer_${name} PRIVATE fuzz_libfuzzer ${given_LIBRARIES})
    target_link_options(libfuzzer_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_executable(test_fuzz_${name} ${name}.cpp)
    target_link_libraries(test_fuzz_${name} PRIVATE fuzz_seeded ${given_LIBRARIES})
    add_test(NAME fuzz_${name} COMMAND test_fuzz_${name})
    set_tests_properties(fuzz_${name} PROPERTIES ENVIRONMENT "GRAPHRUN_ONNX_CASES=${GRAPHRUN_ONNX_CASES}")
  endif()
endfunction()

graphrun_fuzz(readers)
graphrun_fuzz(planning LIBRARIES test_sketches)
