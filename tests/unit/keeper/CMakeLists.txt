berth_unit_test(keeper
  SOURCES booking_test.cpp claim_request_test.cpp gate_rule_test.cpp launches_test.cpp
          node_vote_test.cpp opx_test.cpp property_test.cpp provider_test.cpp simulated_node.cpp
          simulated_step.cpp step_test.cpp verdict_test.cpp waiting_test.cpp
  LIBRARIES berth_keeper)
