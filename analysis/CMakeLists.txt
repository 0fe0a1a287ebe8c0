add_library(npud_analysis STATIC model/database.cc model/profile.cc readers/ascend_database.cc
            readers/ascend_tables.cc readers/csv.cc readers/event_stream.cc readers/input.cc
            readers/sources.cc readers/spans.cc readers/timeline.cc analyses/merge.cc
            analyses/clocks.cc reports/charts.cc reports/html.cc reports/report.cc
            reports/workbook.cc analyses/breakdown.cc analyses/cluster.cc analyses/cluster_files.cc
            analyses/communication.cc analyses/compare.cc analyses/operators.cc analyses/overall.cc
            analyses/steps.cc analyses/summary.cc analyses/verdict.cc advisor/advisor.cc
            advisor/device_checks.cc advisor/host_checks.cc)
target_link_libraries(npud_analysis PUBLIC npud_base npud_third_party simdjson::simdjson
                      xlsxwriter)
set_target_properties(npud_analysis PROPERTIES UNITY_BUILD_BATCH_SIZE 16)
